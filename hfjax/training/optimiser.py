"""The optimiser, split into what a compiled step fixes and what it takes as arguments."""

import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax
from jaxtyping import ArrayLike, Float

from hfjax.models.network import Network, flatten_state
from hfjax.training.config import TrainingConfig

# The RMS of a typical Adam update, so that both optimisers take the same learning rate.
_MUON_UPDATE_RMS = 0.2


class Hyperparameters(NamedTuple):
    """These may be traced, so that trying other values compiles nothing."""

    learning_rate: Float[ArrayLike, ""]
    weight_decay: Float[ArrayLike, ""]

    @classmethod
    def from_config(cls, config: TrainingConfig) -> Self:
        return cls(np.float32(config.learning_rate), np.float32(config.weight_decay))


class OptimiserSpec(NamedTuple):
    """The static part of the optimiser. `step_count` is 0 if the schedule does not need it."""

    name: str
    momentum: float
    schedule: str
    step_count: int

    @classmethod
    def from_config(cls, config: TrainingConfig, steps_per_epoch: int) -> Self:
        step_count = 0 if config.schedule == "constant" else config.epochs * steps_per_epoch
        return cls(config.optimiser, config.momentum, config.schedule, step_count)

    def build_transformation(
        self, values: Hyperparameters, network: Network
    ) -> optax.GradientTransformation:
        """Return the Optax optimiser of `network`'s flat parameters, for these `values`."""

        def get_learning_rate(step: ArrayLike) -> ArrayLike:
            if self.schedule == "cosine":
                warmup_steps = self.step_count // 20
                scale = optax.warmup_cosine_decay_schedule(1 / 25, 1, warmup_steps, self.step_count)
            else:
                scale = optax.piecewise_constant_schedule(1, {self.step_count // 2: 0.1})
            return values.learning_rate * scale(step)

        learning_rate = values.learning_rate if self.schedule == "constant" else get_learning_rate
        if self.name == "sgd":
            decay = optax.add_decayed_weights(values.weight_decay)
            return optax.chain(decay, optax.sgd(learning_rate, self.momentum or None))
        if self.name == "muon":
            return _build_muon(learning_rate, values.weight_decay, network)
        return optax.adamw(learning_rate, weight_decay=values.weight_decay)


def _view_as_matrix(array: jax.Array) -> jax.Array:
    """Flatten a kernel into its squarest matrix. Its outputs may be the first axis or the last."""
    if array.ndim < 2:
        return array
    shapes = (
        (len(array), math.prod(array.shape[1:])),
        (math.prod(array.shape[:-1]), array.shape[-1]),
    )
    return array.reshape(max(shapes, key=min))


def _build_muon(
    learning_rate: Any, weight_decay: ArrayLike, network: Network
) -> optax.GradientTransformation:
    """Muon orthogonalises the update of each weight matrix. Vectors are left to Adam."""
    muon = optax.contrib.muon(
        learning_rate, weight_decay=weight_decay, consistent_rms=_MUON_UPDATE_RMS
    )

    def split_layers(vector: Any) -> list[jax.Array]:
        return list(map(_view_as_matrix, network.parameters.split_vector(vector)))

    def compute_update(gradient: Any, state: Any, parameters: Any) -> tuple[jax.Array, Any]:
        updates, state = muon.update(split_layers(gradient), state, split_layers(parameters))
        return flatten_state(updates), state

    return optax.GradientTransformation(
        lambda parameters: muon.init(split_layers(parameters)), compute_update
    )
