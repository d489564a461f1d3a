"""The MSC-GRU paper's three networks, which read a window folded into an image."""

import itertools
import math
from typing import Annotated, Literal

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field

from hfjax.core.arithmetic import ceil_div
from hfjax.core.errors import UserError
from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig, Width
from hfjax.nn.attention import compute_attention
from hfjax.nn.blocks import ConvBlock, apply_blocks
from hfjax.nn.convolution import compute_output_size
from hfjax.nn.dropout import Dropout, DropoutRate
from hfjax.nn.layout import fold_into_image
from hfjax.nn.linear import Dense
from hfjax.nn.recurrent import BidirectionalGru

_STRIDE = 2, 2
Kernels = Annotated[
    tuple[Annotated[int, Field(ge=1, le=16)], ...], Field(min_length=1, max_length=8)
]


class MultiscaleCnnConfig(NetworkConfig):
    rows: int = Field(25, ge=1, le=4096)
    kernels: Kernels = (3, 4)
    widths: tuple[Width, ...] = Field((8, 16, 16, 16, 8), min_length=1, max_length=16)
    residual: bool = True
    pooling: Literal["mean", "flatten"] = "mean"
    dropout: DropoutRate = 0.0

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return Cnn(self, task, rngs)


class CnnConfig(MultiscaleCnnConfig):
    kernels: Kernels = (3,)
    residual: bool = False


class MscGruConfig(MultiscaleCnnConfig):
    """The keys of `msc-gru`. docs/networks.md says which values the paper states.

    Attention takes each pooled value as a token, with one head and a residual connection. The GRU
    has PyTorch's equations.
    """

    dropout: DropoutRate = 0.3
    gru_hidden: Width = 16
    gru_steps: int = Field(1, ge=1)

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return MscGru(self, task, rngs)


class Encoder(nnx.Module):
    """One branch of stride-2 blocks for each kernel size, joined into a vector."""

    def __init__(self, config: MultiscaleCnnConfig, task: Task, rngs: nnx.Rngs) -> None:
        if config.rows > task.window:
            raise UserError(f"network.rows must be at most the window's {task.window} samples")
        self.image = size = config.rows, ceil_div(task.window, config.rows)
        self.pooling = config.pooling
        layers = list(itertools.pairwise((1 + task.iq, *config.widths)))
        max_kernel = max(config.kernels), max(config.kernels)

        def build_block(kernel: int, depth: int) -> ConvBlock:
            return ConvBlock(
                *layers[depth],
                (kernel, kernel),
                rngs,
                stride=_STRIDE,
                bias=False,
                norm=True,
                residual=config.residual,
                patch=None if depth else max_kernel,
            )

        self.branches = nnx.List(
            nnx.List(build_block(kernel, depth) for depth in range(len(layers)))
            for kernel in config.kernels
        )
        for _ in layers:
            size = compute_output_size(size, _STRIDE)
        position_count = math.prod(size) if config.pooling == "flatten" else 1
        self.features = len(config.kernels) * config.widths[-1] * position_count

    def to_image(self, samples: Inexact[Array, "b n"]) -> Float[Array, "planes rows columns b"]:
        """Return the image that the branches read."""
        return fold_into_image(samples, self.image)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "features b"]:
        maps = apply_blocks([branch[0] for branch in self.branches], self.to_image(samples))
        vectors = []
        for branch, x in zip(self.branches, maps, strict=True):
            for block in branch[1:]:
                x = block(x)
            vectors.append(
                x.mean((1, 2)) if self.pooling == "mean" else x.reshape(-1, len(samples))
            )
        return jnp.concatenate(vectors)


class Cnn(nnx.Module):
    """The two baselines: the encoder and a linear layer."""

    def __init__(self, config: MultiscaleCnnConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(config, task, rngs)
        self.dropout = Dropout(config.dropout, rngs=rngs)
        self.output = Dense(self.encoder.features, len(task.classes), rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        return self.output(self.dropout(self.encoder(samples))).T


class FeatureAttention(nnx.Module):
    """Self-attention in which each of the vector's values is a token."""

    def __init__(self, features: int, rngs: nnx.Rngs) -> None:
        self.project = Dense(features, 3 * features, rngs)

    def __call__(self, x: Float[Array, "features b"]) -> Float[Array, "features b"]:
        return x + compute_attention(self.project(x).reshape(3, *x.shape))[0]


class MscGru(nnx.Module):
    def __init__(self, config: MscGruConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(config, task, rngs)
        features = self.encoder.features
        self.steps = config.gru_steps
        if features % self.steps:
            raise UserError(f"network.gru_steps must divide the encoder's {features} values")
        self.attention = FeatureAttention(features, rngs)
        self.gru = BidirectionalGru(features // self.steps, config.gru_hidden, rngs)
        self.dropout = Dropout(config.dropout, rngs=rngs)
        self.output = Dense(2 * config.gru_hidden, len(task.classes), rngs)

    def compute_summary(self, samples: Inexact[Array, "b n"]) -> Float[Array, "both b"]:
        """Return the final states of the GRU's two directions."""
        attended = self.attention(self.encoder(samples))
        return self.gru(attended.reshape(self.steps, -1, len(samples)).swapaxes(0, 1))[:, -1]

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        return self.output(self.dropout(self.compute_summary(samples))).T
