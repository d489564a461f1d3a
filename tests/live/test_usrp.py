"""The capture loop against the simulated B210."""

import sys
import time
from datetime import UTC, datetime

import numpy as np
import pytest
import sigmf
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hfjax
from hfjax.live import capture_thread
from hfjax.live.drivers import usrp
from hfjax.live.drivers.simulated_uhd import Fault, MultiUSRP, SimulatedUhd, Station, TuneRequest
from hfjax.live.latency import measure_loop_latency
from hfjax.live.listener import Listener
from hfjax.recordings.reader import open_recording

DIAL_HZ, RF_HZ = 7.102e6, 132.102e6
KINDS = "overflow", "late-overflow", "sequence", "skip", "stall"


def create_radio(stations=(), faults=(), scene_s=2, **options):
    return SimulatedUhd(stations, faults, scene_s=scene_s, speed=None, **options)


def open_listener(simulator, runtime, **options):
    options = {"freq_hz": DIAL_HZ, "upconverter_hz": 125e6, "seconds": 2} | options
    return hfjax.listen("uhd", runtime, driver=simulator, **options)


def generate_tone(audio_hz, amplitude=0.01):
    return amplitude * np.sin(2 * np.pi * audio_hz * np.arange(16000) / 8000)


@pytest.mark.parametrize(
    ("options", "rate_hz"),
    [({}, 250e3), ({"rate_hz": 48e3}, 96e3), ({"rate_hz": 1e6, "offset_hz": -200e3}, 1e6)],
)
def test_listen_usrp_rejects_neighbours_60_db_stronger(
    options, rate_hz, runtime, two_tone_audio, assert_expected_segments
):
    neighbours = [
        Station(generate_tone(1000, 10), 8000, RF_HZ + hz) for hz in (-3e3, 3e3, 8e3, -16e3)
    ]
    device = create_radio([Station(two_tone_audio, 8000, RF_HZ), *neighbours])
    listener = open_listener(device, runtime, **options)
    segments = list(listener)
    assert_expected_segments(segments)
    (opened,) = device.opened
    assert listener.source.sampling.rate_hz == rate_hz
    assert ("cannot run at 48,000" in listener.source.description) == (rate_hz == 96e3)
    assert abs(opened.lo_hz - RF_HZ) > rate_hz / 2 and opened.gain_db >= 38
    assert [streamer.is_streaming for streamer in opened.streamers] == [False]
    assert {segment.freq_hz for segment in segments} == {DIAL_HZ}
    times = [datetime.fromisoformat(segment.utc) for segment in segments]
    assert abs((datetime.now(UTC) - times[0]).total_seconds()) < 600
    assert (times[2] - times[0]).total_seconds() == pytest.approx(segments[2].start_s, abs=0.002)


def test_listener_level_measures_channel(runtime):
    listener = open_listener(
        create_radio([Station(generate_tone(1000, 0.01 * 2**0.5), 8000, RF_HZ)]), runtime
    )
    list(listener)
    assert listener.status.level_db == pytest.approx(-40, abs=0.1)


@pytest.mark.parametrize("origin", ["synthetic", "real"])
def test_listen_usrp_classifies_2g_ale_with_shipped_model(origin, request):
    if origin == "real":
        path = request.getfixturevalue("recordings") / "ale2g" / "ale-28.wav"
        audio, rate_hz = soundfile.read(path, 22050, 22050)
    else:
        audio, rate_hz = hfjax.transmission("ale2g", seconds=2), 8000
    segments = open_listener(create_radio([Station(0.01 * audio, rate_hz, RF_HZ)]), "blind")
    assert (
        sum(segment.end_s - segment.start_s for segment in segments if segment.protocol == "ale2g")
        > 1.8
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.sampled_from(KINDS), st.integers(1, 4000), st.integers(1, 4000)), max_size=6
    )
)
def test_listener_accounts_for_every_lost_sample(runtime, plan):
    faults, position = [], 0
    for kind, received, lost in plan:
        faults.append(Fault(kind, position + received, lost))
        position += received + lost
    listener = open_listener(
        create_radio(faults=faults, scene_s=0.1), runtime, rate_hz=100e3, seconds=0.6
    )
    gaps = []
    listener.on_gap = lambda *ends: gaps.append(tuple(round(100e3 * end) for end in ends))
    covered_s = sum(segment.end_s - segment.start_s for segment in listener)
    counts, kinds = listener.status.counts, [fault.kind for fault in faults]
    assert gaps == [(fault.index, fault.index + fault.lost) for fault in faults]
    assert (counts.lost, counts.dropped) == (sum(fault.lost for fault in faults), 0)
    assert counts.heard + counts.lost == 60000 and round(covered_s * 100e3) == counts.heard
    assert counts.overflows == kinds.count("overflow") + kinds.count("late-overflow")
    assert counts.out_of_sequence == kinds.count("sequence")
    assert (counts.timeouts, counts.gaps) == (2 * kinds.count("stall"), len(faults))


@pytest.mark.parametrize("kind", KINDS)
def test_listener_window_never_spans_gap(kind, runtime):
    # The tone changes inside the gap, so only a window that spans it could hold both.
    audio = np.r_[generate_tone(1000)[:8000], generate_tone(2000)[8000:]]
    device = create_radio([Station(audio, 8000, RF_HZ)], [Fault(kind, 240_001, 20_000)])
    segments = list(open_listener(device, runtime, seconds=1.9))
    assert [(segment.protocol, segment.start_s, segment.end_s) for segment in segments] == [
        ("low", 0, 0.960004),
        ("high", 1.040004, 1.9),
    ]
    spectra = np.abs(np.fft.rfft([*runtime.windows][1:]))[:, [100, 200]]
    assert (spectra.min(1) < 0.02 * spectra.max(1)).all()


def test_listener_drops_and_counts_oldest_for_slow_consumer(runtime):
    device = create_radio(scene_s=0.1)
    source = usrp.open_usrp(freq_hz=RF_HZ, driver=device)
    listener = Listener(source, runtime, seconds=3, buffer_s=0.5)
    (streamer,) = device.opened[0].streamers

    def block_consumer(*_):
        while streamer.is_streaming:
            time.sleep(0.001)

    listener.on_decision = listener.on_gap = block_consumer
    segments, counts = list(listener), listener.status.counts
    assert counts.dropped >= 250e3 and not counts.lost
    # On a busy machine the dropped samples may be the first ones, which leaves no gap.
    assert counts.gaps or segments[0].start_s == pytest.approx(counts.dropped / 250e3)
    assert counts.heard + counts.dropped == 750e3 and segments[-1].end_s == 3


@pytest.mark.parametrize(
    ("kind", "cause"), [("unplug", "is disconnected"), ("hang", "sent nothing")]
)
def test_listener_keeps_segments_and_capture_after_disconnect(
    kind, cause, runtime, monkeypatch, tmp_path
):
    monkeypatch.setattr(capture_thread, "RECEIVE_TIMEOUT_S", 1 if kind == "hang" else 60)
    device = create_radio([Station(generate_tone(1000), 8000, RF_HZ)], [Fault(kind, 125_000)])
    listener, segments = open_listener(device, runtime, record=tmp_path / "a.sigmf-meta"), []
    with pytest.raises(hfjax.UserError, match=cause):
        segments.extend(listener)
    assert [(segment.protocol, segment.end_s) for segment in segments] == [("low", 0.5)]
    assert listener.status.counts.disconnects == 1
    assert len(sigmf.fromfile(tmp_path / "a.sigmf-meta")) == 125_000


def test_listener_exit_stops_stream(runtime, two_tone_audio):
    device = create_radio([Station(two_tone_audio, 8000, RF_HZ)])
    with open_listener(device, runtime, seconds=None) as listener:
        next(iter(listener))
    assert not device.opened[0].streamers[0].is_streaming


def test_recorder_stores_label_tags_and_gaps(runtime, two_tone_audio, tmp_path):
    device = create_radio(
        [Station(two_tone_audio, 8000, RF_HZ)], [Fault("overflow", 180_000, 5000)]
    )
    options = {"record": tmp_path / "a.sigmf-meta", "label": "ale2g", "tags": {"distance_m": 5}}
    live = list(open_listener(device, runtime, offset_hz=30e3, **options))
    (saved := sigmf.fromfile(options["record"])).validate()
    scene = device.opened[0].render_scene()
    np.testing.assert_array_equal(saved.read_samples(), np.r_[scene[:180_000], scene[185_000:]])
    assert [(c["core:global_index"], c["core:frequency"]) for c in saved.get_captures()] == [
        (0, DIAL_HZ - 30e3),
        (185_000, DIAL_HZ - 30e3),
    ]
    recording = open_recording(options["record"])
    assert recording.tags == {"distance_m": "5"}
    assert [(annotation.label, annotation.end_s) for annotation in recording.annotations] == [
        ("ale2g", 0.72),
        ("ale2g", 1.98),
    ]
    replayed = hfjax.classify(options["record"], runtime)
    assert [(a.protocol, a.confidence) for a in replayed] == [
        (b.protocol, b.confidence) for b in live
    ]
    with pytest.raises(hfjax.UserError, match="already exists"):
        open_listener(device, runtime, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"upconverter_hz": 0}, "from 50 to 6000 MHz.*needs an upconverter"),
        ({"freq_hz": 40e6, "upconverter_hz": 0, "args": "serial=1"}, "not to 40 MHz"),
        ({"upconverter_hz": 125}, "in Hz"),
        ({"freq_hz": 7e9}, "not to 7125 MHz"),
        ({"freq_hz": None}, "needs `freq_hz`"),
        ({"freq_hz": float("nan")}, "finite"),
        ({"rate_hz": 80e6}, "exceeds"),
        ({"gain_db": 80}, "0 to 76"),
        ({"gain_db": 0, "agc": True}, "ignores `gain_db`"),
        ({"antenna": "RX1"}, "TX/RX, RX2"),
        ({"offset_hz": 200e3}, "outside"),
        ({"format": "cu8"}, "`format` does not apply"),
        ({"label": "ale2g"}, "pass `record`"),
    ],
)
def test_listen_usrp_rejects_invalid_arguments(options, cause, runtime):
    with pytest.raises(hfjax.UserError, match=cause):
        open_listener(create_radio(scene_s=0.01), runtime, **options)


def test_open_usrp_applies_settings_and_allows_direct_sampling(runtime):
    device = create_radio(board="N200r4", scene_s=0.01)
    open_listener(device, runtime, upconverter_hz=0, args="type=usrp2", antenna="TX/RX", gain_db=0)
    device.board = "B210"
    open_listener(device, runtime, agc=True)
    first, second = device.opened
    assert (first.freq_hz, first.antenna, first.gain_db, second.agc) == (DIAL_HZ, "TX/RX", 0, True)


def test_open_usrp_rejects_unlocked_oscillator(runtime, monkeypatch):
    monkeypatch.setattr(usrp, "LOCK_TIMEOUT_S", 0.02)
    with pytest.raises(hfjax.UserError, match="did not lock"):
        open_listener(create_radio(locks=False), runtime)


def test_open_usrp_without_uhd_gives_install_steps(runtime, monkeypatch):
    monkeypatch.setitem(sys.modules, "uhd", None)
    with pytest.raises(hfjax.UserError, match=r"conda env create -f environment\.yml"):
        open_listener(None, runtime)


def test_simulator_clips_tuning_as_driver_does():
    device = create_radio().usrp.MultiUSRP("")
    for requested_hz, actual_hz, tuned_hz in (4e3, 64e3, 33.616e6), (250e3, 250e3, 34e6):
        device.set_rx_rate(requested_hz, 0)
        device.set_rx_freq(TuneRequest(4e6), 0)
        assert (device.get_rx_rate(0), device.get_rx_freq(0)) == (actual_hz, tuned_hz)


def test_measure_loop_latency_times_decisions(runtime):
    result = measure_loop_latency(runtime, 0.4)
    assert (result.window_s, result.block_s, result.rate_hz) == (0.1, 0.01, 250e3)
    assert 1 <= len(result.latencies_s) <= 16 and (result.latencies_s > 0).all()
    assert result.counts.heard + result.counts.lost >= 100e3


@pytest.mark.parametrize("rate_hz", [64e3, 250e3, 2e6, 20e6, 56e6])
@pytest.mark.parametrize("freq_hz", [50.01e6, 60e6, RF_HZ, 5999.99e6])
def test_open_usrp_narrows_bandwidth_within_tuning_range(freq_hz, rate_hz):
    simulator = create_radio(scene_s=1e-4)
    usrp.open_usrp(freq_hz=freq_hz, rate_hz=rate_hz, driver=simulator)
    (device,) = simulator.opened
    lo_distance_hz = abs(device.lo_hz - freq_hz)
    assert device.freq_hz == freq_hz and lo_distance_hz == min(rate_hz, device.clock_hz / 4)
    assert min(2 * lo_distance_hz + rate_hz, 56e6) <= device.bandwidth_hz <= 4 * rate_hz


def test_open_usrp_rejects_silent_mistuning(monkeypatch):
    monkeypatch.setattr(MultiUSRP, "get_rx_freq", lambda self, chan: RF_HZ + 200)
    with pytest.raises(hfjax.UserError, match=r"tuned to 132\.1022 MHz"):
        usrp.open_usrp(freq_hz=RF_HZ, driver=create_radio())
