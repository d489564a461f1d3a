"""The page's signals in a temporary SQLite file, so that memory stays flat as they accumulate."""

import itertools
import json
import pickle
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat

from hfjax.core.types import SignalRecord

MAX_SIGNAL_COUNT = 1_000_000
MAX_BOX_COUNT = 1500
_BATCH_SIZE = 1000
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -4096;
CREATE TABLE signals (
    id INTEGER PRIMARY KEY, start_s REAL, end_s REAL, is_active INTEGER, axis_hz REAL,
    freq_hz REAL, bandwidth_hz REAL, protocol TEXT, mode TEXT, confidence REAL, snr_db REAL,
    baud REAL, search_text TEXT
);
CREATE INDEX signals_by_start ON signals (start_s);
CREATE INDEX signals_by_end ON signals (iif(is_active, 1e99, end_s));
CREATE INDEX signals_by_protocol ON signals (protocol);
CREATE TABLE records (id INTEGER PRIMARY KEY, entry BLOB);
"""
_CONDITIONS = {
    "protocol": "protocol = :protocol",
    "min_snr_db": "snr_db >= :min_snr_db",
    "is_active": "is_active = :is_active",
    "low_hz": "axis_hz + bandwidth_hz / 2 >= :low_hz",
    "high_hz": "axis_hz - bandwidth_hz / 2 <= :high_hz",
    "start_s": "iif(is_active, 1e99, end_s) >= :start_s",
    # The unary plus selects the index on the end, which is the selective one at the live edge.
    "end_s": "+start_s <= :end_s",
}


class IndexedSignal(NamedTuple):
    """A record, with its position on the page's axes of time and frequency."""

    signal_id: int
    record: SignalRecord
    is_active: bool
    start_s: float
    end_s: float
    axis_hz: float

    @classmethod
    def from_stream(cls, signal_id: int, record: SignalRecord, is_active: bool) -> "IndexedSignal":
        """Return `record` on the axes of its own stream."""
        return cls(signal_id, record, is_active, record.start_s, record.end_s, record.centre_hz)


class SignalFilter(BaseModel):
    """Which signals to return. Every word of `text` must occur in a name or an address."""

    text: str = Field("", max_length=200)
    protocol: str | None = None
    min_snr_db: FiniteFloat | None = None
    is_active: bool | None = None
    low_hz: FiniteFloat | None = None
    high_hz: FiniteFloat | None = None
    start_s: FiniteFloat | None = None
    end_s: FiniteFloat | None = None

    def build_condition(self) -> tuple[str, dict[str, Any]]:
        """Return an SQL condition and its named parameters."""
        values = self.model_dump(include=set(_CONDITIONS), exclude_none=True)
        words = {f"word{index}": word for index, word in enumerate(self.text.casefold().split())}
        terms = [_CONDITIONS[name] for name in values]
        terms += [f"instr(search_text, :{name})" for name in words]
        return " AND ".join(terms) or "1", values | words


class BoxQuery(SignalFilter):
    """A filter, and the size of the cells in which very many signals are merged."""

    cell_s: float = Field(1.0, ge=1e-6, le=1e12)
    cell_hz: float = Field(1.0, ge=1e-6, le=1e12)


class TableQuery(SignalFilter):
    """A filter, an order, and a range of the rows."""

    sort: Literal[
        "start_s", "duration_s", "freq_hz", "bandwidth_hz", "protocol", "mode", "confidence",
        "snr_db", "baud",
    ] = "start_s"  # fmt: skip
    is_descending: bool = False
    offset: int = Field(0, ge=0, le=MAX_SIGNAL_COUNT)
    limit: int = Field(100, ge=1, le=500)

    def build_order(self) -> str:
        """Return the terms of an SQL ORDER BY."""
        column = "end_s - start_s" if self.sort == "duration_s" else self.sort
        direction = "DESC" if self.is_descending else "ASC"
        nulls = "NULLS LAST" if self.sort in ("mode", "baud") else ""
        return f"{column} {direction} {nulls}, id {direction}"


class SignalIndex:
    """The latest state of each signal. Any thread may call any method.

    Attributes:
        revision: It increases at each change.
        signal_count: The signals held. Past `max_count`, the earliest that have ended are dropped.
        dropped_count: The signals that have been dropped so.
        active_ids: The signals that have not ended.
    """

    def __init__(self, max_count: int = MAX_SIGNAL_COUNT) -> None:
        self.revision = self.signal_count = self.dropped_count = 0
        self.active_ids: frozenset[int] = frozenset()
        self._max_count, self._lock = max_count, threading.RLock()
        # An empty name is a private file, which SQLite deletes.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)

    def update_signals(self, signals: Iterable[IndexedSignal]) -> None:
        """Add `signals`, or replace those with the same ids."""
        for batch in itertools.batched(signals, _BATCH_SIZE):
            latest = {signal.signal_id: signal for signal in batch}
            # Only this process can reach the file, so its pickles are never foreign.
            entries = [(signal_id, pickle.dumps(signal)) for signal_id, signal in latest.items()]
            rows = [_build_row(signal) for signal in latest.values()]
            with self._lock, self._database as database:
                self._delete_rows(list(latest))
                database.executemany(f"INSERT INTO signals VALUES (?{', ?' * 12})", rows)
                database.executemany("INSERT INTO records VALUES (?, ?)", entries)
                self.signal_count += len(latest)
                self.active_ids |= {key for key, signal in latest.items() if signal.is_active}
                self._drop_earliest()

    def remove_signals(self, signal_ids: Sequence[int]) -> None:
        """Delete the signals with these ids, where they exist."""
        if signal_ids:
            with self._lock, self._database:
                self._delete_rows(signal_ids)

    def get_signals(self, signal_ids: Sequence[int]) -> list[IndexedSignal]:
        """Return the signals with these ids, in that order, where they exist."""
        rows = self._fetch_rows(
            "SELECT entry FROM json_each(?) JOIN records ON records.id = value ORDER BY key",
            [json.dumps(signal_ids)],
        )
        return [pickle.loads(entry) for (entry,) in rows]

    def query_table(self, query: TableQuery) -> tuple[int, list[IndexedSignal]]:
        """Return how many signals match `query`, and those in its range of rows."""
        condition, values = query.build_condition()
        with self._lock:
            [(count,)] = self._fetch_rows(f"SELECT count(*) FROM signals WHERE {condition}", values)
            return count, self.get_signals(self._list_ids(query, query.offset, query.limit))

    def iterate_batches(self, query: TableQuery) -> Iterator[list[IndexedSignal]]:
        """Yield every signal that matches `query`, in its order, whatever its range of rows."""
        for signal_ids in itertools.batched(self._list_ids(query, 0, -1), _BATCH_SIZE):
            yield self.get_signals(signal_ids)

    def query_boxes(self, query: BoxQuery) -> tuple[list[tuple[Any, ...]], bool]:
        """Return at most `MAX_BOX_COUNT` boxes, and whether there are more signals than that.

        If there are, signals of one protocol in the same cells share a box, which has the id of
        the first. Boxes are ordered with active ones first, and then by their time on the air.
        Each is (id, start_s, end_s, is_active, axis_hz, bandwidth_hz, protocol).
        """
        condition, values = query.build_condition()
        matches = f"FROM signals WHERE {condition}"
        boxes = self._fetch_rows(
            f"SELECT * FROM (SELECT id, start_s, end_s, is_active, axis_hz, bandwidth_hz, protocol "
            f"{matches} LIMIT {MAX_BOX_COUNT + 1}) ORDER BY is_active DESC, start_s - end_s, id",
            values,
        )
        if len(boxes) <= MAX_BOX_COUNT:
            return boxes, False
        low_hz, high_hz = "min(axis_hz - bandwidth_hz / 2)", "max(axis_hz + bandwidth_hz / 2)"
        boxes = self._fetch_rows(
            f"SELECT min(id), min(start_s), max(end_s), is_active, ({low_hz} + {high_hz}) / 2, "
            f"{high_hz} - {low_hz}, protocol {matches} GROUP BY CAST(start_s / :cell_s AS INT), "
            "CAST(axis_hz / :cell_hz AS INT), protocol, is_active "
            f"ORDER BY is_active DESC, sum(start_s - end_s) LIMIT {MAX_BOX_COUNT}",
            values | {"cell_s": query.cell_s, "cell_hz": query.cell_hz},
        )
        return boxes, True

    def query_spans(self, query: SignalFilter, protocol: str) -> list[tuple[float, float]]:
        """Return (start_s, end_s) of each match with this `protocol`."""
        condition, values = query.build_condition()
        return self._fetch_rows(
            f"SELECT start_s, end_s FROM signals WHERE protocol = :name AND {condition}",
            values | {"name": protocol},
        )

    def list_protocols(self) -> list[str]:
        """Return the protocols that occur, in alphabetical order."""
        rows = self._fetch_rows("SELECT DISTINCT protocol FROM signals ORDER BY protocol", [])
        return [protocol for (protocol,) in rows]

    def count_protocols(self) -> list[tuple[str, int]]:
        """Return each protocol with its number of signals, the commonest first."""
        return self._fetch_rows(
            "SELECT protocol, count(*) FROM signals GROUP BY protocol ORDER BY 2 DESC, 1", []
        )

    def find_max_id(self) -> int:
        """Return the highest id, or 0 if there is no signal."""
        return self._fetch_rows("SELECT ifnull(max(id), 0) FROM signals", [])[0][0]

    def close(self) -> None:
        """Delete the file."""
        with self._lock:
            self._database.close()

    def _list_ids(self, query: TableQuery, offset: int, limit: int) -> list[int]:
        condition, values = query.build_condition()
        rows = self._fetch_rows(
            f"SELECT id FROM signals WHERE {condition} ORDER BY {query.build_order()} "
            f"LIMIT {limit} OFFSET {offset}",
            values,
        )
        return [signal_id for (signal_id,) in rows]

    def _fetch_rows(self, statement: str, values: Any) -> list[Any]:
        with self._lock:
            return self._database.execute(statement, values).fetchall()

    def _delete_rows(self, signal_ids: Sequence[int]) -> None:
        keys = [(signal_id,) for signal_id in signal_ids]
        self._database.executemany("DELETE FROM records WHERE id = ?", keys)
        cursor = self._database.executemany("DELETE FROM signals WHERE id = ?", keys)
        self.signal_count -= cursor.rowcount
        self.active_ids = self.active_ids.difference(signal_ids)
        self.revision += 1

    def _drop_earliest(self) -> None:
        if self.signal_count > self._max_count:
            rows = self._fetch_rows(
                "SELECT id FROM signals WHERE NOT is_active ORDER BY start_s LIMIT ?",
                [self.signal_count - self._max_count],
            )
            self._delete_rows([signal_id for (signal_id,) in rows])
            self.dropped_count += len(rows)


def _build_row(signal: IndexedSignal) -> tuple[Any, ...]:
    record = signal.record
    addresses = itertools.chain.from_iterable((record.addresses or {}).values())
    words = [record.protocol, record.mode, record.modulation, *addresses]
    return (
        signal.signal_id,
        float(signal.start_s),
        float(signal.end_s),
        signal.is_active,
        float(signal.axis_hz),
        float(record.centre_hz if record.freq_hz is None else record.freq_hz),
        float(record.bandwidth_hz),
        record.protocol,
        record.mode,
        float(record.confidence),
        float(record.snr_db),
        None if record.baud is None else float(record.baud),
        " ".join(filter(None, words)).casefold(),
    )
