"""`classify`'s review of transmissions, with a model whose opinion of any signal is fixed."""

import subprocess
import sys

import numpy as np
import pytest

import hfjax
from hfjax.estimation.serial_sync import load_sequences
from hfjax.inference.model_card import ModelCard
from tests.fixtures.emitters import (
    RATE_HZ,
    make_band_noise,
    make_fsk,
    make_multicarrier,
    make_psk,
    make_serial_tone,
)

MODEMS = "cis12", "mil110a", "stanag4285"
CLASSES = *MODEMS, "fsk", "ft8", "js8", "packet", "psk31", "rtty", "taught", "unknown", "noise"


class FixedRuntime:
    """Gives a window with a signal at its middle `below` or `above`, by the side of 2 kHz."""

    def __init__(self, below, above=None):
        protocols = tuple("psk" if name == "psk31" else name for name in CLASSES)
        self.card = ModelCard(CLASSES, protocols, 10240, 8000.0, False, 0.0, False)
        opinions = {"noise": 1}, below, above or below
        self.rows = np.log([[opinion.get(name, 1e-6) for name in CLASSES] for opinion in opinions])

    def log_probabilities(self, windows):
        power = abs(np.fft.rfft(windows[:, 4096:6144])) ** 2
        has_signal = power.max(1) > 200 * np.median(power[:, -100:], 1)
        return self.rows[has_signal * (1 + (power.argmax(1) > 512))]


def classify_parts(runtime, *parts):
    """Each part is a baseband and its audio frequency, or the seconds of a pause."""
    audio = np.concatenate(
        [
            (part[0] * np.exp(2j * np.pi * part[1] * np.arange(len(part[0])) / RATE_HZ)).real
            if isinstance(part, tuple)
            else np.zeros(part * RATE_HZ)
            for part in parts
        ]
    )
    audio += np.random.default_rng(0).normal(0, 0.1, len(audio))
    segments = hfjax.classify(audio, runtime, rate_hz=RATE_HZ)
    edges_s = [0, *(segment.end_s for segment in segments)]
    assert [segment.start_s for segment in segments] == edges_s[:-1]
    assert edges_s[-1] == pytest.approx(len(audio) / RATE_HZ)
    return [segment.protocol for segment in segments]


def test_sync_sequence_overrules_the_model():
    tones = np.random.default_rng(0).integers(8, size=79)
    tones[:7] = tones[36:43] = tones[72:] = 3, 1, 4, 0, 6, 5, 2
    ft8 = np.exp(2j * np.pi * np.cumsum(6.25 * tones.repeat(1280)) / RATE_HZ)
    runtime = FixedRuntime({"js8": 0.7, "ft8": 0.3})
    # The signal comes after the oldest samples have been discarded.
    assert classify_parts(runtime, 140, (ft8, 1000), 6) == ["noise", "ft8", "noise"]


@pytest.mark.parametrize(("baud", "expected"), [(300, "packet"), (130, "fsk")])
def test_wrong_baud_vetoes_the_name(baud, expected):
    runtime = FixedRuntime({"packet": 1})
    burst = make_fsk(baud, 200, 4), 1500
    assert classify_parts(runtime, burst, 2, burst) == [expected, "noise", expected]


def test_class_with_no_definition_keeps_its_name():
    runtime = FixedRuntime({"taught": 0.9, "unknown": 0.1})
    assert classify_parts(runtime, (make_fsk(130, 200, 6), 1500)) == ["taught"]


def test_adjacent_signals_are_reviewed_separately():
    runtime = FixedRuntime({"packet": 0.9, "unknown": 0.1}, {"psk31": 0.9, "unknown": 0.1})
    parts = (make_fsk(300, 200, 6), 1500), (make_psk(31.25, 8), 2500)
    assert classify_parts(runtime, *parts) == ["packet", "psk"]


def test_review_checks_import_without_scipy():
    code = "import sys; sys.modules['scipy'] = None; import hfjax.wideband.review.checks"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("opinion", "has_sync", "expected"),
    [
        ({"mil110a": 0.98, "stanag4285": 0.02}, True, "stanag4285"),
        ({"taught": 0.9, "stanag4285": 0.1}, True, "taught"),
        ({"stanag4285": 1}, False, "unknown"),
    ],
)
def test_serial_tone_name_needs_its_sequence(opinion, has_sync, expected):
    frame = next(item.points for item in load_sequences() if item.protocol == "stanag4285")
    signal = 3 * make_serial_tone(frame * has_sync, 2400, 4)
    assert classify_parts(FixedRuntime(opinion), (signal, 1800)) == [expected]


def test_name_needs_its_symbol_clock():
    runtime = FixedRuntime({"cis12": 1})
    modem, noise = make_multicarrier(12, 200, 120, 4), make_band_noise(2400, 4)
    assert classify_parts(runtime, (3 * (modem + 1.2 * noise), 1800)) == ["cis12"]
    assert classify_parts(runtime, (3 * noise, 1800)) == ["unknown"]


def test_narrow_name_is_vetoed_for_wide_signal():
    times_s = np.arange(4 * RATE_HZ) / RATE_HZ
    tones = np.exp(2j * np.pi * np.outer(times_s, [-900, -610, -170, 240, 530, 980])).sum(1)
    assert classify_parts(FixedRuntime({"packet": 1}), (tones, 1700)) == ["unknown"]


@pytest.mark.parametrize(("rate_hz", "expected"), [(60, "noise"), (73, "unknown")])
def test_noise_modulated_at_mains_frequency_is_noise(rate_hz, expected):
    gate = np.arange(4 * RATE_HZ) * rate_hz / RATE_HZ % 1 < 0.4
    signal = 5 * gate * make_band_noise(2600, 4)
    assert classify_parts(FixedRuntime({"unknown": 1}), (signal, 1700)) == [expected]


def test_several_signals_in_one_channel_keep_their_name():
    times_s = np.arange(6 * RATE_HZ) / RATE_HZ
    stations = [
        make_fsk(45.45, 170, 6, seed=seed) * np.exp(2j * np.pi * offset_hz * times_s)
        for seed, offset_hz in enumerate([-680, -340, 0, 340, 680])
    ]
    assert classify_parts(FixedRuntime({"rtty": 1}), (sum(stations), 1500)) == ["rtty"]
