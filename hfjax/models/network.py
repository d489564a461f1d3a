"""A network as pure functions, and its weights as flat vectors."""

import math
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray
from pydantic import Field

from hfjax.backend.jit_cache import cache_compiled
from hfjax.core.base_config import BaseConfig
from hfjax.data.batch import Task
from hfjax.dsp.random import make_key
from hfjax.inference.model_card import Preprocessing
from hfjax.nn.preprocessing import normalise_power

Width = Annotated[int, Field(ge=1, le=4096)]
"""The type of a config key that sets the size of a layer."""

_STATE_FILTERS = nnx.Param, nnx.RngState, ...


class NetworkConfig(BaseConfig):
    """A network's settings. Its fields are the keys of a config's `network` section."""

    name: str

    def build(self, task: Task, rngs: nnx.Rngs) -> nnx.Module:
        """Return a module that maps samples (batch, window) to logits (batch, classes).

        The samples are complex if `task.iq`, and each window has a mean square of 1.
        """
        raise NotImplementedError


class FlatState(NamedTuple):
    """Two vectors, however many layers there are: one Adam update, and one array to move."""

    parameters: Float[ArrayLike, " trained"]
    statistics: Float[ArrayLike, " running"]


class _Layout:
    """The name, shape and position in a flat vector of each of a state's arrays."""

    def __init__(self, state: nnx.State) -> None:
        self.leaves, self.structure = jax.tree.flatten(state)
        self.names = ["/".join(map(str, path)) for path, _ in nnx.to_flat_state(state)]
        self.ends = np.cumsum([0] + [math.prod(leaf.shape) for leaf in self.leaves])

    def split_vector(self, vector: Any) -> list[Any]:
        return [
            vector[start:end].reshape(leaf.shape).astype(leaf.dtype)
            for leaf, start, end in zip(self.leaves, self.ends, self.ends[1:], strict=False)
        ]

    def join_arrays(self, arrays: dict[str, np.ndarray]) -> np.ndarray:
        for name, leaf in zip(self.names, self.leaves, strict=True):
            if arrays[name].shape != leaf.shape:
                raise ValueError(f"{name} has shape {arrays[name].shape}, not {leaf.shape}")
        parts = [arrays[name].ravel() for name in self.names]
        return np.concatenate([*parts, [0]], dtype=np.float32)

    def unflatten(self, vector: Any) -> nnx.State:
        return jax.tree.unflatten(self.structure, self.split_vector(vector))


def flatten_state(state: Any) -> Float[Array, " size"]:
    """Concatenate the arrays of a pytree, and a zero, since checkpoints hold no empty array."""
    return jnp.concatenate([*map(jnp.ravel, jax.tree.leaves(state)), jnp.zeros(1)], dtype="float32")


class Network:
    """An NNX module and its preprocessing, as pure functions of a `FlatState`."""

    def __init__(
        self, config: NetworkConfig, task: Task, preprocessing: Preprocessing = "unit-power"
    ) -> None:
        self.config, self.task, self.preprocessing = config, task, preprocessing
        module = nnx.eval_shape(lambda: config.build(task, nnx.Rngs(make_key(0, 0))))
        self._graph = nnx.graphdef(module)
        parameters, self._rngs, statistics = nnx.state(module, *_STATE_FILTERS)
        self.parameters, self.statistics = _Layout(parameters), _Layout(statistics)
        self.hop_layout: tuple[int, int] = getattr(module, "hop_layout", (0, 0))
        """`ModelCard.hop_count` and `hop_samples`."""

    def __repr__(self) -> str:
        return f"Network({self.config!r}, {self.task!r}, {self.preprocessing!r})"

    @property
    def parameter_count(self) -> int:
        """The number of trained values."""
        return int(self.parameters.ends[-1])

    @property
    def array_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array that `to_arrays` returns."""
        return {
            name: leaf.shape
            for layout in (self.parameters, self.statistics)
            for name, leaf in zip(layout.names, layout.leaves, strict=True)
        }

    def initialise(self, key: PRNGKeyArray) -> FlatState:
        """Draw initial weights."""
        module = self.config.build(self.task, nnx.Rngs(key))
        parameters, _, statistics = nnx.state(module, *_STATE_FILTERS)
        return FlatState(flatten_state(parameters), flatten_state(statistics))

    def preprocess(
        self, samples: Inexact[ArrayLike, "batch window"]
    ) -> Inexact[Array, "batch window"]:
        """Return the module's input. Training, inference and both exports all call this."""
        return jnp.asarray(samples) if self.preprocessing == "none" else normalise_power(samples)

    def _merge_module(self, parameters: nnx.State, statistics: ArrayLike, key: PRNGKeyArray) -> Any:
        leaves, structure = jax.tree.flatten(self._rngs)
        keys_and_counts = [
            jax.random.fold_in(key, index)
            if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            else jnp.zeros(leaf.shape, leaf.dtype)
            for index, leaf in enumerate(leaves)
        ]
        rngs = jax.tree.unflatten(structure, keys_and_counts)
        running = self.statistics.unflatten(statistics)
        return nnx.merge(self._graph, parameters, rngs, running, copy=True)

    def train(
        self,
        parameters: nnx.State,
        statistics: Float[Array, " running"],
        key: PRNGKeyArray,
        samples: Inexact[Array, "batch window"],
        freeze_norms: bool = False,
    ) -> tuple[Float[Array, "batch classes"], Float[Array, " running"]]:
        """Return logits with dropout drawn from `key`, and the updated batch statistics.

        With `freeze_norms`, batch norm uses `statistics` and leaves them as they are.
        """
        module = self._merge_module(parameters, statistics, key)
        if freeze_norms:
            module.set_attributes(use_running_average=True, raise_if_not_found=False)
        logits = module(self.preprocess(samples))
        return logits, flatten_state(nnx.state(module, *_STATE_FILTERS)[2])

    def logits(
        self, weights: FlatState, samples: Inexact[Array, "batch window"]
    ) -> Float[Array, "batch classes"]:
        """Return logits for inference, in full float32 precision on any backend."""
        with jax.default_matmul_precision("highest"):
            return self.module(weights)(self.preprocess(samples))

    def compute_hop_logits(
        self, weights: FlatState, samples: Inexact[Array, "batch window"]
    ) -> tuple[Float[Array, "batch classes"], Float[Array, "batch hops classes"]]:
        """Return `logits`, and those of each hop, for a network that has a `hop_layout`."""
        with jax.default_matmul_precision("highest"):
            module = self.module(weights)
            hop_logits = module.classify_hops(self.preprocess(samples))
            return module.pool_hops(hop_logits), hop_logits

    def module(self, weights: FlatState) -> Any:
        """Return the NNX module, set for inference. Its input must come from `preprocess`."""
        parameters = self.parameters.unflatten(jnp.asarray(weights.parameters))
        module = self._merge_module(parameters, jnp.asarray(weights.statistics), make_key(0, 0))
        module.eval()
        return module

    def to_arrays(self, weights: FlatState) -> dict[str, np.ndarray]:
        """Return each layer's arrays, named by attribute path."""
        arrays: dict[str, np.ndarray] = {}
        for layout, vector in zip((self.parameters, self.statistics), weights, strict=True):
            arrays |= zip(layout.names, layout.split_vector(np.asarray(vector)), strict=True)
        return arrays

    def from_arrays(self, arrays: dict[str, np.ndarray]) -> FlatState:
        """Invert `to_arrays`. Raises `KeyError` for a missing array, `ValueError` for a shape."""
        return FlatState(self.parameters.join_arrays(arrays), self.statistics.join_arrays(arrays))


_get_cached_network = cache_compiled(lambda *arguments: Network(*arguments))


def get_network(
    config: NetworkConfig, task: Task, preprocessing: Preprocessing = "unit-power"
) -> Network:
    """Return the same `Network` for the same arguments, so its compiled programs are reused."""
    return _get_cached_network(config, task, preprocessing)
