"""Joining the processes of a job on several hosts.

Slurm's GPU binding and `JAX_LOCAL_DEVICE_IDS` take precedence over `assign_slurm_gpus`.
"""

import ipaddress
import os
import re
import socket
from collections.abc import Mapping

import jax

from hfjax.backend.configure import configure_jax
from hfjax.core.errors import UserError

# How long a process that fails waits for the others, which may never arrive.
_SHUTDOWN_TIMEOUT_S = 20


def join_hosts(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Make `train` and `generate` one job across processes. Call it before anything computes.

    With no arguments, they come from Slurm, a TPU pod or another cluster that JAX detects.

    Args:
        coordinator: "HOST:PORT", where process 0 listens.
        processes: The number of processes.
        process_id: The index of this process, from 0.

    Raises:
        UserError: Only some arguments are given, one is invalid, or no cluster is detected.
    """
    is_given = [value is not None for value in (coordinator, processes, process_id)]
    if any(is_given) and not all(is_given):
        raise UserError("give all of `coordinator`, `processes` and `process_id`, or none")
    if all(is_given) and not 0 <= (process_id or 0) < (processes or 0):
        raise UserError("`process_id` must be from 0 to one less than `processes`")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise UserError(f"`coordinator` must be HOST:PORT, not {coordinator!r}")
    configure_jax()
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=None if coordinator else assign_slurm_gpus(os.environ),
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator and choose_bind_address(coordinator),
            shutdown_timeout_seconds=_SHUTDOWN_TIMEOUT_S,
        )
    except ValueError as error:
        raise UserError(
            f"no cluster was found ({error}); give `coordinator`, `processes` and `process_id`"
        ) from None


def choose_bind_address(coordinator: str) -> str:
    """Return the address to listen on, so that other hosts reach `coordinator` ("HOST:PORT").

    Debian resolves a host's own name to 127.0.1.1, which only that host could reach. That case
    alone listens on every interface; `localhost` and any typed address are bound as given.
    """
    host, _, port = coordinator.rpartition(":")
    short_name = host.partition(".")[0].lower()
    is_local_name = short_name == socket.gethostname().partition(".")[0].lower()
    if not is_local_name or "localhost" in host.lower() or short_name.isdigit():
        return coordinator
    try:
        is_loopback = ipaddress.ip_address(socket.gethostbyname(host)).is_loopback
    except OSError:
        return coordinator
    return f"[::]:{port}" if is_loopback else coordinator


def assign_slurm_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Return this task's indices among the GPUs that it sees, or None to leave the choice to JAX.

    JAX gives each Slurm task one GPU. This divides all of a node's GPUs between its tasks.
    """
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    task_counts = environment.get("SLURM_STEP_TASKS_PER_NODE")
    if not visible or not task_counts or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    gpus = list(range(len(visible.split(","))))
    # As in "2(x3),1": three nodes with two tasks, and then a node with one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", task_counts)
    tasks_by_node = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    task_count = tasks_by_node[int(environment["SLURM_NODEID"])]
    node_gpu_count = int(environment.get("SLURM_GPUS_ON_NODE", len(gpus)))
    if "SLURM_GPUS_PER_TASK" in environment or len(gpus) < max(task_count, node_gpu_count):
        return gpus  # Slurm has already bound GPUs to this task.
    return gpus[int(environment["SLURM_LOCALID"]) :: task_count]
