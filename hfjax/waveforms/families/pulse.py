"""Radars and sounders: periodic sweeps and pulses, as a receiver of limited width passes them.

One period is built from its spectrum, so a signal wider than the receiver does not alias.

For an entire radar in wide IQ, raise `passband_hz`, to at most 4,096 times the lowest `rate_hz`.
"""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray
from pydantic import Field, model_validator

from hfjax.core.errors import UserError
from hfjax.core.types import SignalParameters
from hfjax.dsp.block_synthesis import interpolate_rows
from hfjax.dsp.dynamic_modulators import compute_symbol_time, cosine_step
from hfjax.dsp.filters import smooth_step
from hfjax.dsp.oscillator import accumulate_phase, make_phasor, to_phase
from hfjax.dsp.random import convert_to_uniform, words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import abs_squared, map_real_imag, multiply_signals
from hfjax.dsp.window import Window
from hfjax.waveforms.families.base import Family, Span, Variant, limit_span
from hfjax.waveforms.families.schedule import MAX_DURATION_S, scale_to_span

_LINE_COUNT, _PERIOD_POINTS = 4096, 16_384
_TRANSITION_FRACTION = 0.05


class PulseRow(NamedTuple):
    centre_hz: ArrayLike
    passband_hz: ArrayLike
    duration_span_s: ArrayLike
    rate_span_hz: ArrayLike
    width_span_hz: ArrayLike
    duty_span: ArrayLike
    offset_span: ArrayLike
    down_probability: ArrayLike
    is_coded: ArrayLike
    pulse_times_s: ArrayLike
    pulse_signs: ArrayLike
    pulse_s: ArrayLike
    echo_probability: ArrayLike
    gate_span_hz: ArrayLike
    is_keyed: ArrayLike
    burst_span: ArrayLike
    gap_span_s: ArrayLike
    level_step_db: ArrayLike


class PulseVariant(Variant):
    """A periodic waveform. Its mean power over a period is 1.

    Attributes:
        passband_hz: The receiver's width around `centre_hz`.
        duration_s: The length of a transmission.
        rate_hz: Periods a second, drawn log-uniformly.
        width_hz: The transmitted width, drawn log-uniformly.
        duty: The fraction of a period that a linear sweep of that width takes. 0 is no sweep.
        offset: The signal's centre, from -1 to 1 times its width in excess of half the passband.
        down_probability: The probability of a falling sweep.
        coded: Whether a pseudo-random code, new in each transmission, fills the period.
        pulse_times_s, pulse_signs, pulse_s: The delays, signs and length of rectangular pulses
            or chips in a period.
        echo_probability: The probability of each of three weaker copies at random delays.
        gate_hz: The rate of an on-off gate with equal halves. 0 is no gate.
        keyed: Whether each period carries a random sign.
        burst_periods, gap_s: The periods in a burst, and the gap after it.
        level_step_db: Each burst's level is drawn from a range this wide.
    """

    centre_hz: float = 2000.0
    passband_hz: float = Field(3900.0, ge=100, le=1e6)
    duration_s: Annotated[Span, limit_span(0.001, MAX_DURATION_S)] = (30, 30)
    rate_hz: Annotated[Span, limit_span(0.1, 1000)]
    width_hz: Annotated[Span, limit_span(100, 1e7)] = (1e5, 1e5)
    duty: Annotated[Span, limit_span(0, 1)] = (0, 0)
    offset: Annotated[Span, limit_span(-1, 1)] = (-1, 1)
    down_probability: float = Field(0.5, ge=0, le=1)
    coded: bool = False
    pulse_times_s: tuple[Annotated[float, Field(ge=0, le=10)], ...] = Field(
        (0.0,), min_length=1, max_length=64
    )
    pulse_signs: str = Field("+", pattern=r"^[+-]{1,64}$")
    pulse_s: float = Field(0.0, ge=0, le=1)
    echo_probability: float = Field(0.0, ge=0, le=1)
    gate_hz: Annotated[Span, limit_span(0, 500)] = (0, 0)
    keyed: bool = False
    burst_periods: Annotated[Span, limit_span(1, 1e6)] = (1e6, 1e6)
    gap_s: Annotated[Span, limit_span(0, 60)] = (0, 0)
    level_step_db: float = Field(0.0, ge=0, le=40)

    @model_validator(mode="after")
    def _check_rate(self) -> "PulseVariant":
        min_rate_hz = self.passband_hz / _LINE_COUNT
        if self.rate_hz[0] < min_rate_hz or self.rate_hz[1] > self.passband_hz / 3:
            raise UserError(
                f"with passband_hz = {self.passband_hz:g}, rate_hz must be from "
                f"{min_rate_hz:.3g} to {self.passband_hz / 3:.3g}"
            )
        return self

    @property
    def max_bandwidth_hz(self) -> float:
        return self.passband_hz + 2 * self.gate_hz[1]

    @property
    def max_gap_s(self) -> float:
        return self.gap_s[1] + 2 / self.rate_hz[0]

    @property
    def max_duration_s(self) -> float:
        return self.duration_s[1]

    def pack_row(self) -> PulseRow:
        signs = [1.0 if sign == "+" else -1.0 for sign in self.pulse_signs]
        return PulseRow(
            self.centre_hz,
            self.passband_hz,
            np.array(self.duration_s, float),
            np.array(self.rate_hz, float),
            np.array(self.width_hz, float),
            np.array(self.duty, float),
            np.array(self.offset, float),
            self.down_probability,
            self.coded,
            np.array(self.pulse_times_s),
            np.resize(signs, len(self.pulse_times_s)),
            self.pulse_s,
            self.echo_probability,
            np.array(self.gate_hz, float),
            self.keyed,
            np.array(self.burst_periods, float),
            np.array(self.gap_s, float),
            self.level_step_db,
        )


class PulseParameters(NamedTuple):
    """`offset_hz` is the transmitter's centre, and `sweep_s` is negative for a falling sweep."""

    transmission: SignalParameters
    row: PulseRow
    rate_hz: Float[Array, "*batch"]
    width_hz: Float[Array, "*batch"]
    offset_hz: Float[Array, "*batch"]
    sweep_s: Float[Array, "*batch"]
    gate_hz: Float[Array, "*batch"]
    burst_periods: Array
    gap_periods: Array


def sample_parameters(row: PulseRow, key: PRNGKeyArray) -> PulseParameters:
    """Draw the rate, width, sweep, tuning and bursts."""
    rng = RandomStream(key)
    rate_hz, width_hz, burst_periods = (
        jnp.exp(scale_to_span(jnp.log(span), rng.draw_uniform()))
        for span in (row.rate_span_hz, row.width_span_hz, row.burst_span)
    )
    duration_s, duty, offset, gate_hz, gap_s = (
        scale_to_span(span, rng.draw_uniform())
        for span in (
            row.duration_span_s,
            row.duty_span,
            row.offset_span,
            row.gate_span_hz,
            row.gap_span_s,
        )
    )
    offset_hz = offset * jnp.maximum(width_hz - row.passband_hz / 2, 0) / 2
    low_hz = jnp.maximum(offset_hz - width_hz / 2, row.passband_hz / -2)
    high_hz = jnp.minimum(offset_hz + width_hz / 2, row.passband_hz / 2)
    return PulseParameters(
        SignalParameters(
            row.centre_hz + (low_hz + high_hz) / 2,
            high_hz - low_hz,
            duration_s,
            period_s=1 / rate_hz,
        ),
        row,
        rate_hz,
        width_hz,
        offset_hz - (low_hz + high_hz) / 2,
        rng.draw_mixture(row.down_probability, -duty, duty) / rate_hz,
        gate_hz,
        jnp.round(burst_periods).astype(jnp.int32),
        jnp.round(gap_s * rate_hz).astype(jnp.int32),
    )


def _synthesise_period(
    parameters: PulseParameters, line_offset_hz: Float[Array, ""], key: PRNGKeyArray
) -> Complex[Array, " points"]:
    """Return one period of unit power, whose spectral lines lie `line_offset_hz` too low."""
    row, rate_hz, rng = parameters.row, parameters.rate_hz, RandomStream(key)
    line = np.arange(-_LINE_COUNT // 2, _LINE_COUNT // 2, dtype=np.int32)
    received_hz = line * rate_hz + line_offset_hz
    bandwidth_hz = parameters.transmission.bandwidth_hz
    inside = (bandwidth_hz / 2 - abs(received_hz)) / (_TRANSITION_FRACTION * bandwidth_hz)
    transmitted_hz = received_hz - parameters.offset_hz
    magnitude = smooth_step(inside - 0.5) * jnp.sinc(transmitted_hz * row.pulse_s)
    # By stationary phase, a linear sweep has a group delay in proportion to frequency. The
    # receiver's centre is crossed in the middle of the period.
    turns = -parameters.sweep_s / parameters.width_hz * received_hz**2 / 2
    turns -= line / 2 * (parameters.sweep_s != 0)
    code, _ = words_at(rng.next_key(), line)
    spectrum = make_phasor(to_phase(turns) + code * row.is_coded, magnitude)

    echo_delay, echo_level, echo_phase, echo_presence = rng.draw_uniform_array(16).reshape(4, 4)
    is_direct = np.arange(4) == 0
    echo_gains = jnp.where(is_direct, 1, 0.1**echo_level * (echo_presence < row.echo_probability))
    pulse_turns = row.pulse_times_s * (parameters.offset_hz - line_offset_hz)
    for delay_periods, start_turns, gains in (
        (row.pulse_times_s * rate_hz, pulse_turns, row.pulse_signs),
        (echo_delay * ~is_direct, echo_phase, echo_gains),
    ):
        phase = to_phase(start_turns) - accumulate_phase(delay_periods, line[:, None])
        response = map_real_imag(lambda part: part.sum(1), make_phasor(phase, gains))
        spectrum = multiply_signals(spectrum, response)
    spectrum *= lax.rsqrt(abs_squared(spectrum).sum() + 1e-20)
    below, above = jnp.split(spectrum, 2)
    padding = jnp.zeros(_PERIOD_POINTS - _LINE_COUNT, spectrum.dtype)
    return jnp.fft.ifft(jnp.concatenate([above, padding, below]), norm="forward")


def modulate(
    parameters: PulseParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the baseband signal."""
    row, rng = parameters.row, RandomStream(key)
    line_offset_hz = rng.draw_uniform(-0.5, 0.5) * parameters.rate_hz
    period = _synthesise_period(parameters, line_offset_hz, rng.next_key())
    period_index, fraction = compute_symbol_time(window, parameters.rate_hz)
    # The period is extended cyclically for the interpolator, by 1 point before and 2 after.
    extended = jnp.concatenate([period[-1:], period, period[:2]])
    signal = interpolate_rows(
        extended, _PERIOD_POINTS, 0 * period_index, fraction + 1 / _PERIOD_POINTS
    )

    burst, in_burst = jnp.divmod(period_index, parameters.burst_periods + parameters.gap_periods)
    word, _ = words_at(rng.next_key(), jnp.where(row.is_keyed, period_index, burst))
    level_db = row.level_step_db * (convert_to_uniform(word) - 0.5)
    gain = jnp.exp(level_db * (np.log(10) / 20)) * (in_burst < parameters.burst_periods)
    _, gate_position = compute_symbol_time(window, parameters.gate_hz)
    gate = cosine_step((0.25 - abs(gate_position - 0.5)) * 5) / 0.45**0.5
    gain *= jnp.where(parameters.gate_hz > 0, gate, 1)
    phase = accumulate_phase(line_offset_hz / window.rate_hz, window.indices) + (word << 31)
    return multiply_signals(signal, make_phasor(phase, gain))


FAMILY = Family("pulse", PulseVariant, sample_parameters, modulate)
