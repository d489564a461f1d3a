import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import f1_score

import hfjax
from hfjax.data.label_map import LabelMap
from hfjax.evaluation import metrics
from hfjax.evaluation.predictions import Predictions


@pytest.mark.parametrize(
    ("accuracy", "expected"),
    [
        ([0.5, 0.8, 1.0, 1.0], -1.0),
        ([0.95, 0.7, 0.85, 0.95], 1.0),
        ([0.9, 0.95, 1.0, 1.0], -4.0),
        ([0.5, 0.95, 0.95, 0.89], None),
    ],
)
def test_find_snr_threshold_returns_last_crossing(accuracy, expected):
    assert metrics.find_snr_threshold(
        0.9, np.array([-4.0, -2, 0, 2]), np.array(accuracy)
    ) == pytest.approx(expected)


def test_aggregate_folds_matches_worked_example():
    def score_fold(predicted):
        label, snr_db = np.array([0, 0, 0, 1, 1, 1]), np.array([-10, -0.0, -0.0, -10, -0.0, -0.0])
        return metrics.compute_metrics(Predictions(label, snr_db, np.array(predicted)), ["a", "b"])

    pooled = metrics.aggregate_folds(
        [score_fold([1, 0, 0, 1, 1, 1]), score_fold([1, 0, 0, 0, 1, 1])]
    )
    assert pooled["accuracy"] == 0.75 and pooled["confusion"] == [[4, 2], [1, 5]]
    assert pooled["accuracy_by_snr"] == {"-10": 0.25, "0": 1.0}
    assert pooled["accuracy_by_snr_std"] == {"-10": 0.25, "0": 0.0}
    assert pooled["f1_by_class"] == pytest.approx({"a": 8 / 11, "b": 10 / 13})
    assert pooled["snr_db_at_90"] == pytest.approx(-10 + 10 * 0.65 / 0.75)


def make_predictions(names, label, probabilities, snr_db=0.0):
    batch = hfjax.Batch(None, label, np.broadcast_to(np.float32(snr_db), label.shape), {})
    return Predictions.from_batches([(batch, jnp.log(probabilities))], LabelMap(names))


@pytest.mark.parametrize("overconfidence", [0.0, 0.2])
def test_calibration_error_equals_overconfidence(overconfidence):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 1, 60_000)
    label = (rng.random(60_000) > confidence - overconfidence).astype(int)
    probabilities = np.stack([confidence, 1 - confidence], 1)
    total, *halves = (
        metrics.compute_metrics(make_predictions("ab", label[part], probabilities[part]), "ab")
        for part in (np.s_[:], np.s_[:100], np.s_[100:])
    )
    assert total["calibration_error"] == pytest.approx(overconfidence, abs=0.008)
    assert metrics.aggregate_folds(halves)["calibration_error"] == pytest.approx(
        total["calibration_error"]
    )


def test_mean_f1_matches_scikit_learn():
    rng = np.random.default_rng(1)
    label, probabilities = rng.integers(3, size=500), rng.dirichlet(np.ones(5), 500)
    actual = metrics.compute_metrics(make_predictions("abcde", label, probabilities), "abcde")
    expected = f1_score(label, probabilities.argmax(1), labels=[0, 1, 2], average="macro")
    assert actual["mean_f1"] == pytest.approx(expected) and "by_protocol" not in actual


def test_protocol_metrics_sum_mode_probabilities():
    names = "ale3g-bw0", "noise", "ale3g-bw1"
    # No single mode beats noise, but the two together do.
    probabilities = np.array([[0.3, 0.4, 0.3], [0.3, 0.4, 0.3], [0.1, 0.1, 0.8]])
    predictions = make_predictions(names, np.array([0, 2, 0]), probabilities, [0, 0, np.nan])
    actual = metrics.aggregate_folds([metrics.compute_metrics(predictions, names)] * 2)
    protocols = actual["by_protocol"]
    assert (actual["accuracy"], protocols["accuracy"]) == (0, 1)
    assert protocols["classes"] == ["ale3g", "noise"] and protocols["accuracy_by_snr"] == {"0": 1}
    assert protocols["windows"] == 6
    assert protocols["calibration_error"] == pytest.approx((0.4 + 0.4 + 0.1) / 3)

    label = np.full(3, LabelMap(names).find_label("ALE3G"))
    predictions = make_predictions(names, label, probabilities, np.nan)
    actual = metrics.compute_metrics(predictions, names, only_protocols=True)
    assert (actual["accuracy"], actual["accuracy_by_snr"], actual["snr_db_at_90"]) == (1, {}, None)


@pytest.mark.parametrize(
    ("confusion", "expected"),
    [
        ([[40, 0, 0], [0, 0, 0], [0, 0, 0]], False),
        ([[36, 3, 1], [0, 0, 0], [0, 0, 0]], False),
        ([[14, 13, 13], [0, 0, 0], [0, 0, 0]], True),
        ([[3, 0], [0, 1]], False),
        ([[95, 0], [1, 4]], False),
        ([[95, 0], [5, 0]], True),
        ([[55, 45], [47, 53]], True),
        ([[65, 35], [35, 65]], False),
    ],
)
def test_is_at_chance_with_one_class_or_unbalanced_classes(confusion, expected):
    assert metrics.is_at_chance(np.array(confusion)) is expected
