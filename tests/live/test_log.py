"""The SQLite log: its round trip, its guards, and a disk or a reader that gets in the way."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hfjax.core.errors import UserError
from hfjax.core.types import SignalRecord
from hfjax.live import log_format, log_writer
from hfjax.live.events import MonitorStatus
from hfjax.live.log_reader import LogReader, is_signal_log
from hfjax.live.log_writer import LogWriter
from tests.live.builders import ORIGIN_UNIX_S, create_event, create_info, wait_until


@pytest.fixture(autouse=True)
def _commit_quickly(monkeypatch):
    monkeypatch.setattr(log_writer, "COMMIT_INTERVAL_S", 0.01)
    monkeypatch.setattr(log_format, "_BUSY_TIMEOUT_S", 0.05)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "night #1?.sqlite"


@contextmanager
def open_writer(path, **changes):
    with closing(LogWriter(path)) as writer:
        writer.start_stream(create_info(**changes))
        yield writer


def execute_script(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def list_ids(path, *span, **options):
    return [signal.signal_id for signal in LogReader(path).read_signals(*span, **options)]


def test_schema_has_every_record_field():
    assert {field.name for field in fields(SignalRecord)} <= log_format.SIGNAL_COLUMNS.keys()


@given(text=st.text(), number=st.floats(-1e9, 1e9), inverted=st.none() | st.booleans())
def test_log_round_trip(tmp_path_factory, text, number, inverted):
    path = tmp_path_factory.mktemp("log") / "a.db"
    addresses = {"to": [text, "'); DROP TABLE signals; --"], "from": []}
    event = create_event(
        "end", 1, protocol=text, baud=number, tone_count=8, inverted=inverted, addresses=addresses
    )
    status = MonitorStatus(state="stopped", counts={"gaps": 2}, problems=(text,))
    with open_writer(path) as writer:
        writer.add_event(event)
        writer.set_status(status)
    (signal,), (stream,) = LogReader(path).read_signals(), LogReader(path).read_streams()
    assert (signal.record, signal.is_open) == (event.record, False)
    assert (signal.start_unix_s, signal.end_unix_s) == (ORIGIN_UNIX_S + 10, ORIGIN_UNIX_S + 20)
    assert (stream.info, stream.status) == (create_info(), status)
    assert list(path.parent.iterdir()) == [path]


def test_read_signals_filters(path):
    with open_writer(path) as writer:
        for signal_id in range(1, 6):
            writer.add_event(create_event("end", signal_id, 10 * signal_id, 10 * signal_id + 5))
        wait_until(lambda: list_ids(path) == [1, 2, 3, 4, 5])
        writer.add_event(create_event("end", 4, is_retracted=True))
    assert list_ids(path, ORIGIN_UNIX_S + 24, ORIGIN_UNIX_S + 31) == [2, 3]
    assert list_ids(path, after_id=1, limit=2) == [2, 3]
    assert list_ids(path, ids={5, 4, 1}) == [1, 5]


def test_restart_continues_log_and_ends_open_signals(path):
    with open_writer(path) as writer:
        writer.add_event(create_event("start", writer.next_signal_id))
        with pytest.raises(UserError, match="another hfjax job"):
            LogWriter(path)
    assert LogReader(path).read_signals()[0].is_open
    with open_writer(path) as writer:
        writer.add_event(create_event("end", writer.next_signal_id))
    signals = LogReader(path).read_signals()
    assert [(item.signal_id, item.stream_id, item.is_open) for item in signals] == [
        (1, 1, False),
        (2, 2, False),
    ]
    assert LogReader(path).read_streams()[0].status.state == "failed"
    with pytest.raises(UserError, match="has real signals"), open_writer(path, is_simulated=True):
        pass


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("PRAGMA application_id = 7", "not an hfjax log"),
        ("PRAGMA user_version = 2", "upgrade hfjax"),
        ("ALTER TABLE signals RENAME TO a; CREATE VIEW signals AS SELECT * FROM a", "altered"),
        ("ALTER TABLE signals DROP baud; ALTER TABLE signals ADD baud REAL AS (1)", "altered"),
        (None, "not an hfjax log"),
    ],
)
def test_foreign_or_newer_file_is_rejected_untouched(path, script, message):
    if script:
        log_format.create_log(path)
        execute_script(path, script)
    else:
        path.write_text("my notes\n" * 100)
    content = path.read_bytes()
    assert is_signal_log(path) == bool(script)
    for open_log in LogWriter, LogReader:
        with pytest.raises(UserError, match=message):
            open_log(path)
    assert path.read_bytes() == content and list(path.parent.iterdir()) == [path]


def test_triggers_in_log_do_not_run_and_added_columns_are_preserved(path):
    log_format.create_log(path)
    execute_script(
        path,
        "ALTER TABLE signals ADD note TEXT DEFAULT 'mine';"
        "CREATE TRIGGER erase AFTER INSERT ON signals BEGIN DELETE FROM signals; END",
    )
    with open_writer(path) as writer:
        writer.add_event(create_event("end", 1))
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT id, note FROM signals").fetchall() == [(1, "mine")]


def test_rejected_row_is_counted_and_blocks_no_other(path):
    with open_writer(path) as writer:
        writer.add_event(create_event("end", 1, snr_db=float("nan")))
        writer.add_event(create_event("end", 2))
    assert (list_ids(path), writer.unlogged_count, writer.problem) == ([2], 1, None)


def test_open_read_transaction_does_not_block_writer(path):
    with open_writer(path) as writer, closing(sqlite3.connect(path)) as slow_reader:
        slow_reader.executescript("BEGIN; SELECT * FROM signals")
        writer.add_event(create_event("end", 1))
        wait_until(lambda: list_ids(path) == [1])
        assert writer.error_count == 0


def test_reader_in_same_process_leaves_writer_its_locks(path):
    """Without them, another process would delete the write-ahead log as it closed."""
    script = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); "
    script += "print(*c.execute('SELECT count(*) FROM signals').fetchone()); c.close()"
    command = [sys.executable, "-c", script, path]
    with open_writer(path) as writer:
        assert is_signal_log(path) and list_ids(path) == []
        assert int(subprocess.check_output(command)) == 0
        writer.add_event(create_event("end", 1))
        wait_until(lambda: int(subprocess.check_output(command)) == 1, timeout_s=10)


def test_full_disk_is_reported_and_recovered_from(path, monkeypatch):
    monkeypatch.setattr(log_writer, "MAX_PENDING_SIGNALS", 100)
    with open_writer(path) as writer:
        # SQLite reports this limit as it does a full disk.
        writer._connection.execute("PRAGMA max_page_count = 1").fetchall()
        for signal_id in range(1, 104):
            writer.add_event(create_event("end", signal_id, protocol="x" * 5000))
        wait_until(lambda: writer.problem)
        assert "full" in writer.problem and writer.unlogged_count == 3
        writer._connection.execute("PRAGMA max_page_count = 100000").fetchall()
    assert writer.problem is None and list_ids(path) == list(range(1, 101))


def test_version_1_log_opens_and_continues(tmp_path, fixtures):
    path = Path(shutil.copy(fixtures / "log-v1.sqlite", tmp_path))
    (signal,) = LogReader(path).read_signals()
    assert signal.record == create_event("end", 1).record
    assert LogReader(path).read_streams()[0].info == create_info()
    with open_writer(path) as writer:
        writer.add_event(create_event("end", writer.next_signal_id))
    assert list_ids(path) == [1, 2]
