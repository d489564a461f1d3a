"""The generated output against MIL-STD-188-110 Appendix E and against theory."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, special, stats

import hfjax
from hfjax.channel import fading, noise
from hfjax.data.synthetic import schedule
from hfjax.data.synthetic.generator import make_stream_id, synthesise_batch
from hfjax.dsp.filters import root_raised_cosine
from hfjax.dsp.modulator import psk
from hfjax.dsp.uint64 import split_integer
from hfjax.dsp.window import Window
from hfjax.waveforms import PAPER_MODES

# The tone at 0 Hz, so that the samples are the channel's gain.
GAIN = {"iq": True, "offset_hz": -1800}


def synthesise_windows(count, **data):
    section = {"modes": ["tone"], "snr_db": 200} | data
    return jax.device_get(hfjax.dataset({"data": section}, seed=1).windows(0, count))


def measure_snr_db(modes, snr_db, count, **data):
    """For each mode, in 3 kHz. The same seed at 200 dB gives the signal alone."""
    section = {"modes": modes, "start": "random", "snr_db": snr_db} | data
    config = hfjax.load_config({"data": section}).data
    plan_batch = schedule.plan_batch

    @jax.jit
    def synthesise(is_clean):
        """Replace the planned SNR at run time, so that both batches share one program."""

        def plan_batch_with_snr(*arguments):
            layout = plan_batch(*arguments)
            return layout._replace(snr_db=jnp.where(is_clean, 200, layout.snr_db))

        with mock.patch.object(schedule, "plan_batch", plan_batch_with_snr):
            return synthesise_batch(config, make_stream_id(1), split_integer(0), count)

    clean, noisy = jax.device_get([synthesise(True), synthesise(False)])
    rate_hz = data.get("rate_hz", 8000)
    frequency_hz, density = signal.periodogram(
        noisy.samples - clean.samples, rate_hz, detrend=False
    )
    noise_power = 3000 * density[:, (frequency_hz > 300) & (frequency_hz < 3300)].mean(1)
    signal_power = np.mean(abs(clean.samples) ** 2, axis=1)
    mode_mask = clean.label == np.arange(len(modes))[:, None]
    return 10 * np.log10(mode_mask @ signal_power / (mode_mask @ noise_power))


def test_e72_snr_is_within_a_quarter_db():
    """The other modes pause, so the catalogue's tests check their power while they are on."""
    modes = [*PAPER_MODES, "tone", "psk8"]
    assert abs(measure_snr_db(modes, -6, 60 * len(modes)) + 6).max() < 0.25


@pytest.mark.parametrize("data", [{"iq": True}, {"rate_hz": 48_000}])
def test_e72_snr_does_not_depend_on_the_sampling(data):
    assert measure_snr_db(["psk8"], 12, 400, **data)[0] == pytest.approx(12, abs=0.25)


def test_e72_detects_power_ratio_used_as_amplitude(monkeypatch):
    original = noise.compute_noise_amplitude
    monkeypatch.setattr(
        noise, "compute_noise_amplitude", lambda snr_db, *rest: original(2 * snr_db, *rest)
    )
    assert abs(measure_snr_db(["psk8"], 3, 400)[0] - 3) > 0.25


def test_snr_in_4_khz_counts_all_noise():
    batch = synthesise_windows(500, snr_db=0, snr_bandwidth_hz=4000)
    assert np.mean(batch.samples**2) == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("channel", [{"fading": {"paths": [{"spread_hz": 1}]}}, "ccir-poor"])
def test_e73_fading_preserves_mean_snr(channel):
    assert measure_snr_db(["psk8"], 10, 4000, channel=channel)[0] == pytest.approx(10, abs=0.5)


def test_e71_gain_is_flat_across_the_band():
    chain = hfjax.load_config({"data": {"channel": "ccir-poor"}}).data.chain
    time = np.arange(64 + 2 * chain.margin(64)) / 8000
    tones = jnp.exp(2j * np.pi * np.array([[1050], [1800], [2550]]) * time)
    apply_channel = jax.vmap(
        jax.vmap(lambda key, x: chain(key, x, None, 64)[0], (None, 0)), (0, None)
    )
    received = jax.jit(apply_channel)(jax.random.split(jax.random.key(0), 4000), tones)
    assert abs(10 * np.log10(np.mean(received**2, axis=(0, 2)))).max() < 0.5


def measure_doppler_errors_db(spread_hz):
    """Three hours of one path, against the ideal for d = 1 Hz at its -20 and -30 dB points."""
    channel = {"fading": {"paths": [{"spread_hz": spread_hz}]}}
    gain = hfjax.transmission("tone", seconds=3 * 3600, rate_hz=200, channel=channel, **GAIN)
    frequency_hz, density = signal.welch(
        gain, 200, "hann", 8192, detrend=False, return_onesided=False
    )
    ideal = np.sqrt(2 / np.pi) * np.exp(-2 * frequency_hz**2)
    near = [abs(frequency_hz - x) < 0.04 for x in (-1.517, 1.517, -1.858, 1.858)]
    return np.array([10 * np.log10(density[bins].sum() / ideal[bins].sum()) for bins in near])


def test_e74_doppler_spectrum_is_gaussian():
    assert (abs(measure_doppler_errors_db(1.0)) < [1.5, 1.5, 2, 2]).all()


@pytest.mark.parametrize("spread_hz", [2**0.5, 2**-0.5])
def test_e74_detects_spread_error_of_root_two(spread_hz):
    assert (abs(measure_doppler_errors_db(spread_hz)) > [1.5, 1.5, 2, 2]).all()


@pytest.mark.optimised
def test_fading_is_rayleigh_with_gaussian_autocorrelation():
    names = [name for name in fading.CONDITIONS if name != "awgn"]
    batch = synthesise_windows(28_000, channel={"fading": {"conditions": names}}, **GAIN)
    lags = np.array([40, 200, 999])
    for index, name in enumerate(names):
        gain = batch.samples[batch.drawn["fading.condition"] == index]
        assert stats.kstest(abs(gain[:, 503]) ** 2, "expon").pvalue > 1e-3, name
        change = np.mean(abs(gain[:, lags] - gain[:, :1]) ** 2, axis=0)
        spread_hz = fading.CONDITIONS[name][0].spread_hz
        expected = 2 - 2 * np.exp(-((np.pi * spread_hz * lags / 8000) ** 2) / 2)
        np.testing.assert_allclose(change, expected, rtol=0.1, err_msg=name)
    # Power is normalised over the ensemble, so slow fading leaves some windows far down.
    assert np.mean(abs(batch.samples) ** 2, axis=1).min() < 0.01


def test_fading_conditions_match_recommendations():
    actual = {
        name: (round(1000 * components[-1].delay_s, 1), components[-1].spread_hz)
        for name, components in fading.CONDITIONS.items()
    }
    assert [actual[f"ccir-{x}"] for x in ("good", "moderate", "poor", "flutter")] == [
        (0.5, 0.1), (1, 0.5), (2, 1), (0.5, 10),
    ]  # fmt: skip
    assert [value for name, value in actual.items() if name.startswith("itu")] == [
        (0.5, 0.5), (2, 1.5), (6, 10), (0.5, 0.1), (1, 0.5),
        (2, 1), (7, 1), (1, 0.5), (3, 10), (7, 30),
    ]  # fmt: skip


def test_fading_paths_have_configured_delay_gain_and_shift():
    paths = [{}, {"delay_s": 0.003, "gain_db": -6, "shift_hz": 20}]
    clean, echoed = (
        synthesise_windows(1, modes=["psk8"], iq=True, channel=channel).samples[0]
        for channel in ({}, {"fading": {"paths": paths}})
    )
    components = np.stack(
        [clean[24:], clean[:-24] * np.exp(2j * np.pi * 20 * np.arange(976) / 8000)], 1
    )
    gains, residual, *_ = np.linalg.lstsq(components, echoed[24:])
    np.testing.assert_allclose(abs(gains) ** 2, np.array([1, 10**-0.6]) / (1 + 10**-0.6), rtol=1e-4)
    assert residual[0] < 1e-6


@pytest.mark.parametrize(
    ("channel", "eb_n0_db", "theory"),
    [
        ({}, 4, lambda x: special.erfc(np.sqrt(x)) / 2),
        ({"fading": {"paths": [{"spread_hz": 10}]}}, 10, lambda x: (1 - np.sqrt(x / (1 + x))) / 2),
    ],
)
def test_bpsk_has_theoretical_bit_error_rate(channel, eb_n0_db, theory):
    """SNR in a bandwidth equal to the baud is Eb/N0. The receiver is given the channel's gain."""
    data = {"rate_hz": 9600, "iq": True, "snr_bandwidth_hz": 2400, "channel": channel}
    chain = hfjax.load_config({"data": data}).data.chain
    bits = np.random.default_rng(0).integers(2, size=400_000)
    count = 4 * len(bits)
    key = jax.random.key(4)

    @jax.jit
    def simulate_link(bits):
        window = Window(0, count, 9600)
        transmitted = psk(
            lambda m: bits[m], window, order=2, baud=2400, carrier_hz=0, roll_off=0.35
        )
        gain = chain(key, jnp.ones(count, jnp.complex64), None, count)[0]
        return chain(key, transmitted, jnp.float32(eb_n0_db), count)[0] * gain.conj()

    matched = np.convolve(
        np.real(simulate_link(bits)), root_raised_cosine(np.arange(-32, 33) / 4, 0.35), "same"
    )
    assert np.mean((matched[2::4] < 0) != bits) == pytest.approx(
        theory(10 ** (eb_n0_db / 10)), rel=0.07
    )


@pytest.mark.parametrize(
    ("vd_db", "exceeded_db"),
    [(1.05, [-1.6, 3.6, 6.6]), (4.1, [-8.1, 2.4, 11.8]), (5.7, [-11.1, 0.7, 12.1])],
)
def test_atmospheric_noise_matches_vd_and_ccir_distribution(vd_db, exceeded_db):
    channel = {"atmospheric": {"vd_db": vd_db}}
    received = hfjax.transmission("tone", seconds=600, snr_db=-60, channel=channel, **GAIN)
    envelope = abs(signal.oaconvolve(received, signal.firwin(129, 1500, fs=8000), "valid"))
    rms = np.sqrt(np.mean(envelope**2))
    assert 20 * np.log10(rms) == pytest.approx(60, abs=0.25)
    assert 20 * np.log10(rms / envelope.mean()) == pytest.approx(vd_db, abs=0.25)
    levels_db = 20 * np.log10(np.quantile(envelope, [0.5, 0.9, 0.99]) / rms)
    np.testing.assert_allclose(levels_db, exceeded_db, atol=1)
