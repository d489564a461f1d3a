"""Pulse shapes, filters and interpolation."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Inexact, Int

from hfjax.backend.dispatch import block_fusion
from hfjax.core.fft import next_fast_len
from hfjax.dsp.oscillator import accumulate_phase, make_phasor, to_phase
from hfjax.dsp.split_complex import map_real_imag, multiply_signals

INTERPOLATION_TAPS = 16
_INTERPOLATION_PHASES = 2048
_KAISER_BETA = 6


def root_raised_cosine(time: Float[np.ndarray, "*t"], roll_off: float) -> Float[np.ndarray, "*t"]:
    """Return the unit-energy pulse at `time` in symbols, in a form that has no singular points."""
    edges = sum(
        np.sinc(roll_off * time + side / 4) * np.cos(np.pi * (time + side / 4)) for side in (-1, 1)
    )
    return (1 - roll_off) * np.sinc((1 - roll_off) * time) + roll_off * edges


def compute_gaussian_sigma(bandwidth_time: float) -> float:
    """Return the standard deviation, in symbols, of the Gaussian filter with this BT product."""
    return math.sqrt(math.log(2)) / (math.tau * bandwidth_time)


def compute_gaussian_ramp_excess(
    distance: Float[Array | np.ndarray, "*n"],
) -> Float[Array | np.ndarray, "*n"]:
    """Return how far a Gaussian-filtered unit ramp lies above the ramp, at `distance` >= 0 from
    its corner. Both are in standard deviations.

    A frequency step is a phase ramp, so this turns the phase of FSK into that of Gaussian FSK.
    NumPy input gives NumPy output, for pulse tables.
    """
    if isinstance(distance, np.ndarray):
        exp, erf = np.exp, np.vectorize(math.erf)
    else:
        exp, erf = jnp.exp, lax.erf  # type: ignore[assignment]
    density = exp(-(distance**2) / 2) / math.sqrt(math.tau)
    tail_probability = 0.5 - 0.5 * erf(distance * 0.5**0.5)
    return density - distance * tail_probability


def chebyshev_window(point_count: int, sidelobes_db: float) -> Float[np.ndarray, " {point_count}"]:
    """Return the Dolph-Chebyshev window of peak 1, with sidelobes `sidelobes_db` down.

    Importing SciPy's would add a second to every command.
    """
    order = point_count - 1
    bins = np.arange(point_count)
    edge = np.cosh(np.arccosh(10 ** (sidelobes_db / 20)) / order)
    spectrum = np.polynomial.Chebyshev.basis(order)(edge * np.cos(np.pi * bins / point_count))
    window = np.fft.ifft(spectrum * np.exp(-1j * np.pi * bins * order / point_count)).real
    return window / window.max()


def upsample_linear(
    samples: Inexact[Array, " points"], factor: int, output_length: int
) -> Inexact[Array, " n"]:
    """Upsample by the integer `factor` with linear interpolation, to `output_length` values.

    Requires `(len(samples) - 1) * factor >= output_length`.
    """
    weight = jnp.arange(factor, dtype=jnp.float32) / factor

    def upsample_part(part: Array) -> Array:
        part = block_fusion(part)
        rows = part[:-1, None] + jnp.diff(part)[:, None] * weight
        return block_fusion(rows).ravel()[:output_length]

    return map_real_imag(upsample_part, samples)


def delay_signal(
    signal: Inexact[Array, " n"], lag: Int[Array, ""], max_lag: int
) -> Inexact[Array, " n"]:
    """Delay `signal` by a traced `lag` of 0 to `max_lag` samples, and fill its start with zeros."""

    def delay_part(part: Array) -> Array:
        padded = block_fusion(jnp.pad(part, (max_lag, 0)))
        return lax.dynamic_slice_in_dim(
            padded, max_lag - lag, len(part), allow_negative_indices=False
        )

    return map_real_imag(delay_part, signal)


def apply_fractional_delay(
    signal: Complex[Array, " n"], timing_offset: Float[Array, " n"], centre_frequency: float
) -> Complex[Array, " n"]:
    """Return `signal(n + timing_offset[n])`, by a Kaiser-windowed sinc.

    The result is accurate within 0.38 of `centre_frequency`, both in cycles per sample.
    """
    half_width = INTERPOLATION_TAPS // 2
    lags = np.arange(1 - half_width, half_width + 1)
    distance = lags[:, None] - (np.arange(_INTERPOLATION_PHASES) + 0.5) / _INTERPOLATION_PHASES
    taper = np.i0(_KAISER_BETA * np.sqrt(1 - (distance / half_width) ** 2))
    kernel = (np.sinc(distance) * taper / np.i0(_KAISER_BETA)).astype(np.float32)
    sample_index = jnp.arange(len(signal))
    integer_offset = jnp.floor(timing_offset)
    source_index = sample_index + integer_offset.astype(jnp.int32)
    phase_index = ((timing_offset - integer_offset) * _INTERPOLATION_PHASES).astype(jnp.int32)

    def interpolate_part(part: Array) -> Array:
        def add_tap(total: Array, tap: tuple) -> tuple[Array, None]:
            lag, coefficients = tap
            value = jnp.take(part, source_index + lag, mode="clip")
            return total + value * jnp.take(coefficients, phase_index, mode="clip"), None

        return lax.scan(add_tap, jnp.zeros_like(part), (lags, kernel))[0]

    down_mixer = make_phasor(accumulate_phase(-centre_frequency, sample_index))
    baseband = map_real_imag(interpolate_part, multiply_signals(signal, down_mixer))
    up_phase = accumulate_phase(centre_frequency, sample_index)
    up_phase += to_phase(centre_frequency * timing_offset)
    return multiply_signals(baseband, make_phasor(up_phase))


def filter_by_spectrum(
    signal: Inexact[Array, " n"], response: Inexact[Array, " size"]
) -> Inexact[Array, " n"]:
    """Filter `signal` by a `response` given at the frequencies of `get_spectrum_frequencies`.

    The convolution is circular, so each end has a transient as long as the impulse response.
    """
    size = choose_fft_size(len(signal))
    if jnp.iscomplexobj(signal):
        return jnp.fft.ifft(jnp.fft.fft(signal, size) * response)[: len(signal)]
    return jnp.fft.irfft(jnp.fft.rfft(signal, size) * response, size)[: len(signal)]


def get_spectrum_frequencies(signal: Inexact[Array, " n"], rate_hz: float) -> Float[Array, " size"]:
    """Return the frequency in Hz of each FFT bin that `filter_by_spectrum` uses for `signal`."""
    get_frequencies = jnp.fft.fftfreq if jnp.iscomplexobj(signal) else jnp.fft.rfftfreq
    return get_frequencies(choose_fft_size(len(signal)), 1 / rate_hz)


def smooth_step(position: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Return the cubic smoothstep, which is 0 up to `position` -1/2 and 1 from 1/2."""
    x = jnp.clip(position + 0.5, 0, 1)
    return x * x * (3 - 2 * x)


def choose_fft_size(sample_count: int) -> int:
    """Return the length of the FFT that `filter_by_spectrum` uses for `sample_count` samples."""
    return next_fast_len(sample_count, real=True)
