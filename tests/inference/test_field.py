"""The default model, through the public functions."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import soundfile

import hfjax
from hfjax.workflows.models import SHIPPED_DIRECTORY


@pytest.fixture(scope="module")
def field():
    return hfjax.serve("field")


def find_dominant_protocol(segments):
    seconds = Counter()
    for segment in segments:
        seconds[segment.protocol] += segment.end_s - segment.start_s
    return seconds.most_common(1)[0][0]


def test_field_graph_matches_model(field):
    windows = np.random.default_rng(0).standard_normal((2, 10240), "f")
    windows[1] += np.sin(np.arange(10240)) * (np.arange(10240) // 700 % 2)
    expected = hfjax.load("field").probabilities(windows)
    np.testing.assert_allclose(np.exp(field.log_probabilities(windows)), expected, atol=2e-3)
    assert (SHIPPED_DIRECTORY / "field.onnx").exists()


@pytest.mark.parametrize(
    ("mode", "protocol", "error_hz"),
    [
        ("clover-8psm", "clover2000", 150),
        ("stanag4285", "stanag4285", -150),
        ("rtty", "rtty", -600),
        ("psk31", "psk", 1100),
    ],
)
def test_field_classifies_mistuned_signal(field, mode, protocol, error_hz):
    audio = hfjax.transmission(
        mode, seconds=6, snr_db=8, channel={"tuning": {"error_hz": error_hz}}
    )
    assert find_dominant_protocol(hfjax.classify(audio, field, rate_hz=8000)) == protocol


def test_field_detects_single_bw0_burst_at_any_offset(field):
    burst, random = hfjax.transmission("ale3g-bw0"), np.random.default_rng(0)
    for start in range(20_000, 22_560, 512):
        audio = random.normal(0, 0.6, 48_000)
        audio[start : start + len(burst)] += burst
        before, burst_segment, after = hfjax.classify(audio, field, rate_hz=8000)
        assert (before.protocol, burst_segment.protocol, after.protocol) == (
            "noise",
            "ale3g",
            "noise",
        )
        assert [burst_segment.start_s, burst_segment.end_s - 0.613] == pytest.approx(
            [start / 8000] * 2, abs=0.35
        )
    assert [segment.protocol for segment in hfjax.classify(burst, field, rate_hz=8000)] == ["ale3g"]


def test_classify_command_imports_no_jax(tmp_path):
    soundfile.write(tmp_path / "call.flac", hfjax.transmission("ale2g", snr_db=5) / 8, 8000)
    command = [sys.executable, "-X", "importtime", "-m", "hfjax", "classify", "--json", "call.flac"]
    result = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert json.loads(result.stdout)["protocol"] == "ale2g"
    assert " onnxruntime\n" in result.stderr and " jax\n" not in result.stderr


def test_field_scores_on_real_recordings(recordings):
    scorer = recordings.parent / "tools" / "score_recordings.py"
    command = [sys.executable, scorer, "--hfjax", f"{sys.executable} -m hfjax"]
    scores = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert scores["known"] >= 0.9 and scores["ale2g"] >= 0.95
    assert scores["unknown"] >= 0.7 and scores["false_alarm"] <= 0.01


@pytest.mark.parametrize("mains_hz", [0, 50, 60.1])
def test_field_classifies_signal_20_db_below_dc_or_hum(field, mains_hz):
    signal = hfjax.transmission("rtty", seconds=6, snr_db=10)
    phase = 2 * np.pi * mains_hz * np.arange(len(signal)) / 8000
    spur = 14 * signal.std() * sum(np.cos(k * phase) / k for k in range(1, 6))
    assert find_dominant_protocol(hfjax.classify(signal + spur, field, rate_hz=8000)) == "rtty"
