"""The unbounded band of `listen --source simulated`."""

import numpy as np
import pytest

from hfjax import UserError
from hfjax.core.types import SignalRecord
from hfjax.data.synthetic.simulated_band import CLIP_RATE_HZ, Clip, SimulatedBand


def make_tone_clip(duration_s=3.0, **options):
    """A tone 123 Hz above the clip's centre."""
    samples = np.exp(2j * np.pi * 123 / CLIP_RATE_HZ * np.arange(int(duration_s * CLIP_RATE_HZ)))
    fields = dict.fromkeys(["start_s", "end_s", "confidence", "centre_hz", "snr_db"], 0.0)
    record = SignalRecord(protocol="carrier", bandwidth_hz=300, **fields)
    return Clip(samples.astype(np.complex64), record, **options)


@pytest.mark.parametrize("rate_hz", [48_000, 44_100, 250_000])
def test_signal_matches_its_record(rate_hz):
    band = SimulatedBand([make_tone_clip()], rate_hz, 1, snr_db=(70, 70), noise_dbfs=-80)
    samples = band.read_samples(6 * rate_hz)
    record = band.take_records()[0]
    start, stop = round(record.start_s * rate_hz), round(record.end_s * rate_hz)
    indices = np.arange(start + rate_hz // 50, stop - rate_hz // 50)
    baseband = samples[indices] * np.exp(-2j * np.pi * (record.centre_hz + 123) / rate_hz * indices)
    # All that is not one continuous tone, block edges included, is the noise.
    noise_power = np.var(baseband)
    assert 10 * np.log10(noise_power) == pytest.approx(-80, abs=0.2)
    snr_db = 10 * np.log10(abs(baseband.mean()) ** 2 / (noise_power * 3000 / rate_hz))
    assert snr_db == pytest.approx(record.snr_db, abs=0.2)
    assert np.mean(abs(samples[: start - rate_hz // 50]) ** 2) == pytest.approx(1e-8, rel=0.1)


def test_samples_do_not_depend_on_reads_or_skips():
    first, second = (SimulatedBand([make_tone_clip(0.5)], 16_000, 3, seed=5) for _ in range(2))
    expected = first.read_samples(400_000)
    head = np.concatenate([second.read_samples(count) for count in (1, 0, 4999, 15_000)])
    second.skip_samples(330_000)
    np.testing.assert_array_equal(head, expected[:20_000])
    np.testing.assert_array_equal(second.read_samples(50_000), expected[350_000:])
    assert first.take_records() == second.take_records()


def test_schedule_keeps_signals_apart_and_band_busy():
    clips = [make_tone_clip(10, max_repeat_count=4), make_tone_clip(12.6, slot_s=15)]
    band = SimulatedBand(clips, 96_000, 20)
    band.skip_samples(300 * 96_000)
    band.read_samples(1)
    start_s, end_s, centre_hz = np.array(
        [(record.start_s, record.end_s, record.centre_hz) for record in band.take_records()]
    ).T
    is_simultaneous = (start_s[:, None] < end_s) & (start_s < end_s[:, None])
    assert (is_simultaneous & (abs(centre_hz[:, None] - centre_hz) < 300)).sum() == len(start_s)
    assert abs(centre_hz).max() < 0.4 * 96_000
    assert 14 < (np.minimum(end_s, 300) - start_s).clip(0).sum() / 300 <= 20
    assert np.allclose(start_s[np.isclose(end_s - start_s, 12.6)] % 15, 0.5)


def test_noise_has_no_fixed_spectral_pattern():
    samples = SimulatedBand([make_tone_clip()], 16_000, 0).read_samples(400 * 1280)
    power = np.mean(abs(np.fft.fft(samples.reshape(400, -1))) ** 2, 0)
    assert power.std() / power.mean() == pytest.approx(400**-0.5, rel=0.15)


def test_low_rate_is_rejected():
    with pytest.raises(UserError, match="16000 or more"):
        SimulatedBand([make_tone_clip()], 8000, 1)
