"""Sinusoids from a 32-bit phase, which wraps exactly and so stays clean for hours of signal."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Complex, Float, Integer, UInt32

QUARTER_TURN = np.uint32(1 << 30)
_TAYLOR_COEFFICIENTS = [
    (-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(6)
]


def to_phase(turns: Float[ArrayLike, "*n"]) -> UInt32[Array, "*n"]:
    """Convert `turns` to units of 2^-32 turn, modulo 1. A Python float keeps its precision."""
    if isinstance(turns, float):
        return jnp.asarray(np.uint32(round(turns * 2**32) % 2**32))
    half_phase = ((turns - jnp.round(turns)) * 2.0**31).astype(jnp.int32)
    return lax.bitcast_convert_type(half_phase, jnp.uint32) << 1


def accumulate_phase(
    turns_per_step: Float[ArrayLike, "*#n"], steps: Integer[ArrayLike, "*#n"]
) -> Array:
    """Return `turns_per_step * steps` as a phase in units of 2^-32 turn, which wraps exactly."""
    return to_phase(turns_per_step) * jnp.asarray(steps).astype(jnp.uint32)


@jax.jit
def compute_sine(phase: UInt32[Array, "*n"]) -> Float[Array, "*n"]:
    """Return the sine of a `phase` in units of 2^-32 turn, by a polynomial accurate to 3e-7.

    On a CPU `jnp.sin` is not vectorised, and is far slower.
    """
    # Reflected into the half turn around 0. At three quarters, both subtractions wrap.
    peak_distance = abs(lax.bitcast_convert_type(phase - QUARTER_TURN, jnp.int32))
    turns = (np.int32(QUARTER_TURN) - peak_distance).astype(jnp.float32) * 2.0**-32
    square = turns * turns
    total = jnp.float32(_TAYLOR_COEFFICIENTS[-1])
    for coefficient in _TAYLOR_COEFFICIENTS[-2::-1]:
        total = total * square + coefficient
    return total * turns


def make_phasor(
    phase: UInt32[Array, "*n"], amplitude: Float[ArrayLike, "..."] = 1.0
) -> Complex[Array, "*n"]:
    """Return `amplitude * exp(j * phase)`, for a `phase` in units of 2^-32 turn."""
    return lax.complex(
        amplitude * compute_sine(phase + QUARTER_TURN), amplitude * compute_sine(phase)
    )
