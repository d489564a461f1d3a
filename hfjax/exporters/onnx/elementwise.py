"""Primitives that act elementwise."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from hfjax.exporters.onnx.graph import Node, Shape, Tensor, Value, emit_node, get_producer

# The operators that rules apply to constants alone, which are folded on export.
_NUMPY_FUNCTIONS: dict[str, Any] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative,
    "Min": np.minimum, "Max": np.maximum, "Equal": np.equal, "And": np.logical_and,
}  # fmt: skip
_NEUTRAL = {"Add": 0, "Mul": 1, "Max": -np.inf, "And": True}


def shrink_constant(constant: np.ndarray) -> np.ndarray:
    """Return the smallest array that broadcasts to `constant`."""
    for axis in range(constant.ndim):
        if (constant == (first := constant.take([0], axis))).all():
            constant = first
    return constant


def is_all(value: Value, number: float) -> bool:
    """Whether `value` is a constant whose elements all equal `number`."""
    return isinstance(value, np.ndarray) and bool((value == number).all())


def _fit_to_stored_shape(operands: list[Value], shape: Shape) -> list[Value] | None:
    """Return the operands in the stored shape of a full-size one, if none must grow to fit it."""
    full_size = [x for x in operands if isinstance(x, Tensor) and x.size == math.prod(shape)]
    if not full_size:
        return None
    # A matrix product's shape is preferred, since a sum can then be fused into it.
    stored = max(full_size, key=lambda x: x.node.op == "Gemm").stored_shape
    fitted = []
    for x in operands:
        if isinstance(x, np.ndarray):
            fit: Value = shrink_constant(np.broadcast_to(x, shape).reshape(stored))
        elif x.size == 1:
            fit = x.reshape(x.stored_shape)
        else:
            indices = np.broadcast_to(np.arange(x.size).reshape(x.shape), shape)
            indices = shrink_constant(indices.reshape(stored))
            fit = x.reshape(indices.shape) if indices.size == x.size else indices
        if fit.size > x.size:
            return None
        fitted.append(fit)
    return fitted


def _apply_before_transpose(
    op: str, operands: list[Value], dtype: Any, attributes: dict[str, Any]
) -> Tensor | None:
    """If the tensors all come from the same deferred transposition, apply `op` before it.

    A channels-last network then stays channels-first from one convolution to the next, and its
    batch norms and activations can be folded into them. `operands` are in their stored shape.
    """
    nodes = [x.node for x in operands if isinstance(x, Tensor) and x.size > 1]
    if not nodes or not all(node.is_deferred for node in nodes):
        return None
    first = nodes[0]
    shape, inverse = first.shapes[0], np.argsort(first.attributes["perm"])
    if any((node.shapes, node.attributes) != (first.shapes, first.attributes) for node in nodes):
        return None
    sources: list[Value] = []
    for x in operands:
        if isinstance(x, np.ndarray):
            sources.append(shrink_constant(np.broadcast_to(x, shape).transpose(inverse)))
        elif x.size > 1 and x.shape != shape:
            return None
        else:
            sources.append(x.node.inputs[0] if x.size > 1 else x)
    result = emit_elementwise(op, *sources, dtype=dtype, **attributes)
    inputs = [result.reshape(first.inputs[0].shape)]
    return Tensor(replace(first, inputs=inputs), 0, shape, result.dtype)


def emit_elementwise(op: str, *values: Value, dtype: Any = None, **attributes: Any) -> Value:
    """Apply the ONNX operator `op`, broadcasting as NumPy does, and fold what is constant."""
    shape = np.broadcast_shapes(*(x.shape for x in values))
    if op in _NUMPY_FUNCTIONS and not any(isinstance(x, Tensor) for x in values):
        return np.asarray(_NUMPY_FUNCTIONS[op](*values))
    for x, other in [values, values[::-1]] if op in _NEUTRAL else []:
        if is_all(other, _NEUTRAL[op]) and x.size == math.prod(shape):
            return x.reshape(shape)
    operands = [x if isinstance(x, Tensor) else shrink_constant(x) for x in values]
    if np.broadcast_shapes(*(x.shape for x in operands)) != shape:
        operands = list(values)
    if fitted := _fit_to_stored_shape(operands, shape):
        operands = fitted
        if deferred := _apply_before_transpose(op, operands, dtype, attributes):
            return deferred.reshape(shape)
    stored = np.broadcast_shapes(*(x.shape for x in operands))
    return emit_node(op, operands, stored, dtype, **attributes).reshape(shape)


def emit_cast(x: Value, dtype: Any) -> Value:
    """Convert `x` to `dtype`."""
    if not isinstance(x, Tensor):
        return x.astype(dtype)
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return x if x.dtype == dtype else emit_elementwise("Cast", x, dtype=dtype, to=to)


def emit_clamp(low: Value, x: Value, high: Value) -> Value:
    """Limit `x` to the range from `low` to `high`."""
    return emit_elementwise("Min", emit_elementwise("Max", x, low), high)


def _make_scalar(value: float, like: Value) -> np.ndarray:
    return np.array(value, like.dtype)


def _is_same_tensor(a: Value, b: Value) -> bool:
    return isinstance(a, Tensor) and isinstance(b, Tensor) and (a.node, a.port) == (b.node, b.port)


def _emit_select(condition: Value, *cases: Value) -> Value:
    if condition.dtype != bool:
        chosen = cases[0]
        for index, case in enumerate(cases[1:], 1):
            is_this = emit_elementwise(
                "Equal", condition, _make_scalar(index, condition), dtype=bool
            )
            chosen = _emit_select(is_this, chosen, case)
        return chosen
    on_false, on_true = cases
    if is_all(condition, False) or is_all(condition, True):
        return on_true if is_all(condition, True) else on_false
    for comparison, zero, x in (
        ("LessOrEqual", on_true, on_false),
        ("Less", on_true, on_false),
        ("Greater", on_false, on_true),
    ):
        node = get_producer(condition, comparison)
        if node and _is_same_tensor(node.inputs[0], x) and is_all(node.inputs[1], 0):
            return (
                _emit_maximum(x, zero)
                if is_all(zero, 0)
                else _emit_where(condition, on_true, on_false)
            )
    return _emit_where(condition, on_true, on_false)


def _emit_where(condition: Value, on_true: Value, on_false: Value) -> Value:
    if on_true.dtype == bool:
        return emit_cast(
            _emit_where(condition, emit_cast(on_true, np.int32), emit_cast(on_false, np.int32)),
            bool,
        )
    return emit_elementwise("Where", condition, on_true, on_false, dtype=on_true.dtype)


def _emit_maximum(a: Value, b: Value) -> Value:
    for x, other in (a, b), (b, a):
        if is_all(other, 0) and x.dtype == np.float32 and other.size in (1, x.size):
            return emit_elementwise("Relu", x)
    return emit_elementwise("Max", a, b)


def _get_base(value: Value) -> Value | None:
    """Return `x`, in the shape of `value`, if `value` is `x * x`."""
    node = get_producer(value, "Mul")
    return node.inputs[0].reshape(value.shape) if node and _is_same_tensor(*node.inputs) else None


def _emit_power(real: Value, imag: Value) -> Value:
    """Return the sum of two squares, ahead of any copy that rearranges both alike."""
    for op in "Transpose", "Slice":
        first, second = get_producer(real, op), get_producer(imag, op)
        if first and second and _describe_copy(first) == _describe_copy(second):
            source, *parameters = first.inputs
            inputs = [_emit_power(source, second.inputs[0]), *parameters]
            return Tensor(replace(first, inputs=inputs), 0, real.shape, real.dtype)
    return emit_elementwise("Add", *(emit_elementwise("Mul", x, x) for x in (real, imag)))


def _describe_copy(node: Node) -> tuple[Any, ...]:
    return node.inputs[0].shape, node.attributes, np.asarray(node.inputs[1:]).tolist()


def _emit_addition(a: Value, b: Value, **_: Any) -> Value:
    real, imag = _get_base(a), _get_base(b)
    if real is not None and imag is not None and a.shape == b.shape:
        return _emit_power(real, imag)
    return emit_elementwise("Add", a, b)


def _emit_subtraction(a: Value, b: Value) -> Value:
    """Add a negated constant, such as a batch norm's mean, since additions are what is fused."""
    if isinstance(b, np.ndarray) and b.dtype.kind == "f":
        return emit_elementwise("Add", a, np.asarray(-b))
    return emit_elementwise("Sub", a, b)


def emit_division(a: Value, b: Value) -> Value:
    """Return `a / b`, as a product if `b` is a constant."""
    if isinstance(b, np.ndarray) and b.dtype.kind == "f" and b.all():
        return emit_elementwise("Mul", a, np.asarray(1 / b))
    return emit_elementwise("Div", a, b)


def _emit_integer_power(x: Value, *, y: int) -> Value:
    if y < 0:
        return emit_elementwise("Reciprocal", _emit_integer_power(x, y=-y))
    if y < 2:
        return x if y else np.ones(x.shape, x.dtype)
    half = _emit_integer_power(x, y=y // 2)
    square = emit_elementwise("Mul", half, half)
    return emit_elementwise("Mul", square, x) if y % 2 else square


def _emit_round(x: Value, *, rounding_method: Any) -> Value:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return emit_elementwise("Round", x)
    away = emit_elementwise(
        "Floor", emit_elementwise("Add", emit_elementwise("Abs", x), _make_scalar(0.5, x))
    )
    return emit_elementwise("Mul", away, emit_elementwise("Sign", x))


def _make_rule(op: str, dtype: Any = None, **attributes: Any) -> Callable[..., Value]:
    return lambda *values, **_: emit_elementwise(op, *values, dtype=dtype, **attributes)


def _emit_logical(op: str, *values: Value) -> Value:
    return emit_elementwise(op if values[0].dtype == bool else f"Bitwise{op}", *values)


_SAME_NAME = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log min neg sign "
    "sin sinh sqrt tan tanh"
)
_COMPARISONS = {
    "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual",
}  # fmt: skip
RULES: dict[str, Callable[..., Any]] = {
    **{name: _make_rule(name.title()) for name in _SAME_NAME.split()},
    **{name: _make_rule(op, bool) for name, op in _COMPARISONS.items()},
    **{
        name: functools.partial(_emit_logical, name.title()) for name in ("and", "not", "or", "xor")
    },
    "add": _emit_addition,
    "add_any": _emit_addition,
    "clamp": emit_clamp,
    "convert_element_type": lambda x, *, new_dtype, **_: emit_cast(x, new_dtype),
    "integer_pow": _emit_integer_power,
    "logistic": _make_rule("Sigmoid"),
    "max": _emit_maximum,
    "ne": lambda a, b: emit_elementwise("Not", emit_elementwise("Equal", a, b, dtype=bool)),
    "pow": _make_rule("Pow"),
    "rem": _make_rule("Mod", fmod=1),
    "round": _emit_round,
    "rsqrt": lambda x, **_: emit_elementwise("Reciprocal", emit_elementwise("Sqrt", x)),
    "select_n": _emit_select,
    "sub": _emit_subtraction,
    "square": lambda x: emit_elementwise("Mul", x, x),
}
