"""The tuned layers against JAX's and Flax's built-in ones."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

from hfjax.backend.dispatch import ACCELERATOR_POLICY, CPU_POLICY, use_policy
from hfjax.nn.attention import compute_attention
from hfjax.nn.blocks import ConvBlock
from hfjax.nn.composite import export_mode
from hfjax.nn.convolution import convolve_2d
from hfjax.nn.losses import compute_loss
from hfjax.nn.preprocessing import normalise_power
from hfjax.nn.recurrent import BidirectionalGru

rng = np.random.default_rng(0)


def draw_normal(*shape):
    return jnp.array(rng.normal(size=shape), jnp.float32)


def convolve_with_lax(x, weights, stride):
    layout = "CHWN", "OIHW", "CHWN"
    return lax.conv_general_dilated(x, weights, stride, "SAME_LOWER", dimension_numbers=layout)


def compute_value_and_gradients(function, *arguments):
    @jax.jit
    def run(*arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, pull_back(jnp.cos(jnp.arange(value.size)).reshape(value.shape))

    return run(*arguments)


def assert_close(actual, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=3e-4, rtol=1e-3), actual, expected
    )


@pytest.mark.parametrize(
    ("size", "kernel", "stride"),
    [
        ((13, 20), (4, 4), (2, 2)),
        ((8, 9), (6, 4), (2, 2)),
        ((7, 10), (3, 3), (2, 2)),
        ((5, 4), (2, 2), (2, 2)),
        ((1, 2), (4, 4), (2, 2)),
        ((6, 8), (1, 1), (2, 2)),
        ((4, 30), (3, 5), (1, 1)),
        ((1, 100), (1, 24), (1, 16)),
    ],
)
def test_convolution_and_its_gradients(size, kernel, stride):
    x, weights = draw_normal(4, *size, 3), draw_normal(3, 4, *kernel)
    expected = compute_value_and_gradients(lambda x, w: convolve_with_lax(x, w, stride), x, weights)
    sliced = replace(ACCELERATOR_POLICY, convolution="slices", reduction_slice_length=3)
    for policy in CPU_POLICY, ACCELERATOR_POLICY, sliced:
        with use_policy(policy):
            actual = compute_value_and_gradients(lambda x, w: convolve_2d(x, w, stride), x, weights)
        assert_close(actual, expected)


@pytest.mark.parametrize(("width", "pad"), [(16, 1), (17, 2)])
def test_winograd_convolution_matches_lax_to_float32_precision(width, pad):
    x, weights = draw_normal(48, 2, width, 16), draw_normal(49, 48, 1, 3)

    def convolve(x, weights):
        return convolve_2d(x, weights, (1, 1), (0, pad))

    assert "f32[6,49,48]" in str(jax.make_jaxpr(convolve)(x, weights))
    actual = compute_value_and_gradients(convolve, x, weights)
    with use_policy(ACCELERATOR_POLICY):
        expected = compute_value_and_gradients(convolve, x, weights)
    for a, b in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5 * np.abs(np.asarray(b)).max())


def test_folded_block_with_bias_and_padding_matches_unfolded():
    block = ConvBlock(1, 12, (1, 3), nnx.Rngs(0), padding=(0, 2), norm=True)
    block.bias[...], x = draw_normal(12), draw_normal(1, 2, 9, 5) + 1
    graph, state = nnx.split(block)

    def run_block(x):
        block = nnx.merge(graph, state, copy=True)
        y = block(x)
        return jnp.concatenate([y.ravel(), block.norm.mean[...], block.norm.variance[...]])

    actual = compute_value_and_gradients(run_block, x)
    with export_mode():
        assert_close(actual, compute_value_and_gradients(run_block, x))


@pytest.mark.parametrize("inputs", [1, 5], ids=["folded", "general"])
def test_residual_block_matches_reference_in_training_and_inference(inputs):
    graph, parameters, statistics = nnx.split(
        ConvBlock(
            inputs,
            16,
            (3, 2),
            nnx.Rngs(0),
            stride=(2, 2),
            bias=False,
            norm=True,
            residual=True,
            patch=(4, 4),
        ),
        nnx.Param,
        ...,
    )
    parameters, x = (
        jax.tree.map(lambda w: draw_normal(*w.shape), parameters),
        draw_normal(inputs, 9, 12, 6) + 1,
    )

    def run_reference(parameters, x, moments=None):
        block = nnx.to_pure_dict(parameters)
        y = convolve_with_lax(x, block["weight"], (2, 2)).T
        mean, variance = moments or (y.mean((0, 1, 2)), y.var((0, 1, 2)))
        y = (y - mean) / jnp.sqrt(variance + 1e-5) * block["norm"]["scale"] + block["norm"]["bias"]
        return jax.nn.relu(y.T + convolve_with_lax(x, block["shortcut"], (2, 2)))

    def run_block(parameters, x):
        return nnx.merge(graph, parameters, statistics, copy=True)(x)

    assert_close(
        compute_value_and_gradients(run_block, parameters, x),
        compute_value_and_gradients(run_reference, parameters, x),
    )

    @jax.jit
    def train_once_then_infer(x):
        block = nnx.merge(graph, parameters, statistics, copy=True)
        block(x)
        block.eval()
        return block(x)

    y = convolve_with_lax(x, parameters["weight"][...], (2, 2))
    moments = 0.1 * y.mean((1, 2, 3)), 0.9 + 0.1 * y.var((1, 2, 3))
    assert_close(train_once_then_infer(x), run_reference(parameters, x, moments))


def test_gru_matches_flax():
    gru, x = BidirectionalGru(5, 4, nnx.Rngs(0)), draw_normal(5, 7, 3)
    for half, weights, reverse in zip(
        jnp.split(gru(x), 2), (gru.forward, gru.backward), (False, True), strict=True
    ):
        cell = nnx.GRUCell(5, 4, rngs=nnx.Rngs(1))
        cell.dense_i.kernel[...], cell.dense_h.kernel[...] = (
            weights.from_input.weight.T,
            weights.recurrent.T,
        )
        state = jnp.zeros((3, 4))
        for step in x.transpose(1, 2, 0)[:: -1 if reverse else 1]:
            state, _ = cell(state, step)
        assert_close(half[:, -1].T, state)


@pytest.mark.parametrize(("size", "head_count"), [(1, 1), (8, 1), (12, 3), (40, 1)])
def test_attention_matches_jax(size, head_count):
    projections = draw_normal(3 * size, 5, 2)
    query, key, value = projections.reshape(3, head_count, -1, 5, 2).transpose(0, 4, 3, 1, 2)
    expected = jax.jit(jax.nn.dot_product_attention)(query, key, value).reshape(2, 5, size).T
    assert_close(jax.jit(lambda x: compute_attention(x, head_count))(projections), expected)


@pytest.mark.parametrize("padding", [None, (0, 2)])
def test_block_with_folded_rows_matches_lax(padding):
    block = ConvBlock(3, 4, (2, 3), nnx.Rngs(0), stride=(1, 2), padding=padding)
    block.bias[...], x = draw_normal(4), draw_normal(3, 2, 9, 5)
    borders = "SAME_LOWER" if padding is None else [(size, size) for size in padding]
    layout = "CHWN", "OIHW", "CHWN"
    y = lax.conv_general_dilated(x, block.weight[...], (1, 2), borders, dimension_numbers=layout)
    assert_close(nnx.jit(ConvBlock.__call__)(block, x), jax.nn.relu(y.T + block.bias[...]).T)


@pytest.mark.parametrize("policy", [CPU_POLICY, ACCELERATOR_POLICY], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_normalise_power_at_any_level(policy, dtype):
    window = rng.normal(size=200).astype(np.float32).view(dtype)
    expected = window / np.sqrt(np.mean(abs(window) ** 2))
    with use_policy(policy):
        normalise = jax.jit(lambda x: normalise_power(x)).lower(np.stack([window] * 2)).compile()
    for level in np.float32([1e-35, 1e-17, 1e-12, 1e-3, 1, 1e12, 1e20, 1e37]):
        actual = normalise(np.stack([level * window, window]))
        np.testing.assert_allclose(
            actual, [expected, expected], atol=1e-2 if level < 1e-30 else 1e-5
        )
    silent, corrupt = normalise(np.stack([0 * window, np.append(window[1:], dtype(np.inf))]))
    assert not silent.any() and np.isnan(corrupt).any()


def test_loss_sums_the_modes_of_a_protocol_label():
    probabilities = np.array([[0.5, 0.3, 0.2]] * 2)
    label_mask = np.concatenate([np.eye(3, dtype=bool), [[False, True, True]]])
    loss = compute_loss(jnp.log(probabilities) + 7, np.array([1, 3]), label_mask)
    np.testing.assert_allclose(loss, -np.log([0.3, 0.5]), atol=1e-5)
