"""Pooling over (channels, rows, time, batch), padded with zeros to ceil(size / stride) outputs."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hfjax.core.arithmetic import ceil_div
from hfjax.nn.convolution import Pair, compute_output_size, extract_patches

HALF_TIME = 1, 2


def get_pooled_length(length: int, pool_count: int) -> int:
    """Return what is left of `length` after `pool_count` pools or strides of 2."""
    return ceil_div(length, 2**pool_count)


def max_pool(
    x: Float[Array, "c rows time b"], kernel: Pair = HALF_TIME, stride: Pair = HALF_TIME
) -> Float[Array, "c new_rows new_time b"]:
    """Return the maximum under `kernel`. Since the padding is zeros, `x` must not be negative."""
    return _max_over_taps(_extract_taps(x, kernel, stride))


def average_pool(
    x: Float[Array, "c rows time b"], kernel: Pair, stride: Pair = HALF_TIME
) -> Float[Array, "c new_rows new_time b"]:
    """Return the mean under `kernel`, in which the padding counts."""
    first, *others = jnp.unstack(_extract_taps(x, kernel, stride), axis=1)
    return sum(others, first) / math.prod(kernel)


def _extract_taps(x: Array, kernel: Pair, stride: Pair) -> Float[Array, "c taps rows time b"]:
    size = compute_output_size((x.shape[1], x.shape[2]), stride)
    return extract_patches(x, kernel, stride).reshape(len(x), math.prod(kernel), *size, x.shape[3])


@jax.custom_vjp
def _max_over_taps(taps: Float[Array, "c taps rows time b"]) -> Float[Array, "c rows time b"]:
    """The gradient goes to the first tap that equals the maximum, in one pass."""
    return functools.reduce(jnp.maximum, jnp.unstack(taps, axis=1))


def _max_over_taps_forward(taps: Array) -> tuple[Array, tuple[Array, Array]]:
    maximum, tap_count = _max_over_taps(taps), taps.shape[1]
    argmax = jnp.full(maximum.shape, tap_count - 1, jnp.int8)
    for tap in reversed(range(tap_count - 1)):
        argmax = jnp.where(taps[:, tap] == maximum, tap, argmax)
    return maximum, (argmax, jnp.arange(tap_count, dtype=jnp.int8))


def _max_over_taps_backward(residuals: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    argmax, taps = residuals
    return (jnp.where(argmax[:, None] == taps[:, None, None, None], gradient[:, None], 0),)


_max_over_taps.defvjp(_max_over_taps_forward, _max_over_taps_backward)
