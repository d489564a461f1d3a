"""Figures of where a model is wrong: by class and SNR, by confidence, and in single windows."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import fft

from hfjax.core.arithmetic import ceil_div
from hfjax.data.batch import Task
from hfjax.evaluation.metrics import pool_accuracy
from hfjax.evaluation.misclassified import Misclassification
from hfjax.evaluation.records import Calibration, Metrics
from hfjax.reporting.plots import create_figure, escape_label

MIN_POINT_WINDOWS, _MIN_POINT_COUNT = 20, 3
_WIDTH_IN = 9
_MAX_CLASSES_IN_WIDE_CELLS, _WIDE_COLUMN_COUNT, _NARROW_COLUMN_COUNT = 30, 5, 7
# The part of a cell that its curve fills. The rest is the gap and the class name.
_CELL_WIDTH, _CELL_HEIGHT = 0.88, 0.7
_MAX_NAME_LENGTH = 21
_EXAMPLE_COLUMN_COUNT, _RANGE_DB = 3, 40


def plot_class_curves(metrics: Metrics) -> Figure:
    """Plot each class's accuracy against SNR, in a grid of cells with the same scales.

    The cells share one Axes, since hundreds of Axes would take many seconds to draw.
    """
    snr_db = np.array([float(snr) for snr in metrics["confusion_by_snr"]])
    confusion = np.array(list(metrics["confusion_by_snr"].values()))
    correct_counts, window_counts = confusion.diagonal(0, 1, 2).T, confusion.sum(2).T
    indices = np.flatnonzero(window_counts.any(1))
    is_wide = len(indices) <= _MAX_CLASSES_IN_WIDE_CELLS
    column_count = min(len(indices), _WIDE_COLUMN_COUNT if is_wide else _NARROW_COLUMN_COUNT)
    row_count = ceil_div(len(indices), column_count)
    figure, (axes,) = create_figure(1, 1, _WIDTH_IN, 0.8 + row_count * (1.5 if is_wide else 0.75))

    def scale_snr(values_db: np.ndarray) -> np.ndarray:
        return _CELL_WIDTH * (values_db - snr_db[0]) / (np.ptp(snr_db) or 1)

    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [_CELL_WIDTH, _CELL_HEIGHT]
    curves, cells, guides = [], [], []
    for position, index in enumerate(indices):
        origin = np.array([position % column_count, -(position // column_count)])
        counts = correct_counts[index], window_counts[index]
        point_count = max(int(window_counts[index].sum()) // MIN_POINT_WINDOWS, _MIN_POINT_COUNT)
        mean_db, accuracy = pool_accuracy(snr_db, *counts, point_count)
        curves.append(origin + np.column_stack([scale_snr(mean_db), _CELL_HEIGHT * accuracy]))
        cells.append(origin + corners)
        guides.append(origin + corners[2:] * [1, 0.9])
        name = escape_label(metrics["classes"][index][:_MAX_NAME_LENGTH])
        left, bottom = origin.tolist()
        axes.text(left, bottom + _CELL_HEIGHT + 0.06, name, size=9 if is_wide else 6.5)
    axes.add_collection(PolyCollection(cells, facecolors="#f0f3f6"))
    axes.add_collection(LineCollection(guides, colors="grey", linewidths=0.5, linestyles=":"))
    axes.add_collection(LineCollection(curves, linewidths=1.3))
    points = np.concatenate(curves)
    axes.scatter(points[:, 0], points[:, 1], s=4, zorder=3)

    # A tick at a cell's edge would run into the next cell's.
    ticks_db = np.asarray(MaxNLocator(5 if is_wide else 4).tick_values(snr_db[0], snr_db[-1]))
    ticks_db = ticks_db[(ticks_db >= snr_db[0]) & (scale_snr(ticks_db) < 0.9 * _CELL_WIDTH)]
    x_ticks = np.arange(column_count)[:, None] + scale_snr(ticks_db)
    axes.set_xticks(x_ticks.ravel(), [f"{db:g}" for db in ticks_db] * column_count, size=7)
    y_ticks = -np.arange(row_count)[:, None] + [0, _CELL_HEIGHT]
    axes.set_yticks(y_ticks.ravel(), ["0", "100"] * row_count, size=7)
    axes.tick_params(length=0, labeltop=not is_wide)
    axes.set(xlim=(-0.03, column_count - 0.05), ylim=(0.95 - row_count, 0.95), frame_on=False)
    axes.set(xlabel="SNR (dB)", ylabel="Accuracy (%)")
    return figure


def plot_calibration(calibration: Calibration) -> Figure:
    """Plot accuracy against mean confidence in each bin, beside each bin's window count."""
    counts = np.array(calibration["windows"])
    is_used = counts > 0
    confidence, accuracy = (
        100 * np.array(sums)[is_used] / counts[is_used]
        for sums in (calibration["confidence"], calibration["right"])
    )
    figure, (curve, histogram) = create_figure(1, 2, _WIDTH_IN, 3.4)
    curve.plot([0, 100], [0, 100], color="grey", lw=0.8, ls=":", label="calibrated")
    curve.plot(confidence, accuracy, marker="o", ms=4, label="measured")
    curve.set(xlabel="Confidence (%)", ylabel="Accuracy (%)", xlim=(0, 101), ylim=(0, 101))
    curve.legend(loc="upper left", fontsize=8)
    curve.grid(alpha=0.25)
    histogram.stairs(counts, np.linspace(0, 100, len(counts) + 1), fill=True)
    histogram.set(xlabel="Confidence (%)", ylabel="Windows", xlim=(0, 100))
    return figure


def plot_examples(examples: Sequence[Misclassification], task: Task) -> Figure:
    """Plot the spectrogram of each window, with its label, prediction and SNR."""
    row_count = ceil_div(len(examples), _EXAMPLE_COLUMN_COUNT)
    figure, panels = create_figure(row_count, _EXAMPLE_COLUMN_COUNT, _WIDTH_IN, 2.1 * row_count)
    # About as many bins as frames.
    size = min(2 * round(task.window**0.5), task.window)
    nyquist_khz = task.rate_hz / 2000
    extent = 0, 1000 * task.window / task.rate_hz, -nyquist_khz * task.iq, nyquist_khz
    for axes, example in zip(panels, examples, strict=False):
        frames = np.lib.stride_tricks.sliding_window_view(example.samples, size)
        frames = frames[:: max(size // 4, 1)] * np.hanning(size + 2)[1:-1]
        spectra = fft.fftshift(fft.fft(frames), 1) if task.iq else fft.rfft(frames)
        level_db = 20 * np.log10(abs(spectra.T) + 1e-30)
        limits_db = level_db.max() - _RANGE_DB, level_db.max()
        axes.imshow(level_db, origin="lower", aspect="auto", extent=extent, clim=limits_db)
        snr = "" if np.isnan(example.snr_db) else f", {example.snr_db:.0f} dB"
        lines = f"{example.expected}{snr}", f"as {example.predicted} ({example.confidence:.0%})"
        axes.set_title("\n".join(map(escape_label, lines)), size=9)
        axes.tick_params(labelsize=7)
    for axes in panels[len(examples) :]:
        axes.set_axis_off()
    figure.supxlabel("Time (ms)", size=9)
    figure.supylabel("Frequency (kHz)", size=9)
    return figure
