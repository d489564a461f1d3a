"""The inference runtime's JAX engine, which runs a network on every device."""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Inexact

from hfjax.backend.jit_cache import cache_compiled
from hfjax.backend.mesh import create_mesh, jit_with_options, shard_over_devices
from hfjax.inference.runtime import PendingResult
from hfjax.models.network import FlatState, Network
from hfjax.nn.layout import get_tile_size

_TILES_PER_DEVICE = 4


@cache_compiled
def _build_programs(
    network: Network, mesh: Mesh
) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """Return programs for the log probabilities of one tile, and of several on each device."""

    def run_tile(weights: FlatState, samples: Array) -> Array:
        return jax.nn.log_softmax(network.logits(weights, samples))

    def run_tiles(weights: FlatState, tiles: Array) -> Array:
        return lax.map(lambda tile: run_tile(weights, tile), tiles)

    run_sharded = shard_over_devices(mesh, run_tiles, 1, 1)
    return jit_with_options(run_tile), jit_with_options(run_sharded)


@cache_compiled
def _build_hop_program(network: Network) -> Callable[..., Array]:
    def run_window(weights: FlatState, window: Array) -> Array:
        return jax.nn.log_softmax(network.compute_hop_logits(weights, window[None])[1][0])

    return jit_with_options(run_window)


def _pad_rows(windows: np.ndarray, row_count: int) -> np.ndarray:
    # Rows of zeros would send the whole tile through the slower scaling for extreme levels.
    padding = row_count - len(windows)
    return np.pad(windows, ((0, padding), (0, 0)), constant_values=1) if padding else windows


class JaxEngine:
    """Pads batches to one window, one tile or `batch_size`, so that three programs serve all."""

    name = "jax"

    def __init__(self, network: Network, weights: FlatState) -> None:
        mesh, self._network = create_mesh(), network
        self._run_tile, self._run_sharded = _build_programs(network, mesh)
        self._local_weights = jax.device_put(weights, mesh.devices.flat[0])
        self._replicated_weights = jax.device_put(weights, NamedSharding(mesh, PartitionSpec()))
        self._tile_size = get_tile_size(network.task.window)
        self.batch_size = _TILES_PER_DEVICE * self._tile_size * mesh.size

    def run_window(self, window: Inexact[np.ndarray, "1 window"]) -> Float[np.ndarray, "1 classes"]:
        """Return the log probabilities of one window."""
        return np.array(self._launch_batch(window))

    def _launch_batch(self, windows: np.ndarray) -> Array:
        if len(windows) <= self._tile_size:
            row_count = 1 if len(windows) == 1 else self._tile_size
            return self._run_tile(self._local_weights, _pad_rows(windows, row_count))
        tiles = _pad_rows(windows, self.batch_size).reshape(-1, self._tile_size, windows.shape[1])
        return self._run_sharded(self._replicated_weights, tiles)

    def submit(self, windows: Inexact[np.ndarray, "n window"]) -> PendingResult:
        """Start on `windows`, with at most two batches on the devices at a time."""
        results: list[Array] = []
        for first in range(0, len(windows), self.batch_size):
            if len(results) > 1:
                results[-2].block_until_ready()
            results.append(self._launch_batch(windows[first : first + self.batch_size]))

        def download_results() -> np.ndarray:
            rows = [np.asarray(result).reshape(-1, result.shape[-1]) for result in results]
            return np.concatenate(rows)[: len(windows)]

        return download_results

    def classify_hops(
        self, windows: Inexact[np.ndarray, "n window"]
    ) -> Float[np.ndarray, "n hops classes"]:
        """Return the log probabilities of each window's hops."""
        run_window = _build_hop_program(self._network)
        return np.stack([run_window(self._local_weights, window) for window in windows])
