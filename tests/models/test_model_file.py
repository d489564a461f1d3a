"""Loading, saving and running stored models."""

import json
import shutil
import zipfile

import jax
import numpy as np
import pytest

import hfjax
from hfjax import UserError
from hfjax.inference.runtime import open_graph


def test_version_1_model_separates_tone_from_psk(fixtures, small_config, tone):
    model = hfjax.load(fixtures / "model-v1.hfjax")
    batch = hfjax.dataset(small_config, overrides={"data.snr_db": 10}).windows(0, 20_000)
    true_classes = np.array(model.classes)[batch.label]
    assert np.mean(model.predict(batch.samples) == true_classes) > 0.9
    assert model.predict(tone[0]) == "tone"
    last = model.probabilities(np.reshape(batch.samples[-6:], (2, 3, 64)))
    expected = model.probabilities(batch.samples)[-6:]
    np.testing.assert_allclose(last.reshape(6, 2), expected, atol=1e-5)


def test_version_1_plugin_model_keeps_raw_input(version_1_plugin, fixtures, tone, tmp_path):
    """The expected values are the first release's, and differ with the level."""
    windows = np.concatenate([tone, np.float32(0.1) * tone])
    expected = [[-0.051893, -2.984398], [-0.658333, -0.729217]]
    for suffix in "hfjax", "onnx", "jax":
        hfjax.export(fixtures / "plugin-model-v1.hfjax", tmp_path / f"model.{suffix}")
    with zipfile.ZipFile(tmp_path / "model.jax") as archive:
        assert json.loads(archive.read("header.json"))["card"]["preprocessing"] == "none"
        function = jax.export.deserialize(bytearray(archive.read("function")))
    runtime = open_graph((tmp_path / "model.onnx").read_bytes())[0]
    for actual in (
        np.log(hfjax.load(fixtures / "plugin-model-v1.hfjax").probabilities(windows)),
        np.log(hfjax.load(tmp_path / "model.hfjax").probabilities(windows.astype(float))),
        runtime.log_probabilities(windows.astype(float)),
        function.call(windows),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.usefixtures("empty_report")
def test_version_1_plugin_run_resumes_on_raw_input(version_1_plugin, fixtures, tone, tmp_path):
    """The run stopped after two of four epochs. `plugin-model-v1.hfjax` is its true result."""
    directory = shutil.copytree(fixtures / "plugin-run-v1", tmp_path / "run")
    hfjax.train(directory / "config.json", directory, progress=False)
    actual, expected = hfjax.load(directory), hfjax.load(fixtures / "plugin-model-v1.hfjax")
    assert actual.card.preprocessing == "none"
    np.testing.assert_allclose(actual.weights.parameters, expected.weights.parameters, atol=1e-3)


@pytest.mark.usefixtures("empty_report")
def test_new_plugin_run_ignores_level(version_1_plugin, fixtures, tone, tmp_path):
    config = fixtures / "plugin-run-v1" / "config.json"
    hfjax.train(config, tmp_path, progress=False)
    (tmp_path / "metrics.json").unlink()  # So that it resumes, which must keep the scaling.
    hfjax.train(config, tmp_path, progress=False)
    model = hfjax.load(tmp_path)
    quiet, loud = model.probabilities(np.concatenate([np.float32(0.01) * tone, tone]))
    np.testing.assert_allclose(quiet, loud, atol=1e-5)
    assert model.card.preprocessing == "unit-power" and loud[0] > 0.8


def test_version_2_model_gives_known_output(fixtures, tone):
    probabilities = hfjax.load(fixtures / "model-v2.hfjax").probabilities(tone)
    np.testing.assert_allclose(np.log(probabilities), [[-0.002505, -5.990759]], atol=1e-4)


def test_load_rejects_or_ignores_every_flipped_bit(fixtures, tmp_path):
    """Covers the structure of the zip and of an array, and samples the rest."""
    content = (fixtures / "model-v1.hfjax").read_bytes()
    expected = np.concatenate(hfjax.load(fixtures / "model-v1.hfjax").weights)
    directory = content.index(b"PK\x01\x02")
    offsets = [
        *range(200),
        *range(directory, directory + 60),
        *range(len(content) - 80, len(content)),
    ]
    path, rejected_count = tmp_path / "model.hfjax", 0
    for offset in *offsets, *range(0, len(content), 97):
        corrupted = bytearray(content)
        corrupted[offset] ^= 1 << (offset % 8)
        path.write_bytes(corrupted)
        try:
            np.testing.assert_array_equal(np.concatenate(hfjax.load(path).weights), expected)
        except UserError as error:
            assert "corrupt" in str(error) and str(error).isprintable()
            rejected_count += 1
    assert rejected_count > 300


def test_load_rejects_truncated_or_newer_model(fixtures, tmp_path):
    path = tmp_path / "model.hfjax"
    for content in b"", (fixtures / "model-v1.hfjax").read_bytes()[:-200]:
        path.write_bytes(content)
        with pytest.raises(UserError, match="corrupt"):
            hfjax.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": "hfjax-model", "version": 4}))
    with pytest.raises(UserError, match=r"version 4 .* upgrade"):
        hfjax.load(path)


def test_version_3_model_keeps_replay_set(fixtures, tone):
    model = hfjax.load(fixtures / "model-v3.hfjax")
    np.testing.assert_allclose(
        np.log(model.probabilities(tone)), [[-0.002505, -5.990759]], atol=1e-4
    )
    np.testing.assert_allclose(model.replay_set.embeddings[:, :2], [[0, 1], [8, 9]], atol=0.07)
    assert model.replay_set.label.tolist() == [0, 1]
