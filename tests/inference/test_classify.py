import errno
import json
import os
import subprocess
import sys
import tracemalloc
from collections import deque
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import sigmf
import soundfile
import soxr
from scipy.signal import hilbert

import hfjax
from hfjax.core.types import Sampling
from hfjax.recordings.reader import open_recording
from hfjax.reporting.spectrogram import Spectrogram
from hfjax.workflows.recording_batch import list_output_paths
from tests.recordings.builders import write_sigmf


def convert_to_iq(audio, offset_hz, lsb=False):
    analytic = hilbert(soxr.resample(audio, 8000, 48000))
    shift = np.exp(2j * np.pi * offset_hz * np.arange(len(analytic)) / 48000)
    return ((analytic.conj() if lsb else analytic) * shift).astype(np.complex64)


@pytest.mark.parametrize("level", [1e-20, 1, 1e20])
def test_classify_array_at_any_level(level, runtime, two_tone_audio, assert_expected_segments):
    audio = level * soxr.resample(two_tone_audio, 8000, 44100).astype(float)
    assert_expected_segments(hfjax.classify(audio, runtime, rate_hz=44100))


@pytest.mark.parametrize("lsb", [False, True])
def test_classify_iq_ignores_other_sideband(lsb, runtime, two_tone_audio, assert_expected_segments):
    iq = convert_to_iq(two_tone_audio, -9000, lsb) + 100 * convert_to_iq(
        np.sin(np.arange(16000)), -9000, not lsb
    )
    assert_expected_segments(hfjax.classify(iq, runtime, rate_hz=48000, offset_hz=-9000, lsb=lsb))


@pytest.mark.parametrize("count", [1, 7, 1000, 4411])
def test_classify_input_shorter_than_hop(count, runtime):
    (segment,) = hfjax.classify(np.zeros(count, np.int16), runtime, rate_hz=44100)
    assert (segment.protocol, segment.start_s, segment.end_s) == (
        "noise",
        0,
        round(count / 44100, 6),
    )


def test_classify_memory_is_independent_of_duration(runtime, tmp_path):
    def measure_peak_bytes(seconds):
        with (path := tmp_path / "long.raw").open("wb") as file:
            file.truncate(4 * 8000 * seconds)
        tracemalloc.start()
        hfjax.classify(path, runtime, format="f32", rate_hz=8000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    runtime.card = replace(runtime.card, window=16000)
    runtime.windows = deque(maxlen=0)
    assert measure_peak_bytes(900) < 1.1 * measure_peak_bytes(300)


@pytest.mark.parametrize("change", [{"aligned": True}, {"protocols": ("a", "b", "c")}])
def test_classify_rejects_model_that_cannot_stream(change, runtime, two_tone_audio):
    runtime.card = replace(runtime.card, **change)
    with pytest.raises(hfjax.UserError, match="train the field"):
        hfjax.classify(two_tone_audio, runtime, rate_hz=8000)


def test_classify_adds_annotations_that_are_not_labels(runtime, two_tone_audio, tmp_path):
    recording = sigmf.fromarray(convert_to_iq(two_tone_audio, 0))
    recording.set_global_field("core:sample_rate", 48000)
    recording.add_annotation(30000, 100, {"core:label": "mine"})
    recording.tofile(metadata_path := tmp_path / "a.sigmf-meta")
    with pytest.raises(hfjax.UserError, match="already exists"):
        hfjax.classify(metadata_path, runtime, sigmf=metadata_path)
    for _ in range(2):
        segments = hfjax.classify(metadata_path, runtime, sigmf=metadata_path, overwrite=True)
    (written := sigmf.fromfile(metadata_path)).validate()
    annotations = written.get_annotations()
    assert [annotation["core:label"] for annotation in annotations] == [
        "noise",
        "low",
        "mine",
        "high",
        "noise",
    ]
    assert annotations[3]["core:sample_start"] == round(48000 * segments[2].start_s)
    assert [annotation.label for annotation in open_recording(metadata_path).annotations] == [
        "mine"
    ]


def test_classify_outputs_escape_markup_in_file_name(runtime, two_tone_audio, tmp_path):
    soundfile.write(path := tmp_path / "$\\x{$<b>.wav", two_tone_audio, 8000)
    hfjax.classify(path, runtime, plot=tmp_path / "a.svg", sigmf=tmp_path / "a.sigmf-meta")
    ElementTree.parse(tmp_path / "a.svg")
    assert all(f"-- {name} --" in (tmp_path / "a.svg").read_text() for name in ("low", "high"))
    sigmf.validate.validate(metadata := json.loads((tmp_path / "a.sigmf-meta").read_text()))
    assert sum(annotation["core:sample_count"] for annotation in metadata["annotations"]) == 16000


def test_spectrogram_preserves_axes_when_merging_columns():
    spectrogram = Spectrogram(Sampling(8000))
    for bin in np.repeat([32, 64, 96], 10):
        spectrogram.feed(np.sin(2 * np.pi * bin / 256 * np.arange(20480)))
    peaks = spectrogram._power[spectrogram._frame_counts > 0].argmax(1)
    assert 1024 < len(peaks) <= 2048
    assert np.mean(peaks == np.repeat([32, 64, 96], len(peaks) // 3)) > 0.99


def test_list_output_paths_rejects_collisions(tmp_path):
    files = [tmp_path / "a.wav", tmp_path / "A.flac"]
    for plot, cause in (tmp_path / "p.png", "name a directory"), (tmp_path / "p", "same name"):
        with pytest.raises(hfjax.UserError, match=cause):
            list_output_paths(plot, files, ".png")


@pytest.mark.parametrize("rate_hz", [8000, 44100])
def test_classify_removes_dc(rate_hz, runtime, two_tone_audio, assert_expected_segments):
    audio = soxr.resample(two_tone_audio, 8000, rate_hz)
    assert_expected_segments(hfjax.classify(audio + 0.1, runtime, rate_hz=rate_hz))


@pytest.mark.parametrize("lsb", [False, True])
def test_classify_removes_dc_spike_inside_iq_channel(
    lsb, runtime, two_tone_audio, assert_expected_segments
):
    offset_hz = 1500 if lsb else -1500
    iq = convert_to_iq(two_tone_audio, offset_hz, lsb) + 0.1
    assert_expected_segments(
        hfjax.classify(iq, runtime, rate_hz=48000, offset_hz=offset_hz, lsb=lsb)
    )


@pytest.mark.parametrize("rate_hz", [12000, 48000, 250e3])
@pytest.mark.parametrize("offset_hz", [0, 500])
def test_classify_constant_iq_is_noise(rate_hz, offset_hz, runtime, tmp_path):
    (path := tmp_path / "a.cu8").write_bytes(b"\x80" * round(2 * rate_hz))
    runtime.log_probabilities = lambda windows: np.log([[0.9, 0.05, 0.05]] * len(windows))
    (segment,) = hfjax.classify(path, runtime, rate_hz=rate_hz, offset_hz=offset_hz)
    assert segment.protocol == "noise"


def test_classify_keeps_confirmed_labels_beside_sound_file(runtime, two_tone_audio, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", two_tone_audio, 8000)
    hfjax.classify(path, runtime, sigmf=(output := tmp_path / "a.sigmf-meta"))
    metadata = json.loads(output.read_text())
    del metadata["annotations"][1]["core:generator"]
    output.write_text(json.dumps(metadata))
    hfjax.classify(path, runtime, sigmf=output, overwrite=True)
    assert [annotation.label for annotation in open_recording(path).annotations] == ["low"]


def test_classify_never_overwrites_metadata_of_other_samples(runtime, two_tone_audio, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", two_tone_audio, 8000)
    output = write_sigmf(tmp_path / "a", bytes(80))
    expected = output.read_bytes()
    with pytest.raises(hfjax.UserError, match="another recording"):
        hfjax.classify(path, runtime, sigmf=output, overwrite=True)
    assert output.read_bytes() == expected


@pytest.mark.parametrize(("option", "name"), [("plot", "a.png"), ("sigmf", "a.sigmf-meta")])
def test_classify_keeps_old_output_when_disk_is_full(
    option, name, runtime, two_tone_audio, monkeypatch, tmp_path
):
    def fail_sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (output := tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises((OSError, hfjax.UserError), match="No space"):
        hfjax.classify(two_tone_audio, runtime, rate_hz=8000, overwrite=True, **{option: output})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_classify_command_continues_after_error_without_heavy_imports(tmp_path):
    soundfile.write(tmp_path / "good.flac", hfjax.transmission("ale2g", seconds=2) / 2, 8000)
    (tmp_path / "bad\x1b[2J.wav").touch()
    hfjax.serve("blind")
    command = [sys.executable, "-X", "importtime", "-m", "hfjax", "classify", "--model", "blind"]
    command += ["--json", "bad\x1b[2J.wav", b"missing\xe9.wav", "good.flac"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and "hfjax: bad\\x1b[2J.wav: the file is empty" in result.stderr
    assert "hfjax: missing\\udce9.wav: No such file" in result.stderr
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert list(records[0]) == ["file", "start_s", "end_s", "protocol", "mode", "confidence"]
    dominant = max(records, key=lambda record: record["end_s"] - record["start_s"])
    assert (dominant["file"], dominant["protocol"]) == ("good.flac", "ale2g")
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "soundfile" in loaded and not loaded & {"jax", "flax", "scipy", "matplotlib"}
