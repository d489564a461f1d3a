"""Turning a scanner's events into a monitor's, and passing them to each output."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from hfjax.core.types import SignalRecord
from hfjax.live.broadcast import Broadcast
from hfjax.live.clip_writer import ClipWriter
from hfjax.live.events import SignalEvent, StreamInfo
from hfjax.live.log_writer import LogWriter
from hfjax.live.recent_samples import RecentSamples
from hfjax.wideband import events as scan

# A track this near the local oscillator, and no wider than this, is its leakage.
_MAX_SPUR_ERROR_HZ, _MAX_SPUR_WIDTH_HZ = 25.0, 100.0


@dataclass
class _Signal:
    """A signal `is_selected` from the first moment at which its name passes the filter."""

    event: SignalEvent
    is_selected: bool = False


class SignalRouter:
    """The log and the viewers get every signal. `emit_event` and the clips get those in `only`.

    Args:
        info: The stream.
        spur_hz: The local oscillator's position, whose leakage is no signal.
        format_utc: Returns the time of day of a time in the stream.
        emit_event: Takes the "start" and "end" of each selected signal. One that is renamed starts
            when its name passes the filter, and always ends.
        only: Protocols and modes. Empty selects all.
        log: The log, if any.
        clips: The clips, if any.

    Attributes:
        ended_count: The signals that have ended with a record.
    """

    def __init__(
        self,
        info: StreamInfo,
        spur_hz: float | None,
        format_utc: Callable[[float], str],
        emit_event: Callable[[SignalEvent], None],
        only: Collection[str],
        log: LogWriter | None,
        clips: ClipWriter | None,
    ) -> None:
        self.broadcast, self.samples, self.ended_count = Broadcast(), RecentSamples(), 0
        self._info, self._spur_hz, self._only = info, spur_hz, only
        self._format_utc, self._emit_event = format_utc, emit_event
        self._log, self._clips = log, clips
        self._ids = itertools.count(log.next_signal_id if log else 1)
        self._signals: dict[int, _Signal] = {}

    @property
    def open_count(self) -> int:
        """The signals in progress."""
        return len(self._signals)

    def matches_filter(self, event: SignalEvent) -> bool:
        """Return whether `event` is of a signal whose name is in `only`."""
        names = event.record.protocol, event.record.mode
        return not event.is_retracted and (not self._only or any(n in self._only for n in names))

    def route_event(self, scanned: scan.SignalEvent) -> None:
        """Pass on a signal's start, update or end."""
        is_end = isinstance(scanned, scan.SignalEnd)
        signal = self._signals.get(scanned.signal_id)
        if signal is None:
            if is_end or self._is_spur(scanned.record):
                return
            event = SignalEvent("start", next(self._ids), scanned.record, self._info.is_simulated)
            self._signals[scanned.signal_id] = signal = _Signal(event)
        elif isinstance(scanned, scan.SignalEnd):
            event = replace(signal.event, kind="end", is_retracted=scanned.is_retracted)
        else:
            event = replace(signal.event, kind="update")
        signal.event = event = self._locate_event(event, scanned.record)
        self.broadcast.publish_message(event)
        if self._log:
            self._log.add_event(event)
        if not signal.is_selected and self.matches_filter(event):
            self._select_signal(signal)
        if is_end:
            self._end_signal(self._signals.pop(scanned.signal_id))

    def route_samples(self, scanned: scan.SignalSamples) -> None:
        """Pass on the next samples of a signal."""
        if signal := self._signals.get(scanned.signal_id):
            self.samples.add_samples(signal.event.signal_id, scanned.baseband)
            if self._clips and signal.is_selected:
                self._clips.add_samples(signal.event, scanned.baseband)

    def end_open_signals(self) -> None:
        """End each signal as it was last seen, for when the scanner has failed."""
        for scan_id, signal in list(self._signals.items()):
            self.route_event(scan.SignalEnd(scan_id, signal.event.record, arrival_s=0.0))

    def _is_spur(self, record: SignalRecord) -> bool:
        return (
            self._spur_hz is not None
            and abs(record.centre_hz - self._spur_hz) <= _MAX_SPUR_ERROR_HZ
            and record.bandwidth_hz <= _MAX_SPUR_WIDTH_HZ
        )

    def _locate_event(self, event: SignalEvent, record: SignalRecord) -> SignalEvent:
        freq_hz, (low_hz, high_hz) = self._info.to_freq_hz(record.centre_hz), self._info.passband_hz
        record = replace(record, freq_hz=freq_hz, utc=self._format_utc(record.start_s))
        return replace(event, record=record, may_be_alias=not low_hz <= record.centre_hz <= high_hz)

    def _select_signal(self, signal: _Signal) -> None:
        signal.is_selected = True
        self._emit_event(replace(signal.event, kind="start"))
        if self._clips:
            for baseband in self.samples.get_parts(signal.event.signal_id):
                self._clips.add_samples(signal.event, baseband)

    def _end_signal(self, signal: _Signal) -> None:
        event = signal.event
        self.ended_count += not event.is_retracted
        self.samples.end_signal(event.signal_id, None if event.is_retracted else event.record.end_s)
        if signal.is_selected:
            self._emit_event(event)
            if self._clips:
                self._clips.finish_clip(event, is_retained=self.matches_filter(event))
