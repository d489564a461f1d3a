"""Convolution with a 1 x 3 kernel in half the multiplications, by the Toom-Cook algorithm.

The kernel and each cell of four inputs are polynomials. Both are evaluated at six points, a matrix
product over the channels multiplies them at each point, and the interpolated products of adjacent
cells are overlapped and added. This is the transpose of Winograd's F(4, 3).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from hfjax.backend.dispatch import block_fusion
from hfjax.core.arithmetic import ceil_div
from hfjax.nn.im2col import Axis
from hfjax.nn.matmul import is_bfloat16_requested, multiply_matrices

_KERNEL_LENGTH, _CELL_LENGTH = 3, 4
_POINT_COUNT = _KERNEL_LENGTH + _CELL_LENGTH - 1
# The last point is infinity. Points near 1 in magnitude keep the rounding error low.
_FINITE_POINTS = 0, 2 / 3, -2 / 3, 3 / 2, -3 / 2
# The transforms are vectorised over the batch, and their cost is linear in the channels.
_MIN_CHANNELS, _MIN_WIDTH, _MIN_BATCH_SIZE = 48, 16, 16

type _Transform = dict[int, Float[np.ndarray, "points cell"]]
"""For each offset, the coefficients between the points of cell `n` and the values of cell
`n + offset`."""


def _make_evaluation_matrix(length: int) -> Float[np.ndarray, "points length"]:
    return np.vstack([np.vander(_FINITE_POINTS, length, increasing=True), np.eye(length)[-1]])


def _make_interpolation(pad: int) -> _Transform:
    """Return the transform from products to outputs, for `pad` zeros before the input."""
    inverse = np.linalg.inv(_make_evaluation_matrix(_POINT_COUNT)).round(12)
    before = _CELL_LENGTH - (_KERNEL_LENGTH - 1 - pad)
    rows = np.pad(inverse, ((before, 3 * _CELL_LENGTH - _POINT_COUNT - before), (0, 0)))
    return {offset: block.T for offset, block in enumerate(np.split(rows, 3), -1)}


def _slice_with_zeros(
    x: Float[Array, "c n b"], first: int, count: int
) -> Float[Array, "c count b"]:
    """Return `count` elements of axis 1 from index `first`, with zeros outside `x`."""
    return lax.pad(x, 0.0, [(0, 0, 0), (-first, first + count - x.shape[1], 0), (0, 0, 0)])


def _transform_to_points(
    x: Float[Array, "c cells cell b"], transform: _Transform, cell_count: int
) -> Float[Array, "points c new_cells b"]:
    terms = [
        column.astype(np.float32)[:, None, None, None]
        * _slice_with_zeros(x[:, :, index], offset, cell_count)
        for offset, matrix in transform.items()
        for index, column in enumerate(matrix.T)
        if column.any()
    ]
    return block_fusion(sum(terms[1:], terms[0]))


def _transform_from_points(
    x: Float[Array, "points c cells b"], transform: _Transform, cell_count: int
) -> Float[Array, "c new_cells cell b"]:
    terms = [
        row.astype(np.float32)[:, None]
        * _slice_with_zeros(x[index], -offset, cell_count)[:, :, None]
        for offset, matrix in transform.items()
        for index, row in enumerate(matrix)
        if row.any()
    ]
    return block_fusion(sum(terms[1:], terms[0]))


def _apply_linear_map(
    function: Callable[[Array], Array], transpose: Callable[[Array], Array], x: Array
) -> Array:
    """Automatic transposition would give a reduction and a padding for every term."""
    mapped = jax.custom_vjp(function)
    mapped.defvjp(lambda x: (function(x), None), lambda _, cotangent: (transpose(cotangent),))
    return mapped(x)


def is_winograd_suitable(x: Array, weights: Array, rows: Axis, columns: Axis) -> bool:
    """Whether `convolve_by_winograd` applies, and saves more than its transforms cost."""
    return (
        (rows.kernel, rows.stride, rows.pad) == (1, 1, 0)
        and (columns.kernel, columns.stride) == (_KERNEL_LENGTH, 1)
        and columns.pad < _KERNEL_LENGTH
        and min(weights.shape[:2]) >= _MIN_CHANNELS
        and columns.size >= _MIN_WIDTH
        and x.shape[3] >= _MIN_BATCH_SIZE
        # Interpolation would amplify bfloat16's rounding error.
        and not is_bfloat16_requested()
    )


def convolve_by_winograd(
    x: Float[Array, "c h w b"], weights: Float[Array, "out c 1 3"], columns: Axis
) -> Float[Array, "out h ow b"]:
    """Cross-correlate each row of `x` with `weights`, along the axis `columns`."""
    channel_count, height, width, batch_size = x.shape
    cell_count, output_cell_count = (
        ceil_div(length, _CELL_LENGTH) for length in (width, columns.output_count)
    )
    evaluation = {0: _make_evaluation_matrix(_CELL_LENGTH)}
    interpolation = _make_interpolation(columns.pad)

    padded = _slice_with_zeros(x.reshape(-1, width, batch_size), 0, cell_count * _CELL_LENGTH)
    values = _apply_linear_map(
        lambda x: _transform_to_points(x, evaluation, cell_count),
        lambda x: _transform_from_points(x, evaluation, cell_count),
        block_fusion(padded).reshape(-1, cell_count, _CELL_LENGTH, batch_size),
    )
    # A correlation is a polynomial product with the taps reversed.
    tap_evaluation = np.float32(_make_evaluation_matrix(_KERNEL_LENGTH)[:, ::-1])
    products = jax.vmap(multiply_matrices)(
        jnp.einsum("pk,ock->poc", tap_evaluation, weights[:, :, 0]),
        values.reshape(_POINT_COUNT, channel_count, -1),
    )
    y = _apply_linear_map(
        lambda x: _transform_from_points(x, interpolation, output_cell_count),
        lambda x: _transform_to_points(x, interpolation, cell_count),
        products.reshape(_POINT_COUNT, -1, cell_count, batch_size),
    )
    return y.reshape(len(weights), height, -1, batch_size)[:, :, : columns.output_count]
