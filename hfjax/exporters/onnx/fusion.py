"""Merging nodes, since a small network's time is mostly the overhead of each."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from hfjax.exporters.onnx.elementwise import is_all, shrink_constant
from hfjax.exporters.onnx.graph import (
    Body,
    Node,
    Tensor,
    Value,
    emit_node,
    get_dependencies,
    get_producer,
    sort_topologically,
)
from hfjax.exporters.onnx.shape_ops import emit_transpose

_MIN_WIDE_COLUMNS, _MIN_MATMUL_SUM_SIZE = 48, 4096
ProducerLookup = Callable[[Value, str], Node | None]
"""Returns a value's producer, if it has the named operator and no other consumer."""


def _replace_node(node: Node, other: Node, inputs: list[Value]) -> None:
    node.op, node.attributes, node.inputs = other.op, other.attributes, inputs


def _get_linear_producer(
    node: Node, value: Value, get_single_use_producer: ProducerLookup
) -> Node | None:
    """Return the convolution or matrix product behind `value`, if it has the shape of `node`."""
    linear = get_single_use_producer(value, "Conv") or get_single_use_producer(value, "Gemm")
    return linear if linear and linear.shapes == node.shapes == [value.shape] else None


def _to_vector(constant: np.ndarray, axis: int, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return `constant` as a vector along `axis`, if it varies along no other."""
    full = np.broadcast_to(constant, shape)
    others = (size for i, size in enumerate(shrink_constant(full).shape) if i != axis)
    return np.moveaxis(full, axis, 0).reshape(shape[axis], -1)[:, 0] if max(others) == 1 else None


def _fold_constant(node: Node, get_single_use_producer: ProducerLookup) -> None:
    """A scale or shift, such as a batch norm's, goes into the weights and bias before it."""
    value, constant = sorted(node.inputs, key=lambda x: isinstance(x, np.ndarray))
    linear = _get_linear_producer(node, value, get_single_use_producer)
    if not linear or not isinstance(constant, np.ndarray):
        return
    a, b, *rest = linear.inputs
    bias = rest[0] if rest else np.zeros((), constant.dtype)
    if isinstance(bias, Tensor):
        return
    if linear.op == "Conv":
        vector = _to_vector(constant, 1, value.shape)
        if vector is not None and node.op == "Add":
            _replace_node(node, linear, [a, b, bias + vector])
        elif vector is not None and isinstance(b, np.ndarray):
            _replace_node(node, linear, [a, (b.T * vector).T, bias * vector])
    elif node.op == "Add":
        _replace_node(node, linear, [a, b, bias + constant])
    elif isinstance(a, np.ndarray) and (vector := _to_vector(constant, 0, value.shape)) is not None:
        _replace_node(node, linear, [a * vector[:, None], b, *(bias * constant for _ in rest)])
    elif isinstance(b, np.ndarray) and (vector := _to_vector(constant, 1, value.shape)) is not None:
        _replace_node(node, linear, [a, b * vector, *(bias * constant for _ in rest)])


def _fold_shortcut(node: Node, get_single_use_producer: ProducerLookup) -> None:
    """The sum of two convolutions of one input is a convolution, if one kernel holds the other."""
    first, second = (
        _get_linear_producer(node, value, get_single_use_producer) for value in node.inputs
    )
    if not (first and second and first.op == second.op == "Conv"):
        return
    small, large = sorted([first, second], key=lambda conv: conv.inputs[1].size)
    (x, inner, *inner_bias), (y, outer, *outer_bias) = small.inputs, large.inputs
    if not (isinstance(x, Tensor) and x == y) or any(
        isinstance(array, Tensor) for array in (inner, outer, *inner_bias, *outer_bias)
    ):
        return
    before = np.subtract(large.attributes["pads"], small.attributes["pads"])[: inner.ndim - 2]
    after = np.subtract(outer.shape[2:], inner.shape[2:]) - before
    is_compatible = small.attributes | {"pads": None} == large.attributes | {"pads": None}
    if is_compatible and min(*before, *after) >= 0 and max(large.attributes["dilations"]) == 1:
        padded = np.pad(np.asarray(inner), [(0, 0), (0, 0), *zip(before, after, strict=True)])
        biases = np.array([np.zeros(len(padded), padded.dtype), *inner_bias, *outer_bias])
        _replace_node(node, large, [x, outer + padded, biases.sum(0)])


def _fold_sum(node: Node, get_single_use_producer: ProducerLookup) -> None:
    """A matrix product adds to its bias input, which may be any tensor."""
    for value, other in node.inputs, node.inputs[::-1]:
        linear = _get_linear_producer(node, value, get_single_use_producer)
        if linear and linear.op == "Gemm" and len(linear.inputs) == 2:
            return _replace_node(node, linear, [*linear.inputs, other])


def _fuse_mean(node: Node, get_single_use_producer: ProducerLookup) -> None:
    value, factor = node.inputs
    total = get_single_use_producer(value, "ReduceSum")
    count = total.inputs[0].size // value.size if total and total.shapes == node.shapes else 0
    if total and count and is_all(factor, float(1 / np.float32(count))):
        node.op, node.inputs = "ReduceMean", total.inputs


def _fuse_quotient(node: Node, get_single_use_producer: ProducerLookup) -> None:
    for value, other in node.inputs, node.inputs[::-1]:
        if inverse := get_single_use_producer(value, "Reciprocal"):
            node.op, node.inputs = "Div", [other, inverse.inputs[0].reshape(value.shape)]
            return


def _fold_transpose(node: Node, get_single_use_producer: ProducerLookup) -> None:
    """The transpose of a product is the product of the transposes, in the other order."""
    gemm = get_single_use_producer(node.inputs[0], "Gemm")
    if not gemm or gemm.shapes != [node.inputs[0].shape]:
        return
    if len(gemm.inputs) == 2 and all(isinstance(x, Tensor) for x in gemm.inputs):
        flags = gemm.attributes
        node.op, node.inputs = "Gemm", gemm.inputs[::-1]
        node.attributes = {
            "transA": 1 - flags.get("transB", 0),
            "transB": 1 - flags.get("transA", 0),
        }


def _widen_gemm(node: Node) -> None:
    """A product fills the vector registers only if it has many columns."""
    (a, b, *bias), (rows, columns) = node.inputs, node.shapes[0]
    if isinstance(a, np.ndarray) and 1 < columns < min(rows, _MIN_WIDE_COLUMNS):
        flags = {"transA": 1 - node.attributes.get("transB", 0)}
        bias = [emit_transpose(x.reshape((1,) * (2 - x.ndim) + x.shape), (1, 0)) for x in bias]
        swapped = emit_node("Gemm", [b, a.T, *bias], (columns, rows), **flags)
        node.op, node.attributes = "Transpose", {"perm": [1, 0]}
        node.inputs = [swapped]
        _widen_gemm(swapped.node)
    elif isinstance(b, np.ndarray) and 1 < rows < min(columns, _MIN_WIDE_COLUMNS) and not bias:
        # With no bias, ONNX Runtime would swap the operands to save a transpose after it.
        node.inputs.append(np.zeros((), b.dtype))


def _drop_trailing_unit_axes(node: Node) -> None:
    """A last axis of one value, which the batch leaves, keeps a reduction from being vectorised."""
    x, axes = node.inputs
    rank = int(np.asarray(axes).max()) + 1
    if x.size == math.prod(x.shape[:rank]):
        node.inputs[0], node.shapes = x.reshape(x.shape[:rank]), [node.shapes[0][:rank]]


def _sum_as_matmul(node: Node) -> None:
    """ONNX Runtime sums rows several times faster as a matrix product than as a reduction."""
    x, axes = node.inputs[0], np.asarray(node.inputs[1])
    width = math.prod(x.shape[axes.max() + 1 :])
    count = math.prod(x.shape[axes.min() : axes.max() + 1])
    is_contiguous = count * math.prod(node.shapes[0]) == x.size
    if is_contiguous and x.dtype.kind == "f" and width >= 16 and x.size >= _MIN_MATMUL_SUM_SIZE:
        row = np.full((1, count), 1 / count if node.op == "ReduceMean" else 1, x.dtype)
        node.op, node.inputs = "MatMul", [row, x.reshape((-1, count, width))]
        node.shapes = [(x.size // count // width, 1, width)]


_FUSIONS = [
    ("Mul", _fold_constant),
    ("Mul", _fuse_mean),
    ("Mul", _fuse_quotient),
    ("Add", _fold_constant),
    ("Add", _fold_shortcut),
    ("Add", _fold_sum),
    ("Transpose", _fold_transpose),
]


def fuse_nodes(body: Body) -> None:
    """Rewrite the nodes of `body` in place, without changing its results."""
    nodes = sort_topologically(body.outputs)
    values = [*body.outputs, *(value for node in nodes for value in get_dependencies(node))]
    use_counts = Counter(value.node for value in values if isinstance(value, Tensor))

    def get_single_use_producer(value: Value, op: str) -> Node | None:
        node = get_producer(value, op)
        return node if node and use_counts[node] == 1 else None

    for node in nodes:
        for op, fusion in _FUSIONS:
            if node.op == op:
                fusion(node, get_single_use_producer)
    for node in sort_topologically(body.outputs):
        if node.op == "Gemm":
            _widen_gemm(node)
        elif node.op.startswith("Reduce"):
            _drop_trailing_unit_axes(node)
        if node.op in ("ReduceSum", "ReduceMean"):
            _sum_as_matmul(node)
