"""Writing a data set: shards that are each a complete `.npz`, or those shards joined into one."""

import json
import shutil
import zipfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hfjax.backend.distributed import enter_on_primary, is_primary, reduce_all, run_on_primary
from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file, write_atomically
from hfjax.core.headers import Sections, lock_output_directory
from hfjax.core.progress import ProgressCallback
from hfjax.data.batch import Batch, Task
from hfjax.data.config import DataConfig
from hfjax.data.stored import npz
from hfjax.data.stored.shards import FORMAT, HEADER, MAX_SHARDS, VERSION, list_shards
from hfjax.data.synthetic.generator import Synthesiser, make_stream_id

SHARD_BYTES = 64 << 20
_SECTIONS: Sections = {"config": DataConfig, "task": Task}


def build_header(config: DataConfig, seed: int, count: int) -> dict[str, Any]:
    """Return the header of `count` windows. Raises `UserError` if it or `seed` is out of range."""
    shard_windows = max(1, SHARD_BYTES // config.task.window_bytes)
    if not 1 <= count <= MAX_SHARDS * shard_windows:
        raise UserError(f"`count` must be from 1 to {MAX_SHARDS * shard_windows}, not {count}")
    return {
        "format": FORMAT,
        "version": VERSION,
        "seed": np.asarray(make_stream_id(seed).seed).item(),
        "count": count,
        "shard_windows": shard_windows,
        "config": config.model_dump(mode="json"),
        "task": config.task.model_dump(mode="json"),
        "snr_definition": config.task.snr_definition,
    }


def _build_constant_arrays(header: dict[str, Any]) -> dict[str, Any]:
    task = header["task"]
    return {"classes": task["classes"], "rate_hz": task["rate_hz"], "header": json.dumps(header)}


def _save_shard(path: Path, batch: Batch, header: dict[str, Any]) -> None:
    columns = batch._asdict()
    columns |= columns.pop("drawn")
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **columns, **_build_constant_arrays(header))


def _is_intact(path: Path) -> bool:
    try:
        return "samples" in npz.check_archive(path)
    except (*npz.READ_ERRORS, OSError):
        return False


def write_directory(
    config: DataConfig, header: dict[str, Any], directory: Path, report: ProgressCallback
) -> None:
    """Write the shards that are missing or corrupt, assigned round-robin to the hosts.

    Each is written while the next is synthesised. Raises `UserError` if `directory` is locked or
    holds something else.
    """
    synthesiser, stream_id = Synthesiser(config), make_stream_id(header["seed"])
    shards = list_shards(directory, header)
    pending_write: Future[None] | None = None
    lock = lock_output_directory(directory, HEADER, header, _SECTIONS)
    with enter_on_primary(lock), ThreadPoolExecutor(1) as executor:
        if not reduce_all((directory / HEADER).exists()):
            raise UserError(f"not every host sees {directory}; put `out` on a shared disk")
        for path, indices in shards[jax.process_index() :: jax.process_count()]:
            if _is_intact(path):
                continue
            batch = synthesiser.collect_windows(stream_id, indices.start, len(indices))
            if pending_write:
                pending_write.result()
            pending_write = executor.submit(_save_shard, path, batch, header)
            report(indices.stop, header["count"], "")
        if pending_write:
            pending_write.result()
        # The directory stays locked until every host's shards are in it.
        reduce_all(True)


def write_file(
    config: DataConfig,
    header: dict[str, Any],
    path: Path,
    overwrite: bool,
    report: ProgressCallback,
) -> None:
    """Write one `.npz`. Raises `UserError` if it is locked, or exists without `overwrite`."""
    with enter_on_primary(lock_output_file(path, overwrite)):
        if header["count"] > header["shard_windows"]:
            _write_through_shards(config, header, path, report)
        elif is_primary():
            batch = Synthesiser(config).collect_windows(
                make_stream_id(header["seed"]), 0, header["count"]
            )
            _save_shard(path, batch, header)


def _write_through_shards(
    config: DataConfig, header: dict[str, Any], path: Path, report: ProgressCallback
) -> None:
    """A zip cannot be resumed, so a large file is first written as shards beside it."""
    parts = path.with_name(f"{path.name}.parts")
    write_directory(config, header, parts, report)

    def join_parts() -> None:
        with (
            lock_output_directory(parts, HEADER, header, _SECTIONS),
            write_atomically(path) as temporary_path,
        ):
            report(header["count"], header["count"], "joining")
            _join_shards([file for file, _ in list_shards(parts, header)], header, temporary_path)
        shutil.rmtree(parts)

    run_on_primary(join_parts)


def _join_shards(shards: list[Path], header: dict[str, Any], path: Path) -> None:
    constants = _build_constant_arrays(header)
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **constants)
    with np.load(shards[0]) as first_shard, zipfile.ZipFile(path, "a") as archive:
        for name in (name for name in first_shard if name not in constants):
            layout = np.lib.format.header_data_from_array_1_0(first_shard[name])
            layout["shape"] = header["count"], *layout["shape"][1:]
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, layout)
                for shard in shards:
                    with np.load(shard) as arrays:
                        member.write(arrays[name].data.cast("B"))
