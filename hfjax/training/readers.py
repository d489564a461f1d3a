"""The device side of a batch source: functions that give windows inside a compiled program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Inexact, Int

from hfjax.backend.data_parallel import get_local_shard
from hfjax.data.batch import Batch
from hfjax.data.config import DataConfig
from hfjax.data.synthetic.generator import synthesise_batch
from hfjax.dsp import uint64

type WindowReader = Callable[[Any, Any, Int[ArrayLike, ""], int], Batch]
"""Takes (device arrays, inputs, offset, count), and returns `count` windows from `offset` of the
sequence that `inputs` describes. A reader holds no data, so equal readers share a program."""


@dataclass(frozen=True)
class SynthesisReader:
    """`inputs` is a stream and the index of a window in it."""

    data: DataConfig

    def __call__(self, arrays: Any, inputs: Any, offset: Int[ArrayLike, ""], count: int) -> Batch:
        stream_id, first_index = inputs
        batch = synthesise_batch(
            self.data, stream_id, uint64.add_uint32(first_index, offset), count
        )
        return batch._replace(drawn={})


def read_table_rows(arrays: Batch, inputs: Array, offset: Int[ArrayLike, ""], count: int) -> Batch:
    """`inputs` lists rows of the table `arrays`."""
    rows = lax.dynamic_slice_in_dim(inputs, offset, count)
    return jax.tree.map(lambda column: jnp.take(column, rows, 0, mode="clip"), arrays)


def read_uploaded_rows(arrays: Any, inputs: Batch, offset: Int[ArrayLike, ""], count: int) -> Batch:
    """`inputs` holds the windows themselves."""
    return jax.tree.map(lambda column: lax.dynamic_slice_in_dim(column, offset, count), inputs)


def load_block(
    readers: Sequence[tuple[WindowReader, int]],
    arrays: Any,
    inputs: Sequence[Any],
    step_count: int,
    first_step: Int[Array, ""],
) -> tuple[Inexact[Array, "steps shard window"], Int[Array, "steps shard"]]:
    """Return this device's samples and labels for `step_count` steps from `first_step`.

    `readers` pairs each reader with the windows that it contributes to every batch.
    """

    def load_part(reader: WindowReader, batch_size: int, part_inputs: Any) -> Batch:
        shard_offset, shard_size = get_local_shard(batch_size)
        offset = first_step * batch_size + shard_offset
        if shard_size < batch_size and step_count > 1:  # The steps' shards are not contiguous.
            offsets = offset + batch_size * jnp.arange(step_count)
            return jax.vmap(lambda offset: reader(arrays, part_inputs, offset, shard_size))(offsets)
        batch = reader(arrays, part_inputs, offset, step_count * shard_size)
        return jax.tree.map(lambda x: x.reshape(step_count, shard_size, *x.shape[1:]), batch)

    parts = [load_part(*pair, values) for pair, values in zip(readers, inputs, strict=True)]
    batch = jax.tree.map(lambda *columns: jnp.concatenate(columns, axis=1), *parts)
    return batch.samples, batch.label
