"""Listing files, and writing them so that a crash, a full disk or a second job loses nothing."""

import errno
import glob
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from hfjax.core.errors import UserError

LOCK_SUFFIX = ".lock"
_PARTIAL_SUFFIX = ".partial"


def list_files(directory: Path) -> list[Path]:
    """Return every file under `directory` that is not hidden, following links to directories."""
    names = glob.glob("**", root_dir=directory, recursive=True)  # noqa: PTH207
    return sorted(directory / name for name in names if not (directory / name).is_dir())


def check_output_path(path: Path, overwrite: bool) -> None:
    """Raise `UserError` if `path` is a directory, or exists and `overwrite` is false."""
    if path.is_dir():
        raise UserError(f"{path} is a directory; name a file")
    if path.exists() and not overwrite:
        raise UserError(f"{path} already exists; choose another name or pass `overwrite`")


def acquire_lock(lock_path: Path, output_path: Path) -> AbstractContextManager[object]:
    """Take the lock on `output_path` without waiting. Raises `UserError` if that fails."""
    from filelock import FileLock, Timeout  # A command that writes no file starts sooner.

    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise UserError(f"another hfjax job is writing to {output_path}; wait for it") from None
    except OSError as error:
        is_under_a_file = error.errno in (errno.EEXIST, errno.ENOTDIR)
        cause = "its path runs through a file" if is_under_a_file else error.strerror
        raise UserError(f"cannot write {output_path} ({cause}); choose another path") from None


@contextmanager
def lock_output_file(path: Path, overwrite: bool) -> Iterator[None]:
    """Lock `path` while its content is computed, so that a second job cannot replace the result.

    Raises `UserError` before the work if `path` is locked or unwritable, or exists and `overwrite`
    is false.
    """
    check_output_path(path, overwrite)
    lock_path = path.with_name(f".{path.name}{LOCK_SUFFIX}")
    with acquire_lock(lock_path, path):
        try:
            check_output_path(path, overwrite)
            yield
        finally:
            with suppress(OSError):  # Windows deletes it on release instead.
                lock_path.unlink()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}{_PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as strict JSON."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")
