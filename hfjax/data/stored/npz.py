"""Reading an `.npz` whose sizes and contents cannot be trusted."""

import math
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Shaped

MAX_UNPACKED_BYTES = 16 << 30
READ_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError, RuntimeError
"""What reading a corrupt or encrypted archive raises."""

# The offset of the name's and the extra field's lengths in a zip member's local header
_LENGTHS_OFFSET = 26


def check_archive(path: Path) -> list[str]:
    """Verify every member's size and CRC, and return the arrays' names.

    Raises one of `READ_ERRORS` if the file is corrupt, or too large to unpack.
    """
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        compressed = [item for item in members if item.compress_type != zipfile.ZIP_STORED]
        if sum(item.file_size for item in compressed) > MAX_UNPACKED_BYTES:
            raise ValueError(
                f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, the limit for compressed "
                "data; save it with numpy.savez"
            )
        if corrupt_name := archive.testzip():
            raise ValueError(f"{corrupt_name} fails its CRC, so the file is corrupt")
        return [item.filename.removesuffix(".npy") for item in members]


def read_array(path: Path, name: str) -> Shaped[np.ndarray, "..."]:
    """Return the array `name`, memory-mapped unless it is compressed or is a scalar.

    NumPy cannot map inside a zip, but an uncompressed member is a plain `.npy`. Raises one of
    `READ_ERRORS` if the array's shape is larger than its data, or it needs unpickling.
    """
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(f"{name}.npy")
        with archive.open(member) as stream:
            shape, is_fortran, dtype = _read_header(stream)
            header_size = stream.tell()
            size = math.prod(shape) * max(dtype.itemsize, 1)
            if not dtype.hasobject and header_size + size > member.file_size:
                raise ValueError(
                    f"{name} claims {size:,} bytes and holds {member.file_size - header_size:,}, "
                    "so the file is corrupt"
                )
            is_compressed = member.compress_type != zipfile.ZIP_STORED
            if is_compressed or dtype.hasobject or not shape or not size:
                stream.seek(0)
                return np.lib.format.read_array(stream, allow_pickle=False)
    with path.open("rb") as file:
        file.seek(member.header_offset + _LENGTHS_OFFSET)
        lengths = struct.unpack("<HH", file.read(4))
        offset = file.tell() + sum(lengths) + header_size
    return np.asarray(np.memmap(path, dtype, "r", offset, shape, "F" if is_fortran else "C"))


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)
