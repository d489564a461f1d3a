"""Framing and overlap-add for short-time Fourier transforms."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from hfjax.backend.dispatch import block_fusion
from hfjax.dsp.split_complex import map_real_imag


def make_sine_window(size: int) -> Float[np.ndarray, " {size}"]:
    """Return the sine window, whose square is a Hann window and sums to 1 at 50% overlap."""
    return np.sin(np.pi * (np.arange(size, dtype=np.float32) + 0.5) / size)


def frame_signal(signal: Inexact[Array, " n"], hop: int) -> Inexact[Array, "frames size"]:
    """Return sine-windowed frames of `2 * hop` samples. `hop` must divide `len(signal)`."""

    def frame_part(x: Array) -> Array:
        hops = block_fusion(x).reshape(-1, hop)
        return block_fusion(
            jnp.concatenate([hops[:-1], hops[1:]], axis=1) * make_sine_window(2 * hop)
        )

    return map_real_imag(frame_part, signal)


def overlap_add(frames: Inexact[Array, "frames size"]) -> Inexact[Array, " n"]:
    """Invert `frame_signal`, except for the first and the last hop."""

    def add_part(x: Array) -> Array:
        rising, falling = jnp.split(x * make_sine_window(x.shape[1]), 2, axis=1)
        return block_fusion(falling[:-1] + rising[1:]).ravel()

    return map_real_imag(add_part, frames)
