"""Activation functions."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def relu(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Return max(`x`, 0). NaN propagates, so that divergence shows in the loss."""
    return jnp.where(x <= 0, 0, x)
