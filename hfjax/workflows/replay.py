"""Finding or computing a model's replay set: in the model, in the package, or in the cache."""

import contextlib
import hashlib
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from hfjax.config.loader import load_data_config
from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file, write_atomically
from hfjax.core.machine import get_cache_directory
from hfjax.core.progress import show_progress
from hfjax.data.batch import Batch
from hfjax.data.synthetic.generator import MAX_SEED, Synthesiser, make_stream_id
from hfjax.inference.runtime import Runtime
from hfjax.models.model_file import Model
from hfjax.models.output_layer import build_embedding_model, compute_embeddings
from hfjax.models.replay_set import ReplaySet
from hfjax.workflows.models import SHIPPED_DIRECTORY
from hfjax.workflows.serve import serve

SUFFIX, VERSION = ".replay", 1
_MIN_WINDOWS, _MAX_WINDOWS, _WINDOWS_PER_CLASS = 2048, 12_288, 256
_BATCH_SIZE = 128


def serve_embeddings(model: Model) -> Runtime:
    """Return the runtime for `compute_embeddings`. Raises `UserError` if `model` has none."""
    # A file's graph is cached by its content, which teaching does not change.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "embedding.hfjax"
        build_embedding_model(model).save(path)
        return serve(path)


def load_replay_set(model: Model, runtime: Runtime, progress: bool = False) -> ReplaySet:
    """Return the replay set of `model`. It is synthesised and cached if there is none.

    Args:
        model: The model to teach.
        runtime: The result of `serve_embeddings`.
        progress: Whether to show the progress of synthesis on standard error.

    Raises:
        UserError: If the model has no synthetic data.
    """
    if model.replay_set is not None:
        return model.replay_set
    cache_path = get_cache_directory() / "replay" / f"{_hash_model(model)[:32]}{SUFFIX}"
    for path in *SHIPPED_DIRECTORY.glob(f"*{SUFFIX}"), cache_path:
        if (replay_set := read_replay_set(path, model)) is not None:
            return replay_set
    replay_set = _embed_batches(runtime, _synthesise_batches(model, progress))
    # A full disk, a read-only cache or a concurrent writer only costs another synthesis.
    with contextlib.suppress(OSError, UserError), lock_output_file(cache_path, overwrite=True):
        _save_replay_set(replay_set, model, cache_path)
    return replay_set


def write_replay_set(model: Model, path: Path, batches: Iterable[Batch] | None = None) -> None:
    """Write the replay set that is shipped beside `model`.

    Args:
        model: A model that has not been taught.
        path: The file to write or replace.
        batches: Windows whose labels index `model.classes`. By default, they are synthesised.
    """
    batches = _synthesise_batches(model, progress=True) if batches is None else batches
    _save_replay_set(_embed_batches(serve_embeddings(model), batches), model, path)


def read_replay_set(path: Path, model: Model) -> ReplaySet | None:
    """Return the replay set in `path`, or None if it is missing, corrupt or another model's."""
    try:
        with np.load(path) as arrays:
            if (arrays["version"], arrays["model"]) == (VERSION, _hash_model(model)):
                return ReplaySet.from_arrays(arrays, len(model.classes))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
        pass
    return None


def _hash_model(model: Model) -> str:
    description = repr((model.network.config.name, model.classes)).encode()
    return hashlib.sha256(description + np.concatenate(model.weights).tobytes()).hexdigest()


def _save_replay_set(replay_set: ReplaySet, model: Model, path: Path) -> None:
    header = {"version": np.array(VERSION), "model": np.array(_hash_model(model))}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **header, **replay_set.to_arrays())


def _embed_batches(runtime: Runtime, batches: Iterable[Batch]) -> ReplaySet:
    parts = [
        (compute_embeddings(runtime, np.asarray(batch.samples)), np.asarray(batch.label))
        for batch in batches
    ]
    return ReplaySet.from_embeddings(*map(np.concatenate, zip(*parts, strict=True)))


def _synthesise_batches(model: Model, progress: bool) -> Iterator[Batch]:
    """Yield windows like those that trained `model`, with labels that index its classes."""
    if "data" not in model.recipe:
        raise UserError(
            "this model was trained on stored data only, so there are no examples of its classes "
            "to fit a new one against; train it on recordings of all the classes instead"
        )
    section = model.recipe["data"]
    if snr_db := model.recipe.get("training", {}).get("snr_db"):
        section = section | {"snr_db": snr_db}
    data = load_data_config({"data": section}).data
    labels = np.array([model.classes.index(name) for name in data.task.classes])
    window_count = min(max(_WINDOWS_PER_CLASS * len(labels), _MIN_WINDOWS), _MAX_WINDOWS)
    batches = Synthesiser(data).host_batches(make_stream_id(MAX_SEED), _BATCH_SIZE, 0, window_count)
    with show_progress("synthesise the old classes", progress) as report:
        done_count = 0
        for batch in batches:
            yield batch._replace(label=labels[np.asarray(batch.label)])
            done_count += np.size(batch.label)
            report(done_count, window_count, "")
