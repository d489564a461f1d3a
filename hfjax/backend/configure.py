"""JAX's process-wide settings, left alone wherever the user has set them."""

import contextlib
import ctypes
import functools
import os
import platform

import jax

from hfjax.backend.disk_cache import enable_disk_cache
from hfjax.core.machine import get_cache_directory, get_core_count

# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD
_HEAP_OPTIONS = {-1: 128 << 20, -2: 64 << 20, -3: 32 << 20}
THREADED_FFT = "xla_cpu_multi_thread_eigen"
_WEEK_S = 7 * 24 * 3600
_XLA_FLAGS = {
    # From jax 0.11, a threaded FFT waits for the pool that it runs on, so several deadlock.
    THREADED_FFT: "false",
    # XLA otherwise aborts when a CPU device waits 40 s for another, as when a laptop sleeps.
    "xla_cpu_collective_call_terminate_timeout_seconds": _WEEK_S,
    "xla_cpu_collective_call_warn_stuck_timeout_seconds": _WEEK_S - 1,
}


def _retain_freed_memory() -> None:
    """glibc returns each batch's buffers to the kernel, and then faults every page in again."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        for option, size in _HEAP_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def release_freed_memory() -> None:
    """Return the free pages of every glibc arena to the kernel. Only their threads reuse them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def configure_jax() -> None:
    """Give JAX one CPU device a core, a compilation cache on disk, and a heap that stays mapped."""
    _retain_freed_memory()
    flags = os.environ.get("XLA_FLAGS", "")
    added = [f"--{name}={value}" for name, value in _XLA_FLAGS.items() if name not in flags]
    os.environ["XLA_FLAGS"] = " ".join([flags, *added]).strip()
    if jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in flags:
        # The count is fixed once the program has computed anything.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", get_core_count())
    if jax.config.values["jax_compilation_cache_dir"] is None:
        enable_disk_cache(get_cache_directory() / "xla")
