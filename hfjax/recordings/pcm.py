"""Uncompressed samples, as raw files, pipes, SigMF and WAV store them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float32, Real

from hfjax.core.errors import UserError, format_choices
from hfjax.recordings.resampler import Samples

Frames = Float32[np.ndarray, "n channels"]
type ReadFunction = Callable[[int], bytes]
"""Returns at most the given number of bytes, and none only at the end of the stream."""

CHUNK_BYTES = 1 << 20
RAW_FORMATS = {
    "cu8": "cu8",
    "cs8": "ci8",
    "cs16": "ci16_le",
    "cf32": "cf32_le",
    "s16": "ri16_le",
    "f32": "rf32_le",
}
"""The SigMF datatype of each raw format."""
_DATATYPE = re.compile(r"([cr])(f32|f64|[iu]8|[iu]16|i24|[iu]32)(?:_([lb])e)?")
# An RTL-SDR's zero is at 127.4 of 256, where SigMF's is at 128.
_RTL_SDR_BIAS = (127.4 - 128) / 128


@dataclass(frozen=True)
class Encoding:
    """How one number is stored, and whether the numbers pair up as I and Q.

    `kind` and `byte_order` are NumPy's codes. `bias` is the scaled value that stands for zero.
    """

    kind: str
    byte_count: int
    byte_order: str
    iq: bool
    bias: float = 0.0

    @classmethod
    def from_datatype(cls, datatype: object) -> "Encoding":
        """Parse a SigMF datatype, such as `ci16_le`. Raises `UserError` for any other value."""
        match = _DATATYPE.fullmatch(str(datatype))
        if not match or match[0].endswith("24_be"):
            raise UserError(f"core:datatype is {datatype!r:.40}, which SigMF does not define")
        domain, number, endianness = match.groups()
        return cls(
            number[0], int(number[1:]) // 8, ">" if endianness == "b" else "<", domain == "c"
        )

    @classmethod
    def from_format(cls, format: str) -> "Encoding":
        """Look up a key of `RAW_FORMATS`. Raises `UserError` for any other name."""
        if format not in RAW_FORMATS:
            raise UserError(f"unknown `format` {format!r}; {format_choices(format, RAW_FORMATS)}")
        encoding = cls.from_datatype(RAW_FORMATS[format])
        return replace(encoding, bias=_RTL_SDR_BIAS) if format == "cu8" else encoding

    @property
    def channel_count(self) -> int:
        """The numbers in one sample."""
        return 2 if self.iq else 1

    def decode_bytes(self, data: bytes) -> Float32[np.ndarray, " n"]:
        """Decode a whole number of values, with integers scaled to a full scale of 1."""
        if self.byte_count == 3:
            padded = np.pad(np.frombuffer(data, np.uint8).reshape(-1, 3), [(0, 0), (1, 0)])
            return convert_to_float(padded.view("<i4")[:, 0])
        dtype = f"{self.byte_order}{self.kind}{self.byte_count}"
        values = convert_to_float(np.frombuffer(data, dtype))
        if self.bias:
            values -= np.float32(self.bias)
        return values


def convert_to_float(values: Real[np.ndarray, "*shape"]) -> Float32[np.ndarray, "*shape"]:
    """Convert to float32. Integers get a full scale of 1, and unsigned ones are centred."""
    # `check_finite` reports an overflow, with its time.
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(np.float32)
    if values.dtype.kind != "f":
        converted *= 2.0 ** (1 - 8 * values.itemsize)
    if values.dtype.kind == "u":
        converted -= 1
    return converted


def decode_chunks(
    chunks: Iterable[bytes], encoding: Encoding, channel_count: int
) -> Iterator[Frames]:
    """Decode `chunks`, which may end inside a frame. I and Q count as two channels."""
    frame_bytes = encoding.byte_count * channel_count
    remainder = b""
    for chunk in chunks:
        data = remainder + chunk
        end = len(data) - len(data) % frame_bytes
        remainder = data[end:]
        if end:
            yield encoding.decode_bytes(data[:end]).reshape(-1, channel_count)


def read_chunks(read: ReadFunction, byte_count: float = math.inf) -> Iterator[bytes]:
    """Yield the next `byte_count` bytes, or as many as remain, in bounded chunks."""
    while byte_count > 0 and (chunk := read(int(min(byte_count, CHUNK_BYTES)))):
        byte_count -= len(chunk)
        yield chunk


def merge_blocks(blocks: Iterable[Frames]) -> Iterator[Frames]:
    """Concatenate short blocks, since filtering them one by one is slow."""
    pending: list[Frames] = []
    pending_bytes = 0
    for frames in blocks:
        pending.append(frames)
        pending_bytes += frames.nbytes
        if pending_bytes >= CHUNK_BYTES // 2:
            yield frames if len(pending) == 1 else np.concatenate(pending)
            pending, pending_bytes = [], 0
    if pending_bytes:
        yield np.concatenate(pending)


def select_iq(frames: Frames, pair_index: int = 0) -> Samples:
    """Return one pair of adjacent channels as complex samples."""
    pair = frames[:, 2 * pair_index : 2 * pair_index + 2]
    return np.ascontiguousarray(pair).view(np.complex64)[:, 0]


def check_finite(frames: Frames, start_index: int, rate_hz: float) -> None:
    """Raise `UserError` for NaN or infinity in `frames`, which start at `start_index`."""
    is_finite = np.isfinite(frames)
    if not is_finite.all():
        time_s = (start_index + np.argwhere(~is_finite)[0, 0]) / rate_hz
        raise UserError(
            f"the sample at {time_s:.3f} s is not finite (NaN or infinity); check the sample "
            "format, or remove that part"
        )
