"""One job across processes on loopback."""

import json
import os
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import hfjax


def read_first_losses(directory):
    folds = json.loads((directory / "metrics.json").read_text())["folds"]
    return np.array([fold["first_losses"] for fold in folds])


@pytest.fixture
def start_processes(tmp_path):
    started = []

    def start_processes(*arguments, directories=(".", ".")):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        # Checkpoints at every chunk, and shards of a few windows. By default, a process would
        # outlive its killed peer by 100 s.
        program = (
            "import functools, jax.distributed as cluster;"
            "cluster.initialize = functools.partial("
            "    cluster.initialize, heartbeat_timeout_seconds=20);"
            "import hfjax.cli, hfjax.training.resumable as run;"
            "import hfjax.data.stored.writer as writer;"
            "run.CHECKPOINT_INTERVAL_S = 0; writer.SHARD_BYTES = 25600; hfjax.cli.main()"
        )
        command = [sys.executable, "-c", program, *arguments, "--coordinator", address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        for index, directory in enumerate(directories):
            (tmp_path / directory).mkdir(exist_ok=True)
            process_options = ["--processes", "2", "--process-id", str(index)]
            started.append(
                subprocess.Popen(
                    command + process_options, cwd=tmp_path / directory, env=os.environ, **pipes
                )
            )
        return started[-2:]

    yield start_processes
    for process in started:
        process.kill()
        process.communicate()


def wait_for_processes(processes, status=0):
    outputs = [process.communicate(timeout=240) for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), outputs
    return outputs


def write_config(tmp_path, small_config, overrides=()):
    path = tmp_path / "config.json"
    path.write_text(hfjax.load_config(small_config, overrides).model_dump_json())
    return str(path)


@pytest.mark.usefixtures("empty_report")
def test_two_processes_match_one_device_and_resume_after_a_kill(
    start_processes, small_config, tmp_path
):
    """Four devices and one fold, so each batch is split across both processes."""
    training = {"folds": 1, "endless": True, "epochs": 4, "patience": 4, "batch_size": 64}
    config = write_config(tmp_path, small_config, {"training": training | {"test_windows": 3001}})
    line, run = ("train", config, "--out", "run", "--json"), tmp_path / "first" / "run"
    primary, other = start_processes(*line, directories=("first", "second"))
    while not any(run.glob("checkpoints/[2-9]")):
        assert primary.poll() is None, primary.communicate()
        time.sleep(0.02)
    other.kill()
    # This runs while the primary waits for its heartbeat timeout.
    alone = hfjax.train(config, tmp_path / "alone", overrides={"parallel.devices": 1})
    primary.communicate(timeout=240)
    assert primary.returncode and not (run / "metrics.json").exists()
    # The checkpoint also restores on another index of devices.
    resumed = tmp_path / "resumed"
    subprocess.run(["cp", "-r", run, resumed], check=True)
    on_two = hfjax.train(config, resumed)

    (printed, _), (silent, _) = wait_for_processes(
        start_processes(*line, directories=("first", "second"))
    )
    together = json.loads(printed)
    assert not silent and not any((tmp_path / "second").iterdir())
    assert json.loads((run / "timing.json").read_text())["devices"] == 4
    np.testing.assert_allclose(
        read_first_losses(run), read_first_losses(tmp_path / "alone"), atol=1e-4
    )
    assert together["windows"] == 3001 and len(together["folds"][0]["history"]) == 4
    assert [together["accuracy"], on_two["accuracy"]] == pytest.approx(
        [alone["accuracy"]] * 2, abs=0.03
    )


def test_two_processes_generate_the_same_windows_as_one(start_processes, small_config, tmp_path):
    line = "generate", write_config(tmp_path, small_config), "--count", "450", "--out", "set.npz"
    wait_for_processes(start_processes(*line))
    with np.load(tmp_path / "set.npz") as stored:
        expected = jax.device_get(hfjax.dataset(small_config).windows(0, 450))
        np.testing.assert_allclose(stored["samples"], expected.samples, atol=1e-5)
    for _, errors in wait_for_processes(start_processes(*line), status=2):
        assert "set.npz already exists" in errors
