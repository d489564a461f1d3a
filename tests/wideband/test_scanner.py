"""The scanner's detection, tracking and events, on scenes whose truth is known."""

import gc
import sys
import weakref

import numpy as np
import pytest
import scipy.fft
import scipy.stats

import hfjax
from hfjax.core.types import Sampling
from hfjax.inference.model_card import ModelCard
from hfjax.inference.pipeline import Gap
from hfjax.recordings.blocks import Block
from hfjax.wideband.averaging import compute_deviation, compute_quantile
from hfjax.wideband.events import (
    SignalEnd,
    SignalEvent,
    SignalSamples,
    SignalStart,
    SpectrumRow,
)
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.protocol_widths import get_width_range_hz
from hfjax.wideband.scanner import Scanner
from hfjax.wideband.transform import FrameGrid, transform_blocks
from tests.fixtures.emitters import (
    Scene,
    make_band_noise,
    make_carrier,
    make_cw,
    make_fsk,
    make_multicarrier,
    make_psk,
    smooth_edges,
)


class ConstantRuntime:
    """Calls every window a signal, so that the records show what the detector found."""

    card = ModelCard(("signal", "noise"), ("signal", "noise"), 2048, 8000.0, False, 0.0, False)

    def log_probabilities(self, windows):
        return np.log(np.tile([0.99, 0.01], (len(windows), 1)))


@pytest.fixture(scope="module")
def field():
    return hfjax.serve("field")


def split_blocks(samples, size=1 << 14):
    return (Block(samples[i : i + size], i) for i in range(0, len(samples), size))


def create_scanner(scene, runtime=None, **options):
    return Scanner(runtime or ConstantRuntime(), Sampling(scene.rate_hz, scene.iq), "x", **options)


def list_records(events):
    ends = [event for event in events if isinstance(event, SignalEnd) and not event.is_retracted]
    return sorted((end.record for end in ends), key=lambda record: record.centre_hz)


def scan_scene(scene, runtime=None):
    return list_records(create_scanner(scene, runtime).process_blocks(split_blocks(scene.samples)))


def assert_centres(records, expected_hz, tolerance_hz=10):
    assert [record.centre_hz for record in records] == pytest.approx(expected_hz, abs=tolerance_hz)


def gate_signal(baseband, on_s, period_s):
    return baseband * smooth_edges(np.arange(len(baseband)) / 8000 % period_s < on_s, 0.004)


def filter_scene(scene, compute_gain):
    frequencies_hz = scipy.fft.fftfreq(len(scene.samples), 1 / scene.rate_hz)
    samples = scipy.fft.ifft(scipy.fft.fft(scene.samples) * compute_gain(frequencies_hz))
    scene.samples = (samples if scene.iq else samples.real).astype(scene.samples.dtype)
    return scene


def compute_passband_gain(frequencies_hz):
    return 1e-3 + (1 + ((np.abs(frequencies_hz) - 1500) / 1200) ** 24) ** -0.5


@pytest.mark.parametrize(("frame_count", "bin_count"), [(16, 1), (16, 4), (4, 16)])
def test_noise_statistics_match_theory(frame_count, bin_count):
    steps = transform_blocks(
        [Block(Scene(20.6, 48_000).samples, 0)], FrameGrid(Sampling(48_000, True))
    )
    power = 3000 * np.concatenate([step.power for step in steps])[:256]
    means = power.reshape(-1, frame_count, 7680 // bin_count, bin_count).mean((1, 3))
    deviation = compute_deviation(frame_count, bin_count)
    assert means.std() == pytest.approx(deviation, rel=0.03)
    exceeded_fraction = np.mean(means > compute_quantile(deviation, 3))
    assert exceeded_fraction == pytest.approx(scipy.stats.norm.sf(3), rel=0.6)


@pytest.mark.parametrize(("rate_hz", "iq"), [(48_000, True), (11_025, False)])
def test_noise_gives_no_record(rate_hz, iq):
    assert scan_scene(Scene(40, rate_hz, iq)) == []


def test_slope_dc_offset_and_static_crashes_give_no_record():
    scene = Scene(12, 48_000).add_signal(make_psk(31.25, 12), -12_000, 0)
    for start in (100_000, 230_000, 400_000):
        scene.samples[start : start + 200] *= 30
    filter_scene(
        scene, lambda frequencies_hz: 10 ** (-np.cos(frequencies_hz / 48_000 * np.pi + 1) / 2)
    )
    scene.samples += 30
    assert_centres(scan_scene(scene), [-12_000])


def test_hum_and_digital_silence_give_no_record():
    scene = Scene(10, iq=False).add_signal(make_fsk(45.45, 170, 10), 1500, 10)
    for harmonic in range(1, 14):
        scene.add_signal(make_carrier(10), 50.02 * harmonic, 15 - 2 * harmonic)
    scene.samples[:20_000] = scene.samples[60_000:] = 0
    [record] = scan_scene(scene)
    assert (record.start_s, record.end_s) == pytest.approx((2.5, 7.5), abs=0.1)
    assert record.snr_db == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    ("baseband", "bandwidth_hz"),
    [
        pytest.param(make_fsk(1.465, 1.465, 10, 4), 6, id="wspr"),
        pytest.param(make_psk(31.25, 10), 48, id="psk31"),
        pytest.param(make_cw(10), 60, id="cw"),
        pytest.param(make_fsk(50, 850, 10), 980, id="wide-shift"),
        pytest.param(make_fsk(2.69, 2.69, 10, 65), 178, id="slow-mfsk"),
        pytest.param(make_fsk(125, 250, 10, 8), 1900, id="ale"),
        pytest.param(make_multicarrier(12, 200, 75, 10), 2280, id="multicarrier"),
        pytest.param(gate_signal(make_fsk(100, 170, 10), 0.21, 0.45), 300, id="arq"),
        pytest.param(gate_signal(make_band_noise(2400, 10), 0.7, 3.1), 2376, id="bursts"),
    ],
)
def test_signal_gives_one_record(baseband, bandwidth_hz):
    [record] = scan_scene(Scene(12, 32_000).add_signal(baseband, -5003, 10, start_s=1))
    assert record.centre_hz == pytest.approx(-5003, abs=max(bandwidth_hz / 20, 3))
    assert record.bandwidth_hz == pytest.approx(bandwidth_hz, rel=0.2, abs=3)
    assert record.snr_db == pytest.approx(10, abs=1)
    assert (record.start_s, record.end_s) == pytest.approx((1, 11), abs=0.3)


def test_100_khz_signal_gives_one_record():
    baseband = make_band_noise(100e3, 2, 192_000)
    [record] = scan_scene(Scene(3, 192_000).add_signal(baseband, 20e3, 25, 0.5, 192_000))
    assert (record.centre_hz, record.bandwidth_hz) == pytest.approx((20e3, 99e3), abs=300)
    assert record.snr_db == pytest.approx(25, abs=1)


def test_neighbours_give_separate_records():
    scene = Scene(8, 16_000)
    scene.add_signal(make_fsk(50, 170, 8), -6000, 10).add_signal(
        make_fsk(50, 170, 8, seed=1), -5500, 10
    )
    scene.add_signal(make_cw(8), -1100, 10).add_signal(make_cw(8, seed=1), -1000, 10)
    scene.add_signal(make_psk(31.25, 8), 1000, 10).add_signal(make_psk(31.25, 8, 1), 1100, 10)
    scene.add_signal(make_psk(31.25, 8, 2), 5000, 55).add_signal(make_psk(31.25, 8, 3), 5300, 5)
    assert_centres(scan_scene(scene), [-6000, -5500, -1100, -1000, 1000, 1100, 5000, 5300])


class WidthRuntime:
    """Calls a narrow signal "cw", and a wide one `wide_protocol`."""

    def __init__(self, wide_protocol="link11"):
        self.card = ModelCard(
            *[("cw", wide_protocol, "noise")] * 2, 2048, 8000.0, False, 0.0, False
        )

    def log_probabilities(self, windows):
        power = abs(np.fft.rfft(windows * np.hanning(2048))) ** 2
        is_wide = (power > 1e-3 * power.max(1, keepdims=True)).sum(1) > 150
        return np.log(np.where(is_wide[:, None], [0.005, 0.99, 0.005], [0.99, 0.005, 0.005]))


@pytest.mark.parametrize(
    ("tone_start_s", "tone_s", "expected"),
    [(2, 6, ["link11"]), (0, 14, ["cw", "link11"]), (2, 6, ["taught-modem"])],
)
def test_tone_is_a_pilot_only_if_it_is_on_with_the_modem(tone_start_s, tone_s, expected):
    scene = Scene(14).add_signal(make_band_noise(2400, 6), 0, 16, start_s=2)
    scene.add_signal(make_carrier(tone_s), -700, 6, start_s=tone_start_s)
    records = scan_scene(scene, WidthRuntime(expected[-1]))
    assert sorted(record.protocol for record in records) == expected


def add_fading(baseband, period_s):
    return baseband * (1 + 0.3 * np.sin(2 * np.pi * np.arange(len(baseband)) / 8000 / period_s))


def test_fading_neighbours_give_separate_records():
    scene = Scene(7, 16_000).add_signal(add_fading(make_fsk(50, 170, 7), 11), 1000, 25)
    scene.add_signal(add_fading(make_fsk(100, 170, 7, seed=1), 12), 1700, 25)
    assert_centres(scan_scene(scene), [1000, 1700])


def test_burst_beside_morse_gives_separate_record():
    # The Morse is on the grid of the burst's tones.
    scene = Scene(6, 32_000).add_signal(make_cw(6), 4375, 14)
    scene.add_signal(make_fsk(125, 250, 4, 8), 3000, 24, start_s=1.4)
    burst, cw = scan_scene(scene)
    assert_centres([burst, cw], [3000, 4375], tolerance_hz=20)
    assert (burst.start_s, cw.start_s) == pytest.approx((1.4, 0), abs=0.2)


@pytest.mark.parametrize("first_s", [9, 2.5], ids=["simultaneous", "consecutive"])
def test_touching_modems_give_separate_records(first_s):
    scene = Scene(9, 32_000).add_signal(make_band_noise(2700, first_s), 2000, 10)
    scene.add_signal(make_band_noise(2700, 5, seed=2), 4780, 14, start_s=3.7)
    records = scan_scene(scene)
    assert_centres(records, [2000, 4780], tolerance_hz=150)
    assert [record.start_s for record in records] == pytest.approx([0, 3.7], abs=0.2)


@pytest.mark.parametrize("pause_s", [0, 2])
@pytest.mark.parametrize("protocols", [("cw", "link11"), ("link11", "cw")])
def test_different_signal_in_same_band_gives_separate_record(protocols, pause_s):
    basebands = {"cw": make_cw(5), "link11": make_band_noise(800, 5)}
    scene = Scene(11 + pause_s).add_signal(basebands[protocols[0]], 1000, 10, start_s=0.5)
    scene.add_signal(basebands[protocols[1]], 1000, 16, start_s=5.5 + pause_s)
    first, second = sorted(scan_scene(scene, WidthRuntime()), key=lambda record: record.start_s)
    assert (first.protocol, second.protocol) == protocols
    assert (first.end_s, second.start_s) == pytest.approx((5.5, 5.5 + pause_s), abs=0.4)
    assert (first.snr_db, second.snr_db) == pytest.approx((10, 16), abs=1)


def test_narrow_neighbour_neither_ends_modem_nor_loses_snr():
    scene = Scene(9, 32_000).add_signal(make_band_noise(2400, 9), 0, 13)
    scene.add_signal(make_psk(31.25, 4), 1400, 20, start_s=5)
    modem, psk = scan_scene(scene, WidthRuntime())
    assert (modem.start_s, modem.end_s, psk.start_s) == pytest.approx((0, 9, 5), abs=0.2)
    assert (modem.snr_db, psk.snr_db) == pytest.approx((13, 20), abs=1)


def test_same_signal_after_pause_continues_record():
    scene = Scene(11).add_signal(make_cw(4), 1000, 10).add_signal(make_cw(4, seed=1), 1000, 16, 6)
    assert len(scan_scene(scene, WidthRuntime())) == 1


def test_weak_morse_snr_is_that_with_key_down():
    scene = Scene(20).add_signal(make_cw(20), -2000, -12).add_signal(make_cw(20, 0.08), 1000, -9)
    snrs_db = [record.snr_db for record in scan_scene(scene, WidthRuntime())]
    assert snrs_db == pytest.approx([-12, -9], abs=1.2)


@pytest.mark.parametrize(
    ("protocol", "width_hz"), [("ale2g", 1875), ("stanag4285", 2400), ("ft8", 50), ("navtex", 270)]
)
def test_protocol_width_comes_from_definition(protocol, width_hz):
    assert get_width_range_hz(protocol) == pytest.approx((width_hz, width_hz), rel=0.05)


def test_weak_signals_are_detected():
    scene = Scene(30, 32_000)
    scene.add_signal(make_psk(31.25, 30), -12_000, -14).add_signal(make_cw(30), -8000, -12)
    scene.add_signal(make_fsk(45.45, 170, 30), -4000, -10)
    scene.add_signal(make_fsk(125, 250, 30, 8), 4000, -8)
    scene.add_signal(make_fsk(6.25, 6.25, 12.6, 8), 12_000, -17, start_s=5)
    assert_centres(scan_scene(scene), [-12_000, -8000, -4000, 4000, 12_000], tolerance_hz=50)


def test_passband_gives_record_per_transmission(field):
    scene = Scene(30, iq=False).add_signal(make_fsk(125, 250, 3, 8), 1625, 10, start_s=10)
    scene.add_signal(make_cw(6), 800, 10, start_s=22)
    cw, ale = scan_scene(filter_scene(scene, compute_passband_gain), field)
    assert_centres([cw, ale], [800, 1625])
    assert (cw.start_s, ale.start_s, ale.end_s) == pytest.approx((22, 10, 13), abs=0.2)
    assert (cw.snr_db, ale.snr_db) == pytest.approx((10, 10), abs=1)


@pytest.fixture(scope="module")
def scene():
    scene = Scene(14).add_signal(make_fsk(45.45, 170, 4), 1000, 10, start_s=3.1)
    return scene.add_signal(make_psk(31.25, 14), -2000, 5)


@pytest.mark.parametrize(("size", "is_live"), [(97, True), (2560, False), (10**6, True)])
def test_records_do_not_depend_on_block_size(scene, size, is_live):
    events = create_scanner(scene).process_blocks(split_blocks(scene.samples, size), is_live)
    assert list_records(events) == scan_scene(scene)


@pytest.mark.parametrize("start_s", [1.0, 1.3, 1.6, 1.9, 2.2, 2.5])
def test_start_event_comes_within_two_seconds(start_s):
    scene = Scene(start_s + 2.5).add_signal(make_fsk(45.45, 170, 2.5), 1000, 10, start_s)
    scanner = create_scanner(scene)
    events = scanner.process_blocks(split_blocks(scene.samples, 80))
    start = next(event for event in events if isinstance(event, SignalStart))
    # `counts` is one step behind the event.
    assert scanner.counts.end_s + 0.32 < start_s + 2
    assert start.record.start_s == pytest.approx(start_s, abs=0.1)


def test_events_of_signal_are_ordered_and_samples_are_contiguous(scene):
    scanner = create_scanner(scene, row_s=0.16, has_updates=True, has_samples=True)
    events = list(scanner.process_blocks(split_blocks(scene.samples)))
    first_end = next(event for event in events if isinstance(event, SignalEnd))
    signal_events = [
        event
        for event in events
        if isinstance(event, SignalEvent | SignalSamples) and event.signal_id == first_end.signal_id
    ]
    assert isinstance(signal_events[0], SignalStart) and signal_events[-1] is first_end
    parts = [event.baseband for event in signal_events if isinstance(event, SignalSamples)]
    assert parts[0].start_s == pytest.approx(1.1, abs=0.1) and parts[-1].end_s > 7.1
    assert [part.start_s for part in parts[1:]] == pytest.approx([p.end_s for p in parts[:-1]])

    row = next(event for event in events if isinstance(event, SpectrumRow))
    assert row.low_hz + row.bin_hz * row.density.argmax() == pytest.approx(-2000, abs=20)
    assert (scanner.counts.active_count, scanner.counts.record_count) == (0, 2)


def test_gap_ends_every_signal(scene):
    blocks = [Block(scene.samples[:16_000], 0), Block(scene.samples[80_000:], 80_000)]
    events = list(create_scanner(scene).process_blocks(blocks))
    assert [event for event in events if isinstance(event, Gap)] == [Gap(2, 10)]
    assert sorted((r.start_s, r.end_s) for r in list_records(events)) == [(0, 2), (10, 14)]


def test_lagging_scanner_detects_and_counts_thinning(scene):
    scanner = create_scanner(scene, is_lagging=lambda: True)
    assert_centres(list_records(scanner.process_blocks(split_blocks(scene.samples))), [-2000, 1000])
    assert scanner.counts.classified_count == 2 and scanner.counts.thinned_count > 0


def test_memory_is_constant_for_long_signal():
    scene = Scene(8, 2000).add_signal(make_carrier(2), 500, 10, rate_hz=2000)
    blocks = (Block(scene.samples, index * len(scene.samples)) for index in range(30))
    block_counts = {}
    for event in create_scanner(scene).process_blocks(blocks):
        if (time_s := round(getattr(event, "end_s", 0), 2)) in (102.4, 225.28):
            gc.collect()
            block_counts[time_s] = sys.getallocatedblocks()
    # An object for each of the 384 steps would exceed this.
    assert block_counts[225.28] - block_counts[102.4] < 150


def test_gap_releases_history_without_garbage_collection(monkeypatch):
    histories = []

    def create_history(*arguments):
        history = SpectrumHistory(*arguments)
        histories.append(weakref.ref(history))
        return history

    monkeypatch.setattr("hfjax.wideband.scanner.SpectrumHistory", create_history)
    scene = filter_scene(Scene(3, iq=False).add_signal(make_cw(3), 800, 10), compute_passband_gain)
    blocks = [Block(scene.samples, index * 100_000) for index in range(3)]
    gc.disable()
    try:
        list(create_scanner(scene).process_blocks(blocks))
        assert [history() for history in histories[:2]] == [None, None]
    finally:
        gc.enable()
