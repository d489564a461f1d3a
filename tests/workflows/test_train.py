import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hfjax
from hfjax import UserError
from hfjax.training import resumable
from hfjax.training.checkpoints import Checkpoints

ENDLESS = {"training.endless": True}


@pytest.fixture(scope="module")
def completed_run(small_config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    return directory, hfjax.train(small_config, directory)


def test_run_learns_and_writes_every_file(completed_run):
    directory, metrics = completed_run
    assert json.loads((directory / "metrics.json").read_text()) == metrics
    assert metrics["windows"] == 1200 and metrics["accuracy_by_snr"]["10"] > 0.9
    assert metrics["warnings"] == []
    report = (directory / "report.html").read_text()
    assert report.count("data:image/png") == 6 and "http" not in report.split("<img")[0]
    logged = (
        EventAccumulator(str(directory / "tensorboard" / "fold-2"))
        .Reload()
        .Scalars("validation_loss")
    )
    history = [epoch["validation_loss"] for epoch in metrics["folds"][2]["history"]]
    np.testing.assert_allclose([event.value for event in logged], history, rtol=1e-6)
    assert hfjax.train(directory / "config.json", directory) == metrics


def test_directory_of_another_run_or_job_is_rejected_untouched(completed_run, small_config):
    directory, _ = completed_run
    before = {path: path.read_bytes() for path in directory.glob("*.*")}
    with pytest.raises(UserError, match=r"training.epochs is 3 there, 4 here"):
        hfjax.train(small_config, directory, overrides=["training.epochs=4"])
    assert before == {path: path.read_bytes() for path in directory.glob("*.*")}
    with FileLock(directory / ".lock"), pytest.raises(UserError, match="another hfjax job"):
        hfjax.train(small_config, directory)


@pytest.mark.usefixtures("empty_report")
def test_run_reports_a_full_disk_and_resumes(completed_run, small_config, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="the disk is full"):
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1 << 30, free=4096))
        hfjax.train(small_config, tmp_path)
    assert hfjax.train(small_config, tmp_path) == completed_run[1]


@pytest.mark.parametrize("item", ["arrays", "notes"])
@pytest.mark.usefixtures("empty_report")
def test_checkpoint_with_flipped_bits_is_rejected(item, completed_run, small_config, tmp_path):
    directory = shutil.copytree(completed_run[0], tmp_path / "run")
    (directory / "metrics.json").unlink()
    latest = max((directory / "checkpoints").iterdir(), key=lambda path: int(path.name))
    path = max((latest / item).rglob("*"), key=lambda p: p.is_file() and p.stat().st_size)
    content = bytearray(path.read_bytes())
    if item == "notes":  # One digit of a loss becomes another.
        content[content.index(b'"validation_loss": 0.') + 22] ^= 1
    else:
        content[20::64] = bytes(byte ^ 1 for byte in content[20::64])
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"checkpoint \d+ in .* is corrupt"):
        hfjax.train(small_config, directory)
    shutil.rmtree(latest)
    assert hfjax.train(small_config, directory) == completed_run[1]


@pytest.mark.usefixtures("empty_report")
def test_training_continues_while_a_checkpoint_is_written(
    completed_run, small_config, tmp_path, monkeypatch
):
    has_advanced, saved_steps, write = threading.Event(), [], Checkpoints._write

    def write_after_next_chunk(self, snapshot, *arguments):
        assert has_advanced.wait(60)
        saved_steps.append(snapshot["0_step"].tolist())
        write(self, snapshot, *arguments)

    def note_progress(run):
        if run.steps[2]:
            has_advanced.set()
        return ""

    monkeypatch.setattr(resumable, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(resumable, "_format_status", note_progress)
    monkeypatch.setattr(Checkpoints, "_write", write_after_next_chunk)
    assert hfjax.train(small_config, tmp_path) == completed_run[1]
    assert saved_steps[0] == [11, 11, 0]


@pytest.mark.usefixtures("empty_report")
def test_batch_too_large_for_memory_can_be_corrected(
    completed_run, small_config, tmp_path, monkeypatch
):
    too_large = ENDLESS | {"training.batch_size": 1 << 16, "data.window": 1 << 20}
    with pytest.raises(UserError, match=r"over the limit .* lower training.batch_size"):
        hfjax.train(small_config, tmp_path, overrides=too_large)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"out of memory \(.* GB"):
        patch.setattr("hfjax.backend.memory.get_device_memory_bytes", lambda: 1000)
        hfjax.train(small_config, tmp_path, overrides=ENDLESS)
    assert hfjax.train(small_config, tmp_path) == completed_run[1]


def test_export_takes_the_best_validation_fold(completed_run, tmp_path):
    directory, metrics = completed_run
    hfjax.export(directory, tmp_path / "model.hfjax")
    model = hfjax.load(tmp_path / "model.hfjax")
    assert model.scores["fold"] == np.argmin([fold["validation_loss"] for fold in metrics["folds"]])
    assert hfjax.evaluate(model, seed=9)["accuracy"] == pytest.approx(metrics["accuracy"], abs=0.06)
    with pytest.raises(UserError, match="already exists"):
        hfjax.export(directory, tmp_path / "model.hfjax")


def test_evaluate_matches_classes_by_name_and_rejects_other_data(completed_run, small_config):
    swapped = hfjax.evaluate(
        completed_run[0], small_config, overrides={"data.modes": ["psk8", "tone"]}
    )
    assert swapped["accuracy_by_snr"]["10"] > 0.9
    with pytest.raises(UserError, match="no class 'ale2g'"):
        hfjax.evaluate(completed_run[0], overrides={"data.modes": ["ale2g"]})
    with pytest.raises(UserError, match="rate_hz = 9600"):
        hfjax.evaluate(completed_run[0], overrides={"data.rate_hz": 9600})


@pytest.mark.usefixtures("empty_report")
def test_ctrl_c_and_a_kill_both_resume_to_the_same_result(small_config, tmp_path):
    config = hfjax.load_config(
        small_config, ENDLESS | {"training.epochs": 80, "training.patience": 80}
    )
    (tmp_path / "config.json").write_text(config.model_dump_json())
    directory = tmp_path / "stopped"
    # A background job starts with SIGINT ignored, so restore it.
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "import hfjax.cli, hfjax.training.resumable as r; "
        "r.CHECKPOINT_INTERVAL_S = 0; hfjax.cli.main()"
    )
    command = [sys.executable, "-c", program, "train", tmp_path / "config.json", "--out", directory]

    def get_latest_step():
        names = [path.name for path in directory.glob("checkpoints/*")]
        return max([int(name) for name in names if name.isdigit()], default=0)

    for stop, status in (signal.SIGINT, 130), (signal.SIGKILL, -9):
        target = get_latest_step() + 4
        with subprocess.Popen(command) as process:
            while get_latest_step() < target and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(stop)
        assert process.returncode == status and not (directory / "metrics.json").exists()
    assert hfjax.train(config, directory) == hfjax.train(config, tmp_path / "whole")
    logged = (
        EventAccumulator(str(directory / "tensorboard" / "fold-0")).Reload().Scalars("train_loss")
    )
    assert [event.step for event in logged] == list(range(1, 81))


def test_stored_data_trains_and_resumes_exactly_in_mid_epoch(small_config, tmp_path, monkeypatch):
    samples = hfjax.dataset(small_config).windows(0, 900)
    names = ["<script>tone</script>", r"$\psk{"]
    arrays = dict(zip(["samples", "label", "snr_db"], samples, strict=False))
    np.savez(tmp_path / "own.npz", **arrays, classes=names, rate_hz=8000)
    options = {"data": tmp_path / "own.npz"}
    uninterrupted = hfjax.train(small_config, tmp_path / "whole", **options)
    assert uninterrupted["accuracy_by_snr"]["10"] > 0.9
    assert "<script>" not in (tmp_path / "whole" / "report.html").read_text()

    def interrupt(run):
        if 16 < run.steps[0] < 32:
            signal.raise_signal(signal.SIGINT)
        return ""

    # A background job starts with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(resumable, "_format_status", interrupt)
        hfjax.train(small_config, tmp_path / "stopped", **options)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert (tmp_path / "stopped" / "checkpoints" / "1").exists()
    assert hfjax.train(small_config, tmp_path / "stopped", **options) == uninterrupted
    with pytest.raises(UserError, match="trained on all 900 windows"):
        hfjax.evaluate(tmp_path / "whole", **options)


def test_grid_chooses_by_validation_and_reports_failed_points(small_config, tmp_path):
    grid = {"training.folds": 1, "grid": {"training.learning_rate": [1e30, 0.02, 1e-12]}}
    metrics = hfjax.train(small_config, tmp_path, overrides=grid)
    assert metrics["grid"][0]["settings"] == {"training.learning_rate": 0.02}
    assert hfjax.load(tmp_path).recipe["training"]["learning_rate"] == 0.02
    for point, status in (0, "diverged"), (2, "at chance"):
        failed = json.loads((tmp_path / f"point-00{point}" / "metrics.json").read_text())
        assert failed["folds"][0]["status"] == status and "Fold 0" in failed["warnings"][0]


def test_version_1_run_opens_and_resumes_from_its_checkpoint(fixtures, tmp_path):
    directory = shutil.copytree(fixtures / "run-v1", tmp_path / "run")
    assert hfjax.load(directory).classes == ("tone", "psk8")
    stored = json.loads((directory / "metrics.json").read_text())
    (directory / "metrics.json").unlink()
    resumed = hfjax.train(directory / "config.json", directory)
    assert resumed["folds"][0]["history"] == stored["folds"][0]["history"]
    assert resumed["accuracy"] == pytest.approx(stored["accuracy"], abs=0.01)
