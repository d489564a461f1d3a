"""Modulators whose baud and tones may be traced, so that each window can draw its own.

Their signals are centred on 0 Hz. With a fixed baud, `modulator.pulse_train` is faster.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact, Int, Shaped, UInt32

from hfjax.backend.dispatch import block_fusion
from hfjax.dsp import uint64
from hfjax.dsp.filters import compute_gaussian_ramp_excess
from hfjax.dsp.oscillator import accumulate_phase, compute_sine, make_phasor, to_phase
from hfjax.dsp.split_complex import add_signals, map_real_imag, multiply_signals
from hfjax.dsp.window import Window

Scalar = Float[ArrayLike, ""]
# Points in a period of the carrier spacing. Interpolating 64 carriers leaves images at -47 dB.
_PERIOD_POINTS = 512


def compute_fixed_point_time(
    window: Window, baud: Scalar
) -> tuple[Int[Array, " n"], UInt32[Array, " n"]]:
    """Return each sample's time in symbols, as the two words of a 32.32 fixed-point number.

    float32 would lose the symbol timing within seconds. `baud` must be below `window.rate_hz`.
    """
    step = to_phase(baud / window.rate_hz)
    unsigned_index, fraction = uint64.multiply_uint32(abs(window.indices), step)
    index = unsigned_index.astype(jnp.int32)
    is_negative = window.indices < 0
    return (
        jnp.where(is_negative, -index - (fraction > 0), index),
        jnp.where(is_negative, -fraction, fraction),
    )


def compute_symbol_time(
    window: Window, baud: Scalar
) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
    """Return each sample's symbol index at `baud`, and its offset in that symbol, in [0, 1)."""
    symbol_index, fraction_bits = compute_fixed_point_time(window, baud)
    fraction = (fraction_bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24
    return block_fusion(symbol_index), block_fusion(fraction)


def take_clipped(
    values: Shaped[ArrayLike, " m"], index: Int[ArrayLike, "*n"]
) -> Shaped[Array, "*n"]:
    """Return `values[index]`, with `index` clipped to the bounds of `values`."""
    return block_fusion(jnp.take(block_fusion(jnp.asarray(values)), index, mode="clip"))


def shift_frequency(
    signal: Complex[Array, " n"], shift_hz: Scalar, window: Window
) -> Complex[Array, " n"]:
    """Shift the samples of `window` up by `shift_hz`. The mixer's phase is 0 at sample 0."""
    phase = accumulate_phase(shift_hz / window.rate_hz, window.indices)
    return multiply_signals(signal, make_phasor(phase))


def apply_gain(signal: Inexact[Array, " n"], gain: Shaped[Array, "..."]) -> Inexact[Array, " n"]:
    """Multiply `signal` by a real amplitude or a mask, for all samples or for each."""
    return map_real_imag(lambda part: part * gain, signal)


def compute_fsk_phase(
    tones_hz: Float[Array, " m"],
    window: Window,
    baud: Scalar,
    gaussian_sigma: Scalar | None = None,
    first_symbol: Int[ArrayLike, ""] = 0,
) -> UInt32[Array, " n"]:
    """Return the phase of continuous-phase FSK, in units of 2^-32 turn.

    Args:
        tones_hz: The frequency of each symbol.
        window: The samples to compute.
        baud: Symbols per second.
        gaussian_sigma: The standard deviation, up to 0.17 symbols, of a Gaussian filter on the
            frequency. None leaves it unfiltered.
        first_symbol: The symbol index of `tones_hz[0]`, which starts at phase 0.
    """
    symbol_index, fraction = compute_symbol_time(window, baud)
    symbol_index -= first_symbol
    turns = tones_hz / baud
    phase_steps = to_phase(turns)
    turns_in_symbol = take_clipped(turns, symbol_index) * fraction
    if gaussian_sigma is not None:
        transitions = jnp.diff(turns, prepend=turns[:1], append=turns[-1:])
        nearest_transition = take_clipped(transitions, symbol_index + (fraction > 0.5))
        distance = jnp.minimum(fraction, 1 - fraction) / gaussian_sigma
        excess = compute_gaussian_ramp_excess(distance)
        turns_in_symbol += nearest_transition * gaussian_sigma * excess
    start_phase = take_clipped(jnp.cumsum(phase_steps) - phase_steps, symbol_index)
    return block_fusion(start_phase + to_phase(turns_in_symbol))


def modulate_fsk(
    tones_hz: Float[Array, " m"], window: Window, baud: Scalar, gaussian_sigma: Scalar | None = None
) -> Complex[Array, " n"]:
    """Return continuous-phase FSK of unit power. The arguments are `compute_fsk_phase`'s."""
    return make_phasor(compute_fsk_phase(tones_hz, window, baud, gaussian_sigma))


def cosine_step(position: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Return a raised-cosine edge, which is 0 up to `position` -1/2 and 1 from 1/2."""
    return 0.5 + 0.5 * compute_sine(to_phase(jnp.clip(position, -0.5, 0.5) / 2))


def modulate_shaped_tones(
    amplitude: Float[Array, " m"],
    phase: UInt32[Array, " m"],
    tones_hz: Float[Array, " m"] | None,
    window: Window,
    baud: Scalar,
    overlap: Scalar = 1.0,
) -> Complex[Array, " n"]:
    """Return one tone for each symbol, with a raised-cosine crossfade between symbols.

    Args:
        amplitude: The amplitude of symbol m, which it has at time m / `baud`.
        phase: Its phase at that time, in units of 2^-32 turn.
        tones_hz: Its frequency. None means 0 Hz.
        window: The samples to compute.
        baud: Symbols per second.
        overlap: The length of the crossfade in symbols, at most 1.
    """
    symbol_index, fraction = compute_symbol_time(window, baud)
    rising_weight = block_fusion(cosine_step((fraction - 0.5) / overlap))

    def modulate_symbol(lag: int, weight: Array) -> Array:
        index = symbol_index + lag
        sample_phase = take_clipped(phase, index)
        if tones_hz is not None:
            sample_phase += to_phase(take_clipped(tones_hz / baud, index) * (fraction - lag))
        return make_phasor(block_fusion(sample_phase), take_clipped(amplitude, index) * weight)

    return add_signals(modulate_symbol(0, 1 - rising_weight), modulate_symbol(1, rising_weight))


def modulate_multicarrier(
    symbols: Callable[[Int[Array, " m"]], Complex[Array, "m carriers"]],
    window: Window,
    baud: Scalar,
    spacing_hz: Scalar,
    shape: Callable[[Float[Array, " n"]], Float[Array, " n"]],
    *,
    max_baud: float,
    half_width: int = 1,
    symbol_offset: Scalar = 0.0,
) -> Complex[Array, " n"]:
    """Return the sum of K pulse-shaped carriers, of which k is at (k - K // 2) * `spacing_hz`.

    Args:
        symbols: The weight of each carrier, given consecutive symbol indices.
        window: The samples to compute.
        baud: Symbols per second.
        spacing_hz: The distance between carriers.
        shape: The pulse, as a function of the time from its centre in symbols.
        max_baud: A static upper bound on `baud`.
        half_width: The time in symbols from which `shape` is zero.
        symbol_offset: The delay of every pulse in symbols, below 1.
    """
    symbol_index, fraction = compute_symbol_time(window, baud)
    symbol_index -= fraction < symbol_offset
    fraction = (fraction - symbol_offset) % 1
    first_symbol = symbol_index[0] + 1 - half_width
    symbol_count = int(window.count * max_baud / window.rate_hz) + 2 * half_width + 1
    weights = symbols(first_symbol + jnp.arange(symbol_count))
    carrier_count = weights.shape[1]
    spectra = jnp.pad(weights, ((0, 0), (0, _PERIOD_POINTS - carrier_count)))
    periods = jnp.fft.ifft(jnp.roll(spectra, -(carrier_count // 2), 1), norm="forward")

    def modulate_symbol(lag: int) -> Array:
        position = (fraction - lag) * (spacing_hz / baud * _PERIOD_POINTS)
        point = jnp.floor(position)
        row_offset = (symbol_index + lag - first_symbol) * _PERIOD_POINTS
        left_index, right_index = (
            block_fusion(row_offset + (point.astype(jnp.int32) + k) % _PERIOD_POINTS)
            for k in (0, 1)
        )
        envelope = block_fusion(shape(fraction - lag))
        right_weight = position - point

        def interpolate_period(part: Array) -> Array:
            left = take_clipped(part.ravel(), left_index)
            right = take_clipped(part.ravel(), right_index)
            return envelope * ((1 - right_weight) * left + right_weight * right)

        return map_real_imag(interpolate_period, periods)

    return add_signals(*map(modulate_symbol, range(1 - half_width, half_width + 1)))
