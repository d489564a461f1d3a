"""Finding the parts of a sound file that is several files end to end, such as a chained Ogg.

Decoders stop after the first part, so each part is given to one as a file of its own.
"""

import io
import mmap
import re
import struct
from collections.abc import Buffer, Generator, Iterator
from dataclasses import dataclass
from typing import IO

from hfjax.recordings import wav

# Each is long enough never to occur by chance inside a file.
_SIGNATURES = {
    name: re.compile(pattern, re.DOTALL)
    for name, pattern in {
        "wav": wav.SIGNATURE.pattern,
        "ogg": rb"OggS\0\x02\0{8}",
        "flac": rb"fLaC[\0\x80]\0\0\x22",
        "aiff": rb"FORM....AIF[FC]",
        "au": rb"\.snd\0\0..{4}.\0\0\0",
        "caf": rb"caff\0\x01\0\0",
        "w64": rb"riff\x2e\x91\xcf\x11",
        "mov": rb"\0\0\0.ftyp",
        "matroska": rb"\x1a\x45\xdf\xa3.{1,8}\x42\x86\x81",
        "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
        "amr": rb"#!AMR(?:\n|-WB\n)",
    }.items()
}
_ID3V2 = re.compile(rb"ID3[\2-\4]\0")
_XING = re.compile(rb"\xff[\xe0-\xff].{11,36}?(?:Xing|Info)\0\0\0(.)....(....)", re.DOTALL)
_XING_HAS_FRAMES_AND_BYTES = 0b11
_MIN_MP3_BYTES = 256
SIGNATURE_BYTES = 64


@dataclass(frozen=True)
class Part:
    """A range of bytes, and its container's name if it has a signature.

    `has_stated_length` is true of an MP3 that starts with a Xing header.
    """

    start: int
    end: int
    container_name: str | None
    has_stated_length: bool = False


class FileSlice(io.RawIOBase):
    """One part of an open file, as a file of its own."""

    def __init__(self, file: IO[bytes], part: Part) -> None:
        self._file, self._start, self._size = file, part.start, part.end - part.start
        self._position = 0
        self.read_error: OSError | None = None
        """A decoder in C takes a failed read for the end of the file, so callers check this."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        if self._position >= self._size:
            return 0
        try:
            self._file.seek(self._start + self._position)
            data = self._file.read(min(len(view), self._size - self._position))
        except OSError as error:
            self.read_error = error
            return 0
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


def has_signature(head: bytes) -> bool:
    """Return whether `head`, a stream's first `SIGNATURE_BYTES`, is a sound file's header."""
    return bool(_ID3V2.match(head) or _XING.match(head) or _identify_container(head, 0))


def find_parts(file: IO[bytes]) -> Generator[Part]:
    """Yield the parts of a file that is not empty. An ordinary file is one part."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = _skip_tags(data, 0)
        name = _identify_container(data, start)
        if name is None:
            yield from _find_mp3_parts(data, start)
            return
        match = _SIGNATURES[name].search(data, start + 1)
        while match:
            if name != "ogg" or not _is_multiplexed(data, match.start()):
                yield Part(start, match.start(), name)
                start = match.start()
            match = _SIGNATURES[name].search(data, match.end())
        yield Part(start, len(data), name)


def _identify_container(data: Buffer, offset: int) -> str | None:
    return next((name for name, regex in _SIGNATURES.items() if regex.match(data, offset)), None)


def _is_multiplexed(data: mmap.mmap, offset: int) -> bool:
    """Ogg streams that play together have their first pages side by side."""
    return bool(_SIGNATURES["ogg"].match(data, data.rfind(b"OggS\0", 0, offset)))


def _find_mp3_parts(data: mmap.mmap, start: int) -> Iterator[Part]:
    """Split where each Xing header says that its file ends. Without one, the rest is one part."""
    while True:
        xing = _XING.match(data, start)
        has_sizes = xing and xing[1][0] & _XING_HAS_FRAMES_AND_BYTES == _XING_HAS_FRAMES_AND_BYTES
        size = int.from_bytes(xing[2]) if xing and has_sizes else 0
        end = min(start + size, len(data)) if size else len(data)
        yield Part(start, end, "mp3" if xing else None, has_stated_length=size > 0)
        start = _skip_tags(data, end)
        if len(data) - start < _MIN_MP3_BYTES:
            return


def _skip_tags(data: mmap.mmap, offset: int) -> int:
    """Return the offset after any ID3 and APE tags at `offset`."""
    while len(header := data[offset : offset + 16]) == 16:
        if _ID3V2.match(header):
            size = 0
            for byte in header[6:10]:  # Seven bits to a byte.
                size = (size << 7) + byte
            offset += 10 + size
        elif header.startswith(b"APETAGEX"):
            offset += 32 + struct.unpack_from("<I", header, 12)[0]
        elif header.startswith(b"TAG"):
            offset += 128
        else:
            break
    return min(offset, len(data))
