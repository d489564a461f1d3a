"""The HTML report of one cross-validated run."""

import json
from collections.abc import Sequence
from typing import Any

from hfjax.core.base_config import flatten_keys
from hfjax.data.batch import Task
from hfjax.evaluation.misclassified import Misclassification
from hfjax.evaluation.records import Metrics, RunMetrics
from hfjax.reporting import error_plots, plots, tables
from hfjax.reporting.html import Section, render_page
from hfjax.reporting.retention import format_retention_table

ALIGNED_NOTE = (
    "Every window is the start of a transmission. That is an easy setting, since the 3G ALE "
    "bursts open with fixed symbols; the blind preset is the fair one."
)
_GRID_NOTE = "Each fold takes the point with its own lowest validation loss, and is scored on that."
_RETENTION_NOTE = (
    "The parent and the best fold on the same new windows of the parent's synthetic data, with "
    "the protocols that lost most."
)
_CROPPED_NOTE = (
    f"The {plots.MAX_MATRIX_CLASSES} that are most confused with each other. "
    "metrics.json has the whole matrix."
)
_EXAMPLES_NOTE = "The most confident errors, each of a different pair of classes."
_CURVES_NOTE = (
    f"The dotted line is 90%. Adjacent SNRs are pooled where they have under "
    f"{error_plots.MIN_POINT_WINDOWS} windows of a class."
)
_MAX_WORSE_PROTOCOLS = 20


def render_run_report(
    metrics: RunMetrics,
    task: Task,
    recipe: dict[str, Any],
    is_aligned: bool,
    examples: Sequence[Misclassification] = (),
) -> str:
    """Return the page. `is_aligned` says that windows are the starts of transmissions."""
    folds = metrics["folds"]
    has_snrs = bool(metrics["accuracy_by_snr"])
    summary = (
        f"Scored on {metrics['windows']:,} windows that took no part in training or stopping the "
        "fold that scored them. "
        + (f"SNR is {task.snr_definition}. " if has_snrs else "")
        + (ALIGNED_NOTE if is_aligned else "")
    )
    curves = plots.plot_accuracy_by_fold(metrics, task) if has_snrs else None
    sections = [
        Section("Accuracy", summary, tables.format_summary_table(metrics, len(folds)), curves),
        Section("Folds", "", tables.format_fold_table(folds), plots.plot_learning_curves(folds)),
    ]
    if "grid" in metrics:
        sections.append(Section("Grid", _GRID_NOTE, tables.format_grid_table(metrics["grid"])))
    if "retention" in metrics:
        table = format_retention_table(metrics["retention"], _MAX_WORSE_PROTOCOLS)
        sections.append(Section("Before and after fine-tuning", _RETENTION_NOTE, table))
    sections += _describe_errors(metrics, task, examples)
    sections.append(Section("F1 by class", table=tables.format_f1_table(metrics)))
    sections.append(Section("Config", listing=_list_keys(recipe)))
    title = f"{recipe['network']['name']} on {len(task.classes)} classes"
    return render_page(title, metrics["warnings"], sections)


def _describe_errors(
    metrics: RunMetrics, task: Task, examples: Sequence[Misclassification]
) -> list[Section]:
    sections = []
    levels: dict[str, Metrics] = {"": metrics}
    if "by_protocol" in metrics:
        levels[" by protocol"] = metrics["by_protocol"]
    for suffix, level in levels.items():
        is_cropped = len(level["classes"]) > plots.MAX_MATRIX_CLASSES
        note = _CROPPED_NOTE if is_cropped else ""
        sections.append(Section(f"Confusion{suffix}", note, figure=plots.plot_confusions(level)))
        if len(table := tables.format_confused_pairs(level)) > 1:
            sections.append(Section(f"Most confused pairs{suffix}", table=table))
    if examples:
        figure = error_plots.plot_examples(examples, task)
        sections.append(Section("Misclassified examples", _EXAMPLES_NOTE, figure=figure))
    # Stored metrics may lack the key.
    if calibration := metrics.get("calibration"):
        sections.append(Section("Calibration", figure=error_plots.plot_calibration(calibration)))
    if len(metrics["accuracy_by_snr"]) > 1:
        figure = error_plots.plot_class_curves(metrics)
        sections.append(Section("Accuracy by class", _CURVES_NOTE, figure=figure))
    return sections


def _list_keys(recipe: dict[str, Any]) -> list[str]:
    """A line for each value that is set, under the dotted key that an override takes."""
    return [
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in flatten_keys(recipe).items()
        if value is not None
    ]
