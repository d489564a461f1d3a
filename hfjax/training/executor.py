"""Training folds side by side, with their state resident on the devices.

Every device holds the stacked state of all folds. One call selects a fold for each worker slot,
trains it for a chunk of steps, and writes it back into the donated stack.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float

from hfjax.backend.dispatch import get_training_options
from hfjax.backend.jit_cache import cache_compiled
from hfjax.backend.mesh import DEVICE_AXIS, jit_with_options
from hfjax.backend.transfer import replicate_arrays, stack_trees, upload_arrays
from hfjax.models.network import Network
from hfjax.training.config import Precision, TrainingConfig
from hfjax.training.history import FIRST_LOSS_COUNT
from hfjax.training.layout import Layout
from hfjax.training.optimiser import Hyperparameters, OptimiserSpec
from hfjax.training.readers import WindowReader, load_block
from hfjax.training.sources import BatchSource
from hfjax.training.step import TrainState, train_chunk, train_step


class Assignment(NamedTuple):
    """The work of one slot in one chunk."""

    fold: int
    first_step: int
    step_count: int


class ChunkLosses(NamedTuple):
    """Each slot's summed loss, and the losses of its first steps."""

    total: Float[Array, " slots"]
    first: Float[Array, "slots first"]


@cache_compiled
def _build_chunk_program(
    network: Network,
    optimiser: OptimiserSpec,
    precision: Precision,
    freeze_norms: bool,
    readers: tuple[tuple[WindowReader, int], ...],
    layout: Layout,
) -> Any:
    def train_local_slots(
        states: TrainState, arrays: Any, hyperparameters: Hyperparameters, slots: Any
    ) -> tuple[TrainState, ChunkLosses]:
        transformation = optimiser.build_transformation(hyperparameters, network)
        update = functools.partial(
            train_step, network, transformation, precision, freeze_norms=freeze_norms
        )

        def train_slot(slot: tuple[Array, Array, Any]) -> tuple[Array, TrainState, ChunkLosses]:
            fold, step_count, inputs = slot
            state = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, fold, 0, False), states)
            load = functools.partial(
                load_block, readers, arrays, inputs, layout.chunk.steps_per_block
            )
            state, losses = train_chunk(update, load, layout.chunk, state, step_count)
            # An idle slot's index is out of range, so that its result is dropped.
            row = jnp.where(step_count > 0, fold, len(states.step))
            return row, state, ChunkLosses(losses.sum(), losses[:FIRST_LOSS_COUNT])

        if len(slots[0]) > 1:
            results = jax.vmap(train_slot)(slots)
        else:  # A batch axis of one would still turn every branch into a select.
            result = train_slot(jax.tree.map(lambda x: x[0], slots))
            results = jax.tree.map(lambda x: x[None], result)
        rows, trained, losses = lax.all_gather(results, DEVICE_AXIS, tiled=True)
        states = jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), states, trained)
        return states, losses

    replicated = PartitionSpec()
    sharded = jax.shard_map(
        train_local_slots,
        mesh=layout.mesh,
        in_specs=(replicated, replicated, replicated, PartitionSpec(DEVICE_AXIS)),
        out_specs=replicated,
        check_vma=False,
    )
    options = get_training_options(len(layout.mesh.local_devices))
    return jit_with_options(sharded, options, donate_argnums=0)


class FoldExecutor:
    """Launches chunks of training steps. `program` is the jitted function that runs one."""

    def __init__(
        self, network: Network, source: BatchSource, config: TrainingConfig, layout: Layout
    ) -> None:
        self._source, self._layout = source, layout
        self.device_arrays = replicate_arrays(source.device_arrays, layout.mesh)
        self._hyperparameters = upload_arrays(Hyperparameters.from_config(config), layout.mesh)
        self.optimiser = OptimiserSpec.from_config(config, source.steps_per_epoch)
        readers = tuple((p.get_reader("train"), p.batch_size) for p in source.training_parts)
        self.program = _build_chunk_program(
            network, self.optimiser, config.precision, config.freeze_norms, readers, layout
        )
        self._prefetched: tuple[Sequence[Assignment], Any] = (), None

    def prefetch_inputs(self, assignments: Sequence[Assignment]) -> None:
        """Read and upload a chunk's inputs. Call it while the devices run the chunk before."""
        if not assignments or assignments == self._prefetched[0]:
            return
        step_count = self._layout.chunk.step_count

        def read_slot(assignment: Assignment) -> tuple[np.int32, np.int32, list[Any]]:
            fold, first_step, _ = assignment
            inputs = [
                part.get_inputs(
                    fold, "train", first_step * part.batch_size, step_count * part.batch_size
                )
                for part in self._source.training_parts
            ]
            return np.int32(fold), np.int32(assignment.step_count), inputs

        slots = list(map(read_slot, assignments))
        fold, _, inputs = slots[0]
        slots += [(fold, np.int32(0), inputs)] * (self._layout.slot_count - len(slots))
        uploaded = upload_arrays(stack_trees(slots), self._layout.mesh, PartitionSpec(DEVICE_AXIS))
        self._prefetched = assignments, uploaded

    def get_arguments(self, states: TrainState, assignments: Sequence[Assignment]) -> tuple:
        """Return the arguments of `program` for one chunk."""
        self.prefetch_inputs(assignments)
        return states, self.device_arrays, self._hyperparameters, self._prefetched[1]

    def launch_chunk(
        self, states: TrainState, assignments: Sequence[Assignment]
    ) -> tuple[TrainState, ChunkLosses]:
        """Start one chunk and return without waiting. `states` is donated."""
        return self.program(*self.get_arguments(states, assignments))
