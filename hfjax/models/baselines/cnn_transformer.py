"""The CNN-Transformer: blocks of convolutions and a pool, then a Transformer encoder over time.

`pool_after`, `kernel`, `blocks` and `batch_norm` are the paper's ablations, and the other keys are
our choice. `layers = 0` is its plain CNN.
"""

from flax import nnx
from jaxtyping import Array, Float, Inexact
from pydantic import Field, model_validator

from hfjax.core.errors import UserError
from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig, Width
from hfjax.nn.attention import TransformerLayer
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.dropout import DropoutRate
from hfjax.nn.heads import MlpHead
from hfjax.nn.initialisers import draw_uniform_weights
from hfjax.nn.layout import to_frame
from hfjax.nn.linear import Dense
from hfjax.nn.pooling import get_pooled_length, max_pool


class CnnTransformerConfig(NetworkConfig):
    pool_after: int = Field(3, ge=1, le=8)
    kernel: int = Field(3, ge=1, le=8)
    blocks: int = Field(2, ge=1, le=8)
    batch_norm: bool = False
    filters: Width = 32
    layers: int = Field(1, ge=0, le=16)
    width: Width = 64
    heads: int = Field(4, ge=1, le=64)
    hidden: Width = 128
    dropout: DropoutRate = 0.5

    @model_validator(mode="after")
    def _check_heads(self) -> "CnnTransformerConfig":
        if self.width % self.heads:
            raise UserError(f"heads ({self.heads}) must divide width ({self.width})")
        return self

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return CnnTransformer(self, task, rngs)


class Transformer(nnx.Module):
    """One token a time step, with a learnt position."""

    def __init__(
        self, inputs: int, steps: int, config: CnnTransformerConfig, rngs: nnx.Rngs
    ) -> None:
        self.embed = Dense(inputs, config.width, rngs)
        self.position = draw_uniform_weights(rngs, (config.width, steps, 1), config.width**2)
        self.encoder = nnx.Sequential(
            *(TransformerLayer(config.width, config.heads, rngs) for _ in range(config.layers))
        )

    def __call__(self, x: Float[Array, "c rows steps b"]) -> Float[Array, "width steps b"]:
        return self.encoder(self.embed(x.reshape(-1, *x.shape[2:])) + self.position[...])


class CnnTransformer(nnx.Module):
    def __init__(self, config: CnnTransformerConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.pool_after = config.pool_after
        kernel = (config.kernel, config.kernel)
        self.convs = nnx.List(
            ConvBlock(
                config.filters if depth else 1, config.filters, kernel, rngs, norm=config.batch_norm
            )
            for depth in range(config.blocks * config.pool_after)
        )
        width = config.filters * (1 + task.iq)
        steps = get_pooled_length(task.window, config.blocks)
        self.transformer = Transformer(width, steps, config, rngs) if config.layers else None
        features = steps * (config.width if config.layers else width)
        self.head = MlpHead(features, config.hidden, len(task.classes), config.dropout, rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        x = to_frame(samples)
        for depth, conv in enumerate(self.convs, 1):
            x = conv(x) if depth % self.pool_after else max_pool(conv(x))
        return self.head(x if self.transformer is None else self.transformer(x))
