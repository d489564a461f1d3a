"""Classifier heads, from batch-last feature maps to (batch, classes) logits."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from hfjax.nn.activations import relu
from hfjax.nn.dropout import AlphaDropout, Dropout
from hfjax.nn.linear import GlorotDense, WideDense

_SELU_WIDTH = 128


class MlpHead(nnx.Module):
    """Flatten, one hidden ReLU layer with dropout, and the logits."""

    def __init__(
        self, inputs: int, hidden: int, classes: int, dropout: float, rngs: nnx.Rngs
    ) -> None:
        self.hidden = WideDense(inputs, hidden, rngs)
        self.dropout = Dropout(dropout, rngs=rngs)
        self.output = GlorotDense(hidden, classes, rngs)

    def __call__(self, x: Float[Array, "*features b"]) -> Float[Array, "b classes"]:
        return self.output(self.dropout(relu(self.hidden(x.reshape(-1, x.shape[-1]))))).T


class SeluHead(nnx.Module):
    """The head of VGG and ResNet: two SELU layers with alpha dropout, and the logits."""

    def __init__(self, inputs: int, classes: int, dropout: float, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.List(
            GlorotDense(size, _SELU_WIDTH, rngs) for size in (inputs, _SELU_WIDTH)
        )
        self.dropout = AlphaDropout(dropout, rngs=rngs)
        self.output = GlorotDense(_SELU_WIDTH, classes, rngs)

    def __call__(self, x: Float[Array, "*features b"]) -> Float[Array, "b classes"]:
        hidden = x.reshape(-1, x.shape[-1])
        for layer in self.hidden:
            hidden = self.dropout(jax.nn.selu(layer(hidden)))
        return self.output(hidden).T


class AverageHead(nnx.Module):
    """The mean of each channel, dropout, and the logits."""

    def __init__(self, channels: int, classes: int, dropout: float, rngs: nnx.Rngs) -> None:
        self.dropout = Dropout(dropout, rngs=rngs)
        self.output = GlorotDense(channels, classes, rngs)

    def __call__(self, x: Float[Array, "channels rows time b"]) -> Float[Array, "b classes"]:
        return self.output(self.dropout(x.mean((1, 2)))).T
