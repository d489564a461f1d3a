"""Filters that keep their state from block to block, in NumPy.

Each returns an output as soon as its last input arrives, and output k lies at time k / rate. A
resampler that works by FFT would delay a live signal until its transform was full.
"""

import math

import numpy as np
from jaxtyping import Complex64, Float, Inexact
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import polynomial

Samples = Inexact[np.ndarray, " n"]

STOP_DB = 100.0
_DEGREE = 7  # Of the polynomials that interpolate the kernel, to about -100 dB.
# A larger matmul wakes BLAS's threads, which then spin on the cores that the network needs.
_MAX_UNTHREADED_MULTIPLICATIONS = 1 << 18


def _estimate_half_length(pass_hz: float, stop_hz: float, rate_hz: float) -> int:
    """Kaiser's estimate of the taps needed on each side of the centre."""
    return math.ceil((STOP_DB - 7.95) / 14.36 * rate_hz / (stop_hz - pass_hz) / 2) + 1


def _evaluate_kernel(
    offsets: Float[np.ndarray, "*shape"], cutoff: float, half_length: int
) -> Float[np.ndarray, "*shape"]:
    """A Kaiser-windowed sinc, with the cutoff in cycles a sample."""
    beta = 0.1102 * (STOP_DB - 8.7)
    window = np.i0(beta * np.sqrt(1 - (offsets / half_length) ** 2)) / np.i0(beta)
    return 2 * cutoff * np.sinc(2 * cutoff * offsets) * window


def _compute_phasor(turns: Float[np.ndarray, " n"]) -> Complex64[np.ndarray, " n"]:
    """Integer turns are removed in double precision, so the phase stays accurate for days."""
    angle = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    return np.cos(angle) + 1j * np.sin(angle)


class Mixer:
    """Shifts every frequency up by `shift_hz`."""

    delay_s = 0.0

    def __init__(self, rate_hz: float, shift_hz: float) -> None:
        self._step, self._turns = shift_hz / rate_hz, 0.0

    def __call__(self, samples: Samples) -> Samples:
        turns = self._turns + self._step * np.arange(len(samples))
        self._turns = (self._turns + self._step * len(samples)) % 1
        return samples * _compute_phasor(turns)


class Decimator:
    """Keeps `pass_hz` on each side of `centre_hz`, and one sample in `factor`."""

    def __init__(
        self, rate_hz: float, factor: int, pass_hz: float, stop_hz: float, centre_hz: float = 0.0
    ) -> None:
        half_length = _estimate_half_length(pass_hz, stop_hz, rate_hz)
        offsets = np.arange(-half_length, half_length + 1.0)
        self._taps = _evaluate_kernel(
            offsets, (pass_hz + stop_hz) / 2 / rate_hz, half_length
        ).astype(np.float32)
        if centre_hz:
            # Shifting the taps avoids mixing at the high rate.
            self._taps = self._taps * _compute_phasor(offsets * centre_hz / rate_hz)
        self._factor, self._buffered = factor, np.zeros(half_length, np.float32)
        self.delay_s = half_length / rate_hz

    def __call__(self, samples: Samples) -> Samples:
        self._buffered = buffered = np.concatenate([self._buffered, samples])
        if len(buffered) < len(self._taps):
            return buffered[:0]
        windows = sliding_window_view(buffered, len(self._taps))[:: self._factor]
        self._buffered = buffered[len(windows) * self._factor :].copy()
        return np.vecdot(self._taps, windows)


class Interpolator:
    """Changes the rate by any ratio, as a Farrow filter."""

    def __init__(self, rate_hz: float, output_hz: float, pass_hz: float, stop_hz: float) -> None:
        half_length = _estimate_half_length(pass_hz, stop_hz, rate_hz)
        fractions = np.cos(np.linspace(0, np.pi, 4 * _DEGREE)) / 2
        offsets = np.arange(1 - half_length, half_length + 1) - 0.5 - fractions[:, None]
        kernel = _evaluate_kernel(offsets, (pass_hz + stop_hz) / 2 / rate_hz, half_length)
        self._polynomials = polynomial.polyfit(fractions, kernel, _DEGREE).astype(np.float32)
        self._step, self._width = rate_hz / output_hz, 2 * half_length
        self._max_rows = max(1, _MAX_UNTHREADED_MULTIPLICATIONS // self._polynomials.size)
        self._buffered = np.zeros(half_length - 1, np.float32)
        self._consumed_count = self._output_count = 0
        self.delay_s = half_length / rate_hz

    def __call__(self, samples: Samples) -> Samples:
        self._buffered = buffered = np.concatenate([self._buffered, samples])
        start_count = len(buffered) - self._width + 1
        if start_count <= 0:
            return buffered[:0]
        output_limit = math.ceil((self._consumed_count + start_count) / self._step) + 1
        position = np.arange(self._output_count, output_limit) * self._step - self._consumed_count
        position = position[: np.searchsorted(position, start_count)]
        indices = position.astype(np.intp)
        windows = sliding_window_view(buffered, self._width)
        parts = np.array_split(indices, 1 + len(indices) // self._max_rows)
        terms = np.hstack([self._polynomials @ windows[part].T for part in parts])
        self._buffered = buffered[start_count:].copy()
        self._consumed_count += start_count
        self._output_count += len(indices)
        fractions = (position - indices - 0.5).astype(np.float32)
        return polynomial.polyval(fractions, terms, tensor=False)
