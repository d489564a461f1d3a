"""The capture loop on a pipe and on a stub sound card, and the command around it."""

import functools
import io
import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
import sigmf

import hfjax
from hfjax.cli import live
from hfjax.live import clock
from hfjax.live.drivers.pipe import open_pipe
from hfjax.live.drivers.simulated_uhd import Fault, SimulatedUhd
from hfjax.live.listener import Listener
from hfjax.live.recorder import SigmfRecorder
from hfjax.recordings import pcm
from hfjax.recordings.reader import open_recording


class ShortReadStream(io.RawIOBase):
    """Reads end in the middle of samples."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, count):
        return self._data.read(min(count, 333))


def test_listen_pipe_drops_nothing_and_matches_classify(
    runtime, two_tone_audio, assert_expected_segments
):
    source = open_pipe(ShortReadStream(two_tone_audio.tobytes()), format="f32", rate_hz=8000)
    listener = Listener(source, runtime, buffer_s=0.02)
    listener.on_decision = lambda _: time.sleep(0.001)
    segments = list(listener)
    assert_expected_segments(segments)
    assert (listener.status.counts.heard, listener.status.counts.dropped) == (16000, 0)
    for live_segment, file_segment in zip(
        segments, hfjax.classify(two_tone_audio, runtime, rate_hz=8000), strict=True
    ):
        assert replace(live_segment, utc=None) == replace(file_segment, file="-")


def test_listen_pipe_with_empty_or_invalid_input(runtime):
    assert not list(hfjax.listen(io.BytesIO(), runtime, format="cu8", rate_hz=1e6))
    with pytest.raises(hfjax.UserError, match=r"`format` .* and `rate_hz`"):
        hfjax.listen(io.BytesIO(), runtime, format="cu8")
    with pytest.raises(hfjax.UserError, match="not finite"):
        list(hfjax.listen(io.BytesIO(b"\xff" * 80), runtime, format="cf32", rate_hz=8000))


def create_stub_driver(frames, overflow_index=None):
    """A stub of sounddevice, which disconnects where `frames` end."""

    class PortAudioError(Exception): ...

    def query_devices(device, kind):
        if device not in (None, 3):
            raise ValueError(f"No input device matching {device!r}")
        return {"name": "Codec", "default_samplerate": 8000.0}

    @contextmanager
    def open_stream(samplerate, device, channels, dtype):
        starts = iter(range(0, len(frames), 80))

        def read(count):
            if (start := next(starts, None)) is None:
                raise PortAudioError("Device unavailable")
            return frames[start : start + count, :channels].astype(dtype), start == overflow_index

        yield SimpleNamespace(read=read)

    return SimpleNamespace(
        PortAudioError=PortAudioError,
        query_devices=query_devices,
        check_input_settings=lambda **_: None,
        InputStream=open_stream,
    )


def test_listen_sound_card(runtime, two_tone_audio, assert_expected_segments):
    card = create_stub_driver(np.c_[two_tone_audio[::-1], two_tone_audio])
    options = {"device": "3", "audio_channel": 2, "seconds": 2}
    assert_expected_segments(list(hfjax.listen("audio", runtime, driver=card, **options)))
    with pytest.raises(hfjax.UserError, match="python -m sounddevice"):
        hfjax.listen("audio", runtime, driver=card, device="missing")


def test_listen_sound_card_counts_overflow_and_disconnect(runtime, two_tone_audio):
    listener = hfjax.listen(
        "audio", runtime, driver=create_stub_driver(two_tone_audio[:, None], 8000)
    )
    with pytest.raises(hfjax.UserError, match="check its cable"):
        list(listener)
    counts = listener.status.counts
    assert (counts.heard, counts.overflows, counts.gaps, counts.disconnects) == (15920, 1, 1, 1)


def test_live_view_prints_gaps_to_stderr_only(runtime, capsys):
    device = SimulatedUhd(faults=[Fault("overflow", 50_000, 25_000)], speed=None)
    live.run_live_view(
        hfjax.listen("uhd", runtime, freq_hz=1e8, seconds=1, driver=device), as_json=True
    )
    out, err = capsys.readouterr()
    assert [json.loads(line)["start_s"] for line in out.splitlines()] == [0, 0.3]
    assert "gap from 0:00.20 to 0:00.30" in err
    assert "Heard 0:00.90; gaps: 1, samples lost at the device: 25,000, overflows: 1" in err


@pytest.fixture
def set_sighup_handler():
    previous_handler = signal.getsignal(signal.SIGHUP)
    yield functools.partial(signal.signal, signal.SIGHUP)
    signal.signal(signal.SIGHUP, previous_handler)


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGHUP, signal.SIGKILL], ids=str)
def test_listen_command_leaves_readable_capture(
    ending, two_tone_audio, set_sighup_handler, tmp_path
):
    set_sighup_handler(signal.SIG_DFL)  # The command would inherit nohup's.
    hfjax.serve("blind")
    line = "-X importtime -m hfjax listen --source - --format f32 --rate 8000 --json --model blind"
    line += " --freq 7e6 --record a.sigmf-meta --label tones --tag site=indoor"
    data, meta = tmp_path / "a.sigmf-data", tmp_path / "a.sigmf-meta"
    with (
        (tmp_path / "err").open("w") as err,
        subprocess.Popen(
            [sys.executable, *line.split()],
            cwd=tmp_path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=err,
        ) as process,
    ):
        process.stdin.write(two_tone_audio.tobytes())
        process.stdin.flush()
        while process.poll() is None and not (data.exists() and data.stat().st_size == 64000):
            time.sleep(0.01)
        process.send_signal(ending) if ending else process.stdin.close()
        records = [json.loads(line) for line in process.stdout]
        process.wait()
    np.testing.assert_array_equal(sigmf.fromfile(meta).read_samples(), two_tone_audio)
    recording = open_recording(meta)
    assert (recording.annotations[0].label, recording.tags) == ("tones", {"site": "indoor"})
    if ending != signal.SIGKILL:
        assert process.returncode == 0
        assert (records[-1]["end_s"], records[-1]["freq_hz"]) == (2, 7e6)
        lines = (tmp_path / "err").read_text().splitlines()
        assert "Heard 0:02.00; no drops" in lines
        assert not {line.split("|")[-1].strip() for line in lines} & {"jax", "scipy", "matplotlib"}


def test_live_view_leaves_ignored_sighup_ignored(runtime, two_tone_audio, set_sighup_handler):
    """As under nohup."""
    listener = hfjax.listen(io.BytesIO(two_tone_audio), runtime, format="f32", rate_hz=8000)
    handlers = set()
    listener.on_decision = lambda _: handlers.add(signal.getsignal(signal.SIGHUP))
    set_sighup_handler(signal.SIG_IGN)
    live.run_live_view(listener, as_json=True)
    assert handlers == {signal.SIG_IGN}


def test_running_capture_is_locked_against_other_writers(runtime, two_tone_audio, tmp_path):
    path = tmp_path / "a.sigmf-meta"
    options = {"format": "f32", "rate_hz": 8000, "record": path, "overwrite": True}
    stream = ShortReadStream(two_tone_audio.tobytes())
    with hfjax.listen(stream, runtime, **options) as listener:
        next(iter(listener))
        with pytest.raises(hfjax.UserError, match="another hfjax job"):
            hfjax.listen(io.BytesIO(bytes(80)), runtime, **options)
        with pytest.raises(hfjax.UserError, match="another hfjax job"):
            hfjax.classify(two_tone_audio, runtime, rate_hz=8000, sigmf=path, overwrite=True)
        list(listener)
    np.testing.assert_array_equal(sigmf.fromfile(path).read_samples(), two_tone_audio)


def test_capture_can_overwrite_its_input(runtime, two_tone_audio, monkeypatch, tmp_path):
    monkeypatch.setattr(pcm, "CHUNK_BYTES", 400)
    two_tone_audio.tofile(path := tmp_path / "a.sigmf-data")
    with path.open("rb", buffering=0) as stream:
        source = open_pipe(stream, format="f32", rate_hz=8000)
        recorder = SigmfRecorder(path, None, {}, overwrite=True)
        list(Listener(source, runtime, recorder=recorder, buffer_s=0.02))
    np.testing.assert_array_equal(sigmf.fromfile(path).read_samples(), two_tone_audio)


class ScheduledStream(io.RawIOBase):
    """Delivers equal parts of `audio`, and sets a stub clock to each part's arrival time."""

    def __init__(self, audio, arrival_times_s):
        self.time_s = 0.0
        self._parts = zip(arrival_times_s, np.split(audio, len(arrival_times_s)), strict=True)
        self._pending = b""

    def read(self, count):
        if not self._pending:
            self.time_s, part = next(self._parts, (self.time_s, np.empty(0)))
            self._pending = part.tobytes()
        data, self._pending = self._pending[:count], self._pending[count:]
        return data


TIMES_S = np.arange(1, 41) / 10


@pytest.mark.parametrize(
    ("arrival_times_s", "expected_utc_s", "expected_gap_count"),
    [
        (TIMES_S, 3, 0),
        (TIMES_S + 10 * (TIMES_S > 3), 13, 1),
        (TIMES_S + 0.6 * np.searchsorted([1, 2], TIMES_S), 4.2, 0),
        (np.where((TIMES_S > 1) & (TIMES_S < 2.5), 2.5, TIMES_S), 3, 1),
        (np.full(40, 0.1), 3, 0),
        (np.array([2.0, 4.0]), 3, 0),
    ],
    ids=["steady", "pause", "short pauses", "stall", "file", "large blocks"],
)
def test_listen_pipe_utc_follows_pauses(
    arrival_times_s, expected_utc_s, expected_gap_count, runtime, monkeypatch, tmp_path
):
    frequencies_hz = np.repeat([1000, 2000], [24000, 8000])
    audio = np.sin(2 * np.pi * frequencies_hz * np.arange(32000) / 8000).astype(np.float32)
    stream = ScheduledStream(audio, arrival_times_s)
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: 1e9 + stream.time_s))
    path = tmp_path / "a.sigmf-meta"
    listener = hfjax.listen(stream, runtime, format="f32", rate_hz=8000, record=path)
    segments = list(listener)
    high = next(segment for segment in segments if segment.protocol == "high")
    utc_s = datetime.fromisoformat(high.utc).timestamp() - 1e9
    assert (high.start_s, utc_s) == pytest.approx((3, expected_utc_s), abs=0.06)
    assert listener.status.counts.gaps == expected_gap_count
    # The capture has a gap only where time was really lost.
    runs = open_recording(path).read_segments(runtime.card.sampling)
    assert [run.start_s for run in runs] == ([0, 3] if expected_utc_s == 13 else [0])
