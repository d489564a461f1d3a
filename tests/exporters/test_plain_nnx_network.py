"""A network made only of Flax's layers, from training to serving."""

import functools

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from flax import nnx

import hfjax
from hfjax.core import registry
from hfjax.models.registry import NETWORKS


class PlainNetwork(nnx.Module):
    def __init__(self, task, rngs):
        self.convolutions = nnx.Sequential(
            nnx.Conv(1, 8, (5,), rngs=rngs),
            nnx.BatchNorm(8, momentum=0.8, rngs=rngs),
            nnx.relu,
            functools.partial(nnx.max_pool, window_shape=(3,), strides=(2,), padding="SAME"),
            nnx.Conv(8, 8, (3,), (2,), rngs=rngs),
            nnx.BatchNorm(8, momentum=0.8, rngs=rngs),
            nnx.gelu,
            functools.partial(nnx.avg_pool, window_shape=(2,), strides=(2,)),
        )
        self.norm = nnx.LayerNorm(8, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)
        self.gru = nnx.RNN(nnx.GRUCell(8, 8, rngs=rngs))
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.output = nnx.Linear(8, len(task.classes), rngs=rngs)

    def __call__(self, samples):
        x = self.convolutions(samples[..., None])
        x += self.attention(self.norm(x))
        return self.output(self.dropout(jnp.mean(self.gru(x), 1)))


class PlainConfig(hfjax.NetworkConfig):
    def build(self, task, rngs):
        return PlainNetwork(task, rngs)


@pytest.fixture
def plain_network():
    hfjax.register_network("plain", PlainConfig)
    yield {"name": "plain"}
    del NETWORKS["plain"]
    registry.PLUGIN_NAMES.remove("plain")


@pytest.mark.filterwarnings("error:serving on JAX")
@pytest.mark.usefixtures("empty_report")
def test_plain_nnx_network_trains_exports_and_serves(plain_network, small_config, tmp_path):
    training = small_config["training"] | {"folds": 1}
    config = small_config | {"network": plain_network, "training": training}
    metrics = hfjax.train(config, tmp_path / "run", progress=False)
    assert metrics["accuracy_by_snr"]["10"] > 0.95

    model = hfjax.export(tmp_path / "run", tmp_path / "model.onnx")
    samples = np.array(hfjax.dataset(small_config).windows(0, 40).samples)
    expected = model.probabilities(samples)
    runtime = hfjax.serve(tmp_path / "run")
    assert runtime.engine == "onnxruntime"
    for gain in np.float32([1, 0.1, 1e-20]):
        np.testing.assert_allclose(model.probabilities(gain * samples), expected, atol=1e-4)
        actual = np.exp(runtime.log_probabilities(gain * samples))
        np.testing.assert_allclose(actual, expected, atol=1e-4)

    # The batch norm is folded away, and no transposition separates the convolutions.
    body = onnx.helper.get_node_attr_value(onnx.load(tmp_path / "model.onnx").graph.node[0], "body")
    operators = " ".join(node.op_type for node in body.node if node.op_type != "Reshape")
    assert "Conv Relu Pad MaxPool Conv" in operators
