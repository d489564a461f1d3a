"""The ResNet baseline of O'Shea, Roy and Clancy (2018): stacks of 1-D residual units.

With eight widening stacks and `head = "average"` it is our reconstruction of Scholl's (2019).
"""

from itertools import pairwise
from typing import Literal

from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field

from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig, Width
from hfjax.nn.activations import relu
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.dropout import DropoutRate
from hfjax.nn.heads import AverageHead, SeluHead
from hfjax.nn.layout import to_channels
from hfjax.nn.pooling import get_pooled_length, max_pool


class ResnetConfig(NetworkConfig):
    widths: tuple[Width, ...] = Field((32,) * 6, min_length=1, max_length=16)
    head: Literal["selu", "average"] = "selu"
    kernel: int = Field(3, ge=1, le=16)
    batch_norm: bool = False
    dropout: DropoutRate = 0.3

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return Resnet(self, task, rngs)


class Stack(nnx.Module):
    """A linear 1 x 1 convolution, two residual units and a pool."""

    def __init__(self, inputs: int, width: int, config: ResnetConfig, rngs: nnx.Rngs) -> None:
        self.entry = ConvBlock(inputs, width, (1, 1), rngs, linear=True)
        self.units = nnx.List(
            nnx.List(
                ConvBlock(
                    width, width, (1, config.kernel), rngs, norm=config.batch_norm, linear=last
                )
                for last in (False, True)
            )
            for _ in range(2)
        )

    def __call__(self, x: Float[Array, "c 1 time b"]) -> Float[Array, "width 1 half b"]:
        x = self.entry(x)
        for first, second in self.units:
            x = relu(x + second(first(x)))
        return max_pool(x)


class Resnet(nnx.Module):
    def __init__(self, config: ResnetConfig, task: Task, rngs: nnx.Rngs) -> None:
        widths, class_count = config.widths, len(task.classes)
        self.stacks = nnx.List(
            Stack(inputs, width, config, rngs) for inputs, width in pairwise((1 + task.iq, *widths))
        )
        features = widths[-1] * get_pooled_length(task.window, len(widths))
        self.head = (
            SeluHead(features, class_count, config.dropout, rngs)
            if config.head == "selu"
            else AverageHead(widths[-1], class_count, config.dropout, rngs)
        )

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        x = to_channels(samples)
        for stack in self.stacks:
            x = stack(x)
        return self.head(x)
