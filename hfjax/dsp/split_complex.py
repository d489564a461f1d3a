"""Complex arithmetic on separate real and imaginary parts.

XLA vectorises real arrays far better than complex ones, and cancels `real(complex(a, b))`.
Signals written with these functions are complex in Python and two real arrays once compiled,
and the imaginary part of real audio is never computed.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex, Inexact, Num


def map_real_imag(function: Callable[..., Array], *signals: Num[Array, "..."]) -> Array:
    """Apply `function` to real `signals`, or to the real and imaginary parts of complex ones.

    For a real linear `function`, such as a slice, gain or sum, that equals `function(*signals)`.
    """
    if not any(map(jnp.iscomplexobj, signals)):
        return function(*signals)
    return lax.complex(function(*map(jnp.real, signals)), function(*map(jnp.imag, signals)))


def add_signals(*signals: Inexact[Array, "*n"]) -> Inexact[Array, "*n"]:
    """Return the element-wise sum of real or complex `signals`."""
    return map_real_imag(lambda first, *rest: sum(rest, first), *signals)


def multiply_signals(a: Complex[Array, "*#n"], b: Complex[Array, "*#n"]) -> Complex[Array, "*n"]:
    """Return the element-wise product `a * b`."""
    return lax.complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def abs_squared(signal: Inexact[Array, "*n"]) -> Array:
    """Return the squared magnitude of each sample."""
    return signal.real**2 + signal.imag**2 if jnp.iscomplexobj(signal) else signal**2
