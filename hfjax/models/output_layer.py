"""A model's last linear layer, and its input: the embedding.

A network does not say which of its arrays are that layer, but they grow with the class count.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact

from hfjax.core.errors import UserError
from hfjax.data.batch import MAX_CLASSES
from hfjax.inference.runtime import Runtime
from hfjax.models.model_file import Model
from hfjax.models.network import Network, get_network


class OutputLayer(NamedTuple):
    """The weights that map an embedding to logits."""

    weight: Float[np.ndarray, "classes width"]
    bias: Float[np.ndarray, " classes"]

    def compute_logits(
        self, embeddings: Float[np.ndarray, "*batch width"]
    ) -> Float[np.ndarray, "*batch classes"]:
        """Apply the layer."""
        return embeddings @ self.weight.T + self.bias


def get_network_for_classes(network: Network, classes: Sequence[str]) -> Network:
    """Return `network` with an output for each of `classes`."""
    task = network.task.model_copy(update={"classes": tuple(classes)})
    return get_network(network.config, task, network.preprocessing)


@functools.lru_cache(maxsize=8)
def find_class_axes(network: Network) -> dict[str, int | None]:
    """Return the arrays whose shape depends on the class count, each with its class axis.

    The axis is None if the array grows by more than one entry of one axis for each class.
    """
    extended = get_network_for_classes(network, (*network.task.classes, ""))
    axes: dict[str, int | None] = {}
    for name, shape in network.array_shapes.items():
        growth = np.subtract(extended.array_shapes[name], shape)
        if growth.any():
            axes[name] = int(growth.argmax()) if growth.sum() == 1 else None
    return axes


def _find_layer_arrays(network: Network) -> tuple[str, str, int]:
    """Return the names of the weight and the bias, and the weight's class axis."""
    axes, shapes = find_class_axes(network), network.array_shapes
    names = sorted(axes, key=lambda name: -len(shapes[name]))
    if [len(shapes[name]) for name in names] != [2, 1] or (axis := axes[names[0]]) is None:
        raise UserError(
            f"the network {network.config.name!r} does not end in one linear layer with a bias, "
            "so no class can be added to it; train it on the new class instead"
        )
    return names[0], names[1], axis


def get_output_layer(model: Model) -> OutputLayer:
    """Return the last layer of `model`. Raises `UserError` if it is not linear with a bias."""
    weight_name, bias_name, axis = _find_layer_arrays(model.network)
    arrays = model.network.to_arrays(model.weights)
    return OutputLayer(np.moveaxis(arrays[weight_name], axis, 0), arrays[bias_name])


def replace_output_layer(model: Model, classes: Sequence[str], layer: OutputLayer) -> Model:
    """Return a model of `classes` that ends in `layer`, with no recipe or scores."""
    weight_name, bias_name, axis = _find_layer_arrays(model.network)
    arrays = model.network.to_arrays(model.weights)
    arrays |= {weight_name: np.moveaxis(layer.weight, 0, axis), bias_name: layer.bias}
    network = get_network_for_classes(model.network, classes)
    return Model(network, network.from_arrays(arrays), {}, {})


def build_embedding_model(model: Model) -> Model:
    """Return a model whose logits are the embedding of `model`, and then a zero.

    Any engine can thus compute embeddings, with no support from the network.
    Raises `UserError` if `model` does not end in a linear layer, or if that has too many inputs.
    """
    width = get_output_layer(model).weight.shape[1]
    if width >= MAX_CLASSES:
        raise UserError(
            f"the network's last layer has {width} inputs, and a class can be added to one of "
            f"at most {MAX_CLASSES - 1}; train it on the new class instead"
        )
    identity = OutputLayer(np.eye(width + 1, width), np.zeros(width + 1))
    return replace_output_layer(model, [str(index) for index in range(width + 1)], identity)


def compute_embeddings(
    runtime: Runtime, windows: Inexact[np.ndarray, "n window"]
) -> Float[np.ndarray, "n width"]:
    """Return each window's embedding. `runtime` serves the result of `build_embedding_model`."""
    log_probabilities = runtime.log_probabilities(windows)
    return log_probabilities[:, :-1] - log_probabilities[:, -1:]
