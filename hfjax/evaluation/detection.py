"""Scoring detected signals against true boxes in time and frequency: recall, precision and mAP.

IoU is in seconds times hertz, with each box widened to at least 50 Hz. Detections are matched in
order of confidence, and each true box only once.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hfjax.core.types import SignalRecord
from hfjax.evaluation.records import DetectionMetrics, ProtocolDetectionMetrics

IOU_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
MIN_BOX_HZ = 50.0
"""Narrower boxes are widened to this, or an error of 3 Hz would make a carrier a miss."""
_SNR_STEP_DB = 5
_IOU_TOLERANCE = 1e-9


class Box(NamedTuple):
    """A true or a detected signal. `snr_db` is None where it is not known."""

    protocol: str
    start_s: float
    end_s: float
    low_hz: float
    high_hz: float
    confidence: float = 1.0
    snr_db: float | None = None

    @classmethod
    def from_record(cls, record: SignalRecord) -> "Box":
        """Return the box of `record`."""
        low_hz = record.centre_hz - record.bandwidth_hz / 2
        edges = record.start_s, record.end_s, low_hz, low_hz + record.bandwidth_hz
        return cls(record.protocol, *edges, record.confidence, record.snr_db)


def compute_iou(first: Sequence[Box], second: Sequence[Box]) -> Float[np.ndarray, "first second"]:
    """Return the intersection over union, in seconds times Hz, of each pair of boxes."""

    def list_corners(boxes: Sequence[Box]) -> Float[np.ndarray, "2 boxes 2"]:
        rows = [(box.start_s, box.low_hz, box.end_s, box.high_hz) for box in boxes]
        corners = np.array(rows, float).reshape(-1, 2, 2).swapaxes(0, 1)
        padding_hz = np.maximum(MIN_BOX_HZ - (corners[1, :, 1] - corners[0, :, 1]), 0) / 2
        corners[:, :, 1] += [-padding_hz, padding_hz]
        return corners

    low, high = list_corners(first)[:, :, None]
    other_low, other_high = list_corners(second)
    overlap = (np.minimum(high, other_high) - np.maximum(low, other_low)).clip(0).prod(-1)
    union = (high - low).prod(-1) + (other_high - other_low).prod(-1) - overlap
    return overlap / np.maximum(union, 1e-30)


def match_boxes(
    iou: Float[np.ndarray, "detections truths"], threshold: float
) -> Int[np.ndarray, " detections"]:
    """Give each detection in turn the unmatched true box that it overlaps most, or -1."""
    matches = np.full(len(iou), -1)
    available = np.where(iou >= threshold - _IOU_TOLERANCE, iou, 0)
    for index, row in enumerate(available):
        if row.any():
            matches[index] = row.argmax()
            available[:, matches[index]] = 0
    return matches


def compute_average_precision(
    confidences: Float[np.ndarray, " n"], is_correct: Bool[np.ndarray, " n"], true_count: int
) -> float:
    """Return the area under the envelope of the precision-recall curve, as PASCAL VOC does.

    Detections of equal confidence are one point of the curve, so their order does not matter.
    """
    _, ranks = np.unique(-confidences, return_inverse=True)
    correct_counts = np.bincount(ranks, is_correct)
    precision = correct_counts.cumsum() / np.bincount(ranks).cumsum()
    return float(correct_counts @ np.maximum.accumulate(precision[::-1])[::-1] / true_count)


class DetectionScorer:
    """Accumulates the true and the detected boxes of scenes."""

    def __init__(self) -> None:
        self._scene_count = 0
        self._truths: list[Box] = []
        self._detections: list[Box] = []
        self._found_as: list[str | None] = []  # For each true box, the matching protocol.
        self._is_correct = [np.zeros((0, len(IOU_THRESHOLDS)), bool)]

    def add_scene(self, truths: Sequence[Box], detections: Sequence[Box]) -> None:
        """Match one scene's `detections` to its `truths`, the most confident first."""
        detections = sorted(detections, key=lambda box: -box.confidence)
        iou = compute_iou(detections, truths)
        matches = match_boxes(iou, IOU_THRESHOLDS[0]).tolist()
        found_as = {index: box.protocol for index, box in zip(matches, detections, strict=True)}
        self._found_as += map(found_as.get, range(len(truths)))
        is_same = [[box.protocol == truth.protocol for truth in truths] for box in detections]
        iou = iou * np.reshape(is_same, iou.shape)
        self._is_correct.append(np.stack([match_boxes(iou, t) >= 0 for t in IOU_THRESHOLDS], 1))
        self._truths += truths
        self._detections += detections
        self._scene_count += 1

    def compute_metrics(self) -> DetectionMetrics:
        """Return the scores of all the scenes. A ratio whose denominator is 0 is None."""
        is_correct = np.concatenate(self._is_correct)
        confidences = np.array([box.confidence for box in self._detections])
        outcomes = list(zip(self._truths, self._found_as, strict=True))
        found = [(truth, protocol) for truth, protocol in outcomes if protocol is not None]
        found_counts = Counter(truth.protocol for truth, _ in found)
        by_protocol: dict[str, ProtocolDetectionMetrics] = {}
        for protocol, count in sorted(Counter(box.protocol for box in self._truths).items()):
            rows = np.array([box.protocol == protocol for box in self._detections], bool)
            precisions = [
                compute_average_precision(confidences[rows], column, count)
                for column in is_correct[rows].T
            ]
            by_protocol[protocol] = {
                "signals": count,
                "recall": found_counts[protocol] / count,
                "ap_50": precisions[0],
                "ap": float(np.mean(precisions)),
            }
        by_snr: dict[int, list[bool]] = {}
        for truth, found_protocol in outcomes:
            if truth.snr_db is not None:
                step_db = int(truth.snr_db // _SNR_STEP_DB) * _SNR_STEP_DB
                by_snr.setdefault(step_db, []).append(found_protocol is not None)
        scores = by_protocol.values()
        return {
            "scenes": self._scene_count,
            "signals": len(self._truths),
            "detections": len(self._detections),
            "recall": _compute_ratio(len(found), len(self._truths)),
            "precision": _compute_ratio(len(found), len(self._detections)),
            "accuracy": _compute_ratio(
                sum(truth.protocol == name for truth, name in found), len(found)
            ),
            "map_50": _compute_ratio(sum(score["ap_50"] for score in scores), len(scores)),
            "map": _compute_ratio(sum(score["ap"] for score in scores), len(scores)),
            "recall_by_snr": {str(snr): float(np.mean(by_snr[snr])) for snr in sorted(by_snr)},
            "by_protocol": by_protocol,
        }


def _compute_ratio(numerator: float, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
