"""Reading a signal log, which another process may be writing."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hfjax.core.errors import UserError
from hfjax.core.types import Candidate, SignalRecord
from hfjax.live import log_format
from hfjax.live.clip_format import locate_clip
from hfjax.live.events import MonitorStatus, StreamInfo

type _Row = dict[str, Any]


@dataclass(frozen=True)
class LoggedSignal:
    """A row of `signals`. If its job was killed, it stays open until the log is next written."""

    signal_id: int
    stream_id: int
    record: SignalRecord
    start_unix_s: float
    end_unix_s: float
    is_open: bool
    is_simulated: bool
    may_be_alias: bool


@dataclass(frozen=True)
class LoggedStream:
    """One run of `listen`. `end_unix_s` is its latest commit, of which there are several a second,
    so an old one in a stream that has not stopped means that the job was killed."""

    stream_id: int
    info: StreamInfo
    status: MonitorStatus
    start_unix_s: float
    end_unix_s: float


def is_signal_log(path: Path) -> bool:
    """Return whether `path` is an SQLite database, and so not a recording."""
    return log_format.read_identity(path) is not None


class LogReader:
    """Each call has a connection of its own, so any thread may make it.

    The constructor and each method raise `UserError` if the file is foreign, newer or corrupt.
    """

    def __init__(self, path: Path) -> None:
        log_format.check_identity(path, log_format.read_identity(path))
        log_format.connect_to_log(path, is_writer=False).close()
        self.path = path

    def read_streams(self) -> list[LoggedStream]:
        """Return every stream, oldest first."""
        return self._select_rows(
            log_format.STREAM_COLUMNS, "streams ORDER BY id", [], _parse_stream
        )

    def read_signals(
        self,
        start_unix_s: float = -math.inf,
        end_unix_s: float = math.inf,
        *,
        after_id: int = 0,
        ids: Collection[int] | None = None,
        limit: int | None = None,
    ) -> list[LoggedSignal]:
        """Return the signals that overlap a span of Unix time, in the order of their identifiers.

        Args:
            start_unix_s: The span's start.
            end_unix_s: The span's end.
            after_id: Only those with a higher identifier.
            ids: Only these. One that is missing from the result has been retracted.
            limit: Only the first this many.
        """
        # The unary plus keeps SQLite on the primary key, which needs no sort.
        clause = "signals WHERE id > ? AND +end_unix_s >= ? AND start_unix_s <= ?"
        parameters: list[object] = [after_id, start_unix_s, end_unix_s]
        if ids is not None:
            clause += " AND id IN (SELECT value FROM json_each(?))"
            parameters.append(json.dumps(list(ids)))
        parameters.append(-1 if limit is None else limit)
        clause += " ORDER BY id LIMIT ?"
        return self._select_rows(log_format.SIGNAL_COLUMNS, clause, parameters, _parse_signal)

    def find_clip(self, signal_id: int) -> Path | None:
        """Return a signal's `.sigmf-meta`, or None if it has no clip or the clip is gone."""
        clause = "signals WHERE id = ? AND clip IS NOT NULL"
        names = self._select_rows(["clip"], clause, [signal_id], lambda row: row["clip"])
        return locate_clip(self.path.resolve().parent / names[0]) if names else None

    def _select_rows[Item](
        self,
        columns: Iterable[str],
        clause: str,
        parameters: Sequence[object],
        parse_row: Callable[[_Row], Item],
    ) -> list[Item]:
        with (
            log_format.report_log_errors(self.path),
            closing(log_format.connect_to_log(self.path, is_writer=False)) as connection,
        ):
            rows = connection.execute(f"SELECT {', '.join(columns)} FROM {clause}", parameters)
            try:
                return [parse_row(_decode_row(columns, row)) for row in rows]
            except (ValueError, TypeError, RecursionError) as error:
                raise UserError(f"the log {self.path} has a corrupt row ({error!s:.80})") from None


def _decode_row(columns: Iterable[str], values: Sequence[Any]) -> _Row:
    row = dict(zip(columns, values, strict=True))
    for name, value in row.items():
        if value is not None and name in log_format.JSON_COLUMNS:
            decoded = json.loads(value)
            row[name] = tuple(decoded) if isinstance(decoded, list) else decoded
        elif value is not None and name in log_format.BOOLEAN_COLUMNS:
            row[name] = bool(value)
    return row


def _build_dataclass[Item](kind: type[Item], row: _Row) -> Item:
    return kind(**{field.name: row[field.name] for field in fields(kind)})  # type: ignore[arg-type]


def _parse_stream(row: _Row) -> LoggedStream:
    info, status = _build_dataclass(StreamInfo, row), _build_dataclass(MonitorStatus, row)
    return LoggedStream(row["id"], info, status, row["start_unix_s"], row["end_unix_s"])


def _parse_signal(row: _Row) -> LoggedSignal:
    row["candidates"] = tuple(Candidate(**candidate) for candidate in row["candidates"])
    record = _build_dataclass(SignalRecord, row)
    return _build_dataclass(LoggedSignal, row | {"signal_id": row["id"], "record": record})
