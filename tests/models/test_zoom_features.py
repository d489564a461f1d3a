"""The zoom network's fixed features, on signals whose parameters are known."""

import jax
import numpy as np
import pytest

from hfjax.nn.features import zoom
from hfjax.nn.features.sync_peaks import compute_sync_peaks
from hfjax.waveforms import ale3g_tables

RATE_HZ, LENGTH = 8000, 40960
TIME_S = np.arange(LENGTH) / RATE_HZ
NOISE = np.random.default_rng(0).standard_normal(LENGTH)


@jax.jit
def find_centres_hz(samples):
    power = abs(zoom.compute_channel_spectrum(samples[None])) ** 2
    return [centre[0] * RATE_HZ / LENGTH for centre in zoom.find_zoom_centres(power)]


def test_first_zoom_is_centred_between_fsk_tones():
    bits = np.repeat(np.arange(LENGTH // 160) % 2, 160)
    signal = np.cos(2 * np.pi * np.cumsum(2000 + 450 * bits) / RATE_HZ)
    assert find_centres_hz(signal + NOISE)[0] == pytest.approx(2225, abs=20)


@pytest.mark.parametrize("tone_hz", [700, 2100])
def test_weak_tone_is_found_beside_a_filter_edge(tone_hz):
    spectrum = np.fft.rfft(NOISE + 0.09 * np.cos(2 * np.pi * tone_hz * TIME_S))  # -23 dB in 3 kHz
    is_passed = abs(np.fft.rfftfreq(LENGTH, 1 / RATE_HZ) - 1400) < 1000
    assert find_centres_hz(np.fft.irfft(spectrum * is_passed))[2] == pytest.approx(tone_hz, abs=12)


def test_sync_peak_matches_only_the_sequence_that_is_present():
    random = np.random.default_rng(1)
    symbols = random.integers(0, 8, (2, 4096))
    symbols[0, 1000:1384] = ale3g_tables.BW0_PREAMBLE
    detuning = np.exp(0.3j * np.arange(4096))
    baseband = (np.exp(0.25j * np.pi * symbols) * detuning).astype(np.complex64)
    present, absent = np.asarray(jax.jit(compute_sync_peaks, static_argnums=1)(baseband, 2400.0))
    assert present[0] > 3 and max(*present[1:], *absent) < 1.5
