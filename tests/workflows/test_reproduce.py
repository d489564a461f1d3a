import pytest

import hfjax


@pytest.mark.usefixtures("empty_report")
def test_reproduce_reports_every_figure_and_resumes(tmp_path):
    overrides = {
        "data": {"modes": ["ale2g", "ale3g-bw3"], "window": 100, "snr_db": [-10, 10]},
        "network": {"rows": 10, "widths": [2]},
        "training": {"folds": 2, "windows": 800, "epochs": 1, "batch_size": 32},
    }
    results = hfjax.reproduce(tmp_path, overrides=overrides)
    for by_network in results.values():
        assert list(by_network) == ["cnn", "multiscale-cnn", "msc-gru", "likelihood"]
        assert max(by_network, key=lambda name: by_network[name]["accuracy"]) == "likelihood"
    report = (tmp_path / "report.html").read_text()
    assert report.count("<img") == 6 and "97% at -10 dB" in report
    assert hfjax.reproduce(tmp_path, overrides=overrides) == results
