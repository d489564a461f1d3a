import io
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import hfjax
from hfjax.live.events import SignalEvent
from hfjax.live.log_writer import LogWriter

RATE_HZ = 24000
RUN_WITHOUT_JAX = "import sys; sys.modules['jax'] = None; from hfjax.cli import main; main()"


def generate_tone(tone_hz, sample_count):
    return np.exp(2j * np.pi * tone_hz / RATE_HZ * np.arange(sample_count))


def read_pitch_hz(client, signal_id):
    audio, rate_hz = soundfile.read(
        io.BytesIO(client.request(f"/api/signals/{signal_id}/audio").body)
    )
    return np.abs(np.fft.rfft(audio)).argmax() * rate_hz / len(audio), len(audio) / rate_hz


def test_command_scans_recording_without_jax(tmp_path, create_client):
    samples = 0.01 * np.random.default_rng(0).normal(size=(7 * RATE_HZ, 2))
    samples[2 * RATE_HZ : 6 * RATE_HZ] += 0.1 * generate_tone(-5000, 4 * RATE_HZ)[:, None].view(
        float
    )
    soundfile.write(tmp_path / "band.wav", samples, RATE_HZ)
    arguments = [
        "view",
        tmp_path / "band.wav",
        "--iq",
        "--freq",
        "7e6",
        "--mirrored",
        "--port",
        "0",
    ]
    with subprocess.Popen(
        [sys.executable, "-c", RUN_WITHOUT_JAX, *arguments],
        cwd=Path(hfjax.__file__).parents[1],
        stdout=subprocess.PIPE,
        text=True,
        # A shell's background job ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            client = create_client(
                re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
            )
            status = client.wait_for_status(state="finished")
            [row] = client.get_json("signals")["rows"]
            details = client.get_json(f"signals/{row['signal_id']}")
            pitch_hz, duration_s = read_pitch_hz(client, row["signal_id"])
            tile = client.request("/api/tile?low_hz=-6e3&high_hz=0&span_s=7&width=60&height=100")
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert (status["name"], status["origin_hz"]) == ("band.wav", 7e6) and status["is_mirrored"]
    assert row["freq_hz"] == pytest.approx(7_005_000, abs=10) and details["definition"]
    assert pitch_hz == pytest.approx(800, abs=10) and duration_s == pytest.approx(4, abs=0.7)
    header = json.loads(tile.headers["X-Tile"])
    column = np.frombuffer(tile.body, np.uint8).reshape(-1, header["column_count"]).mean(0).argmax()
    assert header["low_hz"] + (column + 0.5) * header["column_hz"] == pytest.approx(-5000, abs=110)


def write_clip(path):
    generate_tone(3020, RATE_HZ).astype(np.complex64).tofile(path.with_suffix(".sigmf-data"))
    edges = {"core:freq_lower_edge": 7.003e6 - 100, "core:freq_upper_edge": 7.003e6 + 100}
    metadata = {
        "global": {
            "core:datatype": "cf32_le",
            "core:sample_rate": RATE_HZ,
            "core:version": "1.2.0",
        },
        "captures": [{"core:sample_start": 0, "core:frequency": 7e6}],
        "annotations": [
            {"core:sample_start": 0, "core:label": "rtty", "core:generator": "hfjax scan", **edges}
        ],
    }
    path.write_text(json.dumps(metadata))
    return path


def test_view_follows_log_while_it_is_written(
    tmp_path, monitor, create_client, create_record, monkeypatch
):
    monkeypatch.setattr("hfjax.web.log_session._BATCH_SIZE", 2)
    path, record = tmp_path / "night.db", create_record()
    writer = LogWriter(path)
    writer.start_stream(monitor.info)
    writer.set_status(monitor.status)
    for signal_id in 1, 2, 3:
        writer.add_event(SignalEvent("start", signal_id, record))

    with hfjax.view(path, port=0) as server:
        client = create_client(server.url)
        status = client.wait_for_status(state="running", signal_count=3, active_count=3)
        assert status["is_simulated"] and status["band_hz"] == [6e6, 8e6]

        with monkeypatch.context() as killed_job:
            killed_job.setattr("hfjax.web.log_session._STALE_S", 0)
            client.wait_for_status(state="stopped", active_count=0)

        writer.add_event(SignalEvent("end", 1, replace(record, protocol="navtex", end_s=9)))
        writer.set_clip(1, write_clip(tmp_path / "clip.sigmf-meta"))
        writer.add_event(SignalEvent("end", 2, record, is_retracted=True))
        writer.add_event(SignalEvent("end", 3, record))
        writer.set_status(replace(monitor.status, state="stopped"))
        writer.close()
        client.wait_for_status(state="stopped", signal_count=2, active_count=0, problems=[])
        assert read_pitch_hz(client, 1) == (820, 1)
        assert client.request("/api/signals/3/audio").status == 404
        occupancy = client.get_json("occupancy")
    assert occupancy["hours_s"] == [status["start_s"]] and occupancy["observed_s"] == [20]
    assert [(row["protocol"], row["airtime_s"]) for row in occupancy["rows"]] == [
        ("navtex", [8]),
        ("rtty", [4]),
    ]

    with pytest.raises(hfjax.UserError, match="is a log, and `rate_hz` applies to recordings"):
        hfjax.view(path, rate_hz=8000)


def test_view_of_missing_file_is_user_error(tmp_path):
    with pytest.raises(hfjax.UserError, match=r"missing\.wav"):
        hfjax.view(tmp_path / "missing.wav")


def test_live_page_and_its_log_play_same_signal(tmp_path, create_client):
    noise = np.random.default_rng(0).normal(0, 0.01, 16 * RATE_HZ).view(complex)
    tone = 0.1 * generate_tone(4000, 8 * RATE_HZ) * (np.arange(8 * RATE_HZ) > 3 * RATE_HZ)
    options = {"format": "cf32", "rate_hz": RATE_HZ, "freq_hz": 7e6, "events": True, "web": 0}
    options |= {"log": tmp_path / "night.db", "clips": tmp_path / "clips"}
    read_descriptor, write_descriptor = os.pipe()
    with (
        os.fdopen(read_descriptor, "rb", 0) as reader,
        hfjax.listen(reader, **options) as monitor,
        ThreadPoolExecutor(1) as executor,
        os.fdopen(write_descriptor, "wb") as writer,
    ):
        executor.submit(list, monitor)
        writer.write((noise + tone).astype(np.complex64).tobytes())
        client = create_client(monitor.url)
        client.wait_for_status(state="running", active_count=1)
        [row] = client.get_json("signals")["rows"]
        assert row["freq_hz"] == pytest.approx(7_004_000, abs=10)
        assert read_pitch_hz(client, row["signal_id"])[0] == pytest.approx(800, abs=10)
        tile = client.request("/api/tile?low_hz=0&high_hz=8e3&span_s=8&width=60&height=100")
        assert tile.status == 200

    with hfjax.view(tmp_path / "night.db", port=0) as server:
        client = create_client(server.url)
        client.wait_for_status(state="stopped", signal_count=1)
        assert read_pitch_hz(client, row["signal_id"])[0] == pytest.approx(800, abs=10)
