"""Primitives that only move values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from hfjax.exporters.onnx.elementwise import emit_cast, emit_clamp, emit_elementwise
from hfjax.exporters.onnx.graph import (
    Node,
    Shape,
    Tensor,
    UnsupportedOperationError,
    Value,
    emit_node,
    get_producer,
    to_int64,
)


def emit_transpose(x: Value, permutation: Sequence[int]) -> Value:
    """Permute the axes of `x`. Those of size 1 are ignored, and those that stay adjacent merge."""
    if not isinstance(x, Tensor):
        return x.transpose(permutation)
    shape = [x.shape[axis] for axis in permutation]
    nontrivial = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
    order = [nontrivial.index(axis) for axis in permutation if axis in nontrivial]
    firsts = [axis for i, axis in enumerate(order) if not i or order[i - 1] != axis - 1]
    if len(firsts) < 2:
        return x.reshape(shape)
    blocks = np.multiply.reduceat([x.shape[axis] for axis in nontrivial], sorted(firsts)).tolist()
    order = [sorted(firsts).index(axis) for axis in firsts]
    if (previous := get_producer(x, "Transpose")) and list(x.stored_shape) == blocks:
        both = [previous.attributes["perm"][axis] for axis in order]
        return emit_transpose(previous.inputs[0], both).reshape(shape)
    moved = emit_node(
        "Transpose", [x.reshape(blocks)], [blocks[axis] for axis in order], perm=order
    )
    return moved.reshape(shape)


def defer_transpose(x: Value, permutation: Sequence[int]) -> Value:
    """`emit_transpose`, placed after the elementwise operators that follow it."""
    result = emit_transpose(x, permutation)
    if node := get_producer(result, "Transpose"):
        node.is_deferred = True
    return result


def emit_expand(x: Value, shape: Sequence[int]) -> Value:
    """Broadcast `x` to `shape`."""
    if not isinstance(x, Tensor):
        return np.broadcast_to(x, shape)
    if x.size == math.prod(shape):
        return x.reshape(shape)
    return emit_node("Expand", [x, to_int64(shape)], shape)


def _emit_broadcast(x: Value, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Value:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return emit_expand(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _emit_reshape(x: Value, *, new_sizes: Any, dimensions: Any, **_: Any) -> Value:
    return (x if dimensions is None else emit_transpose(x, dimensions)).reshape(new_sizes)


def _emit_squeeze(x: Value, *, dimensions: Any) -> Value:
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dimensions])


def slice_tensor(x: Value, *spans: slice) -> Value:
    """Return `x[spans]`."""
    if not isinstance(x, Tensor):
        return x[spans]
    ranges = [range(size)[span] for size, span in zip(x.shape, spans, strict=False)]
    shape = (*map(len, ranges), *x.shape[len(ranges) :])
    axes = [axis for axis, span in enumerate(ranges) if span != range(x.shape[axis])]
    if not axes:
        return x
    # ONNX reads a stop of -1 as the last value, not as one before the first.
    stops = [span.stop if span.stop >= 0 else -(1 << 62) for span in ranges]
    # Slicing the stored shape, where it has the same axes, saves a Reshape.
    matches = [x.find_stored_axes([axis]) or [] for axis in axes]
    if all(len(match) == 1 for match in matches):
        x, node_axes = x.reshape(x.stored_shape), [match[0] for match in matches]
    else:
        node_axes = axes
    node_shape, rows = x.shape, []
    for axis, node_axis in zip(axes, node_axes, strict=True):
        node_shape = _resize_axis(node_shape, node_axis, shape[axis])
        rows.append((ranges[axis].start, stops[axis], node_axis, ranges[axis].step))
    return emit_node("Slice", [x, *to_int64(rows).T], node_shape).reshape(shape)


def _emit_slice(x: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    return slice_tensor(x, *map(slice, start_indices, limit_indices, strides or [1] * x.ndim))


def _emit_reverse(x: Value, *, dimensions: Any) -> Value:
    return slice_tensor(
        x, *(slice(None, None, -1 if a in dimensions else 1) for a in range(x.ndim))
    )


def _resize_axis(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], int(size), *shape[axis + 1 :])


def _align_with_stored_shape(x: Tensor, parts: Sequence[Shape], axis: int) -> tuple[Tensor, int]:
    """Return `x` in its stored shape, if one of its axes cuts `parts` as `axis` does, and that
    axis. Splitting or concatenating there saves a Reshape."""
    stored, outer_size = x.stored_shape, math.prod(x.shape[:axis])
    for stored_axis in reversed(range(len(stored))):
        step = outer_size * math.prod(stored[stored_axis + 1 :])
        is_aligned = not any(math.prod(part) % step for part in parts)
        if math.prod(stored[:stored_axis]) == outer_size and is_aligned:
            return x.reshape(stored), stored_axis
    return x, axis


def emit_split(x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    """Split `x` along `axis` into parts of `sizes`."""
    if not isinstance(x, Tensor):
        return list(np.split(x, np.cumsum(sizes)[:-1], axis))
    shapes = [_resize_axis(x.shape, axis, size) for size in sizes]
    x, axis = _align_with_stored_shape(x, shapes, axis)
    stored = [
        _resize_axis(x.shape, axis, math.prod(shape) * x.shape[axis] // x.size) for shape in shapes
    ]
    sizes = [shape[axis] for shape in stored]
    node = Node("Split", [x, to_int64(sizes)], stored, {"axis": axis})
    return [Tensor(node, port, shape, x.dtype) for port, shape in enumerate(shapes)]


def emit_concat(*parts: Value, dimension: int) -> Value:
    """Concatenate `parts` along `dimension`."""
    shape = _resize_axis(parts[0].shape, dimension, sum(part.shape[dimension] for part in parts))
    parts = tuple(part for part in parts if part.size)
    if len(parts) == 1:
        return parts[0]
    first, axis = parts[0], dimension
    if isinstance(first, Tensor):
        first, axis = _align_with_stored_shape(first, [part.shape for part in parts], dimension)
    reshaped = [part.reshape(_resize_axis(first.shape, axis, -1)) for part in parts]
    joined = _resize_axis(first.shape, axis, sum(part.shape[axis] for part in reshaped))
    return emit_node("Concat", reshaped, joined, axis=axis).reshape(shape)


def _emit_stack(*parts: Value, axis: int) -> Value:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return emit_concat(*(part.reshape(shape) for part in parts), dimension=axis)


def _emit_unstack(x: Value, *, axis: int) -> list[Value]:
    parts = emit_split(x, sizes=[1] * x.shape[axis], axis=axis)
    return [_emit_squeeze(part, dimensions=[axis]) for part in parts]


def _emit_tile(x: Value, *, reps: Any) -> Value:
    return emit_node("Tile", [x, to_int64(reps)], np.multiply(x.shape, reps).tolist())


def emit_pad(x: Value, fill: Value, *, padding_config: Any) -> Value:
    """Pad as `lax.pad` does."""
    low, high, interior = to_int64(padding_config).reshape(-1, 3).T
    if interior.any():
        padded = emit_concat(x.reshape([-1]), fill.reshape([1]), dimension=0)
        return take_flat(padded, np.asarray(lax.pad(make_flat_indices(x), x.size, padding_config)))
    if not (low.any() or high.any()):
        return x
    return emit_node("Pad", [x, np.concatenate([low, high]), fill], (x.shape + low + high).tolist())


def make_flat_indices(x: Value) -> np.ndarray:
    """Return each element's index in `x.ravel()`, in the shape of `x`."""
    return np.arange(x.size, dtype=np.int32).reshape(x.shape)


def take_flat(x: Value, indices: Value) -> Value:
    """Return `x.ravel()[indices]`. Constant indices are copied in contiguous runs."""
    if isinstance(indices, np.ndarray):
        flat = indices.ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=-2) != 1)
        run = int(np.gcd.reduce([x.size, flat.size, *starts, *flat[starts]]))
        if len(starts) == 1:
            span = slice(int(flat[0]), int(flat[-1]) + 1)
            return slice_tensor(x.reshape([-1]), span).reshape(indices.shape)
        if run >= 4:
            rows = flat[::run] // run
            return emit_node("Gather", [x.reshape([-1, run]), rows], (len(rows), run)).reshape(
                indices.shape
            )
    flattened = [x.reshape([-1]), indices.reshape([-1])]
    return emit_node("GatherElements", flattened, [indices.size]).reshape(indices.shape)


def _make_index(value: int) -> np.ndarray:
    return np.array([value], np.int32)


def _emit_offset(start: Value, axis: int, x: Value, length: int) -> Value:
    """Return the offset in `x.ravel()` of a slice that starts at `start` along `axis`."""
    start = emit_clamp(
        _make_index(0), emit_cast(start, np.int32), _make_index(x.shape[axis] - length)
    )
    return emit_elementwise("Mul", start, _make_index(math.prod(x.shape[axis + 1 :])))


def _emit_dynamic_slice(x: Value, *starts: Value, slice_sizes: Any) -> Value:
    indices: Value = make_flat_indices(x)[tuple(map(slice, slice_sizes))]
    for axis, (start, length) in enumerate(zip(starts, slice_sizes, strict=True)):
        indices = emit_elementwise("Add", indices, _emit_offset(start, axis, x, length))
    return take_flat(x, indices)


def _emit_gather(x: Value, starts: Value, **params: Any) -> Value:
    """Find each value's source by running JAX's gather on an array of indices."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    constant_starts = np.zeros(starts.shape, np.int32) if isinstance(starts, Tensor) else starts
    indices: Value = np.asarray(
        lax.gather(make_flat_indices(x), constant_starts, numbers, sizes, mode="clip")
    )
    lengths = iter(starts.shape[:-1])
    start_shape = [1 if a in numbers.offset_dims else next(lengths) for a in range(indices.ndim)]
    inside: Value = np.array(True)
    columns = _emit_unstack(starts, axis=starts.ndim - 1) if starts.shape[-1] > 1 else [starts]
    for axis, column in zip(numbers.start_index_map, columns, strict=True):
        start = emit_cast(column, np.int32).reshape(start_shape)
        if isinstance(start, Tensor):
            indices = emit_elementwise("Add", indices, _emit_offset(start, axis, x, sizes[axis]))
        if fills:
            clipped = emit_clamp(_make_index(0), start, _make_index(x.shape[axis] - sizes[axis]))
            inside = emit_elementwise(
                "And", inside, emit_elementwise("Equal", start, clipped, dtype=bool)
            )
    taken = take_flat(x, indices)
    if isinstance(inside, np.ndarray) and inside.all():
        return taken
    fill = np.array(params["fill_value"]).real.astype(x.dtype)
    return emit_elementwise("Where", inside, taken, fill, dtype=x.dtype)


def _overwrite_values(x: Value, update: Value, write: Callable[[Any, Any], Any]) -> Value:
    both = emit_concat(x.reshape([-1]), update.reshape([-1]), dimension=0)
    return take_flat(
        both, np.asarray(write(make_flat_indices(x), x.size + make_flat_indices(update)))
    )


def _check_constant(*starts: Value) -> None:
    if any(isinstance(start, Tensor) for start in starts):
        raise UnsupportedOperationError("an update at a position that depends on the samples")


def _emit_update_slice(x: Value, update: Value, *starts: Any) -> Value:
    _check_constant(*starts)
    return _overwrite_values(x, update, lambda old, new: lax.dynamic_update_slice(old, new, starts))


def _emit_scatter(x: Value, starts: Any, update: Value, **params: Any) -> Value:
    _check_constant(starts)
    numbers, mode = params["dimension_numbers"], params["mode"]
    return _overwrite_values(
        x, update, lambda old, new: lax.scatter(old, starts, new, numbers, mode=mode)
    )


def _return_input(x: Value, **_: Any) -> Value:
    return x


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _emit_broadcast,
    "concatenate": emit_concat,
    "dynamic_slice": _emit_dynamic_slice,
    "dynamic_update_slice": _emit_update_slice,
    "gather": _emit_gather,
    "pad": emit_pad,
    "reshape": _emit_reshape,
    "rev": _emit_reverse,
    "scatter": _emit_scatter,
    "slice": _emit_slice,
    "split": emit_split,
    "squeeze": _emit_squeeze,
    "stack": _emit_stack,
    "tile": _emit_tile,
    "transpose": emit_transpose,
    "unstack": _emit_unstack,
    **dict.fromkeys(["copy", "name", "stop_gradient", "xla_metadata_value"], _return_input),
}
