"""VT-CNN2 (O'Shea, Corgan and Clancy, 2016): two wide convolutions and a dense layer.

With `batch_norm`, the padding is our choice, as is feeding `sigmoid` outputs to the softmax loss.
"""

import jax
from flax import nnx
from jaxtyping import Array, Float, Inexact

from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.dropout import Dropout, DropoutRate
from hfjax.nn.heads import MlpHead
from hfjax.nn.layout import to_frame


class VtCnn2Config(NetworkConfig):
    batch_norm: bool = False
    dropout: DropoutRate = 0.5
    sigmoid: bool = False

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return VtCnn2(self, task, rngs)


class VtCnn2(nnx.Module):
    def __init__(self, config: VtCnn2Config, task: Task, rngs: nnx.Rngs) -> None:
        self.convs = nnx.List(
            ConvBlock(inputs, outputs, (rows, 3), rngs, padding=(0, 2), norm=config.batch_norm)
            for inputs, outputs, rows in ((1, 256, 1), (256, 80, 1 + task.iq))
        )
        self.dropout = Dropout(config.dropout, rngs=rngs)
        self.sigmoid = config.sigmoid
        self.head = MlpHead(80 * (task.window + 4), 256, len(task.classes), config.dropout, rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        x = to_frame(samples)
        for conv in self.convs:
            x = self.dropout(conv(x))
        return jax.nn.sigmoid(self.head(x)) if self.sigmoid else self.head(x)
