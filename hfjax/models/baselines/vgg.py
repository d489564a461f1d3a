"""The VGG baseline of O'Shea, Roy and Clancy (2018): 1-D convolutions, each with a pool.

`kernel` is our choice: no size gives the published parameter counts of this network and `resnet`.
"""

from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field

from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.dropout import DropoutRate
from hfjax.nn.heads import SeluHead
from hfjax.nn.layout import to_channels
from hfjax.nn.pooling import get_pooled_length, max_pool

_BLOCKS, _WIDTH = 7, 64


class VggConfig(NetworkConfig):
    kernel: int = Field(3, ge=1, le=16)
    batch_norm: bool = False
    dropout: DropoutRate = 0.0

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return Vgg(self, task, rngs)


class Vgg(nnx.Module):
    def __init__(self, config: VggConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.convs = nnx.List(
            ConvBlock(inputs, _WIDTH, (1, config.kernel), rngs, norm=config.batch_norm)
            for inputs in [1 + task.iq] + [_WIDTH] * (_BLOCKS - 1)
        )
        features = _WIDTH * get_pooled_length(task.window, _BLOCKS)
        self.head = SeluHead(features, len(task.classes), config.dropout, rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        x = to_channels(samples)
        for conv in self.convs:
            x = max_pool(conv(x))
        return self.head(x)
