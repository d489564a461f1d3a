"""Starting a network from a trained one, whose classes may differ."""

from collections.abc import Sequence

import numpy as np

from hfjax.models.model_file import Model
from hfjax.models.network import FlatState, Network
from hfjax.models.output_layer import find_class_axes


def transfer_weights(parent: Model, network: Network, initial: FlatState) -> FlatState:
    """Return the parent's weights. Those of a class that it lacks are taken from `initial`."""
    class_axes = find_class_axes(parent.network)
    shared = [name for name in network.task.classes if name in parent.classes]
    source_indices, target_indices = _find_indices(shared, parent, network)
    arrays = network.to_arrays(initial)
    for name, trained in parent.network.to_arrays(parent.weights).items():
        if name not in class_axes:
            arrays[name] = trained
        elif (axis := class_axes[name]) is not None:
            rows = np.moveaxis(trained, axis, 0)[source_indices]
            np.moveaxis(arrays[name], axis, 0)[target_indices] = rows
    return network.from_arrays(arrays)


def restore_classes(
    parent: Model, network: Network, weights: FlatState, classes: Sequence[str]
) -> FlatState:
    """Return `weights` with the parent's output rows for `classes`.

    Training lowers the logit of a class that it has no windows of, until it is never predicted.
    The rows move by the mean change of the other old rows, which alters no probability.
    """
    others = [name for name in parent.classes if name in network.task.classes]
    others = [name for name in others if name not in classes]
    source_indices, target_indices = _find_indices(classes, parent, network)
    other_sources, other_targets = _find_indices(others, parent, network)
    trained = parent.network.to_arrays(parent.weights)
    arrays = network.to_arrays(weights)
    for name, axis in find_class_axes(parent.network).items():
        if axis is not None and others:
            old, new = (np.moveaxis(source[name], axis, 0) for source in (trained, arrays))
            drift = (new[other_targets] - old[other_sources]).mean(0)
            new[target_indices] = old[source_indices] + drift
    return network.from_arrays(arrays)


def _find_indices(
    classes: Sequence[str], parent: Model, network: Network
) -> tuple[list[int], list[int]]:
    return [*map(parent.classes.index, classes)], [*map(network.task.classes.index, classes)]
