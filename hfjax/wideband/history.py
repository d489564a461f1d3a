"""The recent frames of the wideband transform, from which any band's samples can be rebuilt."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.fft
from jaxtyping import Complex64, Int

from hfjax.wideband.baseband import Baseband
from hfjax.wideband.transform import STEP_FRAMES, FrameGrid, Step

HISTORY_S = 32.0

_MAX_FULL_BYTES, _MIN_FULL_STEPS = 192 << 20, 5
_MAX_RETAINED_BINS = 1 << 16
_TAPER = (np.sin(np.pi * np.arange(1, 4) / 8) ** 2).astype(np.float32)


@dataclass
class _StoredStep:
    spectra: Complex64[np.ndarray, "frames columns"]
    bins: Int[np.ndarray, " columns"] | None = None
    """The bin of each column, if only some are retained."""


class SpectrumHistory:
    """The last `HISTORY_S` of one run. Beyond a memory limit, only the bands in use are retained.

    Attributes:
        frame_count: The number of frames since the run's start.
        end_s: The end of the samples that can be rebuilt.
    """

    def __init__(self, grid: FrameGrid, run_start_s: float) -> None:
        self.grid, self.band_hz, self.run_start_s = grid, grid.band_hz, run_start_s
        self.frame_count, self.end_s = 0, run_start_s
        self._steps: deque[_StoredStep] = deque()
        self._max_step_count = math.ceil(HISTORY_S / (STEP_FRAMES * grid.hop_s))
        step_bytes = STEP_FRAMES * grid.bin_count * np.dtype(np.complex64).itemsize
        self._full_step_count = max(_MAX_FULL_BYTES // step_bytes, _MIN_FULL_STEPS)
        self.first_frame = 0

    @property
    def start_s(self) -> float:
        """The start of the samples that can be rebuilt, in the bands that are retained."""
        return self.to_time(self.first_frame)

    @property
    def first_full_frame(self) -> int:
        """The first frame of which every bin is retained."""
        return self.first_frame + STEP_FRAMES * max(len(self._steps) - self._full_step_count, 0)

    def to_time(self, frame: float) -> float:
        """Return the time of the middle of `frame`, from the stream's first sample."""
        return self.run_start_s + frame * self.grid.hop_s

    def to_frame(self, time_s: float) -> int:
        """Return the frame whose middle is nearest to `time_s`."""
        return round((time_s - self.run_start_s) / self.grid.hop_s)

    def append_step(self, step: Step, bands: Iterable[tuple[int, int]] = ()) -> None:
        """Store `step`. Frames beyond the memory limit retain only the bin ranges in `bands`."""
        self._steps.append(_StoredStep(step.spectra))
        self.frame_count += len(step.spectra)
        self.end_s = min(self.to_time(self.frame_count - 1), step.end_s)
        if len(self._steps) > self._max_step_count:
            self._steps.popleft()
            self.first_frame += STEP_FRAMES
        if len(self._steps) > self._full_step_count:
            is_retained = np.zeros(self.grid.bin_count, bool)
            remaining_count = _MAX_RETAINED_BINS
            for low, high in sorted(bands, key=lambda band: band[1] - band[0]):
                remaining_count -= high - low
                if remaining_count >= 0:
                    is_retained[max(low, 0) : high] = True
            stored = self._steps[-self._full_step_count - 1]
            stored.bins = np.flatnonzero(is_retained)
            stored.spectra = stored.spectra[:, stored.bins]

    def read_spectra(
        self, low: int, high: int, first_frame: int, end_frame: int
    ) -> Complex64[np.ndarray, "frames bins"]:
        """Return bins `low` to `high` of stored frames. Bins that are not stored are 0."""
        first_index, first_row = divmod(first_frame - self.first_frame, STEP_FRAMES)
        row_count = first_row + end_frame - first_frame
        # The last step of a run can have one more frame than the others.
        spectra = np.zeros((row_count + STEP_FRAMES + 1, high - low), np.complex64)
        start, stop = max(low, 0), max(min(high, self.grid.bin_count), low, 0)
        if first_index == len(self._steps):
            return self.read_spectra(low, high, first_frame - 1, end_frame)[1:]
        end_index = min(first_index + math.ceil(row_count / STEP_FRAMES), len(self._steps))
        for index in range(first_index, end_index):
            stored, row = self._steps[index], (index - first_index) * STEP_FRAMES
            rows = slice(row, row + len(stored.spectra))
            if stored.bins is None:
                spectra[rows, start - low : stop - low] = stored.spectra[:, start:stop]
            else:
                columns = slice(*stored.bins.searchsorted((start, stop)))
                spectra[rows, stored.bins[columns] - low] = stored.spectra[:, columns]
        return spectra[first_row:row_count]

    def extract_baseband(
        self,
        centre_hz: float,
        passband_hz: float,
        start_s: float,
        end_s: float,
        min_rate_hz: float = 0.0,
    ) -> Baseband:
        """Return the samples of one band. Consecutive spans of the same band join exactly.

        Args:
            centre_hz: The band's middle, which is rounded to a bin.
            passband_hz: Its width, which is rounded up to an odd number of bins.
            start_s: The span's start, which is rounded to a sample and limited to the history.
            end_s: Its end, likewise.
            min_rate_hz: The rate is a power of two bins, at least this and 1.25 passbands.
        """
        grid = self.grid
        centre_bin = grid.to_bin(centre_hz)
        half_width = max(math.ceil((passband_hz / grid.bin_hz - 1) / 2 - 1e-6), 0)
        min_size = max(min_rate_hz / grid.bin_hz, 2.5 * half_width + 10)
        size = 1 << math.ceil(math.log2(min_size) - 1e-9)
        hop, rate_hz = size // 2, size * grid.bin_hz

        limits_s = np.clip([start_s, max(start_s, end_s)], self.start_s, self.end_s)
        start, end = (round((limit_s - self.run_start_s) * rate_hz) for limit_s in limits_s)
        first_frame, end_frame = start // hop, math.ceil(end / hop) + 1
        margin = half_width + len(_TAPER)
        bins = self.read_spectra(
            centre_bin - margin, centre_bin + margin + 1, first_frame, end_frame
        )
        bins[:, : len(_TAPER)] *= _TAPER
        bins[:, -len(_TAPER) :] *= _TAPER[::-1]
        # Each frame's transform has its own phase reference, half a cycle a bin after the last's.
        signs = 1 - 2 * ((centre_bin - grid.dc_bin) * np.arange(first_frame + 1, end_frame + 1) % 2)
        bins *= (signs / (2 * grid.hop * grid.scale)).astype(np.float32)[:, None]
        spectra = np.zeros((len(bins), size), np.complex64)
        spectra[:, : margin + 1], spectra[:, -margin:] = bins[:, margin:], bins[:, :margin]
        frames = scipy.fft.ifft(spectra, norm="forward", overwrite_x=True)
        samples = (frames[:-1, hop:] + frames[1:, :hop]).reshape(-1)
        return Baseband(
            samples[start - first_frame * hop : end - first_frame * hop],
            rate_hz,
            self.run_start_s + start / rate_hz,
            grid.to_hz(centre_bin),
            (2 * half_width + 1) * grid.bin_hz,
        )
