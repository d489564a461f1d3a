"""Signal-processing steps that the estimators share. Frequencies are in cycles a sample."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Inexact, Int
from numpy.lib.stride_tricks import sliding_window_view

from hfjax.core import fft

EPSILON = 1e-20
"""Added to divisors that are zero for silence. Signals are scaled to unit power first."""
_OSCILLATOR_BLOCK = 256


class SpectralLine(NamedTuple):
    """A periodic component, with its power over the median of the bins around it."""

    frequency: float
    ratio: float


def compute_power(values: Inexact[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
    """Return the squared magnitude of `values`."""
    return np.square(np.abs(values))


def compute_quantile(values: np.ndarray, fraction: float) -> float:
    """Return a quantile of up to about 4000 evenly spaced `values`, without interpolation."""
    subset = values[:: len(values) // 4096 + 1]
    index = min(int(fraction * len(subset)), len(subset) - 1)
    return float(np.partition(subset, index)[index])


def mix_down(samples: Inexact[np.ndarray, " n"], frequency: float) -> Complex[np.ndarray, " n"]:
    """Return `samples` with `frequency` moved to 0."""
    step = -2j * np.pi * frequency
    coarse = np.exp(step * np.arange(0, len(samples), _OSCILLATOR_BLOCK)).astype(np.complex64)
    fine = np.exp(step * np.arange(_OSCILLATOR_BLOCK)).astype(np.complex64)
    return samples * np.outer(coarse, fine).ravel()[: len(samples)]


def compute_prefix_sums(values: Inexact[np.ndarray, " n"]) -> Inexact[np.ndarray, " sums"]:
    """Return the sums of the first 0 to n `values`, in double precision."""
    sums = np.zeros(len(values) + 1, np.result_type(values, np.float64))
    np.cumsum(values, dtype=sums.dtype, out=sums[1:])
    return sums


def compute_moving_average(
    values: Inexact[np.ndarray, " n"], length: float
) -> Inexact[np.ndarray, " n"]:
    """Return the centred moving average of about `length` `values`, extended at both ends."""
    half = min(int(length / 2), (len(values) - 1) // 2)
    sums = compute_prefix_sums(values)
    means = (sums[2 * half + 1 :] - sums[: len(values) - 2 * half]) / (2 * half + 1)
    return np.concatenate([means[:1].repeat(half), means, means[-1:].repeat(half)])


def average_blocks(values: Inexact[np.ndarray, " n"], length: int) -> Inexact[np.ndarray, " m"]:
    """Return the mean of each whole block of `length` `values`."""
    blocks = values[: len(values) // length * length].reshape(-1, length)
    return blocks @ np.full(length, 1 / length, values.dtype)


def make_sine_window(length: int, exponent: float = 2) -> Float[np.ndarray, " {length}"]:
    """Return a power of the sine window: the Hann window by default."""
    return np.sin(np.pi * (np.arange(length, dtype=np.float32) + 0.5) / length) ** exponent


def compute_spectrogram(
    samples: Inexact[np.ndarray, " n"], length: int, hop: int, fft_length: int | None = None
) -> Float[np.ndarray, "frames bins"]:
    """Return the power spectra, in FFT order, of Hann-windowed frames `hop` samples apart."""
    frames = sliding_window_view(samples, length)[::hop] * make_sine_window(length)
    return compute_power(fft.fft(frames, fft_length, overwrite_x=True))


def compute_density(samples: Inexact[np.ndarray, " n"], length: int) -> Float[np.ndarray, " bins"]:
    """Return Welch's spectrum of `length` bins, in ascending order, with 0 at `length // 2`."""
    return fft.fftshift(compute_spectrogram(samples, length, length // 2).mean(0))


def round_to_octave(value: float) -> int:
    """Return the power of two that is nearest to `value`, and at least 1."""
    return 1 << round(np.log2(max(value, 1)))


def find_power_band(density: Float[np.ndarray, " bins"], fraction: float) -> tuple[int, int]:
    """Return the first and last of the central bins that hold `fraction` of `density`."""
    sums = np.cumsum(density, dtype=float)
    first, last = np.searchsorted(sums, sums[-1] * (1 + np.array([-fraction, fraction])) / 2)
    return int(first), int(last)


def find_peaks(values: Float[np.ndarray, " n"], threshold: float) -> Int[np.ndarray, " peaks"]:
    """Return the indices of the local maxima of `values` above `threshold`, in ascending order."""
    middle = values[1:-1]
    return 1 + np.flatnonzero(
        (middle > threshold) & (middle > values[:-2]) & (middle >= values[2:])
    )


def fit_parabola(left: np.ndarray, middle: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the offset, within half a bin, of the vertex of a parabola through three bins."""
    curvature = np.maximum(2 * middle - left - right, EPSILON)
    return np.clip((right - left) / (2 * curvature), -0.5, 0.5)


def interpolate_peak(values: Float[np.ndarray, " n"], index: int) -> float:
    """Return the fractional index of the peak at `index` of the circular `values`."""
    return index + float(fit_parabola(*values.take([index - 1, index, index + 1], mode="wrap")))


def compute_floor(values: Float[np.ndarray, " n"], block_length: int) -> Float[np.ndarray, " n"]:
    """Return the medians of blocks of `values`, interpolated to every index."""
    block_length = min(block_length, len(values))
    blocks = values[: len(values) // block_length * block_length].reshape(-1, block_length)
    medians = np.partition(blocks, block_length // 2)[:, block_length // 2]
    centres = (np.arange(len(medians)) + 0.5) * block_length
    return np.interp(np.arange(len(values)), centres, medians) + EPSILON


def find_spectral_lines(
    feature: Inexact[np.ndarray, "*channels n"], low: float, high: float, min_ratio: float
) -> list[SpectralLine]:
    """Return up to 32 periodic components of `feature`, strongest first.

    Args:
        feature: A function of time. The power spectra of its channels are summed.
        low: The lowest frequency to return.
        high: The highest frequency to return.
        min_ratio: The least power of a line, over the local median. In one channel of noise, a
            bin exceeds it with a probability of 2 ** -`min_ratio`.
    """
    length = fft.next_fast_len(2 * feature.shape[-1], real=True)
    centred = feature - feature.mean(-1, keepdims=True)
    transform = fft.fft if np.iscomplexobj(feature) else fft.rfft
    first, last = max(int(low * length), 2), min(int(high * length) + 2, length // 2)
    if last - first < 8:
        return []
    power = np.atleast_2d(compute_power(transform(centred, length)[..., first:last])).sum(0)
    ratio = power / compute_floor(power, 96)
    peaks = find_peaks(ratio, min_ratio)
    peaks = peaks[np.argsort(-power[peaks])[:32]]
    offsets = fit_parabola(*(np.sqrt(power[peaks + step]) for step in (-1, 0, 1)))
    frequencies = (first + peaks + offsets) / length
    return list(map(SpectralLine, frequencies.tolist(), ratio[peaks].tolist()))


def select_dominant_line(lines: list[SpectralLine], min_ratio: float) -> float | None:
    """Return the first line's frequency, unless it is under `min_ratio` or one of a comb.

    Repeated frames give a comb of lines, of which the strongest need not be the baud.
    """
    if not lines or lines[0].ratio < min_ratio:
        return None
    frequency, ratio = lines[0]
    for line in lines[1:]:
        quotient = line.frequency / frequency
        is_harmonic = abs(quotient - round(quotient)) < 0.003
        if not is_harmonic and line.ratio > ratio * (0.5 if abs(quotient - 1) < 0.12 else 0.75):
            return None
    return frequency


def compute_autocorrelation(values: Inexact[np.ndarray, " n"]) -> Inexact[np.ndarray, " lags"]:
    """Return the unbiased autocorrelation, 1 at lag 0, up to three quarters of the length."""
    count = 3 * len(values) // 4
    length = fft.next_fast_len(len(values) + count, real=True)
    if np.iscomplexobj(values):
        correlation = fft.rfft(compute_power(fft.fft(values, length)), norm="forward").conj()
    else:
        correlation = fft.irfft(compute_power(fft.rfft(values, length)), length)
    correlation = correlation[:count] / (1 - np.arange(count, dtype=np.float32) / len(values))
    return correlation / (correlation[0].real + EPSILON)


def compute_phase_coherence(
    values: Float[np.ndarray, " n"], resolution: float, max_value: float
) -> tuple[Float[np.ndarray, " bins"], float]:
    """Return how nearly positive `values` are whole multiples of each possible step.

    Returns:
        The mean of cos(2 pi value / step), and the increment of 1 / step from bin to bin. Values
        are rounded to `resolution`, and those above `max_value` are left out.
    """
    histogram = np.bincount(
        (values[values <= max_value] / resolution + 0.5).astype(int), minlength=1
    )
    length = round_to_octave(12 * max_value / resolution)
    coherence = fft.rfft(histogram.astype(np.float32), length).real / max(histogram.sum(), 1)
    return coherence, 1 / (length * resolution)
