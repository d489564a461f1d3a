"""Self-attention, and the layers built on it."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from hfjax.backend.dispatch import block_fusion
from hfjax.nn.activations import relu
from hfjax.nn.linear import Dense
from hfjax.nn.normalisation import LayerNorm

# One head up to this size is multiplied elementwise, which needs no transposition of the batch.
_MAX_ELEMENTWISE_SIZE = 32


def compute_attention(
    projections: Float[Array, "qkv tokens b"], head_count: int = 1
) -> Float[Array, "size tokens b"]:
    """Return scaled dot-product attention between tokens.

    `projections` holds the queries, keys and values along its first axis. Each is split evenly
    into `head_count` heads.
    """
    size, token_count, batch = len(projections) // 3, *projections.shape[1:]
    divisor = math.sqrt(size // head_count)
    if head_count == 1 and size <= _MAX_ELEMENTWISE_SIZE:
        query, key, value = jnp.split(projections, 3)
        scores = (key[:, :, None] * query[:, None]).sum(0) / divisor
        return (jax.nn.softmax(scores, axis=0) * value[:, :, None]).sum(1)
    heads = projections.reshape(3, head_count, -1, token_count, batch)
    query, key, value = block_fusion(heads.transpose(0, 4, 1, 2, 3))
    scores = jnp.einsum("bhdk,bhdq->bhkq", key, query) / divisor
    attended = jnp.einsum("bhdk,bhkq->bhdq", value, jax.nn.softmax(scores, axis=2))
    return block_fusion(attended.transpose(1, 2, 3, 0)).reshape(size, token_count, batch)


class SelfAttention(nnx.Module):
    """Attention between time steps, with a residual connection.

    `size` is the length of a query, key or value, summed over the heads.
    """

    def __init__(self, width: int, size: int, rngs: nnx.Rngs, head_count: int = 1) -> None:
        self.head_count = head_count
        self.project = Dense(width, 3 * size, rngs)
        self.merge = Dense(size, width, rngs)

    def compute_update(self, x: Float[Array, "width steps b"]) -> Float[Array, "width steps b"]:
        """Return the term that the residual connection adds."""
        return self.merge(compute_attention(self.project(x), self.head_count))

    def __call__(self, x: Float[Array, "width steps b"]) -> Float[Array, "width steps b"]:
        return x + self.compute_update(x)


class TransformerLayer(SelfAttention):
    """Self-attention and a feed-forward layer, each with a layer norm before it."""

    def __init__(self, width: int, head_count: int, rngs: nnx.Rngs) -> None:
        super().__init__(width, width, rngs, head_count)
        self.norms = nnx.List(LayerNorm(width) for _ in range(2))
        self.expand = Dense(width, 2 * width, rngs)
        self.reduce = Dense(2 * width, width, rngs)

    def __call__(self, tokens: Float[Array, "width steps b"]) -> Float[Array, "width steps b"]:
        x = tokens.reshape(len(tokens), -1)
        x += self.compute_update(self.norms[0](x).reshape(tokens.shape)).reshape(x.shape)
        x += self.reduce(relu(self.expand(self.norms[1](x))))
        return x.reshape(tokens.shape)
