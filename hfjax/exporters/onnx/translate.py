"""Running a jaxpr on tensors: each primitive becomes ONNX nodes, or a constant if it can."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from hfjax.exporters.onnx import (
    decompositions,
    elementwise,
    fused_ops,
    linear_ops,
    reductions,
    shape_ops,
)
from hfjax.exporters.onnx.decompositions import Planes
from hfjax.exporters.onnx.elementwise import is_all
from hfjax.exporters.onnx.fourier import emit_fft
from hfjax.exporters.onnx.graph import (
    Body,
    Node,
    Tensor,
    UnsupportedOperationError,
    create_placeholder,
)
from hfjax.nn.composite import PREFIX

RULES = elementwise.RULES | shape_ops.RULES | linear_ops.RULES | reductions.RULES
CALLS = {
    "jit",
    "custom_jvp_call",
    "custom_vjp_call",
    "remat2",
}
_ZERO_IF_ANY_IS = {"mul", "dot_general", "conv_general_dilated"}
# JAX compiles each operation that it runs alone, and most on constants only select weights.
_FOLDED_IN_NUMPY = {
    "slice",
    "reshape",
    "broadcast_in_dim",
    "transpose",
    "squeeze",
    "mul",
    "add",
    "sub",
}
# A longer loop stays a loop, to keep the graph small.
_MAX_UNROLLED_STEPS = 4


def translate_function(function: Callable[..., Any], *values: Any) -> Any:
    """Call a JAX function on pytrees of tensors and constants, and return its results as such.

    Raises `UnsupportedOperationError` for a primitive with no rule.
    """
    leaves = jax.tree.leaves(values)
    abstract = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), values)
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*abstract)
    return jax.tree.unflatten(jax.tree.structure(shapes), _run_jaxpr(jaxpr, leaves))


def _run_jaxpr(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    environment = dict(zip(jaxpr.constvars, map(_to_constant, constants), strict=True))
    environment |= zip(jaxpr.invars, arguments, strict=True)

    def read(var: Any) -> Any:
        aval: Any = var.aval
        return (
            np.asarray(var.val, aval.dtype) if isinstance(var, core.Literal) else environment[var]
        )

    for equation in _eliminate_dead_code(jaxpr):
        results = _translate_equation(equation, list(map(read, equation.invars)))
        for var, result in zip(equation.outvars, results, strict=True):
            environment[var] = jax.tree.map(
                functools.partial(_ensure_shape, var.aval.shape), result
            )
    return list(map(read, jaxpr.outvars))


def _ensure_shape(shape: tuple[int, ...], x: Any) -> Any:
    return x if x.shape == shape else x.reshape(shape)


def _eliminate_dead_code(jaxpr: Any) -> list[Any]:
    """Return the equations that the result depends on, which omits the batch's statistics."""
    live = set(map(id, jaxpr.outvars))
    equations = []
    for equation in reversed(jaxpr.eqns):
        if live.intersection(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def _to_constant(x: Any) -> Any:
    is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)
    return x if is_key else np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype))


def _is_dynamic(values: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in jax.tree.leaves(values))


def _join_planes(x: Any) -> Any:
    """Return a constant as one array, which is how JAX takes it."""
    return (x.real + 1j * x.imag).astype(np.complex64) if isinstance(x, Planes) else x


def _to_planes(x: Any) -> Planes:
    if isinstance(x, Tensor):
        return Planes(x, np.zeros(x.shape, x.dtype))
    return x if isinstance(x, Planes) else Planes(x.real, x.imag)


def _split_complex_values(values: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
    pairs = zip(values, variables, strict=True)
    return [_to_planes(x) if var.aval.dtype.kind == "c" else x for x, var in pairs]


def _translate_equation(equation: Any, values: list[Any]) -> list[Any]:
    primitive, params = equation.primitive, equation.params
    name = primitive.name
    if (
        name in CALLS
        and (result := _translate_composite(params.get("name", ""), values)) is not None
    ):
        return [result]
    if name in CALLS:
        return _run_jaxpr(params.get("jaxpr") or params["call_jaxpr"], values)
    if not _is_dynamic(values):
        results = _fold_constants(equation, list(map(_join_planes, values)))
    elif name in CONTROL_FLOW:
        results = CONTROL_FLOW[name](values, equation)
    elif any(var.aval.dtype.kind == "c" for var in (*equation.invars, *equation.outvars)):
        results = _translate_complex(equation, values)
    else:
        results = _translate_real(equation, values)
    return list(results) if primitive.multiple_results else [results]


def _translate_composite(name: str, values: list[Any]) -> Any:
    if not name.startswith(PREFIX) or _is_dynamic(values[1:]):
        return None
    axes, rule = fused_ops.RULES[name.removeprefix(PREFIX)]
    is_plain = isinstance(values[0], Tensor) and values[0].ndim == axes
    return rule(*values) if is_plain else None


def _fold_constants(equation: Any, constants: list[Any]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in _FOLDED_IN_NUMPY and all(isinstance(x, np.ndarray) for x in constants):
        return RULES[name](*constants, **params)
    return jax.tree.map(_to_constant, equation.primitive.bind(*constants, **params))


def _translate_real(equation: Any, values: list[Any]) -> Any:
    name, params = equation.primitive.name, equation.params
    if not all(var.aval.size for var in equation.outvars) or (
        name in _ZERO_IF_ANY_IS and any(is_all(x, 0) for x in values)
    ):
        zeros = [np.zeros(var.aval.shape, var.aval.dtype) for var in equation.outvars]
        if not equation.primitive.multiple_results:
            return zeros[0]
    if name in decompositions.REAL:
        return translate_function(functools.partial(decompositions.REAL[name], **params), *values)
    if name not in RULES:
        raise UnsupportedOperationError(f"the JAX primitive {name!r}")
    return RULES[name](*values, **params)


def _translate_complex(equation: Any, values: list[Any]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name == "fft":
        planes = Planes(*emit_fft(*_to_planes(values[0]), **params))
        return planes if equation.outvars[0].aval.dtype.kind == "c" else planes.real
    if name in decompositions.COMPLEX:
        return translate_function(
            functools.partial(decompositions.COMPLEX[name], **params), *map(_to_planes, values)
        )
    if name not in decompositions.PER_PLANE and name not in shape_ops.RULES:
        raise UnsupportedOperationError(f"the JAX primitive {name!r} on complex values")
    is_complex = [var.aval.dtype.kind == "c" for var in equation.invars]
    both = [_to_planes(x) if c else (x, x) for x, c in zip(values, is_complex, strict=True)]

    def on_plane(*planes: Any) -> Any:
        real_params = params | ({"fill_value": np.nan} if name == "gather" else {})
        return equation.primitive.bind(*planes, **real_params)

    real, imag = (translate_function(on_plane, *planes) for planes in zip(*both, strict=True))
    return list(map(Planes, real, imag)) if isinstance(real, list) else Planes(real, imag)


def _translate_cond(values: list[Any], equation: Any) -> list[Any]:
    """Every branch runs, and the index picks among their results."""
    index, *operands = values
    branches = equation.params["branches"]
    if not _is_dynamic(index):
        return _run_jaxpr(branches[int(index)], operands)
    outcomes = [
        _split_complex_values(_run_jaxpr(branch, operands), equation.outvars) for branch in branches
    ]
    return jax.tree.map(functools.partial(translate_function, jax.lax.select_n, index), *outcomes)


def _translate_scan(values: list[Any], equation: Any) -> list[Any]:
    params = equation.params
    jaxpr, steps = params["jaxpr"], params["length"]

    def count_unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        """From the shapes, since JAX's releases state these counts differently."""
        return sum(var.aval.ndim == aval.ndim for var, aval in zip(outer, inner, strict=True))

    carry_count = count_unstacked(equation.outvars, jaxpr.out_avals)
    constant_count = count_unstacked(equation.invars, jaxpr.in_avals) - carry_count
    values = _split_complex_values(values, equation.invars)
    shared, state, sequences = (
        values[:constant_count],
        values[constant_count:][:carry_count],
        values[constant_count + carry_count :],
    )

    def run_step(state: list[Any], current: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _run_jaxpr(jaxpr, [*shared, *state, *current])
        results = _split_complex_values(results, equation.outvars)
        return results[:carry_count], results[carry_count:]

    loop = _unroll_loop if steps <= _MAX_UNROLLED_STEPS else _emit_loop
    state, stacked = loop(run_step, state, sequences, steps, params["reverse"])
    return [*state, *stacked]


def _unroll_loop(
    step: Callable[..., Any], state: Any, sequences: Any, steps: int, reverse: bool
) -> Any:
    outputs = [None] * steps
    for index in range(steps)[:: -1 if reverse else 1]:
        row = functools.partial(jax.lax.index_in_dim, index=index, keepdims=False)
        state, outputs[index] = step(
            state, jax.tree.map(functools.partial(translate_function, row), sequences)
        )
    return state, jax.tree.map(lambda *rows: translate_function(jax.numpy.stack, rows), *outputs)


def _emit_loop(
    step: Callable[..., Any], state: Any, sequences: Any, steps: int, reverse: bool
) -> Any:
    carry = jax.tree.map(lambda x: create_placeholder(x.shape, x.dtype), state)
    current = jax.tree.map(lambda x: create_placeholder(x.shape[1:], x.dtype), sequences)
    outputs, structure = jax.tree.flatten(step(carry, current))
    inputs, scanned = jax.tree.leaves([carry, current]), jax.tree.leaves(sequences)
    carry_count = len(inputs) - len(scanned)
    if not scanned:  # ONNX takes the number of steps from a sequence.
        inputs, scanned = (
            [*inputs, create_placeholder((), np.float32)],
            [np.zeros(steps, np.float32)],
        )
    shapes = [
        (steps, *x.shape) if index >= carry_count else x.shape for index, x in enumerate(outputs)
    ]
    attributes: dict[str, Any] = {"num_scan_inputs": len(scanned)}
    if reverse:
        attributes["scan_input_directions"] = [1] * len(scanned)
    if reverse and len(outputs) > carry_count:
        attributes["scan_output_directions"] = [1] * (len(outputs) - carry_count)
    node = Node("Scan", jax.tree.leaves(state) + scanned, shapes, attributes, Body(inputs, outputs))
    results = [Tensor(node, index, shapes[index], x.dtype) for index, x in enumerate(outputs)]
    return jax.tree.unflatten(structure, results)


CONTROL_FLOW = {"cond": _translate_cond, "scan": _translate_scan}
