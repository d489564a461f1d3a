"""Metrics as text. A table is a list of rows of strings, and starts with its header row."""

import io
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hfjax.core.arithmetic import ceil_div
from hfjax.evaluation.metrics import compute_error_fractions, compute_mean_f1, rank_errors
from hfjax.evaluation.records import (
    DetectionMetrics,
    EvaluationMetrics,
    FoldMetrics,
    GridPoint,
    Metrics,
    RunMetrics,
    RunSummary,
    TagMetrics,
)
from hfjax.reporting.text import escape_control_characters

Rows = list[tuple[str, ...]]

COSTS = {
    "parameters": ("Weights", "{:,.0f}"),
    "training_s": ("Training (s)", "{:,.0f}"),
    "latency_ms": ("Latency (ms)", "{:.3f}"),
}
"""The heading and format of each cost in a `RunSummary`."""

_TAG_FORMATS = {
    "accuracy": ".1%",
    "protocol_accuracy": ".1%",
    "windows": ",",
    "recordings": ",",
}
_SNRS_PER_LINE, _MAX_PAIRS = 11, 12
_MIN_F1_ROWS, _MAX_F1_COLUMNS = 13, 3


def render_table(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as left-aligned columns. Cells are literal text, and are never wrapped."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(escape_control_characters(str(cell))) for cell in row))
    output = io.StringIO()
    Console(file=output, width=sys.maxsize, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def format_threshold(metrics: Metrics | RunSummary) -> str:
    """Return the SNR at 90% accuracy, or why there is none."""
    threshold = metrics["snr_db_at_90"]
    if not metrics["accuracy_by_snr"]:
        return "no SNR known"
    if threshold is None:
        return "not reached"
    if threshold == min(map(float, metrics["accuracy_by_snr"])):
        return f"{threshold:g} dB or lower"
    return f"{threshold:.1f} dB"


def format_accuracy(metrics: Metrics | RunSummary, with_deviation: bool) -> str:
    """Return the accuracy as a percentage, optionally with the deviation between folds."""
    deviation = f" +- {metrics['accuracy_std']:.1%}" if with_deviation else ""
    return f"{metrics['accuracy']:.1%}{deviation}"


def format_cost(run: Mapping[str, Any], key: str) -> str:
    """Return the cost `key`, one of `COSTS`, of a `RunSummary`."""
    return "not known" if run[key] is None else COSTS[key][1].format(run[key])


def format_summary_table(metrics: Metrics, fold_count: int) -> Rows:
    """Return the headline metrics, with a column for the classes and one for their protocols."""

    def format_column(heading: str, column: Metrics) -> tuple[str, ...]:
        # Stored metrics may lack `calibration_error` and `mean_f1`.
        calibration_error = column.get("calibration_error")
        return (
            f"{len(column['classes'])} {heading}",
            format_accuracy(column, with_deviation=fold_count > 1),
            format_threshold(column),
            f"{compute_mean_f1(np.array(column['confusion'])):.3f}",
            "not measured" if calibration_error is None else f"{calibration_error:.1%}",
        )

    columns: Rows = [("", "Accuracy:", "SNR at 90%:", "Mean F1:", "Calibration error:")]
    columns.append(format_column("protocols" if "scored_by" in metrics else "classes", metrics))
    if "by_protocol" in metrics:
        columns.append(format_column("protocols", metrics["by_protocol"]))
    rows = zip(*columns, strict=True)
    return [row for row in rows if metrics["accuracy_by_snr"] or not row[0].startswith("SNR")]


def format_tag_table(name: str, groups: Mapping[str, TagMetrics]) -> Rows:
    """Return a row for each value of the tag `name`."""
    records: Mapping[str, Mapping[str, object]] = groups
    keys = [key for key in _TAG_FORMATS if key in next(iter(records.values()))]
    header = name, *(key.replace("_", " ") for key in keys)
    return [header] + [
        (value, *(format(record[key], _TAG_FORMATS[key]) for key in keys))
        for value, record in records.items()
    ]


def format_fold_table(folds: Sequence[FoldMetrics]) -> Rows:
    """Return a row for each fold."""
    rows: Rows = [("Fold", "Status", "Epochs", "Best epoch", "Weights", "Accuracy", "SNR at 90%")]
    return rows + [
        (
            str(fold["fold"]),
            fold["status"],
            str(len(fold["history"])),
            str(fold["best_epoch"] or "none"),
            f"{fold['parameters']:,}",
            format_accuracy(fold, with_deviation=False),
            format_threshold(fold),
        )
        for fold in folds
    ]


def format_f1_table(metrics: Metrics) -> Rows:
    """Return the F1 score of each class that occurs in the data, in up to three columns."""
    classes = zip(metrics["f1_by_class"].items(), metrics["confusion"], strict=True)
    pairs = [(name, f"{f1:.3f}") for (name, f1), counts in classes if any(counts)]
    row_count = max(_MIN_F1_ROWS, ceil_div(len(pairs), _MAX_F1_COLUMNS))
    starts = range(0, len(pairs), row_count)
    columns = [[("Class", "F1"), *pairs[start : start + row_count]] for start in starts]
    return [sum(row, ()) for row in itertools.zip_longest(*columns, fillvalue=("", ""))]


def format_confused_pairs(metrics: Metrics) -> Rows:
    """Return the commonest errors."""
    counts = np.array(metrics["confusion"])
    fractions = compute_error_fractions(counts)
    rows: Rows = [("True class", "Prediction", "Windows", "Of the true class", "The reverse")]
    return rows + [
        (
            metrics["classes"][true],
            metrics["classes"][predicted],
            f"{counts[true, predicted]:,}",
            f"{fractions[true, predicted]:.1%}",
            f"{fractions[predicted, true]:.1%}",
        )
        for true, predicted in rank_errors(counts)[:_MAX_PAIRS]
        if fractions[true, predicted]
    ]


def format_grid_table(points: Sequence[GridPoint]) -> Rows:
    """Return a row for each point of a grid search."""
    header = "Run", *points[0]["settings"], "Mean validation loss", "Chosen by folds"
    return [header] + [
        (
            point["folder"],
            *map(str, point["settings"].values()),
            "diverged" if point["validation_loss"] is None else f"{point['validation_loss']:.4f}",
            ", ".join(map(str, point["chosen_by_folds"])),
        )
        for point in points
    ]


def format_comparison_table(runs: Sequence[RunSummary]) -> Rows:
    """Return a row of metrics and costs for each run."""
    header = (
        "Run",
        "Network",
        "Accuracy",
        "90% at",
        "Mean F1",
        *(name for name, _ in COSTS.values()),
    )
    return [header] + [
        (
            run["run"],
            run["network"],
            format_accuracy(run, with_deviation=run["folds"] > 1),
            format_threshold(run),
            f"{run['mean_f1']:.3f}",
            *(format_cost(run, key) for key in COSTS),
        )
        for run in runs
    ]


def format_snr_table(runs: Sequence[RunSummary]) -> Rows:
    """Return each run's accuracy, with a row for each SNR that any of them has."""
    curves = [run["accuracy_by_snr"] for run in runs]
    snrs = sorted({snr for curve in curves for snr in curve}, key=float)
    header = "SNR (dB)", *(run["run"] for run in runs)
    return [header] + [
        (snr, *(f"{curve[snr]:.1%}" if snr in curve else "" for curve in curves)) for snr in snrs
    ]


def _render_curves(metrics: Metrics) -> list[str]:
    """Accuracy against SNR, in blocks that fit a terminal."""
    curves = {"accuracy (%)": metrics["accuracy_by_snr"]}
    if "by_protocol" in metrics:
        curves["protocol (%)"] = metrics["by_protocol"]["accuracy_by_snr"]
    snrs, blocks = list(metrics["accuracy_by_snr"]), []
    for start in range(0, len(snrs), _SNRS_PER_LINE):
        block = snrs[start : start + _SNRS_PER_LINE]
        lines = [f"{'SNR (dB)':12}" + "".join(f"{snr:>6}" for snr in block)]
        for name, curve in curves.items():
            lines.append(f"{name:12}" + "".join(f"{100 * curve[snr]:6.1f}" for snr in block))
        blocks.append("\n".join(lines))
    return blocks


def render_metrics(metrics: RunMetrics | EvaluationMetrics) -> str:
    """Return what `train` and `evaluate` print: accuracy by SNR and by tag, then a summary."""
    optional: Mapping[str, Any] = metrics
    fold_count = len(optional.get("folds", ()))
    blocks = _render_curves(metrics)
    for name, groups in optional.get("accuracy_by_tag", {}).items():
        blocks.append(render_table(format_tag_table(name, groups)))
    blocks.append(render_table(format_summary_table(metrics, fold_count)))
    footer = f"Scored on {metrics['windows']:,} windows"
    if fold_count > 1:
        footer += "; +- is the deviation between folds"
    if excluded_count := optional.get("excluded_windows"):
        footer += f", without {excluded_count:,} that the model was trained on"
    if metrics["accuracy_by_snr"]:
        footer += f".\nSNR is {escape_control_characters(metrics['snr_definition'])}"
    return "\n\n".join([*blocks, f"{footer}."])


def render_detection_metrics(metrics: DetectionMetrics) -> str:
    """Return the headline scores of detection, then recall by SNR, then a row for each protocol."""

    def format_fraction(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    counts = "Scenes: {scenes:,}  Signals: {signals:,}  Detections: {detections:,}".format(
        **metrics
    )
    summary = [
        ("Recall:", format_fraction(metrics["recall"])),
        ("Precision:", format_fraction(metrics["precision"])),
        ("Protocol accuracy:", format_fraction(metrics["accuracy"])),
        ("mAP at IoU 0.5:", format_fraction(metrics["map_50"])),
        ("mAP at IoU 0.5 to 0.95:", format_fraction(metrics["map"])),
    ]
    recalls = metrics["recall_by_snr"]
    by_snr = [("SNR from (dB)", *recalls), ("recall", *map(format_fraction, recalls.values()))]
    by_protocol = [("protocol", "signals", "recall", "AP at 0.5", "AP")] + [
        (
            name,
            f"{row['signals']:,}",
            *map(format_fraction, (row["recall"], row["ap_50"], row["ap"])),
        )
        for name, row in metrics["by_protocol"].items()
    ]
    tables: list[Any] = [summary, by_snr, by_protocol] if recalls else [summary, by_protocol]
    return "\n\n".join([counts, *map(render_table, tables)])
