"""The types of the dictionaries that hold metrics. Their keys are those of `metrics.json`."""

from typing import Any, Literal, NotRequired, TypedDict


class Calibration(TypedDict):
    """For each confidence bin: its window count, correct count and summed confidence."""

    windows: list[float]
    right: list[float]
    confidence: list[float]


class Metrics(TypedDict):
    """Classification metrics. Accuracies are fractions, and SNR keys are decibels as text.

    A confusion matrix has a row for each true class and a column for each prediction. The
    standard deviations are between folds, so only aggregated metrics have them.

    Attributes:
        accuracy_by_snr: Data with over 256 distinct SNRs is grouped by the decibel.
        snr_db_at_90: The SNR from which accuracy stays at 90% or more, interpolated linearly. It is
            None if there is none, and the lowest SNR if all reach it.
        snr_db_at_90_error: Its standard error, by binomial resampling.
        calibration_error: The mean gap between confidence and accuracy, over 15 bins.
        mean_f1: Over the classes that the data has.
        by_protocol: The same metrics with each protocol's modes summed.
        scored_by: Present if the labels name only protocols, which the top level then scores.
    """

    accuracy: float
    accuracy_by_snr: dict[str, float]
    snr_db_at_90: float | None
    snr_db_at_90_error: float | None
    calibration_error: float | None
    mean_f1: float
    f1_by_class: dict[str, float]
    windows: int
    classes: list[str]
    calibration: Calibration | None
    confusion: list[list[int]]
    confusion_by_snr: dict[str, list[list[int]]]
    accuracy_std: NotRequired[float]
    accuracy_by_snr_std: NotRequired[dict[str, float]]
    by_protocol: NotRequired["Metrics"]
    scored_by: NotRequired[Literal["protocol"]]


class FoldMetrics(Metrics):
    """One fold's test metrics and training history. `best_epoch` counts from 1."""

    fold: int
    status: str
    parameters: int
    best_epoch: int | None
    validation_loss: float | None
    history: list[dict[str, float | None]]
    first_losses: list[float | None]


class GridPoint(TypedDict):
    """One combination of a grid search. `folder` is its run directory, within the grid's."""

    folder: str
    settings: dict[str, Any]
    validation_loss: float | None
    chosen_by_folds: list[int]


class ProtocolRetention(TypedDict):
    """One old protocol's scores. `lost_to` is the commonest of its new errors, if it has any."""

    windows: int
    accuracy_before: float
    accuracy_after: float
    lost_to: str | None


class Retention(TypedDict):
    """Protocol accuracy on the same windows of a model's classes, before and after a change.

    `changed_windows` counts those that only one of the two models gets right. `collisions` maps
    each old protocol that is confused with a new one to that new protocol.
    """

    windows: int
    accuracy_before: float
    accuracy_after: float
    changed_windows: int
    by_protocol: dict[str, ProtocolRetention]
    collisions: dict[str, str]


class TeachingReport(TypedDict):
    """What `teach` returns.

    `recall` is measured on augmented copies of the clips that were not fitted, and
    `predicted_before` has the fractions of them that the parent gave to each protocol.
    """

    name: str
    recall: float
    predicted_before: dict[str, float]
    retention: Retention
    warnings: list[str]


class RunMetrics(Metrics):
    """What `train` returns: the metrics of all folds' test windows together."""

    format: str
    version: int
    snr_definition: str
    warnings: list[str]
    folds: list[FoldMetrics]
    grid: NotRequired[list[GridPoint]]
    retention: NotRequired[Retention]


class TagMetrics(TypedDict):
    """The metrics of the windows that have one value of a tag."""

    accuracy: float
    protocol_accuracy: NotRequired[float]
    windows: int
    recordings: NotRequired[int]


class EvaluationMetrics(Metrics):
    """What `evaluate` returns. `excluded_windows` counts the windows that were not scored because
    the model was trained on them. `accuracy_by_tag` is keyed by tag name, then by tag value."""

    snr_definition: str
    warnings: list[str]
    excluded_windows: int
    accuracy_by_tag: NotRequired[dict[str, dict[str, TagMetrics]]]


class ProtocolDetectionMetrics(TypedDict):
    """The detection scores of one protocol's true signals."""

    signals: int
    recall: float
    ap_50: float
    ap: float


class DetectionMetrics(TypedDict):
    """What `evaluate_detection` returns. The first three are counts.

    `recall`, `precision` and `recall_by_snr` match boxes at an IoU of 0.5, whatever their protocol,
    and `accuracy` is the fraction of those matches that have the true protocol. `map_50` and `map`
    need the true protocol too, at an IoU of 0.5, and averaged over 0.5 to 0.95.
    """

    scenes: int
    signals: int
    detections: int
    recall: float | None
    precision: float | None
    accuracy: float | None
    map_50: float | None
    map: float | None
    recall_by_snr: dict[str, float]
    by_protocol: dict[str, ProtocolDetectionMetrics]


class RunSummary(TypedDict):
    """One run in a comparison. `folds` and `parameters` are counts."""

    run: str
    network: str
    folds: int
    accuracy: float
    accuracy_std: float
    accuracy_by_snr: dict[str, float]
    accuracy_by_snr_std: dict[str, float]
    snr_db_at_90: float | None
    mean_f1: float
    parameters: int
    training_s: float | None
    latency_ms: float
    warnings: list[str]


class Comparison(TypedDict):
    """What `compare` returns."""

    runs: list[RunSummary]
    warnings: list[str]
