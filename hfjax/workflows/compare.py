"""Comparing runs and models: accuracy against SNR, parameter count, training time and latency."""

import json
import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file, write_atomically, write_text
from hfjax.data.batch import Task
from hfjax.data.config import DataConfig
from hfjax.evaluation.metrics import compute_mean_f1
from hfjax.evaluation.records import Comparison, EvaluationMetrics, RunMetrics, RunSummary
from hfjax.models.model_file import Model
from hfjax.reporting import comparison
from hfjax.workflows import run_directory
from hfjax.workflows.evaluate import evaluate
from hfjax.workflows.latency import network_latency
from hfjax.workflows.models import SHIPPED, load
from hfjax.workflows.run import TIMING
from hfjax.workflows.serve import serve

_IMAGE_SUFFIXES = ".png", ".svg", ".pdf", ".webp"
_LATENCY_DURATION_S = 0.2
_DEFAULT_WINDOW_COUNT = 10_080


def compare(
    runs: Sequence[str | Path],
    out: str | Path | None = None,
    *,
    windows: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Comparison:
    """Summarise finished runs and models, and measure their latency on this machine.

    Args:
        runs: Directories that `train` wrote, shipped models' names or model files. A run has its
            stored scores, and a model is scored on new windows of its own synthetic data.
        out: An `.html` page, or a `.png`, `.svg`, `.pdf` or `.webp` figure, to write.
        windows: How many windows each model is scored on. By default 10,080.
        overwrite: Whether `out` may replace an existing file.
        progress: Whether to show the progress of scoring on standard error.

    Raises:
        UserError: A run is missing or unfinished, a model has no synthetic data, or `out`
            cannot be written.
    """
    sources = [runs] if isinstance(runs, str | Path) else list(runs)
    if not sources:
        raise UserError("there is nothing to compare; name at least one run or model")
    if out is not None and Path(out).suffix.lower() not in (".html", *_IMAGE_SUFFIXES):
        raise UserError(f"{out} must end in .html for a page, or {', '.join(_IMAGE_SUFFIXES)}")
    models, names = list(map(load, sources)), _shorten_names(sources)
    for source, model in zip(sources, models, strict=True):
        if not _is_run(source) and "data" not in model.recipe:
            raise UserError(f"{source} was trained on stored data; name its run directory instead")
    if windows is not None and all(map(_is_run, sources)):
        raise UserError("`windows` has no effect on runs, whose scores are stored; remove it")
    window_count = _DEFAULT_WINDOW_COUNT if windows is None else windows
    with nullcontext() if out is None else lock_output_file(Path(out), overwrite):
        summaries = [
            _summarise_run(name, source, model, window_count, progress)
            for name, source, model in zip(names, sources, models, strict=True)
        ]
        test_data = list(map(_identify_test_data, sources, models))
        warnings = [f"{run['run']}: {warning}" for run in summaries for warning in run["warnings"]]
        warnings += [
            f"{name} was scored on other data than {names[0]}, so their accuracies do not compare."
            for name, data in zip(names, test_data, strict=True)
            if data != test_data[0]
        ]
        if out is not None:
            _write_comparison(Path(out), summaries, models[0].task, warnings)
    return Comparison(runs=summaries, warnings=warnings)


def _is_shipped(source: str | Path) -> bool:
    return isinstance(source, str) and source in SHIPPED


def _is_run(source: str | Path) -> bool:
    return not _is_shipped(source) and Path(source).is_dir()


def _shorten_names(sources: Sequence[str | Path]) -> list[str]:
    paths = {source: Path(source).resolve() for source in sources if not _is_shipped(source)}
    ancestor = os.path.commonpath([path.parent for path in paths.values()] or [Path()])
    names = {source: path.relative_to(ancestor).as_posix() for source, path in paths.items()}
    # A run's default directory has the name of its preset, as a shipped model has.
    shipped_suffix = " (shipped)" if set(names.values()) & set(sources) - set(names) else ""
    return [names.get(source, f"{source}{shipped_suffix}") for source in sources]


def _identify_test_data(source: str | Path, model: Model) -> object:
    if _is_run(source) and "stored_data" in model.recipe:
        return model.recipe["stored_data"], set(model.classes)
    # Parsed as a config, so that a key that one run predates counts as having its default.
    return DataConfig.model_validate(model.recipe["data"])


def _summarise_run(
    name: str, source: str | Path, model: Model, window_count: int, progress: bool
) -> RunSummary:
    metrics: RunMetrics | EvaluationMetrics
    if _is_run(source):
        run_metrics = run_directory.read_metrics(Path(source))
        assert run_metrics is not None, "`load` rejects an unfinished run"
        metrics, fold_count = run_metrics, len(run_metrics["folds"])
        # A grid's training time is the sum over its points.
        timings = [json.loads(path.read_bytes()) for path in Path(source).glob(f"**/{TIMING}")]
    else:
        metrics = evaluate(model, windows=window_count, progress=progress)
        fold_count, timings = 1, []
    no_deviation = dict.fromkeys(metrics["accuracy_by_snr"], 0.0)
    return RunSummary(
        run=name,
        network=model.network.config.name,
        folds=fold_count,
        accuracy=metrics["accuracy"],
        accuracy_std=metrics.get("accuracy_std", 0.0),
        accuracy_by_snr=metrics["accuracy_by_snr"],
        accuracy_by_snr_std=metrics.get("accuracy_by_snr_std", no_deviation),
        snr_db_at_90=metrics["snr_db_at_90"],
        mean_f1=compute_mean_f1(np.array(metrics["confusion"])),
        parameters=model.network.parameter_count,
        training_s=sum(timing["training_s"] for timing in timings) if timings else None,
        latency_ms=network_latency(serve(source), _LATENCY_DURATION_S)["p50_ms"],
        warnings=metrics["warnings"],
    )


def _write_comparison(path: Path, runs: list[RunSummary], task: Task, warnings: list[str]) -> None:
    if path.suffix.lower() == ".html":
        return write_text(path, comparison.render_comparison_page(runs, task, warnings))
    figure = comparison.plot_comparison(runs, task)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=110)
