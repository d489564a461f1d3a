"""A recording's spectrogram, labelled with its segments, in constant memory."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from hfjax.core.files import write_atomically
from hfjax.core.types import NOISE, UNKNOWN, Sampling, Segment
from hfjax.recordings.resampler import Samples
from hfjax.reporting.text import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMAGE_SUFFIXES = ".png", ".svg", ".pdf"
_FFT_SIZE, _MAX_COLUMN_COUNT, _RANGE_DB = 256, 2048, 70
_HOP = _FFT_SIZE // 4


def save_figure(figure: "Figure", path: Path) -> None:
    """Write `figure` to `path` atomically, in the format that its suffix names."""
    with write_atomically(path) as temporary_path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A name may be in a script the font lacks.
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=120)


class Spectrogram:
    """Accumulates samples in the format `sampling`. Full columns are merged in pairs."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._power = np.zeros((_MAX_COLUMN_COUNT, _FFT_SIZE if sampling.iq else _FFT_SIZE // 2))
        self._frame_counts = np.zeros(_MAX_COLUMN_COUNT)
        self._buffered: Samples = np.zeros(_FFT_SIZE - _HOP, np.float32)
        self._frame_count, self._frames_per_column = 0, 1

    def feed(self, samples: Samples) -> None:
        """Add the next `samples`."""
        self._buffered = buffered = np.concatenate([self._buffered, samples])
        if len(buffered) < _FFT_SIZE:
            return
        frames = np.lib.stride_tricks.sliding_window_view(buffered, _FFT_SIZE)[::_HOP]
        self._buffered = buffered[len(frames) * _HOP :]
        power = np.abs(np.fft.fft(frames * np.hanning(_FFT_SIZE))) ** 2
        power = np.fft.fftshift(power, 1) if self._sampling.iq else power[:, : _FFT_SIZE // 2]
        first_frame = self._frame_count
        self._frame_count += len(frames)
        while self._frame_count > _MAX_COLUMN_COUNT * self._frames_per_column:
            self._merge_columns()
        frame_columns = np.arange(first_frame, self._frame_count) // self._frames_per_column
        columns, starts, counts = np.unique(frame_columns, return_index=True, return_counts=True)
        self._power[columns] += np.add.reduceat(power, starts)
        self._frame_counts[columns] += counts

    def save(self, path: Path, segments: Sequence[Segment]) -> None:
        """Write the image to `path` atomically, under a row of bars for each protocol."""
        from matplotlib import colormaps
        from matplotlib.figure import Figure

        protocols = sorted({segment.protocol for segment in segments} - {NOISE})
        figure = Figure((12, 4.5 + 0.25 * len(protocols)), layout="constrained")
        heights = [len(protocols) + 0.5, 14]
        label_axes, image_axes = figure.subplots(2, sharex=True, height_ratios=heights)
        level_db = self._compute_level_db()
        image_axes.imshow(
            level_db.T,
            "magma",
            aspect="auto",
            origin="lower",
            extent=(0, segments[-1].end_s, *self._sampling.band_hz),
            vmin=min(np.percentile(level_db, 10), -20),
            vmax=0,
        )
        image_axes.set(xlabel="Time (s)", ylabel="Audio frequency (Hz)")
        for row, protocol in enumerate(protocols):
            spans = [(s.start_s, s.end_s - s.start_s) for s in segments if s.protocol == protocol]
            colour = "grey" if protocol == UNKNOWN else colormaps["tab10"](row % 10)
            label_axes.broken_barh(spans, (row - 0.4, 0.8), color=colour, linewidth=0.5)
        row_labels = protocols or ["no signal"]
        label_axes.set_yticks(range(len(row_labels)), row_labels, parse_math=False)
        label_axes.set_ylim(len(row_labels) - 0.5, -0.5)
        label_axes.tick_params(length=0)
        title = escape_control_characters(Path(segments[0].file).name)
        label_axes.set_title(title, parse_math=False)
        save_figure(figure, path)

    def _merge_columns(self) -> None:
        self._frames_per_column *= 2
        half = _MAX_COLUMN_COUNT // 2
        for sums in self._power, self._frame_counts:
            sums[:half] = sums[::2] + sums[1::2]
            sums[half:] = 0

    def _compute_level_db(self) -> Float[np.ndarray, "columns bins"]:
        """Return the mean power of each used column, relative to the peak."""
        column_count = max(1, np.count_nonzero(self._frame_counts))
        power = self._power[:column_count] / np.maximum(self._frame_counts[:column_count, None], 1)
        return 10 * np.log10(np.maximum(power / (power.max() or 1), 10 ** (-_RANGE_DB / 10)))
