"""The exports of `model-v1.hfjax` that the first release wrote."""

import datetime
import json
import zipfile

import jax
import numpy as np
import onnxruntime
import pytest

import hfjax
from hfjax.inference.runtime import open_graph

TIME = np.arange(64)
TONE = np.cos(2 * np.pi * 1800 / 8000 * TIME)
WINDOWS = np.array([TONE, 0.1 * TONE, np.cos(TIME**2 / 20)], np.float32)
EXPECTED = [[-0.002505, -5.990759], [-0.002505, -5.990759], [-2.687133, -0.070504]]
# JAX reads a serialised function only in the same or a later release, for six months.
WRITER_VERSION = 0, 12, 2
GUARANTEED_UNTIL = datetime.date(2027, 7, 7)


def test_version_1_onnx_export_gives_known_outputs(fixtures):
    path = fixtures / "export-v1.onnx"
    session = onnxruntime.InferenceSession(path)
    np.testing.assert_allclose(session.run(None, {"samples": WINDOWS})[0], EXPECTED, atol=1e-4)
    runtime, _ = open_graph(path.read_bytes())
    assert runtime.card.classes == ("tone", "psk8")
    np.testing.assert_allclose(runtime.log_probabilities(WINDOWS), EXPECTED, atol=1e-4)


def test_version_1_jax_export_gives_known_outputs(fixtures):
    with zipfile.ZipFile(fixtures / "export-v1.jax") as archive:
        assert json.loads(archive.read("header.json"))["card"]["classes"] == ["tone", "psk8"]
        serialised = bytearray(archive.read("function"))
    version = jax.__version_info__
    is_guaranteed = version == WRITER_VERSION or (
        version > WRITER_VERSION and datetime.date.today() <= GUARANTEED_UNTIL
    )
    try:
        actual = jax.export.deserialize(serialised).call(WINDOWS)
    except Exception:
        if is_guaranteed:
            raise
        pytest.skip(f"JAX {jax.__version__} is outside its compatibility window for this file")
    np.testing.assert_allclose(actual, EXPECTED, atol=1e-4)


def test_version_1_model_matches_its_exports_and_their_headers(fixtures, tmp_path):
    model = hfjax.export(fixtures / "model-v1.hfjax", tmp_path / "model.onnx")
    np.testing.assert_allclose(np.log(model.probabilities(WINDOWS)), EXPECTED, atol=1e-4)
    runtime, header = open_graph((tmp_path / "model.onnx").read_bytes())
    np.testing.assert_allclose(runtime.log_probabilities(WINDOWS), EXPECTED, atol=1e-4)
    stored_header = open_graph((fixtures / "export-v1.onnx").read_bytes())[1]
    assert stored_header.pop("card").items() <= header.pop("card").items()
    assert stored_header == header
