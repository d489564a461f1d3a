import dataclasses

import jax
import numpy as np
import pytest

import hfjax
from hfjax.waveforms import MODES


def synthesise_windows(count, **data):
    return jax.device_get(hfjax.dataset({"data": {"snr_db": 200} | data}).windows(0, count))


def test_sliding_window_is_labelled_by_its_centre():
    modes = {"modes": ["ale3g-bw0"], "near_misses": ["ale3g-bw0"], "noise_class": True}
    batch = synthesise_windows(400, start="sliding", window=8000, **modes)
    is_on = abs(batch.samples) > 1e-3
    labelled, empty = is_on[batch.label == 0], is_on[batch.label == 1]
    assert labelled[:, 3450:4550].any(1).all() and not labelled[:, 3950:4050].any(1).all()
    assert not empty[:, 3050:4950].any()
    assert empty.any(1).mean() == pytest.approx(0.5, abs=0.03)


def test_tunable_mode_covers_passband_and_has_its_class_weight():
    scene = {"modes": ["ft8", "tone"], "placement": "anywhere", "shares": {"ft8": 3}}
    batch = synthesise_windows(400, start="random", window=2048, **scene)
    peak_hz = abs(np.fft.rfft(batch.samples)).argmax(1) * 8000 / 2048
    assert np.bincount(batch.label).tolist() == [300, 100]
    assert abs(peak_hz[batch.label == 1] - 1800).max() < 4
    counts = np.histogram(peak_hz[batch.label == 0], 5, (250, 2900))[0]
    assert counts.sum() == 300 and counts.min() > 35


@pytest.fixture
def keyed_tone(monkeypatch):
    """A plug-in mode that is on for the last 0.25 s of every second, and a copy of it that claims
    to have no gaps."""

    def signal(key, window):
        is_on = window.indices % 8000 >= 6000
        return MODES["tone"].signal(key, window) * is_on

    waveform = hfjax.Waveform("keyed", (1700, 1900), signal, duration_s=10)
    monkeypatch.setitem(MODES, "keyed", waveform)
    monkeypatch.setitem(MODES, "unchecked", dataclasses.replace(waveform, max_gap_s=0.0))
    monkeypatch.setattr("hfjax.core.registry.PLUGIN_NAMES", {"keyed", "unchecked"})


@pytest.mark.parametrize("start", ["random", "sliding"])
@pytest.mark.usefixtures("keyed_tone")
def test_silent_windows_are_redrawn_and_others_are_unchanged(start):
    checked, unchecked = (
        synthesise_windows(200, modes=[mode], start=start).samples
        for mode in ("keyed", "unchecked")
    )
    unchecked_power = np.mean(unchecked**2, axis=1)
    assert np.mean(unchecked_power < 1e-6) > 0.5
    assert np.mean(checked**2, axis=1).min() > 0.015
    has_signal = unchecked_power > 0.025
    np.testing.assert_allclose(checked[has_signal], unchecked[has_signal], atol=1e-6)


def test_panoradio_cw_windows_all_contain_signal():
    overrides = {"data": {"modes": ["cw"], "snr_db": 200, "channel": "awgn"}}
    batch = hfjax.dataset("panoradio", overrides=overrides).windows(0, 300)
    assert np.mean(abs(np.asarray(batch.samples)) ** 2, axis=1).min() > 0.019


def test_signal_parameters_match_measured_frequency_and_speed():
    scene = {"modes": ["cw", "ale2g"], "placement": "anywhere", "noise_class": True, "iq": True}
    batch = synthesise_windows(60, window=40_000, signal_parameters=True, **scene)
    centre_hz, baud = batch.drawn["signal.centre_hz"], batch.drawn["signal.baud"]
    is_cw = batch.label == 0
    peak_hz = abs(np.fft.fft(batch.samples[is_cw])).argmax(1) / 5
    np.testing.assert_allclose(centre_hz[is_cw], peak_hz, atol=0.5)
    edges = [np.flatnonzero(np.diff(abs(row) > 0.5)) for row in batch.samples[is_cw]]
    min_key_down_s = np.array([np.diff(indices)[::2].min() for indices in edges]) / 8000
    # Hand keying changes a dot's length by up to half.
    np.testing.assert_allclose(min_key_down_s * baud[is_cw], 1, atol=0.5)
    assert set(baud[batch.label == 1]) == {125} and set(baud[batch.label == 2]) == {0}
