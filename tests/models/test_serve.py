"""The inference runtime on both engines, and the cache of ONNX graphs."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import hfjax
from hfjax import UserError
from hfjax.exporters.onnx import convert
from hfjax.exporters.onnx.graph import UnsupportedOperationError
from hfjax.inference.runtime import WINDOW_GRAPH, open_graph
from hfjax.workflows import serve as serve_module


@pytest.fixture
def model_path(fixtures):
    return fixtures / "model-v1.hfjax"


@pytest.fixture(params=["jax", "onnxruntime"])
def runtime(request, model_path):
    runtime = hfjax.load(model_path).runtime if request.param == "jax" else hfjax.serve(model_path)
    assert runtime.engine == request.param
    return runtime


@pytest.fixture
def conversions(fixtures, tmp_path, monkeypatch):
    """An empty graph cache, and a list of the conversions, each of which gives a stored graph."""
    calls = []
    graph = (fixtures / "export-v1.onnx").read_bytes()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(convert, "export_onnx", lambda *args, **_: calls.append(args) or graph)
    return calls


def list_cache(tmp_path):
    return list((tmp_path / "cache" / "hfjax" / "graphs").iterdir())


def test_runtime_gives_same_result_at_any_level(runtime, tone):
    single_precision = [np.float32(gain) * tone for gain in (1, 1e-17, 1e-30, 1e20, 1e36)]
    double_precision = [gain * tone.astype(float) for gain in (1e-200, 1e200)]
    for window in *single_precision, *double_precision, np.int32(1e8 * tone):
        np.testing.assert_allclose(
            runtime.log_probabilities(window), [[-0.002505, -5.990759]], atol=1e-3
        )
    assert np.isfinite(runtime.log_probabilities(0 * tone)).all()


def test_runtime_gives_same_result_in_any_batch(runtime):
    windows = runtime.card.generate_noise(2 * runtime.batch_size + 3)
    expected = runtime.log_probabilities(windows)
    for rows in slice(0), slice(1), slice(-5, None), slice(None, None, 3):
        np.testing.assert_allclose(
            runtime.log_probabilities(windows[rows]), expected[rows], atol=1e-4
        )


def test_small_model_runs_one_window_without_the_batch_loop(model_path):
    graph = convert.export_onnx(hfjax.load(model_path), None, for_serving=True)
    assert WINDOW_GRAPH in {entry.key for entry in onnx.load_from_string(graph).metadata_props}
    runtime, _ = open_graph(graph)
    windows = runtime.card.generate_noise(3)
    singles = [runtime.log_probabilities(window[None])[0] for window in windows]
    np.testing.assert_array_equal(singles, runtime.log_probabilities(windows))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros((1, 65)), "windows of 64 real"),
        (np.zeros((1, 64), np.complex64), "64 real"),
        (np.full((1, 64), "1"), "64 real"),
        (np.full((1, 64), np.nan, np.float32), "NaN"),
        (np.where(np.eye(3, 64), np.inf, 1), "infinite"),
    ],
)
def test_runtime_rejects_invalid_samples(runtime, samples, message):
    with pytest.raises(UserError, match=message):
        runtime.log_probabilities(samples)


def test_serve_falls_back_to_jax(model_path, tone, monkeypatch):
    def reject_model(*_, **__):
        raise UnsupportedOperationError("the JAX primitive 'cummax'")

    monkeypatch.setattr(convert, "export_onnx", reject_model)
    with pytest.warns(UserWarning, match="serving on JAX.*cummax"):
        runtime = hfjax.serve(hfjax.load(model_path))
    assert runtime.engine == "jax" and runtime.log_probabilities(tone).argmax() == 0


def test_serve_starts_no_telemetry(tmp_path):
    """ONNX Runtime's would leave a device number and a queue of events in the cache."""
    environment = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    program = "import hfjax; runtime = hfjax.serve('field'); print(runtime.engine)"
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert (result.stdout.strip(), result.stderr) == (b"onnxruntime", b"")
    assert not any(tmp_path.iterdir())


def test_graph_cache_replaces_corrupt_entry(conversions, model_path, tmp_path):
    hfjax.serve(model_path)
    (path,) = list_cache(tmp_path)
    content = path.read_bytes()
    flipped = bytearray(content)
    flipped[content.rindex(b"constant") + 40] ^= 64
    for corrupted in content[:100], flipped:
        path.write_bytes(corrupted)
        hfjax.serve(model_path)
        assert path.read_bytes() == content
    hfjax.serve(model_path)
    assert len(conversions) == 3


def test_graph_cache_is_left_empty_by_full_disk(
    conversions, model_path, tone, tmp_path, monkeypatch
):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert hfjax.serve(model_path).log_probabilities(tone).argmax() == 0
    assert list_cache(tmp_path) == []


@pytest.mark.parametrize(
    "source", ["dsp/stft.py", "waveforms/ale3g_tables.py", "nn/blocks.py", "data/label_map.py"]
)
def test_graph_cache_misses_after_source_change(
    source, conversions, model_path, tmp_path, monkeypatch
):
    copy = tmp_path / "package" / source
    copy.parent.mkdir(parents=True)
    shutil.copy(serve_module._PACKAGE / source, copy)
    monkeypatch.setattr(serve_module, "_PACKAGE", tmp_path / "package")
    hfjax.serve(model_path)
    copy.write_text(copy.read_text() + "# changed\n")
    hfjax.serve(model_path)
    assert len(conversions) == 2


def test_graph_cache_is_bypassed_only_for_plugin_model(
    version_1_plugin, conversions, model_path, fixtures, tmp_path
):
    for path in [model_path, fixtures / "plugin-model-v1.hfjax"] * 2:
        hfjax.serve(path)
    names = [model.network.config.name for model, _ in conversions]
    assert names == ["msc-gru", "raw-spectrum", "raw-spectrum"]
    assert len(list_cache(tmp_path)) == 1
