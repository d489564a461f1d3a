"""The CNN of Kim et al. (2021), which reads the frame above a time-reversed copy of it."""

import itertools

from flax import nnx
from jaxtyping import Array, Float, Inexact

from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.convolution import Pair
from hfjax.nn.layout import append_time_reversal, to_frame
from hfjax.nn.linear import GlorotDense
from hfjax.nn.pooling import average_pool, max_pool

_TIME_KERNEL, _ROW_KERNEL, _POINTWISE = (1, 3), (3, 1), (1, 1)


class ExtendedFrameConfig(NetworkConfig):
    extend: bool = True

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return ExtendedFrameCnn(self, task, rngs)


def _build_chain(widths: list[int], kernels: list[Pair], rngs: nnx.Rngs) -> nnx.Sequential:
    layers = zip(itertools.pairwise(widths), kernels, strict=True)
    return nnx.Sequential(
        *(ConvBlock(*channels, kernel, rngs, norm=True) for channels, kernel in layers)
    )


class Bottleneck(nnx.Module):
    """Widen to `outputs`, then add a branch that runs `kernels` at the `narrow` width."""

    def __init__(
        self, inputs: int, narrow: int, outputs: int, kernels: list[Pair], rngs: nnx.Rngs
    ) -> None:
        self.entry = ConvBlock(inputs, outputs, _POINTWISE, rngs, norm=True)
        self.branch = _build_chain(
            [outputs, *[narrow] * len(kernels), outputs], [*kernels, _POINTWISE], rngs
        )

    def __call__(self, x: Float[Array, "c rows time b"]) -> Float[Array, "out rows time b"]:
        x = self.entry(x)
        return x + self.branch(x)


class ExtendedFrameCnn(nnx.Module):
    def __init__(self, config: ExtendedFrameConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.extend = config.extend
        self.stem = nnx.List(
            _build_chain([n, 16, 16], [_TIME_KERNEL, _ROW_KERNEL], rngs) for n in (1, 16)
        )
        self.tall = Bottleneck(16, 16, 32, [_TIME_KERNEL, _ROW_KERNEL], rngs)
        self.short = nnx.Sequential(
            Bottleneck(32, 24, 64, [_TIME_KERNEL], rngs),
            Bottleneck(64, 32, 128, [_TIME_KERNEL], rngs),
        )
        self.output = GlorotDense(128, len(task.classes), rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        x = to_frame(samples)
        if self.extend:
            x = append_time_reversal(x)
        for block in self.stem:
            x = max_pool(block(x))
        x = self.tall(x)
        if self.extend:
            x = average_pool(x, (2, 1), (2, 1))
        return self.output(self.short(x).mean((1, 2))).T
