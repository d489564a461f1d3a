import errno
import io
import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import hfjax
from hfjax import UserError
from hfjax.data.stored import npz, writer
from hfjax.data.stored.shards import open_shards

CHANNEL = {"data.channel.tuning": {}}


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 100 * 64 * 4)


def generate_small(small_config, out, count=450, **options):
    hfjax.generate(small_config, count, out, overrides=CHANNEL, **{"seed": 5} | options)
    return out


def test_generate_writes_same_windows_to_file_and_directory(small_config, tmp_path):
    expected = hfjax.dataset(small_config, 5, overrides=CHANNEL).windows(0, 450)
    with np.load(generate_small(small_config, tmp_path / "all.npz")) as arrays:
        np.testing.assert_allclose(arrays["samples"], expected.samples, atol=1e-5)
        np.testing.assert_allclose(
            arrays["tuning.error_hz"], expected.drawn["tuning.error_hz"], atol=1e-4
        )
        assert arrays["classes"].tolist() == ["tone", "psk8"] and arrays["rate_hz"] == 8000
        assert "3000 Hz" in json.loads(str(arrays["header"]))["snr_definition"]
    assert [path.name for path in tmp_path.iterdir()] == ["all.npz"]

    stored, rows = (
        open_shards(generate_small(small_config, tmp_path / "shards")),
        np.array([449, 0, 100, 99, 250]),
    )
    for actual, column in zip(stored.read(rows)[:3], expected, strict=False):
        np.testing.assert_allclose(actual, column[rows], atol=1e-5)
    assert stored.fingerprint == open_shards(tmp_path / "all.npz").fingerprint


@pytest.mark.parametrize(("name", "shards"), [("set", "set"), ("set.npz", "set.npz.parts")])
def test_generate_resumes_after_full_disk(small_config, tmp_path, monkeypatch, name, shards):
    save = np.savez

    def fill_disk(file, **arrays):
        if "000002" in file.name:
            file.write(b"PK half a shard")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(file, **arrays)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="shard-000002"):
        patch.setattr(np, "savez", fill_disk)
        generate_small(small_config, tmp_path / name)
    finished = sorted((tmp_path / shards).glob("*shard*"))
    assert [len(open_shards(path)) for path in finished] == [100, 100]
    with pytest.raises(UserError, match="unfinished"):
        open_shards(tmp_path / shards)

    written = finished[0].stat().st_mtime_ns
    resumed = open_shards(generate_small(small_config, tmp_path / name))
    assert name != shards or finished[0].stat().st_mtime_ns == written
    assert (
        resumed.fingerprint
        == open_shards(generate_small(small_config, tmp_path / "complete")).fingerprint
    )


def test_generate_overwrites_nothing(small_config, tmp_path):
    with pytest.raises(UserError, match=r"seed is 5.*6"):
        generate_small(small_config, generate_small(small_config, tmp_path / "set", 10), 10, seed=6)
    (tmp_path / "mine.npz").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        generate_small(small_config, tmp_path / "mine.npz")
    with pytest.raises(UserError, match="other files"):
        generate_small(small_config, tmp_path)
    assert (tmp_path / "mine.npz").read_text() == "mine"


def make_arrays(**changes):
    samples = np.random.default_rng(0).normal(size=(30, 16))
    arrays = {"samples": samples, "label": np.arange(30) % 2, "snr_db": np.zeros(30)}
    return arrays | {"classes": ["a", "b"], "rate_hz": 8000} | changes


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_open_shards_reads_any_npz_layout(tmp_path, save, convert):
    samples = make_arrays()["samples"]
    save(tmp_path / "own.npz", **make_arrays(samples=convert(samples)))
    stored = open_shards(tmp_path / "own.npz")
    rows = np.random.default_rng(1).permutation(30)
    actual = np.concatenate([batch.samples for batch in stored.iterate_batches(rows, 8)])
    np.testing.assert_allclose(actual, samples[rows], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": np.arange(30)}, "from 0 to 1"),
        ({"snr_db": np.zeros(29)}, "a label and SNR for each"),
        ({"samples": np.full((30, 16), np.nan)}, "window 0 .* NaN"),
        ({"samples": np.full((30, 16), object())}, "allow_pickle"),
        ({"classes": ["a", "a"]}, "twice"),
        ({"header": '{"format": "hfjax-data", "version": 2}'}, "upgrade hfjax"),
    ],
)
def test_open_shards_error_names_cause(tmp_path, changes, message):
    np.savez(tmp_path / "bad.npz", **make_arrays(**changes))
    with pytest.raises(UserError, match=message):
        open_shards(tmp_path / "bad.npz").read(np.arange(30))


def test_open_shards_rejects_pickle(tmp_path):
    (tmp_path / "data.npz").write_bytes(pickle.dumps(make_arrays()))
    with pytest.raises(UserError, match="not a zip"):
        open_shards(tmp_path / "data.npz")


def test_open_shards_reads_version_1(fixtures, tmp_path):
    stored = open_shards(shutil.copytree(fixtures / "data-v1", tmp_path / "data"))
    assert (len(stored), stored.task.classes) == (12, ("tone", "psk8"))
    tones = stored.read(np.flatnonzero((stored.label == 0) & (stored.snr_db == 10))).samples
    assert set(abs(np.fft.rfft(tones)).argmax(1)) <= {14, 15}


def flip_middle_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_open_shards_rejects_flipped_bit(tmp_path, save):
    save(tmp_path / "data.npz", **make_arrays())
    flip_middle_bit(tmp_path / "data.npz")
    with pytest.raises(UserError, match="cannot be used as a data set"):
        open_shards(tmp_path / "data.npz")


@pytest.mark.parametrize("corrupt", [flip_middle_bit, truncate_file])
def test_generate_rewrites_corrupt_shard(small_config, tmp_path, corrupt):
    expected = open_shards(generate_small(small_config, tmp_path)).fingerprint
    corrupt(tmp_path / "shard-000001.npz")
    with pytest.raises(UserError, match="shard-000001"):
        open_shards(tmp_path)
    assert open_shards(generate_small(small_config, tmp_path)).fingerprint == expected


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(
    ("name", "descr"), [("samples", "<f4"), ("label", "<i4"), ("classes", "<U0"), ("header", "<U1")]
)
def test_open_shards_rejects_array_that_claims_400_gb(tmp_path, compression, name, descr):
    arrays = {key: value for key, value in make_arrays().items() if key != name}
    np.savez(tmp_path / "data.npz", **arrays)
    header = io.BytesIO()
    layout = {"descr": descr, "fortran_order": False, "shape": (10**8, 1000)}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(tmp_path / "data.npz", "a", compression) as archive:
        archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(UserError, match=f"{name} claims [14]00,000,000,000 bytes"):
        open_shards(tmp_path / "data.npz")


def test_open_shards_limits_compressed_size_only(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "MAX_UNPACKED_BYTES", 1000)
    np.savez(tmp_path / "data.npz", **make_arrays())
    assert len(open_shards(tmp_path / "data.npz")) == 30
    np.savez_compressed(tmp_path / "data.npz", **make_arrays())
    with pytest.raises(UserError, match="the limit for compressed data"):
        open_shards(tmp_path / "data.npz")


@pytest.mark.parametrize("change", [{"count": 10**18}, {"shard_windows": 0}, {"count": 11}])
def test_open_shards_rejects_header_that_disagrees(fixtures, tmp_path, change):
    path = shutil.copytree(fixtures / "data-v1", tmp_path / "data") / "dataset.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=r"is corrupt|has 12 windows, not 11"):
        open_shards(path.parent)


def test_fingerprint_covers_every_sample(tmp_path):
    arrays = make_arrays(samples=np.ones((999, 16)), label=np.arange(999) % 2, snr_db=np.zeros(999))
    np.savez(tmp_path / "before.npz", **arrays)
    arrays["samples"][1, 5] = 2
    np.savez(tmp_path / "after.npz", **arrays)
    before, after = (open_shards(tmp_path / f"{name}.npz") for name in ("before", "after"))
    assert before.version_1_fingerprint == after.version_1_fingerprint
    assert before.fingerprint != after.fingerprint
