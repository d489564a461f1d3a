"""The page's view of a recording, which fills in while it is scanned."""

from collections.abc import Iterable
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings.reader import Recording
from hfjax.web.audio import Audio, read_recorded_audio
from hfjax.web.session import Session, SessionStatus
from hfjax.web.signal_index import IndexedSignal
from hfjax.web.waterfall import Waterfall
from hfjax.wideband.events import ScanCounts, ScanEvent, SignalEnd, SignalEvent, SpectrumRow

# Only the rows that a recording fills take memory.
_WATERFALL_BYTES = 512 << 20
_WATERFALL_ROW_COUNT = 1 << 17


class RecordingSession(Session):
    """`events` is a scan of `recording`, which advances as the server polls."""

    def __init__(self, recording: Recording, events: Iterable[ScanEvent]) -> None:
        self._waterfall = Waterfall(_WATERFALL_BYTES, _WATERFALL_ROW_COUNT, is_preallocated=False)
        self._recording, self._events = recording, iter(events)
        self._duration_s, self._end_s = recording.duration_s, 0.0
        self._state, self.poll_interval_s = "scanning", 0.0
        self._problems: tuple[str, ...] = ()
        super().__init__(self._waterfall)

    def poll_source(self) -> None:
        try:
            event = next(self._events, None)
        except UserError as error:
            self._state, self._problems, event = "failed", (str(error),), None
        match event:
            case SpectrumRow():
                self._waterfall.add_row(event)
            case ScanCounts():
                self._end_s = event.end_s
            case SignalEnd(is_retracted=True):
                self.index.remove_signals([event.signal_id])
            case SignalEvent():
                record = self._recording.locate_record(event.record)
                is_active = not isinstance(event, SignalEnd)
                self.index.update_signals(
                    [IndexedSignal.from_stream(event.signal_id, record, is_active)]
                )
            case None:
                self._waterfall.flush_rows()
                self._state = "failed" if self._problems else "finished"
                self.poll_interval_s = 60.0

    def get_status(self) -> SessionStatus:
        recording = self._recording
        rate_hz, is_iq = recording.sampling.rate_hz, recording.sampling.iq
        return SessionStatus(
            kind="recording",
            name=Path(recording.name).name,
            description=f"{rate_hz / 1e3:g} kHz {'IQ' if is_iq else 'audio'}",
            is_simulated=recording.tags.get("simulated") == "true",
            state=self._state,
            problems=self._problems,
            band_hz=Sampling(rate_hz, is_iq).band_hz,
            origin_hz=recording.fixed_freq_hz,
            is_mirrored=recording.is_mirrored,
            observed_spans=[(0.0, self._end_s)],
            origin_unix_s=self._find_origin_unix_s(),
            progress=min(1.0, self._end_s / self._duration_s) if self._duration_s else None,
        )

    def read_audio(self, signal: IndexedSignal) -> Audio:
        return read_recorded_audio(self._recording, signal.record)

    def _find_origin_unix_s(self) -> float | None:
        """After a pause in the recording, UTC is no longer a linear axis."""
        start, end = (self._recording.get_tuning(time_s).time for time_s in (0, self._end_s))
        if start and end and abs((end - start).total_seconds() - self._end_s) < 1:
            return start.timestamp()
        return None
