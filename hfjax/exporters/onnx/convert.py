"""A trained model as one ONNX file."""

import base64
import json

import jax
import numpy as np
from jax import lax
from onnx import GraphProto, helper

from hfjax.backend.mesh import jit_with_options
from hfjax.core.errors import UserError
from hfjax.exporters.header import format_header
from hfjax.exporters.onnx.fusion import fuse_nodes
from hfjax.exporters.onnx.graph import (
    Body,
    UnsupportedOperationError,
    create_placeholder,
    emit_node,
)
from hfjax.exporters.onnx.shape_ops import emit_split
from hfjax.exporters.onnx.translate import translate_function
from hfjax.exporters.onnx.writer import declare_value, write_graph
from hfjax.inference.model_card import ModelCard
from hfjax.inference.runtime import HEADER, HOP_OUTPUT, INPUT, OUTPUT, WINDOW_GRAPH, open_graph
from hfjax.models.model_file import Model
from hfjax.nn.composite import export_mode

OPSET, IR_VERSION = 18, 8
_CHECK_WINDOW_COUNT, _CHECK_TOLERANCE = 4, 1e-2
# The loop costs a few microseconds, which only a small network notices.
_MAX_WINDOW_GRAPH_BYTES = 1 << 20


def translate_model(model: Model, include_hops: bool = False) -> Body:
    """Return the graph from one window to its log probabilities. See `export_onnx`."""
    task = model.task
    window = create_placeholder((task.window, 2) if task.iq else (task.window,), np.float32)
    planes = emit_split(window, sizes=[1, 1], axis=1) if task.iq else [window]

    def compute_logits(*planes: jax.Array) -> list[jax.Array]:
        samples = lax.complex(*planes) if task.iq else planes[0]
        if include_hops and model.card.hop_count:
            return [x[0] for x in model.network.compute_hop_logits(model.weights, samples)]
        return [model.network.logits(model.weights, samples)[0]]

    with export_mode():
        outputs = translate_function(compute_logits, *(plane.reshape([1, -1]) for plane in planes))
    body = Body([window], [emit_node("LogSoftmax", [logits], logits.shape) for logits in outputs])
    fuse_nodes(body)
    return body


def export_onnx(model: Model, source_digest: str | None, for_serving: bool = False) -> bytes:
    """Return the content of an ONNX file, checked against JAX.

    The graph is a loop over the batch, around a body for one window. Every shape in the body is
    then static, and no window's result can depend on the rest of its batch.

    Args:
        model: The model to translate.
        source_digest: The SHA-256 of its model file, if it has one.
        for_serving: Whether to add what only `hfjax.serve` reads: a second output for a model
            with hops, and a small model's body as a graph of its own, without the loop's overhead.

    Raises:
        UnsupportedOperationError: If the network has no translation that agrees with JAX.
        UserError: If the network's output is NaN.
    """
    body = translate_model(model, include_hops=for_serving)
    window_graph = write_graph(body)
    outputs = dict(zip([OUTPUT, HOP_OUTPUT], body.outputs, strict=False))
    loop = helper.make_node("Scan", [INPUT], [*outputs], num_scan_inputs=1, body=window_graph)
    graph = helper.make_graph(
        [loop],
        model.network.config.name,
        [declare_value(INPUT, np.float32, ("batch", *body.inputs[0].shape))],
        [declare_value(name, np.float32, ("batch", *x.shape)) for name, x in outputs.items()],
    )
    metadata = {HEADER: format_header(model, source_digest), "classes": json.dumps(model.classes)}
    if for_serving and window_graph.ByteSize() <= _MAX_WINDOW_GRAPH_BYTES:
        metadata[WINDOW_GRAPH] = base64.b64encode(_serialise_graph(window_graph, {})).decode()
    content = _serialise_graph(graph, metadata)
    _check_against_jax(content, model)
    return content


def _serialise_graph(graph: GraphProto, metadata: dict[str, str]) -> bytes:
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="hfjax",
    )
    helper.set_model_props(proto, metadata)
    return proto.SerializeToString()


def _make_check_windows(card: ModelCard) -> np.ndarray:
    """Return noise, half of it with a tone, so that a peak search has a clear result."""
    windows = card.generate_noise(_CHECK_WINDOW_COUNT)
    frequencies = np.linspace(0.1, 0.3, _CHECK_WINDOW_COUNT // 2)[:, None]
    tones = 3 * np.exp(2j * np.pi * frequencies * np.arange(card.window))
    windows[1::2] += tones if card.iq else tones.real
    return windows


def _check_against_jax(content: bytes, model: Model) -> None:
    """A user's network may use a primitive in a way that no test covers."""
    windows = _make_check_windows(model.card)
    try:
        actual = open_graph(content)[0].log_probabilities(windows)
    except Exception as error:  # ONNX Runtime's errors share no base.
        raise UnsupportedOperationError(
            f"an operation that ONNX Runtime rejects ({error})"
        ) from error
    expected = np.asarray(jit_with_options(model.log_probabilities)(windows))
    if np.isnan(expected).any():
        raise UserError("the network gives NaN for ordinary input; check its weights, or retrain")
    if not np.allclose(actual, expected, rtol=_CHECK_TOLERANCE, atol=_CHECK_TOLERANCE):
        raise UnsupportedOperationError("an operation on which ONNX Runtime and JAX disagree")
