"""A run directory is reused only for the same windows, also if version 1 wrote it."""

import json
import os
import time

import numpy as np
import pytest
import soundfile

from hfjax import UserError
from hfjax.workflows.run import lock_run_directory
from hfjax.workflows.run_inputs import make_run_spec
from hfjax.workflows.run_migration import match_existing_run

# What version 1 computed for the fixtures `recordings_directory` and `data-v1`
RECORDINGS_FINGERPRINT = "6ba5bde7c0a5db9af3efe5e7a71454683edf13823b5dcc91027b02f0a5eefcdf"
SHARDS_FINGERPRINT = "a982387c28c9329178c27f55f21fb199541135c5706e88b21825190874da7b8c"


@pytest.fixture
def recordings_directory(tmp_path):
    directory, rows = tmp_path / "recordings", ["file,label,start_s,end_s"]
    directory.mkdir()
    for index in range(6):
        samples = (np.arange(4000) * (index + 7) % 101).astype(np.int16)
        soundfile.write(directory / f"{index}.wav", samples, 8000)
        rows.append(f"{index}.wav,ale3g-bw{index % 2},0,0.24")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


@pytest.fixture
def open_run(small_config, tmp_path):
    def open_run(data, overrides=()):
        spec = make_run_spec(small_config, overrides, data, None)
        spec = match_existing_run(spec, tmp_path / "run")
        with lock_run_directory(tmp_path / "run", spec):
            # A directory with no results is free for any run.
            (tmp_path / "run" / "timing.json").touch()
            return spec.recipe["stored_data"]

    return open_run


def shift_times(directory):
    table = directory / "labels.csv"
    table.write_text(table.read_text().replace("0,0.24", "0.24,0.48"))


def downgrade_run(directory, fingerprint, age_s):
    path = directory / "run.json"
    header = json.loads(path.read_text())
    header["config"]["stored_data"] = fingerprint
    path.write_text(json.dumps(header))
    os.utime(path, (time.time() - age_s,) * 2)


def test_run_rejects_changed_times_or_classes(open_run, recordings_directory):
    assert open_run(recordings_directory) == open_run(recordings_directory / "labels.csv")
    with pytest.raises(UserError, match="stored_data is"):
        open_run(recordings_directory, {"data.label": "protocol"})
    shift_times(recordings_directory)
    with pytest.raises(UserError, match="stored_data is"):
        open_run(recordings_directory)


def test_version_1_run_resumes_until_labels_change(open_run, recordings_directory, tmp_path):
    open_run(recordings_directory)
    downgrade_run(tmp_path / "run", RECORDINGS_FINGERPRINT, age_s=-1)
    assert open_run(recordings_directory) == RECORDINGS_FINGERPRINT
    with pytest.raises(UserError, match=r"its data\.label was mode"):
        open_run(recordings_directory, {"data.label": "protocol"})
    downgrade_run(tmp_path / "run", RECORDINGS_FINGERPRINT, age_s=1)
    shift_times(recordings_directory)
    with pytest.raises(UserError, match=r"labels\.csv has changed since"):
        open_run(recordings_directory)


def test_version_1_run_on_generated_data_always_resumes(open_run, fixtures, tmp_path):
    open_run(fixtures / "data-v1")
    downgrade_run(tmp_path / "run", SHARDS_FINGERPRINT, age_s=10**8)
    assert open_run(fixtures / "data-v1") == SHARDS_FINGERPRINT


def test_version_1_run_keeps_dc_in_its_windows(
    open_run, small_config, recordings_directory, tmp_path
):
    open_run(recordings_directory)
    downgrade_run(tmp_path / "run", RECORDINGS_FINGERPRINT, age_s=-1)
    spec = make_run_spec(small_config, (), recordings_directory, None)
    window = match_existing_run(spec, tmp_path / "run").stored.read(np.arange(1)).samples[0]
    np.testing.assert_array_equal(window, soundfile.read(recordings_directory / "0.wav")[0][:64])
