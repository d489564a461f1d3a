"""The memory of the devices, and programs that need more."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import psutil

from hfjax.backend.dispatch import get_policy
from hfjax.core.errors import UserError


def get_device_memory_bytes() -> int:
    """Return the memory that JAX may use on one device. CPU devices share the host's."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit") or psutil.virtual_memory().total


def check_program_memory(program: jax.stages.Compiled, local_device_count: int) -> None:
    """Raise `MemoryError` if the temporary buffers of `program` cannot fit.

    Linux would grant the allocation, and then kill the process when it is used.
    """
    if not (analysis := program.memory_analysis()):
        return
    copy_count = local_device_count if get_policy().uses_host_memory else 1
    required, available = copy_count * analysis.temp_size_in_bytes, get_device_memory_bytes()
    if required > available:
        raise MemoryError(f"{required / 1e9:.1f} GB needed, {available / 1e9:.1f} GB installed")


@contextmanager
def report_out_of_memory(hint: str) -> Iterator[None]:
    """Convert a failed allocation on the host or a device into a `UserError` ending in `hint`."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        cause = str(error).partition("\n")[0]
        is_exhausted = "RESOURCE_EXHAUSTED" in cause or "Out of memory" in cause
        if not (is_exhausted or isinstance(error, MemoryError)):
            raise
        raise UserError(f"out of memory ({cause:.160}); {hint}") from None
