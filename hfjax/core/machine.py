"""What this machine offers, found without importing JAX."""

import os
from pathlib import Path


def get_core_count() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def has_cuda_plugin() -> bool:
    """Return whether JAX's CUDA plugin is installed, and `JAX_PLATFORMS` does not rule it out."""
    from importlib.metadata import entry_points

    return os.environ.get("JAX_PLATFORMS") != "cpu" and any(
        "cuda" in plugin.name for plugin in entry_points(group="jax_plugins")
    )


def get_cache_directory() -> Path:
    """Return the directory for compiled programs and graphs, under `XDG_CACHE_HOME`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hfjax"
