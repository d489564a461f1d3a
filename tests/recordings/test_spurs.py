"""Spur removal against signals whose clean form is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hfjax.recordings.spurs import remove_spurs


def generate_tone(frequency_hz, length, phase=0.0):
    return np.sin(2 * np.pi * frequency_hz * np.arange(length) / 8000 + phase).astype(np.float32)


def generate_noise(length):
    return np.random.default_rng(0).standard_normal(length, np.float32)


@given(
    st.sampled_from([50, 60]),
    st.floats(-0.2, 0.2),
    st.sampled_from([[1], [0, 1], [1, 0.5, 0.3, 0.25, 0.2], [1, 0, 1, 0, 0.3, 0, 0.1]]),
    st.sampled_from([2048, 10240, 40960]),
    st.floats(0, 6),
)
def test_remove_spurs_cancels_dc_and_hum_40_db_above_signal(
    mains_hz, error_hz, amplitudes, length, phase
):
    expected = generate_noise(length)
    hum = sum(
        140 * amplitude * generate_tone(harmonic * (mains_hz + error_hz), length, harmonic * phase)
        for harmonic, amplitude in enumerate(amplitudes, 1)
    )
    assert (remove_spurs(expected + hum + 100, 8000) - expected).std() < 0.3


@pytest.mark.parametrize("level", [1e-30, 1, 1e30])
def test_remove_spurs_keeps_padding_at_any_level(level):
    expected = np.pad(generate_noise(4000), (3840, 2400))
    offset = np.pad(100 + 100 * generate_tone(50, 4000), (3840, 2400))
    actual = remove_spurs(np.float32(level) * (expected + offset), 8000) / level
    assert (actual - expected).std() < 0.1 and not actual[:3840].any()


def test_remove_spurs_cancels_steady_spike_but_not_keyed_signal():
    noise, tone = generate_noise(10240), 30 * generate_tone(1500, 10240)
    assert (remove_spurs(noise + tone, 8000, spike_hz=1500) - noise).std() < 0.1
    keyed = noise + tone * (np.arange(10240) // 960 % 2 == 0)
    np.testing.assert_allclose(remove_spurs(keyed, 8000, spike_hz=1500), keyed, atol=0.05)


@pytest.mark.parametrize("frequency_hz", [135, 300, 400, 600, 1000, 1503])
def test_remove_spurs_keeps_other_tones(frequency_hz):
    audio = generate_noise(10240) + 10 * generate_tone(frequency_hz, 10240)
    np.testing.assert_allclose(remove_spurs(audio, 8000, spike_hz=1500), audio, atol=0.05)


def test_remove_spurs_cancels_decaying_dc():
    expected = generate_noise(10240)
    drift = 100 * np.exp(-np.arange(10240, dtype=np.float32) / 16000)
    assert (remove_spurs(expected + drift, 8000) - expected).std() < 0.3
