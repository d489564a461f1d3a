"""Classification statistics, all derived from one confusion matrix for each SNR."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from hfjax.data.config import MAX_SNRS
from hfjax.data.label_map import LabelMap
from hfjax.evaluation.predictions import Predictions
from hfjax.evaluation.records import Calibration, Metrics

Confusion = Int[np.ndarray, "true predicted"]

_TARGET_ACCURACY = 0.9
_BOOTSTRAP_COUNT = 400
_CONFIDENCE_BIN_COUNT = 15
_CHANCE_STANDARD_ERRORS = 3


def find_snr_threshold(
    target: float, snr_db: Float[np.ndarray, " snrs"], accuracy: Float[np.ndarray, " snrs"]
) -> float | None:
    """Return the SNR in dB from which `accuracy` stays at or above `target`, or None.

    `snr_db` must be ascending. The last crossing is interpolated linearly.
    """
    below = np.flatnonzero(accuracy < target)
    if not len(below):
        return float(snr_db[0]) if len(snr_db) else None
    if below[-1] == len(accuracy) - 1:
        return None
    crossing = slice(below[-1], below[-1] + 2)
    return float(np.interp(target, accuracy[crossing], snr_db[crossing]))


def pool_accuracy(
    snr_db: Float[np.ndarray, " snrs"],
    correct_counts: Int[np.ndarray, " snrs"],
    window_counts: Int[np.ndarray, " snrs"],
    point_count: int,
) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    """Return mean SNRs and accuracies, pooling adjacent SNRs into `point_count` at most."""
    total = window_counts.sum()
    points = ((np.cumsum(window_counts) - window_counts / 2) * point_count / total).astype(int)
    weights, snr_sums, correct_sums = (
        np.bincount(points, column)
        for column in (window_counts, snr_db * window_counts, correct_counts)
    )
    is_used = weights > 0
    return snr_sums[is_used] / weights[is_used], correct_sums[is_used] / weights[is_used]


def compute_f1_scores(confusion: Confusion) -> Float[np.ndarray, " true"]:
    """Return each class's F1 score, which is 0 for a class that is never true or predicted."""
    return 2 * np.diag(confusion) / np.maximum(confusion.sum(0) + confusion.sum(1), 1)


def compute_mean_f1(confusion: Confusion) -> float:
    """Return the mean F1 score over the classes that occur in the data."""
    return float(compute_f1_scores(confusion)[confusion.any(1)].mean())


def compute_error_fractions(confusion: Confusion) -> Float[np.ndarray, "true predicted"]:
    """Return each error's fraction of its true class, with zeros on the diagonal."""
    errors = confusion - np.diag(np.diag(confusion))
    return errors / np.maximum(confusion.sum(1, keepdims=True), 1)


def rank_errors(confusion: Confusion) -> Int[np.ndarray, "cells 2"]:
    """Return every (true, predicted) pair, the most confused first.

    The order is by fraction times count, so that a rare class's single error does not lead.
    """
    order = np.argsort(-compute_error_fractions(confusion) * confusion, axis=None, kind="stable")
    return np.column_stack(np.unravel_index(order, confusion.shape))


def is_at_chance(confusion: Confusion) -> bool:
    """Whether balanced accuracy is within three standard errors of a guess that ignores the input.

    Such a guess has a mean recall of 1 / (classes in the data), however unbalanced they are. If
    the data has one class, the guess is uniform over all classes. A perfect score is never chance.
    """
    is_present = confusion.any(1)
    window_counts = confusion.sum(1)[is_present]
    mean_recall = np.mean(np.diag(confusion)[is_present] / window_counts)
    class_count = len(window_counts)
    chance = 1 / (class_count if class_count > 1 else len(confusion))
    standard_error = np.sqrt(np.sum(chance * (1 - chance) / window_counts)) / class_count
    threshold = chance + _CHANCE_STANDARD_ERRORS * standard_error
    return bool(mean_recall < 1 and mean_recall <= threshold)


def compute_metrics(
    predictions: Predictions, classes: Sequence[str], only_protocols: bool = False
) -> Metrics:
    """Return the metrics of `predictions`, whose labels index `classes`.

    With `only_protocols`, for data whose labels do not all name a mode, protocols are scored in
    place of classes. Otherwise they are scored as well, wherever a protocol has several classes.
    """
    protocols = LabelMap(classes).protocols
    if only_protocols:
        metrics = _score_predictions(predictions.by_protocol, protocols)
        metrics["scored_by"] = "protocol"
        return metrics
    metrics = _score_predictions(predictions, classes)
    if predictions.by_protocol is not None and len(protocols) < len(classes):
        metrics["by_protocol"] = _score_predictions(predictions.by_protocol, protocols)
    return metrics


def _score_predictions(predictions: Predictions, classes: Sequence[str]) -> Metrics:
    window_snr_db = predictions.snr_db
    if len(np.unique(window_snr_db)) > MAX_SNRS:  # Stored data may have an SNR for every window.
        window_snr_db = window_snr_db.round()
    snr_db, snr_index = np.unique(window_snr_db, return_inverse=True)
    shape = len(snr_db), len(classes), len(classes)
    cells = np.ravel_multi_index((snr_index, predictions.label, predictions.predicted), shape)
    confusion = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    # Windows of unknown SNR count in the totals only. Adding 0 turns -0.0 into 0.0.
    known = np.flatnonzero(~np.isnan(snr_db))
    by_snr = {f"{snr_db[index] + 0:g}": confusion[index] for index in known}
    return _score_confusion(confusion.sum(0), by_snr, classes, _bin_confidence(predictions))


def _bin_confidence(predictions: Predictions) -> Calibration | None:
    confidence = predictions.confidence
    if confidence is None or not np.isfinite(confidence).all():
        return None
    bins = np.minimum(confidence * _CONFIDENCE_BIN_COUNT, _CONFIDENCE_BIN_COUNT - 1).astype(int)

    def sum_bins(weights: np.ndarray | None) -> list[float]:
        return list(np.bincount(bins, weights, _CONFIDENCE_BIN_COUNT).tolist())

    return Calibration(
        windows=sum_bins(None),
        right=sum_bins(predictions.is_correct),
        confidence=sum_bins(confidence),
    )


def aggregate_folds(folds: Sequence[Metrics]) -> Metrics:
    """Return the metrics of all folds' windows together, with the deviation between folds."""
    snrs = sorted({snr for fold in folds for snr in fold["accuracy_by_snr"]}, key=float)
    confusion_by_snr, deviation_by_snr = {}, {}
    for snr in snrs:
        scored = [fold for fold in folds if snr in fold["accuracy_by_snr"]]
        confusion_by_snr[snr] = np.sum([fold["confusion_by_snr"][snr] for fold in scored], axis=0)
        deviation_by_snr[snr] = float(np.std([fold["accuracy_by_snr"][snr] for fold in scored]))
    confusion = np.sum([fold["confusion"] for fold in folds], axis=0)
    metrics = _score_confusion(
        confusion, confusion_by_snr, folds[0]["classes"], _sum_calibrations(folds)
    )
    metrics["accuracy_std"] = float(np.std([fold["accuracy"] for fold in folds]))
    metrics["accuracy_by_snr_std"] = deviation_by_snr
    if all("by_protocol" in fold for fold in folds):
        metrics["by_protocol"] = aggregate_folds([fold["by_protocol"] for fold in folds])
    if "scored_by" in folds[0]:
        metrics["scored_by"] = folds[0]["scored_by"]
    return metrics


def _sum_calibrations(folds: Sequence[Metrics]) -> Calibration | None:
    # A diverged fold has no calibration, and a stored one may lack the key.
    parts = [part for fold in folds if (part := fold.get("calibration"))]
    if len(parts) < len(folds):
        return None
    return Calibration(
        windows=np.sum([part["windows"] for part in parts], axis=0).tolist(),
        right=np.sum([part["right"] for part in parts], axis=0).tolist(),
        confidence=np.sum([part["confidence"] for part in parts], axis=0).tolist(),
    )


def _estimate_threshold_error(
    snr_db: Float[np.ndarray, " snrs"],
    accuracy: Float[np.ndarray, " snrs"],
    window_counts: Int[np.ndarray, " snrs"],
) -> float:
    """The standard error of the SNR threshold in dB, by a binomial bootstrap."""
    shape = _BOOTSTRAP_COUNT, len(window_counts)
    bootstrap = np.random.RandomState(0).binomial(window_counts, accuracy, shape) / window_counts
    thresholds = [find_snr_threshold(_TARGET_ACCURACY, snr_db, curve) for curve in bootstrap]
    return float(np.std([threshold for threshold in thresholds if threshold is not None]))


def _score_confusion(
    confusion: Confusion,
    by_snr: dict[str, Confusion],
    classes: Sequence[str],
    calibration: Calibration | None,
) -> Metrics:
    snr_db = np.array([float(snr) for snr in by_snr])
    window_counts = np.array([matrix.sum() for matrix in by_snr.values()], int)
    accuracy = np.array([np.trace(matrix) for matrix in by_snr.values()]) / window_counts
    threshold = find_snr_threshold(_TARGET_ACCURACY, snr_db, accuracy)
    threshold_error = None
    if threshold is not None:
        threshold_error = _estimate_threshold_error(snr_db, accuracy, window_counts)
    calibration_error = None
    if calibration:
        gaps = np.subtract(calibration["right"], calibration["confidence"])
        calibration_error = float(abs(gaps).sum() / confusion.sum())
    return Metrics(
        accuracy=float(np.trace(confusion) / confusion.sum()),
        accuracy_by_snr=dict(zip(by_snr, accuracy.tolist(), strict=True)),
        snr_db_at_90=threshold,
        snr_db_at_90_error=threshold_error,
        calibration_error=calibration_error,
        mean_f1=compute_mean_f1(confusion),
        f1_by_class=dict(zip(classes, compute_f1_scores(confusion).tolist(), strict=True)),
        windows=int(confusion.sum()),
        classes=list(classes),
        calibration=calibration,
        confusion=confusion.tolist(),
        confusion_by_snr={snr: matrix.tolist() for snr, matrix in by_snr.items()},
    )
