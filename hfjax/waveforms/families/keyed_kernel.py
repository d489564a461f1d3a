"""The kernel of the `fsk`, `mfsk` and `psk` families.

A sample is the sum of two oscillators: its own symbol's, and either that of the nearer adjacent
symbol, which it crossfades with, or the second tone of a chord.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int, PRNGKeyArray, UInt32

from hfjax.backend.dispatch import block_fusion
from hfjax.core.types import SignalParameters
from hfjax.dsp.dynamic_modulators import compute_symbol_time, cosine_step, take_clipped
from hfjax.dsp.filters import compute_gaussian_ramp_excess
from hfjax.dsp.oscillator import QUARTER_TURN, compute_sine, make_phasor, to_phase
from hfjax.dsp.random import derive_keys, words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import add_signals, map_real_imag
from hfjax.dsp.window import Window
from hfjax.waveforms.families.framing import MAX_TICKS, draw_section_ends, draw_symbols
from hfjax.waveforms.families.keyed_variant import PHASE_MODES, KeyedRow, Options
from hfjax.waveforms.families.patterns import REPLY_FLAG, SILENCE

_CONTINUOUS, _OSCILLATORS, _QUADRATURE = range(len(PHASE_MODES))
# Wider Gaussians would reach beyond the nearer adjacent tick.
_MIN_SMOOTHING, _MAX_SMOOTHING = 1e-4, 0.17
# The golden ratio in turns, which gives each tone's free-running oscillator an unrelated phase.
_OSCILLATOR_PHASE_STEP = np.uint32(0x9E3779B9)


class KeyedParameters(NamedTuple):
    """One transmission. `smoothing` and `overlap` are in ticks, and `reply_gain` is linear."""

    transmission: SignalParameters
    row: KeyedRow
    section_ends: Int[Array, " sections"]
    tick_rate_hz: Float[Array, ""]
    spacing_hz: Float[Array, ""]
    phase_mode: Int[Array, ""]
    smoothing: Float[Array, ""]
    overlap: Float[Array, ""]
    reply_gain: Float[Array, ""]
    reply_offset_hz: Float[Array, ""]


class _Oscillators(NamedTuple):
    """For each tick: the amplitude, the phase at its start, and the turns that it advances."""

    amplitudes: Float[Array, " ticks"]
    phases: UInt32[Array, " ticks"]
    turns: Float[Array, " ticks"]


def _draw_option(rng: RandomStream, options: Options) -> Array:
    return jnp.asarray(options.values)[(rng.draw_uniform() * options.option_count).astype(int)]


def _draw_from_distribution(rng: RandomStream, options: Options) -> Float[Array, ""]:
    low, high = _draw_option(rng, options)
    return low * jnp.where(high > low, high / low, 1.0) ** rng.draw_uniform()


def sample_parameters(row: KeyedRow, key: PRNGKeyArray) -> KeyedParameters:
    """Draw the rates, the shaping and the section lengths of one transmission."""
    rng, keying = RandomStream(key), row.keying
    baud = _draw_from_distribution(rng, row.baud)
    spacing_hz = _draw_from_distribution(rng, keying.spacing_hz) + keying.spacing_bauds * baud
    # Cubed, since most transmitters are close to the nominal value.
    spacing_hz *= 1 + keying.spacing_tolerance * rng.draw_uniform(-1.0, 1.0) ** 3
    tick_rate_hz = baud * row.ticks_per_symbol
    # The small term keeps a whole number of ticks from rounding down.
    max_ticks = rng.draw_uniform(*jnp.asarray(row.duration_s)) * tick_rate_hz + 0.01
    max_ticks = jnp.minimum(max_ticks, MAX_TICKS).astype(jnp.int32)
    section_ends = draw_section_ends(row.sections, rng.next_key(), tick_rate_hz, max_ticks)
    smoothing = rng.draw_uniform(*jnp.asarray(row.smoothing)) * row.ticks_per_symbol
    overlap = rng.draw_uniform(*jnp.asarray(row.overlap)) * row.ticks_per_symbol
    reply_gain = 10 ** (rng.draw_uniform(*jnp.asarray(row.reply_db)) / 20)

    span_hz = (jnp.max(keying.second_tones) - jnp.min(keying.tones)) * spacing_hz
    grid_hz = span_hz / jnp.maximum(keying.tone_count - 1, 1)
    # A larger modulation index has wider skirts.
    skirt_scale = jnp.where(span_hz > 0, jnp.clip(jnp.sqrt(grid_hz / baud), 0.5, 1.8), 1.0)
    transmission = SignalParameters(
        centre_hz=row.centre_hz,
        bandwidth_hz=span_hz + keying.skirt_bauds * skirt_scale * baud,
        duration_s=section_ends[-1] / tick_rate_hz,
        baud=baud,
        shift_hz=jnp.where(keying.tone_count == 2, span_hz, 0.0),
        tone_count=jnp.float32(keying.tone_count),
        tone_spacing_hz=grid_hz,
        period_s=row.period_s,
    )
    return KeyedParameters(
        transmission,
        row,
        section_ends,
        tick_rate_hz,
        spacing_hz,
        phase_mode=_draw_option(rng, keying.phase_modes),
        smoothing=jnp.clip(smoothing, _MIN_SMOOTHING, _MAX_SMOOTHING),
        overlap=jnp.minimum(overlap, 1.0),
        reply_gain=rng.draw_mixture(row.reply_probability, reply_gain, 0.0),
        reply_offset_hz=rng.draw_uniform(-1.0, 1.0) * row.reply_offset_hz,
    )


def _draw_oscillators(
    parameters: KeyedParameters, key: PRNGKeyArray
) -> tuple[_Oscillators, _Oscillators]:
    """The oscillator of each tick, and the second one that a chord adds."""
    row, keying, ends = parameters.row, parameters.row.keying, parameters.section_ends
    tick = np.arange(row.tick_capacity.value, dtype=np.uint32)
    symbols, is_random = draw_symbols(row.patterns, row.sections, ends, key, len(tick))
    is_on = (symbols != SILENCE) & (tick < ends[-1])
    is_reply = symbols >= REPLY_FLAG
    symbols = jnp.where(is_on, symbols % REPLY_FLAG, 0)
    is_repeat = is_random & (symbols == jnp.pad(symbols[:-1], (1, 0), constant_values=SILENCE))
    symbols = jnp.where(
        is_repeat & (keying.repeat_symbol != SILENCE), keying.repeat_symbol, symbols
    )
    symbols = jnp.where(row.is_differential, jnp.cumsum(symbols) % row.symbol_count, symbols)

    gain = parameters.reply_gain
    amplitudes = is_on * jnp.where(is_reply, gain, 1.0) / jnp.maximum(gain, 1.0)
    offsets_hz = is_reply * parameters.reply_offset_hz

    def make_free_oscillators(tones: Float[Array, " symbols"]) -> _Oscillators:
        tones_hz = take_clipped(tones, symbols) * parameters.spacing_hz + offsets_hz
        turns = tones_hz / parameters.tick_rate_hz
        initial_phases = symbols.astype(jnp.uint32) * _OSCILLATOR_PHASE_STEP
        return _Oscillators(amplitudes, initial_phases + to_phase(turns) * tick, turns)

    first, second = map(
        make_free_oscillators, map(jnp.asarray, (keying.tones, keying.second_tones))
    )
    # Olivia steps a quarter turn, in a random direction, into each data symbol.
    signs = words_at(derive_keys(key, 0, np.uint32(1)), tick)[0] & np.uint32(1 << 31)
    jumps = jnp.where(is_random & (parameters.phase_mode == _QUADRATURE), signs + QUARTER_TURN, 0)
    steps = to_phase(first.turns)
    phases = jnp.cumsum(steps + jumps) - steps + to_phase(take_clipped(keying.phases, symbols))
    phases = jnp.where(parameters.phase_mode == _OSCILLATORS, first.phases, phases)
    return first._replace(phases=phases), second


def _compute_crossfade_power(
    oscillators: _Oscillators, overlap: Float[Array, ""]
) -> Float[Array, ""]:
    """The mean power while on, which dips where unlike oscillators crossfade."""
    amplitudes, phases, turns = oscillators
    jumps = phases[1:] - phases[:-1] - to_phase(turns[:-1])
    # The correlation over a crossfade is the transform of a Hann window at the tones' difference.
    cycles = jnp.maximum(abs(jnp.diff(turns)) * overlap, 1e-3)
    transform = compute_sine(to_phase(cycles / 2)) / (math.pi * cycles * (1 - cycles**2))
    transform = jnp.where(abs(cycles - 1) < 0.01, 0.5, transform)
    weights = amplitudes[1:] * amplitudes[:-1]
    losses = 1 - compute_sine(jumps + QUARTER_TURN) * transform
    return 1 - overlap / 4 * jnp.sum(weights * losses) / jnp.maximum(weights.sum(), 1e-9)


def modulate(
    parameters: KeyedParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the transmission's complex baseband. Tick m lasts from time m to m + 1."""
    keying, overlap, smoothing = parameters.row.keying, parameters.overlap, parameters.smoothing
    first, second = _draw_oscillators(parameters, key)
    is_chord: Bool[Array, ""] = jnp.asarray(keying.is_chord)
    # With one phase for both oscillators, the crossfade shapes only the envelope.
    is_continuous = (parameters.phase_mode == _CONTINUOUS) & (keying.tone_count != 1)

    chord_power = 1 - 1.25 * overlap / (1 - keying.gap)
    power = jnp.where(is_continuous, 1.0, _compute_crossfade_power(first, overlap))
    is_unison = first.turns == second.turns
    scale = jnp.where(is_chord, jnp.where(is_unison, 4.0, 2.0) * chord_power, power) ** -0.5
    # The second half of each array is for chords.
    amplitudes = jnp.tile(first.amplitudes * scale, 2)
    phases, turns = (jnp.concatenate(pair) for pair in zip(first[1:], second[1:], strict=True))

    tick, fraction = compute_symbol_time(window, parameters.tick_rate_hz)
    direction = jnp.where(fraction > 0.5, 1, -1)
    distance = jnp.minimum(fraction, 1 - fraction)
    other_tick = tick + jnp.where(is_chord, len(first.turns), direction)
    other_fraction = fraction - jnp.where(is_chord, 0, direction)
    current_turns, other_turns = take_clipped(turns, tick), take_clipped(turns, other_tick)

    smoothing_turns = (other_turns - current_turns) * direction * smoothing
    smoothing_turns *= is_continuous * compute_gaussian_ramp_excess(distance / smoothing)
    current_phase = take_clipped(phases, tick) + to_phase(
        current_turns * fraction + smoothing_turns
    )
    current_phase = block_fusion(current_phase)
    other_phase = take_clipped(phases, other_tick) + to_phase(other_turns * other_fraction)
    other_phase = block_fusion(jnp.where(is_continuous, current_phase, other_phase))

    edge = jnp.where(is_chord, (keying.gap + overlap) / 2, 0.0)
    current_weight = block_fusion(cosine_step((distance - edge) / overlap))
    other_weight = jnp.where(is_chord, current_weight, 1 - current_weight)
    signal = add_signals(
        make_phasor(current_phase, current_weight * take_clipped(amplitudes, tick)),
        make_phasor(other_phase, other_weight * take_clipped(amplitudes, other_tick)),
    )
    return map_real_imag(block_fusion, signal)
