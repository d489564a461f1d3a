"""One cross-validated run in one directory: resume, train, score and save."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from hfjax.backend.distributed import enter_on_primary, run_on_primary
from hfjax.backend.memory import report_out_of_memory
from hfjax.backend.transfer import download_arrays, stack_trees, upload_arrays
from hfjax.config.experiment import Experiment
from hfjax.core.files import write_json
from hfjax.core.headers import lock_output_directory
from hfjax.core.progress import ProgressCallback
from hfjax.data.label_map import LabelMap
from hfjax.evaluation.metrics import aggregate_folds, compute_metrics, is_at_chance
from hfjax.evaluation.misclassified import Misclassification, select_examples, write_examples
from hfjax.evaluation.predictions import Predictions
from hfjax.evaluation.records import FoldMetrics, Metrics, RunMetrics
from hfjax.evaluation.retention import list_retention_warnings
from hfjax.evaluation.scoring import score_retention
from hfjax.models.model_file import Model, read_model
from hfjax.models.network import FlatState
from hfjax.training.evaluator import WindowOutputs
from hfjax.training.history import History
from hfjax.training.resumable import train_with_checkpoints
from hfjax.training.trainer import Trainer
from hfjax.training.transfer import restore_classes
from hfjax.workflows import run_directory
from hfjax.workflows.run_spec import RunSpec

TIMING = "timing.json"
_CONFIG = "config.json"
_FAILURE_HINTS = {
    "diverged": "diverged, and is scored on its best earlier weights; lower the learning rate",
    "at chance": "scores no better than chance; train for longer or change the learning rate",
}


@contextmanager
def lock_run_directory(directory: Path, spec: RunSpec) -> Iterator[None]:
    """Lock `directory` for `spec`. Raises `UserError` if it holds the work of a different run."""
    header = {
        "format": run_directory.FORMAT,
        "version": run_directory.VERSION,
        "config": spec.recipe,
    }
    if spec.has_plugin_network and not spec.uses_version_1_preprocessing:
        header["preprocessing"] = "unit-power"
    lock = lock_output_directory(
        directory, run_directory.HEADER, header, {"config": Experiment}, derived_names=[_CONFIG]
    )
    with enter_on_primary(lock):
        config = spec.config.model_dump(mode="json")
        run_on_primary(lambda: write_json(directory / _CONFIG, config))
        yield


def run_folds(
    spec: RunSpec,
    directory: Path,
    report: ProgressCallback,
    cancelled: threading.Event | None = None,
) -> RunMetrics:
    """Finish the run in a locked `directory`, and return its metrics."""
    if metrics := run_on_primary(lambda: run_directory.read_metrics(directory)):
        return metrics
    (network, source), config = spec.parts, spec.config
    with report_out_of_memory("lower training.batch_size, training.folds or data.window"):
        trainer = Trainer(network, source, config.training, config.parallel)
        initial = trainer.initialise_folds(config.seed, spec.parent)
        run, training_s = train_with_checkpoints(
            trainer, initial, directory, report, cancelled or threading.Event()
        )
        final_weights = _restore_inherited_classes(spec, trainer, run.best_weights)
        predictions, examples = _predict_test_splits(trainer, final_weights)
    run_on_primary(lambda: write_examples(directory / run_directory.EXAMPLES, examples))

    best_weights, results = download_arrays(final_weights), []
    for fold, history in enumerate(run.histories):
        scores = compute_metrics(predictions[fold], network.task.classes, spec.only_protocols)
        outcome = _describe_outcome(fold, history, scores, network.parameter_count)
        weights = FlatState(*(rows[fold] for rows in best_weights))
        model = Model(network, weights, spec.model_recipe, outcome)
        path = run_directory.get_fold_model_path(directory, fold)
        run_on_primary(functools.partial(model.save, path))
        curves = {
            "history": [dict(epoch) for epoch in history.epochs],
            "first_losses": list(history.first_losses),
        }
        results.append(cast(FoldMetrics, {**outcome, **scores, **curves}))
    layout = trainer.layout
    timing = {"training_s": training_s, "devices": layout.mesh.size, "mapping": layout.mapping}
    run_on_primary(lambda: write_json(directory / TIMING, timing))
    return save_metrics(directory, results, spec)


def _restore_inherited_classes(spec: RunSpec, trainer: Trainer, weights: FlatState) -> FlatState:
    """The parent's rows fit only while its synthetic data keeps the embedding close to its own."""
    if not (spec.parent and spec.inherited_classes and spec.has_synthetic_data):
        return weights
    folds = [
        restore_classes(spec.parent, trainer.network, FlatState(*rows), spec.inherited_classes)
        for rows in zip(*download_arrays(weights), strict=True)
    ]
    return upload_arrays(stack_trees(folds), trainer.layout.mesh)


def _predict_test_splits(
    trainer: Trainer, weights: FlatState
) -> tuple[list[Predictions], list[Misclassification]]:
    label_map = LabelMap(trainer.network.task.classes)
    parts: list[list[Predictions]] = [[] for _ in range(trainer.config.folds)]
    examples: list[Misclassification] = []
    for outputs in trainer.evaluator.iterate_outputs(weights, "test"):
        for fold_parts, windows in zip(parts, outputs, strict=True):
            if np.size(windows.label):
                result = windows, np.asarray(windows.log_probabilities)
                fold_parts.append(Predictions.from_batches([result], label_map))
                examples = select_examples(
                    examples + _list_errors(windows, fold_parts[-1], label_map)
                )
    return [jax.tree.map(lambda *x: np.concatenate(x), *part) for part in parts], examples


def _list_errors(
    outputs: WindowOutputs, predictions: Predictions, label_map: LabelMap
) -> list[Misclassification]:
    assert predictions.confidence is not None
    label, predicted = predictions.label, predictions.predicted
    rows = zip(
        np.flatnonzero(outputs.is_example), np.asarray(outputs.example_samples), strict=False
    )
    return [
        Misclassification(
            samples,
            label_map.label_names[label[index]],
            label_map.names[predicted[index]],
            float(predictions.confidence[index]),
            float(predictions.snr_db[index]),
        )
        for index, samples in rows
        if not label_map.label_mask[label[index], predicted[index]]
    ]


def _describe_outcome(
    fold: int, history: History, scores: Metrics, parameter_count: int
) -> dict[str, Any]:
    best_epoch = history.best_epoch
    is_guessing = history.status != "diverged" and is_at_chance(np.array(scores["confusion"]))
    loss = None if best_epoch is None else history.epochs[best_epoch].validation_loss
    return {
        "fold": fold,
        "status": "at chance" if is_guessing else history.status,
        "parameters": parameter_count,
        "best_epoch": None if best_epoch is None else best_epoch + 1,
        "validation_loss": loss,
    }


def save_metrics(
    directory: Path, folds: list[FoldMetrics], spec: RunSpec, **extra: Any
) -> RunMetrics:
    """Pool the metrics of `folds`, add the keys in `extra`, and write them, which ends the run."""
    failures = [
        f"Fold {fold['fold']} {_FAILURE_HINTS[fold['status']]}."
        for fold in folds
        if fold["status"] in _FAILURE_HINTS
    ]
    warnings = spec.warnings + failures
    if (parent := spec.parent) and "data" in parent.recipe:
        best_fold = min(folds, key=run_directory.get_validation_loss)["fold"]
        path = run_directory.get_fold_model_path(directory, best_fold)
        extra["retention"] = run_on_primary(lambda: score_retention(parent, read_model(path)))
        warnings += list_retention_warnings(extra["retention"])
    header = {
        "format": run_directory.METRICS_FORMAT,
        "version": run_directory.VERSION,
        "warnings": warnings,
        "snr_definition": spec.task.snr_definition,
    }
    metrics = cast(RunMetrics, {**header, **aggregate_folds(folds), "folds": folds, **extra})
    run_on_primary(lambda: write_json(directory / run_directory.METRICS, metrics))
    return metrics
