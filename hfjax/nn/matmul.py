"""Matrix products of a layer's weights and its batch-last inputs."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hfjax.backend.dispatch import block_fusion, get_policy

BFLOAT16 = "BF16_BF16_F32"


def is_bfloat16_requested() -> bool:
    """Whether the caller is being traced with `BFLOAT16` as the precision of matrix products."""
    return jax.config.values["jax_default_matmul_precision"] == BFLOAT16


def einsum_float32(spec: str, a: Array, b: Array) -> Array:
    """An einsum summed in float32. A CPU ignores a request for bfloat16, so it is cast here."""
    if is_bfloat16_requested():
        a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)


def correlate_rows(a: Float[Array, "k n"], b: Float[Array, "out n"]) -> Float[Array, "k out"]:
    """Return `a @ b.T` for long rows. An accelerator sums slices of them in parallel."""
    column_count, slice_length = a.shape[1], get_policy().reduction_slice_length
    if not slice_length or column_count <= slice_length or column_count % slice_length:
        return einsum_float32("kn,on->ko", a, b)
    a, b = (x.reshape(len(x), -1, slice_length) for x in (a, b))
    return einsum_float32("ksn,osn->sko", a, b).sum(0)


@jax.custom_vjp
def multiply_matrices(
    weights: Float[Array, "out k"], columns: Float[Array, "k n"]
) -> Float[Array, "out n"]:
    """`weights @ columns`, with the gradients in the operand order that a CPU runs fastest."""
    return einsum_float32("ok,kn->on", weights, columns)


def _multiply_backward(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    weights, columns = operands
    weights_gradient = block_fusion(correlate_rows(columns, cotangent)).T
    return weights_gradient, einsum_float32("ko,on->kn", block_fusion(weights.T), cotangent)


multiply_matrices.defvjp(
    lambda *operands: (multiply_matrices.fun(*operands), operands), _multiply_backward
)
