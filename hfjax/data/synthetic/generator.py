"""A data set as a pure function from a seed and an index to a labelled window.

These each have a stream of their own: `dataset`, `generate` and the fixed training set, which share
one; `evaluate`; each split of each fold in endless training; and each `host` above 0.
"""

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, UInt32

from hfjax.backend.dispatch import AVX512_OPTIONS, block_fusion, get_policy, get_synthesis_options
from hfjax.backend.jit_cache import cache_compiled
from hfjax.backend.mesh import (
    DEVICE_AXIS,
    create_mesh,
    jit_with_options,
    prefetch_one,
    shard_over_devices,
)
from hfjax.core.arithmetic import ceil_div, floor_power_of_two
from hfjax.core.errors import UserError
from hfjax.data.batch import Batch
from hfjax.data.config import DataConfig
from hfjax.data.synthetic import schedule
from hfjax.data.synthetic.scene import SceneSpec, synthesise_scene, synthesise_scenes
from hfjax.data.synthetic.stages import compile_stages
from hfjax.dsp import uint64
from hfjax.dsp.random import derive_keys, make_key
from hfjax.dsp.split_complex import map_real_imag

STREAM_WINDOWS = 1 << 48
MAX_SEED = 2**32 - 1
_MAX_STREAM = 2**16 - 1

# Streams of one seed share no window.
MAIN_STREAM, EVALUATION_STREAM, FIRST_FOLD_STREAM = 0, 1, 2

_MIN_SEQUENTIAL_WINDOW = 2048
# This many fill a CPU's vector loops, and more only overflow its cache.
_MAX_TILE_SAMPLES_PER_MODE = 1 << 16
_COLLECT_BATCH_SAMPLES = 1 << 21


class StreamId(NamedTuple):
    """Identifies one sequence of windows. The fields may be traced."""

    seed: UInt32[ArrayLike, ""]
    stream: UInt32[ArrayLike, ""]


def make_stream_id(seed: int, stream: int = MAIN_STREAM) -> StreamId:
    """Return the identifier of the given `stream` of `seed`.

    Raises:
        UserError: If `seed` does not fit in 32 unsigned bits, or `stream` in 16.
    """
    if not 0 <= seed <= MAX_SEED:
        raise UserError(f"the seed must be from 0 to {MAX_SEED}, not {seed}")
    if not 0 <= stream <= _MAX_STREAM:
        raise UserError(f"the stream must be from 0 to {_MAX_STREAM}, not {stream}")
    return StreamId(np.uint32(seed), np.uint32(stream))


def derive_window_keys(stream_id: StreamId, first: uint64.UInt64Pair, count: int) -> Array:
    """Return the keys of `count` windows from index `first`.

    The 16-bit stream and the 48-bit index are Threefry's counter, so no key of a seed repeats.
    """
    # The high word of training's keys is 0.
    root_key = make_key(1, stream_id.seed)
    high, low = uint64.add_uint32(first, jnp.arange(count))
    return derive_keys(root_key, low, high | (jnp.uint32(stream_id.stream) << 16))


def synthesise_batch(
    config: DataConfig, stream_id: StreamId, first: uint64.UInt64Pair, count: int
) -> Batch:
    """Synthesise consecutive windows. This works under `jit`, `vmap` and `scan`.

    Args:
        config: What the windows contain.
        stream_id: The seed and stream, which may be traced.
        first: The index of the first window, which may be traced.
        count: The number of windows.
    """
    if _is_sequential(config) or (get_policy().is_sequential and count == 1):
        return _synthesise_sequentially(config, stream_id, first, count)
    tile_count = _choose_tile_count(config, count)
    if tile_count == 1:
        batch = _synthesise_tile(config, stream_id, first, count)
        # IQ noise would otherwise be drawn again by each loop that reads the samples.
        return (
            batch._replace(samples=block_fusion(jnp.asarray(batch.samples))) if config.iq else batch
        )
    tile_size = ceil_div(count, tile_count)

    def synthesise_from(offset: Array) -> Batch:
        return _synthesise_tile(config, stream_id, uint64.add_uint32(first, offset), tile_size)

    tiles = lax.map(synthesise_from, np.arange(tile_count) * tile_size)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], tiles)


def _is_sequential(config: DataConfig) -> bool:
    return get_policy().is_sequential and config.window >= _MIN_SEQUENTIAL_WINDOW


def _choose_tile_count(config: DataConfig, count: int) -> int:
    """Return how many tiles of `count` windows keep the intermediate arrays in cache."""
    tile_samples = get_policy().synthesis_tile_samples
    if get_policy().is_sequential:
        tile_samples = min(tile_samples, _MAX_TILE_SAMPLES_PER_MODE * len(config.modes))
    max_tile_size = tile_samples // config.window
    if max_tile_size:
        # With few windows of each mode in a tile, most rows of each group would be padding.
        max_tile_size = max(max_tile_size, 8 * len(config.modes))
    # A power of two divides the usual batch sizes.
    tile_count = round(count / floor_power_of_two(max_tile_size))
    if tile_count <= 1:
        return 1
    # A divisor of `count` avoids trimming, which copies the batch.
    candidates = range(tile_count, tile_count * 5 // 4 + 1)
    return next((candidate for candidate in candidates if count % candidate == 0), tile_count)


def _plan_windows(
    config: DataConfig,
    sources: list[schedule.Source],
    stream_id: StreamId,
    first: uint64.UInt64Pair,
    count: int,
) -> tuple[schedule.BatchLayout, SceneSpec, Array]:
    """Return the layout, each window's scene, and each window's key for the channel."""
    window_keys = derive_window_keys(stream_id, first, count)
    keys = jax.vmap(lambda key: derive_keys(key, np.arange(3)))(window_keys)
    layout = schedule.plan_batch(config, sources, first, count)
    specs = SceneSpec(
        layout.source_index, layout.mode_index, layout.is_hard_negative, keys[:, 0], keys[:, 1]
    )
    return layout, specs, keys[:, 2]


def _synthesise_tile(
    config: DataConfig, stream_id: StreamId, first: uint64.UInt64Pair, count: int
) -> Batch:
    sources = schedule.list_sources(config)
    layout, specs, channel_keys = _plan_windows(config, sources, stream_id, first, count)

    def synthesise_source(source: schedule.Source, indices: Array) -> Any:
        source_specs = jax.tree.map(lambda column: column[jnp.minimum(indices, count - 1)], specs)
        return synthesise_scenes(config, source, source_specs, indices < count, count)

    groups = list(map(synthesise_source, sources, layout.source_windows))

    def restore_order(*parts: Array) -> Array:
        if len(parts) == 1:
            return parts[0]
        return jnp.take(block_fusion(jnp.concatenate(parts)), layout.row, axis=0, mode="clip")

    scenes = jax.tree.map(functools.partial(map_real_imag, restore_order), *groups)
    apply_channel = jax.vmap(functools.partial(config.chain, count=config.window))
    samples, drawn = apply_channel(channel_keys, scenes.analytic, layout.snr_db)
    return Batch(samples, layout.label, layout.snr_db, drawn | scenes.drawn)


def _synthesise_sequentially(
    config: DataConfig, stream_id: StreamId, first: uint64.UInt64Pair, count: int
) -> Batch:
    """One long window fills a CPU's cache, and without `vmap` unused branches are skipped."""
    sources = schedule.list_sources(config)
    layout, specs, channel_keys = _plan_windows(config, sources, stream_id, first, count)

    def synthesise_window(inputs: tuple[Any, ...]) -> tuple[Array, dict[str, Array]]:
        spec, channel_key, snr_db = inputs
        scene = synthesise_scene(config, sources, spec)
        samples, drawn = config.chain(channel_key, scene.analytic, snr_db, config.window)
        return samples, drawn | scene.drawn

    samples, drawn = lax.map(synthesise_window, (specs, channel_keys, layout.snr_db))
    return Batch(samples, layout.label, layout.snr_db, drawn)


@cache_compiled
def _compile_stages(config: DataConfig, count: int, thread_count: int) -> Callable[..., Batch]:
    """Return `_synthesise_sequentially` as a function of `stream_id` and `first`."""
    sources = schedule.list_sources(config)
    plan_windows = functools.partial(_plan_windows, config, sources, count=count)
    example_arguments = make_stream_id(0), uint64.split_integer(0)
    return compile_stages(config, sources, plan_windows, example_arguments, thread_count)


@cache_compiled
def _build_programs(config: DataConfig, mesh: Mesh) -> tuple[Callable[..., Batch], ...]:
    """Return jitted functions for a batch inside another program, on one device, and on each."""

    def synthesise_per_device(stream_id: StreamId, first: uint64.UInt64Pair, size: int) -> Batch:
        def synthesise_shard(stream_id: StreamId, first: uint64.UInt64Pair) -> Batch:
            shard_first = uint64.add_uint32(first, lax.axis_index(DEVICE_AXIS) * size)
            return synthesise_batch(config, stream_id, shard_first, size)

        return shard_over_devices(mesh, synthesise_shard, shared=2, split=0)(stream_id, first)

    synthesise = functools.partial(synthesise_batch, config)
    # Only an outermost `jit` takes compiler options.
    jit_outermost = functools.partial(jit_with_options, static_argnums=2)
    return (
        jax.jit(synthesise, static_argnums=2),
        jit_outermost(synthesise, AVX512_OPTIONS),
        jit_outermost(synthesise_per_device, get_synthesis_options(mesh.size)),
    )


class Synthesiser:
    """Compiled synthesis of one config, on all local devices.

    `traceable_batch` and `on_one_device` take the last three arguments of `synthesise_batch`.
    Only the first can be called inside another `jit`.
    """

    def __init__(self, config: DataConfig) -> None:
        self.config = config
        self._mesh = create_mesh()
        programs = _build_programs(config, self._mesh)
        self.traceable_batch, self.on_one_device, self._on_each_device = programs

    def _prefetch_sharded_batches(
        self, stream_id: StreamId, shard_size: int, first: int, stop: int
    ) -> Iterator[tuple[int, Batch]]:
        """Yield the count of remaining windows, and `shard_size` windows from each device."""
        starts = range(first, stop, shard_size * self._mesh.size)
        return prefetch_one(
            (stop - start, self._on_each_device(stream_id, uint64.split_integer(start), shard_size))
            for start in starts
        )

    def batches(self, stream_id: StreamId, size: int, first: int, stop: int) -> Iterator[Batch]:
        """Yield windows `first` to `stop` in batches of `size`, each left on its own device."""
        for remaining_count, batch in self._prefetch_sharded_batches(stream_id, size, first, stop):
            leaves, structure = jax.tree.flatten(batch)
            by_device = zip(*(leaf.addressable_shards for leaf in leaves), strict=True)
            for count, shards in zip(range(remaining_count, 0, -size), by_device, strict=False):
                parts = (shard.data if count >= size else shard.data[:count] for shard in shards)
                yield jax.tree.unflatten(structure, parts)

    def host_batches(
        self, stream_id: StreamId, size: int, first: int, stop: int
    ) -> Iterator[Batch]:
        """Yield windows `first` to `stop` as NumPy arrays, in batches of about `size`.

        Windows that are synthesised one at a time gain nothing from a larger batch. They come in
        batches of one size, so that every caller shares a compiled program.
        """
        if _is_sequential(self.config):
            yield from self._synthesise_on_threads(stream_id, first, stop)
            return
        shard_size = max(1, size // self._mesh.size)
        for count, batch in self._prefetch_sharded_batches(stream_id, shard_size, first, stop):
            yield jax.tree.map(operator.itemgetter(slice(count)), jax.device_get(batch))

    @functools.cached_property
    def _stage_batch_size(self) -> int:
        return floor_power_of_two(get_policy().synthesis_tile_samples // self.config.window)

    @functools.cached_property
    def _stages(self) -> Callable[..., Batch]:
        return _compile_stages(self.config, self._stage_batch_size, self._mesh.size)

    def _synthesise_on_threads(self, stream_id: StreamId, first: int, stop: int) -> Iterator[Batch]:
        """A CPU device runs each thread's calls concurrently. Partitioning a program this large
        over several devices would add half to its HLO passes."""
        # Compiled here, under this thread's policy.
        size, run_stages = self._stage_batch_size, self._stages

        def synthesise_from(start: int) -> Batch:
            batch = jax.device_get(run_stages(stream_id, uint64.split_integer(start)))
            return jax.tree.map(operator.itemgetter(slice(stop - start)), batch)

        pending: deque[Future[Batch]] = deque()
        with ThreadPoolExecutor(self._mesh.size, "hfjax-synthesis") as pool:
            for start in range(first, stop, size):
                pending.append(pool.submit(synthesise_from, start))
                if len(pending) > 2 * self._mesh.size:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def collect_windows(self, stream_id: StreamId, first: int, count: int) -> Batch:
        """Return `count` windows from index `first`, as NumPy arrays."""
        output: Any = None
        offset = 0
        size = _COLLECT_BATCH_SAMPLES // self.config.window
        for batch in self.host_batches(stream_id, size, first, first + count):
            if output is None:
                output = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), batch)
            for column, part in zip(*map(jax.tree.leaves, (output, batch)), strict=True):
                column[offset : offset + len(part)] = part
            offset += len(part)
        return output
