"""MCNet (Huynh-The et al., 2020): blocks of parallel asymmetric kernels, with skips."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Inexact

from hfjax.data.batch import Task
from hfjax.models.network import NetworkConfig
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.dropout import Dropout, DropoutRate
from hfjax.nn.layout import to_frame
from hfjax.nn.linear import GlorotDense
from hfjax.nn.pooling import HALF_TIME, average_pool, max_pool

_max_pool_3 = functools.partial(max_pool, kernel=(1, 3))
_average_pool_3 = functools.partial(average_pool, kernel=(1, 3))


class McnetConfig(NetworkConfig):
    dropout: DropoutRate = 0.5

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        return Mcnet(self, task, rngs)


class MBlock(nnx.Module):
    """A bottleneck that feeds three kernels. With a `pool`, the block halves the length."""

    def __init__(
        self, rngs: nnx.Rngs, pool: Callable | None = None, inputs: int = 128, scale: int = 1
    ) -> None:
        self.pool = pool
        stride = HALF_TIME if pool else (1, 1)
        self.entry = ConvBlock(inputs, 32, (1, 1), rngs)
        self.across = ConvBlock(32, 48 * scale, (3, 1), rngs)
        self.along = ConvBlock(32, 48 * scale, (1, 3), rngs, stride=stride)
        self.point = ConvBlock(32, 32 * scale, (1, 1), rngs, stride=stride)

    def __call__(self, x: Float[Array, "c rows time b"]) -> Float[Array, "out rows new_time b"]:
        x = self.entry(x)
        across = self.pool(self.across(x)) if self.pool else self.across(x)
        return jnp.concatenate([across, self.along(x), self.point(x)])


class Mcnet(nnx.Module):
    def __init__(self, config: McnetConfig, task: Task, rngs: nnx.Rngs) -> None:
        self.stem = ConvBlock(1, 64, (3, 7), rngs, stride=HALF_TIME)
        self.along = ConvBlock(64, 32, (1, 3), rngs, stride=HALF_TIME)
        self.across = ConvBlock(64, 32, (3, 1), rngs)
        self.first = MBlock(rngs, _average_pool_3, inputs=64)
        self.skip = ConvBlock(64, 128, (1, 1), rngs, stride=HALF_TIME)
        self.blocks = nnx.List(
            MBlock(rngs, pool) for pool in (None, _average_pool_3, None, _max_pool_3)
        )
        self.last = MBlock(rngs, scale=2)
        self.output = GlorotDense(384, len(task.classes), rngs)
        self.dropout = Dropout(config.dropout, rngs=rngs)

    def __call__(self, samples: Inexact[Array, "b n"]) -> Float[Array, "b classes"]:
        x = _max_pool_3(self.stem(to_frame(samples)))
        x = jnp.concatenate([self.along(x), _average_pool_3(self.across(x))])
        x = self.first(_max_pool_3(x)) + _max_pool_3(self.skip(x))
        for block in self.blocks:
            x = block(x) + (max_pool(x, (2, 2)) if block.pool else x)
        # The authors' code drops logits, not features.
        return self.dropout(self.output(jnp.concatenate([self.last(x), x]).mean((1, 2)))).T
