"""The layers' composite calls, as the operators that ONNX has for them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hfjax.exporters.onnx.elementwise import emit_elementwise
from hfjax.exporters.onnx.graph import Value, emit_node
from hfjax.exporters.onnx.linear_ops import emit_conv
from hfjax.exporters.onnx.shape_ops import emit_pad, emit_transpose, make_flat_indices, take_flat
from hfjax.nn.convolution import Pair, compute_output_size, compute_padding

_LONG_KERNEL = 16


def _to_pair(values: Any) -> Pair:
    return int(values[0]), int(values[1])


def _compute_borders(size: Any, kernel: Any, stride: Any) -> np.ndarray:
    """Return the padding before and after each axis."""
    before = np.array(compute_padding(_to_pair(size), _to_pair(kernel), _to_pair(stride)))
    span = (np.array(compute_output_size(size, _to_pair(stride))) - 1) * stride + kernel
    return np.stack([before, np.maximum(span - size - before, 0)], axis=1)


def _emit_convolution(x: Value, weights: Value, stride: Any, pad: Any = None) -> Value:
    borders = _compute_borders(x.shape[1:3], weights.shape[2:], stride)
    borders = borders if pad is None else np.stack([pad, pad], axis=1)
    y = emit_conv(
        emit_transpose(x, (3, 0, 1, 2)), weights, stride.tolist(), borders.tolist(), (1, 1)
    )
    return emit_transpose(y, (1, 2, 3, 0))


def _emit_patches(x: Value, kernel: Any, stride: Any) -> Value:
    borders = _compute_borders(x.shape[1:3], kernel, stride)
    config = [(0, 0, 0), *((*pair, 0) for pair in borders), (0, 0, 0)]
    padded = emit_pad(x, np.zeros((), x.dtype), padding_config=config)
    height, width = compute_output_size(_to_pair(x.shape[1:3]), _to_pair(stride))
    channels, batch = x.shape[0], x.shape[3]
    tiles = channels, height, int(kernel[0]), width, int(kernel[1]), batch
    if (kernel == stride).all() and math.prod(tiles) == padded.size:
        tiled = emit_transpose(padded.reshape(tiles), (0, 2, 4, 1, 3, 5))
        return tiled.reshape((-1, height * width * batch))
    views = np.lib.stride_tricks.sliding_window_view(make_flat_indices(padded), kernel, (1, 2))
    views = views[:, :: stride[0], :: stride[1]][:, :height, :width].transpose(0, 4, 5, 1, 2, 3)
    indices = views.reshape(-1, height * width * batch)
    if kernel[1] < _LONG_KERNEL:
        return take_flat(padded, indices)
    # A long patch is copied as a row, and the product that follows reads it transposed.
    return emit_transpose(take_flat(padded, indices.T), (1, 0))


def _emit_gru(x: Value, weight: Any, bias: Any, recurrent: Any, candidate_bias: Any) -> Value:
    hidden = len(candidate_bias)
    _, steps, batch = x.shape
    # ONNX has the update gate before the reset gate.
    order = np.arange(3 * hidden).reshape(3, -1)[[1, 0, 2]].ravel()
    biases = np.concatenate([bias[order], np.zeros(2 * hidden, bias.dtype), candidate_bias])
    inputs = emit_transpose(x, (1, 2, 0)), weight[None, order], recurrent[None, order], biases[None]
    states = emit_node(
        "GRU", inputs, (steps, 1, batch, hidden), hidden_size=hidden, linear_before_reset=1
    )
    return emit_transpose(states.reshape((steps, batch, hidden)), (2, 0, 1))


def _emit_one_step_gru(x: Value, *weights: Any) -> Value | None:
    """Over one step both directions read the same input from a state of zeros, which leaves
    three small products."""
    if x.shape[1:] != (1, 1):
        return None
    gates, biases = (
        np.concatenate([w.reshape(3, len(w) // 3, -1) for w in weights[index::4]], axis=1).mT
        for index in (0, 1)
    )

    def emit_gate(index: int, sign: int = 1) -> Value:
        inputs = x.reshape((1, -1)), sign * gates[index], sign * biases[index]
        return emit_node("Gemm", inputs, biases[index].shape)

    reset = emit_elementwise("Sigmoid", emit_gate(0))
    replace = emit_elementwise("Sigmoid", emit_gate(1, -1))
    candidate = emit_node(
        "Gemm", [reset, np.diag(np.concatenate(weights[3::4])), emit_gate(2)], reset.shape
    )
    return emit_elementwise("Mul", emit_elementwise("Tanh", candidate), replace).reshape((-1, 1, 1))


# Each with the number of axes of its first argument, which `vmap` would change.
RULES: dict[str, tuple[int, Callable[..., Value | None]]] = {
    "convolve_2d": (4, _emit_convolution),
    "extract_patches": (4, _emit_patches),
    "run_gru": (3, _emit_gru),
    "run_bidirectional_gru": (3, _emit_one_step_gru),
}
