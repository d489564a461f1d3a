"""Synthetic data sets, for a user's own code and on disk."""

import functools
import multiprocessing
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, SupportsIndex

import jax
import numpy as np
from jaxtyping import ArrayLike, Integer

from hfjax.backend.configure import configure_jax
from hfjax.backend.distributed import is_primary
from hfjax.backend.fork_proxy import ForkSafe
from hfjax.backend.transfer import move_arrays
from hfjax.config.loader import Preset, has_scenes, load_data_config
from hfjax.config.overrides import Overrides
from hfjax.config.unused_keys import check_data_overrides, check_override_sections
from hfjax.core.errors import UserError
from hfjax.core.progress import show_progress
from hfjax.data.batch import Batch
from hfjax.data.config import DataConfig
from hfjax.data.stored import writer
from hfjax.data.synthetic.generator import (
    MAIN_STREAM,
    STREAM_WINDOWS,
    StreamId,
    Synthesiser,
    make_stream_id,
)
from hfjax.dsp import uint64
from hfjax.workflows.scenes import scene_dataset, write_scenes

MAX_BATCH_SAMPLES = 1 << 30
# Above every fold's streams.
_FIRST_HOST_STREAM = 1 << 15
_UNSUPPORTED_SUFFIXES = ".npy", ".h5", ".hdf5", ".pkl", ".pt", ".csv", ".wav", ".zip"


class Dataset:
    """A sequence of labelled windows. Window i depends only on the config and seed.

    It has `count` windows, or is unbounded. It indexes and pickles, as the loaders of Grain and
    PyTorch need. `windows`, `batch` and `batches` raise `UserError` for an index out of range, and
    for a batch that is empty or has over 2^30 samples.
    """

    def __init__(
        self, config: DataConfig, seed: int, host: int = 0, count: int | None = None
    ) -> None:
        configure_jax()
        if count is not None and not 1 <= (count := operator.index(count)) <= STREAM_WINDOWS:
            raise UserError(f"`count` must be from 1 to 2^48, not {count}")
        if not 0 <= host < _FIRST_HOST_STREAM:
            raise UserError(f"`host` must be from 0 to {_FIRST_HOST_STREAM - 1}, not {host}")
        self.config = config
        self.classes = config.task.classes
        self.rate_hz = config.rate_hz
        self._stream_id = make_stream_id(seed, _FIRST_HOST_STREAM + host if host else MAIN_STREAM)
        self._seed, self._host, self._count = seed, host, count
        self._synthesiser = Synthesiser(config)
        self._read_windows = ForkSafe(
            functools.partial(_read_windows, self._synthesiser, self._stream_id)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_dataset, (self.config, self._seed, self._host, self._count)

    def __repr__(self) -> str:
        # Grain compares this with a checkpoint's.
        return f"Dataset({self.config!r}, {self._seed}, {self._host}, {self._count})"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self._count is None:
            raise TypeError("this data set is unbounded; pass `count` to hfjax.dataset")
        return self._count

    def __getitem__(self, index: SupportsIndex) -> Batch:
        """Return one window, as NumPy arrays with no batch axis. Raises `IndexError`."""
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Batch]:
        """Return the window at each of `indices`. PyTorch's loader calls this for each batch."""
        positions, stop = [], self._count or STREAM_WINDOWS
        for index in map(operator.index, indices):
            if not -(self._count or 0) <= index < stop:
                raise IndexError(f"index {index} is out of range for a data set of {stop} windows")
            positions.append(index % stop)
        return self._read_windows(positions)

    def windows(self, first: int, count: int) -> Batch:
        """Return `count` windows from index `first`."""
        # NumPy's integers wrap round on overflow, so indices are converted to Python's.
        first, count = operator.index(first), operator.index(count)
        self._check_range(first, count, batch_size=count)
        return self._synthesiser.on_one_device(self._stream_id, uint64.split_integer(first), count)

    def batch(self, step: Integer[ArrayLike, ""], size: int) -> Batch:
        """Return `size` windows from index `step * size`.

        `step` may be traced, inside `jit`, `scan` or `vmap`. It is then read as an unsigned 32-bit
        integer, and its range cannot be checked.
        """
        size = operator.index(size)
        first: uint64.UInt64Pair
        if isinstance(step, jax.core.Tracer):
            self._check_range(0, 0, batch_size=size)
            first = uint64.multiply_uint32(step, size)
        else:
            index = operator.index(step) * size  # type: ignore[arg-type]
            self._check_range(index, size, batch_size=size)
            first = uint64.split_integer(index)
        return self._synthesiser.traceable_batch(self._stream_id, first, size)

    def batches(self, size: int, count: int | None = None, first: int = 0) -> Iterator[Batch]:
        """Iterate over batches of `size`, from index `first`, for `count` windows or to the end.

        Every device synthesises ahead of the reader.
        """
        size, first = operator.index(size), operator.index(first)
        stop = self._count or STREAM_WINDOWS
        count = max(stop - first, 1) if count is None else operator.index(count)
        self._check_range(first, count, batch_size=size)
        batches = self._synthesiser.batches(self._stream_id, size, first, first + count)
        # Arrays on different devices cannot meet in one computation, so all go to the first.
        device = jax.local_devices()[0]
        return (move_arrays(batch, device) for batch in batches)

    def _check_range(self, first: int, count: int, batch_size: int) -> None:
        if self._read_windows.is_forked:
            raise UserError("JAX would deadlock in this forked process; index the data set instead")
        max_size = MAX_BATCH_SAMPLES // self.config.window
        if not 1 <= batch_size <= max_size:
            raise UserError(f"a batch holds 1 to {max_size} such windows, not {batch_size}")
        if not 0 <= first <= first + count <= (self._count or STREAM_WINDOWS):
            last = self._count - 1 if self._count else "2^48"
            raise UserError(
                f"windows are numbered from 0 to {last}, but {count} from {first} were requested"
            )


def _read_windows(synthesiser: Synthesiser, stream_id: StreamId, indices: list[int]) -> list[Batch]:
    def convert_window(batch: Batch) -> Batch:
        window = jax.tree.map(lambda column: np.array(column)[0], batch)
        # PyTorch's losses take 64-bit labels.
        return window._replace(label=np.int64(window.label))

    pending = [synthesiser.on_one_device(stream_id, uint64.split_integer(i), 1) for i in indices]
    return list(map(convert_window, pending))


def _unpickle_dataset(config: DataConfig, seed: int, host: int, count: int | None) -> Dataset:
    # A loader's worker would otherwise reserve most of the GPU. This has no effect once JAX runs.
    if multiprocessing.current_process().daemon and not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")
    return Dataset(config, seed, host, count)


def _load_stream(preset: Preset, seed: int | None, overrides: Overrides) -> tuple[DataConfig, int]:
    config = load_data_config(preset, overrides)
    check_data_overrides(config.data, overrides)
    if seed is None:
        check_override_sections(overrides, ("seed", "data"), "a data set")
        return config.data, config.seed
    check_override_sections(overrides, ("data",), "a data set with `seed`")
    return config.data, seed


def dataset(
    preset: Preset = "paper-modulation",
    seed: int | None = None,
    *,
    count: int | None = None,
    overrides: Overrides = (),
    host: int = 0,
) -> Dataset:
    """Return a config's synthetic data set.

    Args:
        preset: A preset's name, a config file, a loaded config or a mapping.
        seed: From 0 to 2^32 - 1. By default, the config's.
        count: The number of windows, which gives it a length. By default it is unbounded.
        overrides: Changes to `seed` or to keys under `data`.
        host: From 0 to 32767. Each host gets windows that no other has.

    Raises:
        UserError: The config is invalid, or an override has no effect.
    """
    return Dataset(*_load_stream(preset, seed, overrides), host, count)


def generate(
    preset: Preset,
    count: int,
    out: str | Path,
    *,
    seed: int | None = None,
    overrides: Overrides = (),
    overwrite: bool = False,
    progress: bool = True,
) -> None:
    """Write the first `count` windows of `dataset(preset, seed)`, or resume writing them.

    For a preset of scenes, write those of `scene_dataset(preset, seed)` as annotated SigMF.

    Args:
        preset, seed, overrides: As for `dataset`.
        count: The number of windows or scenes.
        out: An `.npz` file, or a directory for shards. For scenes, a directory or one SigMF file.
        overwrite: Whether an existing `.npz` or scene may be replaced.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: The config is invalid, or `out` is locked or holds something else.
    """
    configure_jax()
    path = Path(out)
    if has_scenes(preset):
        scenes = scene_dataset(preset, seed, overrides=overrides)
        with show_progress("generate", progress and is_primary(), "scenes") as report:
            write_scenes(scenes, operator.index(count), path, overwrite, report)
        return
    config, seed = _load_stream(preset, seed, overrides)
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise UserError(f"cannot write {path.suffix}; `out` must be an .npz file or a directory")
    header = writer.build_header(config, seed, operator.index(count))
    with show_progress("generate", progress and is_primary()) as report:
        if path.suffix.lower() == ".npz":
            writer.write_file(config, header, path, overwrite, report)
        else:
            writer.write_directory(config, header, path, report)
