"""The translator's intermediate graph: tensors that refer to their ONNX nodes, in static shapes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class UnsupportedOperationError(Exception):
    """The network does something that has no translation. The message names it."""


@dataclass(eq=False)
class Node:
    """An ONNX operator, with the shape of each output. `body` is the subgraph of a loop."""

    op: str
    inputs: list["Value"]
    shapes: list[Shape]
    attributes: dict[str, Any] = field(default_factory=dict)
    body: "Body | None" = None
    is_deferred: bool = False
    """Marks a Transpose that elementwise operators move ahead of, so that it may cancel."""


@dataclass(frozen=True)
class Tensor:
    """One of a node's outputs, seen in any shape of the same size. A reshape therefore costs
    nothing until another node needs that shape."""

    node: Node
    port: int
    shape: Shape
    dtype: np.dtype

    @property
    def stored_shape(self) -> Shape:
        """The shape in which the node outputs this tensor."""
        return self.node.shapes[self.port]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        return replace(self, shape=np.broadcast_to(0, self.size).reshape(shape).shape)

    def find_stored_axes(self, axes: Sequence[int]) -> list[int] | None:
        """Return the axes of the stored shape that span the same values as `axes`, if any do."""
        boundaries: set[int] = set()
        for axis in axes:  # Adjacent axes have one boundary in common, which cancels.
            boundaries ^= {math.prod(self.shape[:axis])} ^ {math.prod(self.shape[: axis + 1])}
        prefix_sizes = [
            math.prod(self.stored_shape[:axis]) for axis in range(len(self.stored_shape) + 1)
        ]
        if not boundaries <= set(prefix_sizes):
            return None
        nontrivial = (axis for axis, size in enumerate(self.stored_shape) if size > 1)
        return [
            axis for axis in nontrivial if sum(end <= prefix_sizes[axis] for end in boundaries) % 2
        ]


Value = Tensor | np.ndarray
"""An array is a constant: whatever does not depend on the samples is computed on export."""


class Body(NamedTuple):
    """A graph, as its placeholders and results."""

    inputs: list[Tensor]
    outputs: list[Value]


def emit_node(
    op: str, inputs: Iterable[Value], shape: Sequence[int], dtype: Any = None, **attributes: Any
) -> Tensor:
    """Create a node with one output, whose `dtype` defaults to that of its first input."""
    node = Node(op, list(inputs), [tuple(shape)], attributes)
    return Tensor(node, 0, tuple(shape), np.dtype(dtype or node.inputs[0].dtype))


def create_placeholder(shape: Sequence[int], dtype: Any) -> Tensor:
    """Create an input of a graph."""
    return emit_node("Input", [], shape, dtype)


def to_int64(values: Any) -> np.ndarray:
    """Return a constant of the type that ONNX takes for shapes and axes."""
    return np.asarray(values, np.int64)


def get_producer(value: Value, op: str) -> Node | None:
    """Return the node that outputs `value`, if its operator is `op`."""
    return value.node if isinstance(value, Tensor) and value.node.op == op else None


def get_dependencies(node: Node) -> list[Value]:
    """Return the node's inputs, and the outputs of its subgraph."""
    return node.inputs + (node.body.outputs if node.body else [])


def sort_topologically(values: Iterable[Value]) -> list[Node]:
    """Return the nodes that `values` depend on, each after its inputs."""
    ordered: dict[Node, None] = {}
    stack = [(value, False) for value in values][::-1]
    while stack:  # Deep networks would overflow a recursion.
        value, is_ready = stack.pop()
        if not isinstance(value, Tensor) or value.node in ordered:
            continue
        if is_ready:
            ordered[value.node] = None
        else:
            stack += [
                (value, True),
                *((source, False) for source in get_dependencies(value.node)[::-1]),
            ]
    return list(ordered)
