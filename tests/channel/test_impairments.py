"""Each impairment's measured effect matches the parameters in `batch.drawn`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import hfjax
from hfjax.backend.dispatch import ACCELERATOR_POLICY, use_policy
from hfjax.channel.chain import IMPAIRMENTS


def synthesise_windows(channel, count=8, **data):
    section = {"modes": ["tone"], "snr_db": 200, "iq": True, "channel": channel} | data
    return jax.device_get(hfjax.dataset({"data": section}, seed=2).windows(0, count))


def fit_phase(samples, degree):
    """Polynomial coefficients of the phase in turns against seconds, highest first."""
    turns = np.unwrap(np.angle(samples.astype(complex))) / (2 * np.pi)
    return np.polyfit(np.arange(samples.shape[1]) / 8000, turns.T, degree)


def measure_power_db(samples):
    return 10 * np.log10(np.mean(abs(samples) ** 2, axis=-1))


def test_frequency_offset_matches_drawn_error_drift_and_phase():
    batch = synthesise_windows(
        {"tuning": {"error_hz": [-150, 150], "drift_hz_per_s": [-5, 5]}}, window=8000
    )
    half_drift, frequency_hz, phase = fit_phase(batch.samples, 2)
    np.testing.assert_allclose(frequency_hz - 1800, batch.drawn["tuning.error_hz"], atol=1e-3)
    np.testing.assert_allclose(2 * half_drift, batch.drawn["tuning.drift_hz_per_s"], atol=1e-3)
    np.testing.assert_allclose(phase % 1, batch.drawn["tuning.phase_turns"], atol=1e-3)
    assert np.ptp(frequency_hz) > 100


def test_sample_rate_offset_scales_frequency_at_constant_envelope():
    batch = synthesise_windows({"clock": {"error_ppm": [-5000, 5000]}}, window=8000)
    frequency_hz, _ = fit_phase(batch.samples, 1)
    np.testing.assert_allclose(
        (frequency_hz / 1800 - 1) * 1e6, batch.drawn["clock.error_ppm"], atol=1
    )
    np.testing.assert_allclose(abs(batch.samples), 1, atol=3e-3)


def test_carriers_and_hum_match_drawn_frequencies_and_levels():
    batch = synthesise_windows({"carriers": {"count": 2}, "hum": {}}, window=4000)
    for row, samples in enumerate(batch.samples):
        drawn = {name: values[row] for name, values in batch.drawn.items()}
        frequency_hz = np.r_[
            1800, drawn["carriers.frequency_hz"], drawn["hum.mains_hz"] * np.arange(1, 9)
        ]
        tones = np.exp(2j * np.pi * np.outer(np.arange(4000) / 8000, frequency_hz))
        gains, residual, *_ = np.linalg.lstsq(tones, samples)
        assert residual[0] < 1e-2
        np.testing.assert_allclose(
            20 * np.log10(abs(gains[1:3])), drawn["carriers.level_db"], atol=0.01
        )
        assert 20 * np.log10(np.linalg.norm(gains[3:])) == pytest.approx(
            drawn["hum.level_db"], abs=0.01
        )


def test_adjacent_channel_has_drawn_offset_and_no_aliasing():
    neighbour = {"modes": ["tone", "ale2g"], "offset_hz": [-4000, 4000], "level_db": [30, 40]}
    batch = synthesise_windows({"neighbour": neighbour}, 200, iq=False)
    is_tone = batch.drawn["neighbour.mode"] == 0
    expected_hz = 1800 + batch.drawn["neighbour.offset_hz"]
    inside = is_tone & (abs(expected_hz - 2000) < 1750)
    outside = is_tone & (abs(expected_hz - 2000) > 2050)
    assert min(inside.sum(), outside.sum(), (~is_tone).sum()) > 20
    peak_hz = 8 * abs(np.fft.rfft(batch.samples[inside])).argmax(1)
    np.testing.assert_allclose(peak_hz, expected_hz[inside], atol=5)
    np.testing.assert_allclose(
        measure_power_db(batch.samples[inside]), batch.drawn["neighbour.level_db"][inside], atol=0.3
    )
    assert abs(measure_power_db(batch.samples[outside])).max() < 0.2


@pytest.mark.parametrize("data", [{"iq": False}, {"iq": True, "offset_hz": -1000}])
def test_ssb_filter_has_configured_edges_tilt_and_stopband(data):
    shape = {"low_hz": 400, "high_hz": 2600, "transition_hz": 200, "tilt_db": 6}
    reference, shaped = (
        synthesise_windows(x, 400, snr_db=-60, **data).samples for x in ({}, {"ssb_filter": shape})
    )
    before, after = (
        signal.periodogram(x, 8000, "hann", detrend=False, return_onesided=False)[1].mean(0)
        for x in (reference, shaped)
    )

    def measure_gain_db(audio_hz):
        index = round((audio_hz + data.get("offset_hz", 0)) / 8)
        return 10 * np.log10(after[index] / before[index])

    np.testing.assert_allclose(
        [*map(measure_gain_db, (400, 952, 1504, 2600))], [-9, -1.5, 0, -3], atol=0.9
    )
    assert max(map(measure_gain_db, (160, 2880, 3600))) < -50


def test_agc_attacks_immediately_and_releases_at_drawn_rate():
    agc = IMPAIRMENTS["agc"](release_db_per_s=40)
    level = np.repeat([0.01, 10, 0.1], 8000).astype(np.complex64)
    drawn = {"release_db_per_s": jnp.float32(40)}
    sampling = hfjax.Sampling(8000, iq=True)
    out_db = 20 * np.log10(abs(agc.apply(jnp.array(level), drawn, jax.random.key(0), sampling)))
    np.testing.assert_allclose(
        out_db[np.array([4000, 8040, 16_040, 20_000])], [0, 0, -40, -20], atol=0.3
    )


def test_clipping_limits_peak_to_drawn_level():
    batch = synthesise_windows({"clipping": {"level_db": [-6, 0]}}, iq=False)
    np.testing.assert_allclose(
        20 * np.log10(abs(batch.samples).max(1)), batch.drawn["clipping.level_db"], atol=0.01
    )


def test_quantisation_noise_is_step_squared_over_12():
    clean, coarse = (
        synthesise_windows(x, snr_db=0)
        for x in ({}, {"quantisation": {"bits": [5, 10], "headroom_db": 18}})
    )
    step_db = 18 - 20 * np.log10(2 ** (coarse.drawn["quantisation.bits"] - 1))
    error_db = measure_power_db(coarse.samples - clean.samples) - measure_power_db(clean.samples)
    np.testing.assert_allclose(error_db, step_db - 10 * np.log10(12), atol=0.4)


def test_mains_lines_are_harmonics_and_preserve_noise_power():
    lines = {"mains_lines": {"level_db": 30, "reach_hz": 1000}}
    reference, with_lines = (
        synthesise_windows(x, 40, snr_db=-60, iq=False, window=8000).samples for x in ({}, lines)
    )
    assert np.mean(measure_power_db(with_lines) - measure_power_db(reference)) == pytest.approx(
        0, abs=0.5
    )
    gain = abs(np.fft.rfft(with_lines) / np.fft.rfft(reference))
    peaks_hz = gain.argmax(1)
    assert (peaks_hz < 1300).all() and (np.minimum(peaks_hz % 50, peaks_hz % 60) == 0).mean() > 0.9


def test_noise_band_has_configured_level():
    band = {"centre_hz": 1000, "width_hz": 600, "level_db": 20, "skirt_hz": 100}
    samples = synthesise_windows({"noise_band": band}, 200, snr_db=-60, iq=False).samples
    density = signal.periodogram(samples, 8000, "hann")[1].mean(0)
    assert 10 * np.log10(density[105:145].mean() / density[250:450].mean()) == pytest.approx(
        20, abs=0.3
    )


def test_noise_floor_ripple_has_configured_depth_and_affects_only_noise():
    lumps = {"lumps": {"depth_db": 6, "spacing_hz": 40}}
    reference, rippled = (
        synthesise_windows(x, snr_db=-60, window=8000).samples for x in ({}, lumps)
    )
    gain_db = 20 * np.log10(abs(np.fft.fft(rippled) / np.fft.fft(reference)))
    low, high = np.percentile(gain_db, [1, 99])
    assert -6.1 < low < -5 and 5 < high < 6.1
    near, far = (np.corrcoef(gain_db[0], np.roll(gain_db[0], hz))[0, 1] for hz in (4, 120))
    assert near > 0.9 and abs(far) < 0.25
    np.testing.assert_allclose(
        synthesise_windows(lumps).samples, synthesise_windows({}).samples, atol=1e-5
    )


def test_power_line_noise_is_modulated_at_twice_mains_frequency():
    samples = synthesise_windows({"buzz": {"depth_db": 15}}, 20, snr_db=-60, window=8000).samples
    assert set(1 + abs(np.fft.rfft(abs(samples) ** 2))[:, 1:].argmax(1)) == {100, 120}


def test_relative_level_interference_is_absent_from_empty_channel():
    bystander = {"bystander": {"modes": ["tone"], "offset_hz": 500, "level_db": -10}}
    batch = synthesise_windows(bystander, noise_class=True)
    spectra = abs(np.fft.fft(batch.samples)) / 1000
    np.testing.assert_allclose(spectra[batch.label == 0, 225], 1, atol=0.02)
    assert (measure_power_db(batch.samples[batch.label == 0]) > 0.3).all()
    assert spectra[batch.label == 1].max() < 1e-6


def test_probability_skips_windows_and_preserves_other_draws():
    reference = synthesise_windows({"tuning": {}}, 400)
    mixed = synthesise_windows({"carriers": {"probability": 0.25}, "tuning": {}}, 400)
    changed = abs(mixed.samples - reference.samples).max(1) > 1e-4
    assert (changed == mixed.drawn["carriers.applied"]).all()
    assert changed.mean() == pytest.approx(0.25, abs=0.07)


def test_channel_composes_all_impairments():
    channel = {name: {} for name in IMPAIRMENTS}
    channel |= {"fading": {"conditions": ["ccir-poor"]}, "neighbour": {"modes": ["psk8"]}}
    channel |= {"bystander": {"modes": ["tone"]}, "capture": {"gain_db": 0}}
    batch = synthesise_windows(channel, iq=False, snr_db=10)
    assert {name.split(".")[0] for name in batch.drawn} == set(IMPAIRMENTS)
    assert (abs(measure_power_db(batch.samples) + 5) < 12).all()


def test_accelerator_policy_matches_cpu_policy():
    channel = {"neighbour": {"modes": ["tone", "psk8"]}}
    on_cpu = synthesise_windows(channel, snr_db=0)
    with use_policy(ACCELERATOR_POLICY):
        on_accelerator = synthesise_windows(channel, snr_db=0)
    np.testing.assert_allclose(on_accelerator.samples, on_cpu.samples, atol=1e-5)
