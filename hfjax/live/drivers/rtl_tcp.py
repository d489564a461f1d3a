"""An RTL-SDR behind an `rtl_tcp` server. The protocol has no replies and no timestamps."""

import math
import socket
import struct
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from enum import IntEnum
from threading import Event
from urllib.parse import urlsplit

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.live.source import PASSBAND_FRACTION, Counts, Source
from hfjax.recordings import pcm
from hfjax.recordings.blocks import Block
from hfjax.recordings.down_converter import check_sampling

DEFAULT_ADDRESS, DEFAULT_RATE_HZ = "127.0.0.1:1234", 250e3
TIMEOUT_S = 3.0
"""A server that sends nothing for this long is disconnected."""
SETTLING_S = 0.5
"""The samples of this long after the commands are discarded: they may have the old settings."""
RETRY_INTERVAL_S = 1.0

_DEFAULT_PORT = 1234
_HEADER, _COMMAND = struct.Struct(">4sII"), struct.Struct(">BI")
_RATE_RANGES_HZ = (225_001, 300_000), (900_001, 3_200_000)
# Each tuner's name and lowest frequency. The RTL-SDR Blog V4 has an R828D and its own upconverter.
_TUNERS = {
    1: ("E4000", 52e6),
    2: ("FC0012", 22e6),
    3: ("FC0013", 22e6),
    4: ("FC2580", 146e6),
    5: ("R820T", 24e6),
    6: ("R828D", 0.0),
}
_MAX_FREQ_HZ, _MAX_DIRECT_FREQ_HZ, _MAX_GAIN_DB = 2.2e9, 28.8e6, 50.0
_Q_BRANCH = 2


class _Command(IntEnum):
    FREQUENCY = 1
    SAMPLE_RATE = 2
    MANUAL_GAIN = 3
    GAIN = 4
    DIRECT_SAMPLING = 9


def open_rtl_tcp(
    *,
    address: str = DEFAULT_ADDRESS,
    freq_hz: float | None = None,
    upconverter_hz: float = 0.0,
    rate_hz: float = DEFAULT_RATE_HZ,
    offset_hz: float = 0.0,
    lsb: bool = False,
    gain_db: float | None = None,
    direct_sampling: bool = False,
) -> Source:
    """Connect to a server, with `hfjax.listen`'s arguments. After an outage the source reconnects.

    Raises `UserError` if the first connection fails, or if the dongle cannot apply a setting: the
    server would go on with its old one and report nothing.
    """
    host, port = _parse_address(address)
    if freq_hz is None:
        raise UserError("a radio needs `freq_hz`, the dial frequency in Hz, such as 7.102e6")
    check_sampling(Sampling(rate_hz, True, offset_hz, lsb))
    if not any(low <= rate_hz <= high for low, high in _RATE_RANGES_HZ):
        ranges = " or ".join(f"{low:,} to {high:,}" for low, high in _RATE_RANGES_HZ)
        raise UserError(f"an RTL-SDR's `rate_hz` is from {ranges}, not {rate_hz:,.0f}")
    if gain_db is not None and not 0 <= gain_db <= _MAX_GAIN_DB:
        raise UserError(f"`gain_db` must be from 0 to {_MAX_GAIN_DB:g} dB, not {gain_db:g}")
    centre_hz = freq_hz + upconverter_hz - offset_hz
    max_hz = _MAX_DIRECT_FREQ_HZ if direct_sampling else _MAX_FREQ_HZ
    if not 0 < centre_hz <= max_hz:
        raise UserError(
            f"the dongle tunes up to {max_hz / 1e6:g} MHz, not to {centre_hz / 1e6:.9g} MHz; "
            "pass `freq_hz` and `upconverter_hz` in Hz"
        )
    try:
        connection, tuner_type = _open_connection(host, port)
    except OSError as error:
        raise UserError(
            f"no rtl_tcp server answers at {address} ({error.strerror or error}); start one, close "
            "its other client, or pass `address`"
        ) from None
    tuner, min_hz = _TUNERS.get(tuner_type, ("unknown", 0.0))
    if centre_hz < min_hz and not direct_sampling:
        connection.close()
        raise UserError(
            f"the {tuner} tuner starts at {min_hz / 1e6:g} MHz, above {centre_hz / 1e6:.9g} MHz; "
            "pass `upconverter_hz`, or `direct_sampling` for a dongle that has it"
        )
    settings = {
        _Command.DIRECT_SAMPLING: _Q_BRANCH if direct_sampling else 0,
        _Command.SAMPLE_RATE: round(rate_hz),
        _Command.FREQUENCY: round(centre_hz),
        _Command.MANUAL_GAIN: gain_db is not None,
    }
    if gain_db is not None:
        settings[_Command.GAIN] = round(10 * gain_db)
    commands = b"".join(_COMMAND.pack(*setting) for setting in settings.items())
    gain = "automatic gain" if gain_db is None else f"gain {gain_db:g} dB"
    edge_hz = PASSBAND_FRACTION * rate_hz
    return Source(
        "rtl_tcp",
        f"rtl_tcp at {address}, {tuner} tuner, {'direct sampling' if direct_sampling else gain}",
        Sampling(float(round(rate_hz)), True, offset_hz, lsb),
        _Client(connection, (host, port), commands, round(rate_hz)).read_blocks,
        reconnects=True,
        passband_hz=(-edge_hz, edge_hz),
    )


def _parse_address(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        url = urlsplit(f"//{address}")
        if url.hostname and url.netloc == address and url.hostname.encode("idna"):
            return url.hostname, _DEFAULT_PORT if url.port is None else url.port
    raise UserError(f"`address` must be HOST or HOST:PORT, such as pi.local:1234, not {address!r}")


def _open_connection(host: str, port: int) -> tuple[socket.socket, int]:
    """Return a connection whose header has been read, and the tuner's type."""
    connection = socket.create_connection((host, port), TIMEOUT_S)
    try:
        header = b""
        while len(header) < _HEADER.size and (chunk := connection.recv(_HEADER.size - len(header))):
            header += chunk
        magic, tuner_type, _ = _HEADER.unpack(header.ljust(_HEADER.size))
        if magic != b"RTL0":
            raise ConnectionError("its header is not rtl_tcp's")
    except OSError:
        connection.close()
        raise
    return connection, tuner_type


class _Client:
    """Indexes the samples of successive connections, with each outage measured by the clock."""

    def __init__(
        self, connection: socket.socket, address: tuple[str, int], commands: bytes, rate_hz: int
    ) -> None:
        self._first_connection: socket.socket | None = connection
        self._address, self._commands, self._rate_hz = address, commands, rate_hz

    def read_blocks(self, counts: Counts, stop_event: Event) -> Generator[Block]:
        index, arrival_s = 0, math.nan
        for connection in self._generate_connections(stop_event):
            has_gap = index > 0
            with connection, suppress(OSError):
                for frames in self._read_frames(connection, stop_event):
                    previous_s, arrival_s = arrival_s, time.perf_counter()
                    if has_gap:
                        elapsed_count = round((arrival_s - previous_s) * self._rate_hz)
                        lost_count = max(1, elapsed_count - len(frames))
                        counts.lost += lost_count
                        index, has_gap = index + lost_count, False
                    yield Block(pcm.select_iq(frames), index, arrival_s)
                    index += len(frames)
            counts.disconnects += not stop_event.is_set()

    def _generate_connections(self, stop_event: Event) -> Iterator[socket.socket]:
        connection, self._first_connection = self._first_connection, None
        if connection:
            yield connection
        while not stop_event.wait(RETRY_INTERVAL_S):
            try:
                connection, _ = _open_connection(*self._address)
            except OSError:
                continue
            yield connection

    def _read_frames(self, connection: socket.socket, stop_event: Event) -> Iterator[pcm.Frames]:
        connection.sendall(self._commands)
        settled_s = time.perf_counter() + SETTLING_S
        chunks = pcm.read_chunks(connection.recv)
        for frames in pcm.decode_chunks(chunks, pcm.Encoding.from_format("cu8"), 2):
            if stop_event.is_set():
                return
            if time.perf_counter() >= settled_s:
                yield frames
