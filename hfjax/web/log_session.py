"""The page's view of a signal log, which another process may still be writing."""

import time
from dataclasses import replace
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.live.events import StreamInfo, parse_unix_s
from hfjax.live.log_reader import LoggedSignal, LoggedStream, LogReader
from hfjax.web.audio import Audio, read_clip_audio
from hfjax.web.monitor_session import label_counts
from hfjax.web.session import Session, SessionStatus
from hfjax.web.signal_index import IndexedSignal

# A running job commits several times a second.
_STALE_S = 10.0
_BATCH_SIZE = 5000


class LogSession(Session):
    """Its axes are Unix time and absolute frequency, which all of a log's streams share.

    Raises `UserError` if the file is not a log that this version can read.
    """

    def __init__(self, path: Path) -> None:
        self._reader = LogReader(path)
        self._streams = self._reader.read_streams()
        self._open_signals: dict[int, LoggedSignal] = {}
        self._read_error: tuple[str, ...] = ()
        self._is_loading = True
        super().__init__(waterfall=None)

    def poll_source(self) -> None:
        try:
            self._read_changes()
            self._read_error = ()
        except (UserError, OSError) as error:
            self._read_error, self._is_loading = (str(error),), False
        self.poll_interval_s = 0.0 if self._is_loading else 0.5

    def get_status(self) -> SessionStatus:
        streams, name = self._streams, self._reader.path.name
        if not streams:
            return SessionStatus(
                kind="log", name=name, state="starting", band_hz=(0, 4000), observed_spans=[]
            )
        latest = streams[-1]
        state, problems = latest.status.state, latest.status.problems
        if state not in ("stopped", "failed") and not _is_live(latest):
            state, problems = "stopped", ("Its job no longer writes to the log.",)
        edges_hz = [
            _to_axis_hz(stream.info, edge_hz)
            for stream in streams
            for edge_hz in stream.info.band_hz
        ]
        return SessionStatus(
            kind="log",
            name=name,
            description=latest.info.description,
            is_simulated=any(stream.info.is_simulated for stream in streams),
            state="loading" if self._is_loading else state,
            problems=problems + self._read_error,
            counts=label_counts(latest.status.counts),
            band_hz=(min(edges_hz), max(edges_hz)),
            observed_spans=[_find_span(stream) for stream in streams],
            origin_unix_s=0.0,
        )

    def read_audio(self, signal: IndexedSignal) -> Audio:
        return read_clip_audio(self._reader.find_clip(signal.signal_id), signal.record)

    def _read_changes(self) -> None:
        """Only open signals change, so this reads them and the next batch of new ones."""
        self._streams = self._reader.read_streams()
        live_ids = [stream.stream_id for stream in self._streams[-1:] if _is_live(stream)]
        previous, signals = self._open_signals, []
        if previous:
            signals = self._reader.read_signals(ids=previous)
            self.index.remove_signals(list(previous.keys() - {item.signal_id for item in signals}))
        batch = self._reader.read_signals(after_id=self.index.find_max_id(), limit=_BATCH_SIZE)
        self._is_loading &= len(batch) == _BATCH_SIZE
        # A job that was killed leaves its signals open.
        current = [
            replace(signal, is_open=False)
            if signal.is_open and signal.stream_id not in live_ids
            else signal
            for signal in signals + batch
        ]
        self.index.update_signals(
            _locate_signal(signal) for signal in current if signal != previous.get(signal.signal_id)
        )
        self._open_signals = {
            signal.signal_id: signal
            for signal, logged in zip(current, signals + batch, strict=True)
            if logged.is_open
        }


def _to_axis_hz(info: StreamInfo, centre_hz: float) -> float:
    freq_hz = info.to_freq_hz(centre_hz)
    return centre_hz if freq_hz is None else freq_hz


def _is_live(stream: LoggedStream) -> bool:
    has_ended = stream.status.state in ("stopped", "failed")
    return not has_ended and time.time() - stream.end_unix_s < _STALE_S


def _find_span(stream: LoggedStream) -> tuple[float, float]:
    if stream.status.utc is None:
        return stream.start_unix_s, stream.start_unix_s
    end_s = parse_unix_s(stream.status.utc)
    return end_s - stream.status.time_s, end_s


def _locate_signal(signal: LoggedSignal) -> IndexedSignal:
    record, times_s = signal.record, (signal.start_unix_s, signal.end_unix_s)
    axis_hz = record.centre_hz if record.freq_hz is None else record.freq_hz
    return IndexedSignal(signal.signal_id, record, signal.is_open, *times_s, axis_hz)
