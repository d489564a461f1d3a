"""Every rule of the ONNX translator, run in ONNX Runtime and compared with JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.xla_metadata import set_xla_metadata
from onnx import helper

from hfjax.exporters.onnx import decompositions, fused_ops, translate
from hfjax.exporters.onnx.convert import IR_VERSION, OPSET
from hfjax.exporters.onnx.fusion import fuse_nodes
from hfjax.exporters.onnx.graph import Body, UnsupportedOperationError, create_placeholder
from hfjax.exporters.onnx.writer import write_graph
from hfjax.nn.composite import PREFIX, export_mode
from hfjax.nn.convolution import convolve_2d, extract_patches
from hfjax.nn.recurrent import run_bidirectional_gru, run_gru

# The arguments of every row. Values lie within (-1, 1), and `x` and `y` agree in some.
X, Y = np.random.default_rng(0).uniform(-0.95, 0.95, (2, 4, 6, 10)).astype(np.float32)
Y[0, :2] = X[0, :2]


def draw(*shape):
    return jnp.asarray(np.random.default_rng(shape).uniform(-1, 1, shape), jnp.float32)


def to_integers(x):
    return (20 * x).astype(jnp.int32)


def convolve(x, weights, strides=(1,), padding="SAME", layout=("NWC", "WIO", "NWC"), **options):
    return lax.conv_general_dilated(
        x, weights, strides, padding, dimension_numbers=layout, **options
    )


def pool(x, operation, initial, window=(1, 3, 2), strides=(1, 2, 1), padding="SAME"):
    return lax.reduce_window(x, initial, operation, window, strides, padding)


def accumulate(x, step_count, reverse):
    def run_step(state, row):
        state = jnp.tanh(0.5 * state + row)
        return state, state * state

    return lax.scan(run_step, jnp.zeros(10), x.reshape(-1, 10)[:step_count], reverse=reverse)


def draw_gru_weights(hidden):
    return [draw(3 * hidden, 4), draw(3 * hidden), draw(3 * hidden, hidden), draw(hidden)]


def run_channels_last_block(x, y):
    features = jax.nn.relu((convolve(x, draw(3, 10, 8)) - draw(8)) * draw(1, 8) + draw(1, 1, 8))
    return jax.nn.gelu(convolve(features, draw(3, 8, 8)) + features) * y[:1, :, :1], features


def apply_custom_vjp(x):
    function = jax.custom_vjp(lambda x: x + 1)
    function.defvjp(lambda x: (x + 1, None), lambda _, gradient: (gradient,))
    return function(x)


def apply_lax(name, transform=lambda x: x):
    return lambda x, y: getattr(lax, name)(transform(x))


UNARY = "abs acos asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log1p logistic neg"
UNARY += " sign sin sinh square tan tanh stop_gradient"
BINARY = "add atan2 eq ge gt le lt max min ne sub"
LOGICAL = {"and": jnp.bitwise_and, "or": jnp.bitwise_or, "xor": jnp.bitwise_xor}

# Each row is a function of (x, y) that uses the primitive that it is named after.
REAL_ROWS = {
    **{name: apply_lax(name) for name in UNARY.split()},
    **{name: apply_lax(name, lambda x: x + 2) for name in ("acosh", "log", "rsqrt", "sqrt")},
    **{name: apply_lax(name, lambda x: 5 * x) for name in ("ceil", "floor")},
    **{name: getattr(lax, name) for name in BINARY.split()},
    **{
        name: lambda x, y, f=f: (f(x > 0, y > 0), f(to_integers(x), to_integers(y)))
        for name, f in LOGICAL.items()
    },
    "not": lambda x, y: (~(x > 0), ~to_integers(x)),
    "add_any": lambda x, y: jax.grad(lambda x: (jnp.sin(x) * x).sum())(x),
    "clamp": lambda x, y: lax.clamp(-0.5, x, abs(y)),
    "convert_element_type": lambda x, y: (to_integers(x), (x > 0) * y, x.astype(bool)),
    "div": lambda x, y: (
        x / (y + 2),
        x / draw(10),
        lax.div(to_integers(x), 3),
        *(jax.nn.softmax(x, axis) for axis in (0, 2, (1, 2))),
        jnp.exp(x - x.max(1, keepdims=True)) / jnp.exp(y).sum(1, keepdims=True),
    ),
    "integer_pow": lambda x, y: [lax.integer_pow(x + 2, power) for power in (-2, 0, 2, 5)],
    "is_finite": lambda x, y: jnp.isfinite(jnp.log(jnp.round(x))),
    "max": lambda x, y: (lax.max(x, y), jax.nn.relu(x), jnp.maximum(to_integers(x), 0)),
    "mul": lambda x, y: (x * y, x * draw(6, 1), x[:, :1, :1] * y[:1], 0 * x, x * lax.rsqrt(y + 2)),
    "pow": lambda x, y: (x + 2) ** y,
    "rem": lambda x, y: (lax.rem(5 * x, y + 2), to_integers(x) % 7),
    "round": lambda x, y: (jnp.round(jnp.ceil(9 * x) / 2), lax.round(jnp.ceil(9 * x) / 2)),
    "select_n": lambda x, y: (
        jnp.where(x <= 0, 0, x),
        jnp.where(x > 0, x, y),
        jnp.where(x > 0, y > 0, x > y),
        jnp.where(draw(10) > 0, x, y),
        lax.select_n(abs(3 * x).astype(jnp.int32), x, y, -x),
    ),
    # Moving values
    "broadcast_in_dim": lambda x, y: jnp.broadcast_to(x[:, None, :1], (4, 2, 3, 10)),
    "concatenate": lambda x, y: (
        jnp.concatenate([x, y[:, :2], draw(4, 1, 10)], 1),
        jnp.concatenate([x.reshape(4, -1), y.reshape(4, -1)[:, :7]], 1),
        jnp.concatenate([x.reshape(24, 10), y[0]]),
    ),
    "copy": lambda x, y: jnp.copy(x),
    "dynamic_slice": lambda x, y: lax.dynamic_slice(x, (1, y[0, :, 0].argmax(), 20), (2, 3, 4)),
    "dynamic_update_slice": lambda x, y: lax.dynamic_update_slice(x, y[:2, :3, :4], (1, 5, 2)),
    "gather": lambda x, y: (
        x[:, np.array([4, 0, 4])],
        jnp.take_along_axis(x, y.argmax(2, keepdims=True), 2),
        jnp.take(x, to_integers(y[0, 0]), 2, mode="fill", fill_value=7),
        jax.vmap(lambda row, i: lax.dynamic_slice(row, (i,), (3,)))(x[0], y[0].argmax(1)),
    ),
    "name": lambda x, y: checkpoint_name(x, "saved"),
    "pad": lambda x, y: (
        lax.pad(x, 2.0, [(1, 0, 0), (-1, 2, 0), (0, 0, 0)]),
        lax.pad(x, y[0, 0, 0], [(0, 0, 0), (1, 1, 2), (0, 0, 1)]),
    ),
    "reshape": lambda x, y: (x.reshape(8, -1), lax.reshape(x, (10, 24), (2, 0, 1))),
    "rev": lambda x, y: (jnp.flip(x, (0, 2)), jnp.flip(x.reshape(24, 10), 0)),
    "scatter": lambda x, y: x.at[np.array([3, 1])].set(y[:2]),
    "slice": lambda x, y: (
        lax.slice(x, (1, 0, 2), (3, 6, 9), (1, 2, 3)),
        x.reshape(24, 1, 10)[:, :, 3:],
        x.reshape(4, 60)[1:, 5:25],
    ),
    "split": lambda x, y: (
        jnp.split(x, [1, 4], 1),
        jnp.split(x.reshape(4, 60), 3, 1),
        jnp.split(x.ravel(), [7]),
    ),
    "squeeze": lambda x, y: jnp.squeeze(x[:, :1]),
    "stack": lambda x, y: jnp.stack([x, y], 2),
    "tile": lambda x, y: jnp.tile(x, (2, 1, 3)),
    "transpose": lambda x, y: (x.transpose(2, 0, 1).swapaxes(1, 2), (x[0] @ y[0].T).T),
    "unstack": lambda x, y: jnp.unstack(x, axis=1),
    "xla_metadata_value": lambda x, y: set_xla_metadata(x + y, tag="value"),
    # Products
    "conv_general_dilated": lambda x, y: (
        convolve(x, draw(3, 10, 5), (2,)),
        convolve(x, draw(2, 5, 4), padding=[(-1, 2)], rhs_dilation=(2,), feature_group_count=2),
        convolve(x, y[:3].swapaxes(1, 2), padding=[(1, 1)], lhs_dilation=(2,)),
        lax.conv(x[None], draw(3, 4, 3, 3), (1, 1), "SAME")
        + lax.conv(x[None], draw(3, 4, 1, 1), (1, 1), "SAME"),
        run_channels_last_block(x, y),
    ),
    "dot_general": lambda x, y: (
        (x @ draw(10, 3) + draw(3)) * draw(1, 3),
        draw(60, 6) @ x[0] * draw(60, 1) + y.reshape(-1, 10)[:1],
        jnp.einsum("ok,bkn->bon", draw(5, 6), x),
        jnp.einsum("bik,bjk->bij", x, y),
        x[0] @ y[0, 0],
    ),
    # Reductions
    "argmax": lambda x, y: (x.argmax(1), (x > 0.5).argmax(2)),
    "argmin": lambda x, y: x.argmin(2),
    "cumsum": lambda x, y: (lax.cumsum(x, 1), lax.cumsum(x, 2, reverse=True)),
    "reduce_and": lambda x, y: (x > -0.8).all(2),
    "reduce_max": lambda x, y: x.max((0, 2)),
    "reduce_min": lambda x, y: x.reshape(24, 5, 2).min(1),
    "reduce_or": lambda x, y: (x > 0.8).any(1),
    "reduce_prod": lambda x, y: x.prod(0),
    "reduce_sum": lambda x, y: (
        x.sum(1),
        x.mean((0, 1)),
        (x[0, :, :, None] * y[0, :, None]).sum(0),
    ),
    "reduce_window_max": lambda x, y: pool(x, lax.max, -jnp.inf),
    "reduce_window_min": lambda x, y: pool(x, lax.min, jnp.inf, (2, 1, 1), padding="VALID"),
    "reduce_window_sum": lambda x, y: pool(x, lax.add, 0.0),
    "sort": lambda x, y: (jnp.sort(x, 1), jnp.argsort(x)),
    "top_k": lambda x, y: lax.top_k(x, 3),
    # Calls and control flow
    "cond": lambda x, y: (
        lax.cond(x[0, 0, 0] > 0, jnp.sin, jnp.cos, y),
        lax.switch(x[0, 0, :3].argmax(), [jnp.sin, jnp.cos, jnp.exp], y),
        lax.cond(np.True_, jnp.sin, jnp.cos, y),
    ),
    "custom_jvp_call": lambda x, y: jax.nn.relu(x),
    "custom_vjp_call": lambda x, y: apply_custom_vjp(x),
    "jit": lambda x, y: jax.jit(jnp.hypot)(x, y),
    "remat2": lambda x, y: jax.checkpoint(jnp.sin)(x),
    "scan": lambda x, y: (
        [accumulate(x, count, reverse) for count in (3, 9) for reverse in (False, True)],
        lax.fori_loop(0, 6, lambda index, state: state * y + index, x),
    ),
    # Composite calls, on (channels, rows, time, batch) or (features, steps, batch)
    PREFIX + "convolve_2d": lambda x, y: (
        convolve_2d(x[..., None], draw(3, 4, 3, 4), (2, 3)),
        convolve_2d(x.reshape(4, 3, 10, 2), draw(3, 4, 2, 3), (1, 1), (0, 2)),
    ),
    PREFIX + "extract_patches": lambda x, y: (
        extract_patches(x[..., None], (2, 2), (2, 2)),
        extract_patches(x[..., None], (3, 4), (2, 3)),
        extract_patches(x.reshape(2, 1, 120, 1), (1, 24), (1, 16)),
    ),
    PREFIX + "run_gru": lambda x, y: run_gru(x, *draw_gru_weights(3)),
    PREFIX + "run_bidirectional_gru": lambda x, y: [
        run_bidirectional_gru(steps, draw_gru_weights(3), [-w for w in draw_gru_weights(3)])
        for steps in (x[:, :1, :1], x)
    ],
}

# Each row is a function of two complex arrays.
COMPLEX_ROWS = {
    **{
        name: apply_lax(name)
        for name in ["abs", "conj", "exp", "imag", "log", "neg", "real", "square"]
    },
    **{name: getattr(lax, name) for name in ["add", "div", "mul", "sub"]},
    "add_any": lambda a, b: jax.grad(lambda a: (a * a * b).real.sum())(a),
    "complex": lambda a, b: lax.complex(a.imag, b.real),
    "conv_general_dilated": lambda a, b: convolve(a, b[:3].swapaxes(1, 2)),
    "convert_element_type": lambda a, b: a.real.astype(jnp.complex64) * b,
    "cumsum": lambda a, b: lax.cumsum(a, 1),
    "dot_general": lambda a, b: a[0] @ b[0].T,
    "eq": lambda a, b: a == b.at[1].set(a[1]),
    "fft": lambda a, b: (
        jnp.fft.fft(a),
        jnp.fft.ifft(a.ravel()),
        jnp.fft.rfft(a.real.ravel()),
        jnp.fft.irfft(a, 18),
        jnp.fft.irfft(a, 19),
        jnp.fft.fft2(a),
        jnp.fft.rfft2(a.real),
        jnp.fft.irfft2(a),
    ),
    "integer_pow": lambda a, b: [lax.integer_pow(a + 2, power) for power in (-2, 0, 3)],
    "reduce_sum": lambda a, b: a.sum(1),
    "reduce_window_sum": lambda a, b: pool(a, lax.add, np.complex64(0)),
    "select_n": lambda a, b: jnp.where(a.real > 0, a, b),
    # The rules that only move values are shared with real arrays.
    "gather": lambda a, b: jnp.take_along_axis(a, abs(b).argmax(2, keepdims=True), 2),
    "scan": lambda a, b: lax.scan(lambda state, row: (state * row + 1, state), a[0, 0], b[0]),
    "cond": lambda a, b: lax.cond(a.real[0, 0, 0] > 0, jnp.conj, jnp.exp, b),
}


def run_on_complex_inputs(row, x, y):
    results = row(lax.complex(x, y), lax.complex(y[::-1] + 1, x[::-1]))
    return jax.tree.map(lambda z: (z.real, z.imag) if jnp.iscomplexobj(z) else z, results)


ROWS = {(name, False): row for name, row in REAL_ROWS.items()} | {
    (name, True): functools.partial(run_on_complex_inputs, row)
    for name, row in COMPLEX_ROWS.items()
}


def translate_to_graph(function, arrays=(X, Y)):
    inputs = [create_placeholder(x.shape, x.dtype) for x in arrays]
    with export_mode():
        body = Body(inputs, jax.tree.leaves(translate.translate_function(function, *inputs)))
    fuse_nodes(body)
    return write_graph(body)


def run_in_onnx_runtime(function, arrays=(X, Y)):
    graph = translate_to_graph(function, arrays)
    opsets = [helper.make_opsetid("", OPSET)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {value.name: x for value, x in zip(graph.input, arrays, strict=True)})


def test_onnx_rules_all_have_a_row():
    real_rules = {*translate.RULES, *translate.CALLS, *translate.CONTROL_FLOW, *decompositions.REAL}
    assert set(REAL_ROWS) == real_rules | {PREFIX + name for name in fused_ops.RULES}
    assert set(COMPLEX_ROWS) >= {*decompositions.COMPLEX, *decompositions.PER_PLANE}


@pytest.mark.parametrize(
    ("name", "is_complex"), ROWS, ids=[f"complex-{name}" if flag else name for name, flag in ROWS]
)
def test_onnx_rule_agrees_with_jax(name, is_complex, monkeypatch):
    translated, translate_equation = set(), translate._translate_equation

    def record_equation(equation, values):
        if translate._is_dynamic(values):
            variables = *equation.invars, *equation.outvars
            has_complex = any(variable.aval.dtype.kind == "c" for variable in variables)
            translated.add((equation.primitive.name, has_complex))
            translated.add((equation.params.get("name"), has_complex))
        return translate_equation(equation, values)

    monkeypatch.setattr(translate, "_translate_equation", record_equation)
    function = ROWS[name, is_complex]
    actual = run_in_onnx_runtime(lambda x, y: function(x, y))
    assert (name, is_complex) in translated
    expected = jax.tree.leaves(jax.jit(lambda x, y: function(x, y))(X, Y))
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=2e-5, atol=2e-5, strict=True)


@pytest.mark.parametrize("size", [1, 7, 45, 64, 257, 300, 514, 1024, 3003, 10240])
@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_onnx_fft_and_its_power_match_numpy(size, batch_size):
    def compute_spectra(fft, x, y):
        inverse, half = fft.ifft(x + 1j * y), fft.rfft(x)
        power = half.real * half.real + half.imag * half.imag
        return inverse.real, inverse.imag, half.real, half.imag, power.sum(0)

    planes = np.random.default_rng(size).standard_normal((2, batch_size, size), np.float32)
    results = run_in_onnx_runtime(functools.partial(compute_spectra, jnp.fft), planes)
    for actual, expected in zip(results, compute_spectra(np.fft, *planes), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


def test_onnx_large_reductions_match_numpy():
    def reduce_axes(x):
        return x.sum(0), x.mean(1), x.mean((0, 1)), x.sum((0, 2)), x.sum(3)

    x = np.random.default_rng(0).standard_normal((4, 5, 16, 16), np.float32)
    for actual, expected in zip(run_in_onnx_runtime(reduce_axes, [x]), reduce_axes(x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: lax.cummax(x), "primitive 'cummax'"),
        (lambda x, y: jnp.sin(x + 1j * y).real, "'sin' on complex"),
        (lambda x, y: x.at[y.argmax()].set(0), "depends on the samples"),
        (lambda x, y: lax.sort([x, y], num_keys=2), "several keys"),
        (lambda x, y: jnp.fft.rfft(x, 2053).real, "prime factor 2053"),
    ],
)
def test_translate_names_unsupported_operation(function, message):
    with pytest.raises(UnsupportedOperationError, match=message):
        translate_to_graph(function)
