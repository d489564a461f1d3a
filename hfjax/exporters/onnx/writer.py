"""Nodes as ONNX's protocol buffers, with common subexpressions and constants written once."""

import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hfjax.exporters.onnx.graph import (
    Body,
    Node,
    Tensor,
    Value,
    get_dependencies,
    sort_topologically,
    to_int64,
)


def declare_value(name: str, dtype: Any, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    """Return the type of a graph's input or output. A string in `shape` is a dynamic size."""
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class _Scope:
    """One graph. A loop's body is a scope of its own, which may read those around it."""

    def __init__(self, outer: "_Scope | None" = None) -> None:
        self._count: Iterator[int] = outer._count if outer else itertools.count()
        self._names: ChainMap[Hashable, list[str]] = (
            outer._names.new_child() if outer else ChainMap()
        )
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[Hashable, onnx.TensorProto] = {}

    def _make_name(self, stem: str) -> str:
        return f"{stem}_{next(self._count)}"

    def _add_node(
        self, op: str, inputs: list[str], outputs: int = 1, **attributes: Any
    ) -> list[str]:
        key = op, *inputs, outputs, repr(attributes)
        if key not in self._names:
            self._names[key] = names = [self._make_name(op) for _ in range(outputs)]
            self._nodes.append(helper.make_node(op, inputs, names, names[0], **attributes))
        return self._names[key]

    def _resolve_name(self, value: Value) -> str:
        if not isinstance(value, Tensor):
            key = value.dtype, value.shape, value.tobytes()
            if key not in self._constants:
                self._constants[key] = numpy_helper.from_array(value, self._make_name("constant"))
            return self._constants[key].name
        name = self._names[value.node][value.port]
        if value.shape == value.stored_shape:
            return name
        return self._add_node("Reshape", [name, self._resolve_name(to_int64(value.shape))])[0]

    def build_graph(self, body: Body) -> onnx.GraphProto:
        inputs = [declare_value(self._make_name("input"), x.dtype, x.shape) for x in body.inputs]
        for tensor, declared in zip(body.inputs, inputs, strict=True):
            self._names[tensor.node] = [declared.name]
        for node in _list_loop_invariant_nodes(body):
            if node not in self._names:
                inner = {"body": _Scope(self).build_graph(node.body)} if node.body else {}
                names = list(map(self._resolve_name, node.inputs))
                self._names[node] = self._add_node(
                    node.op, names, len(node.shapes), **node.attributes, **inner
                )
        outputs: list[onnx.ValueInfoProto] = []
        for value in body.outputs:
            name = self._resolve_name(value)
            # Each output must come from a node of this scope, and have a distinct name.
            is_local = any(name in node.output for node in self._nodes)
            if not is_local or any(name == output.name for output in outputs):
                source_name, name = name, self._make_name("output")
                self._nodes.append(helper.make_node("Identity", [source_name], [name]))
            outputs.append(declare_value(name, value.dtype, value.shape))
        constants = list(self._constants.values())
        return helper.make_graph(self._nodes, self._make_name("graph"), inputs, outputs, constants)


def _list_loop_invariant_nodes(body: Body) -> list[Node]:
    """Return the nodes of `body`, except those that vary within a nested loop."""
    nodes = sort_topologically(body.outputs)
    loop_inputs = {x.node for node in nodes if node.body for x in node.body.inputs}
    loop_dependencies: dict[Node, set[Node]] = {}
    for node in nodes:
        sources = (
            loop_dependencies[x.node] for x in get_dependencies(node) if isinstance(x, Tensor)
        )
        loop_dependencies[node] = ({node} & loop_inputs).union(*sources)
        loop_dependencies[node] -= {x.node for x in node.body.inputs} if node.body else set()
    return [node for node in nodes if not loop_dependencies[node]]


def write_graph(body: Body) -> onnx.GraphProto:
    """Return `body` as an ONNX graph."""
    return _Scope().build_graph(body)
