"""Fourier transforms as matrix products, which ONNX Runtime runs far faster than its own DFT.

A complex array is a real and an imaginary plane, and a real one has only the first. Transforms run
down columns: the products then have long rows, and reordering the bins copies whole rows.
"""

import math
from collections.abc import Sequence

import numpy as np
from jax.lax import FftType
from jaxtyping import Complex, Float, Int

from hfjax.core.arithmetic import ceil_div
from hfjax.exporters.onnx.elementwise import emit_elementwise, is_all
from hfjax.exporters.onnx.graph import UnsupportedOperationError, Value, emit_node
from hfjax.exporters.onnx.linear_ops import emit_matmul
from hfjax.exporters.onnx.shape_ops import emit_concat, emit_pad, emit_transpose, slice_tensor

# Up to this many real inputs, one product is faster than two.
_MAX_ONE_STAGE_INPUTS = 32
_MAX_STAGE_SIZE = 2048
# A transform is folded into a matrix if it is long, or if the batch would not fill a register.
_MAX_COLUMN_SIZE, _MIN_FOLDED_SIZE, _MIN_COLUMN_COUNT = 1024, 256, 8


def _compute_phasors(
    rows: Int[np.ndarray, " m"], columns: Int[np.ndarray, " n"], size: int
) -> Complex[np.ndarray, "m n"]:
    """Return entries of the DFT matrix of `size`, or of its conjugate if `size` is negative."""
    return np.exp(-2j * np.pi * (np.outer(rows, columns) % size) / size)


def _to_real_matrix(
    matrix: Complex[np.ndarray, "rows columns"], plane_count: int
) -> Float[np.ndarray, "rows 2 planes columns"]:
    """Return the real form of `matrix`, which maps `plane_count` planes to two."""
    blocks = np.array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]], np.float32)
    return blocks[:, :plane_count].transpose(2, 0, 1, 3)


def _find_factor(size: int) -> int:
    """Return the largest factor of `size` up to its square root."""
    return max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)


def _take_rows(x: Value, rows: Int[np.ndarray, " *rows"]) -> Value:
    shape = x.shape[0], rows.size, x.shape[2]
    return emit_node("Gather", [x, rows.ravel().astype(np.int32)], shape, axis=1)


def _transform_columns(
    x: Value, bin_count: int, sign: int, gain: float
) -> tuple[Value, Int[np.ndarray, "2 bins"]]:
    """Transform the columns of (batch, planes, size, columns), in one or two Cooley-Tukey stages.

    Returns (batch, rows, columns), and the row of each plane of the first `bin_count` bins.
    """
    batch, plane_count, size, column_count = x.shape
    inner = _find_factor(size) if plane_count * size > _MAX_ONE_STAGE_INPUTS else 1
    radix, bins = size // inner, np.arange(bin_count)
    if radix > _MAX_STAGE_SIZE:
        raise UnsupportedOperationError(f"an FFT whose length has the large prime factor {radix}")
    digits = bins % radix
    # For real input, the first stage's upper digits are the conjugates of its lower ones.
    sources = np.minimum(digits, radix - digits) if plane_count == 1 < inner else digits
    first = gain * _compute_phasors(np.arange(sources.max() + 1), np.arange(radix), sign * radix)
    matrix = _to_real_matrix(first, plane_count).reshape(2 * len(first), -1)
    y = emit_matmul(matrix, x.reshape((batch, plane_count * radix, -1)))
    if inner == 1:
        return y, np.stack([2 * bins, 2 * bins + 1])

    # Each digit has a separate second stage, which includes its twiddle factors.
    second = _to_real_matrix(_compute_phasors(bins, np.arange(inner), sign * size), 2)
    second[sources != digits, :, 1] *= -1
    ranks = np.tril(sources[:, None] == sources, -1).sum(1)
    matrices = np.zeros((len(first), ranks.max() + 1, 2, 2, inner), np.float32)
    matrices[sources, ranks] = second
    y = emit_matmul(
        matrices.reshape(len(first), -1, 2 * inner),
        y.reshape((batch, len(first), 2 * inner, column_count)),
    )
    rows = 2 * (sources * matrices.shape[1] + ranks)
    return y.reshape((batch, -1, column_count)), np.stack([rows, rows + 1])


def _transform_folded(
    planes: Sequence[Value], bin_count: int, sign: int, gain: float
) -> list[Value]:
    """Bailey's four-step transform of planes of (batch, size): fold each row into a matrix,
    transform its columns, multiply by twiddle factors, transpose, and transform again."""
    batch, size = planes[0].shape
    width = _find_factor(size)
    height = size // width
    x = emit_concat(*(plane.reshape((batch, 1, height, width)) for plane in planes), dimension=1)
    digits = np.arange(height)
    sources = np.minimum(digits, height - digits) if len(planes) == 1 else digits
    y, rows = _transform_columns(x, sources.max() + 1, sign, gain)

    twiddles = _compute_phasors(digits, np.arange(width), sign * size).astype(np.complex64)
    cos, sin = twiddles.real, twiddles.imag
    flips = np.where(sources == digits, 1, -1).astype(np.float32)[:, None]
    products = (
        emit_elementwise("Mul", _take_rows(y, order[:, sources]), np.concatenate(factors))
        for order, factors in [(rows, (cos, flips * cos)), (rows[::-1], (-flips * sin, sin))]
    )
    x = emit_elementwise("Add", *products).reshape((batch, 2, height, width))
    y, rows = _transform_columns(
        emit_transpose(x, (0, 1, 3, 2)), ceil_div(bin_count, height), sign, 1
    )
    planes = [_take_rows(y, plane_rows).reshape((batch, -1)) for plane_rows in rows]
    return [slice_tensor(plane, slice(None), slice(bin_count)) for plane in planes]


def _transform_last_axis(planes: Sequence[Value], bin_count: int, is_inverse: bool) -> list[Value]:
    """Return both planes of the first `bin_count` bins."""
    *lead, size = planes[0].shape
    sign, gain = (-1, 1 / size) if is_inverse else (1, 1)
    planes = [plane.reshape((-1, size)) for plane in planes]
    batch = planes[0].shape[0]
    fits_columns = size <= _MAX_COLUMN_SIZE and batch >= _MIN_COLUMN_COUNT
    if fits_columns or size < _MIN_FOLDED_SIZE or _find_factor(size) == 1:
        x = emit_concat(*(emit_transpose(plane, (1, 0)) for plane in planes), dimension=0)
        y, rows = _transform_columns(x.reshape((1, -1, size, batch)), bin_count, sign, gain)
        planes = [emit_transpose(_take_rows(y, plane_rows), (0, 2, 1)) for plane_rows in rows]
    else:
        planes = _transform_folded(planes, bin_count, sign, gain)
    return [plane.reshape((*lead, bin_count)) for plane in planes]


def emit_fft(
    real: Value, imag: Value, *, fft_type: FftType, fft_lengths: Sequence[int]
) -> list[Value]:
    """Return the planes of `lax.fft(real + 1j * imag, fft_type, fft_lengths)`.

    Raises `UnsupportedOperationError` if a length has a prime factor above 2048.
    """
    planes = [real] if is_all(imag, 0) else [real, imag]
    is_inverse, size = fft_type in (FftType.IFFT, FftType.IRFFT), fft_lengths[-1]
    for axis in range(real.ndim - len(fft_lengths), real.ndim - 1):
        order = list(range(real.ndim))
        order[axis], order[-1] = order[-1], order[axis]
        swapped = [emit_transpose(plane, order) for plane in planes]
        swapped = _transform_last_axis(swapped, real.shape[axis], is_inverse)
        planes = [emit_transpose(plane, order) for plane in swapped]
    if fft_type == FftType.IRFFT:
        # The missing bins mirror these, and add as much again to the real part.
        weights = np.where(2 * np.arange(real.shape[-1]) % size, 2, 1).astype(np.float32)
        borders = [(0, 0, 0)] * (real.ndim - 1) + [(0, size - len(weights), 0)]
        weighted = (emit_elementwise("Mul", plane, weights) for plane in planes)
        planes = [emit_pad(x, np.zeros((), x.dtype), padding_config=borders) for x in weighted]
    bin_count = size // 2 + 1 if fft_type == FftType.RFFT else size
    return _transform_last_axis(planes, bin_count, is_inverse)
