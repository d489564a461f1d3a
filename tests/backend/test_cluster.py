"""The coordinator's address, and each Slurm task's GPUs. Nothing here opens a socket."""

import socket

import pytest

from hfjax.backend.cluster import assign_slurm_gpus, choose_bind_address


@pytest.mark.parametrize(
    ("host_name", "resolved", "coordinator", "expected"),
    [
        ("first-host", "127.0.1.1", "first-host:9000", "[::]:9000"),
        ("first-host", "127.0.1.1", "First-Host.example:9000", "[::]:9000"),
        ("first-host", "192.0.2.7", "first-host:9000", "first-host:9000"),
        ("first-host", "127.0.1.1", "127.0.1.1:9000", "127.0.1.1:9000"),
        ("first-host", "127.0.0.1", "[::1]:9000", "[::1]:9000"),
        ("first-host", "127.0.0.1", "ip6-loopback:9000", "ip6-loopback:9000"),
        ("localhost", "127.0.0.1", "localhost:9000", "localhost:9000"),
        ("127", "127.0.0.1", "127.0.0.1:9000", "127.0.0.1:9000"),
    ],
)
def test_bind_address_widens_only_for_the_hosts_name(
    host_name, resolved, coordinator, expected, monkeypatch
):
    monkeypatch.setattr(socket, "gethostname", lambda: host_name)
    monkeypatch.setattr(socket, "gethostbyname", lambda _: resolved)
    assert choose_bind_address(coordinator) == expected


@pytest.mark.parametrize(
    ("task_counts", "node", "task", "changes", "expected"),
    [
        ("1(x2)", 1, 0, {}, [0, 1, 2, 3]),
        ("4(x2)", 1, 3, {}, [3]),
        ("4,2(x3)", 2, 1, {}, [1, 3]),
        ("4", 0, 3, {"CUDA_VISIBLE_DEVICES": "0"}, [0]),
        ("2", 0, 1, {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ("1", 0, 0, {"JAX_LOCAL_DEVICE_IDS": "2"}, None),
        ("1", 0, 0, {"CUDA_VISIBLE_DEVICES": ""}, None),
    ],
)
def test_slurm_tasks_divide_a_nodes_gpus(task_counts, node, task, changes, expected):
    environment = {
        "CUDA_VISIBLE_DEVICES": "4,5,6,7",
        "SLURM_STEP_TASKS_PER_NODE": task_counts,
        "SLURM_NODEID": str(node),
        "SLURM_LOCALID": str(task),
    }
    assert assign_slurm_gpus(environment | changes) == expected
