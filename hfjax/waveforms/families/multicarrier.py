"""Multi-carrier modems: OFDM, and parallel shaped or staggered tones."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Int, PRNGKeyArray, UInt32

from hfjax.core.types import SignalParameters
from hfjax.dsp.block_synthesis import synthesise_blocks
from hfjax.dsp.dynamic_modulators import apply_gain, compute_symbol_time, take_clipped
from hfjax.dsp.filters import filter_by_spectrum, get_spectrum_frequencies, smooth_step
from hfjax.dsp.oscillator import accumulate_phase, make_phasor, to_phase
from hfjax.dsp.random import words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import abs_squared, add_signals, map_real_imag, multiply_signals
from hfjax.dsp.window import Window
from hfjax.waveforms.constellations import POINT_COUNT, map_to_points
from hfjax.waveforms.families.base import Family
from hfjax.waveforms.families.multicarrier_spec import (
    BLOCK_POINTS,
    KINDS,
    PULSE_COUNT,
    MulticarrierRow,
    MulticarrierVariant,
)
from hfjax.waveforms.families.schedule import Schedule, sample_schedule, scale_to_span

# The filter after the clipper, and the time in which its impulse response decays.
_CLIP_TRANSITION_HZ, _CLIP_MARGIN_S = 200.0, 0.025


class MulticarrierParameters(NamedTuple):
    """`change_offsets`, from 0 to 1, spreads the carriers' data changes over a partly idle run."""

    transmission: SignalParameters
    row: MulticarrierRow
    schedule: Schedule
    pulse: Float[Array, "*batch points"]
    gains: Float[Array, "*batch segments taps"]
    start_phases: UInt32[Array, "*batch taps"]
    change_offsets: Float[Array, "*batch taps"]
    clip_power: Float[Array, "*batch"]


def sample_parameters(row: MulticarrierRow, key: PRNGKeyArray) -> MulticarrierParameters:
    """Draw the schedule, the pulse, the groups' levels and the carriers' phases."""
    rng, taps, baud = RandomStream(key), row.taps, row.schedule.baud
    schedule = sample_schedule(row.schedule, rng.next_key())
    level_variates = rng.draw_uniform_array(np.shape(row.group_level_spans_db)[0])
    levels = row.is_group_on * 10 ** (scale_to_span(row.group_level_spans_db, level_variates) / 20)
    gains = jnp.take(levels, taps.group, axis=1, mode="clip") * jnp.greater(taps.power, 0)
    gains *= (schedule.gains * lax.rsqrt(jnp.sum(gains**2 * taps.power, axis=1) + 1e-20))[:, None]
    phase_words, _ = words_at(rng.next_key(), taps.carrier)
    offset_words, _ = words_at(rng.next_key(), taps.stream)
    period = jnp.where(jnp.less(row.period_symbols, 0), schedule.cycle_length, row.period_symbols)
    transmission = SignalParameters(
        row.centre_hz,
        row.bandwidth_hz,
        schedule.duration_s,
        baud,
        tone_count=row.carrier_count,
        tone_spacing_hz=row.spacing_hz,
        period_s=period / baud,
    )
    pulse_index = rng.draw_uniform(0, PULSE_COUNT).astype(jnp.int32)
    return MulticarrierParameters(
        transmission,
        row,
        schedule,
        jnp.take(jnp.asarray(row.pulses), pulse_index, axis=0, mode="clip"),
        gains,
        to_phase(taps.start_turns) + phase_words * taps.has_random_start,
        (offset_words >> 24) / 256,
        10 ** (scale_to_span(row.clip_span_db, rng.draw_uniform()) / 10),
    )


def _compute_basis(parameters: MulticarrierParameters) -> Complex[Array, "taps points"]:
    row, taps = parameters.row, parameters.row.taps
    lag, delay_points, is_shaped, turns = (
        jnp.asarray(values)[:, None]
        for values in (taps.lag, taps.delay_points, taps.is_shaped, taps.baseband_turns)
    )
    # Time from the start of the tap's symbol, in units of 1 / BLOCK_POINTS symbol.
    time = np.arange(BLOCK_POINTS, dtype=np.int32) * row.block_symbols - lag * BLOCK_POINTS
    shaped_length = len(parameters.pulse)
    index = jnp.maximum(time - delay_points + 1, 0)
    index = jnp.where(is_shaped, jnp.minimum(index, shaped_length - 1), index + shaped_length)
    envelope = take_clipped(jnp.concatenate([parameters.pulse, row.unshaped_pulse]), index)
    return make_phasor(accumulate_phase(turns / BLOCK_POINTS, time), envelope)


def _compute_cells(
    parameters: MulticarrierParameters, key: PRNGKeyArray, symbol: Int[Array, "blocks taps"]
) -> Complex[Array, "blocks taps"]:
    """Return the weight of each tap at the given symbol index."""
    row, taps, schedule = parameters.row, parameters.row.taps, parameters.schedule
    is_data, is_alternating, is_fsk = (
        jnp.equal(taps.kind, KINDS.index(kind)) for kind in ("data", "alternating", "fsk")
    )
    segment, offset = schedule.locate_symbols(symbol)
    # Uniform differential data gives uniform independent phases, so no sum over earlier symbols
    # is needed. A carrier that is partly idle holds each value for 1 / activity symbols.
    activity, in_run = schedule.get_activity(symbol), symbol % schedule.run_length
    change_count = (in_run * activity + parameters.change_offsets).astype(jnp.int32)
    tone_start = symbol - offset % jnp.maximum(taps.hold, 1)
    word, _ = words_at(
        key, jnp.where(is_fsk, tone_start, symbol - in_run + change_count), taps.stream
    )
    value = (word >> 8).astype(jnp.int32)
    # Constellation 0 is BPSK, and its point 0 is 1. An idle carrier holds either point, or point 0
    # if no data came before.
    is_active = is_data & ((change_count > 0) | (activity == 1))
    is_random = is_active | (is_data & (symbol >= schedule.run_length))
    constellation = take_clipped(schedule.constellations, segment)
    point = map_to_points(constellation * is_active, value % POINT_COUNT * is_random)
    pilots = jnp.asarray(row.pilots)
    column = jnp.minimum(taps.carrier, pilots.shape[1] - 1)
    pilot_index = offset % row.frame_symbols * pilots.shape[1] + column
    pilot = map_real_imag(lambda part: take_clipped(part.ravel(), pilot_index), pilots)
    has_data = (abs_squared(pilot) == 0) & taps.has_data
    cell = map_real_imag(lambda data, known: data * has_data + known, point, pilot)

    is_on = jnp.where(is_fsk, value % jnp.maximum(taps.group_size, 1) == taps.rank, symbol >= 0)
    is_on &= ~is_alternating | ((offset & 1) == 0)
    tap_count = symbol.shape[1]
    gain = take_clipped(parameters.gains.ravel(), segment * tap_count + np.arange(tap_count))
    # FSK tones are in phase at the start of their segment, and so at each change of tone.
    steps = jnp.where(is_fsk, offset, symbol)
    phase = parameters.start_phases + accumulate_phase(taps.advance_turns, steps)
    return multiply_signals(cell, make_phasor(phase, gain * is_on))


def _apply_drift(
    parameters: MulticarrierParameters, signal: Complex[Array, " n"], window: Window
) -> Complex[Array, " n"]:
    baud = parameters.transmission.baud
    symbol, fraction = compute_symbol_time(window, baud)
    time_s = (parameters.schedule.locate_symbols(symbol)[1] + fraction) / baud
    turns = parameters.row.drift_hz_per_s / 2 * time_s**2
    return multiply_signals(signal, make_phasor(to_phase(turns)))


def _clip_envelope(
    parameters: MulticarrierParameters, signal: Complex[Array, " n"], rate_hz: float
) -> Complex[Array, " n"]:
    """Clip the peaks, and filter the distortion to the signal's band, as a modem does."""
    excess_power = jnp.maximum(abs_squared(signal) / parameters.clip_power, 1)
    distortion = apply_gain(signal, lax.rsqrt(excess_power) - 1)
    outside_hz = abs(get_spectrum_frequencies(signal, rate_hz)) - parameters.row.bandwidth_hz / 2
    response = smooth_step(0.25 - outside_hz / _CLIP_TRANSITION_HZ)
    clipped = add_signals(signal, filter_by_spectrum(distortion, response))
    # Clipping leaves 1 - exp(-clip_power) of a Gaussian signal's power.
    return apply_gain(clipped, lax.rsqrt(1 - jnp.exp(-parameters.clip_power)))


def modulate(
    parameters: MulticarrierParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the baseband signal."""
    row = parameters.row
    margin = round(_CLIP_MARGIN_S * window.rate_hz) if row.has_clipping.value else 0
    padded_window = Window(window.start - margin, window.count + 2 * margin, window.rate_hz)
    signal = synthesise_blocks(
        lambda block: _compute_cells(parameters, key, block * row.block_symbols + row.taps.lag),
        _compute_basis(parameters),
        parameters.transmission.baud / row.block_symbols,
        row.max_block_rate_hz.value,
        padded_window,
    )
    if row.has_drift.value:
        signal = _apply_drift(parameters, signal, padded_window)
    if row.has_clipping.value:
        signal = _clip_envelope(parameters, signal, window.rate_hz)
    return signal[margin : margin + window.count]


FAMILY = Family("multicarrier", MulticarrierVariant, sample_parameters, modulate)
