"""Unsigned 64-bit integers as (high, low) words, since JAX computes in 32 bits by default."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, UInt32

UInt64Pair = tuple[UInt32[ArrayLike, "..."], UInt32[ArrayLike, "..."]]


def split_integer(value: int) -> UInt64Pair:
    """Return the words of `value`, which is from 0 to 2^64 - 1."""
    return np.uint32(value >> 32), np.uint32(value & 0xFFFFFFFF)


def add_uint32(value: UInt64Pair, addend: ArrayLike) -> UInt64Pair:
    """Return `value + addend`, for an unsigned 32-bit `addend`."""
    high, low = value
    total = jnp.asarray(low) + jnp.asarray(addend).astype(jnp.uint32)
    carry = (total < low).astype(jnp.uint32)
    return high + carry, total


@jax.jit
def multiply_uint32(a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
    """Return the 64-bit product of two unsigned 32-bit numbers."""
    a, b = jnp.asarray(a).astype(jnp.uint32), jnp.asarray(b).astype(jnp.uint32)
    a_high, a_low = a >> 16, a & 0xFFFF
    b_high, b_low = b >> 16, b & 0xFFFF
    first_cross_term = a_high * b_low + ((a_low * b_low) >> 16)
    second_cross_term = a_low * b_high + (first_cross_term & 0xFFFF)
    return a_high * b_high + (first_cross_term >> 16) + (second_cross_term >> 16), a * b


def compute_remainder(value: UInt64Pair, modulus: UInt32[ArrayLike, "*n"]) -> UInt32[Array, "*n"]:
    """Return `value % modulus`, for moduli below 2^24."""
    high, low = value
    remainder = jnp.asarray(high) % modulus
    for shift in (24, 16, 8, 0):
        byte = (jnp.asarray(low) >> shift) & 0xFF
        remainder = ((remainder << 8) | byte) % modulus
    return remainder
