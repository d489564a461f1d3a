"""Matrix products and convolutions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hfjax.exporters.onnx.elementwise import emit_elementwise
from hfjax.exporters.onnx.graph import (
    Tensor,
    UnsupportedOperationError,
    Value,
    emit_node,
    get_producer,
)
from hfjax.exporters.onnx.shape_ops import defer_transpose, emit_pad, emit_transpose


def _merge_axes(x: Value, *groups: Sequence[int]) -> Value:
    """Transpose and reshape `x` to one axis for each group of axes."""
    moved = emit_transpose(x, [axis for group in groups for axis in group])
    return moved.reshape([math.prod(x.shape[axis] for axis in group) for group in groups])


def _emit_gemm(a: Value, b: Value) -> Tensor:
    shape = a.shape[0], b.shape[1]
    if shape[1] == 1 and shape[0] > 1:
        # A row times a matrix has a fast path, and a constant on the right is packed beforehand.
        return _emit_gemm(emit_transpose(b, (1, 0)), emit_transpose(a, (1, 0))).reshape(shape)
    operands = [a, b]
    flags = {}
    for index, flag in enumerate(["transA", "transB"]):
        x = operands[index]
        if (node := get_producer(x, "Transpose")) and node.shapes[0] == x.shape:
            operands[index], flags[flag] = node.inputs[0], 1
        elif isinstance(x, Tensor) and x.shape[1] == 1 < x.size and x.stored_shape == (1, x.size):
            operands[index], flags[flag] = x.reshape(x.stored_shape), 1
    return emit_node("Gemm", operands, shape, **flags)


def emit_matmul(a: Value, b: Value) -> Value:
    """Return `a @ b`, where `b` has all the leading axes of the result."""
    shape = *b.shape[:-2], a.shape[-2], b.shape[-1]
    if math.prod(b.shape[:-2]) == 1:
        return _emit_gemm(a.reshape(a.shape[-2:]), b.reshape(b.shape[-2:])).reshape(shape)
    return emit_node("MatMul", [a, b], shape)


def emit_dot(a: Value, b: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    """Multiply as `lax.dot_general` does."""
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a_free = [axis for axis in range(a.ndim) if axis not in (*a_summed, *a_batch)]
    b_free = [axis for axis in range(b.ndim) if axis not in (*b_summed, *b_batch)]
    shape = [a.shape[axis] for axis in (*a_batch, *a_free)] + [b.shape[axis] for axis in b_free]
    if not a_batch and isinstance(a, np.ndarray) and b.ndim == 3 and tuple(b_summed) == (1,):
        # MatMul repeats over the leading axis, so `b` need not be transposed.
        y = emit_matmul(_merge_axes(a, a_free, a_summed), b)
        return emit_transpose(y, (1, 0, 2)).reshape(shape)
    a, b = _merge_axes(a, a_batch, a_free, a_summed), _merge_axes(b, b_batch, b_summed, b_free)
    if a.shape[0] == 1 and a.dtype.kind == "f":
        return _emit_gemm(a.reshape(a.shape[1:]), b.reshape(b.shape[1:])).reshape(shape)
    return emit_node("MatMul", [a, b], (*a.shape[:2], b.shape[2])).reshape(shape)


def try_product_as_matmul(a: Value, b: Value, *, summed: Sequence[int]) -> Value | None:
    """Return `(a * b).sum(summed)`, as in attention, if that is one matrix product."""
    rank = max(a.ndim, b.ndim)
    a, b = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (a, b))
    shared = [axis for axis in range(rank) if min(a.shape[axis], b.shape[axis]) > 1]
    if shared != list(summed) or a.shape == b.shape or min(a.size, b.size) == 1:
        return None
    y = emit_dot(a, b, dimension_numbers=((summed, summed), ((), ())))
    free = rank - len(summed)
    return emit_transpose(y, [axis + side for axis in range(free) for side in (0, free)])


def _emit_product(a: Value, b: Value, **_: Any) -> Value:
    is_outer = isinstance(a, Tensor) and isinstance(b, Tensor) and a.dtype.kind == "f"
    product = try_product_as_matmul(a, b, summed=[]) if is_outer else None
    return emit_elementwise("Mul", a, b) if product is None else product


def emit_conv(
    x: Value,
    weights: Value,
    strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    dilations: Sequence[int],
    groups: int = 1,
) -> Value:
    """Convolve (batch, channels, *size) with weights (out, channels / groups, *kernel)."""
    low, high = np.transpose(padding)
    if min(*low, *high) < 0:
        borders = [(0, 0, 0)] * 2 + [(*pair, 0) for pair in padding]
        x, low, high = emit_pad(x, np.zeros((), x.dtype), padding_config=borders), 0 * low, 0 * high
    support = np.multiply(dilations, np.subtract(weights.shape[2:], 1)) + 1
    size = (x.shape[2:] + low + high - support) // strides + 1
    return emit_node(
        "Conv",
        [x, weights],
        (x.shape[0], weights.shape[0], *size.tolist()),
        strides=list(strides),
        pads=[*low.tolist(), *high.tolist()],
        dilations=list(dilations),
        group=groups,
    )


def _emit_general_conv(x: Value, weights: Value, **params: Any) -> Value:
    if params["batch_group_count"] > 1:
        raise UnsupportedOperationError("a convolution with batch groups")
    x_order, weight_order, out_order = params["dimension_numbers"]
    gaps = [(0, 0, dilation - 1) for dilation in (1, 1, *params["lhs_dilation"])]
    y = emit_conv(
        emit_pad(emit_transpose(x, x_order), np.zeros((), x.dtype), padding_config=gaps),
        emit_transpose(weights, weight_order),
        params["window_strides"],
        params["padding"],
        params["rhs_dilation"],
        params["feature_group_count"],
    )
    return defer_transpose(y, np.argsort(out_order).tolist())


RULES: dict[str, Callable[..., Any]] = {
    "dot_general": emit_dot,
    "conv_general_dilated": _emit_general_conv,
    "mul": _emit_product,
}
