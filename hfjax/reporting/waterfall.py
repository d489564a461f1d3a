"""A recording's waterfall, with a labelled box around each signal, in constant memory."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from hfjax.core.types import UNKNOWN, SignalRecord
from hfjax.recordings.reader import Recording
from hfjax.reporting.spectrogram import save_figure
from hfjax.reporting.text import escape_control_characters
from hfjax.wideband.events import SpectrumRow

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ROW_COUNT, _MAX_COLUMN_COUNT = 512, 16384
_WIDTH_INCHES, _PANEL_INCHES, _SINGLE_PANEL_INCHES = 13.0, 3.3, 5.2
_PANEL_COLUMN_COUNT = 1400  # About one for each pixel.
_PANEL_LABEL_COUNT, _MAX_PANEL_LABEL_COUNT, _MAX_PANEL_COUNT = 40, 60, 6
# Fractions of a panel's width or height.
_LABEL_PITCH, _BOX_PADDING, _MIN_BOX_HEIGHT, _LEADER_HEIGHT = 1 / 62, 0.0015, 0.01, 0.07
_MAX_LABEL_LENGTH = 20
_MIN_AUDIO_HZ = 4000.0
_MIN_RANGE_DB, _LINEAR_RANGE_DB, _MAX_RANGE_DB = 20.0, 30.0, 65.0
_BACKGROUND, _FOREGROUND, _UNKNOWN_COLOUR = "#0d1117", "#e6edf3", "#9aa4af"
_COLOURS = (
    *("#4cc9f0", "#80ed99", "#ffd166", "#ff8fab", "#b79cff", "#ff9f45", "#2ee6c8", "#e4f25a"),
    *("#7aa5ff", "#f783ff"),
)


class _Label(NamedTuple):
    """The name of the records that have one protocol on one frequency."""

    centre_hz: float
    protocol: str
    snr_db: float


class Waterfall:
    """Accumulates a scanner's spectrum rows. When its rows are full, they are merged in pairs."""

    def __init__(self) -> None:
        self._density = np.zeros((_MAX_ROW_COUNT, 0), np.float32)
        self._row_counts = np.zeros(_MAX_ROW_COUNT, np.float32)
        self._row_s = self._low_hz = self._column_hz = 0.0
        self._column_starts = np.zeros(0, int)

    def add_row(self, row: SpectrumRow) -> None:
        """Add the next row. A column keeps the maximum of its bins, so narrow signals show."""
        if not self._row_s:
            bins_per_column = math.ceil(len(row.density) / _MAX_COLUMN_COUNT)
            self._column_starts = np.arange(0, len(row.density), bins_per_column)
            self._density = np.zeros((_MAX_ROW_COUNT, len(self._column_starts)), np.float32)
            self._row_s = row.end_s - row.start_s
            self._low_hz = row.low_hz - row.bin_hz / 2
            self._column_hz = bins_per_column * row.bin_hz
        # A row's start or middle may be on a boundary, where rounding could skip an index.
        time_s = max(0.75 * row.start_s + 0.25 * row.end_s, 0)
        while time_s >= _MAX_ROW_COUNT * self._row_s:
            self._row_s *= 2
            for sums in self._density, self._row_counts:
                sums[: _MAX_ROW_COUNT // 2] = sums[::2] + sums[1::2]
                sums[_MAX_ROW_COUNT // 2 :] = 0
        index = int(time_s / self._row_s)
        self._density[index] += np.maximum.reduceat(row.density, self._column_starts)
        self._row_counts[index] += 1

    def save(self, path: Path, recording: Recording, records: Sequence[SignalRecord]) -> None:
        """Write the image to `path` atomically. A crowded band is split into several panels."""
        import matplotlib
        from matplotlib.figure import Figure

        all_labels = _list_labels(records)
        by_snr = sorted(all_labels, key=lambda label: -label.snr_db)
        labels = sorted(by_snr[: _MAX_PANEL_COUNT * _MAX_PANEL_LABEL_COUNT])
        panels = _split_band(_choose_band(recording, records), labels)
        protocols = dict.fromkeys(label.protocol for label in all_labels)
        colours = dict(zip(protocols, itertools.cycle(_COLOURS))) | {UNKNOWN: _UNKNOWN_COLOUR}
        title = f"{Path(recording.name).name}: {len(records)} signal{'s' * (len(records) != 1)}"
        if len(labels) < len(all_labels):
            title += ", of which the strongest are labelled"
        style: Any = dict.fromkeys(["figure.facecolor", "axes.facecolor"], _BACKGROUND)
        style |= dict.fromkeys(
            ["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _FOREGROUND
        )
        with matplotlib.rc_context(style):
            height = max(_SINGLE_PANEL_INCHES, _PANEL_INCHES * len(panels))
            figure = Figure((_WIDTH_INCHES, height), layout="constrained")
            figure.suptitle(escape_control_characters(title), parse_math=False)
            all_axes = figure.subplots(len(panels), squeeze=False)[:, 0]
            for axes, (band_hz, panel_labels) in zip(all_axes, panels, strict=True):
                axes.set(xlim=band_hz, ylim=(recording.read_s, 0), ylabel="Time (s)")
                self._draw_levels(axes, band_hz)
                _draw_boxes(axes, records, colours)
                _draw_labels(axes, panel_labels, colours)
                axis_title = _set_frequency_ticks(axes, recording)
            all_axes[-1].set_xlabel(axis_title)
            save_figure(figure, path)

    def compute_level_db(
        self, band_hz: tuple[float, float]
    ) -> tuple[Float[np.ndarray, "rows columns"], tuple[float, float, float, float]]:
        """Return the level in `band_hz`, and its left, right, bottom and top in Hz and seconds.

        A row that has no samples, or only zeros, is NaN.
        """
        columns = (np.array(band_hz) - self._low_hz) / self._column_hz
        first, stop = max(math.floor(columns[0]), 0), math.ceil(columns[1])
        row_count = np.flatnonzero(self._row_counts)[-1] + 1
        sums = self._density[:row_count, first:stop]
        step = math.ceil(sums.shape[1] / _PANEL_COLUMN_COUNT)
        pooled = np.maximum.reduceat(sums, np.arange(0, sums.shape[1], step), axis=1)
        density = pooled / np.maximum(self._row_counts[:row_count, None], 1)
        left_hz = self._low_hz + first * self._column_hz
        right_hz = left_hz + pooled.shape[1] * step * self._column_hz
        level_db = 10 * np.log10(np.where(density > 0, density, np.nan))
        return level_db, (left_hz, right_hz, row_count * self._row_s, 0)

    def _draw_levels(self, axes: "Axes", band_hz: tuple[float, float]) -> None:
        from matplotlib.colors import PowerNorm

        if not self._row_s:
            return
        level_db, extent = self.compute_level_db(band_hz)
        finite_db = level_db[np.isfinite(level_db)]
        if not len(finite_db):
            return
        floor_db, peak_db = np.percentile(finite_db, [25, 99.9])
        # Audio may be mostly stopband, far below its noise.
        floor_db = max(floor_db, peak_db - _MAX_RANGE_DB)
        range_db = max(peak_db - floor_db, _MIN_RANGE_DB)
        # Over a wide range, a gamma below 1 keeps weak signals visible.
        gamma = min(_LINEAR_RANGE_DB / range_db, 1) ** 0.5
        norm = PowerNorm(gamma, floor_db - 1, floor_db + range_db)
        axes.imshow(np.ma.masked_invalid(level_db), "magma", norm, aspect="auto", extent=extent)


def _list_labels(records: Sequence[SignalRecord]) -> list[_Label]:
    """Return the labels by frequency. Repeated transmissions on one frequency share one."""
    labels: list[_Label] = []
    for record in sorted(records, key=lambda record: (record.protocol, record.centre_hz)):
        label = _Label(record.centre_hz, record.protocol, record.snr_db)
        previous = labels[-1] if labels and labels[-1].protocol == label.protocol else None
        if previous and label.centre_hz - previous.centre_hz < record.bandwidth_hz / 2:
            labels[-1] = previous._replace(snr_db=max(previous.snr_db, label.snr_db))
        else:
            labels.append(label)
    return sorted(labels)


def _choose_band(recording: Recording, records: Sequence[SignalRecord]) -> tuple[float, float]:
    """Return all of IQ's band, or of audio's as much as has signals."""
    nyquist_hz = recording.sampling.rate_hz / 2
    if recording.sampling.iq:
        return -nyquist_hz, nyquist_hz
    edges_hz = [1.05 * (record.centre_hz + record.bandwidth_hz / 2) for record in records]
    return 0.0, min(nyquist_hz, max([_MIN_AUDIO_HZ, *edges_hz]))


def _split_band(
    band_hz: tuple[float, float], labels: Sequence[_Label]
) -> list[tuple[tuple[float, float], Sequence[_Label]]]:
    """Return each panel's band and labels. Equal label counts magnify the crowded parts."""
    panel_count = int(np.clip(math.ceil(len(labels) / _PANEL_LABEL_COUNT), 1, _MAX_PANEL_COUNT))
    indices = [len(labels) * panel // panel_count for panel in range(panel_count + 1)]
    inner_hz = [(labels[i - 1].centre_hz + labels[i].centre_hz) / 2 for i in indices[1:-1]]
    bands_hz = itertools.pairwise([band_hz[0], *inner_hz, band_hz[1]])
    groups = (labels[start:stop] for start, stop in itertools.pairwise(indices))
    return list(zip(bands_hz, groups, strict=True))


def spread_positions(positions: Float[np.ndarray, " n"], pitch: float) -> Float[np.ndarray, " n"]:
    """Return the values from 0 to 1, at least `pitch` apart, nearest to the sorted `positions`."""
    from scipy.optimize import isotonic_regression

    offsets = pitch * np.arange(len(positions))
    return np.clip(isotonic_regression(positions - offsets).x, 0, 1 - offsets[-1]) + offsets


def _draw_boxes(axes: "Axes", records: Sequence[SignalRecord], colours: dict[str, str]) -> None:
    from matplotlib.collections import PolyCollection

    (low_hz, high_hz), (duration_s, _) = axes.get_xlim(), axes.get_ylim()
    corners = []
    for record in records:
        # The padding keeps the outline off a signal that is narrower than a pixel.
        half_width_hz = record.bandwidth_hz / 2 + _BOX_PADDING * (high_hz - low_hz)
        left, right = record.centre_hz - half_width_hz, record.centre_hz + half_width_hz
        top = record.start_s
        bottom = max(record.end_s, top + _MIN_BOX_HEIGHT * duration_s)
        corners.append([(left, top), (right, top), (right, bottom), (left, bottom)])
    edge_colours = [colours[record.protocol] for record in records]
    boxes = PolyCollection(corners, facecolors="none", edgecolors=edge_colours, linewidths=0.7)
    axes.add_collection(boxes, autolim=False)


def _draw_labels(axes: "Axes", labels: Sequence[_Label], colours: dict[str, str]) -> None:
    """Write the labels above the panel, clear of each other, with a line to each frequency."""
    if not labels:
        return
    low_hz, high_hz = axes.get_xlim()
    anchors = (np.array([label.centre_hz for label in labels]) - low_hz) / (high_hz - low_hz)
    top = 1 + _LEADER_HEIGHT
    for label, anchor, x in zip(
        labels, anchors, spread_positions(anchors, _LABEL_PITCH), strict=True
    ):
        style: dict[str, Any] = {
            "color": colours[label.protocol],
            "transform": axes.transAxes,
            "clip_on": False,
        }
        axes.plot([anchor, x], [1, top], linewidth=0.8, **style)
        text = escape_control_characters(label.protocol)[:_MAX_LABEL_LENGTH]
        axes.text(x, top, f" {text}", rotation=90, ha="center", size=11, parse_math=False, **style)


def _set_frequency_ticks(axes: "Axes", recording: Recording) -> str:
    """Put ticks at round radio frequencies if those are known, and return the axis title."""
    from matplotlib.ticker import MaxNLocator

    dial_hz, sign = recording.fixed_freq_hz, -1 if recording.is_mirrored else 1
    if dial_hz is not None:
        title, unit_hz = "Frequency (kHz)", 1000
    elif recording.sampling.iq:
        title, unit_hz, dial_hz = "Frequency from the centre (kHz)", 1000, 0.0
    else:
        title, unit_hz, dial_hz, sign = "Audio frequency (Hz)", 1, 0.0, 1
    low_hz, high_hz = sorted(dial_hz + sign * edge_hz for edge_hz in axes.get_xlim())
    ticks_hz = np.array(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(low_hz, high_hz))
    ticks_hz = ticks_hz[(low_hz <= ticks_hz) & (ticks_hz <= high_hz)]
    axes.set_xticks(sign * (ticks_hz - dial_hz), [f"{tick / unit_hz:.10g}" for tick in ticks_hz])
    return title
