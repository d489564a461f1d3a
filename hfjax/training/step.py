"""Training one fold: a pure function of its key, its state and its data."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Inexact, Int, PRNGKeyArray, UInt32

from hfjax.backend.data_parallel import average_over_shards
from hfjax.backend.dispatch import get_policy
from hfjax.core.arithmetic import floor_power_of_two
from hfjax.data.label_map import LabelMap
from hfjax.dsp.random import make_key
from hfjax.models.network import FlatState, Network, flatten_state
from hfjax.nn.losses import compute_loss
from hfjax.nn.matmul import BFLOAT16
from hfjax.training.config import Precision

# JAX's default is TensorFloat-32 on a GPU, and bfloat16 on a TPU.
_MATMUL_PRECISIONS = {"float32": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": BFLOAT16}

type BlockLoader = Callable[
    [Int[Array, ""]], tuple[Inexact[Array, "steps batch window"], Int[Array, "steps batch"]]
]
"""From a step index to the samples and labels of the block of steps that starts there."""


class TrainState(NamedTuple):
    """All that one fold carries from step to step. The field names are checkpoint keys."""

    weights: FlatState
    optimiser: Any
    dropout_key: UInt32[Array, " 2"]
    step: Int[Array, ""]


class ChunkShape(NamedTuple):
    """The steps of one compiled call. The windows of a block's steps are loaded as one batch."""

    block_count: int
    steps_per_block: int

    @property
    def step_count(self) -> int:
        return self.block_count * self.steps_per_block


def create_train_state(
    network: Network, optimiser: optax.GradientTransformation, key: PRNGKeyArray
) -> TrainState:
    """Return the state of an untrained fold."""
    weights_key, dropout_key = jax.random.split(key)
    weights = network.initialise(weights_key)
    optimiser_state = optimiser.init(weights.parameters)
    return TrainState(weights, optimiser_state, jax.random.key_data(dropout_key), jnp.int32(0))


def train_step(
    network: Network,
    optimiser: optax.GradientTransformation,
    precision: Precision,
    state: TrainState,
    samples: Inexact[Array, "batch window"],
    label: Int[Array, " batch"],
    freeze_norms: bool = False,
) -> tuple[TrainState, Float[Array, ""]]:
    """Return the state after one update on this device's shard of a batch, and the mean loss."""
    parameters, statistics = map(jnp.asarray, state.weights)
    key = jax.random.fold_in(make_key(*state.dropout_key), state.step)
    label_mask = jnp.asarray(LabelMap(network.task.classes).label_mask)
    layers = network.parameters.unflatten(parameters)

    @functools.partial(jax.value_and_grad, has_aux=True)
    def compute_mean_loss(layers: Any, key: Array, samples: Array, label: Array) -> Any:
        logits, new_statistics = network.train(layers, statistics, key, samples, freeze_norms)
        return compute_loss(logits, label, label_mask).mean(), new_statistics

    # Batch statistics couple the windows. Without them, a tile's activations stay in cache.
    max_tile_size = floor_power_of_two(get_policy().gradient_tile_samples // samples.shape[1])
    tile_count = len(samples) // math.gcd(len(samples), max_tile_size)
    with jax.default_matmul_precision(_MATMUL_PRECISIONS[precision]):
        if freeze_norms and len(samples) > max_tile_size:
            tiles = (x.reshape(tile_count, -1, *x.shape[1:]) for x in (samples, label))
            results = lax.map(
                lambda tile: compute_mean_loss(layers, *tile),
                (jax.random.split(key, tile_count), *tiles),
            )
            (loss, _), gradient = jax.tree.map(lambda x: x.mean(0), results)
        else:
            (loss, statistics), gradient = compute_mean_loss(layers, key, samples, label)
    loss, statistics, gradient = average_over_shards((loss, statistics, flatten_state(gradient)))
    update, optimiser_state = optimiser.update(gradient, state.optimiser, parameters)
    weights = FlatState(parameters + update, statistics)
    return TrainState(weights, optimiser_state, state.dropout_key, state.step + 1), loss


def train_chunk(
    update: Callable[[TrainState, Array, Array], tuple[TrainState, Array]],
    load_block: BlockLoader,
    shape: ChunkShape,
    state: TrainState,
    step_count: Int[Array, ""],
) -> tuple[TrainState, Float[Array, " steps"]]:
    """Apply `update` for `step_count` steps, and return the state and each step's loss.

    Both scans have a fixed length, since a GPU must ask the host about a dynamic trip count at
    every step. Steps from `step_count` on change nothing, and have a loss of 0.
    """
    last_step = state.step + step_count

    def run_step(state: TrainState, batch: tuple[Array, Array]) -> tuple[TrainState, Array]:
        is_active = state.step < last_step
        return jax.tree.map(
            lambda new, old: jnp.where(is_active, new, old), update(state, *batch), (state, 0.0)
        )

    def run_block(state: TrainState, block_index: Array) -> tuple[TrainState, Array]:
        return lax.scan(run_step, state, load_block(block_index * shape.steps_per_block))

    state, losses = lax.scan(run_block, state, jnp.arange(shape.block_count))
    return state, losses.ravel()
