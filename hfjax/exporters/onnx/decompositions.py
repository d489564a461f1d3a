"""Primitives that ONNX lacks, as JAX functions of those that it has.

ONNX has no complex arithmetic, so a complex array is represented as two real planes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array


class Planes(NamedTuple):
    """A complex array as two real ones."""

    real: Any
    imag: Any


def _compute_angle(y: Array, x: Array) -> Array:
    slope = jnp.arctan(y / jnp.where((x == 0) & (y == 0), 1, x))
    return jnp.where(x < 0, slope + jnp.where(y < 0, -np.pi, np.pi), slope)


REAL: dict[str, Callable[..., Any]] = {
    "atan2": _compute_angle,
    "cbrt": lambda x, **_: jnp.sign(x) * abs(x) ** (1 / 3),
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "exp2": lambda x, **_: jnp.exp(x * np.float32(np.log(2))),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "is_finite": lambda x: abs(x) < np.inf,
    "log1p": lambda x, **_: jnp.log(1 + x),
}


def _abs_squared(z: Planes) -> Array:
    return z.real * z.real + z.imag * z.imag


def _conjugate_planes(z: Planes, **_: Any) -> Planes:
    return Planes(z.real, -z.imag)


def _decompose_bilinear(primitive: Any) -> Callable[..., Planes]:
    def apply_to_planes(a: Planes, b: Planes, **params: Any) -> Planes:
        def bind_real(x: Array, y: Array) -> Array:
            real_types = {key: None for key in params if key.endswith("type")}
            return primitive.bind(x, y, **params | real_types)

        return Planes(
            bind_real(a.real, b.real) - bind_real(a.imag, b.imag),
            bind_real(a.real, b.imag) + bind_real(a.imag, b.real),
        )

    return apply_to_planes


def _multiply_planes(a: Planes, b: Planes, **_: Any) -> Planes:
    return Planes(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide_planes(a: Planes, b: Planes) -> Planes:
    power = _abs_squared(b)
    return _multiply_planes(a, Planes(b.real / power, -b.imag / power))


def _raise_to_integer(z: Planes, *, y: int) -> Planes:
    one = Planes(jnp.ones_like(z.real), jnp.zeros_like(z.real))
    if y < 0:
        return _divide_planes(one, _raise_to_integer(z, y=-y))
    if y < 2:
        return z if y else one
    real, imag = _raise_to_integer(z, y=y // 2)
    square = Planes(real * real - imag * imag, 2 * real * imag)
    return _multiply_planes(square, z) if y % 2 else square


def _compute_exponential(z: Planes, **_: Any) -> Planes:
    return Planes(jnp.exp(z.real) * jnp.cos(z.imag), jnp.exp(z.real) * jnp.sin(z.imag))


def _convert_type(z: Planes, *, new_dtype: Any, **_: Any) -> Any:
    return z if np.dtype(new_dtype).kind == "c" else z.real.astype(new_dtype)


# Real arguments arrive as planes too, and the translator drops all work on a plane of zeros.
COMPLEX: dict[str, Callable[..., Any]] = {
    "abs": lambda z: jnp.sqrt(_abs_squared(z)),
    "complex": lambda a, b: Planes(*jnp.broadcast_arrays(a.real, b.real)),
    "conj": _conjugate_planes,
    "conv_general_dilated": _decompose_bilinear(lax.conv_general_dilated_p),
    "convert_element_type": _convert_type,
    "div": _divide_planes,
    "dot_general": _decompose_bilinear(lax.dot_general_p),
    "eq": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "exp": _compute_exponential,
    "imag": lambda z: z.imag,
    "integer_pow": _raise_to_integer,
    "log": lambda z, **_: Planes(jnp.log(_abs_squared(z)) / 2, _compute_angle(z.imag, z.real)),
    "mul": _multiply_planes,
    "real": lambda z: z.real,
    "square": lambda z: _raise_to_integer(z, y=2),
}
PER_PLANE = {
    "add",
    "add_any",
    "cumsum",
    "neg",
    "reduce_sum",
    "reduce_window_sum",
    "select_n",
    "sub",
}
"""The primitives that act on each plane alone, besides those that only move values."""
