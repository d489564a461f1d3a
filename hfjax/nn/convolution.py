"""2-D convolution of feature maps laid out as (channels, height, width, batch).

The backend policy selects the implementation. Padding is symmetric and, unless stated, the
smallest that gives ceil(size / stride) outputs.
"""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hfjax.backend.dispatch import get_policy
from hfjax.core.arithmetic import ceil_div
from hfjax.nn.composite import composite_op
from hfjax.nn.im2col import Axis, convolve_by_gather, gather_patches
from hfjax.nn.matmul import multiply_matrices
from hfjax.nn.winograd import convolve_by_winograd, is_winograd_suitable

Pair = tuple[int, int]
# Each tap is one operation to compile, so a filter bank's long frames are gathered.
_MAX_SLICED_TAPS = 64


def compute_output_size(size: Pair, stride: Pair) -> Pair:
    """Return the (height, width) that a convolution with the default padding gives."""
    return ceil_div(size[0], stride[0]), ceil_div(size[1], stride[1])


def compute_padding(size: Pair, kernel: Pair, stride: Pair) -> Pair:
    """Return the default count of zeros before each spatial axis."""
    height, width = (
        max((ceil_div(length, step) - 1) * step + tap_count - length + 1, 0) // 2
        for length, tap_count, step in zip(size, kernel, stride, strict=True)
    )
    return height, width


def _describe_axes(x: Array, kernel: Pair, stride: Pair, pad: Pair | None = None) -> list[Axis]:
    size = x.shape[1], x.shape[2]
    if pad:
        counts = [(size[i] + 2 * pad[i] - kernel[i]) // stride[i] + 1 for i in range(2)]
    else:
        pad = compute_padding(size, kernel, stride)
        counts = list(compute_output_size(size, stride))
    return list(map(Axis, size, kernel, stride, pad, counts))


def _slice_patches(x: Array, axes: list[Axis]) -> Array:
    rows, columns = axes
    padded = lax.pad(x, 0.0, [(0, 0, 0), (*rows.padding, 0), (*columns.padding, 0), (0, 0, 0)])
    taps = [
        padded[:, i :: rows.stride, j :: columns.stride][
            :, : rows.output_count, : columns.output_count
        ]
        for i in range(rows.kernel)
        for j in range(columns.kernel)
    ]
    return jnp.stack(taps, 1).reshape(len(x) * len(taps), -1)


@composite_op
def extract_patches(
    x: Float[Array, "c h w b"], kernel: Pair, stride: Pair
) -> Float[Array, "taps n"]:
    """im2col: a row for each (channel, kernel tap), and a column for each (position, example)."""
    return extract_padded_patches(x, kernel, stride, None).reshape(len(x) * math.prod(kernel), -1)


def extract_padded_patches(
    x: Float[Array, "c h w b"], kernel: Pair, stride: Pair, pad: Pair | None
) -> Float[Array, "taps oh ow b"]:
    """`extract_patches`, with `pad` as in `convolve_2d`. An exporter does not recognise it."""
    axes = _describe_axes(x, kernel, stride, pad)
    if get_policy().convolution != "gather" and math.prod(kernel) <= _MAX_SLICED_TAPS:
        patches = _slice_patches(x, axes)
    else:
        patches = gather_patches(x, *axes)
    return patches.reshape(len(patches), axes[0].output_count, axes[1].output_count, -1)


@composite_op
def convolve_2d(
    x: Float[Array, "c h w b"],
    weights: Float[Array, "out c kh kw"],
    stride: Pair,
    pad: Pair | None = None,
) -> Float[Array, "out oh ow b"]:
    """Cross-correlate `x` with `weights`. `pad` is the count of zeros at both ends of each axis."""
    axes = _describe_axes(x, (weights.shape[2], weights.shape[3]), stride, pad)
    if get_policy().convolution == "native":
        padding = [axis.padding for axis in axes]
        return lax.conv_general_dilated(
            x, weights, stride, padding, dimension_numbers=("CHWN", "OIHW", "CHWN")
        )
    if get_policy().convolution == "slices":
        y = multiply_matrices(weights.reshape(len(weights), -1), _slice_patches(x, axes))
        return y.reshape(len(weights), axes[0].output_count, axes[1].output_count, -1)
    if is_winograd_suitable(x, weights, *axes):
        return convolve_by_winograd(x, weights, axes[1])
    return convolve_by_gather(x, weights, *axes)
