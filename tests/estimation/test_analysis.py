"""The estimators, on plain NumPy signals whose parameters are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.measurement_signals import (
    RATE_HZ,
    SIGNALS,
    add_noise,
    apply_fading,
    generate_noise,
    make_fsk,
    make_rtty,
    make_times,
    modulate_tones,
    receive_signal,
    shift_frequency,
)
from hfjax.estimation.analysis import measure_audio, measure_signal
from hfjax.estimation.measurements import Measurements, merge_measurements
from hfjax.estimation.voice import is_voice_inverted
from tests.fixtures import emitters

# 10 s of it has 14 symbols, which do not show its outer tones reliably.
SLOW_SIGNAL = "4-FSK 1.46 Bd"
TOLERANCES = {
    "baud": {"rel": 0.001},
    "period_s": {"rel": 0.003},
    **{field: {"abs": 3} for field in ("centre_hz", "shift_hz", "tone_spacing_hz")},
}


def assert_measurements(measured, expected):
    for field, value in expected.items():
        tolerance = value is not None and TOLERANCES.get(field)
        assert getattr(measured, field) == (
            pytest.approx(value, **tolerance) if tolerance else value
        ), field


@pytest.mark.parametrize("seed", [100, 101])
@pytest.mark.parametrize("name", [name for name in SIGNALS if name != SLOW_SIGNAL])
def test_measure_signal_meets_tolerances_at_10_db(name, seed):
    samples, bandwidth_hz, expected = receive_signal(name, seed, 10)
    assert_measurements(measure_signal(samples, RATE_HZ, bandwidth_hz), expected)


def test_measure_signal_finds_weak_slow_mfsk_in_long_excerpt():
    rng = np.random.default_rng(0)
    samples, expected = SIGNALS[SLOW_SIGNAL](rng, 60, 1)
    assert_measurements(measure_signal(add_noise(rng, samples, -15), RATE_HZ, 7), expected)


@pytest.mark.parametrize("name", SIGNALS)
def test_measure_signal_gives_no_wrong_baud_at_low_snr(name):
    for snr_db in (-5, -15):
        samples, bandwidth_hz, expected = receive_signal(name, 102, snr_db)
        baud = measure_signal(samples, RATE_HZ, bandwidth_hz).baud
        assert baud is None or baud == pytest.approx(expected["baud"], rel=0.01)


@pytest.mark.parametrize(
    "name", ["RTTY 45.45 Bd, 170 Hz", "8-FSK 125 Bd", "8-PSK 2400 Bd", "OFDM, 39 carriers"]
)
def test_measure_signal_keeps_baud_under_fading(name):
    samples, bandwidth_hz, expected = receive_signal(name, 103, 10, is_fading=True)
    measured = measure_signal(samples, RATE_HZ, bandwidth_hz)
    assert_measurements(measured, {field: expected[field] for field in ("modulation", "baud")})


@pytest.mark.parametrize(
    "name", ["RTTY 45.45 Bd, 170 Hz", "RTTY 50 Bd, 450 Hz, with pauses", "SITOR-A bursts"]
)
def test_mirrored_fsk_is_inverted(name):
    samples, bandwidth_hz, _ = receive_signal(name, 104, 10)
    assert measure_signal(samples.conj(), RATE_HZ, bandwidth_hz).inverted is True


def test_weak_rtty_has_shift_but_no_baud():
    rng = np.random.default_rng(0)
    samples = add_noise(rng, make_rtty(rng, 30, 45.45, 170).samples, -10)
    expected = {"modulation": "fsk", "shift_hz": 170, "centre_hz": 0, "baud": None}
    assert_measurements(measure_signal(samples, RATE_HZ, 240), expected)


def test_random_bits_have_no_framing_or_polarity():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        samples = add_noise(rng, make_fsk(rng, 2 + seed, 100, 170).samples, 10)
        measured = measure_signal(samples, RATE_HZ, 350)
        assert measured.modulation == "fsk"
        assert (measured.is_start_stop, measured.inverted, measured.period_s) == (None, None, None)


@settings(max_examples=12)
@given(
    st.floats(30, 200), st.floats(1.5, 4), st.floats(900, 2200), st.sampled_from([1, 1.42, 1.5, 2])
)
def test_measure_audio_finds_any_start_stop_fsk(baud, index, centre_hz, stop_bits):
    rng = np.random.default_rng(0)
    samples, expected = make_rtty(rng, 10, baud, index * baud, stop_bits)
    audio = add_noise(rng, shift_frequency(samples, centre_hz), 20).real
    assert_measurements(measure_audio(audio, RATE_HZ), expected | {"centre_hz": centre_hz})


def test_measure_audio_distinguishes_carrier_from_morse():
    rng = np.random.default_rng(0)
    carrier = shift_frequency(np.ones(80000), 712.3)
    measured = measure_audio(add_noise(rng, carrier, 0).real, RATE_HZ)
    assert (measured.modulation, measured.baud) == ("carrier", None)
    assert measured.centre_hz == pytest.approx(712.3, abs=0.2)
    keying = modulate_tones(np.tile([0, np.nan], 100), rng.choice([1, 1, 3], 200) / 20, 10)
    measured = measure_audio(add_noise(rng, carrier * keying, 10).real, RATE_HZ)
    assert_measurements(measured, {"modulation": "ook", "baud": 20, "centre_hz": 712.3})


def test_measure_signal_finds_sweep_rate():
    positions = make_times(4) * 25 % 1
    samples = np.exp(1j * np.pi * 2400 / 25 * (positions - 0.5) ** 2)
    measured = measure_signal(add_noise(np.random.default_rng(0), samples, 10), RATE_HZ, 2400)
    assert_measurements(measured, {"modulation": "sweep", "period_s": 0.04, "baud": None})


def test_repeated_sync_gives_frame_period():
    rng = np.random.default_rng(0)
    frames = generate_noise(rng, 80000).reshape(-1, 800)
    frames[:, :200] = frames[0, :200]
    samples = add_noise(rng, apply_fading(rng, frames.ravel(), 0.001, 0.5), 10)
    assert_measurements(measure_signal(samples, RATE_HZ, 2400), {"period_s": 0.1, "baud": None})


@pytest.mark.parametrize("bandwidth_hz", [6, 50, 300, 3000])
def test_noise_has_no_measurements(bandwidth_hz):
    for seed in range(5):
        noise = generate_noise(np.random.default_rng(seed), 16000 * (seed + 1))
        measured = measure_signal(noise, RATE_HZ, bandwidth_hz)
        assert measured == Measurements(bandwidth_hz=measured.bandwidth_hz)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(
    st.sampled_from([0, 1, 100, 130, 700, 5000]),
    st.sampled_from(["zeros", "impulse", "constant", "step", "square"]),
    st.sampled_from([1e-30, 1.0, 1e30, np.nan]),
    st.sampled_from([None, 0.0, 40.0, 1e6]),
    st.sampled_from([200.0, 8000.0]),
)
def test_degenerate_input_raises_no_error(sample_count, shape, scale, bandwidth_hz, rate_hz):
    indices = np.arange(sample_count)
    shapes = {"zeros": indices < 0, "impulse": indices == 50, "constant": indices >= 0}
    shapes |= {"step": indices > sample_count / 2, "square": indices % 64 < 32}
    samples = shapes[shape] * scale
    for measured in (
        measure_signal(samples + 0j, rate_hz, bandwidth_hz),
        measure_audio(samples, rate_hz),
    ):
        assert np.isfinite(
            [value for value in vars(measured).values() if isinstance(value, float)]
        ).all()


def test_merge_measurements_keeps_only_majority_values():
    excerpts = [
        Measurements(modulation="fsk", baud=50.0, shift_hz=170.0, inverted=True),
        Measurements(modulation="fsk", baud=50.2, shift_hz=450.0),
        Measurements(modulation="fsk", baud=100.0),
        Measurements(modulation="psk", baud=31.25, inverted=False),
        Measurements(),
    ]
    assert merge_measurements(excerpts) == Measurements(modulation="fsk", baud=50.1, inverted=True)
    assert merge_measurements([]) == Measurements()


def test_voice_inversion_follows_spectral_slope():
    rng, times_s = np.random.default_rng(0), make_times(4)
    pitch_turns = 120 * times_s + 3 * np.sin(2 * np.pi * 0.7 * times_s)
    voiced = sum(
        np.exp(2j * np.pi * harmonic * pitch_turns) / harmonic for harmonic in range(3, 23)
    )
    samples = add_noise(rng, shift_frequency(voiced * (times_s % 0.5 < 0.3), -1500), 20)
    assert is_voice_inverted(samples, RATE_HZ, 2400) is False
    assert is_voice_inverted(samples.conj(), RATE_HZ, 2400) is True
    assert is_voice_inverted(generate_noise(rng, 32000), RATE_HZ, 2400) is None


def test_fsk_with_one_faded_tone_is_not_psk():
    signal = emitters.make_fsk(300, 200, 6)
    faded = signal + 0.8 * np.exp(0.72j * np.pi) * np.roll(signal, 8)
    noise = np.random.default_rng(0).normal(0, 0.1, len(signal))
    measured = measure_signal(faded + noise, emitters.RATE_HZ, 330)
    assert measured.modulation == "fsk"
    assert (measured.baud, measured.shift_hz) == pytest.approx((300, 200), rel=0.05)
