"""Versioned JSON headers, and output directories that one identifies."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hfjax.core.errors import UserError
from hfjax.core.files import LOCK_SUFFIX, acquire_lock, write_json

if TYPE_CHECKING:
    from hfjax.core.base_config import BaseConfig

Sections = Mapping[str, type["BaseConfig"]]
"""The keys of a header that contain a config, each with its class."""


def parse_versioned(text: str | bytes, source: Path, kind: str, version: int) -> dict[str, Any]:
    """Parse the JSON header `text` of the file `source`.

    Raises `UserError` if its format is not `kind`, or its version is above `version`.
    """
    try:
        header = json.loads(text)
        is_expected_kind, is_newer = header["format"] == kind, header["version"] > version
    except (ValueError, KeyError, TypeError, RecursionError):
        is_expected_kind = is_newer = False
    if not is_expected_kind:
        raise UserError(f"{source} is corrupt or is not in the {kind} format")
    if is_newer:
        raise UserError(
            f"{source} has format version {header['version']} and this release reads up to "
            f"{version}; upgrade hfjax"
        )
    return header


@contextmanager
def lock_output_directory(
    directory: Path,
    header_name: str,
    header: dict[str, Any],
    sections: Sections | None = None,
    derived_names: Collection[str] | None = None,
) -> Iterator[None]:
    """Lock a `directory` that is empty, or already contains the job that `header` describes.

    Args:
        directory: Created if it is missing.
        header_name: The file in `directory` that stores `header`.
        header: The job's identity, with `format` and `version`.
        sections: A config key that the stored header predates counts as having its default.
        derived_names: Files that follow from a header alone. If given, a different job that left
            nothing else, as after a failed start, is replaced.

    Raises:
        UserError: The directory is locked, or contains other files or a different job.
    """
    header, path = json.loads(json.dumps(header)), directory / header_name

    def is_resuming() -> bool:
        if not path.exists():
            _check_empty(directory)
            return False
        stored = parse_versioned(path.read_bytes(), path, header["format"], header["version"])
        for name, section in (sections or {}).items():
            stored[name] = _fill_defaults(stored.get(name), header[name], section)
        if not (difference := _find_difference(stored, header)):
            return True
        if derived_names is not None:
            names = {header_name, LOCK_SUFFIX, *derived_names}
            if all(entry.name in names or entry.is_dir() for entry in directory.rglob("*")):
                return False
        raise UserError(
            f"{directory} contains a different job ({difference}); choose another `out`"
        )

    is_resuming()  # So that a rejected directory gets no lock file.
    with acquire_lock(directory / LOCK_SUFFIX, directory):
        if not is_resuming():
            write_json(path, header)
        yield


def _check_empty(directory: Path) -> None:
    if directory.is_file():
        raise UserError(f"{directory} is a file; `out` needs a directory")
    if any(not entry.name.startswith(".") for entry in directory.glob("*")):
        raise UserError(f"{directory} contains other files; choose an empty or new `out`")


def _fill_defaults(stored: Any, requested: dict[str, Any], section: type["BaseConfig"]) -> Any:
    """Return `stored` as this release would have written it."""
    try:
        fields = {name: stored[name] for name in stored if name in section.model_fields}
        current = section.model_validate(fields).model_dump(mode="json")
    except (ValueError, TypeError):  # Not a config of this release, which the comparison reports.
        return stored
    return stored | {name: current[name] for name in current if name in requested}


def _find_difference(stored: Any, requested: Any, key: str = "") -> str | None:
    if isinstance(stored, dict) and isinstance(requested, dict):
        differences = (
            _find_difference(stored.get(name), requested.get(name), f"{key}.{name}")
            for name in stored | requested
        )
        return next(filter(None, differences), None)
    if stored == requested:
        return None
    return f"{key[1:]} is {stored!s:.60} there, {requested!s:.60} here"
