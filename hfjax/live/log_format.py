"""The signal log's SQLite schema, and connections that trust nothing in the file.

`streams` has a row for each run, with the fields of `StreamInfo` and `MonitorStatus`. Its
`end_unix_s` is the latest commit. `signals` has the fields of `SignalRecord`, and:

- `id`: the events' identifier, which continues across runs.
- `is_open`: 1 while in progress. The next run sets a killed run's to 0.
- `clip`: where the `.sigmf-meta` was saved, from the log's directory. It may since have been
  confirmed or deleted.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.core.files import write_atomically

APPLICATION_ID, VERSION = int.from_bytes(b"HFJX"), 1

STREAM_COLUMNS = {
    "id": "INTEGER PRIMARY KEY",
    "start_unix_s": "REAL NOT NULL",
    "end_unix_s": "REAL NOT NULL",
    "source": "TEXT NOT NULL",
    "description": "TEXT NOT NULL",
    "is_simulated": "INTEGER NOT NULL",
    "rate_hz": "REAL NOT NULL",
    "iq": "INTEGER NOT NULL",
    "band_hz": "TEXT NOT NULL",
    "passband_hz": "TEXT NOT NULL",
    "centre_freq_hz": "REAL",
    "model": "TEXT NOT NULL",
    "is_mirrored": "INTEGER NOT NULL",
    "state": "TEXT NOT NULL",
    "time_s": "REAL NOT NULL",
    "utc": "TEXT",
    "counts": "TEXT NOT NULL",
    "open_count": "INTEGER NOT NULL",
    "problems": "TEXT NOT NULL",
}
SIGNAL_COLUMNS = {
    "id": "INTEGER PRIMARY KEY",
    "stream_id": "INTEGER NOT NULL REFERENCES streams",
    "start_unix_s": "REAL NOT NULL",
    "end_unix_s": "REAL NOT NULL",
    "is_open": "INTEGER NOT NULL",
    "is_simulated": "INTEGER NOT NULL",
    "may_be_alias": "INTEGER NOT NULL",
    "clip": "TEXT",
    "file": "TEXT NOT NULL",
    "start_s": "REAL NOT NULL",
    "end_s": "REAL NOT NULL",
    "protocol": "TEXT NOT NULL",
    "mode": "TEXT",
    "confidence": "REAL NOT NULL",
    "centre_hz": "REAL NOT NULL",
    "bandwidth_hz": "REAL NOT NULL",
    "freq_hz": "REAL",
    "utc": "TEXT NOT NULL",
    "snr_db": "REAL NOT NULL",
    "candidates": "TEXT NOT NULL",
    "modulation": "TEXT",
    "baud": "REAL",
    "shift_hz": "REAL",
    "tone_count": "INTEGER",
    "tone_spacing_hz": "REAL",
    "period_s": "REAL",
    "inverted": "INTEGER",
    "addresses": "TEXT",
}
JSON_COLUMNS = {"band_hz", "passband_hz", "counts", "problems", "candidates", "addresses"}
BOOLEAN_COLUMNS = {"is_simulated", "iq", "is_mirrored", "is_open", "may_be_alias", "inverted"}

_TABLES = {"streams": STREAM_COLUMNS, "signals": SIGNAL_COLUMNS}
_HEADER_BYTES = 100
_BUSY_TIMEOUT_S = 1.0


def create_log(path: Path) -> None:
    """Write an empty log to `path` atomically."""
    with (
        write_atomically(path) as temporary_path,
        closing(sqlite3.connect(":memory:")) as connection,
    ):
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {VERSION}")
        for table, columns in _TABLES.items():
            definitions = ", ".join(f"{name} {kind}" for name, kind in columns.items())
            connection.execute(f"CREATE TABLE {table} ({definitions}) STRICT")
        connection.execute("CREATE INDEX signals_by_end ON signals (end_unix_s)")
        temporary_path.write_bytes(connection.serialize())


def read_identity(path: Path) -> tuple[int, int] | None:
    """Return the application identifier and the version of an SQLite file, or None for any other.

    The file is opened as immutable, so no journal is replayed into it. Python's `open` would not
    do: closing a descriptor releases the POSIX locks of this process's connections to the file.
    """
    if not path.is_file() or path.stat().st_size < _HEADER_BYTES:
        return None
    with (
        report_log_errors(path),
        closing(sqlite3.connect(_format_uri(path, "immutable=1"), uri=True)) as connection,
    ):
        # This skips the check of the file's length, which fails during another's checkpoint.
        connection.execute("PRAGMA writable_schema = ON")
        try:
            return _query_identity(connection)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
    return None


def check_identity(path: Path, identity: tuple[int, int] | None) -> None:
    """Raise `UserError` unless `identity` is that of a log that this release reads."""
    application_id, version = identity or (0, 0)
    if application_id != APPLICATION_ID:
        raise UserError(f"{path} is not an hfjax log; name another file")
    if version > VERSION:
        raise UserError(
            f"{path} has format version {version} and this release reads up to {VERSION}; "
            "upgrade hfjax"
        )


def connect_to_log(path: Path, *, is_writer: bool) -> sqlite3.Connection:
    """Open the existing log at `path`, with its triggers and views disabled.

    Raises `UserError` if it is not a log that this release reads.
    """
    # A reader opens it for writing too, or else SQLite would leave its -wal and -shm files behind.
    is_on_read_only_media = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    query = "immutable=1" if is_on_read_only_media and not is_writer else "mode=rw"
    with report_log_errors(path):
        connection = sqlite3.connect(
            _format_uri(path, query),
            timeout=_BUSY_TIMEOUT_S,
            uri=True,
            check_same_thread=False,
        )
        try:
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, True)
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_TRUSTED_SCHEMA, False)
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_VIEW, False)
            connection.execute(f"PRAGMA query_only = {not is_writer}")
            _check_schema(path, connection)
        except BaseException:
            connection.close()
            raise
    return connection


@contextmanager
def report_log_errors(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into `UserError`."""
    try:
        yield
    except sqlite3.Error as error:
        raise UserError(f"the log {path} cannot be used ({error})") from None


def _format_uri(path: Path, query: str) -> str:
    return f"{path.absolute().as_uri()}?{query}"


def _query_identity(connection: sqlite3.Connection) -> tuple[int, int]:
    (application_id,) = connection.execute("PRAGMA application_id").fetchone()
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    return application_id, version


def _check_schema(path: Path, connection: sqlite3.Connection) -> None:
    """A view, a virtual table or a generated column in a table's place would run the file's SQL."""
    check_identity(path, _query_identity(connection))
    for table, columns in _TABLES.items():
        kinds = connection.execute("SELECT type, strict FROM pragma_table_list(?)", [table])
        stored = "SELECT name FROM pragma_table_xinfo(?) WHERE NOT hidden"
        if kinds.fetchall() != [("table", 1)] or not columns.keys() <= {
            name for (name,) in connection.execute(stored, [table])
        }:
            raise UserError(f"the table {table} in {path} has been altered; name another file")
