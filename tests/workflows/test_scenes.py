"""Wideband scenes: their boxes and SNRs are measured again from the samples."""

import json

import jax
import numpy as np
import pytest
import sigmf

import hfjax
from hfjax.data.batch import Task
from hfjax.data.stored.loader import open_data
from hfjax.estimation.ale_decoder import AleDecoder
from hfjax.recordings.reader import open_recording

RATE_HZ, DURATION_S = 24_000, 8
CONFIG = {
    "scene": {
        "modes": ["ale2g", "tone"],
        "rate_hz": RATE_HZ,
        "duration_s": DURATION_S,
        "freq_hz": 7e6,
        "emitter_count": [3, 4],
        "snr_db": [10, 20],
        "min_gap_hz": 2000,
    }
}


@pytest.fixture(scope="module")
def dataset():
    return hfjax.scene_dataset(CONFIG)


def test_boxes_and_snr_match_samples(dataset):
    scenes = [dataset.synthesise_scene(index) for index in range(4)]
    assert {int(scene.emitters.is_present.sum()) for scene in scenes} == {3, 4}
    frequency_hz = np.fft.fftfreq(RATE_HZ * DURATION_S, 1 / RATE_HZ)
    for scene in scenes:
        spectrum = np.fft.fft(np.asarray(scene.samples), norm="ortho")
        assert np.median(abs(spectrum) ** 2) == pytest.approx(np.log(2), rel=0.35)
        for record in dataset.list_records(scene):
            distance_hz = abs(frequency_hz - record.centre_hz) - record.bandwidth_hz / 2
            energy, nearby = (np.sum(abs(spectrum[distance_hz <= hz]) ** 2 - 1) for hz in (0, 600))
            assert 0.98 < energy / nearby < 1.005
            snr_db = 10 * np.log10(nearby / (record.end_s - record.start_s) / 3000)
            assert snr_db == pytest.approx(record.snr_db, abs=0.2)
            if record.mode == "ale2g":
                power = abs(np.fft.ifft(spectrum * (distance_hz < 0), norm="ortho")) ** 2
                is_on = power.reshape(-1, RATE_HZ // 50).mean(1) > power.mean() / 2
                edges_s = np.flatnonzero(is_on)[[0, -1]] / 50 + [0, 0.02]
                np.testing.assert_allclose(edges_s, [record.start_s, record.end_s], atol=0.021)


def test_ale_addresses_match_decoder(dataset):
    scene = dataset.synthesise_scene(0)
    record = next(record for record in dataset.list_records(scene) if record.mode == "ale2g")
    spectrum = np.roll(np.fft.fft(np.asarray(scene.samples)), -round(record.centre_hz * DURATION_S))
    decoder = AleDecoder()
    decoder.decode_excerpt(
        np.fft.ifft(spectrum[np.r_[: 1500 * DURATION_S, -1500 * DURATION_S : 0]]), 3000.0
    )
    assert decoder.addresses["from"] == record.addresses["from"]
    assert (record.baud, record.tone_count, record.tone_spacing_hz) == (125, 8, 250)


def test_batch_of_scenes_lowers_for_gpu(dataset):
    traced = jax.jit(jax.vmap(dataset.synthesise_scene)).trace(np.arange(2))
    lowered = traced.lower(lowering_platforms=("cuda",))
    assert "callback" not in lowered.as_text()
    shapes = lowered.out_info
    assert shapes.samples.shape == (2, RATE_HZ * DURATION_S)
    assert shapes.emitters.low_hz.shape == (2, 4)


def test_generate_writes_resumable_sigmf_for_training(dataset, tmp_path):
    hfjax.generate(CONFIG, 1, tmp_path, progress=False)
    modified_ns = (path := tmp_path / "scene-000000.sigmf-meta").stat().st_mtime_ns
    hfjax.generate(CONFIG, 2, tmp_path, progress=False)
    assert path.stat().st_mtime_ns == modified_ns and len(list(tmp_path.iterdir())) == 4
    sigmf.validate.validate(json.loads(path.read_text()))
    recording = open_recording(tmp_path / "scene-000001.sigmf-meta")
    centres_hz = sorted((box.low_hz + box.high_hz) / 2 for box in recording.annotations)
    records = dataset.list_records(dataset.synthesise_scene(1))
    assert centres_hz == pytest.approx([record.centre_hz for record in records], abs=0.01)
    assert not recording.has_offset
    stored = open_data(path, Task(classes=("a",), window=8000, rate_hz=8000))
    assert stored.task.classes == ("ale2g", "tone") and 10 <= stored.snr_db.min() <= 20
    with pytest.raises(hfjax.UserError, match="already exists"):
        hfjax.generate(CONFIG, 2, tmp_path, seed=1, progress=False)


@pytest.mark.parametrize(
    ("overrides", "count", "name", "message"),
    [
        ({}, 2, "a.sigmf-meta", "one file for 2 scenes"),
        ({}, 1, "a.npz", "scenes are SigMF"),
        ({}, 1, "", "holds notes.txt"),
        ({"scene.channel.agc": {}}, 1, "a", "one emitter's path"),
        ({"scene.rate_hz": 10**8}, 1, "a", "duration_s can be at most 1 "),
        ({"data.window": 100}, 1, "a", "has no effect"),
    ],
)
def test_generate_rejects_invalid_input(overrides, count, name, message, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(hfjax.UserError, match=message):
        hfjax.generate(CONFIG, count, tmp_path / name, overrides=overrides, progress=False)


def test_evaluate_detection_finds_synthetic_signals():
    metrics = hfjax.evaluate_detection("field", CONFIG, scenes=1, progress=False)
    assert metrics["recall"] == 1 and metrics["by_protocol"]["ale2g"]["ap_50"] == 1
