"""Scoring a model on synthetic or stored windows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import numpy as np

from hfjax.core.base_config import parse_config
from hfjax.core.errors import UserError, format_choices
from hfjax.core.progress import ProgressCallback
from hfjax.core.types import UNKNOWN
from hfjax.data.batch import Batch, Task
from hfjax.data.config import DataConfig
from hfjax.data.label_map import LabelMap, get_protocol
from hfjax.data.stored.dataset import StoredDataset, check_input_compatible
from hfjax.data.synthetic.generator import EVALUATION_STREAM, Synthesiser, make_stream_id
from hfjax.evaluation.leakage import SeenData
from hfjax.evaluation.metrics import compute_metrics
from hfjax.evaluation.predictions import Predictions, predict_batches
from hfjax.evaluation.records import EvaluationMetrics, Metrics, Retention
from hfjax.evaluation.retention import compute_retention, predict_protocols
from hfjax.evaluation.tags import compute_accuracy_by_tag, resolve_groupings
from hfjax.inference.runtime import Runtime
from hfjax.models.model_file import Model

_RETENTION_WINDOWS_PER_PROTOCOL, _MIN_RETENTION_WINDOWS = 64, 2048


def describe_metrics(metrics: Metrics, task: Task) -> EvaluationMetrics:
    """Return `metrics` with the SNR definition of `task`, no warnings and nothing excluded."""
    extra = {"snr_definition": task.snr_definition, "warnings": [], "excluded_windows": 0}
    return cast(EvaluationMetrics, {**metrics, **extra})


def score_synthetic(
    model: Model,
    data: DataConfig,
    seed: int,
    window_count: int,
    report: ProgressCallback,
    runtime: Runtime | None = None,
) -> EvaluationMetrics:
    """Score `model` on the evaluation stream of `seed`, which no training uses.

    `runtime` runs the model in place of JAX. Raises `UserError` if the data does not fit the model.
    """
    runtime = runtime or model.runtime
    stream_id = make_stream_id(seed, EVALUATION_STREAM)
    batches = Synthesiser(data).host_batches(stream_id, runtime.batch_size, 0, window_count)
    return _score_batches(model, runtime, data.task, batches, window_count, report)[0]


def score_retention(parent: Model, child: Model) -> Retention:
    """Score both models on the same new windows of the synthetic data that trained `parent`."""
    data = parse_config(DataConfig, parent.recipe["data"])
    protocols = np.array([*map(get_protocol, data.task.classes)])
    window_count = max(
        _RETENTION_WINDOWS_PER_PROTOCOL * len(set(protocols)), _MIN_RETENTION_WINDOWS
    )
    stream_id, batch_size = make_stream_id(0, EVALUATION_STREAM), parent.runtime.batch_size
    parts = [
        (
            protocols[np.asarray(batch.label)],
            *(
                predict_protocols(m.probabilities(batch.samples), m.classes)
                for m in (parent, child)
            ),
        )
        for batch in Synthesiser(data).host_batches(stream_id, batch_size, 0, window_count)
    ]
    expected, before, after = map(np.concatenate, zip(*parts, strict=True))
    new_protocols = sorted(set(child.card.protocols) - set(parent.card.protocols))
    return compute_retention(expected, before, after, new_protocols)


def score_stored(
    model: Model, stored: StoredDataset, by: Sequence[str], report: ProgressCallback
) -> EvaluationMetrics:
    """Score `model` on the windows of `stored` that it was not trained on, grouped `by` tags.

    Raises `UserError` if there are none, or if the data does not fit the model.
    """
    groupings = resolve_groupings(stored, by)
    rows = np.flatnonzero(~SeenData.from_recipe(model.recipe).match_windows(stored))
    if not len(rows):
        kind = "other recordings" if stored.provenance else "other data, such as another seed's"
        raise UserError(
            f"the model was trained on all {len(stored):,} windows of {stored.path}, so none can "
            f"be scored; use {kind}, or read the held-out scores in its run's report"
        )
    batches = stored.iterate_batches(rows, model.runtime.batch_size)
    metrics, predictions = _score_batches(
        model, model.runtime, stored.task, batches, len(rows), report
    )
    metrics["warnings"][:0] = stored.warnings
    metrics["excluded_windows"] = len(stored) - len(rows)
    if metrics["excluded_windows"]:
        metrics["warnings"].append(
            f"{metrics['excluded_windows']:,} of {len(stored):,} windows were left out, because "
            "the model was trained on them."
        )
    if groupings:
        by_protocol = predictions.by_protocol
        is_correct = by_protocol.is_correct if "scored_by" in metrics else predictions.is_correct
        is_protocol_correct = by_protocol.is_correct if "by_protocol" in metrics else None
        metrics["accuracy_by_tag"] = compute_accuracy_by_tag(
            stored, groupings, rows, is_correct, is_protocol_correct
        )
    return metrics


def _score_batches(
    model: Model,
    runtime: Runtime,
    task: Task,
    batches: Iterable[Batch],
    window_count: int,
    report: ProgressCallback,
) -> tuple[EvaluationMetrics, Predictions]:
    """The labels of `batches` index the classes of `task`, which are matched to the model's."""
    check_input_compatible(task, "the data", model.task, "the model")
    label_map = LabelMap(model.classes)
    model_labels = np.array([_find_model_label(name, label_map) for name in task.classes])

    def map_labels() -> Iterator[Batch]:
        done_count = 0
        for batch in batches:
            label = model_labels[np.asarray(batch.label)]
            yield batch._replace(label=label)
            done_count += len(label)
            report(done_count, window_count, "")

    predictions = predict_batches(runtime, map_labels())
    only_protocols = label_map.has_protocol_labels(model_labels)
    metrics = describe_metrics(compute_metrics(predictions, model.classes, only_protocols), task)
    if unmapped_classes := [name for name in task.classes if label_map.find_label(name) is None]:
        metrics["warnings"].append(
            f"The model has no class for {', '.join(unmapped_classes)}, so the correct prediction "
            f"there is {UNKNOWN}."
        )
    return metrics, predictions


def _find_model_label(name: str, label_map: LabelMap) -> int:
    for label in label_map.find_label(name), label_map.find_label(UNKNOWN):
        if label is not None:
            return label
    choices = format_choices(name, dict.fromkeys(label_map.label_names))
    raise UserError(f"the model has no class {name!r}; {choices}")
