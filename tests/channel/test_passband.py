"""Retuning, the filter chosen for a signal, gain drift and reverberation, measured from samples."""

import jax
import numpy as np

import hfjax

RATE_HZ = 8000


def synthesise(channel, mode="tone", snr_db=200, count=24, **data):
    section = {"modes": [mode], "window": RATE_HZ, "snr_db": snr_db, "channel": channel} | data
    return jax.device_get(hfjax.dataset({"data": section}, seed=2).windows(0, count))


def compute_spectrum(samples):
    """Power in bins of 1 Hz."""
    return abs(np.fft.rfft(samples * np.hanning(RATE_HZ))) ** 2


def test_retuning_shifts_and_mirrors_about_the_middle_of_the_band():
    channel = {"retuning": {"offset_hz": [-300, 300], "mirror_probability": 0.5}}
    moved, original = synthesise(channel, "ale2g"), synthesise({}, "ale2g")
    is_mirrored = moved.drawn["retuning.is_mirrored"]
    assert 4 < is_mirrored.sum() < 20

    def track_frequency_hz(samples):
        frames = samples.reshape(len(samples), -1, 64)
        return abs(np.fft.rfft(frames * np.hanning(64), 1024)).argmax(2) * RATE_HZ / 1024

    before_hz, after_hz = track_frequency_hz(original.samples), track_frequency_hz(moved.samples)
    unmirrored_hz = np.where(is_mirrored[:, None], before_hz + after_hz, after_hz - before_hz)
    assert unmirrored_hz[:, 2:-2].std(1).max() < 15
    offsets_hz = np.median(unmirrored_hz, 1) - moved.drawn["retuning.offset_hz"]
    assert abs(offsets_hz[~is_mirrored]).max() < 10


def test_retuning_keeps_the_signal_in_its_band():
    batch = synthesise({"retuning": {"offset_hz": [-4000, 4000], "band_hz": [500, 2500]}})
    peaks_hz = compute_spectrum(batch.samples).argmax(1)
    assert 470 < peaks_hz.min() < 520 and 2480 < peaks_hz.max() < 2530


def test_selectivity_follows_the_signal():
    filters = {"low_hz": 300, "high_hz": 1000, "tilt_db": 0, "clearance_hz": [100, 100]}
    batch = synthesise({"selectivity": filters | {"narrow_probability": 0.5}}, snr_db=20)
    power = compute_spectrum(batch.samples)
    assert (power.argmax(1) == 1800).all()
    noise = power[:, 1740:1780].mean(1)
    is_narrow = power[:, 600:1400].mean(1) < 1e-4 * noise
    assert 4 < is_narrow.sum() < 20
    assert (power[:, 2400:].mean(1) < 1e-4 * noise).all()


def test_gain_drift_stays_within_its_depth():
    batch = synthesise({"gain_drift": {"depth_db": 6, "interval_s": 0.1}}, iq=True)
    level_db = 20 * np.log10(abs(batch.samples))
    assert 5.5 < abs(level_db).max() < 6.01 and np.ptp(level_db, axis=1).min() > 3


def test_reverberation_adds_its_power():
    channel = {"reverberation": {"level_db": -3, "decay_s": 0.1}}
    power = np.mean(synthesise(channel, snr_db=-60, snr_bandwidth_hz=4000).samples ** 2)
    assert abs(power / 1e6 - 1.5) < 0.05
