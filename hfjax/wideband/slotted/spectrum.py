"""The transform of a block of baseband, from which narrow bands are cut and subtracted."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex64, Float
from numpy.lib.stride_tricks import sliding_window_view

from hfjax.core import fft
from hfjax.wideband.baseband import Baseband


@dataclass(frozen=True)
class SubBand:
    """Samples from the block's start, with the input frequency `centre_hz` at 0 Hz."""

    samples: Complex64[np.ndarray, " n"]
    rate_hz: float
    centre_hz: float

    def cut_frames(
        self, starts_s: Float[np.ndarray, "*frames"], duration_s: float
    ) -> Complex64[np.ndarray, "*frames length"]:
        """Return the frames at `starts_s`. Each is moved inside the block if it overhangs."""
        length = round(duration_s * self.rate_hz)
        starts = np.rint(starts_s * self.rate_hz).astype(int)
        frames = sliding_window_view(self.samples, length)
        return frames[np.maximum(np.minimum(starts, len(frames) - 1), 0)]


class BlockSpectrum:
    """One FFT of a block. Times count from the block's start, and frequencies are the input's.

    Attributes:
        band_hz: The edges of the block's passband.
    """

    def __init__(self, baseband: Baseband) -> None:
        samples = baseband.samples
        self._values = fft.fftshift(
            fft.fft(samples, fft.next_fast_len(len(samples), real=True), norm="forward")
        )
        self._bin_hz = baseband.rate_hz / len(self._values)
        self._low_hz = baseband.centre_hz - len(self._values) // 2 * self._bin_hz
        self.start_s, self.duration_s = baseband.start_s, len(samples) / baseband.rate_hz
        half_width_hz = baseband.passband_hz / 2
        self.band_hz = baseband.centre_hz - half_width_hz, baseband.centre_hz + half_width_hz

    def extract_band(self, centre_hz: float, min_rate_hz: float) -> SubBand:
        """Return the band around `centre_hz`, as wide as its rate of at least `min_rate_hz`."""
        size = fft.next_fast_len(int(min_rate_hz / self._bin_hz) + 1, real=True)
        centre_bin = round((centre_hz - self._low_hz) / self._bin_hz)
        inside, source = self._locate_band(centre_bin, size)
        values = np.zeros(size, np.complex64)
        values[inside] = self._values[source]
        samples = fft.ifft(fft.ifftshift(values), norm="forward", overwrite_x=True)
        rate_hz = size * self._bin_hz
        return SubBand(
            samples[: round(self.duration_s * rate_hz)],
            rate_hz,
            self._low_hz + centre_bin * self._bin_hz,
        )

    def subtract_band(self, band: SubBand) -> None:
        """Subtract samples that have the rate and centre of a result of `extract_band`."""
        size = round(band.rate_hz / self._bin_hz)
        centre_bin = round((band.centre_hz - self._low_hz) / self._bin_hz)
        inside, source = self._locate_band(centre_bin, size)
        self._values[source] -= fft.fftshift(fft.fft(band.samples, size, norm="forward"))[inside]

    def _locate_band(self, centre_bin: int, size: int) -> tuple[slice, slice]:
        first_bin = centre_bin - size // 2
        start, stop = (min(max(i, 0), len(self._values)) for i in (first_bin, first_bin + size))
        if start == stop:
            return slice(0), slice(0)
        return slice(start - first_bin, stop - first_bin), slice(start, stop)


def select_quantile(values: Float[np.ndarray, "n *rest"], quantile: float) -> np.ndarray:
    """Return the element at `quantile` of axis 0. It is ten times quicker than `np.quantile`."""
    index = int(quantile * len(values))
    return np.partition(values, index, axis=0)[index]
