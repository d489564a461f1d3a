"""What every network must do."""

import functools

import jax
import numpy as np
import pytest

import hfjax
from hfjax import Task
from hfjax.backend.mesh import jit_with_options
from hfjax.exporters.onnx.convert import export_onnx
from hfjax.inference.runtime import open_graph
from hfjax.models.network import Network
from hfjax.models.registry import NETWORKS

NAMES = [*NETWORKS]


def build_network(name, window, classes, iq=True, **settings):
    task = Task(classes=tuple(map(str, range(classes))), window=window, rate_hz=8000, iq=iq)
    return Network(NETWORKS[name](name=name, **settings), task)


@pytest.mark.parametrize(
    ("name", "settings", "window", "classes", "published"),
    [
        ("vt-cnn2", {}, 128, 11, 2_830_427),
        ("vt-cnn2", {"batch_norm": True}, 128, 11, 2_831_099),
        ("extended-frame-cnn", {}, 1024, 24, 43_344),
        ("mcnet", {}, 1024, 24, 126_616),
        ("cldnn", {}, 128, 11, 164_233),
        ("cldnn", {"variant": "liu"}, 128, 11, 517_443),
        ("vgg", {}, 1024, 24, 159_832),
        ("resnet", {}, 1024, 24, 165_144),
    ],
)
def test_parameter_count_matches_paper(name, settings, window, classes, published):
    assert build_network(name, window, classes, **settings).parameter_count == published


def test_panoradio_resnet_has_scholls_layer_and_parameter_counts():
    config = hfjax.load_config("panoradio-resnet")
    network = Network(config.network, config.data.task)
    assert sum(name.endswith("/weight") for name in network.parameters.names) == 41
    assert round(network.parameter_count / 1e6, 1) == 1.4


@pytest.mark.parametrize("name", NAMES)
def test_network_takes_audio_or_iq_of_any_length(name):
    for window, classes, iq in (25, 2, True), (1001, 13, False):
        network = build_network(name, window, classes, iq)
        weights = jax.eval_shape(network.initialise, jax.random.key(0))
        samples = np.zeros((3, window), np.complex64 if iq else np.float32)
        assert jax.eval_shape(network.logits, weights, samples).shape == (3, classes)


@pytest.mark.parametrize("name", NAMES)
def test_onnx_runtime_agrees_with_jax_at_any_level_and_in_any_batch(name, monkeypatch):
    network = build_network(name, 75, 5)
    rng = np.random.default_rng(0)
    # No weight is zero or one, so that a misplaced bias or scale shows.
    arrays = {
        path: rng.uniform(-1, 1, leaf.shape) * min((6 * leaf.shape[0] / leaf.size) ** 0.5, 0.3)
        + path.endswith(("scale", "variance", "/var"))
        for layout in (network.parameters, network.statistics)
        for path, leaf in zip(layout.names, layout.leaves, strict=True)
    }
    model = hfjax.Model(network, network.from_arrays(arrays), {}, {})
    samples = rng.standard_normal((4, 150), np.float32).view(np.complex64)
    # The export's own check then uses the same compiled program.
    jit_once = functools.cache(jit_with_options)
    monkeypatch.setattr("hfjax.exporters.onnx.convert.jit_with_options", jit_once)
    expected = np.asarray(jit_once(model.log_probabilities)(samples))
    runtime = open_graph(export_onnx(model, None))[0]
    actual = runtime.log_probabilities(1000 * samples)
    assert np.ptp(expected, axis=0).max() > 20 * abs(actual - expected).max()
    np.testing.assert_allclose(actual, expected, atol=2e-4, rtol=1e-4)
    np.testing.assert_array_equal(runtime.log_probabilities(1000 * samples[2:3]), actual[2:3])


@pytest.mark.parametrize("name", ["cnn", "multiscale-cnn", "msc-gru", "msc-gru-1d"])
def test_logits_ignore_level_and_other_windows(name):
    task = Task(classes=("a", "b", "c"), window=333, rate_hz=6000, iq=True, offset_hz=-1500)
    shallow = {} if name == "msc-gru-1d" else {"widths": (4, 8)}
    network = Network(NETWORKS[name](name=name, **shallow), task)
    samples = np.random.default_rng(0).normal(size=(3, 666)).astype(np.float32).view(np.complex64)
    run = jax.jit(lambda x: network.logits(network.initialise(jax.random.key(0)), x))
    logits = run(samples)
    assert logits.shape == (3, 3) and np.ptp(logits, axis=0).min() > 0
    np.testing.assert_allclose(run(1e4 * samples[[0, 2, 2]])[0], logits[0], atol=1e-5)
    assert not np.allclose(run(samples.conj()), logits)


def test_msc_gru_has_published_shape():
    config = hfjax.load_config("paper-modulation")
    network = Network(config.network, config.data.task)
    shapes = dict(
        zip(network.parameters.names, (x.shape for x in network.parameters.leaves), strict=True)
    )
    assert sum(name.endswith("shortcut") for name in shapes) == 2 * 5
    assert shapes["encoder/branches/1/4/weight"][2:] == (4, 4)
    assert shapes["attention/project/weight"] == (3 * 16, 16)
    assert shapes["gru/backward/recurrent"] == (3 * 16, 16)
    assert shapes["output/weight"] == (12, 2 * 16) and config.network.dropout == 0.3


@pytest.mark.parametrize("name", ["cnn", "msc-gru", "vgg"])
def test_dropout_rate_that_would_drop_every_value_is_rejected(name):
    with pytest.raises(hfjax.UserError, match="dropout"):
        hfjax.load_config({"network": {"name": name, "dropout": 0.999}})
    network = build_network(name, 128, 2, dropout=0.998)
    weights = jax.eval_shape(network.initialise, jax.random.key(0))

    def train(weights, samples):
        parameters = network.parameters.unflatten(weights.parameters)
        return network.train(parameters, weights.statistics, jax.random.key(0), samples)[0]

    assert jax.eval_shape(train, weights, np.zeros((3, 128), np.complex64)).shape == (3, 2)
