"""Time signals and channel markers: keyed tones on a carrier or its sidebands."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Complex, Float, Int, PRNGKeyArray
from pydantic import Field

from hfjax.core.base_config import BaseConfig
from hfjax.core.types import SignalParameters
from hfjax.dsp.block_synthesis import interpolate_rows
from hfjax.dsp.dynamic_modulators import (
    compute_symbol_time,
    cosine_step,
    shift_frequency,
    take_clipped,
)
from hfjax.dsp.oscillator import accumulate_phase, make_phasor, to_phase
from hfjax.dsp.random import convert_to_uniform, words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import map_real_imag
from hfjax.dsp.window import Window
from hfjax.waveforms.families.base import Family, Span, Variant, limit_span
from hfjax.waveforms.families.schedule import MAX_DURATION_S, LevelSpan, scale_to_span

_MAX_SLOT_COUNT = 600
_HARMONIC_COUNT, _CYCLE_POINTS = 48, 512
_FSK_BIT_COUNT = 4096
_SlotIndex = Annotated[int, Field(ge=0, le=_MAX_SLOT_COUNT)]
_Fraction = Annotated[float, Field(ge=0, le=1)]


class Keying(BaseConfig):
    """When a tone is on, in fractions of a slot.

    Attributes:
        slots: (first, stop) or (first, stop, step), as in `range`. By default, every slot.
        start, end: The pulse's edges. It is off if they are equal.
        other_end: The end that a slot has instead, with `other_probability`.
    """

    slots: (
        tuple[_SlotIndex, _SlotIndex] | tuple[_SlotIndex, _SlotIndex, Annotated[int, Field(ge=1)]]
    ) = (0, _MAX_SLOT_COUNT)
    start: _Fraction = 0.0
    end: _Fraction = 1.0
    other_end: _Fraction | None = None
    other_probability: _Fraction = 0.3


class Tone(BaseConfig):
    """A tone, sent with `probability`. A later entry of `keying` overrides an earlier one."""

    hz: Annotated[Span, limit_span(0, 20_000)]
    level_db: LevelSpan = (0, 0)
    probability: _Fraction = 1.0
    keying: tuple[Keying, ...] = Field((Keying(),), min_length=1, max_length=32)

    def make_timing(self, slot_count: int) -> Float[np.ndarray, "4 slots"]:
        """Return each slot's start, end, other end and that end's probability."""
        timing = np.zeros((slot_count, 4))
        for rule in self.keying:
            other_end = rule.end if rule.other_end is None else rule.other_end
            timing[slice(*rule.slots)] = rule.start, rule.end, other_end, rule.other_probability
        return timing.T


class MarkerRow(NamedTuple):
    centre_hz: ArrayLike
    bandwidth_hz: ArrayLike
    duration_s: ArrayLike
    carrier_hz: ArrayLike
    carrier_span_db: ArrayLike
    lower_sideband: ArrayLike
    slot_span_s: ArrayLike
    slot_count: ArrayLike
    edge_span_s: ArrayLike
    length_factor_span: ArrayLike
    harmonic_limit_hz: ArrayLike
    harmonic_slope_span_db: ArrayLike
    fsk_baud: ArrayLike
    fsk_shift_hz: ArrayLike
    tone_spans_hz: ArrayLike
    level_spans_db: ArrayLike
    probabilities: ArrayLike
    timings: ArrayLike


class MarkerVariant(Variant):
    """A frame of equal slots, from a random one. Power is 1 over the slots' keyed parts.

    Attributes:
        bandwidth_hz: The width around `centre_hz` that holds the tones.
        duration_s: The length of a transmission.
        carrier_hz: The audio frequency of the carrier.
        carrier_db: Its level, relative to the tones' levels. -60 is in effect no carrier.
        lower_sideband: Whether the tones are mirrored below the carrier, as in AM.
        slot_s, slot_count: The length of a slot, and the slots in a frame.
        edge_s: The tones' rise time.
        length_factor: A factor on the end of every pulse.
        tones: The keyed tones.
        harmonic_limit_hz, harmonic_slope_db: The first tone has uneven harmonics up to this
            frequency, whose level changes by that much for each octave.
        fsk_baud, fsk_shift_hz: The last tone carries random bits, if the shift is above 0.
    """

    bandwidth_hz: float = Field(gt=0, le=1e5)
    duration_s: float = Field(30.0, gt=0, le=MAX_DURATION_S)
    carrier_hz: float = Field(0.0, ge=0, le=1e6)
    carrier_db: LevelSpan = (-60, -60)
    lower_sideband: bool = False
    slot_s: Annotated[Span, limit_span(0.01, 60)] = (1, 1)
    slot_count: int = Field(1, ge=1, le=_MAX_SLOT_COUNT)
    edge_s: Annotated[Span, limit_span(1e-4, 1)] = (0.0005, 0.002)
    length_factor: Annotated[Span, limit_span(0.1, 10)] = (1, 1)
    tones: tuple[Tone, ...] = Field(min_length=1, max_length=8)
    harmonic_limit_hz: float = Field(0.0, ge=0, le=20_000)
    harmonic_slope_db: Annotated[Span, limit_span(-40, 6)] = (-6, -6)
    fsk_baud: float = Field(1.0, ge=1, le=1200)
    fsk_shift_hz: float = Field(0.0, ge=0, le=2000)

    @property
    def max_bandwidth_hz(self) -> float:
        return self.bandwidth_hz

    @property
    def max_duration_s(self) -> float:
        return self.duration_s

    def pack_row(self) -> MarkerRow:
        is_last = np.arange(len(self.tones)) == len(self.tones) - 1
        return MarkerRow(
            self.centre_hz,
            self.bandwidth_hz,
            self.duration_s,
            self.carrier_hz,
            np.array(self.carrier_db, float),
            self.lower_sideband,
            np.array(self.slot_s, float),
            self.slot_count,
            np.array(self.edge_s, float),
            np.array(self.length_factor, float),
            self.harmonic_limit_hz,
            np.array(self.harmonic_slope_db, float),
            self.fsk_baud,
            self.fsk_shift_hz * is_last,
            np.array([tone.hz for tone in self.tones], float),
            np.array([tone.level_db for tone in self.tones], float),
            np.array([tone.probability for tone in self.tones]),
            np.array([tone.make_timing(self.slot_count) for tone in self.tones]),
        )


class MarkerParameters(NamedTuple):
    transmission: SignalParameters
    row: MarkerRow
    first_slot: Int[Array, "*batch"]
    edge_s: Float[Array, "*batch"]
    length_factor: Float[Array, "*batch"]
    carrier_gain: Float[Array, "*batch"]
    tones_hz: Float[Array, "*batch tones"]
    gains: Float[Array, "*batch tones"]


def sample_parameters(row: MarkerRow, key: PRNGKeyArray) -> MarkerParameters:
    """Draw the timing, and the tones' frequencies and levels."""
    rng, tone_count = RandomStream(key), np.shape(row.probabilities)[0]
    slot_s, edge_s, length_factor, carrier_db = (
        scale_to_span(span, rng.draw_uniform())
        for span in (row.slot_span_s, row.edge_span_s, row.length_factor_span, row.carrier_span_db)
    )
    tones_hz = scale_to_span(row.tone_spans_hz, rng.draw_uniform_array(tone_count))
    gains = 10 ** (scale_to_span(row.level_spans_db, rng.draw_uniform_array(tone_count)) / 20)
    gains *= rng.draw_uniform_array(tone_count) < row.probabilities
    start, end, other_end, other_probability = jnp.unstack(jnp.asarray(row.timings), axis=1)
    duties = (end + (other_end - end) * other_probability - start).sum(1) / row.slot_count
    # The tones count as keyed for as long as the one with the highest duty.
    tone_power = jnp.sum(gains**2 * duties) / (jnp.max(duties * (gains > 0)) + 1e-9)
    carrier_gain = 10 ** (carrier_db / 20)
    scale = lax.rsqrt(carrier_gain**2 + tone_power * (1 + jnp.asarray(row.lower_sideband)))
    return MarkerParameters(
        SignalParameters(row.centre_hz, row.bandwidth_hz, row.duration_s, period_s=slot_s),
        row,
        (rng.draw_uniform() * row.slot_count).astype(jnp.int32),
        edge_s,
        length_factor,
        carrier_gain * scale,
        tones_hz,
        gains * scale,
    )


def _synthesise_harmonics(
    parameters: MarkerParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the first tone with its harmonics, at unit power."""
    row, rng, fundamental_hz = parameters.row, RandomStream(key), parameters.tones_hz[0]
    order = np.arange(1, _HARMONIC_COUNT + 1, dtype=np.float32)
    level_db = scale_to_span(row.harmonic_slope_span_db, rng.draw_uniform()) * np.log2(order)
    level_db += rng.draw_uniform(2, 14) * rng.draw_uniform_array(_HARMONIC_COUNT)
    is_present = (order == 1) | (order * fundamental_hz < row.harmonic_limit_hz)
    amplitudes = 10 ** (level_db / 20) * is_present
    turns = rng.draw_uniform(0, 1.5) * rng.draw_uniform_array(_HARMONIC_COUNT)
    lines = make_phasor(to_phase(turns), amplitudes / jnp.linalg.norm(amplitudes))
    cycle = jnp.fft.ifft(jnp.pad(lines, (1, 0)), _CYCLE_POINTS, norm="forward")
    _, fraction = compute_symbol_time(window, fundamental_hz)
    return interpolate_rows(
        jnp.tile(cycle, 3), _CYCLE_POINTS, jnp.ones(window.count, int), fraction
    )


def modulate(
    parameters: MarkerParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the baseband signal."""
    row, rng, slot_s = parameters.row, RandomStream(key), parameters.transmission.period_s
    slot, position = compute_symbol_time(window, 1 / slot_s)
    variate = convert_to_uniform(words_at(rng.next_key(), slot)[0])
    slot = (slot + parameters.first_slot) % row.slot_count
    start, end, other_end, other_probability = jnp.unstack(
        jnp.take(jnp.asarray(row.timings), slot, axis=2, mode="clip"), axis=1
    )
    end = jnp.where(variate < other_probability, other_end, end) * parameters.length_factor
    # A pulse that fills its slot has no edges, so that a tone can be continuous.
    from_edge = jnp.where(end - start >= 1, 1, jnp.minimum(position - start, end - position))
    envelopes = parameters.gains[:, None] * cosine_step(
        from_edge * slot_s / parameters.edge_s - 0.5
    )

    # The bits repeat. Their second half inverts the first, so the phase is continuous at the wrap.
    signs = jnp.where(rng.draw_uniform_array(_FSK_BIT_COUNT // 2) < 0.5, -1, 1)
    signs = jnp.concatenate([signs, -signs])
    bit, in_bit = compute_symbol_time(window, row.fsk_baud)
    bit %= _FSK_BIT_COUNT
    sign_integral = take_clipped(jnp.cumsum(signs) - signs, bit) + take_clipped(signs, bit) * in_bit
    fsk_turns = jnp.asarray(row.fsk_shift_hz / 2 / row.fsk_baud)[:, None] * sign_integral
    phases = accumulate_phase(parameters.tones_hz[:, None] / window.rate_hz, window.indices)
    tones = make_phasor(phases + to_phase(fsk_turns), envelopes)
    upper = map_real_imag(
        lambda first, others: first * envelopes[0] + others[1:].sum(0),
        _synthesise_harmonics(parameters, rng.next_key(), window),
        tones,
    )
    signal = lax.complex(
        parameters.carrier_gain + upper.real * (1 + jnp.asarray(row.lower_sideband)),
        jnp.where(row.lower_sideband, 0, upper.imag),
    )
    return shift_frequency(signal, jnp.subtract(row.carrier_hz, row.centre_hz), window)


FAMILY = Family("marker", MarkerVariant, sample_parameters, modulate)
