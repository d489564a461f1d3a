import http.client
import json
import time
from collections import deque
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest

from hfjax.core.types import Candidate, SignalRecord
from hfjax.live.events import MonitorStatus, SignalEvent, StreamInfo
from hfjax.web.server import serve_monitor
from hfjax.wideband.events import SpectrumRow

START_UTC = "2027-01-08T20:00:00+00:00"
INFO = StreamInfo(
    source="radio",
    description="2 MS/s",
    is_simulated=True,
    rate_hz=2e6,
    iq=True,
    band_hz=(-1e6, 1e6),
    passband_hz=(-8e5, 8e5),
    centre_freq_hz=7e6,
    model="field",
)


def build_record(protocol="rtty", centre_hz=1000.0, start_s=1.0, end_s=5.0, **fields):
    defaults = {
        "confidence": 0.9,
        "bandwidth_hz": 250.0,
        "snr_db": 10.0,
        "freq_hz": 7e6 + centre_hz,
        "utc": START_UTC,
        "candidates": (Candidate(protocol, 0.9), Candidate("fsk", 0.07)),
    }
    times = {"start_s": start_s, "end_s": end_s}
    return SignalRecord(protocol=protocol, centre_hz=centre_hz, **times, **defaults | fields)


class StubMonitor:
    """A `Monitor` and its one subscription, whose messages the test writes."""

    def __init__(self):
        self.info, self.dropped_count = INFO, 0
        self.status = MonitorStatus(state="running", time_s=20.0, utc="2027-01-08T20:00:20+00:00")
        self.events, self.basebands, self.messages = {}, {}, deque()

    def create_subscription(self):
        return self

    def take_messages(self):
        return [self.messages.popleft() for _ in range(len(self.messages))]

    def close(self):
        pass

    def list_signals(self):
        return [event for event in list(self.events.values()) if not event.is_retracted]

    def read_baseband(self, signal_id):
        return self.basebands.get(signal_id)

    def find_clip(self, signal_id):
        return None

    def publish_event(self, kind, signal_id, record, is_retracted=False):
        self.events[signal_id] = SignalEvent(kind, signal_id, record, is_retracted=is_retracted)
        self.messages.append(self.events[signal_id])

    def publish_rows(self, row_count, tones_hz):
        density = np.ones(64000, np.float32)
        density[[round((tone_hz + 1e6) / 31.25) for tone_hz in tones_hz]] = 1e4
        for start_s in 0.32 * np.arange(row_count):
            self.messages.append(SpectrumRow(start_s, start_s + 0.32, -1e6, 31.25, density))

    def set_status(self, **fields):
        self.status = replace(self.status, **fields)


class Client:
    def __init__(self, url):
        self.port = urlsplit(url).port

    def request(self, path, headers=None, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, headers=headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def get_json(self, path):
        response = self.request(f"/api/{path}")
        assert response.status == 200, response.body
        return json.loads(response.body, parse_constant=pytest.fail)

    def wait_for_status(self, **expected):
        deadline_s = time.monotonic() + 120
        while not expected.items() <= (status := self.get_json("status")).items():
            assert time.monotonic() < deadline_s, status
            time.sleep(0.02)
        return status


@pytest.fixture(autouse=True)
def default_server_settings(monkeypatch):
    monkeypatch.delenv("HFJAX_WEB_TOKEN", raising=False)
    monkeypatch.setattr("hfjax.web.server._FINAL_STATUS_TIMEOUT_S", 0)


@pytest.fixture(scope="session")
def create_record():
    return build_record


@pytest.fixture(scope="session")
def create_client():
    return Client


@pytest.fixture
def monitor():
    return StubMonitor()


@pytest.fixture
def server(monitor):
    with serve_monitor(monitor, port=0) as server:
        yield server


@pytest.fixture
def client(server):
    return Client(server.url)
