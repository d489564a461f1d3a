"""Linear layers over the first axis."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from hfjax.backend.dispatch import block_fusion
from hfjax.nn.initialisers import draw_glorot_weights, draw_uniform_weights
from hfjax.nn.matmul import einsum_float32, multiply_matrices


def apply_linear(
    x: Float[Array, "inputs *rest"],
    weight: Float[Array, "outputs inputs"],
    bias: Float[Array, " outputs"],
) -> Float[Array, "outputs *rest"]:
    """Return `weight @ x + bias` over the first axis of `x`."""
    y = multiply_matrices(weight, x.reshape(len(x), -1)) + bias[:, None]
    return y.reshape(-1, *x.shape[1:])


class Dense(nnx.Module):
    """A linear layer over the first axis."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.weight = draw_uniform_weights(rngs, (outputs, inputs))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Float[Array, "inputs *rest"]) -> Float[Array, "outputs *rest"]:
        return apply_linear(x, self.weight[...], self.bias[...])


class GlorotDense(Dense):
    """`Dense` with Glorot's initial weights."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        # Seeded runs depend on the weights being the second draw.
        super().__init__(inputs, outputs, rngs)
        self.weight = draw_glorot_weights(rngs, (outputs, inputs))


class WideDense(GlorotDense):
    """For weights that outnumber the batch's inputs: the gradients never transpose them."""

    def __call__(self, x: Float[Array, "inputs b"]) -> Float[Array, "outputs b"]:
        return _multiply_wide(self.weight[...], x) + self.bias[...][:, None]


@jax.custom_vjp
def _multiply_wide(weights: Float[Array, "out k"], x: Float[Array, "k b"]) -> Float[Array, "out b"]:
    return einsum_float32("ok,kb->ob", weights, x)


def _multiply_wide_backward(residuals: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    weights, x = residuals
    x_gradient = block_fusion(einsum_float32("bo,ok->bk", block_fusion(gradient.T), weights))
    return einsum_float32("ob,bk->ok", gradient, block_fusion(x.T)), block_fusion(x_gradient.T)


_multiply_wide.defvjp(
    lambda *operands: (_multiply_wide.fun(*operands), operands), _multiply_wide_backward
)
