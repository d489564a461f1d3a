"""Batch and layer normalisation, with the features first."""

import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from hfjax.backend.data_parallel import average_over_shards

_MOMENTUM = 0.9
_EPSILON = 1e-5


class BatchNorm(nnx.Module):
    """Batch norm whose moments span every shard of the batch."""

    def __init__(self, features: int) -> None:
        self.use_running_average = False
        self.scale = nnx.Param(jnp.ones(features))
        self.bias = nnx.Param(jnp.zeros(features))
        self.mean = nnx.BatchStat(jnp.zeros(features))
        self.variance = nnx.BatchStat(jnp.ones(features))

    def compute_affine(
        self, mean: Float[Array, " c"], mean_square: Float[Array, " c"]
    ) -> tuple[Float[Array, "c 1"], Float[Array, "c 1"]]:
        """Return the layer as a scale and shift, for the caller to fold into its next operation.

        `mean` and `mean_square` are the batch's moments. Training adds them to the running
        statistics. Inference ignores them, and XLA then drops their computation.
        """
        if self.use_running_average:
            mean, variance = self.mean[...], self.variance[...]
        else:
            mean, mean_square = average_over_shards((mean, mean_square))
            variance = jnp.maximum(mean_square - mean**2, 0)
            self.mean[...] += (1 - _MOMENTUM) * (mean - self.mean[...])
            self.variance[...] += (1 - _MOMENTUM) * (variance - self.variance[...])
        scale = self.scale[...] * lax.rsqrt(variance + _EPSILON)
        return scale[:, None], (self.bias[...] - mean * scale)[:, None]

    def __call__(self, x: Float[Array, "c n"]) -> Float[Array, "c n"]:
        scale, shift = self.compute_affine(x.mean(1), (x * x).mean(1))
        return x * scale + shift


class LayerNorm(nnx.Module):
    """Layer norm over the first axis."""

    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(self, x: Float[Array, "width n"]) -> Float[Array, "width n"]:
        centred = x - x.mean(0)
        standardised = centred * lax.rsqrt((centred * centred).mean(0) + _EPSILON)
        return standardised * self.scale[...][:, None] + self.bias[...][:, None]
