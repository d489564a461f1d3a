"""Detection metrics, against cases that were worked out on paper."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve

from hfjax.evaluation.detection import (
    Box,
    DetectionScorer,
    compute_average_precision,
    compute_iou,
)
from hfjax.reporting.tables import render_detection_metrics


def make_box(protocol, low_hz, confidence=1.0, end_s=10.0, snr_db=None):
    return Box(protocol, 0.0, end_s, low_hz, low_hz + 100.0, confidence, snr_db)


def score_scenes(*scenes):
    scorer = DetectionScorer()
    for truths, detections in scenes:
        scorer.add_scene(truths, detections)
    return scorer.compute_metrics()


def test_iou_of_shifted_shortened_and_narrow_boxes():
    others = [make_box("a", 50), make_box("a", 0, end_s=4), make_box("a", 100)]
    np.testing.assert_allclose(compute_iou([make_box("a", 0)], others), [[1 / 3, 0.4, 0]])
    # Both are widened to 50 Hz, and then overlap in 40 of 60.
    carriers = [Box("a", 0, 1, -1, 1)], [Box("a", 0, 1, 7, 13)]
    assert compute_iou(*carriers) == pytest.approx(2 / 3)


def test_average_precision_uses_envelope():
    # Precision is 1, 1/2, 1/3, 1/2, 3/5 in turn, so the three hits count 1, 3/5 and 3/5.
    is_correct = np.array([True, False, False, True, True])
    assert compute_average_precision(-np.arange(5.0), is_correct, 4) == pytest.approx(2.2 / 4)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=20))
def test_average_precision_matches_scikit_learn_curve(rows):
    confidences, is_correct = map(np.array, zip(*rows, (2, True), strict=True))
    precision, recall, _ = precision_recall_curve(is_correct, confidences)
    expected = -np.diff(recall) @ np.maximum.accumulate(precision[:-1])
    actual = compute_average_precision(confidences, is_correct, is_correct.sum())
    assert actual == pytest.approx(expected)


def test_metrics_of_two_scenes():
    first = (
        [make_box("a", 0, snr_db=4), make_box("a", 1000, snr_db=9), make_box("b", 2000, snr_db=5)],
        [
            make_box("a", 0, 0.8),  # A duplicate of the next.
            make_box("a", 0, 0.9, end_s=7),  # IoU 0.7
            make_box("a", 2000, 0.6),  # The right box, with the wrong protocol.
        ],
    )
    # The second detection would match in the first scene only.
    second = [make_box("a", 3000, snr_db=-1)], [make_box("a", 3000, 0.5), make_box("c", 1000, 0.7)]
    metrics = score_scenes(first, second)
    assert (metrics["scenes"], metrics["signals"], metrics["detections"]) == (2, 4, 5)
    assert (metrics["recall"], metrics["precision"], metrics["accuracy"]) == (3 / 4, 3 / 5, 2 / 3)
    assert metrics["recall_by_snr"] == {"-5": 1, "0": 1, "5": 0.5}
    # For a, five thresholds give hit, miss, miss, hit, and the other five miss, hit, miss, hit.
    loose, strict = (1 + 1 / 2) / 3, (1 / 2 + 1 / 2) / 3
    expected = {"signals": 3, "recall": 2 / 3, "ap_50": loose, "ap": (loose + strict) / 2}
    assert metrics["by_protocol"]["a"] == pytest.approx(expected)
    assert metrics["by_protocol"]["b"] == {"signals": 1, "recall": 1, "ap_50": 0, "ap": 0}
    assert (metrics["map_50"], metrics["map"]) == pytest.approx((loose / 2, (loose + strict) / 4))
    assert "Precision:               60.0%" in render_detection_metrics(metrics)


def test_metrics_with_no_signals_or_no_detections():
    missed, invented = (
        score_scenes(([make_box("a", 0)], [])),
        score_scenes(([], [make_box("a", 0)])),
    )
    assert (missed["recall"], missed["precision"], missed["map"]) == (0, None, 0)
    assert (invented["recall"], invented["precision"], invented["map"]) == (None, 0, None)
    assert "mAP at IoU 0.5:          -" in render_detection_metrics(invented)
