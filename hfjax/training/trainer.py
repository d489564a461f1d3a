"""Cross-validation: the loop over epochs. Arrays stay on the devices; the host reads scalars."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int, UInt32

from hfjax.backend.jit_cache import cache_compiled
from hfjax.backend.memory import check_program_memory
from hfjax.backend.transfer import download_arrays, stack_trees, upload_arrays
from hfjax.dsp.random import make_key
from hfjax.models.model_file import Model
from hfjax.models.network import FlatState, Network
from hfjax.training.config import ParallelConfig, TrainingConfig
from hfjax.training.evaluator import FoldEvaluator
from hfjax.training.executor import Assignment, FoldExecutor
from hfjax.training.history import History
from hfjax.training.layout import plan_layout
from hfjax.training.optimiser import Hyperparameters, OptimiserSpec
from hfjax.training.sources import BatchSource
from hfjax.training.step import TrainState, create_train_state
from hfjax.training.transfer import transfer_weights


class RunState(NamedTuple):
    """Every fold of a run. The arrays of `states` and `best_weights` have a row for each fold."""

    states: TrainState
    best_weights: FlatState
    histories: tuple[History, ...]
    steps: tuple[int, ...]
    """The host's copy of `states.step`."""

    @property
    def active_folds(self) -> list[int]:
        return [k for k, history in enumerate(self.histories) if history.status == "training"]


@cache_compiled
def _build_initialiser(network: Network, optimiser: OptimiserSpec) -> jax.stages.Wrapped:
    def initialise_fold(seed: UInt32[Array, ""], fold: Int[Array, ""]) -> TrainState:
        key = jax.random.fold_in(make_key(0, seed), fold)
        # An optimiser's initial state does not depend on its hyperparameters.
        transformation = optimiser.build_transformation(Hyperparameters(0.0, 0.0), network)
        return create_train_state(network, transformation, key)

    return jax.jit(initialise_fold)


@jax.jit(donate_argnums=0)
def _update_best_weights(
    best: FlatState, current: FlatState, has_improved: Bool[Array, " folds"]
) -> FlatState:
    return jax.tree.map(lambda old, new: jnp.where(has_improved[:, None], new, old), best, current)


class Trainer:
    """Trains all folds of `network` on `source`."""

    def __init__(
        self,
        network: Network,
        source: BatchSource,
        config: TrainingConfig,
        parallel: ParallelConfig,
    ) -> None:
        self.network, self.source, self.config = network, source, config
        self.layout = plan_layout(source, config, parallel)
        self.executor = FoldExecutor(network, source, config, self.layout)
        self.initialise_fold = _build_initialiser(network, self.executor.optimiser)
        self.evaluator = FoldEvaluator(
            network, source, self.executor.device_arrays, config.folds, self.layout
        )

    def initialise_folds(self, seed: int, parent: Model | None = None) -> RunState:
        """Return untrained folds, or copies of `parent`, on the host."""
        folds = range(self.config.folds)
        initialiser = self.initialise_fold.lower(np.uint32(seed), 0)
        # Tracing holds the GIL and compiling does not, so they overlap.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(initialiser.compile)
            self._trace_training(initialiser.out_info)
        states = download_arrays([self.initialise_fold(np.uint32(seed), fold) for fold in folds])
        if parent:
            states = [
                state._replace(weights=transfer_weights(parent, self.network, state.weights))
                for state in states
            ]
        stacked = stack_trees(states)
        return RunState(stacked, stacked.weights, (History(),) * len(folds), (0,) * len(folds))

    def _trace_training(self, state_shapes: TrainState) -> None:
        """Fill JAX's trace cache for the training program, given the shapes of one fold."""
        fold_count, sharding = self.config.folds, NamedSharding(self.layout.mesh, PartitionSpec())
        states = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((fold_count, *x.shape), x.dtype, sharding=sharding),
            state_shapes,
        )
        steps, epoch_end = (0,) * fold_count, self.source.steps_per_epoch
        assignments = self._schedule_chunk(range(fold_count), steps, epoch_end)
        self.executor.program.trace(*self.executor.get_arguments(states, assignments))

    def upload_run(self, run: RunState) -> RunState:
        """Return `run` with copies of its arrays on the devices."""
        # A CPU device may alias a host array, which donation would then overwrite.
        copies = jax.tree.map(np.array, (run.states, run.best_weights))
        states, best_weights = upload_arrays(copies, self.layout.mesh)
        return run._replace(states=states, best_weights=best_weights)

    def compile_programs(self, run: RunState) -> None:
        """Compile training and validation concurrently, ahead of their first calls.

        Raises `MemoryError` if the training program needs more than the devices have.
        """
        assignments = self._schedule_chunk(run.active_folds, run.steps, self._get_epoch_end(run))
        if not assignments:
            return
        arguments = self.executor.get_arguments(run.states, assignments)
        with ThreadPoolExecutor(1) as thread:
            training = thread.submit(self.executor.program.lower(*arguments).compile)
            counts = [0] * self.config.folds
            arguments = self.evaluator.get_arguments(run.best_weights, "validation", counts, 0)
            self.evaluator.get_program("validation").lower(*arguments).compile()
        check_program_memory(training.result(), len(self.layout.mesh.local_devices))

    def train_folds(self, run: RunState) -> Iterator[RunState]:
        """Train an uploaded run to the end, and yield a resumable state after each device call.

        Resuming the iterator donates the arrays of the state that it last yielded.
        """
        while run.active_folds:
            epoch_end = self._get_epoch_end(run)
            if assignments := self._schedule_chunk(run.active_folds, run.steps, epoch_end):
                run = self._train_chunk(run, assignments, epoch_end)
            else:
                run = self._validate_folds(run)
            yield run

    def count_windows(self, run: RunState) -> tuple[int, int]:
        """Return the windows trained so far, and in total if no other fold stops early."""
        planned_steps = list(run.steps)
        for fold in run.active_folds:
            planned_steps[fold] = self.config.epochs * self.source.steps_per_epoch
        return sum(run.steps) * self.config.batch_size, sum(planned_steps) * self.config.batch_size

    def _get_epoch_end(self, run: RunState) -> int:
        """Active folds are always in the same epoch, since they are validated together."""
        epoch_count = min((len(run.histories[k].epochs) for k in run.active_folds), default=0)
        return (epoch_count + 1) * self.source.steps_per_epoch

    def _schedule_chunk(
        self, folds: Sequence[int], steps: Sequence[int], epoch_end: int
    ) -> list[Assignment]:
        pending = sorted((steps[fold], fold) for fold in folds if steps[fold] < epoch_end)
        return [
            Assignment(fold, step, min(epoch_end - step, self.layout.chunk.step_count))
            for step, fold in pending[: self.layout.slot_count]
        ]

    def _train_chunk(
        self, run: RunState, assignments: list[Assignment], epoch_end: int
    ) -> RunState:
        states, losses = self.executor.launch_chunk(run.states, assignments)
        steps, histories = list(run.steps), list(run.histories)
        for fold, _, step_count in assignments:
            steps[fold] += step_count
        # The next chunk is known unless a fold stops. It may be in the next epoch.
        self.executor.prefetch_inputs(
            self._schedule_chunk(run.active_folds, steps, epoch_end)
            or self._schedule_chunk(
                run.active_folds, steps, epoch_end + self.source.steps_per_epoch
            )
        )
        totals, first_losses = (column.tolist() for column in download_arrays(losses))
        for slot, (fold, _, step_count) in enumerate(assignments):
            first = first_losses[slot][:step_count]
            histories[fold] = histories[fold].record_chunk(totals[slot], first)
        return RunState(states, run.best_weights, tuple(histories), tuple(steps))

    def _validate_folds(self, run: RunState) -> RunState:
        histories = list(run.histories)
        has_improved = np.zeros(len(histories), bool)
        results = self.evaluator.validate_folds(run.states.weights, run.active_folds)
        for fold, (loss, accuracy) in results.items():
            old = histories[fold]
            new = old.record_epoch(loss, accuracy, self.source.steps_per_epoch, self.config)
            histories[fold], has_improved[fold] = new, new.best_epoch != old.best_epoch
        mask = upload_arrays(has_improved, self.layout.mesh)
        best_weights = _update_best_weights(run.best_weights, run.states.weights, mask)
        return run._replace(best_weights=best_weights, histories=tuple(histories))
