"""Running one function on several devices."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from hfjax.backend.configure import THREADED_FFT, configure_jax
from hfjax.backend.dispatch import SKIPPED_PASSES, get_policy

DEVICE_AXIS = "device"
ASSIGNED_DEVICES: ContextVar[slice] = ContextVar("assigned_devices", default=slice(None))
"""The local devices that this thread's job may use."""


def create_mesh(max_devices: int | None = None) -> Mesh:
    """Return a one-axis mesh of this thread's local devices, up to `max_devices`."""
    configure_jax()
    devices = jax.local_devices()[ASSIGNED_DEVICES.get()]
    return Mesh(np.array(devices[:max_devices]), (DEVICE_AXIS,))


def shard_over_devices(
    mesh: Mesh, function: Callable[..., Any], shared: int, split: int
) -> Callable[..., Any]:
    """Map `function` over the devices of `mesh`.

    The first `shared` arguments are replicated. The next `split` are sharded along their first
    axis, and the results are concatenated along theirs.
    """
    specs = (PartitionSpec(),) * shared + (PartitionSpec(DEVICE_AXIS),) * split
    return jax.shard_map(
        function, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(DEVICE_AXIS), check_vma=False
    )


def jit_with_options(
    function: Callable[..., Any], xla: dict[str, Any] | None = None, **options: Any
) -> Any:
    """`jax.jit` with the compiler options `xla`. No other jitted function may call the result."""
    xla = {THREADED_FFT: False, **(xla or {})}
    if passes := [*get_policy().skipped_passes, *xla.get(SKIPPED_PASSES, "").split()]:
        xla[SKIPPED_PASSES] = ",".join(passes)
    return jax.jit(function, compiler_options=xla, **options)


def prefetch_one[Result](launches: Iterable[Result]) -> Iterator[Result]:
    """Yield each item of `launches` only after starting the next one."""
    for current, _ in itertools.pairwise(itertools.chain(launches, [None])):
        if current is not None:
            yield current
