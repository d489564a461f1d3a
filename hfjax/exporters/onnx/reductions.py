"""Primitives that combine values along an axis."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hfjax.exporters.onnx.elementwise import emit_cast, emit_division, emit_elementwise
from hfjax.exporters.onnx.graph import (
    Node,
    Tensor,
    UnsupportedOperationError,
    Value,
    emit_node,
    get_producer,
    to_int64,
)
from hfjax.exporters.onnx.linear_ops import try_product_as_matmul
from hfjax.exporters.onnx.shape_ops import defer_transpose, emit_pad, emit_transpose


def _remove_axes(shape: Sequence[int], axes: Sequence[int]) -> list[int]:
    return [size for axis, size in enumerate(shape) if axis not in axes]


def emit_reduction(op: str, x: Any, *, axes: Sequence[int], **_: Any) -> Value:
    """Apply the ONNX reduction `op` over `axes`."""
    shape = _remove_axes(x.shape, axes)
    if math.prod(shape) == x.size:
        return x.reshape(shape)
    if x.dtype == bool:
        return emit_cast(emit_reduction(op, emit_cast(x, np.int32), axes=axes), bool)
    if stored_axes := x.find_stored_axes(axes):
        x, axes = x.reshape(x.stored_shape), stored_axes
        factors = get_producer(x, "Mul") if op == "ReduceSum" else None
        if factors and (product := try_product_as_matmul(*factors.inputs, summed=axes)) is not None:
            return product.reshape(shape)
    reduced_shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return emit_node(op, [x, to_int64(axes)], reduced_shape).reshape(shape)


def _emit_quotient(numerator: Any, denominator: Any) -> Value:
    """Divide, recognising a softmax, which ONNX Runtime runs fastest along the last axis."""
    power, total = get_producer(numerator, "Exp"), get_producer(denominator, "ReduceSum")
    shifted = power and get_producer(power.inputs[0], "Sub")
    peak = shifted and get_producer(shifted.inputs[1], "ReduceMax")
    if not (power and total and shifted and peak and numerator.ndim == denominator.ndim):
        return emit_division(numerator, denominator)
    x, axes = shifted.inputs[0], np.asarray(total.inputs[1]).tolist()
    broadcast_axes = numerator.find_stored_axes(
        [a for a in range(numerator.ndim) if denominator.shape[a] < numerator.shape[a]]
    )
    if not (
        get_producer(total.inputs[0], "Exp") is power
        and peak.inputs[0] == x
        and power.shapes == [x.shape] == [total.inputs[0].shape]
        and peak.shapes == total.shapes == [shifted.inputs[1].shape]
        and broadcast_axes == axes
    ):
        return emit_division(numerator, denominator)
    order = [axis for axis in range(x.ndim) if axis not in axes] + axes
    moved = emit_transpose(x, order)
    rows = moved.reshape([denominator.size, -1])
    weights = emit_node("Softmax", [rows], rows.shape).reshape(moved.shape)
    return emit_transpose(weights, np.argsort(order).tolist()).reshape(numerator.shape)


def _emit_arg_reduction(op: str, x: Value, *, axes: Sequence[int], index_dtype: Any) -> Value:
    x = emit_cast(x, np.int32) if x.dtype == bool else x
    indices = emit_node(op, [x], _remove_axes(x.shape, axes), np.int64, axis=axes[0], keepdims=0)
    return emit_cast(indices, index_dtype)


def _emit_cumulative_sum(x: Value, *, axis: int, reverse: bool) -> Value:
    return emit_node("CumSum", [x, to_int64(axis)], x.shape, reverse=int(reverse))


def _emit_top_k(
    x: Value, *, k: int, axis: int = -1, is_descending: bool = True, **_: Any
) -> list[Value]:
    shape = list(x.shape)
    shape[axis] = k
    options = {"axis": axis, "largest": int(is_descending)}
    node = Node("TopK", [x, to_int64([k])], [tuple(shape)] * 2, options)
    indices = Tensor(node, 1, tuple(shape), np.dtype(np.int64))
    return [Tensor(node, 0, tuple(shape), x.dtype), emit_cast(indices, np.int32)]


def _emit_sort(key: Value, *others: Value, dimension: int, num_keys: int, **_: Any) -> list[Value]:
    if num_keys > 1:
        raise UnsupportedOperationError("a sort by several keys")
    ordered, indices = _emit_top_k(key, k=key.shape[dimension], axis=dimension, is_descending=False)
    return [
        ordered,
        *(emit_node("GatherElements", [x, indices], x.shape, axis=dimension) for x in others),
    ]


def _emit_pool(op: str, fill: float, x: Value, **params: Any) -> Value:
    window, strides = params["window_dimensions"], params["window_strides"]
    if max(params["window_dilation"]) > 1:
        raise UnsupportedOperationError("pooling with a dilated window")
    borders = zip(params["padding"], params["base_dilation"], strict=True)
    config = [(*pair, dilation - 1) for pair, dilation in borders]
    pooled = [axis for axis in range(x.ndim) if window[axis] > 1 or strides[axis] > 1]
    order = [axis for axis in range(x.ndim) if axis not in pooled] + pooled
    # Padding comes second, so that this transposition can cancel a convolution's.
    padding = [config[axis] for axis in order]
    x = emit_pad(emit_transpose(x, order), np.array(fill, x.dtype), padding_config=padding)
    if not pooled:
        return x
    sizes = [(x.shape[i] - window[axis]) // strides[axis] + 1 for i, axis in enumerate(order)]
    planes = x.reshape([1, -1, *x.shape[-len(pooled) :]])
    y = emit_node(
        op,
        [planes],
        (*planes.shape[:2], *sizes[-len(pooled) :]),
        kernel_shape=[window[axis] for axis in pooled],
        strides=[strides[axis] for axis in pooled],
    )
    return defer_transpose(y.reshape(sizes), np.argsort(order).tolist())


def _emit_sum_pool(x: Value, **params: Any) -> Value:
    count = np.array(math.prod(params["window_dimensions"]), x.dtype)
    return emit_elementwise("Mul", _emit_pool("AveragePool", 0, x, **params), count)


def _emit_min_pool(x: Value, **params: Any) -> Value:
    return emit_elementwise(
        "Neg", _emit_pool("MaxPool", -np.inf, emit_elementwise("Neg", x), **params)
    )


_REDUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min", "prod": "Prod", "or": "Max", "and": "Min"}
RULES: dict[str, Callable[..., Any]] = {
    **{
        f"reduce_{n}": functools.partial(emit_reduction, f"Reduce{op}")
        for n, op in _REDUCTIONS.items()
    },
    "argmax": functools.partial(_emit_arg_reduction, "ArgMax"),
    "argmin": functools.partial(_emit_arg_reduction, "ArgMin"),
    "cumsum": _emit_cumulative_sum,
    "div": _emit_quotient,
    "reduce_window_max": functools.partial(_emit_pool, "MaxPool", -np.inf),
    "reduce_window_min": _emit_min_pool,
    "reduce_window_sum": _emit_sum_pool,
    "sort": _emit_sort,
    "top_k": _emit_top_k,
}
