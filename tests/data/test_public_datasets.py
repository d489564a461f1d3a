"""The public data sets, from small files with the published byte layouts."""

import os
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest

import hfjax
from hfjax import UserError
from hfjax.data.batch import Task
from hfjax.data.stored.loader import open_data

TASK = Task(classes=("a", "b"), window=16, rate_hz=8000)


def encode_python_2_pickle(frames):
    """Protocol 0, opcode by opcode, as Python 2.7 writes a dict of NumPy 1.11's arrays."""
    dtype = "cnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
    empty = "cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
    text = "(dp0\n"
    for (name, snr), array in frames.items():
        shape = "".join(f"I{size}\n" for size in array.shape)
        raw = repr(array.astype("<f4").tobytes())[1:]
        text += f"(S'{name}'\nI{snr}\nt{empty}(I1\n({shape}t{dtype}I00\nS{raw}\ntbs"
    return f"{text}.".encode("ascii")


def make_radioml_2016(count=3):
    """A carrier and noise, under keys in no order."""
    rng, frames = np.random.default_rng(0), {}
    for name, snr in ("QPSK", 18), ("AM-DSB", -20), ("QPSK", -20), ("AM-DSB", 18):
        noise = rng.normal(size=(count, 2, 128))
        frames[name, snr] = np.float32((noise if name == "QPSK" else 1 + noise / 9) / 128)
    return frames


def read_all_rows(path):
    stored = open_data(path, TASK)
    rows = np.random.default_rng(0).permutation(len(stored))
    batch = stored.read(rows)
    inverse = np.argsort(rows)
    names = np.array(stored.task.classes)[batch.label]
    return stored, batch.samples[inverse], names[inverse].tolist(), batch.snr_db[inverse].tolist()


def test_fixture_is_python_2_pickle():
    with pytest.raises(UnicodeDecodeError):
        pickle.loads(encode_python_2_pickle(make_radioml_2016()))
    loaded = pickle.loads(encode_python_2_pickle(make_radioml_2016()), encoding="latin1")
    np.testing.assert_equal(loaded, make_radioml_2016())


@pytest.mark.parametrize("protocol", [None, 0, 2, 4, 5])
def test_radioml_2016_opens_as_published_or_resaved(tmp_path, protocol):
    frames = make_radioml_2016()
    if protocol is None:
        content = encode_python_2_pickle(frames)
    else:
        resaved = {
            (n, np.int64(snr)): np.asfortranarray(x, ">f8") for (n, snr), x in frames.items()
        }
        content = pickle.dumps(resaved, protocol)
    (tmp_path / "RML2016.10b.dat").write_bytes(content)
    (tmp_path / "LICENSE.TXT").write_text("")
    stored, samples, names, snr_db = read_all_rows(tmp_path)
    expected = np.concatenate([frames[key] for key in sorted(frames)])
    np.testing.assert_array_equal(samples, expected[:, 0] + 1j * expected[:, 1])
    assert [*zip(names, snr_db, strict=True)] == [key for key in sorted(frames) for _ in range(3)]
    assert stored.task.rate_hz == 200e3 and "not true SNR" in stored.warnings[0]


def test_read_pickle_runs_no_code(tmp_path):
    class CodeRunner:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, message in [
        (pickle.dumps({("QPSK", 0): CodeRunner()}), "it would run .*mkdir"),
        (pickle.dumps({("QPSK", 0): np.array([CodeRunner()])}), "object where numbers should be"),
        (encode_python_2_pickle(make_radioml_2016())[:-999], "download it again"),
        (pickle.dumps([1, 2]), "not laid out as RadioML 2016"),
        (pickle.dumps({("QPSK", 0): np.zeros((5, 128, 2))}), "not laid out as RadioML 2016"),
    ]:
        (tmp_path / "data.pkl").write_bytes(content)
        with pytest.raises(UserError, match=message):
            open_data(tmp_path / "data.pkl", TASK)
    assert not (tmp_path / "ran").exists()


def test_train_on_radioml_learns_and_warns_about_snr(small_config, tmp_path):
    data = tmp_path / "RML2016.10a_dict.pkl"
    data.write_bytes(encode_python_2_pickle(make_radioml_2016(100)))
    options = {"training": {"folds": 1, "test_share": 0.5, "epochs": 8}}
    metrics = hfjax.train(small_config, tmp_path / "run", data=data, overrides=options)
    assert metrics["accuracy"] > 0.95 and list(metrics["accuracy_by_snr"]) == ["-20", "18"]
    assert "not true SNR" in (tmp_path / "run" / "report.html").read_text()
    frames = {key: np.concatenate([x, -x[:5]]) for key, x in make_radioml_2016(100).items()}
    data.write_bytes(encode_python_2_pickle(frames))
    metrics = hfjax.evaluate(tmp_path / "run", data=data)
    assert "not true SNR" in metrics["warnings"][0] and metrics["windows"] == 4 * 5


def test_radioml_2018_has_corrected_classes_and_stays_on_disk(tmp_path):
    frames = np.random.default_rng(0).standard_normal((2400, 1024, 2), np.float32)
    path = tmp_path / "GOLD_XYZ_OSC.0001_1024.hdf5"
    with h5py.File(path, "w") as file:
        file["X"], file["Y"] = frames, np.eye(24, dtype=np.int64).repeat(100, 0)
        file["Z"] = np.tile([-20, 30], 1200)[:, None]
    (tmp_path / "classes.txt").write_text("classes = ['32PSK', '16APSK', '32QAM', 'FM']")
    tracemalloc.start()
    stored, rows = open_data(path, TASK), np.array([2399, 0, 301, 0, 2100])
    batch, peak = stored.read(rows), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 10
    np.testing.assert_array_equal(batch.samples, frames[rows] @ np.array([1, 1j]))
    assert [stored.task.classes[k] for k in batch.label] == ["OQPSK", "OOK", "BPSK", "OOK", "FM"]
    assert batch.snr_db.tolist() == [30, -20, 30, -20, -20]
    assert "not true SNR" in stored.warnings[0]

    (tmp_path / "cut.hdf5").write_bytes(path.read_bytes()[:99_999])
    with pytest.raises(UserError, match="download it again"):
        open_data(tmp_path / "cut.hdf5", TASK)
    with h5py.File(tmp_path / "empty.h5", "w") as file:
        for name, shape in {"X": (1024, 2), "Y": (24,), "Z": (1,)}.items():
            file.create_dataset(name, (10**11, *shape), np.float32, chunks=True)
    with pytest.raises(UserError, match="X claims"):
        open_data(tmp_path / "empty.h5", TASK)
    h5py.File(tmp_path / "other.h5", "w").close()
    with pytest.raises(UserError, match="not laid out as RadioML 2018"):
        open_data(tmp_path / "other.h5", TASK)


@pytest.mark.parametrize("name", ["dataset_panoradio_hf.npy", "dataset_hf_radio.npy"])
def test_panoradio_is_joined_on_idx(tmp_path, name):
    signals = np.random.default_rng(0).normal(size=(3, 4096)).view(np.complex128)
    np.save(tmp_path / name, signals)
    assert (tmp_path / name).stat().st_size == 128 + 3 * 2048 * 16
    with pytest.raises(UserError, match="needs its labels"):
        open_data(tmp_path / name, TASK)
    table = tmp_path / "dataset_panoradio_hf_tags.csv"
    lines = ["idx, mode, snr", "2, morse, -10", "0, rtty45_170, 25", "1, morse, 5"]
    table.write_text("\n".join(lines))
    stored, samples, names, snr_db = read_all_rows(tmp_path / name)
    np.testing.assert_array_equal(samples, signals.astype(np.complex64))
    assert (names, snr_db) == (["rtty45_170", "morse", "morse"], [25, 5, -10])
    assert (stored.task.rate_hz, stored.task.iq) == (6000, True)

    for invalid_lines, message in (
        (lines[:3], "labels 2 of the 3"),
        ([*lines, "1, am, 0"], "repeated"),
    ):
        table.write_text("\n".join(invalid_lines))
        with pytest.raises(UserError, match=message):
            open_data(tmp_path / name, TASK)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-16])
    with pytest.raises(UserError, match="download it again"):
        open_data(tmp_path / name, TASK)


def test_open_data_rejects_archive(tmp_path):
    (tmp_path / "RML2016.10a.tar.bz2").write_bytes(b"BZh9")
    with pytest.raises(UserError, match="unpack it"):
        open_data(tmp_path / "RML2016.10a.tar.bz2", TASK)
