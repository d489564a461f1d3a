"""Moving arrays between the host and the devices."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hfjax.backend.dispatch import get_policy

_REPLICATED = PartitionSpec()


def stack_trees(trees: Iterable[Any]) -> Any:
    """Stack pytrees of host arrays along a new first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def upload_arrays(arrays: Any, mesh: Mesh, spec: PartitionSpec = _REPLICATED) -> Any:
    """Put a pytree of host arrays on `mesh`. Each host fills its devices from its local copy."""
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), arrays
    )


def download_arrays(arrays: Any) -> Any:
    """Return a pytree of replicated or single-device arrays as NumPy arrays."""
    return jax.device_get(arrays)


def _put_on_device(array: jax.Array, device: Any) -> jax.Array:
    # Through a NumPy view, all CPU devices share one buffer.
    return jax.device_put(np.asarray(array) if get_policy().uses_host_memory else array, device)


def move_arrays(arrays: Any, device: Any) -> Any:
    """Put a pytree of single-device arrays on `device`. On a CPU, this waits for their values."""
    return jax.tree.map(lambda array: _put_on_device(array, device), arrays)


def replicate_arrays(arrays: Any, mesh: Mesh) -> Any:
    """Put a pytree of single-device arrays on every device of `mesh`."""

    def replicate_array(array: jax.Array) -> jax.Array:
        copies = [_put_on_device(array, device) for device in mesh.local_devices]
        sharding = NamedSharding(mesh, _REPLICATED)
        return jax.make_array_from_single_device_arrays(array.shape, sharding, copies)

    return jax.tree.map(replicate_array, arrays)
