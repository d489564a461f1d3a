"""Clips: their content, their quota, and their way into training data."""

import errno
import json
import shutil
from contextlib import closing, contextmanager
from datetime import datetime

import numpy as np
import pytest
import sigmf

import hfjax
from hfjax.data.batch import Task
from hfjax.data.stored.loader import open_data
from hfjax.live import clip_writer
from hfjax.live.clip_writer import ClipWriter
from hfjax.recordings.reader import open_recording
from hfjax.wideband.baseband import Baseband
from tests.live.builders import ORIGIN_UNIX_S, create_event, create_info, wait_until

RATE_HZ = 3200
CLIP_MB = 14 * RATE_HZ * 8 / 1e6


def create_baseband(start_s, end_s, centre_hz=1990.0):
    """A tone at 2000 Hz from 10 s to 20 s, in noise."""
    time_s = np.arange(start_s * RATE_HZ, end_s * RATE_HZ) / RATE_HZ
    tone = np.exp(2j * np.pi * (2000 - centre_hz) * time_s) * ((time_s >= 10) & (time_s < 20))
    noise = np.random.default_rng(0).normal(0, 0.01, len(time_s))
    return Baseband((tone + noise).astype(np.complex64), RATE_HZ, start_s, centre_hz, 400)


@contextmanager
def open_writer(directory, quota_mb=None, max_s=None, **changes):
    with closing(ClipWriter(directory, quota_mb, max_s)) as writer:
        writer.start_stream(create_info(**changes))
        yield writer


def save_clip(writer, signal_id, protocol="rtty", is_retained=True, **changes):
    for start_s in range(8, 24, 2):
        event = create_event("update", signal_id, protocol="unknown", **changes)
        writer.add_samples(event, create_baseband(start_s, start_s + 2))
    event = create_event("end", signal_id, protocol=protocol, mode=f"{protocol}-45-170", **changes)
    writer.finish_clip(event, is_retained)


def list_clips(directory):
    paths = sorted(directory.glob("*.sigmf-meta"))
    assert sorted(directory.glob("*.sigmf-data")) == [p.with_suffix(".sigmf-data") for p in paths]
    return paths


def test_clip_is_valid_sigmf_from_2_s_before_signal(tmp_path):
    with open_writer(tmp_path) as writer:
        save_clip(writer, 7, protocol="../a/b")
        save_clip(writer, 8, is_retained=False)
    (path,) = list_clips(tmp_path)
    assert path.name == "20270115T080010Z_7102.00kHz_---a-b_7.sigmf-meta"
    recording = sigmf.fromfile(path)
    recording.validate()
    (capture,), (annotation,) = recording.get_captures(), recording.get_annotations()
    assert datetime.fromisoformat(capture["core:datetime"]).timestamp() == ORIGIN_UNIX_S + 8
    assert capture["core:frequency"] == 7.1e6 + 1990
    edges_hz = annotation["core:freq_lower_edge"], annotation["core:freq_upper_edge"]
    assert edges_hz == (7.102e6 - 125, 7.102e6 + 125)
    is_on = abs(recording.read_samples()) > 0.5
    assert len(is_on) == 14 * RATE_HZ
    assert annotation["core:sample_start"] == is_on.argmax() == 2 * RATE_HZ
    assert annotation["core:sample_count"] == is_on.sum()


def test_unfinished_clip_is_readable_and_limited_in_length(tmp_path):
    with open_writer(tmp_path, max_s=3) as writer:
        writer.add_samples(create_event("start", 1), create_baseband(8, 16))
    recording = sigmf.fromfile(*list_clips(tmp_path))
    recording.validate()
    assert len(recording.read_samples()) == 5 * RATE_HZ


@pytest.mark.parametrize(("restart_s", "centre_hz", "duration_s"), [(8, 2100, 8), (11, 1990, 4)])
def test_wider_band_replaces_clip_only_if_it_starts_as_early(
    tmp_path, restart_s, centre_hz, duration_s
):
    with open_writer(tmp_path) as writer:
        writer.add_samples(create_event("start", 1), create_baseband(8, 12))
        writer.add_samples(create_event("update", 1), create_baseband(restart_s, 16, 2100.0))
        writer.finish_clip(create_event("end", 1), is_retained=True)
    recording = sigmf.fromfile(*list_clips(tmp_path))
    assert recording.get_captures()[0]["core:frequency"] == 7.1e6 + centre_hz
    assert len(recording.read_samples()) == duration_s * RATE_HZ


@pytest.mark.parametrize("centre_freq_hz", [7.1e6, None])
def test_confirmed_clips_are_training_data(tmp_path, centre_freq_hz):
    with open_writer(tmp_path, centre_freq_hz=centre_freq_hz) as writer:
        for signal_id in 1, 2, 3:
            save_clip(writer, signal_id, freq_hz=centre_freq_hz and 7.102e6)
    first, second, third = list_clips(tmp_path)
    assert not open_recording(third).annotations
    hfjax.confirm(first)
    # A label can be corrected after it is confirmed.
    hfjax.confirm(hfjax.confirm(second.with_suffix(".sigmf-data"), "psk31"), "my-mode")
    assert list_clips(tmp_path) == [third]
    task = Task(classes=("rtty", "noise"), window=8000, rate_hz=8000, iq=False)
    dataset = open_data(tmp_path / "confirmed", task)
    assert dataset.task.classes == ("my-mode", "rtty")
    assert np.bincount(dataset.label).tolist() == [10, 10]
    windows = dataset.fetch(np.arange(20))
    assert set(abs(np.fft.rfft(windows)).argmax(1)) == {1510}


def test_confirm_rejects_other_files_and_overwrites_nothing(tmp_path, fixtures):
    shutil.copytree(fixtures / "capture-v1", tmp_path / "other")
    with pytest.raises(hfjax.UserError, match="not a clip"):
        hfjax.confirm(tmp_path / "other" / "tone.sigmf-meta")
    with open_writer(tmp_path) as writer:
        save_clip(writer, 1)
    confirmed = hfjax.confirm(*list_clips(tmp_path), "mine")
    with open_writer(tmp_path) as writer:
        save_clip(writer, 1)
    with pytest.raises(hfjax.UserError, match="already exists"):
        hfjax.confirm(*list_clips(tmp_path))
    assert open_recording(confirmed).annotations[0].label == "mine"


def test_quota_evicts_oldest_and_spares_every_users_file(tmp_path, fixtures):
    with open_writer(tmp_path) as writer:
        for signal_id in range(1, 6):
            save_clip(writer, signal_id)
    confirmed, edited, listed, renamed, _ = list_clips(tmp_path)
    shutil.copytree(fixtures / "capture-v1", tmp_path, dirs_exist_ok=True)
    with pytest.raises(hfjax.UserError, match="over the quota"):
        ClipWriter(tmp_path, 4 * CLIP_MB)
    with open_writer(tmp_path, 5.5 * CLIP_MB) as writer:
        # These change after the writer has counted the clips as its own.
        hfjax.confirm(confirmed)
        metadata = json.loads(edited.read_text())
        metadata["annotations"][0]["core:label"] = "mine"
        edited.write_text(json.dumps(metadata))
        (tmp_path / "labels.csv").write_text(f"file,label\n{listed.name},mine\n", "utf-16")
        for suffix in ".sigmf-meta", ".sigmf-data":
            renamed.with_suffix(suffix).rename(tmp_path / f"mine{suffix}")
        for signal_id in range(10, 17):
            save_clip(writer, signal_id)
    names = [path.stem.rpartition("_")[2] for path in list_clips(tmp_path)]
    assert sorted(names) == ["12", "13", "14", "15", "16", "2", "3", "mine", "tone"]
    assert len(list_clips(tmp_path / "confirmed")) == 1
    assert (writer.quota.evicted_count, writer.failed_count) == (3, 0)
    ClipWriter(tmp_path, 5.1 * CLIP_MB).close()


def test_clip_confirmed_while_in_progress_is_left_alone(tmp_path):
    with open_writer(tmp_path) as writer:
        writer.add_samples(create_event("start", 1), create_baseband(8, 12))
        wait_until(lambda: any(tmp_path.glob("*.sigmf-meta")))
        path = hfjax.confirm(*list_clips(tmp_path), "mine")
        writer.add_samples(create_event("update", 1), create_baseband(12, 16))
        writer.finish_clip(create_event("end", 1), is_retained=False)
    assert open_recording(path).annotations[0].label == "mine" and not list_clips(tmp_path)


def test_clip_failures_are_counted_and_recovered_from(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_writer(tmp_path, CLIP_MB / 2) as writer:
        with monkeypatch.context() as patch:
            patch.setattr(clip_writer, "write_metadata", raise_disk_full)
            save_clip(writer, 1)
            wait_until(lambda: writer.problem)
        assert "No space left" in writer.problem
        save_clip(writer, 2)
    assert writer.failed_count == 2 and "fill the quota" in writer.problem
    assert len(list_clips(tmp_path)) == 1
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1e6 * CLIP_MB / 2


def test_clip_directory_is_locked_and_keeps_simulated_apart(tmp_path):
    with open_writer(tmp_path) as writer:
        save_clip(writer, 1)
        with pytest.raises(hfjax.UserError, match="another hfjax job"):
            ClipWriter(tmp_path)
    with (
        pytest.raises(hfjax.UserError, match="has real clips"),
        open_writer(tmp_path, is_simulated=True),
    ):
        pass


def test_version_1_clip_is_recognised_and_confirmed(tmp_path, fixtures):
    shutil.copytree(fixtures / "clip-v1", tmp_path, dirs_exist_ok=True)
    with pytest.raises(hfjax.UserError, match="over the quota"):
        ClipWriter(tmp_path, 1e-3)
    (annotation,) = open_recording(hfjax.confirm(*list_clips(tmp_path))).annotations
    assert (annotation.label, annotation.low_hz, annotation.high_hz) == ("rtty", -125, 125)
