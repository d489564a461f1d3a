"""Every decision that depends on the backend. No other module asks which one is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Shaped

from hfjax.core.machine import get_core_count


@dataclass(frozen=True)
class BackendPolicy:
    """How programs are laid out. A policy changes speed and rounding, never meaning."""

    uses_host_memory: bool
    """Whether all devices share the host's memory."""
    blocks_fusion: bool
    """Whether `block_fusion` acts."""
    is_sequential: bool
    """Whether long windows are processed one at a time. That keeps each in a CPU's cache, and
    skips the branches that `vmap` would run for every window."""
    convolution: Literal["gather", "slices", "native"]
    """im2col by row gathers or by strided slices, or `lax.conv_general_dilated`."""
    reduction_slice_length: int | None
    """A weight gradient sums slices of this many columns in parallel."""
    mapping: Literal["turns", "vmap"]
    """The default of `parallel.mapping`."""
    synthesis_tile_samples: int
    inference_tile_samples: int
    gradient_tile_samples: int
    """Where windows are independent, a batch's gradient is summed over tiles of this size."""
    benchmark_batch_size: int
    max_chunk_steps: int
    """The training steps in one call: enough to hide the host, and few enough for Ctrl-C."""
    training_block_samples: int
    """Training loads the windows of several steps at once, up to this many samples."""
    max_upload_bytes: int
    """The stored data that one call takes on each device."""
    training_options: tuple[tuple[str, Any], ...] = ()
    """XLA's options for the programs of a run."""
    skipped_passes: tuple[str, ...] = ()
    """The HLO passes that no program runs."""


CPU_POLICY = BackendPolicy(
    uses_host_memory=True,
    blocks_fusion=True,
    is_sequential=True,
    convolution="gather",
    reduction_slice_length=None,
    mapping="turns",
    synthesis_tile_samples=1 << 18,
    inference_tile_samples=1 << 16,
    gradient_tile_samples=1 << 18,
    benchmark_batch_size=2048,
    max_chunk_steps=64,
    training_block_samples=0,
    max_upload_bytes=16 << 20,
    # It moves a reshape by one operation for each pass of the whole simplifier over the program.
    skipped_passes=("reshape-mover",),
)
ACCELERATOR_POLICY = BackendPolicy(
    uses_host_memory=False,
    blocks_fusion=False,
    is_sequential=False,
    convolution="native",
    reduction_slice_length=256,
    mapping="vmap",
    synthesis_tile_samples=1 << 24,
    inference_tile_samples=1 << 22,
    gradient_tile_samples=1 << 30,
    benchmark_batch_size=16_384,
    max_chunk_steps=1024,
    training_block_samples=1 << 24,
    max_upload_bytes=256 << 20,
)
# XLA leaves AVX-512 unused by default. Synthesis is a fifth faster with it, and a network is not.
AVX512_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
# For a program that runs so briefly that compiling it takes longer.
FAST_COMPILE_OPTIONS = {"xla_backend_optimization_level": 0}
SKIPPED_PASSES = "xla_disable_hlo_passes"
# CPU devices share their threads. With every core busy, work that is divided or done out of order
# only moves between their caches.
_DEVICE_PER_CORE_OPTIONS = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    SKIPPED_PASSES: "cpu-parallel-task-assigner",
}
# Part of `jax.jit`'s cache key, so that no function keeps a trace from under another policy.
_POLICY_OVERRIDE = jax.make_user_context()


def get_policy() -> BackendPolicy:
    """Return the policy of the default backend, unless `use_policy` has replaced it."""
    default = CPU_POLICY if jax.default_backend() == "cpu" else ACCELERATOR_POLICY
    return _POLICY_OVERRIDE.value or default


def _occupies_all_cores(concurrency: int) -> bool:
    return get_policy().uses_host_memory and concurrency >= get_core_count()


def get_training_options(local_device_count: int) -> dict[str, Any]:
    """Return XLA's options for a training program on that many of this host's devices."""
    if _occupies_all_cores(local_device_count):
        return _DEVICE_PER_CORE_OPTIONS
    return dict(get_policy().training_options)


def get_synthesis_options(concurrency: int) -> dict[str, Any]:
    """Return XLA's options for synthesis that runs on `concurrency` devices or threads at once."""
    return AVX512_OPTIONS | (_DEVICE_PER_CORE_OPTIONS if _occupies_all_cores(concurrency) else {})


@contextmanager
def use_policy(policy: BackendPolicy) -> Iterator[None]:
    """Trace programs under `policy` in this thread, to compare or test paths on one machine."""
    with _POLICY_OVERRIDE(policy):
        yield


@jax.jit
def _copy_array(value: Array) -> Array:
    return jnp.copy(value)


def block_fusion(value: Shaped[Array, "*n"]) -> Shaped[Array, "*n"]:
    """Return `value`, which on a CPU is computed in full before anything reads it.

    XLA fuses a chain of reshapes, slices and gathers into one loop that it then cannot
    vectorise, and repeats a cheap-looking chain for each of its readers. On a CPU it drops
    `lax.optimization_barrier` before fusing, but respects a call that may not be inlined.
    """
    if not get_policy().blocks_fusion:
        return value
    with set_xla_metadata(inlineable="false"):
        return _copy_array(value)
