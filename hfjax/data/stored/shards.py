"""Reading hfjax's own data sets: one `.npz`, or a directory of them."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Inexact, Int

from hfjax.core.arithmetic import ceil_div
from hfjax.core.base_config import parse_config
from hfjax.core.errors import UserError
from hfjax.core.headers import parse_versioned
from hfjax.data.batch import MAX_CLASSES, Task
from hfjax.data.stored import npz
from hfjax.data.stored.dataset import IndexRange, StoredDataset

FORMAT, VERSION = "hfjax-data", 1
HEADER = "dataset.json"
MAX_SHARDS = 10**6
_REQUIRED_ARRAYS = "samples", "label", "snr_db", "classes", "rate_hz"
_MAX_OPEN_SHARDS = 200
_SHARD_NAME = re.compile(r"shard-(\d{6})\.npz")


class _Shard(NamedTuple):
    task: Task
    label: Int[np.ndarray, " n"]
    snr_db: Float[np.ndarray, " n"]
    header: dict[str, Any]


def list_shards(directory: Path, header: dict[str, Any]) -> list[tuple[Path, range]]:
    """Return the path and the window indices of each shard that `header` describes."""
    count, size = header["count"], header["shard_windows"]
    return [
        (directory / f"shard-{index:06d}.npz", range(start, min(start + size, count)))
        for index, start in enumerate(range(0, count, size))
    ]


def open_shards(path: Path) -> StoredDataset:
    """Open an `.npz` or a directory of shards, reading each once to verify its checksums.

    Raises `UserError` if the data set is unfinished, corrupt or not in the format.
    """
    expected = _list_expected_shards(path) if path.is_dir() else {}
    paths = list(expected) or [path]
    map_samples = functools.lru_cache(_MAX_OPEN_SHARDS)(
        lambda file: npz.read_array(file, "samples")
    )
    shards = [_read_shard(file, map_samples) for file in paths]
    task, header = shards[0].task, shards[0].header
    for file, shard in zip(expected, shards, strict=False):
        if (shard.task, shard.header.get("seed")) != (task, header.get("seed")):
            raise UserError(f"the shards in {path} differ in their seed, classes, rate or window")
        if len(shard.label) != expected[file]:
            raise UserError(f"{file} has {len(shard.label)} windows, not {expected[file]}")
    starts = np.cumsum([0, *(len(shard.label) for shard in shards)])

    def fetch_samples(rows: Int[np.ndarray, " n"]) -> Inexact[np.ndarray, "n window"]:
        samples = np.empty((len(rows), task.window), task.dtype)
        row_shard = np.searchsorted(starts, rows, side="right") - 1
        for index in np.unique(row_shard):
            mask = row_shard == index
            samples[mask] = map_samples(paths[index])[rows[mask] - starts[index]]
        return samples

    index_range = _find_index_range(path, header, int(starts[-1]))
    return StoredDataset(
        path,
        task,
        np.concatenate([shard.label for shard in shards]),
        np.concatenate([shard.snr_db for shard in shards]),
        fetch_samples,
        aligned=all(shard.header.get("config", {}).get("start") == "aligned" for shard in shards),
        index_range=index_range,
        # A sample of generated windows identifies their config and seed, and so all the others.
        version_1_inputs=() if index_range else tuple(paths),
    )


def _has_valid_layout(header: dict[str, Any]) -> bool:
    seed, count, size = (header.get(key) for key in ("seed", "count", "shard_windows"))
    if not (isinstance(seed, int) and isinstance(count, int) and isinstance(size, int)):
        return False
    return count > 0 and size > 0 and ceil_div(count, size) <= MAX_SHARDS


def _list_expected_shards(directory: Path) -> dict[Path, int]:
    """Each shard's path and window count."""
    path = directory / HEADER
    header = parse_versioned(path.read_bytes(), path, FORMAT, VERSION)
    if not _has_valid_layout({"seed": 0} | header):
        raise UserError(f"{path} is corrupt: its count or shard_windows is invalid")
    expected = {file: len(indices) for file, indices in list_shards(directory, header)}
    if missing := [file.name for file in expected if not file.exists()]:
        raise UserError(
            f"{directory} is unfinished: {len(missing)} shards are missing, {missing[0]} first; "
            "run the same hfjax generate command again"
        )
    return expected


def _find_index_range(path: Path, header: dict[str, Any], count: int) -> IndexRange | None:
    """Every shard has the header of the entire set, so a single one is located by its name."""
    if not _has_valid_layout(header):
        return None
    if count == header["count"]:
        return IndexRange(header["seed"], 0, count)
    if match := _SHARD_NAME.fullmatch(path.name):
        start = int(match[1]) * header["shard_windows"]
        return IndexRange(header["seed"], start, start + count)
    return None


def _read_shard(path: Path, map_samples: Callable[[Path], np.ndarray]) -> _Shard:
    try:
        names = npz.check_archive(path)
        if missing := [name for name in _REQUIRED_ARRAYS if name not in names]:
            raise UserError(f"it lacks {', '.join(missing)}")
        header = {}
        if "header" in names:
            header = parse_versioned(str(npz.read_array(path, "header")), path, FORMAT, VERSION)
        if not all(isinstance(header.get(key, {}), dict) for key in ("task", "config")):
            raise UserError("its header's task and config must be objects")
        samples = map_samples(path)
        label, snr_db, classes, rate_hz = (
            npz.read_array(path, name) for name in _REQUIRED_ARRAYS[1:]
        )
        if samples.ndim != 2 or not label.shape == snr_db.shape == samples.shape[:1]:
            raise UserError("samples must be (windows, length), with a label and SNR for each")
        if samples.dtype.kind not in "biufc" or classes.size > MAX_CLASSES:
            raise UserError(f"samples must be numbers, and classes at most {MAX_CLASSES} names")
        fields = {
            "classes": classes.astype(str).tolist(),
            "rate_hz": rate_hz.item(),
            "window": samples.shape[1],
            "iq": np.iscomplexobj(samples),
        }
        task = parse_config(Task, header.get("task", {}) | fields)
        if not len(label) or not np.isin(label, np.arange(len(task.classes))).all():
            raise UserError(f"label must hold integers from 0 to {len(task.classes) - 1}")
        if not np.isfinite(snr_db).all():
            raise UserError("snr_db holds NaN or infinite values")
    except (*npz.READ_ERRORS, KeyError, MemoryError) as error:
        raise UserError(f"{path} cannot be used as a data set: {error}") from None
    # Copies, since each memory map keeps a file open.
    return _Shard(task, np.array(label), np.array(snr_db), header)
