"""What `scan` and `classify` return and write, on two RTTY signals that are made in NumPy."""

import csv
import io
import json
import os
import pty
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import sigmf
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import hfjax
from hfjax.core import progress
from hfjax.core.types import Candidate
from hfjax.data.batch import Task
from hfjax.data.stored.loader import open_data
from hfjax.recordings.reader import open_recording
from hfjax.reporting import waterfall
from hfjax.reporting.record_csv import SIGNAL_COLUMNS, format_csv
from hfjax.reporting.signal_table import format_signal_table
from hfjax.wideband.events import SpectrumRow

RATE_HZ, DURATION_S, CENTRES_HZ = 24_000, 4, (-7000, 5000)
RECORD = hfjax.SignalRecord(
    start_s=1, end_s=9, protocol="rtty", confidence=1, centre_hz=-70.5, bandwidth_hz=50, snr_db=-3
)


@pytest.fixture(scope="module")
def runtime():
    return hfjax.serve("field")


@pytest.fixture(scope="module")
def band():
    """RTTY at 10 dB and at 16 dB, with start and stop bits."""
    rng, count = np.random.default_rng(0), RATE_HZ * DURATION_S
    iq = rng.standard_normal(2 * count).view(complex) / np.sqrt(2)
    for centre_hz, snr_db in zip(CENTRES_HZ, (10, 16), strict=True):
        data = rng.integers(0, 2, (30, 5)).repeat(2, 1)
        half_bits = np.hstack([np.zeros((30, 2)), data, np.ones((30, 3))]).ravel()
        tone_hz = centre_hz + 170 * (
            half_bits[(np.arange(count) * 90.9 / RATE_HZ).astype(int)] - 0.5
        )
        gain = np.sqrt(10 ** (snr_db / 10) * 3000 / RATE_HZ)
        iq += gain * np.exp(2j * np.pi * np.cumsum(tone_hz) / RATE_HZ)
    return (iq / 16).astype(np.complex64)


@pytest.fixture
def directory(band, tmp_path):
    """A good recording in a subdirectory, a corrupt one, and a file that is no recording."""
    (path := tmp_path / "in" / "day").mkdir(parents=True)
    soundfile.write(path / "=a_IQ.wav", band.view(np.float32).reshape(-1, 2), RATE_HZ)
    (path.parent / "bad.wav").write_bytes(b"RIFF")
    (path.parent / "notes.txt").touch()
    return path.parent


def test_scan_writes_annotations_that_train_once_confirmed(runtime, band, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", band.view(np.float32).reshape(-1, 2), RATE_HZ)
    options = {"iq": True, "freq_hz": 7e6, "sigmf": (output := tmp_path / "a.sigmf-meta")}
    records = hfjax.scan(path, runtime, **options)
    expected_hz = 7e6 + np.array(CENTRES_HZ)
    assert [record.protocol for record in records] == ["rtty", "rtty"]
    assert [record.freq_hz for record in records] == pytest.approx(expected_hz, abs=15)
    sigmf.validate.validate(metadata := json.loads(output.read_text()))
    assert metadata["captures"][0]["core:frequency"] == 7e6
    task = Task(classes=("a",), window=8000, rate_hz=8000)
    with pytest.raises(hfjax.UserError, match="only a model's predictions"):
        open_data(tmp_path, task)
    with pytest.raises(hfjax.UserError, match="already exists"):
        hfjax.scan(path, runtime, **options)

    hfjax.scan(path, runtime, as_labels=True, overwrite=True, **options | {"freq_hz": 8e6})
    assert len(json.loads(output.read_text())["annotations"]) == 2
    assert open_recording(path).fixed_freq_hz == 8e6
    soundfile.write(silent_path := tmp_path / "b.wav", np.zeros(8000), 8000)
    assert not hfjax.scan(silent_path, runtime, sigmf=tmp_path / "b.sigmf-meta", as_labels=True)
    stored = open_data(tmp_path, task)
    power = abs(np.fft.rfft(stored.read(np.arange(len(stored))).samples)) ** 2
    assert len(stored) >= 6 and (power[:, 1250:1750].sum(1) > 0.99 * power.sum(1)).all()
    assert hfjax.evaluate_detection(runtime, data=tmp_path, progress=False)["map"] == 1
    with pytest.raises(hfjax.UserError, match="already has true labels"):
        hfjax.scan(path, runtime, as_labels=True, overwrite=True, **options)


def test_scan_command_continues_after_bad_file_without_jax(runtime, directory):
    command = [sys.executable, "-X", "importtime", "-m", "hfjax", "scan", "in", "--json"]
    command += ["--csv", "all.csv", "--sigmf", "out"]
    result = subprocess.run(command, cwd=directory.parent, capture_output=True, text=True)
    assert result.returncode == 2 and "hfjax: in/bad.wav: " in result.stderr
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [record["centre_hz"] for record in records] == pytest.approx(CENTRES_HZ, abs=15)
    rows = list(csv.DictReader((directory.parent / "all.csv").read_text().splitlines()))
    assert [float(row["centre_hz"]) for row in rows] == [record["centre_hz"] for record in records]
    assert (directory.parent / "out" / "day" / "=a_IQ.sigmf-meta").exists()
    assert "jax" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_classify_takes_strongest_signal_in_directory(runtime, directory, tmp_path):
    with pytest.warns(UserWarning, match="bad.wav"):
        segments = hfjax.classify(directory, runtime, csv=tmp_path / "a.csv", sigmf=directory)
    assert {segment.protocol for segment in segments} == {"rtty"}
    assert segments[0].to_dict()["offset_hz"] == pytest.approx(5000 - 1650, abs=15)
    (row, *_) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert float(row["offset_hz"]) == segments[0].offset_hz
    (annotation, *_) = json.loads((directory / "day/=a_IQ.sigmf-meta").read_text())["annotations"]
    assert annotation["core:freq_lower_edge"] < 5000 < annotation["core:freq_upper_edge"]


def test_classify_keeps_channel_that_is_stated_or_occupied(runtime, band):
    (segment,) = hfjax.classify(band, runtime, rate_hz=RATE_HZ, offset_hz=0)
    assert segment.protocol == "noise" and "offset_hz" not in segment.to_dict()
    shifted = band * np.exp(2j * np.pi * 8500 / RATE_HZ * np.arange(len(band)))
    segment = hfjax.classify(shifted, runtime, rate_hz=RATE_HZ)[0]
    assert (segment.protocol, segment.offset_hz) == ("rtty", None)


@pytest.mark.parametrize(
    ("name", "message"), [("old.csv", "already exists"), ("a.wav", "must end in .csv")]
)
def test_csv_replaces_nothing(runtime, band, name, message, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(hfjax.UserError, match=message):
        hfjax.scan(band, runtime, rate_hz=RATE_HZ, csv=tmp_path / name, overwrite=".wav" in name)
    assert (tmp_path / name).read_text() == "old"


@given(st.text(st.sampled_from('=+-@;,"\t\r\n a1\udce9'), max_size=6))
def test_csv_has_no_formula(text):
    record = replace(
        RECORD, file=text, candidates=(Candidate(text, 0.5),), addresses={"to": [text], "from": []}
    )
    content = format_csv([record], SIGNAL_COLUMNS).encode().decode()
    (row,) = csv.DictReader(io.StringIO(content, newline=""))
    assert (row.pop("centre_hz"), row.pop("snr_db"), row["baud"]) == ("-70.5", "-3", "")
    cells = [part for cell in row.values() for part in cell.split(";")]
    assert not any(cell.strip().startswith(tuple("=+-@")) for cell in cells)


def test_table_shows_measurements_and_escapes_text():
    measured = {"freq_hz": 7040123.4, "baud": 45.45, "shift_hz": 170.2, "inverted": True}
    records = [replace(RECORD, **measured), replace(RECORD, addresses={"to": ["A\x1b"]})]
    assert format_signal_table(records).splitlines()[1:] == [
        "7040.123 kHz  50 Hz  -3 dB  0:01.00  0:09.00  rtty      -      100%  "
        "45.45 Bd, shift 170 Hz, inverted",
        "      -70 Hz  50 Hz  -3 dB  0:01.00  0:09.00  rtty      -      100%  to A\\x1b",
    ]


def test_waterfall_keeps_axes_in_constant_memory():
    image = waterfall.Waterfall()
    tracemalloc.start()
    for index in range(3000):
        density = np.ones(2000, np.float32)
        density[500 if index < 1000 else 1500] = 1000
        image.add_row(SpectrumRow(0.08 * index, 0.08 * (index + 1), -1000.0, 1.0, density))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    level_db, (left_hz, right_hz, end_s, _) = image.compute_level_db((-1000, 1000))
    assert peak_bytes < 3000 * 2000 * 4 / 3 and end_s == pytest.approx(240)
    peaks_hz = left_hz + (level_db.argmax(1) + 0.5) * (right_hz - left_hz) / level_db.shape[1]
    np.testing.assert_allclose(peaks_hz, np.repeat([-500, 500], [125, 250]), atol=1)
    np.testing.assert_allclose(level_db.max(1), 30, atol=1e-4)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=60))
def test_labels_do_not_collide(positions):
    spread = waterfall.spread_positions(np.sort(positions), 1 / 62)
    assert (np.diff(spread) > 0.999 / 62).all() and 0 <= spread[0] <= spread[-1] <= 1 + 1e-9


def test_waterfall_merges_repeated_labels(band, tmp_path):
    recording = open_recording(band, rate_hz=RATE_HZ)
    list(recording.read_blocks())
    records = [replace(RECORD, protocol=f"${i}$", centre_hz=60.0 * i) for i in range(45)]
    waterfall.Waterfall().save(path := tmp_path / "a.svg", recording, 2 * records)
    ElementTree.parse(path)
    text = path.read_text()
    assert all(text.count(f" {record.protocol} --") == 1 for record in records)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_appears_only_on_terminal(is_terminal, monkeypatch):
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    monkeypatch.setattr(progress, "_STREAM_DELAY_S", 0)
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(writer, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        with progress.show_stream_progress("[a].wav", lambda: 10.0, True) as report_progress:
            report_progress(4.0, "")
        print("end", file=stream, flush=True)
        output = b""
        while b"end" not in output:
            output += os.read(reader, 4096)
    os.close(reader)
    assert (b"[a].wav" in output and b"40%" in output) if is_terminal else output == b"end\n"
