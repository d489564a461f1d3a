import dataclasses
import io
import json
import re
import zipfile

import jax
import numpy as np
import onnxruntime
import pytest

import hfjax


@pytest.fixture(scope="module")
def paper():
    model = hfjax.load("paper-modulation")
    samples = np.random.default_rng(0).standard_normal((5, 1000), np.float32)
    return model, samples, model.probabilities(samples)


def test_onnx_export_runs_alone_at_any_level(paper, tmp_path):
    model, samples, expected = paper
    hfjax.export("paper-modulation", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for gain in np.float32([300, 1e-20, 1e25]):
        (actual,) = session.run(["log_probabilities"], {"samples": gain * samples})
        np.testing.assert_allclose(np.exp(actual), expected, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [*model.classes]
    assert b"BatchNormalization" not in (tmp_path / "model.onnx").read_bytes()


def test_jax_export_runs_alone_at_any_level(paper, tmp_path):
    model, samples, expected = paper
    hfjax.export("paper-modulation", tmp_path / "model.jax")
    with zipfile.ZipFile(io.BytesIO((tmp_path / "model.jax").read_bytes())) as archive:
        function = jax.export.deserialize(bytearray(archive.read("function")))
        assert json.loads(archive.read("header.json"))["card"]["classes"] == [*model.classes]
    for gain in np.float32([1, 1e-20, 1e25]):
        np.testing.assert_allclose(np.exp(function.call(gain * samples)), expected, atol=1e-5)


def test_jax_export_holds_no_source_paths(fixtures, tmp_path):
    hfjax.export(fixtures / "model-v1.hfjax", tmp_path / "model.jax")
    assert not re.search(rb"/\w+\.py", (tmp_path / "model.jax").read_bytes())


def test_onnx_export_is_rejected_if_one_window_is_wrong(fixtures, tmp_path, monkeypatch):
    log_probabilities = hfjax.Model.log_probabilities
    monkeypatch.setattr(
        hfjax.Model, "log_probabilities", lambda *args: log_probabilities(*args).at[2].add(1)
    )
    with pytest.raises(hfjax.UserError, match="ONNX Runtime and JAX disagree"):
        hfjax.export(fixtures / "model-v1.hfjax", tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_onnx_export_is_rejected_if_outputs_are_nan(fixtures, tmp_path):
    model = hfjax.load(fixtures / "model-v1.hfjax")
    weights = model.weights._replace(parameters=model.weights.parameters * np.nan)
    dataclasses.replace(model, weights=weights).save(tmp_path / "diverged.hfjax")
    with pytest.raises(hfjax.UserError, match="gives NaN"):
        hfjax.export(tmp_path / "diverged.hfjax", tmp_path / "model.onnx")


def test_bench_latency_times_a_decision_every_hop():
    result = hfjax.bench_latency("paper-modulation", seconds=0.5)
    assert (result["window_ms"], result["block_ms"], result["dropped"]) == (125, 10, 0)
    assert result["event"] is None
    assert 1 <= result["loop"]["count"] <= 16
    assert 0 < result["network"]["p50_ms"] <= result["network"]["max_ms"]
