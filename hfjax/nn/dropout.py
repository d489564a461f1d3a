"""Dropout for arrays with the batch last."""

from typing import Annotated

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float
from pydantic import Field

from hfjax.backend.data_parallel import get_local_shard, get_shard_count
from hfjax.backend.dispatch import block_fusion
from hfjax.core.arithmetic import ceil_div
from hfjax.dsp.random import words_at

# A higher rate would round to 256 / 256, and drop every value.
DropoutRate = Annotated[float, Field(ge=0, le=0.998)]
# SELU's lower limit, which alpha dropout substitutes for a dropped unit.
_SELU_FLOOR = -1.7580993408473766
_BYTES_PER_COUNTER = 8


class Dropout(nnx.Dropout):
    """Dropout from one random byte a value, since on whole feature maps `nnx.Dropout` costs more
    than the convolution. The rate is rounded to 256ths. A window's mask does not depend on how
    the batch is sharded."""

    def __call__(self, x: Float[Array, "*n"]) -> Float[Array, "*n"]:  # type: ignore[override]
        if self.deterministic or not self.rate:
            return x
        keep_mask, keep_probability = self._draw_mask(x)
        return jnp.where(keep_mask, x * (1 / keep_probability), 0)

    def _draw_mask(self, x: Float[Array, "*n"]) -> tuple[Bool[Array, "*n"], float]:
        """Return the values to keep, and the probability of keeping one."""
        assert self.rngs is not None
        global_batch = x.shape[-1] * get_shard_count()
        first_index, batch = get_local_shard(global_batch)
        rows = jnp.arange(ceil_div(x.size // batch, _BYTES_PER_COUNTER))[:, None]
        counters = global_batch * rows + first_index + jnp.arange(batch)
        words = jnp.stack(words_at(self.rngs(), counters.ravel()))
        random_bytes = (words >> np.arange(0, 32, 8, dtype=np.uint32)[:, None, None]) & 255
        threshold = round(256 * self.rate)
        keep_mask = block_fusion(random_bytes >= threshold).ravel()[: x.size].reshape(x.shape)
        return keep_mask, 1 - threshold / 256


class AlphaDropout(Dropout):
    """Dropout that preserves the zero mean and unit variance of SELU layers."""

    def __call__(self, x: Float[Array, "*n"]) -> Float[Array, "*n"]:  # type: ignore[override]
        if self.deterministic or not self.rate:
            return x
        keep_mask, probability = self._draw_mask(x)
        scale = (probability + _SELU_FLOOR**2 * probability * (1 - probability)) ** -0.5
        return scale * (jnp.where(keep_mask, x, _SELU_FLOOR) - _SELU_FLOOR * (1 - probability))
