"""Convolution as row gathers and one matrix product.

With the batch last, every gather copies contiguous rows and every reduction runs along memory.
Under `vmap` this stays a matrix product, where `lax.conv` becomes a grouped convolution.
"""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hfjax.backend.dispatch import block_fusion
from hfjax.nn.matmul import multiply_matrices

_PADDING_INDEX = -1
# An estimate for a CPU: copying a value costs about this many multiply-adds.
_MULTIPLY_ADDS_PER_COPY = 8


class Axis(NamedTuple):
    """One spatial axis of a convolution. `pad` is the count of zeros before the input."""

    size: int
    kernel: int
    stride: int
    pad: int
    output_count: int

    @property
    def padding(self) -> tuple[int, int]:
        """The zeros before and after the input. A negative count crops it."""
        span = (self.output_count - 1) * self.stride + self.kernel
        return self.pad, span - self.size - self.pad


class _Decomposition(NamedTuple):
    """One axis of a kernel, as parts that each multiply the same gathered taps."""

    taps: Int[np.ndarray, "taps columns"]
    """The input indices gathered into each column."""
    parts: Int[np.ndarray, "parts outputs"]
    """The column from which each output takes each part's product."""


def _enumerate_decompositions(axis: Axis) -> list[_Decomposition]:
    """Gather the full kernel for each output; or, to copy the input only once, gather cells one
    stride long, multiply each by every part of the kernel, and add the shifted results."""
    size, kernel, stride, pad, output_count = axis
    outputs = np.arange(output_count)
    direct = _Decomposition(np.arange(kernel)[:, None] + outputs * stride - pad, outputs[None])
    if kernel % stride or kernel == stride:
        return [direct]
    cells = np.arange(stride)[:, None] + np.arange(-(pad % stride), size, stride)
    parts = np.arange(kernel // stride)[:, None] + outputs - pad // stride
    return [direct, _Decomposition(cells, parts)]


def _combine_indices(
    rows: np.ndarray, columns: np.ndarray, height: int, width: int
) -> Int[np.ndarray, "taps positions"]:
    """Flat indices for every pairing of the (tap, position) tables of the two axes."""
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    flat = np.where(is_inside, rows * width + columns, _PADDING_INDEX)
    return flat.reshape(flat.shape[0] * flat.shape[1], -1)


def _sum_rows(x: Float[Array, "c rows b"], table: Int[np.ndarray, "terms new"]) -> Array:
    channel_count, row_count, batch_size = x.shape

    def take_rows(indices: np.ndarray) -> Array:
        # A gather along the second axis would be followed by a transposing copy.
        flat_indices = row_count * jnp.arange(channel_count)[:, None] + np.maximum(indices, 0)
        rows = jnp.take(x.reshape(-1, batch_size), flat_indices.ravel(), axis=0, mode="clip")
        if (indices >= 0).all():
            return rows
        # A CPU multiplies by a mask faster than it selects by one.
        return rows * jnp.tile(np.float32(indices >= 0), channel_count)[:, None]

    # Fused with the reshape that follows, the copy would compute an index for every value.
    total = block_fusion(sum(map(take_rows, table[1:]), take_rows(table[0])))
    return total.reshape(channel_count, -1, batch_size)


def _gather_rows(x: Float[Array, "c rows b"], table: Int[np.ndarray, "terms new"]) -> Array:
    """Sum the rows that each column of `table` lists. The gradient is a gather, not a scatter."""
    if np.array_equal(table, [np.arange(x.shape[1])]):
        return x
    term, output = np.nonzero(table != _PADDING_INDEX)
    order = np.argsort(table[term, output], kind="stable")
    row = table[term, output][order]
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    transposed = np.full((rank.max() + 1, x.shape[1]), _PADDING_INDEX)
    transposed[rank, row] = output[order]

    gather = jax.custom_vjp(lambda x: _sum_rows(x, table))
    gather.defvjp(
        lambda x: (gather(x), None), lambda _, cotangent: (_sum_rows(cotangent, transposed),)
    )
    return gather(x)


def _gather_columns(
    x: Float[Array, "c h w b"], rows: _Decomposition, columns: _Decomposition
) -> Float[Array, "taps n"]:
    channel_count, height, width, batch_size = x.shape
    table = _combine_indices(rows.taps, columns.taps, height, width)
    gathered = _gather_rows(x.reshape(channel_count, -1, batch_size), table.reshape(1, -1))
    return gathered.reshape(channel_count * len(table), -1)


def gather_patches(x: Float[Array, "c h w b"], *axes: Axis) -> Float[Array, "taps n"]:
    """Return the im2col matrix of `x` for the two `axes`."""
    return _gather_columns(x, *(_enumerate_decompositions(axis)[0] for axis in axes))


def convolve_by_gather(
    x: Float[Array, "c h w b"], weights: Float[Array, "out c kh kw"], *axes: Axis
) -> Float[Array, "out oh ow b"]:
    """Cross-correlate `x` with `weights`, using the cheapest decomposition of the two `axes`."""
    feature_count, channel_count, *_ = weights.shape
    batch_size = x.shape[3]

    def estimate_cost(pair: tuple[_Decomposition, ...]) -> int:
        tap_count, column_count = np.prod([axis.taps.shape for axis in pair], axis=0)
        part_count = math.prod(len(axis.parts) for axis in pair)
        copy_count = channel_count * tap_count
        if part_count > 1:
            copy_count += feature_count * part_count
        multiply_adds = channel_count * tap_count * feature_count * part_count
        return int(column_count * (multiply_adds + _MULTIPLY_ADDS_PER_COPY * copy_count))

    rows, columns = min(itertools.product(*map(_enumerate_decompositions, axes)), key=estimate_cost)
    patches = _gather_columns(x, rows, columns)
    parts = weights.reshape(
        feature_count, channel_count, len(rows.parts), -1, len(columns.parts), len(columns.taps)
    )
    parts = parts.transpose(0, 2, 4, 1, 3, 5).reshape(-1, len(patches))
    products = multiply_matrices(parts, patches)

    cell_counts = rows.taps.shape[1], columns.taps.shape[1]
    table = _combine_indices(rows.parts, columns.parts, *cell_counts)
    part_offsets = np.arange(len(table))[:, None] * math.prod(cell_counts)
    table = np.where(table == _PADDING_INDEX, _PADDING_INDEX, table + part_offsets)
    y = _gather_rows(products.reshape(feature_count, -1, batch_size), table)
    return y.reshape(feature_count, rows.parts.shape[1], columns.parts.shape[1], batch_size)
