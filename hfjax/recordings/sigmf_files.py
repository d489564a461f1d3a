"""SigMF pairs and archives: finding their members, and reading and creating their metadata.

An archive is streamed, and never unpacked.
"""

import glob
import json
import lzma
import math
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling

type Metadata = dict[str, Any]

META, DATA = ".sigmf-meta", ".sigmf-data"
ARCHIVES = ".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip"
VERSION = 1
GENERATOR, SCAN_GENERATOR = "hfjax classify", "hfjax scan"
"""These mark a model's predictions, which must never be read as true labels."""
FULLY_LABELLED = "hfjax:fully_labelled"
"""True in `global` if every signal has a label, so that none at all means an empty band."""
EXTENSION = {"name": "hfjax", "version": f"{VERSION}.0.0", "optional": True}
_MAX_METADATA_BYTES = 1 << 26
# zipfile raises RuntimeError for an encrypted member or an unknown compression method.
_ARCHIVE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    UnicodeDecodeError,
)


def is_sigmf(path: Path) -> bool:
    """Return whether `path` has the name of a SigMF archive or pair member."""
    return path.name.lower().endswith((META, DATA, *ARCHIVES))


def is_archive(path: Path) -> bool:
    """Return whether `path` has the name of a SigMF archive."""
    return path.name.lower().endswith(ARCHIVES)


def is_generated(annotation: Mapping[str, Any]) -> bool:
    """Return whether `annotation` is a prediction that `classify` or `scan` wrote."""
    return annotation.get("core:generator") in (GENERATOR, SCAN_GENERATOR)


def find_sibling(path: Path, suffix: str) -> Path | None:
    """Return the file that differs from `path` only in having `suffix`, in lower or upper case."""
    if path.suffix.lower() == suffix:
        return path
    candidates = path.with_suffix(suffix), path.with_suffix(suffix.upper())
    # Before Python 3.14, Path.is_file raises an error if the suffix makes the name too long.
    return next(filter(os.path.isfile, candidates), None)


def get_dataset_name(metadata: Metadata) -> str | None:
    """Return `core:dataset`. Raises `UserError` unless it is a file name with no directory."""
    name = metadata["global"].get("core:dataset")
    if name is not None and (not isinstance(name, str) or not name or set(name) & set("/\\:\0")):
        raise UserError(f"core:dataset is {name!r:.60}; it must name a file beside the metadata")
    return name


def find_member(path: Path, suffix: str, dataset_name: str | None = None) -> Path:
    """Return the file that holds a recording's metadata or data: the archive, if it is one.

    Args:
        path: An archive or either member of a pair.
        suffix: `META` or `DATA`.
        dataset_name: The data file's name, if the metadata states one.

    Raises:
        UserError: The file is missing.
    """
    if is_archive(path):
        return path
    if dataset_name and (dataset_path := path.parent / dataset_name).is_file():
        return dataset_path
    # A renamed pair keeps its old core:dataset.
    member = find_sibling(path, suffix)
    if member is None:
        matches = path.parent.glob(glob.escape(path.stem) + suffix, case_sensitive=False)
        member = next((match for match in matches if match.stem == path.stem), None)
    if member is None or not member.is_file():
        name = dataset_name or path.stem + suffix
        raise UserError(f"{name!r:.300} is missing; keep the metadata and the data together")
    return member


@contextmanager
def open_member(path: Path, suffix: str, dataset_name: str | None = None) -> Iterator[IO[bytes]]:
    """Open a recording's metadata or data, given the arguments of `find_member`.

    Raises `UserError` if it is missing, or if an archive is corrupt or has several recordings.
    """
    with ExitStack() as stack:
        if not is_archive(path):
            yield stack.enter_context(find_member(path, suffix, dataset_name).open("rb"))
            return
        try:
            if path.suffix.lower() == ".zip":
                zip_file = stack.enter_context(zipfile.ZipFile(path))
                name = _select_member(zip_file.namelist(), suffix, dataset_name)
                yield stack.enter_context(zip_file.open(name))
                return
            tar_file = stack.enter_context(tarfile.open(path))
            names = [member.name for member in tar_file if member.isfile()]
            file = tar_file.extractfile(_select_member(names, suffix, dataset_name))
            assert file is not None
            yield stack.enter_context(file)
        except _ARCHIVE_ERRORS:
            raise UserError("the archive is corrupt; copy it again") from None


def _select_member(names: list[str], suffix: str, dataset_name: str | None) -> str:
    # macOS adds an AppleDouble file for each member.
    names = [name for name in names if not Path(name).name.startswith("._")]
    matches = [name for name in names if Path(name).name == dataset_name]
    matches = matches or [name for name in names if name.lower().endswith(suffix)]
    if len(matches) != 1:
        raise UserError(
            f"the archive has {len(matches)} {suffix} files, not 1; unpack it and name one pair"
        )
    return matches[0]


def read_metadata(path: Path) -> Metadata:
    """Parse the metadata of an archive or a pair. Numbers that are not finite become None.

    Raises `UserError` unless it is a JSON object with a `global` object, within 64 MiB.
    """
    with open_member(path, META) as file:
        text = file.read(_MAX_METADATA_BYTES)
    try:
        metadata = json.loads(text, parse_float=_parse_finite, parse_constant=_parse_finite)
        if isinstance(metadata["global"], dict):
            return metadata
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise UserError("the metadata is not SigMF JSON, or is over 64 MiB; repair the .sigmf-meta")


def _parse_finite(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None


def create_metadata(sampling: Sampling, global_fields: Mapping[str, object]) -> Metadata:
    """Return metadata for float32 samples, with `global_fields` added and no annotations."""
    fields = {
        "core:version": "1.2.0",
        "core:datatype": "cf32_le" if sampling.iq else "rf32_le",
        "core:sample_rate": sampling.rate_hz,
        "core:recorder": "hfjax",
        "core:extensions": [EXTENSION],
        "hfjax:version": VERSION,
        "hfjax:offset_hz": sampling.offset_hz,
    }
    if sampling.lsb:
        fields["hfjax:lsb"] = True
    return {
        "global": fields | dict(global_fields),
        "captures": [{"core:sample_start": 0}],
        "annotations": [],
    }


def create_annotation(label: str, start: int, end: int | None) -> dict[str, Any]:
    """Return an annotation from sample `start` to `end`, or to the end of its capture if None."""
    annotation = {"core:sample_start": start, "core:label": label}
    return annotation if end is None else annotation | {"core:sample_count": end - start}


def encode_metadata(metadata: Metadata) -> bytes:
    """Return the content of a `.sigmf-meta` file."""
    return json.dumps(metadata, indent=2, allow_nan=False).encode() + b"\n"
