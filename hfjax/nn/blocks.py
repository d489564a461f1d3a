"""The convolutional block, over (channels, rows, time, batch)."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from hfjax.nn.activations import relu
from hfjax.nn.composite import is_export_mode
from hfjax.nn.convolution import (
    Pair,
    compute_padding,
    convolve_2d,
    extract_padded_patches,
)
from hfjax.nn.initialisers import draw_glorot_weights, draw_uniform_weights
from hfjax.nn.matmul import correlate_rows, multiply_matrices
from hfjax.nn.normalisation import BatchNorm

_MAX_FOLDED_ROWS = 4


class _Patches(NamedTuple):
    """An im2col matrix, its first and second moments, and the size of the output."""

    columns: Float[Array, "taps n"]
    mean: Float[Array, " taps"]
    gram: Float[Array, "taps taps"]
    size: Pair


class ConvBlock(nnx.Module):
    """relu(norm(conv(x) + bias) + shortcut(x)), in which all but the convolution is optional.

    Args:
        inputs: Input channels.
        outputs: Output channels.
        kernel: Taps along (rows, time).
        rngs: Source of the initial weights.
        stride: Step along (rows, time).
        padding: Zeros at each end of each axis. By default, the fewest that give
            ceil(size / stride) outputs.
        bias: Whether to add a bias. Such a block starts from Glorot's weights, as in Keras.
        norm: Whether to apply batch norm.
        residual: Whether to add a strided 1 x 1 convolution of the input. It needs the default
            `padding`.
        linear: Whether to leave out the ReLU.
        patch: The largest kernel among the blocks that read this input, so that `apply_blocks`
            gives them one copy of its patches. It needs the default `padding`.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Pair,
        rngs: nnx.Rngs,
        *,
        stride: Pair = (1, 1),
        padding: Pair | None = None,
        bias: bool = True,
        norm: bool = False,
        residual: bool = False,
        linear: bool = False,
        patch: Pair | None = None,
    ) -> None:
        self.stride, self.padding, self.patch = stride, padding, patch or kernel
        self.linear = linear
        draw_weights = draw_glorot_weights if bias else draw_uniform_weights
        self.weight = draw_weights(rngs, (outputs, inputs, *kernel))
        self.shortcut = draw_weights(rngs, (outputs, inputs, 1, 1)) if residual else None
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None
        self.norm = BatchNorm(outputs) if norm else None

    def __call__(self, x: Float[Array, "c rows time b"]) -> Float[Array, "out new_rows new_time b"]:
        return apply_blocks([self], x)[0]

    def _apply(self, x: Array, get_patches: Callable[[Pair, Pair, Pair | None], _Patches]) -> Array:
        outputs = self.weight.shape[0]
        # Blocks with a bias read learnt maps as a rule, so the patches' moments need a gradient.
        max_folded_taps = 2 * outputs if self.bias is None else outputs // 4
        has_few_taps = len(x) * math.prod(self.patch) <= max_folded_taps
        # An exporter needs the convolutions as such, and does its own folding.
        if has_few_taps and self.norm is not None and not is_export_mode():
            patches = get_patches(self.patch, self.stride, self.padding)
            flat = self._run_as_one_matmul(patches, (x.shape[1], x.shape[2]))
            size = patches.size
        else:
            y = _convolve_folding_rows(x, self.weight[...], self.stride, self.padding)
            size = y.shape[1], y.shape[2]
            flat = self._apply_bias_and_norm(y.reshape(outputs, -1))
            if self.shortcut is not None:
                flat += convolve_2d(x, self.shortcut[...], self.stride).reshape(outputs, -1)
        return (flat if self.linear else relu(flat)).reshape(outputs, *size, x.shape[-1])

    def _apply_bias_and_norm(self, x: Float[Array, "out n"]) -> Float[Array, "out n"]:
        if self.norm is None:
            return x if self.bias is None else x + self.bias[...][:, None]
        scale, shift = self._compute_affine(x.mean(1), (x * x).mean(1))
        return x * scale + shift

    def _compute_affine(self, mean: Array, mean_square: Array) -> tuple[Array, Array]:
        """The bias and the norm as one scale and shift, from the moments before the bias."""
        assert self.norm is not None
        if self.bias is None:
            return self.norm.compute_affine(mean, mean_square)
        bias = self.bias[...]
        scale, shift = self.norm.compute_affine(mean + bias, mean_square + bias * (2 * mean + bias))
        return scale, bias[:, None] * scale + shift

    def _run_as_one_matmul(self, patches: _Patches, size: Pair) -> Float[Array, "out n"]:
        """With few taps the output is the largest array, so write it once: take its moments
        from those of the patches, and fold the norm and the shortcut into the weights."""

        def pad_to_patch(weight: Array) -> Array:
            kernel = weight.shape[2], weight.shape[3]
            before = np.array(compute_padding(size, self.patch, self.stride))
            before -= compute_padding(size, kernel, self.stride)
            borders = zip(before, self.patch - before - kernel, strict=True)
            return jnp.pad(weight, [(0, 0), (0, 0), *borders]).reshape(len(weight), -1)

        weight = pad_to_patch(self.weight[...])
        mean, mean_square = weight @ patches.mean, (weight @ patches.gram * weight).sum(1)
        scale, shift = self._compute_affine(mean, mean_square)
        shortcut = 0 if self.shortcut is None else pad_to_patch(self.shortcut[...])
        return multiply_matrices(weight * scale + shortcut, patches.columns) + shift


def apply_blocks(
    blocks: Iterable[ConvBlock], x: Float[Array, "c rows time b"]
) -> list[Float[Array, "_out _rows _time b"]]:
    """Return each block's output for `x`. Blocks with the same `patch` share its patches."""

    @functools.cache
    def get_patches(kernel: Pair, stride: Pair, padding: Pair | None) -> _Patches:
        patches = extract_padded_patches(x, kernel, stride, padding)
        columns = patches.reshape(len(patches), -1)
        gram = correlate_rows(columns, columns) / columns.shape[1]
        return _Patches(columns, columns.mean(1), gram, (patches.shape[1], patches.shape[2]))

    return [block._apply(x, get_patches) for block in blocks]


def _convolve_folding_rows(
    x: Float[Array, "c rows time b"],
    weight: Float[Array, "out c kernel_rows kernel_time"],
    stride: Pair,
    padding: Pair | None,
) -> Float[Array, "out new_rows new_time b"]:
    """`convolve_2d`. A few rows are cheaper as channels: none is gathered, and no padding is
    multiplied."""
    rows, length = x.shape[1:3]
    outputs, _, kernel_rows, kernel_length = weight.shape
    if kernel_rows == 1 or stride[0] > 1 or rows > _MAX_FOLDED_ROWS:
        return convolve_2d(x, weight, stride, padding)
    top = (padding or compute_padding((rows, length), (kernel_rows, kernel_length), stride))[0]
    output_rows = rows + 2 * top - kernel_rows + 1 if padding else rows
    tap = np.arange(rows) - np.arange(output_rows)[:, None] + top
    tap_mask = np.float32(tap[..., None] == np.arange(kernel_rows))
    banded = jnp.einsum("ockt,rik->orcit", weight, tap_mask)
    banded = banded.reshape(outputs * output_rows, -1, 1, kernel_length)
    time_padding = padding and (0, padding[1])
    y = convolve_2d(x.reshape(-1, 1, *x.shape[2:]), banded, stride, time_padding)
    return y.reshape(outputs, output_rows, *y.shape[2:])
