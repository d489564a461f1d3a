"""Serving a model on the fastest engine that can run it, without waiting for JAX to load."""

import contextlib
import hashlib
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file, write_atomically
from hfjax.core.machine import get_cache_directory
from hfjax.core.registry import has_plugin_name
from hfjax.inference.runtime import Runtime, open_graph
from hfjax.workflows.models import SHIPPED_DIRECTORY, hash_file, load, resolve_model_path

if TYPE_CHECKING:
    from hfjax.models.model_file import Model

_PACKAGE = Path(__file__).parents[1]
# The sources that decide what a model file computes, and the graph and header that it becomes.
_SOURCE_PATTERNS = (
    *(f"{package}/**/*.py" for package in ("dsp", "exporters", "models", "nn", "waveforms")),
    "waveforms/**/*.toml",
    "data/label_map.py",
    "inference/model_card.py",
)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def serve(model: "str | Path | Model") -> Runtime:
    """Make a model ready for inference, on ONNX Runtime.

    A model is converted on first use, and its graph is kept in the user's cache. A network with
    no ONNX translation is served on JAX, with a warning.

    Args:
        model: A shipped model's name, a model file, a run directory or a loaded model.

    Raises:
        UserError: If `model` cannot be found or read.
    """
    if not isinstance(model, str | Path):
        return _convert_model(model, None, None)
    path = resolve_model_path(model)
    source_digest = hash_file(path)
    # A graph beside any other model file could have come from anywhere.
    shipped_path = path.with_suffix(".onnx")
    is_shipped = path.parent == SHIPPED_DIRECTORY and shipped_path.exists()
    if is_shipped and (runtime := _try_graph(shipped_path.read_bytes(), source_digest)):
        return runtime
    name = f"{source_digest[:32]}-{_hash_sources()[:16]}.graph"
    cache_path = get_cache_directory() / "graphs" / name
    runtime = _try_graph(_read_cache(cache_path), source_digest)
    return runtime or _convert_model(load(path), source_digest, cache_path)


def _hash_sources() -> str:
    paths = sorted(path for pattern in _SOURCE_PATTERNS for path in _PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


def _try_graph(graph: bytes | None, source_digest: str) -> Runtime | None:
    """Return a runtime if `graph` loads, came from that model file, and names no plugin."""
    if graph is None:
        return None
    try:
        runtime, header = open_graph(graph)
    except Exception:  # ONNX Runtime's errors share no base.
        return None
    is_current = not has_plugin_name((header["network"], runtime.card.classes))
    return runtime if is_current and header["source"] == source_digest else None


def _read_cache(path: Path) -> bytes | None:
    """A cache entry is a graph's SHA-256 and then the graph, whose format has no checksum."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, graph = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return graph if hashlib.sha256(graph).digest() == checksum else None


def _write_cache(path: Path, graph: bytes) -> None:
    # A full disk, a read-only cache or a concurrent writer only costs another conversion.
    with (
        contextlib.suppress(OSError, UserError),
        lock_output_file(path, overwrite=True),
        write_atomically(path) as temporary_path,
    ):
        temporary_path.write_bytes(hashlib.sha256(graph).digest() + graph)


def _convert_model(model: "Model", source_digest: str | None, cache_path: Path | None) -> Runtime:
    from hfjax.backend.configure import configure_jax
    from hfjax.exporters.onnx.convert import export_onnx
    from hfjax.exporters.onnx.graph import UnsupportedOperationError

    configure_jax()
    try:
        graph = export_onnx(model, source_digest, for_serving=True)
    except UnsupportedOperationError as error:
        warnings.warn(f"serving on JAX, which is slower: no ONNX form for {error}", stacklevel=3)
        # Each size of batch is compiled now, so that a live stream never waits for one.
        for count in 1, 2, model.runtime.batch_size:
            model.runtime.log_probabilities(model.card.generate_noise(count))
        return model.runtime
    # A plugin's code, or its mode's protocol, can change while the model file does not.
    if cache_path and not has_plugin_name((model.network.config, model.classes)):
        _write_cache(cache_path, graph)
    return open_graph(graph)[0]
