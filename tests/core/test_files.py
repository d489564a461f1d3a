import json
import shutil

import numpy as np
import pytest

import hfjax
from hfjax import UserError
from hfjax.core.files import lock_output_file
from hfjax.core.headers import lock_output_directory
from hfjax.workflows.run import lock_run_directory
from hfjax.workflows.run_spec import RunSpec


def remove_header_keys(path, *keys):
    """Rewrite a header as a release without these keys would have written it."""
    header = json.loads(path.read_text())
    for key in keys:
        *parents, name = key.split(".")
        table = header
        for parent in parents:
            table = table[parent]
        del table[name]
    path.write_text(json.dumps(header))


@pytest.mark.parametrize(
    ("key", "other"),
    [
        ("seed", 1),
        ("training.weight_decay", 0.5),
        ("data.noise_class", True),
        ("data.channel.tuning.error_hz", [1, 2]),
        ("network.dropout", 0.125),
    ],
)
def test_run_older_than_a_key_resumes_at_its_default_only(small_config, tmp_path, key, other):
    base = {"data.channel.tuning": {}}
    with lock_run_directory(tmp_path, RunSpec(hfjax.load_config(small_config, base))):
        remove_header_keys(tmp_path / "run.json", f"config.{key}")
        (tmp_path / "timing.json").touch()  # A run that left no work would be replaced.
    with lock_run_directory(tmp_path, RunSpec(hfjax.load_config(small_config, base))):
        pass
    changed = hfjax.load_config(small_config, base | {key: other})
    with (
        pytest.raises(UserError, match=f"{key} is .* there"),
        lock_run_directory(tmp_path, RunSpec(changed)),
    ):
        pass


def test_data_set_older_than_a_key_resumes(fixtures, tmp_path):
    directory = shutil.copytree(fixtures / "data-v1", tmp_path / "data")
    header = json.loads((directory / "dataset.json").read_text())
    remove_header_keys(directory / "dataset.json", "config.noise_class", "task.offset_hz")
    (directory / "shard-000000.npz").unlink()
    hfjax.generate({"data": header["config"]}, header["count"], directory, seed=header["seed"])
    assert (directory / "shard-000000.npz").exists()


def test_header_with_an_unknown_config_is_a_different_job(small_config, tmp_path):
    header = {"format": "hfjax-run", "version": 1, "config": {"network": {"name": "gone"}}}
    with lock_output_directory(tmp_path, "run.json", header):
        (tmp_path / "timing.json").touch()
    config = hfjax.load_config(small_config)
    with (
        pytest.raises(UserError, match="different job"),
        lock_run_directory(tmp_path, RunSpec(config)),
    ):
        pass


def writers(fixtures, small_config):
    """Each public function that writes one file, and a name for that file."""
    hiss = np.random.default_rng(0).standard_normal(16000)
    return {
        "a.wav": lambda out: hfjax.synth("tone", out, seconds=1),
        "a.npz": lambda out: hfjax.generate(small_config, 10, out),
        "a.hfjax": lambda out: hfjax.export(fixtures / "model-v1.hfjax", out),
        "a.html": lambda out: hfjax.compare([fixtures / "run-v1"], out),
        "a.png": lambda out: hfjax.classify(hiss, rate_hz=8000, plot=out),
    }


@pytest.mark.parametrize("name", writers(None, None))
def test_output_locked_by_another_job_is_rejected(fixtures, small_config, tmp_path, name):
    write, out = writers(fixtures, small_config)[name], tmp_path / name
    with (
        lock_output_file(out, overwrite=False),
        pytest.raises(UserError, match="another hfjax job"),
    ):
        write(out)
    write(out)
    assert [*tmp_path.iterdir()] == [out]
    with pytest.raises(UserError, match="already exists"):
        write(out)
    with pytest.raises(UserError, match="runs through a file"):
        write(out / name)


@pytest.mark.parametrize("name", ["a.wav", "a.sigmf-meta", "a.sigmf"])
def test_write_to_a_full_disk_keeps_the_old_file(tmp_path, name):
    resource = pytest.importorskip("resource")
    hfjax.synth("tone", tmp_path / name, seconds=30, snr_db=0)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            hfjax.synth("tone", tmp_path / name, seconds=30, snr_db=10, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
