"""The rtl_tcp source, against a mock server on an ephemeral loopback port."""

import itertools
import socket
import struct
import time
from contextlib import closing, suppress
from threading import Event, Thread

import numpy as np
import pytest

import hfjax
from hfjax.live import capture_thread
from hfjax.live.drivers import rtl_tcp
from hfjax.live.source import Counts

RATE_HZ = 250_000
R820T_HEADER = b"RTL0" + struct.pack(">II", 5, 29)


class MockServer:
    """Serves a tone 11 kHz above the centre. Each behaviour in `script` is one connection's."""

    def __init__(self, script, header=R820T_HEADER):
        self.commands = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._header = header
        Thread(target=self._serve, args=[script], daemon=True).start()

    def close(self):
        self._listener.close()

    def _serve(self, script):
        phase = 2 * np.pi * 11e3 * np.arange(2500) / RATE_HZ
        iq = np.stack([np.cos(phase), np.sin(phase)], 1)
        data = np.round(127.4 + 100 * iq).astype(np.uint8).tobytes()
        for behaviour in script:
            with suppress(OSError), self._listener.accept()[0] as connection:
                connection.sendall(self._header)
                self.commands.append(dict(struct.iter_unpack(">BI", connection.recv(100))))
                for _ in itertools.count() if behaviour == "stream" else range(10):
                    # Each write, and so the connection, ends inside a sample.
                    connection.sendall(data[:1])
                    time.sleep(0.01)
                    connection.sendall(data[1:])
                connection.sendall(data[:1])
                if behaviour == "hang":
                    connection.recv(1)


@pytest.fixture(autouse=True)
def _shorten_waits(monkeypatch):
    monkeypatch.setattr(rtl_tcp, "SETTLING_S", 0)
    monkeypatch.setattr(rtl_tcp, "RETRY_INTERVAL_S", 0.2)


def test_rtl_tcp_reconnects_and_counts_outages(monkeypatch):
    monkeypatch.setattr(rtl_tcp, "TIMEOUT_S", 1)
    counts, blocks = Counts(), []
    with closing(MockServer(["close", "hang", "stream"])) as server:
        source = rtl_tcp.open_rtl_tcp(
            address=server.address, freq_hz=7.1e6, upconverter_hz=125e6, offset_hz=1e4, gain_db=19.7
        )
        with closing(source.read_blocks(counts, Event())) as stream:
            while counts.disconnects < 2 or len(blocks) < 3:
                blocks.append(next(stream))
    assert server.commands == [{9: 0, 2: RATE_HZ, 1: 132_090_000, 3: 1, 4: 197}] * 3
    gaps = [block.index - previous.end for previous, block in itertools.pairwise(blocks)]
    assert np.count_nonzero(gaps) == 2 and sum(gaps) == counts.lost
    # The indices follow the clock across the outage, and I and Q are never exchanged.
    elapsed_s = blocks[-1].arrival_s - blocks[-2].arrival_s
    assert (blocks[-1].end - blocks[-2].end) / RATE_HZ == pytest.approx(elapsed_s, abs=1e-4)
    for block in blocks:
        steps = np.angle(block.samples[1:] * block.samples[:-1].conj())
        np.testing.assert_allclose(steps * RATE_HZ / (2 * np.pi), 11e3, rtol=0.05)


def test_listen_outlasts_outage_longer_than_receive_timeout(runtime, monkeypatch):
    monkeypatch.setattr(capture_thread, "RECEIVE_TIMEOUT_S", 0.05)
    with closing(MockServer(["close", "stream"])) as server:
        options = {"address": server.address, "freq_hz": 7.1e6, "offset_hz": 1e4}
        listener = hfjax.listen("rtl_tcp", runtime, direct_sampling=True, **options)
        listener.on_decision = lambda _: listener.status.counts.gaps and listener.stop()
        segments = list(listener)
    assert server.commands[0] == {9: 2, 2: RATE_HZ, 1: 7_090_000, 3: 0}
    assert segments[-1].protocol == "low" and listener.status.counts.disconnects == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freq_hz": 7.1e6}, "R820T tuner starts at 24 MHz"),
        ({"freq_hz": None}, "needs `freq_hz`"),
        ({"rate_hz": 500e3}, "225,001 to 300,000 or"),
        ({"gain_db": 60}, "from 0 to 50 dB"),
        ({"direct_sampling": True}, "up to 28.8 MHz"),
        ({"upconverter_hz": float("nan")}, "tunes up to"),
        ({"address": "127.0.0.1:port"}, "HOST:PORT"),
        ({"header": b"HTTP/1.1 400 Bad"}, "not rtl_tcp's"),
    ],
)
def test_rtl_tcp_rejects_what_dongle_would_ignore(options, message):
    options = dict(options)
    header = [options.pop("header")] if "header" in options else []
    with (
        closing(MockServer(["close"], *header)) as server,
        pytest.raises(hfjax.UserError, match=message),
    ):
        rtl_tcp.open_rtl_tcp(**{"address": server.address, "freq_hz": 132e6} | options)


def test_rtl_tcp_with_no_server_fails_at_once():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(hfjax.UserError, match="no rtl_tcp server answers"):
            rtl_tcp.open_rtl_tcp(address=address, freq_hz=132e6)
