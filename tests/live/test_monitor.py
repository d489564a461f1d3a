"""`listen(scan=True)`, from a pipe and a simulated radio to events, the log and clips."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sigmf

import hfjax
from hfjax.cli.monitor_view import run_monitor_view
from hfjax.core.types import Sampling
from hfjax.inference.model_card import ModelCard
from hfjax.live import broadcast, capture_thread, event_latency
from hfjax.live import monitor as monitor_module
from hfjax.live.buffer import Buffer
from hfjax.live.capture_thread import CaptureThread
from hfjax.live.drivers.simulated_uhd import Fault, SimulatedUhd, Station
from hfjax.live.drivers.usrp import open_usrp
from hfjax.live.log_reader import LogReader
from hfjax.live.monitor import Monitor
from hfjax.live.signal_router import SignalRouter
from hfjax.live.source import Counts, Source
from hfjax.recordings.blocks import Block
from hfjax.recordings.reader import open_recording
from hfjax.wideband import events as scan
from tests.live.builders import create_event, create_info, wait_until

RATE_HZ = 16000
PIPE = {"format": "cf32", "rate_hz": RATE_HZ, "freq_hz": 7e6}


class PeakRuntime:
    """Says "steady" if one frequency has most of a window's power, and otherwise "keyed"."""

    classes = "steady", "keyed", "noise"
    card = ModelCard(classes, classes, 8000, 8000.0, False, 0.0, False)

    def log_probabilities(self, windows):
        power = abs(np.fft.rfft(windows)) ** 2
        is_steady = np.sort(power)[:, -3:].sum(1) > 0.7 * power.sum(1)
        return np.log(np.where(is_steady[:, None], [0.98, 0.01, 0.01], [0.01, 0.98, 0.01]))


def create_fsk(time_s, centre_hz):
    bits = np.random.default_rng(1).choice([-1, 1], len(time_s))[(100 * time_s).astype(int)]
    return np.exp(2j * np.pi * np.cumsum(centre_hz + 170 * bits) * time_s[1])


@pytest.fixture(scope="module")
def band_bytes():
    """14 s with a tone at -3 kHz from 3 s to the end, and FSK at 2 kHz from 4 s to 7 s."""
    time_s = np.arange(14 * RATE_HZ) / RATE_HZ
    samples = np.random.default_rng(0).normal(0, 0.1, 2 * len(time_s)).view(complex)
    samples += 0.3 * np.exp(-2j * np.pi * 3000 * time_s) * (time_s >= 3)
    samples += 0.3 * create_fsk(time_s, 2000) * ((time_s >= 4) & (time_s < 7))
    return samples.astype(np.complex64).tobytes()


@pytest.fixture
def listen_to_band(band_bytes):
    return lambda **options: hfjax.listen(io.BytesIO(band_bytes), PeakRuntime(), **PIPE | options)


@pytest.fixture
def pipe():
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb", 0) as reader, open(write_descriptor, "wb") as writer:  # noqa: PTH123
        yield reader, writer


def test_scan_gives_records_with_frequency_and_time(listen_to_band):
    fsk, tone = listen_to_band(scan=True, offset_hz=500)
    assert (fsk.protocol, tone.protocol) == ("keyed", "steady")
    assert (fsk.freq_hz, tone.freq_hz) == pytest.approx((7_001_500, 6_996_500), abs=20)
    assert (fsk.start_s, fsk.end_s, tone.start_s) == pytest.approx((4, 7, 3), abs=0.2)
    elapsed = datetime.fromisoformat(fsk.utc) - datetime.fromisoformat(tone.utc)
    assert elapsed.total_seconds() == pytest.approx(fsk.start_s - tone.start_s, abs=0.002)


def test_only_filters_events_and_clips_but_not_log(listen_to_band, tmp_path):
    log, clips = tmp_path / "a.db", tmp_path / "clips"
    start, end = listen_to_band(events=True, only=" KEYED,", log=log, clips=clips)
    assert (start.kind, end.kind, start.signal_id) == ("start", "end", end.signal_id)
    assert start.record.end_s < 4 + 2
    logged = {item.record.protocol: item for item in LogReader(log).read_signals()}
    assert logged["keyed"].record == end.record and not logged["steady"].is_open
    (path,) = clips.glob("*.sigmf-meta")
    assert LogReader(log).find_clip(end.signal_id) == path
    clip = sigmf.fromfile(path)
    onset_s = (abs(clip.read_samples()) > 0.2).argmax() / clip.sample_rate
    assert onset_s == pytest.approx(2, abs=0.2) and clip.sample_rate < RATE_HZ / 2
    confirmed = hfjax.confirm(path)
    assert LogReader(log).find_clip(end.signal_id) == confirmed


def test_lower_sideband_audio_is_mirrored_back(tmp_path):
    time_s = np.arange(5 * 8000) / 8000
    audio = np.random.default_rng(0).normal(0, 0.1, len(time_s))
    audio += 0.3 * np.sin(2 * np.pi * 1002.5 * time_s) * (time_s > 2)
    stream = io.BytesIO(audio.astype(np.float32).tobytes())
    options = {"format": "f32", "rate_hz": 8000, "freq_hz": 7e6, "lsb": True, "clips": tmp_path}
    (record,) = hfjax.listen(stream, PeakRuntime(), **options)
    assert record.freq_hz == pytest.approx(7e6 - 1002.5, abs=1)
    clip = sigmf.fromfile(*tmp_path.glob("*.sigmf-meta"))
    peak_hz = np.fft.fftfreq(1 << 16, 1 / clip.sample_rate)[
        abs(np.fft.fft(clip.read_samples(), 1 << 16)).argmax()
    ]
    centre_hz = clip.get_captures()[0]["core:frequency"]
    assert centre_hz + peak_hz == pytest.approx(7e6 - 1002.5, abs=0.1) and abs(peak_hz) > 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "keyd"}, "did you mean 'keyed'"),
        ({"only": ["noise"]}, "none of the model's"),
        ({"only": ""}, "none of the model's"),
        ({"clip_quota_mb": 5}, "also pass `clips`"),
        ({"web_host": "127.0.0.1"}, "also pass `web`"),
        ({"clips": "unused", "clip_seconds": 0}, "`clip_seconds` must be above 0"),
    ],
)
def test_invalid_scan_options(listen_to_band, options, message):
    with pytest.raises(hfjax.UserError, match=message):
        listen_to_band(**options)


def test_renamed_signal_starts_when_selected_and_always_ends():
    emitted = []
    router = SignalRouter(create_info(), 5e4, lambda _: "", emitted.append, {"ale2g"}, None, None)
    for scan_id, kind, fields in [
        (1, scan.SignalStart, {"protocol": "unknown"}),
        (2, scan.SignalStart, {"protocol": "ale2g", "centre_hz": 1.1e5}),
        (3, scan.SignalStart, {"protocol": "ale2g", "centre_hz": 5e4, "bandwidth_hz": 12}),
        (1, scan.SignalUpdate, {"protocol": "ale2g"}),
        (1, scan.SignalEnd, {"protocol": "ale2g"}),
        (2, scan.SignalEnd, {"protocol": "rtty", "centre_hz": 1.1e5}),
        (3, scan.SignalEnd, {"protocol": "ale2g", "centre_hz": 5e4, "bandwidth_hz": 12}),
    ]:
        router.route_event(kind(scan_id, create_event("start", 0, **fields).record, 0.0))
    # The second is beyond the passband, and the third is the local oscillator.
    assert [(event.kind, event.signal_id, event.may_be_alias) for event in emitted] == [
        ("start", 2, True),
        ("start", 1, False),
        ("end", 1, False),
        ("end", 2, True),
    ]


@pytest.mark.parametrize(
    ("rate_hz", "spur_hz", "passband_hz"),
    [(250e3, 250e3, (-1e5, 1e5)), (16e6, 4e6, (-6.4e6, 6.4e6)), (56e6, 14e6, (-14e6, 22.4e6))],
)
def test_usrp_states_its_spur_and_passband(rate_hz, spur_hz, passband_hz):
    radio = SimulatedUhd(create_band=lambda _: None)
    source = open_usrp(freq_hz=1e9, rate_hz=rate_hz, driver=radio)
    assert source.spur_hz == spur_hz == radio.opened[0].lo_hz - 1e9
    assert source.passband_hz == pytest.approx(passband_hz)


def test_radio_faults_end_signals_and_are_logged(tmp_path):
    tone = Station(0.01 * np.sin(2 * np.pi * 1000 * np.arange(48000) / 8000), 8000, 132.13e6)
    faults = [Fault("overflow", 750_000, lost=1234), Fault("unplug", 1_500_000)]
    radio = SimulatedUhd([tone], faults, scene_s=6, speed=None)
    options = {"freq_hz": 7.1e6, "upconverter_hz": 125e6, "log": tmp_path / "a.db"}
    monitor = hfjax.listen("uhd", PeakRuntime(), driver=radio, **options)
    records, notices = [], []
    monitor.on_notice = notices.append
    with pytest.raises(hfjax.UserError, match="disconnected"):
        records.extend(monitor)
    assert [record.freq_hz for record in records] == pytest.approx([7.131e6] * 2, abs=3)
    assert records[0].end_s <= 3 <= records[1].start_s and "gap of 0.00494 s" in notices[0]
    (stream,) = LogReader(tmp_path / "a.db").read_streams()
    assert stream.status.state == "failed" and stream.info.is_simulated
    expected = {"lost": 1234, "gaps": 1, "overflows": 1, "disconnects": 1, "signals": 2}
    assert expected.items() <= stream.status.counts.items()


def test_lagging_scan_detects_and_counts_thinning(listen_to_band, monkeypatch):
    monkeypatch.setattr(CaptureThread, "is_lagging", lambda _: True)
    monitor, notices = listen_to_band(scan=True), []
    monitor.on_notice = notices.append
    assert [record.protocol for record in monitor] == ["keyed", "steady"]
    assert monitor.status.counts["thinned"] > 0
    assert len(notices) == 1 and "classifications skipped" in notices[0]


@pytest.mark.parametrize(
    ("is_pipe", "wait_s", "expected"),
    [(False, 0.1, False), (False, 1, True), (True, 1, False), (True, 4, True)],
)
def test_is_lagging_distinguishes_fast_pipe_from_slow_consumer(
    is_pipe, wait_s, expected, monkeypatch
):
    def read_blocks(*_):
        yield Block(np.zeros(4 * 8000, np.float32), 0, arrival_s=0.0)

    source = Source("-", "", Sampling(8000), read_blocks, supports_backpressure=is_pipe)
    capture = CaptureThread(source, Counts(), None, 8)
    next(capture.read_blocks())
    monkeypatch.setattr(capture_thread, "time", SimpleNamespace(perf_counter=lambda: wait_s))
    assert capture.is_lagging() == expected


@pytest.mark.parametrize(("drops_backlog", "first_index"), [(False, 20), (True, 100)])
def test_full_buffer_drops_oldest_blocks_or_backlog(drops_backlog, first_index):
    buffer = Buffer(100, False, counts := Counts(), drops_backlog)
    for index in range(0, 120, 10):
        buffer.put_block(Block(np.zeros(10), index))
    assert buffer.take_blocks(1000, 0)[0].index == first_index == counts.dropped


def test_silent_source_ends_open_signals(band_bytes, pipe, monkeypatch):
    monkeypatch.setattr(monitor_module, "RECEIVE_TIMEOUT_S", 0.3)
    reader, writer = pipe
    threading.Thread(target=writer.write, args=[band_bytes]).start()
    with hfjax.listen(reader, PeakRuntime(), only="steady", **PIPE) as monitor:
        assert next(iter(monitor)).end_s > 13
        assert monitor.status.state == "running"
    assert monitor.status.state == "stopped"


def test_slow_readers_lose_events_and_delay_nothing(band_bytes, monkeypatch):
    def read_blocks(*_):
        yield Block(np.frombuffer(band_bytes, np.complex64), 0)

    monkeypatch.setattr(monitor_module, "MAX_PENDING_EVENTS", 1)
    monkeypatch.setattr(broadcast, "MAX_EVENTS", 3)
    source = Source("test", "", Sampling(RATE_HZ, iq=True), read_blocks)
    monitor = Monitor(source, PeakRuntime(), has_events=True, has_viewers=True)
    with monitor, monitor.create_subscription() as subscription:
        first = next(iter(monitor))
        wait_until(lambda: monitor.status.state == "stopped")
        *rows, _, _, last = subscription.take_messages()
    assert monitor.status.counts["unread"] >= 2 and subscription.dropped_count > 0
    assert rows[-1].end_s == pytest.approx(14, abs=0.2)
    assert monitor.list_signals()[-1] == last and last.signal_id == first.signal_id
    tone = monitor.read_baseband(first.signal_id)
    assert len(tone.samples) == 10 * tone.rate_hz
    assert abs(tone.samples).mean() == pytest.approx(0.3, rel=0.1)


def test_simulated_source_is_marked_everywhere(tmp_path, monkeypatch, capsys):
    clips = [event_latency.create_fsk_clip(2, 340, 100)]
    monkeypatch.setattr("hfjax.workflows.simulated_band.load_clips", lambda: clips)
    monkeypatch.setattr("hfjax.workflows.listen.SimulatedUhd", partial(SimulatedUhd, speed=None))
    outputs = {"log": tmp_path / "a.db", "clips": tmp_path, "record": tmp_path / "a.sigmf-meta"}
    run_monitor_view(hfjax.listen("simulated", PeakRuntime(), seconds=3, **outputs), as_json=False)
    output, errors = capsys.readouterr()
    _, *rows = output.splitlines()
    assert rows and all("simulated" in row for row in rows) and errors.startswith("SIMULATED")
    logged = LogReader(tmp_path / "a.db").read_signals()
    assert [item.is_simulated for item in logged] == [True] * len(rows)
    tags = [open_recording(path).tags for path in tmp_path.glob("*.sigmf-meta")]
    assert tags == [{"simulated": "true"}] * (len(rows) + 1)


def test_event_latency_matches_events_to_transmissions(monkeypatch):
    """The clock counts the stream's seconds, so the machine's speed does not matter."""
    latest = SimpleNamespace(time_s=0.0, radio=None)

    class StreamTimedMonitor(Monitor):
        def iterate_events(self):
            for event in super().iterate_events():
                latest.time_s = event.record.end_s
                yield event

    def create_radio(**options):
        latest.radio = SimulatedUhd(speed=None, **options)
        return latest.radio

    def get_time_s():
        return latest.radio.opened[0].streamers[0].start_time_s + latest.time_s

    monkeypatch.setattr(event_latency, "Monitor", StreamTimedMonitor)
    monkeypatch.setattr(event_latency, "SimulatedUhd", create_radio)
    monkeypatch.setattr(event_latency, "time", SimpleNamespace(perf_counter=get_time_s))
    result = event_latency.measure_event_latency(PeakRuntime(), 6, 125e3)
    assert (len(result.latencies_s), result.missed_count) == (event_latency.SIGNAL_COUNT, 0)
    assert result.latencies_s.min() > 0.3 and result.latencies_s.max() < 2


def start_command(*arguments):
    command = [sys.executable, "-m", "hfjax", "listen", "--source", "-", "--format", "cf32"]
    command += ["--rate", str(RATE_HZ), "--freq", "7e6", "--json", *arguments]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, cwd=Path(hfjax.__file__).parents[1], **streams)


def test_log_survives_kill_and_sigterm_ends_open_signals(band_bytes, tmp_path):
    log = tmp_path / "a.db"

    def feed_until_logged(process, stream_count):
        process.stdin.write(band_bytes)
        process.stdin.flush()
        # The start event is flushed while the stream is still open.
        start = json.loads(process.stdout.readline())
        wait_until(lambda: LogReader(log).read_streams()[stream_count - 1].status.time_s > 13.4)
        return start

    with start_command("--events", "--log", log) as process, closing(process.stdin):
        start = feed_until_logged(process, 1)
        process.kill()
    assert (start["event"], round(start["freq_hz"], -2)) == ("start", 6_997_000)
    tone, fsk = LogReader(log).read_signals()
    assert tone.is_open and tone.record.end_s >= 14 - 1 and not fsk.is_open

    with start_command("--web", "0", "--events", "--log", log) as process:
        start = feed_until_logged(process, 2)
        process.send_signal(signal.SIGTERM)
        events = [json.loads(line) for line in process.stdout]
        errors = process.stderr.read().decode()
    assert process.returncode == 0 and "Open http://127.0.0.1:" in errors
    assert (events[-1]["event"], events[-1]["id"], start["id"]) == ("end", 3, 3)
    assert [item.is_open for item in LogReader(log).read_signals()] == [False] * 4
    assert [item.status.state for item in LogReader(log).read_streams()] == ["failed", "stopped"]
