"""The inference runtime, and its ONNX Runtime engine. This module imports no JAX."""

import base64
import cmath
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float, Inexact
from numpy.typing import ArrayLike

from hfjax.core.arithmetic import ceil_div
from hfjax.core.errors import UserError
from hfjax.core.machine import get_core_count
from hfjax.inference.model_card import ModelCard

FORMAT, VERSION = "hfjax-graph", 1
INPUT, OUTPUT, HEADER = "samples", "log_probabilities", "hfjax"
HOP_OUTPUT = "hop_log_probabilities"
WINDOW_GRAPH = "window_graph"
"""The metadata key of a small model's graph for one window, in base 64."""
# Fewer samples than this are processed sooner than another thread can wake.
_MIN_SHARD_SAMPLES = 1 << 14
_SHARDS_PER_CORE = 16
# The exporter has done these passes' work, and they take a third of a large graph's load time.
_SKIPPED_OPTIMISERS = {
    "CommonSubexpressionElimination",
    "ConstantFolding",
    "GatherSliceToSplitFusion",
    "MatMulScaleFusion",
    "ReshapeFusion",
    "TransposeOptimizer",
    "TransposeOptimizer_CPUExecutionProvider",
}

PendingResult = Callable[[], Float[np.ndarray, "n classes"]]
"""Waits for a computation, and returns its log probabilities."""
WindowFunction = Callable[[Inexact[np.ndarray, "1 window"]], Float[np.ndarray, "1 classes"]]


class Engine(Protocol):
    """Runs a model on validated windows."""

    name: str
    batch_size: int

    def submit(self, windows: Inexact[np.ndarray, "n window"]) -> PendingResult:
        """Start on one or more contiguous windows of the card's `dtype`."""
        ...

    def run_window(self, window: Inexact[np.ndarray, "1 window"]) -> Float[np.ndarray, "1 classes"]:
        """Return the log probabilities of one window of the card's `dtype`."""
        ...

    def classify_hops(
        self, windows: Inexact[np.ndarray, "n window"]
    ) -> Float[np.ndarray, "n hops classes"]:
        """Return the log probabilities of each hop of such windows, if the model has hops."""
        ...


class Runtime:
    """A model ready for inference.

    Attributes:
        card: The model's input format and classes.
        engine: What runs the network: "onnxruntime" or "jax".
        batch_size: A number of windows that keeps every core or device busy.
    """

    def __init__(self, card: ModelCard, engine: Engine) -> None:
        self.card = card
        self.engine = engine.name
        self.batch_size = engine.batch_size
        self._submit, self._run_window = engine.submit, engine.run_window
        self._window_shape, self._dtype = (1, card.window), card.dtype
        self._classify_hops = engine.classify_hops

    def log_probabilities(self, windows: ArrayLike) -> Float[np.ndarray, "n classes"]:
        """Return the natural logarithm of each class's probability, for each window.

        Args:
            windows: (n, `card.window`) samples at `card.rate_hz`, complex if `card.iq`.

        Raises:
            UserError: If `windows` has another shape or type, or holds NaN or infinity.
        """
        windows = np.asarray(windows)
        is_one_window = windows.shape == self._window_shape and windows.dtype == self._dtype
        # For the lowest latency. A finite energy is the quickest test that all samples are.
        if is_one_window and cmath.isfinite(np.vdot(windows, windows)):
            return self._run_window(windows)
        return self.submit(windows)()

    def hop_log_probabilities(self, windows: ArrayLike) -> Float[np.ndarray, "n hops classes"]:
        """Return `log_probabilities` for each of the `card.hop_count` hops at each window's middle.

        Raises:
            UserError: As `log_probabilities` does, or if `card.hop_count` is 0.
        """
        if not self.card.hop_count:
            raise UserError("this model classifies only whole windows; call log_probabilities")
        samples = self._convert_input(np.asarray(windows))
        if not len(samples):
            return np.empty((0, self.card.hop_count, len(self.card.classes)), np.float32)
        return self._classify_hops(samples)

    def submit(self, windows: ArrayLike) -> PendingResult:
        """Start `log_probabilities`, and return a function that waits for the result."""
        samples = self._convert_input(np.asarray(windows))
        if not len(samples):
            return lambda: np.empty((0, len(self.card.classes)), np.float32)
        return self._submit(samples)

    def _convert_input(self, windows: np.ndarray) -> Inexact[np.ndarray, "n window"]:
        card = self.card
        if windows.shape[1:] != (card.window,) or windows.dtype.kind not in (
            "c" if card.iq else "fiub"
        ):
            raise UserError(
                f"this model takes windows of {card.window} {'complex' if card.iq else 'real'} "
                f"samples at {card.rate_hz:g} Hz, not {windows.dtype} of shape {windows.shape}"
            )
        is_wider = windows.itemsize > self._dtype.itemsize
        if is_wider and card.preprocessing == "unit-power" and windows.dtype.kind in "fc":
            windows = _scale_into_float32(windows)
        windows = np.ascontiguousarray(windows, self._dtype)
        if np.count_nonzero(np.isfinite(windows)) < windows.size:
            raise UserError("the samples hold NaN or infinite values; remove those windows")
        return windows


def _scale_into_float32(windows: Inexact[np.ndarray, "n window"]) -> np.ndarray:
    """Bring each window's peak near 1 by a power of two, which changes no mantissa."""
    planes = np.ascontiguousarray(windows).view(windows.real.dtype)
    _, exponent = np.frexp(abs(planes).max(1, keepdims=True))
    return np.ldexp(planes, -exponent).view(windows.dtype)


def _view_as_planes(windows: np.ndarray) -> np.ndarray:
    return windows[..., None].view(np.float32) if windows.dtype.kind == "c" else windows


def _bind_buffers(session: Any, card: ModelCard) -> WindowFunction:
    """Return a function that runs one window through buffers that are bound beforehand."""
    from onnxruntime import OrtValue

    window, result = np.empty((1, card.window), card.dtype), np.empty((1, len(card.classes)), "f")
    binding, wrap = session.io_binding(), OrtValue.ortvalue_from_numpy
    samples, output = session.get_inputs()[0], session.get_outputs()[0]
    rows = slice(None) if samples.name == INPUT else 0  # A window's own graph has no batch axis.
    binding.bind_ortvalue_input(samples.name, wrap(_view_as_planes(window)[rows]))
    binding.bind_ortvalue_output(output.name, wrap(result[rows]))

    def run_window(source: np.ndarray) -> np.ndarray:
        window[...] = source
        session.run_with_iobinding(binding)
        return result.copy()

    return run_window


class _ThreadBuffers(threading.local):
    """Gives each thread that calls its own buffers."""

    def __init__(self, session: Any, card: ModelCard) -> None:
        self.run_window = _bind_buffers(session, card)


class _OnnxEngine:
    """Each window runs alone on one core, so its result is the same bits in any batch."""

    name = "onnxruntime"

    def __init__(self, session: Any, window_session: Any, card: ModelCard) -> None:
        self._session, self._buffers = session, _ThreadBuffers(window_session, card)
        self._core_count = get_core_count()
        self._min_shard_size = ceil_div(_MIN_SHARD_SAMPLES, card.window)
        self._pool = ThreadPoolExecutor(self._core_count, "hfjax-serve")
        self.batch_size = _SHARDS_PER_CORE * self._min_shard_size * self._core_count

    def run_window(self, window: Inexact[np.ndarray, "1 window"]) -> Float[np.ndarray, "1 classes"]:
        return self._buffers.run_window(window)

    def _run_shard(self, windows: np.ndarray) -> np.ndarray:
        if len(windows) == 1:
            return self.run_window(windows)
        return self._session.run([OUTPUT], {INPUT: _view_as_planes(windows)})[0]

    def submit(self, windows: Inexact[np.ndarray, "n window"]) -> PendingResult:
        if len(windows) < 2 * self._min_shard_size or self._core_count == 1:
            result = self._run_shard(windows)
            return lambda: result
        shard_count = min(len(windows) // self._min_shard_size, self._core_count)
        results = self._pool.map(self._run_shard, np.array_split(windows, shard_count))
        return lambda: np.concatenate(list(results))

    def classify_hops(
        self, windows: Inexact[np.ndarray, "n window"]
    ) -> Float[np.ndarray, "n hops classes"]:
        def run_window(window: np.ndarray) -> np.ndarray:
            return self._session.run([HOP_OUTPUT], {INPUT: _view_as_planes(window[None])})[0]

        return np.concatenate(list(self._pool.map(run_window, windows)))


def _create_session(graph: bytes) -> Any:
    # ONNX Runtime reports each use to its vendor unless this is set when it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # It may have been imported before hfjax.
        onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        graph, options, ["CPUExecutionProvider"], disabled_optimizers=_SKIPPED_OPTIMISERS
    )


def open_graph(graph: bytes) -> tuple[Runtime, dict[str, Any]]:
    """Return a runtime for the content of an ONNX file that hfjax wrote, and the file's header."""
    window_session = session = _create_session(graph)
    metadata = session.get_modelmeta().custom_metadata_map
    if WINDOW_GRAPH in metadata:
        window_session = _create_session(base64.b64decode(metadata[WINDOW_GRAPH]))
    header = json.loads(metadata[HEADER])
    fields = header["card"]
    if HOP_OUTPUT not in (output.name for output in session.get_outputs()):
        fields = fields | {"hop_count": 0, "hop_samples": 0}
    card = ModelCard(**fields | {name: tuple(fields[name]) for name in ("classes", "protocols")})
    return Runtime(card, _OnnxEngine(session, window_session, card)), header
