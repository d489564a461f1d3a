"""Scanning one run of samples that has no gap."""

import math
from collections.abc import Iterator
from dataclasses import replace

from hfjax.core.types import NOISE, UNKNOWN, SignalRecord
from hfjax.wideband.events import ScanEvent, SignalEnd, SignalStart, SignalUpdate
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.identification import Boundary, Identifier
from hfjax.wideband.nesting import (
    find_fragments,
    find_interferers,
    find_spurs,
    is_part_of_signal,
    is_redundant,
    is_skirt,
    is_wide_signal,
    update_nests,
)
from hfjax.wideband.signal_state import Signal
from hfjax.wideband.slotted.modes import PROTOCOLS
from hfjax.wideband.slotted.schedule import TrackSpan
from hfjax.wideband.slotted.search import SlottedSearch
from hfjax.wideband.succession import release_band
from hfjax.wideband.taps import SampleTap
from hfjax.wideband.track import Track
from hfjax.wideband.tracker import Tracker
from hfjax.wideband.transform import STEP_FRAMES, Step

# Anything shorter is a click or a static crash, unless it is wide and has a name.
_MIN_DURATION_S, _MIN_BURST_WIDTH_HZ = 0.3, 500.0
_RETAINED_MARGIN_BINS = 48
# A second of a slow mode can look like a carrier.
_SEARCHED_PROTOCOLS, _MIN_CONFIDENCE = {*PROTOCOLS, NOISE, UNKNOWN, "carrier"}, 0.75


class RunScanner:
    """Turns the steps of one run into signal events.

    Args:
        history: The run's empty history.
        identifier: The model.
        search: A new search for slotted transmissions.
        signal_ids: The source of `signal_id`s.
        name: The `file` of each record.
        has_updates: Whether to yield `SignalUpdate`s.
        has_samples: Whether to yield `SignalSamples`.
    """

    def __init__(
        self,
        history: SpectrumHistory,
        identifier: Identifier,
        search: SlottedSearch,
        signal_ids: Iterator[int],
        name: str,
        has_updates: bool,
        has_samples: bool,
    ) -> None:
        self.history, self._identifier, self._search = history, identifier, search
        self._signal_ids, self._name = signal_ids, name
        self._has_updates, self._has_samples = has_updates, has_samples
        self._tracker = Tracker(history, signal_ids)
        self._signals: dict[Track, Signal] = {}
        self._taps: dict[Signal, SampleTap] = {}
        self._arrival_s = 0.0

    def process_step(self, step: Step, is_lagging: bool) -> Iterator[ScanEvent]:
        """Yield the events of `step`. If `is_lagging`, less is classified and measured."""
        self._arrival_s = step.arrival_s
        self.history.append_step(step, self._list_retained_bands())
        self._tracker.process_step(step)
        if not step.is_run_end and self.history.frame_count % (2 * STEP_FRAMES):
            return
        yield from self._report_signals(step.is_run_end, is_lagging)

    def _list_retained_bands(self) -> Iterator[tuple[int, int]]:
        for track in self._tracker.tracks:
            margin = _RETAINED_MARGIN_BINS + track.peak.width // 4
            yield track.peak.low - margin, track.peak.high + margin

    def _report_signals(self, is_run_end: bool, is_lagging: bool) -> Iterator[ScanEvent]:
        tracker, identifier = self._tracker, self._identifier
        for signal in self._signals.values():
            # Whether it was a part depends on when its outer signal proves to have ended.
            signal.track.has_ended &= not any(outer.has_resumed for outer in signal.outer.values())
        signals: list[Signal] = []
        # A merge or a division makes tracks that have yet to be classified.
        for is_final_pass in (False, False, True):
            signals = self._update_signals()
            ending = {signal for signal in signals if is_run_end or signal.track.has_ended}
            update_nests(signals)
            boundaries = identifier.classify_signals(signals, ending, self.history, is_lagging)
            fragments = list(find_fragments(signals))
            if is_final_pass or not (self._exclude_interferers(signals) or boundaries or fragments):
                break
            for boundary in boundaries:
                self._divide_signal(boundary, signals)
            for lower, upper in fragments:
                if not (lower.track.has_successor or upper.track.has_successor):
                    tracker.link_tracks([lower.track, upper.track])
        for track in [track for track in self._signals if track.merged_into]:
            self._signals[track].outer.clear()
            yield from self._end_signal(self._signals[track], is_retracted=True)

        spans = {signal: _create_span(signal, signal in ending) for signal in signals}
        searched = [span for signal, span in spans.items() if _may_be_slotted(signal, is_lagging)]
        search = self._search.finish_stream if is_run_end else self._search.run_due_searches
        for record in search(self.history, searched):
            yield from self._report_transmission(record)
        explained = {s for s in ending if self._search.is_explained(spans[s])}
        identifier.measure_signals([s for s in signals if s not in explained], ending, is_lagging)

        spurs = find_spurs(signals)
        for signal in signals:
            signal.track.is_wide_signal = is_wide_signal(signal)
        for signal in signals:
            if signal in ending and signal.is_classified:
                identifier.decide_name(signal, self._search.list_excluded_modes(spans[signal]))
        for signal in signals:
            is_reportable = signal not in spurs and signal not in explained and _is_signal(signal)
            yield from self._report_signal(signal, is_reportable, signal in ending)
        for signal in ending:
            # No signal may now yield to a part that has no record.
            for outer in signal.outer.values() if is_part_of_signal(signal) else ():
                outer.inner = [inner for inner in outer.inner if inner is not signal]
        for signal in ending:
            signal.outer.clear()  # A reference cycle would keep the history after a gap.
        tracker.remove_ended_tracks()

    def _divide_signal(self, boundary: Boundary, signals: list[Signal]) -> None:
        signal, frame, noise_density, is_successor = boundary
        change_s = self.history.to_time(frame)
        ended = release_band(signal, signals, change_s) if is_successor else signal
        if ended and not (ended.track.merged_into or ended.track.has_successor):
            self._tracker.divide_track(ended.track, frame, noise_density, is_successor)

    def _exclude_interferers(self, signals: list[Signal]) -> bool:
        """Narrow each wide track that includes a neighbour, and return whether there was any."""
        has_changed = False
        for outer, inner in list(find_interferers(signals)):
            if self._tracker.separate_tracks(outer.track, inner.track):
                outer.inner.remove(inner)
                inner.outer.pop(outer.track.peak.layer, None)
                if outer.decision.protocol == inner.decision.protocol:
                    outer.restart_identification()
                    outer.classified_s = -math.inf
                has_changed = True
        return has_changed

    def _update_signals(self) -> list[Signal]:
        tracks, signals = self._tracker.tracks, []
        for index, track in enumerate(tracks):
            if (signal := self._signals.get(track)) is None:
                signal = self._signals[track] = Signal(track, self.history)
            signal.start_s, signal.end_s = self._tracker.get_times(track)
            peak, lower, upper = (
                track.peak,
                tracks[index - 1].peak,
                tracks[index + 1 - len(tracks)].peak,
            )
            has_lower = lower.layer == peak.layer and lower.high <= peak.low
            has_upper = upper.layer == peak.layer and upper.low >= peak.high
            bin_count = self.history.grid.bin_count
            signal.free_bins = lower.high if has_lower else 0, upper.low if has_upper else bin_count
            signal.update_levels()
            signals.append(signal)
        return signals

    def _report_signal(
        self, signal: Signal, is_reportable: bool, is_ending: bool
    ) -> Iterator[ScanEvent]:
        signal_id = signal.signal_id
        if is_reportable and not signal.is_announced:
            signal.is_announced = True
            yield SignalStart(signal_id, signal.create_record(self._name), self._arrival_s)
        elif is_reportable and self._has_updates and not is_ending:
            yield SignalUpdate(signal_id, signal.create_record(self._name), self._arrival_s)
        if signal.is_announced and self._has_samples:
            tap = self._taps.setdefault(signal, SampleTap(signal_id))
            peak, grid = signal.track.peak, self.history.grid
            band_hz = grid.to_hz(peak.low), grid.to_hz(peak.high - 1)
            yield tap.read_samples(self.history, band_hz, signal.start_s, self.history.end_s)
        if is_ending:
            yield from self._end_signal(signal, is_retracted=not is_reportable)
        elif signal.is_announced and signal.is_classified and is_redundant(signal):
            # Its track goes on, and starts a new signal if it proves to be one after all.
            yield SignalEnd(signal_id, signal.create_record(self._name), self._arrival_s, True)
            self._taps.pop(signal, None)
            signal.is_announced, signal.signal_id = False, next(self._signal_ids)

    def _end_signal(self, signal: Signal, is_retracted: bool) -> Iterator[SignalEnd]:
        self._taps.pop(signal, None)
        del self._signals[signal.track]
        if signal.is_announced:
            record = signal.create_record(self._name)
            yield SignalEnd(signal.signal_id, record, self._arrival_s, is_retracted)

    def _report_transmission(self, record: SignalRecord) -> Iterator[ScanEvent]:
        signal_id, record = next(self._signal_ids), replace(record, file=self._name)
        yield SignalStart(signal_id, record, self._arrival_s)
        if self._has_samples:
            half_width_hz = record.bandwidth_hz / 2
            band_hz = record.centre_hz - half_width_hz, record.centre_hz + half_width_hz
            tap = SampleTap(signal_id)
            yield tap.read_samples(self.history, band_hz, record.start_s, record.end_s + 1)
        yield SignalEnd(signal_id, record, self._arrival_s)


def _create_span(signal: Signal, is_ending: bool) -> TrackSpan:
    protocol = signal.decision.protocol if signal.is_classified else None
    times_s, snr_db = (signal.start_s, signal.end_s), max(signal.snr_db, -60.0)
    return TrackSpan(signal.track.track_id, *signal.band_hz, *times_s, snr_db, protocol, is_ending)


def _may_be_slotted(signal: Signal, is_lagging: bool) -> bool:
    """Return whether `signal` is worth a sync search, which costs more than the rest of a scan."""
    if is_skirt(signal) or (is_lagging and signal.decision.protocol not in PROTOCOLS):
        return False
    outer = signal.outer.values() if is_part_of_signal(signal) else ()
    return not any(
        decision.protocol not in _SEARCHED_PROTOCOLS and decision.confidence >= _MIN_CONFIDENCE
        for decision in (signal.decision, *(other.decision for other in outer))
    )


def _is_signal(signal: Signal) -> bool:
    protocol, (low_hz, high_hz) = signal.decision.protocol, signal.band_hz
    is_burst = protocol != UNKNOWN and high_hz - low_hz >= _MIN_BURST_WIDTH_HZ
    return (
        protocol != NOISE
        and signal.snr_db > -60
        and (is_burst or signal.end_s - signal.start_s >= _MIN_DURATION_S)
        and not is_redundant(signal)
    )
