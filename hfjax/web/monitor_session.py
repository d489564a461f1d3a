"""The page's view of a live source."""

from typing import TYPE_CHECKING

from hfjax.live.events import COUNT_LABELS, SignalEvent, parse_unix_s
from hfjax.web.audio import Audio, demodulate_signal, read_clip_audio
from hfjax.web.session import Session, SessionStatus
from hfjax.web.signal_index import IndexedSignal
from hfjax.web.waterfall import Waterfall

if TYPE_CHECKING:
    from hfjax.live.monitor import Monitor

_WATERFALL_BYTES = 48 << 20
_WATERFALL_ROW_COUNT = 8192


def label_counts(counts: dict[str, int]) -> dict[str, int]:
    """Return a monitor's fault counters that are not 0, by their wording."""
    return {label: counts[name] for name, label in COUNT_LABELS.items() if counts.get(name)}


class MonitorSession(Session):
    """It drains a bounded subscription, so the capture never waits for it."""

    def __init__(self, monitor: "Monitor") -> None:
        self._waterfall = Waterfall(_WATERFALL_BYTES, _WATERFALL_ROW_COUNT, is_preallocated=True)
        super().__init__(self._waterfall)
        self._monitor, self._subscription = monitor, monitor.create_subscription()
        self._synchronised_drop_count: int | None = None

    def poll_source(self) -> None:
        events = []
        for message in self._subscription.take_messages():
            if isinstance(message, SignalEvent):
                events.append(message)
            else:
                self._waterfall.add_row(message)
        self._index_events(events)
        if self._synchronised_drop_count != self._subscription.dropped_count:
            self._synchronised_drop_count = self._subscription.dropped_count
            events = self._monitor.list_signals()
            self._index_events(events)
            # An open signal that the monitor no longer has was retracted in a dropped message.
            known_ids = {event.signal_id for event in events}
            self.index.remove_signals(list(self.index.active_ids - known_ids))

    def get_status(self) -> SessionStatus:
        info, status = self._monitor.info, self._monitor.status
        return SessionStatus(
            kind="live",
            name=info.source,
            description=info.description,
            is_simulated=info.is_simulated,
            state=status.state,
            problems=status.problems,
            counts=label_counts(status.counts),
            band_hz=info.band_hz,
            origin_hz=info.centre_freq_hz,
            is_mirrored=info.is_mirrored,
            observed_spans=[(0.0, status.time_s)],
            origin_unix_s=parse_unix_s(status.utc) - status.time_s if status.utc else None,
        )

    def read_audio(self, signal: IndexedSignal) -> Audio:
        record, baseband = signal.record, self._monitor.read_baseband(signal.signal_id)
        clip_path = None if signal.is_active else self._monitor.find_clip(signal.signal_id)
        if clip_path or baseband is None:
            return read_clip_audio(clip_path, record)
        centre_hz, is_audio = record.centre_hz - baseband.centre_hz, not self._monitor.info.iq
        return demodulate_signal([baseband.samples], baseband.rate_hz, centre_hz, record, is_audio)

    def close(self) -> None:
        self._subscription.close()
        super().close()

    def _index_events(self, events: list[SignalEvent]) -> None:
        self.index.update_signals(
            IndexedSignal.from_stream(event.signal_id, event.record, event.kind != "end")
            for event in events
        )
        self.index.remove_signals([event.signal_id for event in events if event.is_retracted])
