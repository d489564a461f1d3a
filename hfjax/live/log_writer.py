"""Appending signals to a log from a thread of its own, so that the disk never delays a capture."""

import json
import os
import sqlite3
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file
from hfjax.live import log_format
from hfjax.live.events import MonitorStatus, SignalEvent, StreamInfo, parse_unix_s

COMMIT_INTERVAL_S = 0.2
MAX_PENDING_SIGNALS = 50_000
"""While the log cannot be written, this many signals wait in memory."""
_KILLED = "hfjax was killed, or the computer stopped"


class LogWriter:
    """Locks the log at `path` until `close`, and creates it if it is missing or empty.

    A failed write is retried for as long as the stream lasts. Raises `UserError` if the file is not
    a log that this release writes, or if another job is writing it.

    Attributes:
        next_signal_id: The first identifier that the log does not have.
        problem: Why the latest write failed, or None.
        error_count: The writes that failed.
        unlogged_count: The signals that were rejected, or discarded because too many were pending.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None
        self.error_count = self.unlogged_count = 0
        # Through a symbolic link too, one file has one lock.
        self._real_path = path = path.resolve()
        with ExitStack() as resources:
            resources.enter_context(lock_output_file(path, overwrite=True))
            if not path.exists() or (path.is_file() and not path.stat().st_size):
                log_format.create_log(path)
            log_format.check_identity(self.path, log_format.read_identity(path))
            self._connection = log_format.connect_to_log(path, is_writer=True)
            resources.enter_context(closing(self._connection))
            with log_format.report_log_errors(self.path):
                # With a write-ahead log, no reader blocks a commit.
                self._connection.execute("PRAGMA journal_mode = WAL")
                self._connection.execute("PRAGMA synchronous = FULL")
                self._connection.execute("PRAGMA journal_size_limit = 8000000")
                self.next_signal_id = self._find_next_id("signals")
                self._stream_id = self._find_next_id("streams")
            self._resources = resources.pop_all()
        self._lock, self._closing = Lock(), Event()
        self._events: dict[int, SignalEvent] = {}
        self._clips: dict[int, str] = {}
        self._status = MonitorStatus()
        self._thread = Thread(target=self._commit_until_closed, name="hfjax log", daemon=True)

    def start_stream(self, info: StreamInfo) -> None:
        """Add a stream, and end any that a killed job left open.

        Raises `UserError` if that fails, or would mix simulated and real signals.
        """
        self._info, self._start_unix_s = info, time.time()
        with log_format.report_log_errors(self.path), self._connection as connection:
            query = "SELECT 1 FROM signals WHERE is_simulated != ? LIMIT 1"
            if connection.execute(query, [info.is_simulated]).fetchall():
                kind = "real" if info.is_simulated else "simulated"
                raise UserError(f"{self.path} has {kind} signals; name another file as `log`")
            connection.execute("UPDATE signals SET is_open = 0 WHERE is_open")
            connection.execute(
                "UPDATE streams SET state = 'failed', open_count = 0, problems = ? "
                "WHERE state NOT IN ('stopped', 'failed')",
                [json.dumps([_KILLED])],
            )
            self._write_stream(self._status)
        self._thread.start()

    def add_event(self, event: SignalEvent) -> None:
        """Queue `event`, in place of any earlier one of its signal."""
        with self._lock:
            if len(self._events) < MAX_PENDING_SIGNALS or event.signal_id in self._events:
                self._events[event.signal_id] = event
            elif event.kind == "end" and not event.is_retracted:
                self.unlogged_count += 1

    def set_clip(self, signal_id: int, clip_path: Path) -> None:
        """Queue the path of the clip of a signal that has had an event."""
        try:  # Relative, so that the log and its clips can be moved together.
            name = os.path.relpath(clip_path.resolve(), self._real_path.parent)
        except ValueError:  # Windows has no relative path to another drive.
            name = str(clip_path.resolve())
        with self._lock:
            if len(self._clips) < MAX_PENDING_SIGNALS:
                self._clips[signal_id] = Path(name).as_posix()

    def set_status(self, status: MonitorStatus) -> None:
        """Queue the stream's `status`."""
        self._status = status

    def close(self) -> None:
        """Write what is pending and release the log. `problem` is set if that fails."""
        with self._resources:
            self._closing.set()
            if self._thread.is_alive():
                self._thread.join()

    def _find_next_id(self, table: str) -> int:
        return self._connection.execute(f"SELECT ifnull(max(id), 0) + 1 FROM {table}").fetchone()[0]

    def _commit_until_closed(self) -> None:
        while not self._closing.wait(COMMIT_INTERVAL_S):
            self._commit_pending()
        self._commit_pending()

    def _commit_pending(self) -> None:
        with self._lock:
            events, clips = dict(self._events), dict(self._clips)
        try:
            with self._connection as connection:
                # First, so that a log that is still unwritable costs one statement.
                self._write_stream(self._status)
                rejected = [event for event in events.values() if not self._write_signal(event)]
                connection.executemany(
                    "UPDATE signals SET clip = ? WHERE id = ?",
                    [(_encode_value("clip", name), key) for key, name in clips.items()],
                )
        except Exception as error:  # Whatever it is, this thread must outlive it.
            self.error_count += 1
            self.problem = f"the log {self.path} cannot be written ({error})"
            return
        self.problem = None
        with self._lock:
            self.unlogged_count += sum(event.kind == "end" for event in rejected)
            _remove_written(self._events, events)
            _remove_written(self._clips, clips)

    def _write_stream(self, status: MonitorStatus) -> None:
        times = {"start_unix_s": self._start_unix_s, "end_unix_s": time.time()}
        row = {"id": self._stream_id} | times | self._info.to_dict() | status.to_dict()
        self._upsert_row("streams", row)

    def _write_signal(self, event: SignalEvent) -> bool:
        """Return False if a constraint rejects the row, which no retry would change."""
        if event.is_retracted:
            self._connection.execute("DELETE FROM signals WHERE id = ?", [event.signal_id])
            return True
        record = event.record
        start_unix_s = parse_unix_s(record.utc)
        row = {
            "id": event.signal_id,
            "stream_id": self._stream_id,
            "start_unix_s": start_unix_s,
            "end_unix_s": start_unix_s + record.end_s - record.start_s,
            "is_open": event.kind != "end",
            "is_simulated": event.is_simulated,
            "may_be_alias": event.may_be_alias,
        }
        try:
            self._upsert_row("signals", row | record.to_dict())
        except sqlite3.IntegrityError:
            return False
        return True

    def _upsert_row(self, table: str, row: Mapping[str, Any]) -> None:
        """Columns that a user has added keep their values."""
        updates = ", ".join(f"{name} = excluded.{name}" for name in row)
        self._connection.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT (id) DO UPDATE SET {updates}",
            [_encode_value(name, value) for name, value in row.items()],
        )


def _remove_written[Value](pending: dict[int, Value], written: dict[int, Value]) -> None:
    """A value that arrived during the commit stays pending."""
    for key, value in written.items():
        if pending[key] is value:
            del pending[key]


def _encode_value(column: str, value: Any) -> Any:
    if value is not None and column in log_format.JSON_COLUMNS:
        return json.dumps(value)
    # A path that is not UTF-8 has surrogates, which SQLite cannot store.
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
