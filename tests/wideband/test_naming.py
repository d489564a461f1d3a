from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hfjax.core.errors import UserError
from hfjax.estimation.measurements import Measurements
from hfjax.inference.model_card import ModelCard
from hfjax.wideband.baseband import Baseband, Excerpt
from hfjax.wideband.naming.namer import Evidence, Namer
from hfjax.wideband.naming.windows import WindowRenderer, choose_window_starts

PROTOCOLS = {
    "noise": "noise",
    "unknown-fsk": "unknown",
    "psk31": "psk",
    "psk63": "psk",
    "navtex": "navtex",
    "ale2g": "ale2g",
    "ft8": "ft8",
    "taught": "taught",
}
CARD = ModelCard(tuple(PROTOCOLS), tuple(PROTOCOLS.values()), 10240, 8000.0, False, 0.0, False)
IQ_CARD = replace(CARD, window=4096, rate_hz=12000.0, iq=True, offset_hz=-1500.0)
FSK_75_BAUD = Measurements(modulation="fsk", baud=75.0, shift_hz=850.0)


class StubRuntime:
    """Gives every window the same probabilities, and records the batch sizes."""

    def __init__(self, card=CARD, **probabilities):
        self.card, self.batch_sizes = card, []
        self.row = np.array([probabilities.get(name, 1e-6) for name in card.classes])

    def log_probabilities(self, windows):
        self.batch_sizes.append(len(windows))
        return np.tile(np.log(self.row), (len(windows), 1))


def create_excerpt(tones_hz, rate_hz=800.0, bandwidth_hz=100.0, duration_s=4.0):
    """Return tones at offsets from a track's centre, which is 20 Hz above the baseband's."""
    times_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    samples = np.exp(2j * np.pi * np.outer(times_s, np.add(tones_hz, 20))).sum(1)
    baseband = Baseband(samples.astype(np.complex64), rate_hz, 0.0, 5000.0, 0.8 * rate_hz)
    return Excerpt(baseband, 5020.0, bandwidth_hz, 1e-6, 20.0)


def decide_track(probabilities, measurements=None, **options):
    namer, evidence = Namer(StubRuntime(**probabilities)), Evidence()
    namer.add_excerpts([(evidence, create_excerpt([0]))])
    return namer.decide_name(evidence, measurements, **options)


@given(st.sampled_from([CARD, IQ_CARD]), st.floats(-45, 45), st.floats(700, 30_000))
def test_render_window_shifts_band_and_removes_neighbour(card, tone_hz, rate_hz):
    window = WindowRenderer(card).render_window(create_excerpt([tone_hz, -200], rate_hz), 100)
    assert (window.shape, window.dtype) == ((card.window,), card.dtype)
    power = np.abs(np.fft.fft(window * np.hanning(card.window))) ** 2
    audio_hz = np.fft.fftfreq(card.window, 1 / card.rate_hz) - card.offset_hz
    power, audio_hz = power[audio_hz > 0], audio_hz[audio_hz > 0]
    assert audio_hz[power.argmax()] == pytest.approx(1700 + tone_hz, abs=3)
    assert power[abs(audio_hz - 1500) < 20].max() < 1e-5 * power.max()


def test_render_window_crops_wide_signal_and_pads_short_one():
    excerpt = create_excerpt([500, 30_000], 102_400.0, 80_000.0, duration_s=0.32)
    (start,) = choose_window_starts(excerpt.baseband.samples, 131_072, 2)
    energies = (WindowRenderer(CARD).render_window(excerpt, start).reshape(8, -1) ** 2).sum(1)
    assert energies[3:5].sum() > 0.999 * energies.sum()


@given(st.integers(400, 3400))
def test_choose_window_starts_holds_burst(burst_start):
    samples = np.zeros(4000, np.complex64)
    samples[burst_start : burst_start + 200] = 1
    starts = choose_window_starts(samples, 1000, 2)
    assert len(starts) == 2
    assert any(start <= burst_start and burst_start + 200 <= start + 1000 for start in starts)


def test_add_excerpts_batches_tracks_and_reads_more_if_unsure():
    for runtime, expected_sizes in [
        (StubRuntime(navtex=0.6, psk31=0.4), [3, 3]),
        (StubRuntime(navtex=1), [3]),
    ]:
        Namer(runtime).add_excerpts([(Evidence(), create_excerpt([0])) for _ in range(3)])
        assert runtime.batch_sizes == expected_sizes


def test_decide_gives_mode_only_if_it_dominates():
    assert decide_track({"psk31": 0.9, "psk63": 0.1}).mode == "psk31"
    decision = decide_track({"psk31": 0.4, "psk63": 0.4, "navtex": 0.2})
    assert (decision.protocol, decision.mode) == ("psk", None)
    assert [item.protocol for item in decision.candidates] == ["psk", "navtex", "unknown"]


def test_decide_applies_measurements():
    psk31 = Measurements(modulation="psk", baud=31.25)
    assert decide_track({"navtex": 0.8, "psk63": 0.1, "psk31": 0.1}, psk31).mode == "psk31"
    assert decide_track({"navtex": 1}, FSK_75_BAUD).protocol == "unknown"
    assert decide_track({"taught": 1}, FSK_75_BAUD).protocol == "taught"


def test_decide_applies_decoded_words_and_absent_syncs():
    assert decide_track({"navtex": 1}, is_ale_decoded=True).protocol == "ale2g"
    assert decide_track({"ft8": 0.8, "psk31": 0.2}, excluded_modes={"ft8"}).protocol == "psk"


def test_decide_gives_noise_only_where_it_is_possible():
    probabilities = {"noise": 0.85, "psk31": 0.15}
    assert decide_track(probabilities).protocol == "noise"
    assert decide_track(probabilities, may_be_noise=False).protocol == "psk"
    assert decide_track({"noise": 0.97, "psk31": 0.03}, may_be_noise=False).protocol == "unknown"
    assert Namer(StubRuntime()).decide_name(Evidence(), may_be_noise=False).protocol == "noise"


def test_namer_rejects_aligned_model():
    with pytest.raises(UserError, match="starts of transmissions"):
        Namer(StubRuntime(replace(CARD, aligned=True)))
