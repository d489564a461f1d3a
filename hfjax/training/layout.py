"""How folds and steps are laid out over devices and compiled calls."""

import math
from dataclasses import dataclass

import jax
import numpy as np
from jax.sharding import Mesh

from hfjax.backend.data_parallel import SHARD_AXIS
from hfjax.backend.dispatch import get_policy
from hfjax.backend.mesh import DEVICE_AXIS, create_mesh
from hfjax.core.arithmetic import ceil_div
from hfjax.core.errors import UserError
from hfjax.training.config import ParallelConfig, TrainingConfig
from hfjax.training.sources import BatchSource
from hfjax.training.step import ChunkShape

# Fewer windows no longer fill a vector register, so sharding further gains nothing.
_MIN_SHARD_SIZE = 16
# Indices into a batch are 32-bit.
MAX_BATCH_SAMPLES = 1 << 30


@dataclass(frozen=True)
class Layout:
    """The mesh has shape (fold groups, data shards). A worker slot trains one fold for one chunk.

    With `vmap` every fold has a slot. With `turns` each group has one, and the folds with the most
    steps left take them, so five folds keep two cores busy.
    """

    mesh: Mesh
    mapping: str
    slot_count: int
    chunk: ChunkShape

    @property
    def shard_count(self) -> int:
        return self.mesh.shape[SHARD_AXIS]


def choose_mesh_shape(
    device_count: int, fold_count: int, batch_size: int, round_robin: bool, use_all: bool = False
) -> tuple[int, int]:
    """Return the (groups, shards) that finish soonest.

    A batch is sharded only when there are more devices than folds. Raises `UserError` if `use_all`
    is set and no shape uses every device.
    """
    max_shards = device_count if use_all else max(batch_size // _MIN_SHARD_SIZE, 1)
    max_shards = min(max_shards, batch_size) if device_count > fold_count else 1
    shapes = [
        (groups, shards)
        for shards in range(1, max_shards + 1)
        for groups in range(min(fold_count, device_count // shards), 0, -1)
        if batch_size % shards == 0 and (groups * shards == device_count or not use_all)
    ]
    if not shapes:
        raise UserError(
            f"{fold_count} folds with batches of {batch_size} cannot use all {device_count} "
            f"devices; make training.batch_size a multiple of {device_count}"
        )

    def estimate_time(shape: tuple[int, int]) -> float:
        groups, shards = shape
        return (fold_count / groups if round_robin else ceil_div(fold_count, groups)) / shards

    return min(shapes, key=estimate_time)


def choose_chunk_shape(
    steps_per_epoch: int, max_steps: int, max_block_steps: int, chunk_multiple: int = 1
) -> ChunkShape:
    """Divide an epoch into a multiple of `chunk_multiple` chunks, with the fewest padding steps."""
    chunk_count = chunk_multiple * ceil_div(steps_per_epoch, max_steps * chunk_multiple)
    step_count = ceil_div(steps_per_epoch, chunk_count)
    max_block_steps = min(max_block_steps, step_count)
    shapes = [
        ChunkShape(ceil_div(step_count, block_steps), block_steps)
        for block_steps in range(max_block_steps, max_block_steps // 2, -1)
    ]
    return min(shapes, key=lambda shape: shape.step_count)


def plan_layout(source: BatchSource, training: TrainingConfig, parallel: ParallelConfig) -> Layout:
    """Return the layout of a run on the available devices. Raises `UserError` if there is none."""
    if training.batch_size * source.task.window > MAX_BATCH_SAMPLES:
        raise UserError(
            f"a batch of {training.batch_size} windows of {source.task.window} samples is over the "
            f"limit of {MAX_BATCH_SAMPLES:,} samples; lower training.batch_size or data.window"
        )
    policy = get_policy()
    devices = create_mesh(parallel.devices).devices
    # Every host must take part in a program that spans hosts.
    if spans_hosts := jax.process_count() > 1:
        if parallel.devices:
            raise UserError("a job on several hosts uses all devices; drop parallel.devices")
        devices = np.array(sorted(jax.devices(), key=lambda device: device.process_index))
    mapping = policy.mapping if parallel.mapping == "auto" else parallel.mapping
    shardable_size = math.gcd(*(part.batch_size for part in source.training_parts))
    groups, shards = choose_mesh_shape(
        len(devices), training.folds, shardable_size, mapping == "turns", spans_hosts
    )
    mesh = Mesh(devices[: groups * shards].reshape(groups, shards), (DEVICE_AXIS, SHARD_AXIS))
    slots_per_group = 1 if mapping == "turns" else ceil_div(training.folds, groups)

    step_bytes = slots_per_group * source.batch_size * source.input_bytes_per_window
    max_steps = min(policy.max_chunk_steps, policy.max_upload_bytes // max(step_bytes, 1))
    step_samples = slots_per_group * training.batch_size // shards * source.task.window
    slot_count = groups * slots_per_group
    chunk = choose_chunk_shape(
        source.steps_per_epoch,
        max(max_steps, 1),
        max(policy.training_block_samples // step_samples, 1),
        # Then round-robin scheduling leaves no slot idle.
        chunk_multiple=slot_count if training.folds > slot_count else 1,
    )
    return Layout(mesh, mapping, slot_count, chunk)
