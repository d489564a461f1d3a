"""Figures of metrics."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hfjax.data.batch import Task
from hfjax.evaluation.metrics import pool_accuracy, rank_errors
from hfjax.evaluation.records import FoldMetrics, Metrics, RunMetrics, RunSummary
from hfjax.reporting.text import escape_control_characters

MAX_MATRIX_CLASSES = 40
_POOLED_POINT_COUNT, _MIN_SNR_WEIGHT = 12, 0.25
_MAX_CLASSES_SIDE_BY_SIDE = 16
# The smallest cell of a confusion matrix that is annotated, with few classes and with many
_MIN_PERCENT_FEW, _MIN_PERCENT_MANY = 0.5, 5


def create_figure(
    row_count: int, column_count: int, width_in: float, height_in: float
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its axes. It needs no display and does not touch pyplot's state."""
    figure = Figure((width_in, height_in), layout="constrained")
    return figure, list(figure.subplots(row_count, column_count, squeeze=False).flat)


def escape_label(text: str) -> str:
    """Return `text` for Matplotlib, which parses $...$ and hides a label that starts with _."""
    text = escape_control_characters(text).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def _get_percentages(by_snr: Mapping[str, float]) -> Float[np.ndarray, " snrs"]:
    return 100 * np.array(list(by_snr.values()))


def draw_accuracy(axes: Axes, metrics: Metrics | RunSummary, label: str, **style: Any) -> Line2D:
    """Draw accuracy against SNR, with a band of one deviation between folds if there are folds.

    `style` goes to `Axes.plot`.
    """
    snr_db = [float(snr) for snr in metrics["accuracy_by_snr"]]
    accuracy = _get_percentages(metrics["accuracy_by_snr"])
    (line,) = axes.plot(snr_db, accuracy, label=label, **style)
    if "accuracy_by_snr_std" in metrics:
        deviation = _get_percentages(metrics["accuracy_by_snr_std"])
        low, high = accuracy - deviation, accuracy + deviation
        axes.fill_between(snr_db, low, high, color=line.get_color(), alpha=0.15, lw=0)
    return line


def draw_folds(axes: Axes, metrics: RunMetrics) -> None:
    """Draw each fold's accuracy against SNR, and their mean."""
    for fold in metrics["folds"]:
        draw_accuracy(axes, fold, f"fold {fold['fold']}", lw=0.8)
    draw_accuracy(axes, metrics, "mean ± deviation", color="black", lw=2, marker="o", ms=3)


def format_accuracy_axes(axes: Axes, task: Task, bound: Metrics | None = None) -> None:
    """Add the labels, legend, 90% line and, if given, the likelihood `bound`."""
    if bound:
        draw_accuracy(axes, bound, "likelihood bound", color="crimson", ls="--")
    axes.axhline(90, color="grey", lw=0.8, ls=":")
    band = f"in {task.snr_bandwidth_hz:g} Hz" if task.snr_bandwidth_hz else "as labelled"
    axes.set(xlabel=f"SNR {band} (dB)", ylabel="Accuracy (%)", ylim=(0, 101))
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", fontsize=8, ncols=1 + len(axes.lines) // 12)


def _draw_pooled_accuracy(axes: Axes, metrics: Metrics, label: str, **style: Any) -> None:
    """Where classes have their own SNR offsets, most SNRs hold a few windows of a few classes."""
    snr_db = np.array([float(snr) for snr in metrics["confusion_by_snr"]])
    confusion = np.array(list(metrics["confusion_by_snr"].values()))
    counts = confusion.trace(0, 1, 2), confusion.sum((1, 2))
    mean_db, accuracy = pool_accuracy(snr_db, *counts, _POOLED_POINT_COUNT)
    axes.plot(mean_db, 100 * accuracy, label=label, **style)


def plot_accuracy_by_fold(metrics: RunMetrics, task: Task) -> Figure:
    """Plot accuracy against SNR for each fold, for all together, and by protocol."""
    figure, (axes,) = create_figure(1, 1, 8, 4.5)
    counts = [np.sum(matrix) for matrix in metrics["confusion_by_snr"].values()]
    draw_curve: Callable[..., object] = draw_accuracy
    if len(counts) > _POOLED_POINT_COUNT and min(counts) < _MIN_SNR_WEIGHT * np.mean(counts):
        draw_curve = _draw_pooled_accuracy
        draw_curve(axes, metrics, "all folds, adjacent SNRs pooled", color="black", marker="o")
    else:
        draw_folds(axes, metrics)
    if "by_protocol" in metrics:
        draw_curve(axes, metrics["by_protocol"], "by protocol", color="teal", ls="-.")
    format_accuracy_axes(axes, task)
    return figure


def _split_confusion(metrics: Metrics) -> dict[str, Int[np.ndarray, "true predicted"]]:
    """A titled matrix for each half of the SNR range, or one for all if some SNRs are unknown."""
    by_snr = metrics["confusion_by_snr"]
    snrs, matrices = list(by_snr), {}
    middle = len(snrs) // 2
    for half in filter(None, (snrs[:middle], snrs[middle:])):
        snr_range = f"{half[0]} to {half[-1]}" if len(half) > 1 else half[0]
        matrices[f"{snr_range} dB"] = np.sum([by_snr[snr] for snr in half], axis=0)
    if sum(map(np.sum, matrices.values())) < metrics["windows"]:
        return {"All windows": np.array(metrics["confusion"])}
    return matrices


def plot_confusions(metrics: Metrics) -> Figure:
    """Plot the confusion in each half of the SNR range, as percentages of each true class.

    Of over `MAX_MATRIX_CLASSES` classes, only the most confused are drawn.
    """
    matrices = _split_confusion(metrics)
    ranked = dict.fromkeys(rank_errors(np.array(metrics["confusion"])).ravel().tolist())
    shown = sorted(list(ranked)[:MAX_MATRIX_CLASSES])
    classes = [escape_control_characters(metrics["classes"][index]) for index in shown]
    has_few_classes = len(classes) <= _MAX_CLASSES_SIDE_BY_SIDE
    # Side by side, large matrices would be scaled down to the page's width and be illegible.
    row_count, column_count = (1, len(matrices)) if has_few_classes else (len(matrices), 1)
    side_in = min(3.2 + 0.2 * len(classes), 9)
    figure, panels = create_figure(
        row_count, column_count, side_in * column_count, side_in * row_count
    )
    font_size = 8
    min_percent = _MIN_PERCENT_FEW if has_few_classes else _MIN_PERCENT_MANY
    for axes, (title, counts) in zip(panels, matrices.items(), strict=True):
        percentages = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
        percentages = percentages[np.ix_(shown, shown)]
        axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        axes.set_xticks(range(len(classes)), classes, rotation=90, size=font_size, parse_math=False)
        axes.set_yticks(range(len(classes)), classes, size=font_size, parse_math=False)
        axes.set(title=f"{title} (% of row)", xlabel="Prediction", ylabel="True class")
        for row, column in np.argwhere(percentages >= min_percent).tolist():
            percent = percentages[row, column]
            style: dict[str, Any] = {
                "color": "white" if percent > 55 else "black",
                "size": font_size - 1.5,
            }
            axes.text(column, row, f"{percent:.0f}", ha="center", va="center", **style)
    return figure


def plot_learning_curves(folds: Sequence[FoldMetrics]) -> Figure:
    """Plot each fold's training loss, validation loss and validation accuracy by epoch."""
    keys = "train_loss", "validation_loss", "validation_accuracy"
    figure, panels = create_figure(1, len(keys), 11, 3.2)
    for axes, key in zip(panels, keys, strict=True):
        for fold in folds:
            values = np.array([epoch[key] for epoch in fold["history"]], float)
            axes.plot(range(1, len(values) + 1), values, marker=".", ms=3, lw=1)
        axes.set(xlabel="Epoch", title=key.replace("_", " ").capitalize())
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.25)
    return figure
