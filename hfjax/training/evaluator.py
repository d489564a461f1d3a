"""Running every fold on its held-out windows in one program."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int

from hfjax.backend.dispatch import get_policy
from hfjax.backend.jit_cache import cache_compiled
from hfjax.backend.mesh import jit_with_options, prefetch_one
from hfjax.backend.transfer import download_arrays, stack_trees, upload_arrays
from hfjax.core.arithmetic import ceil_div, floor_power_of_two
from hfjax.data.label_map import LabelMap
from hfjax.models.network import FlatState, Network
from hfjax.nn.layout import get_tile_size
from hfjax.nn.losses import compute_loss
from hfjax.training.layout import Layout
from hfjax.training.readers import WindowReader
from hfjax.training.sources import BatchSource
from hfjax.training.splits import Split

_MAX_OUTPUT_VALUES = 1 << 24


class Totals(NamedTuple):
    """Sums over each fold's windows on each device."""

    loss: Float[ArrayLike, "*folds"]
    correct_classes: Int[ArrayLike, "*folds"]
    correct_protocols: Int[ArrayLike, "*folds"]
    protocol_labels: Int[ArrayLike, "*folds"]
    """The windows whose label names a protocol, and not a mode."""


class WindowOutputs(NamedTuple):
    """`is_example` marks the most confident error of each tile, or its first window if it has
    none. Only those windows' samples leave the device."""

    label: Int[ArrayLike, "*windows"]
    snr_db: Float[ArrayLike, "*windows"]
    log_probabilities: Float[ArrayLike, "*windows classes"]
    is_example: Bool[ArrayLike, "*windows"]
    example_samples: Inexact[ArrayLike, "*tiles window"]


def _reduce_outputs(outputs: WindowOutputs, valid_count: Array, label_map: LabelMap) -> Totals:
    label, log_probabilities = jnp.asarray(outputs.label), jnp.asarray(outputs.log_probabilities)
    protocol = (jnp.exp(log_probabilities) @ np.float32(label_map.modes.T)).argmax(1)
    columns = Totals(
        compute_loss(log_probabilities, label, jnp.asarray(label_map.label_mask)),
        log_probabilities.argmax(1) == label,
        protocol == jnp.asarray(label_map.protocol)[label],
        label >= len(label_map.names),
    )
    is_valid = jnp.arange(len(label)) < valid_count
    return jax.tree.map(lambda column: jnp.sum(column, where=is_valid), columns)


@cache_compiled
def _build_program(
    network: Network, reader: WindowReader, layout: Layout, tile_count: int, tile_size: int
) -> Any:
    label_map, axes = LabelMap(network.task.classes), layout.mesh.axis_names

    def evaluate_local_windows(weights: FlatState, arrays: Any, local_inputs: Any) -> Any:
        def evaluate_fold(arguments: tuple[FlatState, Array, Any]) -> tuple[Totals, WindowOutputs]:
            fold_weights, valid_count, inputs = arguments

            def run_tile(offset: Array) -> WindowOutputs:
                batch = reader(arrays, inputs, offset, tile_size)
                samples = jnp.asarray(batch.samples)
                log_probabilities = jax.nn.log_softmax(network.logits(fold_weights, samples))
                label_mask = jnp.asarray(label_map.label_mask)
                is_correct = label_mask[batch.label, log_probabilities.argmax(1)]
                index = jnp.where(is_correct, -jnp.inf, log_probabilities.max(1)).argmax()
                example = jnp.arange(tile_size) == index, samples[index][None]
                return WindowOutputs(batch.label, batch.snr_db, log_probabilities, *example)

            def run_tile_if_needed(offset: Array) -> WindowOutputs:
                shape = tile_size, len(label_map.names)
                zeros = jnp.zeros(tile_size, jnp.int32), jnp.zeros(tile_size), jnp.zeros(shape)
                samples = jnp.zeros((1, network.task.window), network.task.dtype)
                padding = WindowOutputs(*zeros, jnp.zeros(tile_size, bool), samples)
                return lax.cond(offset < valid_count, run_tile, lambda _: padding, offset)

            tiles = lax.map(run_tile_if_needed, tile_size * jnp.arange(tile_count))
            outputs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tiles)
            return _reduce_outputs(outputs, valid_count, label_map), outputs

        # A tile fills the device, so folds run in sequence, and one that has stopped is skipped.
        with jax.default_matmul_precision("highest"):
            totals, outputs = lax.map(
                evaluate_fold, (weights, *jax.tree.map(lambda x: x[0], local_inputs))
            )
        return jax.tree.map(lambda x: x[None], totals), outputs

    sharded = jax.shard_map(
        evaluate_local_windows,
        mesh=layout.mesh,
        in_specs=(PartitionSpec(), PartitionSpec(), PartitionSpec(axes)),
        out_specs=(PartitionSpec(axes), PartitionSpec(None, axes)),
        check_vma=False,
    )
    # Every host gets every result, and so makes the same decisions.
    replicated = NamedSharding(layout.mesh, PartitionSpec()) if jax.process_count() > 1 else None
    return jit_with_options(sharded, dict(get_policy().training_options), out_shardings=replicated)


class FoldEvaluator:
    """Each device takes a range of every fold's windows. Validation and test share a program."""

    def __init__(
        self,
        network: Network,
        source: BatchSource,
        device_arrays: Any,
        fold_count: int,
        layout: Layout,
    ) -> None:
        self._network, self._source, self._layout = network, source, layout
        self._device_arrays, self._fold_count = device_arrays, fold_count
        policy, device_count = get_policy(), layout.mesh.size
        window_count = max(source.count_windows(fold, "validation") for fold in range(fold_count))
        max_tile_size = get_tile_size(network.task.window)
        value_count = len(network.task.classes) + network.task.window // max_tile_size
        max_windows = min(
            _MAX_OUTPUT_VALUES // value_count // device_count,
            policy.max_upload_bytes // max(source.input_bytes_per_window, 1),
        )
        local_count = max(min(ceil_div(window_count, device_count), max_windows // fold_count), 1)
        self._tile_size = min(max_tile_size, floor_power_of_two(2 * local_count - 1))
        self._tile_count = ceil_div(local_count, self._tile_size)
        self._local_count = self._tile_size * self._tile_count

    def get_program(self, split: Split) -> Any:
        """Return the jitted function that evaluates one range of `split`."""
        reader = self._source.get_reader(split)
        return _build_program(
            self._network, reader, self._layout, self._tile_count, self._tile_size
        )

    def get_arguments(
        self, weights: FlatState, split: Split, counts: Sequence[int], first: int
    ) -> tuple:
        """Return the program's arguments from window `first`. `counts` has each fold's total."""

        def read_device_inputs(offset: int) -> Any:
            return stack_trees(
                (
                    np.int32(np.clip(count - offset, 0, self._local_count)),
                    self._source.get_inputs(fold, split, offset, self._local_count),
                )
                for fold, count in enumerate(counts)
            )

        mesh = self._layout.mesh
        inputs = stack_trees(
            read_device_inputs(first + device * self._local_count) for device in range(mesh.size)
        )
        uploaded = upload_arrays(inputs, mesh, PartitionSpec(mesh.axis_names))
        return weights, self._device_arrays, uploaded

    def _launch_ranges(
        self, weights: FlatState, split: Split, counts: Sequence[int]
    ) -> Iterator[tuple[Totals, WindowOutputs]]:
        program = self.get_program(split)
        offsets = range(0, max(counts), self._local_count * self._layout.mesh.size)
        return prefetch_one(
            program(*self.get_arguments(weights, split, counts, first)) for first in offsets
        )

    def validate_folds(
        self, weights: FlatState, folds: Sequence[int]
    ) -> dict[int, tuple[float, float]]:
        """Return the mean validation loss and the accuracy of each of `folds`.

        `weights` is stacked over all folds. Accuracy is by protocol if a label names no mode.
        """
        counts = [0] * self._fold_count
        for fold in folds:
            counts[fold] = self._source.count_windows(fold, "validation")
        ranges = self._launch_ranges(weights, "validation", counts)
        sums = np.sum([download_arrays(totals) for totals, _ in ranges], axis=(0, 2), dtype=float)
        loss, correct_classes, correct_protocols, protocol_labels = sums
        correct = np.where(protocol_labels, correct_protocols, correct_classes)
        return {k: (float(loss[k] / counts[k]), float(correct[k] / counts[k])) for k in folds}

    def iterate_outputs(self, weights: FlatState, split: Split) -> Iterator[list[WindowOutputs]]:
        """Yield consecutive ranges of `split`: each fold's outputs on its windows, on the host."""
        counts = np.array([self._source.count_windows(k, split) for k in range(self._fold_count)])
        for _, outputs in self._launch_ranges(weights, split, counts.tolist()):
            columns = download_arrays(outputs)
            yield [
                WindowOutputs(*(column[fold, :count] for column in columns))
                for fold, count in enumerate(counts)
            ]
            counts = np.maximum(counts - columns.label.shape[1], 0)
