"""The scaling of a network's input."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Inexact

from hfjax.backend.dispatch import get_policy
from hfjax.dsp.split_complex import abs_squared, map_real_imag
from hfjax.nn.composite import is_export_mode
from hfjax.nn.layout import split_planes

# Between these powers, squaring float32 samples neither overflows nor loses those that matter.
_MIN_DIRECT_POWER, _MAX_DIRECT_POWER = 1e-24, 1e24
# These keep the gain of a silent window finite: 1e6 / 1e-32 is below float32's maximum.
_PEAK_FLOOR, _POWER_FLOOR = 1e-32, 1e-12


def normalise_power(samples: Inexact[ArrayLike, "batch window"]) -> Inexact[Array, "batch window"]:
    """Scale each window to a mean square of 1, from any amplitude between 1e-35 and 1e37.

    A window of zeros stays zeros, and one with a NaN or infinite sample gives NaN.
    """
    windows = jnp.asarray(samples)
    if is_export_mode() or not get_policy().is_sequential:
        windows = _scale_planes(windows, _find_peak(windows), jnp.divide)
        return _scale_planes(windows, lax.rsqrt(_compute_power(windows) + _POWER_FLOOR))

    def compute_gain_from_peak() -> Array:
        peak = _find_peak(windows)
        scaled = _scale_planes(windows, peak, jnp.divide)
        return lax.rsqrt(_compute_power(scaled) + _POWER_FLOOR) / peak

    # On a CPU a branch is cheaper than the search for the peak, which ordinary levels do not need.
    power = _compute_power(windows)
    is_ordinary = ((power > _MIN_DIRECT_POWER) & (power < _MAX_DIRECT_POWER)).all()
    gain = lax.cond(is_ordinary, lambda: lax.rsqrt(power), compute_gain_from_peak)
    return _scale_planes(windows, gain)


def _scale_planes(windows: Array, factor: Array, operation: Callable = jnp.multiply) -> Array:
    return map_real_imag(lambda plane: operation(plane, factor), windows)


def _compute_power(windows: Inexact[Array, "batch window"]) -> Float[Array, "batch 1"]:
    return abs_squared(windows).mean(1, keepdims=True)


def _find_peak(windows: Inexact[Array, "batch window"]) -> Float[Array, "batch 1"]:
    magnitude = functools.reduce(jnp.maximum, map(abs, split_planes(windows)))
    return magnitude.max(1, keepdims=True) + _PEAK_FLOOR
