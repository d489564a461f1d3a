"""Moving arrays into and within the batch-last layout.

Feature maps are (channels, rows, time, batch). Each copy here is completed before anything reads
it, since a CPU cannot vectorise a transposition that XLA has fused into its consumer.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Inexact

from hfjax.backend.dispatch import block_fusion, get_policy
from hfjax.core.arithmetic import floor_power_of_two
from hfjax.nn.composite import is_export_mode
from hfjax.nn.convolution import Pair


def split_planes(samples: Inexact[Array, "*n"]) -> list[Float[Array, "*n"]]:
    """Return audio as one real array, or IQ as two."""
    return [samples.real, samples.imag] if jnp.iscomplexobj(samples) else [samples]


def _stack_batch_last(samples: Inexact[Array, "b n"]) -> Float[Array, "planes n b"]:
    return jnp.stack(split_planes(samples)).swapaxes(1, 2)


def to_frame(samples: Inexact[Array, "b n"]) -> Float[Array, "1 planes n b"]:
    """Return windows as one channel, with one row of audio or a row each of I and Q."""
    return block_fusion(_stack_batch_last(samples))[None]


def to_channels(samples: Inexact[Array, "b n"]) -> Float[Array, "planes 1 n b"]:
    """Return windows as one row, with one channel of audio or a channel each of I and Q."""
    return to_frame(samples).swapaxes(0, 1)


def fold_into_image(
    samples: Inexact[Array, "b n"], size: Pair
) -> Float[Array, "planes rows columns b"]:
    """Fill an image of `size` (rows, columns) along its rows, and pad the last with zeros."""
    planes = _stack_batch_last(samples)
    padding = math.prod(size) - planes.shape[1]
    padded = jnp.pad(planes, ((0, 0), (0, padding), (0, 0)))
    # XLA gives an array of several axes the layout that defers the transposition to its readers.
    padded = block_fusion(padded if is_export_mode() else padded.ravel())
    return padded.reshape(len(planes), *size, len(samples))


def move_batch_last(x: Float[Array, "b *features"]) -> Float[Array, "*features b"]:
    """Move the first axis to the end."""
    return block_fusion(block_fusion(x).reshape(len(x), -1).T).reshape(*x.shape[1:], len(x))


def swap_leading_axes(x: Float[Array, "first second b"]) -> Float[Array, "second first b"]:
    """Exchange the two axes before the batch."""
    return block_fusion(block_fusion(x).swapaxes(0, 1))


def append_time_reversal(x: Float[Array, "c rows time b"]) -> Float[Array, "c double_rows time b"]:
    """Put a time-reversed copy of the rows below them."""
    return block_fusion(jnp.concatenate([x, jnp.flip(x, 2)], axis=1))


def get_tile_size(window: int) -> int:
    """Return how many windows of `window` samples inference should process at a time."""
    return floor_power_of_two(get_policy().inference_tile_samples // window)


def map_windows[Features](
    compute_features: Callable[[Inexact[Array, "_b n"]], Features], samples: Inexact[Array, "b n"]
) -> Features:
    """Return `compute_features(samples)`, for a function that treats each window alone and
    returns arrays with the batch first.

    A batch that would overflow a CPU's cache is processed one window at a time.
    """
    if not get_policy().is_sequential or len(samples) <= get_tile_size(samples.shape[1]):
        return compute_features(samples)
    return jax.tree.map(lambda x: x[:, 0], lax.map(compute_features, samples[:, None]))
