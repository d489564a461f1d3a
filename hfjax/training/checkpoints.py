"""Orbax checkpoints of every fold, written in the background and visible only when complete."""

import functools
import hashlib
import json
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from hfjax.backend.distributed import broadcast_arrays, is_primary, run_on_primary
from hfjax.backend.transfer import download_arrays
from hfjax.core.errors import UserError
from hfjax.training.history import History
from hfjax.training.trainer import RunState

_DISK_MARGIN_BYTES = 1 << 20


def _name_arrays(run: RunState) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path((run.states, run.best_weights))
    return {jax.tree_util.keystr(path, simple=True, separator="_"): x for path, x in leaves}


@jax.jit
def _copy_arrays(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return jax.tree.map(jnp.copy, arrays)


def _compute_checksum(arrays: dict[str, np.ndarray], histories: list[Any]) -> str:
    digest = hashlib.sha256(json.dumps(histories, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def _summarise_error(error: Exception) -> str:
    return str(error).partition("\n")[0][:120]


class Checkpoints:
    """Every host holds every fold, so only the primary one reads and writes `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._thread = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None

    @functools.cached_property
    def _manager(self) -> ocp.CheckpointManager:
        primary_only = ocp.options.MultiprocessingOptions(active_processes={0})
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            create=False,
            multiprocessing_options=primary_only,
        )
        handlers = {
            "arrays": ocp.StandardCheckpointHandler(multiprocessing_options=primary_only),
            "notes": ocp.JsonCheckpointHandler(multiprocessing_options=primary_only),
        }
        self._directory.mkdir(exist_ok=True)
        return ocp.CheckpointManager(
            self._directory.resolve(), options=options, item_handlers=handlers
        )

    def save(self, run: RunState, elapsed_s: float) -> None:
        """Start writing `run`, whose arrays may then be donated. `wait_for_write` completes it."""
        if not is_primary():
            return
        self.wait_for_write()
        local_arrays = {name: x.addressable_data(0) for name, x in _name_arrays(run).items()}
        snapshot = _copy_arrays(local_arrays)
        self._pending_write = self._thread.submit(self._write, snapshot, run.histories, elapsed_s)

    def wait_for_write(self) -> None:
        """Block until the last checkpoint is on disk. Raises `UserError` if writing it failed."""
        pending_write, self._pending_write = self._pending_write, None
        if pending_write:
            pending_write.result()

    def _write(
        self, snapshot: dict[str, Any], histories: tuple[History, ...], elapsed_s: float
    ) -> None:
        arrays = download_arrays(snapshot)
        notes: dict[str, Any] = {"histories": [history.model_dump() for history in histories]}
        notes |= {"seconds": elapsed_s, "sha256": _compute_checksum(arrays, notes["histories"])}
        number = (self._manager.latest_step() or 0) + 1
        items: dict[str, Any] = {
            "arrays": ocp.args.StandardSave(arrays),
            "notes": ocp.args.JsonSave(notes),
        }
        # Orbax reports a full disk with pages of tracebacks. Some file systems state no size.
        disk = shutil.disk_usage(self._directory)
        if disk.total and disk.free < sum(x.nbytes for x in arrays.values()) + _DISK_MARGIN_BYTES:
            raise self._make_write_error("the disk is full")
        try:
            self._manager.save(number, args=ocp.args.Composite(**items))
        except ValueError as error:  # TensorStore's type for any failed write
            raise self._make_write_error(_summarise_error(error)) from error

    def _make_write_error(self, cause: str) -> UserError:
        return UserError(
            f"cannot write a checkpoint in {self._directory} ({cause}); free some space, and run "
            "the same command to resume"
        )

    def restore_latest(self, initial: RunState) -> tuple[RunState, float]:
        """Return the latest state on the host and the seconds spent on it, or `initial` and 0.

        Raises `UserError` if the latest checkpoint is corrupt.
        """
        arrays = _name_arrays(initial)
        notes = run_on_primary(lambda: self._read_into(arrays))
        if notes is None:
            return initial, 0.0
        structure = jax.tree.structure((initial.states, initial.best_weights))
        states, best_weights = jax.tree.unflatten(structure, broadcast_arrays([*arrays.values()]))
        histories = tuple(History(**history) for history in notes["histories"])
        run = RunState(states, best_weights, histories, tuple(states.step.tolist()))
        return run, notes["seconds"]

    def _read_into(self, arrays: dict[str, np.ndarray]) -> dict[str, Any] | None:
        if self._manager.latest_step() is None:
            return None
        items: dict[str, Any] = {
            "arrays": ocp.args.StandardRestore(arrays),
            "notes": ocp.args.JsonRestore(),
        }
        try:
            saved = self._manager.restore(None, args=ocp.args.Composite(**items))
            arrays.update(saved["arrays"])
            notes = saved["notes"]
            checksum = _compute_checksum(arrays, notes["histories"])
            # Release 0.1.0 stored no checksum.
            if notes.get("sha256", checksum) != checksum:
                raise ValueError("its checksum does not match")
            return {"histories": notes["histories"], "seconds": float(notes["seconds"])}
        except Exception as error:  # Orbax and TensorStore raise many types, some of them bare.
            raise UserError(
                f"checkpoint {self._manager.latest_step()} in {self._directory} is corrupt "
                f"({_summarise_error(error)}); move it away to resume from the previous one"
            ) from error
