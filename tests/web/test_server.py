import csv
import io
import math
import re
import socket

import numpy as np
import pytest
import soundfile

from hfjax.core.errors import UserError
from hfjax.web.access import resolve_token
from hfjax.web.routes import STATIC_DIRECTORY
from hfjax.web.server import format_url, serve_monitor
from hfjax.wideband.baseband import Baseband

TOKEN = "0123456789abcdef"


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/", {}, 200),
        ("/", {"Host": "LOCALHOST:9000"}, 200),
        ("/", {"Host": "[::1]:9000"}, 200),
        ("/", {"Sec-Fetch-Site": "cross-site"}, 200),
        ("/api/status", {"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ("/", {"Host": "rebound.example"}, 403),
        ("/", {"Host": "127.0.0.1.example"}, 403),
        ("/api/status", {"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ("/api/status", {"Origin": "null"}, 403),
        ("/api/status", {"Origin": "http://other.example", "Upgrade": "websocket"}, 403),
        ("/api/signals.csv", {"Sec-Fetch-Site": "same-site"}, 403),
        ("/static/..%2Fserver.py", {}, 404),
        ("/api/signals/7", {}, 404),
        ("/api/signals?sort=entry", {}, 400),
        ("/api/boxes?low_hz=nan", {}, 400),
        ("/api/tile?low_hz=0&high_hz=1&span_s=1&width=100000&height=1", {}, 400),
    ],
)
def test_request_status(client, path, headers, expected):
    response = client.request(path, headers)
    assert response.status == expected
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_only_loopback_host_needs_no_token(monkeypatch):
    assert [resolve_token(host) for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    tokens = [resolve_token(host) for host in ("0.0.0.0", "::", "", "192.0.2.1", "radio.example")]
    assert len(set(tokens)) == 5 and all(len(token) >= 32 for token in tokens)
    assert format_url("::1", 80, TOKEN) == f"http://[::1]:80/?token={TOKEN}"
    monkeypatch.setenv("HFJAX_WEB_TOKEN", "short")
    with pytest.raises(UserError, match="16 to 256"):
        resolve_token("0.0.0.0")


def test_server_on_other_address_requires_generated_token(monitor, create_client, monkeypatch):
    monkeypatch.setattr(
        "hfjax.web.server._bind_socket", lambda *_: socket.create_server(("127.0.0.1", 0))
    )
    with serve_monitor(monitor, host="radio.example") as server:
        client, token = create_client(server.url), server.url.split("?token=")[1]
        host = {"Host": f"radio.example:{client.port}"}
        for path in "/", "/static/main.js", "/api/status", "/?token=%C3%A9", f"/?token={TOKEN}":
            assert client.request(path, host).status == 401
        redirect = client.request(f"/?token={token}", host)
        cookie = redirect.headers["Set-Cookie"]
        assert (redirect.status, redirect.headers["Location"]) == (303, "./")
        assert "HttpOnly" in cookie
        headers = host | {"Cookie": cookie.split(";")[0]}
        assert client.request("/api/status", headers).status == 200
        assert client.request("/api/status", headers | {"Origin": "http://a.example"}).status == 403


def test_unusable_port_is_user_error(monitor, client):
    with pytest.raises(UserError, match=rf"^port {client.port} is in use; [^\n]*$"):
        serve_monitor(monitor, port=client.port)
    with pytest.raises(UserError, match="outside 0 to 65535"):
        serve_monitor(monitor, port=70000)


def test_page_files_name_no_other_host_and_write_no_markup():
    for path in STATIC_DIRECTORY.iterdir():
        text = path.read_text("utf-8").replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"https?://|innerHTML|outerHTML|insertAdjacentHTML", text), path


def test_session_recovers_from_dropped_messages(monitor, client, create_record):
    for signal_id in 1, 2, 3:
        monitor.publish_event("start", signal_id, create_record())
    monitor.publish_event("end", 3, create_record(), is_retracted=True)
    client.wait_for_status(signal_count=2, active_count=2)

    monitor.messages.clear()
    del monitor.events[1]
    monitor.dropped_count += 1
    client.wait_for_status(signal_count=1)
    assert [row["signal_id"] for row in client.get_json("signals")["rows"]] == [2]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_polling_failure_is_reported(monitor, client):
    monitor.messages.append("neither an event nor a row")
    assert "no longer updated" in client.wait_for_status(state="failed")["problems"][0]


def test_stalled_download_delays_nothing(monitor, client, create_record):
    record = create_record(file="x" * 20_000)
    for signal_id in range(600):
        monitor.publish_event("end", signal_id, record)
    client.wait_for_status(signal_count=600)
    with socket.create_connection(("127.0.0.1", client.port)) as stalled:
        stalled.sendall(b"GET /api/signals.csv HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled.recv(12) == b"HTTP/1.1 200"
        monitor.publish_event("start", 600, create_record("cw"))
        client.wait_for_status(signal_count=601)
        assert client.get_json("signals?protocol=cw")["count"] == 1


def test_details_are_strict_json_with_description(monitor, client, create_record):
    monitor.publish_event("end", 1, create_record(snr_db=-math.inf, baud=np.float32(50)))
    monitor.publish_event("end", 2, create_record("../taught", file="\udcff.wav"))
    client.wait_for_status(signal_count=2)
    details = client.get_json("signals/1")
    assert (details["snr_db"], details["baud"]) == (None, 50)
    assert details["definition"]["description"].startswith("Radioteletype")
    assert client.get_json("signals/2")["definition"] is None


def test_csv_has_every_filtered_row_in_order(monitor, client, create_record):
    for signal_id in range(1200):
        monitor.publish_event("end", signal_id, create_record("=cmd", centre_hz=signal_id))
    monitor.publish_event("end", 1200, create_record("cw"))
    client.wait_for_status(signal_count=1201)
    body = client.request("/api/signals.csv?text=cmd&sort=freq_hz&is_descending=true").body
    rows = list(csv.DictReader(io.StringIO(body.decode())))
    assert [float(row["centre_hz"]) for row in rows] == list(reversed(range(1200)))
    assert {row["protocol"] for row in rows} == {"'=cmd"}


@pytest.mark.parametrize(
    ("fields", "expected_hz"), [({}, 850), ({"inverted": True}, 750), ({"mode": "lsb"}, 750)]
)
def test_live_audio_has_signal_without_neighbour(
    monitor, client, create_record, fields, expected_hz
):
    time_s = np.arange(6400) / 3200
    samples = np.exp(2j * np.pi * 250 * time_s) + 10 * np.exp(2j * np.pi * -400 * time_s)
    monitor.basebands[1] = Baseband(samples.astype(np.complex64), 3200.0, 0.0, 49_800.0, 2000.0)
    monitor.publish_event("start", 1, create_record(centre_hz=50_000, **fields))
    monitor.publish_event("end", 2, create_record())
    client.wait_for_status(signal_count=2)

    audio, rate_hz = soundfile.read(io.BytesIO(client.request("/api/signals/1/audio").body))

    power = np.abs(np.fft.rfft(audio * np.hanning(len(audio)))) ** 2
    assert len(audio) == 2 * rate_hz
    assert power[2 * expected_hz - 4 : 2 * expected_hz + 5].sum() > 0.999 * power.sum()
    missing = client.request("/api/signals/2/audio")
    assert missing.status == 404 and b"no clip" in missing.body
