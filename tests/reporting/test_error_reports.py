"""The report's views of errors, with many classes."""

import numpy as np

from hfjax.evaluation.metrics import compute_metrics, pool_accuracy
from hfjax.evaluation.predictions import Predictions
from hfjax.reporting import error_plots, plots, tables


def test_sparse_snrs_are_pooled_and_dense_ones_are_not():
    snr_db = np.arange(30.0)
    pooled = pool_accuracy(snr_db, 2 * (snr_db >= 15), np.full(30, 2), 3)
    np.testing.assert_allclose(pooled, [[4.5, 14.5, 24.5], [0, 0.5, 1]])
    dense = pool_accuracy(snr_db, np.arange(30), np.full(30, 100), 150)
    np.testing.assert_allclose(dense, [snr_db, snr_db / 100])


def test_confusion_of_200_classes_shows_worst_pair():
    label = np.repeat(np.arange(200), 10)
    predicted = np.where(label == 150, 199, label)
    predicted[0] = 1
    predictions = Predictions(label, np.arange(2000) % 2 * 10.0, predicted)
    metrics = compute_metrics(predictions, [f"c{index}" for index in range(200)])
    assert tables.format_confused_pairs(metrics)[1:] == [
        ("c150", "c199", "10", "100.0%", "0.0%"),
        ("c0", "c1", "1", "10.0%", "0.0%"),
    ]
    names = [text.get_text() for text in plots.plot_confusions(metrics).axes[0].get_yticklabels()]
    assert len(names) == plots.MAX_MATRIX_CLASSES and {"c150", "c199"} <= set(names)
    assert len(error_plots.plot_class_curves(metrics).axes[0].texts) == 200
