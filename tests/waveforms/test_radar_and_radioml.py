import jax
import numpy as np
import pytest
from scipy import signal

import hfjax
from hfjax.dsp import ambiguity
from hfjax.dsp.window import Window
from hfjax.waveforms import MODES, radar

PEAK_SIDELOBES = {
    "barker7": 1, "barker11": 1, "barker13": 1, "combined16": 5, "combined22": 11, "combined49": 7,
    "combined169": 13, "mls15": 4, "mls31": 5, "mls63": 8, "mps10": 2, "mps25": 2, "mps48": 3,
    "polybarker7": 1, "polybarker20": 1,
}  # fmt: skip


def compute_sidelobes(name):
    chips = np.exp(2j * np.pi * radar.CODES[name].turns)
    return abs(signal.correlate(chips, chips))[len(chips) :]


@pytest.mark.parametrize(("name", "level"), PEAK_SIDELOBES.items())
def test_code_has_published_peak_sidelobe(name, level):
    assert compute_sidelobes(name).max() == pytest.approx(level, abs=0.01)


@pytest.mark.parametrize(
    ("name", "level_db"),
    # Frank-like codes reach 1 / (pi sqrt(L)), and chirp-like ones 1 / sqrt(4.3 L).
    [("p1", -28), ("p2", -28), ("p3", -24.4), ("p4", -24.4)],
)
def test_polyphase_code_has_theoretical_sidelobe_level(name, level_db):
    assert 20 * np.log10(compute_sidelobes(name).max() / 64) == pytest.approx(level_db, abs=0.3)


def test_polytime_and_msk_codes_have_expected_phase_steps():
    for name, changes in ("t1", 11), ("t3", 15):
        turns = radar.CODES[name].turns
        assert set(turns) == {0, 0.5} and np.count_nonzero(np.diff(turns)) == changes
    assert set(radar.CODES["t2"].turns) == {0, 0.5}
    steps = np.diff(np.unwrap(radar.CODES["msk63"].turns, period=1))
    assert np.median(abs(steps)) * 64 == pytest.approx(0.25) and abs(steps).max() * 64 < 0.251


def test_pulse_gate_keeps_pulse_at_stated_snr():
    data = {
        "modes": ["radar-barker13", "radar-combined169"],
        "snr_db": 0,
        "signal_parameters": True,
    }
    batch = jax.device_get(hfjax.dataset("radar", overrides={"data": data}).windows(0, 400))
    width = batch.drawn["capture.stop"] - batch.drawn["capture.first"]
    assert 7 * 13 - 1 <= width[batch.label == 0].min() < width[batch.label == 0].max() <= 8 * 13 + 1
    chip_count = np.where(batch.label == 0, 13, 169)
    np.testing.assert_allclose(width, chip_count * 100e6 / batch.drawn["signal.baud"], atol=1)
    nonzero_count = np.count_nonzero(batch.samples, axis=1)
    assert (nonzero_count >= width).all() and (nonzero_count <= 1.2 * width + 2).all()
    energy = (abs(batch.samples) ** 2).sum(1) / 10 ** (batch.drawn["capture.gain_db"] / 10)
    assert energy.sum() / (nonzero_count + width).sum() == pytest.approx(1, abs=0.02)


def split_real_imag(x):
    return jax.numpy.array([x.real, x.imag], np.float32)[..., None]


def test_ambiguity_matches_definition():
    x = np.random.default_rng(0).normal(size=150).view(complex)
    dopplers = np.array([-0.11, 0, 0.03])
    expected = [
        [
            abs(
                np.sum(
                    x[lag:] * x[: 75 - lag].conj() * np.exp(-2j * np.pi * v * np.arange(75 - lag))
                )
            )
            for lag in range(70)
        ]
        for v in dopplers
    ]
    # The two blocks of lags overlap 75 and 40 samples, so one has a centre sample.
    actual = ambiguity.compute_ambiguity(split_real_imag(x), 70, dopplers)[..., 0]
    np.testing.assert_allclose(actual, expected / np.vdot(x, x).real, atol=1e-5)


def test_ambiguity_image_is_invariant_to_gain_carrier_delay_and_width():
    def compute_image(name, chip, delay, cycles, gain):
        x = np.zeros(256, complex)
        pulse = np.exp(2j * np.pi * radar.CODES[name].turns).repeat(chip)
        x[delay : delay + len(pulse)] = gain * pulse
        x *= np.exp(2j * np.pi * cycles * np.arange(256))
        return jax.jit(ambiguity.compute_images, static_argnums=1)(split_real_imag(x), (21,))[0]

    reference = compute_image("barker13", 8, 0, 0, 1)
    assert abs(compute_image("barker13", 12, 70, 0.125, 30j) - reference).max() < 0.05
    assert abs(compute_image("barker11", 8, 0, 0, 1) - reference).max() > 0.2


def synthesise_radioml(mode):
    synthesise = jax.vmap(
        lambda key: MODES[f"radioml-{mode}"].signal(key, Window(800, 8000, 200e3))
    )
    return np.asarray(jax.jit(synthesise)(jax.random.split(jax.random.key(0), 8)))


@pytest.mark.parametrize(
    ("mode", "kurtosis"),
    [("bpsk", 1), ("8psk", 1), ("pam4", 1.64), ("qam16", 1.32), ("qam64", 1.381)],
)
def test_radioml_constellation_has_theoretical_kurtosis(mode, kurtosis):
    x = synthesise_radioml(mode)
    assert np.mean(abs(x) ** 2) == pytest.approx(1, abs=0.04)
    from_edge = (abs(np.fft.fftfreq(8000, 1 / 8)) - 0.325) / 0.35
    matched = np.fft.ifft(np.fft.fft(x) * np.cos(np.pi / 2 * np.clip(from_edge, 0, 1)))
    power = abs(matched[:, 204:-200:8]) ** 2
    assert np.mean(power**2) / power.mean() ** 2 == pytest.approx(kurtosis, abs=0.02)


@pytest.mark.parametrize(("mode", "step"), [("cpfsk", np.pi / 16), ("gfsk", 0.1)])
def test_radioml_fsk_has_stated_deviation_and_continuous_phase(mode, step):
    x = synthesise_radioml(mode)
    np.testing.assert_allclose(abs(x), 1, atol=1e-4)
    assert abs(np.angle(x[:, 1:] / x[:, :-1])).max() == pytest.approx(step, rel=0.02)
    parameters = MODES[f"radioml-{mode}"].sample_parameters(jax.random.key(0))
    assert parameters.transmission.shift_hz == pytest.approx(step / np.pi * 200e3)


def test_radioml_am_ssb_has_only_upper_sideband():
    power = abs(np.fft.fft(synthesise_radioml("am-ssb") * signal.windows.hann(8000))) ** 2
    assert power[:, :4000].sum() > 1e4 * power[:, 4000:].sum() > 0
