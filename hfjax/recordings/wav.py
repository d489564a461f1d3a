"""PCM WAV from a file or a pipe, including the kinds that libsndfile would truncate.

Those are KiwiSDR's many data chunks, a size that was never written or wrapped at 4 GiB, and
several files joined end to end.
"""

import re
import struct
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO

from hfjax.core.errors import UserError
from hfjax.recordings import file_names, pcm
from hfjax.recordings.container import Container, add_random_access
from hfjax.recordings.tuning import Tuning, parse_auxi, parse_kiwi_time

SIGNATURE = re.compile(rb"(?:RIFF|RF64)....WAVE", re.DOTALL)
_SIGNATURE_BYTES, _CHUNK_HEADER_BYTES, _ID3V1_BYTES = 12, 8, 128
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
# Quiet 8-bit samples are letters, so where no size can be trusted only these names end the data.
_KNOWN_CHUNK_NAME = re.compile(
    rb"RIFF|RF64|fmt |data|kiwi|auxi|LIST|JUNK|[iI][dD]3[ \2-\4]|cue |smpl|bext|iXML|_PMX|fact"
)
_SIZE_MODULUS = 1 << 32
_PAYLOAD_BYTES = 36  # As much of a chunk as is parsed.
# More than this after the data chunk may be another file's samples.
_MAX_TRAILER_BYTES = 4096
_MAX_CHANNEL_COUNT = 1024
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_DATATYPES = {
    (_PCM, 8): "ru8",
    (_PCM, 16): "ri16",
    (_PCM, 24): "ri24",
    (_PCM, 32): "ri32",
    (_FLOAT, 32): "rf32",
    (_FLOAT, 64): "rf64",
}


class PeekableReader:
    """A byte stream with look-ahead, which does not need to seek."""

    def __init__(self, read: pcm.ReadFunction) -> None:
        self._read, self._buffered = read, bytearray()

    @property
    def buffered_count(self) -> int:
        """The bytes that were read from the stream and not yet consumed."""
        return len(self._buffered)

    def peek_bytes(self, byte_count: int) -> bytes:
        """Return the next `byte_count` bytes, or all that remain, without consuming them."""
        # Reading all that is available keeps a pipe's block in one piece, for its timestamp.
        while len(self._buffered) < byte_count and (chunk := self._read(pcm.CHUNK_BYTES)):
            self._buffered += chunk
        return bytes(self._buffered[:byte_count])

    def read(self, byte_count: int) -> bytes:
        """Return at most `byte_count` bytes, waiting only if none is available."""
        data = bytes(self._buffered[:byte_count])
        del self._buffered[:byte_count]
        return data or self._read(byte_count)

    def skip_bytes(self, byte_count: int) -> None:
        """Discard the next `byte_count` bytes."""
        deque(pcm.read_chunks(self.read, byte_count), maxlen=0)


@dataclass(frozen=True)
class WavFormat:
    """A `fmt ` chunk. `encoding` is None unless the samples are plain PCM or float."""

    encoding: pcm.Encoding | None = None
    channel_count: int = 0
    rate_hz: int = 0


@dataclass(frozen=True)
class WavHeader:
    """The chunks before a data chunk, and that chunk's stated size."""

    format: WavFormat
    data_bytes: int = 0
    auxi: bytes | None = None
    kiwi: bytes | None = None

    @property
    def is_kiwi(self) -> bool:
        """Whether the file is KiwiSDR's, with a timestamp before each of many data chunks."""
        return self.kiwi is not None


def has_wav_signature(reader: PeekableReader) -> bool:
    """Return whether a WAV or RF64 file starts at the reader's position."""
    return bool(SIGNATURE.match(reader.peek_bytes(_SIGNATURE_BYTES)))


def read_header(reader: PeekableReader, previous: WavHeader | None = None) -> WavHeader | None:
    """Consume the chunks up to the next data chunk's samples. Return None if there is none.

    `previous` supplies the format to a data chunk that has no `fmt ` chunk of its own.
    """
    header = previous or WavHeader(WavFormat())
    rf64_data_bytes = None
    while True:
        if has_wav_signature(reader):
            reader.skip_bytes(_SIGNATURE_BYTES)
        chunk = _parse_chunk_header(reader.peek_bytes(_CHUNK_HEADER_BYTES))
        if chunk is None:
            return None
        name, size = chunk
        reader.skip_bytes(_CHUNK_HEADER_BYTES)
        if name == b"data":
            return replace(header, data_bytes=size if rf64_data_bytes is None else rf64_data_bytes)
        payload = reader.peek_bytes(min(size, _PAYLOAD_BYTES)).ljust(_PAYLOAD_BYTES, b"\0")
        match name:
            case b"fmt ":
                header = replace(header, format=_parse_format(payload))
            case b"ds64":
                (rf64_data_bytes,) = struct.unpack_from("<8xQ", payload)
            case b"kiwi":
                header = replace(header, kiwi=payload)
            case b"auxi":
                header = replace(header, auxi=payload)
        reader.skip_bytes(size)
        # Some writers omit the byte that pads a chunk of odd size.
        if size % 2 and not _KNOWN_CHUNK_NAME.match(reader.peek_bytes(4)):
            reader.skip_bytes(1)


def read_data(reader: PeekableReader, header: WavHeader, is_size_exact: bool) -> Iterator[bytes]:
    """Yield the bytes of the data chunk that `header` describes, and of every later one.

    Unless `is_size_exact`, the samples continue past the stated size if no known chunk is there.
    Raises `UserError` if a later part has another format.
    """
    chunk_name = _CHUNK_NAME if is_size_exact else _KNOWN_CHUNK_NAME
    size = header.data_bytes
    while True:
        yield from pcm.read_chunks(reader.read, size)
        following = reader.peek_bytes(5)
        if size % 2 and following.startswith(b"\0") and chunk_name.match(following, 1):
            reader.skip_bytes(1)
        elif not chunk_name.match(following):
            if is_size_exact or len(following) <= size % 2:
                return
            size = _SIZE_MODULUS
            continue
        next_header = read_header(reader, header)
        if next_header is None:
            return
        if next_header.format != header.format:
            raise UserError("it joins WAV files of different formats; read them separately")
        size = next_header.data_bytes


def check_format_matches(header: WavHeader, format: str) -> None:
    """Raise `UserError` unless `header` describes the raw `format`."""
    expected = pcm.Encoding.from_format(format)
    actual = header.format.encoding
    if (
        actual is None
        or (actual.kind, actual.byte_count) != (expected.kind, expected.byte_count)
        or header.format.channel_count != expected.channel_count
    ):
        raise UserError(f"the WAV header does not describe {format} samples; omit `format`")


def open_wav(path: Path, format: str | None = None) -> Container | None:
    """Open a PCM or float WAV file. Return None for any other file.

    Raises `UserError` if the header contradicts the raw `format`, or if a compressed WAV file's
    header is unfinalised.
    """
    with path.open("rb") as file:
        reader = PeekableReader(file.read)
        header = read_header(reader) if has_wav_signature(reader) else None
        if header is None:
            return None
        data_start = file.tell() - reader.buffered_count
        file_size = path.stat().st_size
        data_bytes = _measure_data_size(file, data_start, header, file_size)
    if format is not None:
        check_format_matches(header, format)
    encoding, channel_count = header.format.encoding, header.format.channel_count
    if encoding is None:
        if data_bytes > header.data_bytes and channel_count:
            raise UserError("the WAV header is unfinalised and not plain PCM; repair it with sox")
        return None

    def read_frames() -> Iterator[pcm.Frames]:
        with path.open("rb") as file:
            file.seek(data_start)
            measured = replace(header, data_bytes=data_bytes)
            chunks = read_data(PeekableReader(file.read), measured, is_size_exact=True)
            yield from pcm.merge_blocks(pcm.decode_chunks(chunks, encoding, channel_count))

    container = create_container(header, format, read_frames)
    if header.is_kiwi:
        frame_count = data_bytes // (encoding.byte_count * channel_count)
        time = _read_kiwi_time(path, data_start + data_bytes, header, frame_count)
        return replace(container, tunings=(Tuning(time=time),))
    data_end = min(data_start + data_bytes, file_size)
    if file_size - data_end > _MAX_TRAILER_BYTES:
        return container
    return add_random_access(container, path, encoding, data_start, data_end)


def create_container(
    header: WavHeader, format: str | None, read_frames: Callable[[], Iterator[pcm.Frames]]
) -> Container:
    """Describe the samples under `header`. A raw `format` that matches says what a pair is."""
    channel_count = header.format.channel_count
    is_iq = channel_count == 2 and (header.is_kiwi or format is not None)
    container = Container(read_frames, channel_count, header.format.rate_hz, is_iq)
    if header.auxi is None:
        return container
    return replace(container, has_iq_marker=True, tunings=(parse_auxi(header.auxi),))


def _read_kiwi_time(
    path: Path, offset: int, header: WavHeader, frame_count: int
) -> datetime | None:
    """Return the first sample's time from the chunks at `offset`, which follow `frame_count`.

    The first chunk's own timestamp is stale.
    """
    with path.open("rb") as file:
        file.seek(offset)
        second = read_header(PeekableReader(file.read), replace(header, kiwi=None))
    named_time = file_names.parse_tuning(path)[0].time
    if not (second and second.kiwi and named_time and header.format.rate_hz):
        return None
    time = parse_kiwi_time(second.kiwi, named_time)
    return time and time - timedelta(seconds=frame_count / header.format.rate_hz)


def _parse_chunk_header(data: bytes) -> tuple[bytes, int] | None:
    if len(data) < _CHUNK_HEADER_BYTES or not _CHUNK_NAME.match(data):
        return None
    return data[:4], int.from_bytes(data[4:_CHUNK_HEADER_BYTES], "little")


def _parse_format(payload: bytes) -> WavFormat:
    fields = struct.unpack_from("<HHI4xHH8xH", payload)
    tag, channel_count, rate_hz, frame_bytes, bits, subtag = fields
    datatype = _DATATYPES.get((subtag if tag == _EXTENSIBLE else tag, bits))
    has_padded_samples = 8 * frame_bytes > bits * channel_count
    if datatype is None or has_padded_samples or not 1 <= channel_count <= _MAX_CHANNEL_COUNT:
        return WavFormat(None, channel_count, rate_hz)
    return WavFormat(pcm.Encoding.from_datatype(datatype), channel_count, rate_hz)


def _measure_data_size(file: IO[bytes], data_start: int, header: WavHeader, file_size: int) -> int:
    """Return the first data chunk's true size in bytes."""
    available = file_size - data_start
    if header.is_kiwi or header.data_bytes >= available:
        return header.data_bytes
    # The size field wraps at 4 GiB, so the true size may exceed it by a multiple of that.
    wrap_count = (available - header.data_bytes) // _SIZE_MODULUS
    for size in header.data_bytes + wrap_count * _SIZE_MODULUS, header.data_bytes:
        data_end = data_start + size
        if any(_is_trailer(file, data_end + padding, file_size) for padding in {0, size % 2}):
            return size
    return available


def _is_trailer(file: IO[bytes], offset: int, file_size: int) -> bool:
    """Return whether the bytes from `offset` are chunks, a tag or another file, and not samples."""
    has_known_chunk = False
    while file_size - offset > _ID3V1_BYTES:
        file.seek(offset)
        data = file.read(_SIGNATURE_BYTES)
        if SIGNATURE.match(data) or re.match(rb"ID3[\0\2-\4]\0", data):
            return True
        chunk = _parse_chunk_header(data)
        if chunk is None:  # Recorders pad a finished file with zeros.
            return has_known_chunk and not any(data)
        name, size = chunk
        has_known_chunk |= bool(_KNOWN_CHUNK_NAME.match(name))
        offset += _CHUNK_HEADER_BYTES + size + size % 2
    # The last chunk may lack its padding, or be truncated if it is metadata of a plausible size.
    return offset <= file_size + (pcm.CHUNK_BYTES if has_known_chunk else 1)
