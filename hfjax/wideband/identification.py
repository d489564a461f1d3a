"""Scheduling the classification and measurement of signals, with bounded work for each."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from hfjax.core.machine import get_core_count
from hfjax.core.types import NOISE
from hfjax.estimation.measurements import Measurements
from hfjax.inference.recogniser import Classifier
from hfjax.wideband import measurement, passband, succession
from hfjax.wideband.baseband import Excerpt
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.naming.namer import Evidence, Namer
from hfjax.wideband.nesting import is_redundant, is_ripple, is_skirt
from hfjax.wideband.signal_state import Signal
from hfjax.wideband.transform import FrameGrid

# Excerpts are consecutive up to this age, and then this fraction of the age apart.
_DENSE_AGE_S, _INTERVAL_FRACTION, _MAX_INTERVAL_S = 30.0, 0.65, 60.0
_MAX_EXCERPT_S, _MIN_FINAL_EXCERPT_S = 12.0, 0.6
_EDGE_MARGIN_S = 0.04
_MIN_CONFIDENCE = 0.45
_MIN_SETTLED_WINDOW_COUNT, _MIN_SETTLED_CONFIDENCE = 3, 0.9


class Boundary(NamedTuple):
    """At `frame`, a successor of `signal` starts, or a transmission in it starts or stops."""

    signal: Signal
    frame: int
    noise_density: float | None
    is_successor: bool = False


class _Item(NamedTuple):
    signal: Signal
    evidence: Evidence
    excerpt: Excerpt


class Identifier:
    """Names and measures signals from excerpts of their samples.

    Attributes:
        classified_count: The excerpts that have been classified.
        thinned_count: The excerpts that were due and skipped.
    """

    def __init__(self, runtime: Classifier, grid: FrameGrid) -> None:
        self._namer, self._grid = Namer(runtime), grid
        self.classified_count = self.thinned_count = 0
        # The model and the estimators run while the next steps are tracked. Their results count
        # from the next call, so no result depends on the timing.
        self._executor = ThreadPoolExecutor(get_core_count(), "hfjax-scan")
        self._pending_measurements: list[tuple[Signal, Future[Measurements]]] = []
        self._background: Future[list[_Item]] | None = None

    def classify_signals(
        self,
        signals: Sequence[Signal],
        ending: Collection[Signal],
        history: SpectrumHistory,
        is_lagging: bool,
    ) -> list[Boundary]:
        """Classify the excerpts that are due in one batch. If `is_lagging`, only first ones are."""
        self._merge_background_batch()
        batch: list[_Item] = []
        background_batch: list[_Item] = []
        change_batch: list[_Item] = []
        for signal in signals:
            is_passband = passband.may_be_passband(signal, self._grid)
            if succession.is_change_testable(signal, signal in ending):
                change_batch += self._plan_change_test(signal, is_lagging)
                continue
            if not self._is_due(signal, signal in ending, is_passband, history.end_s):
                continue
            if is_lagging and signal.is_classified:
                self.thinned_count += 1
            elif len((excerpt := self._extract_next_excerpt(signal, is_passband)).baseband.samples):
                signal.observe_keying(excerpt.baseband)
                can_wait = signal.is_classified and not is_passband and signal not in ending
                (background_batch if can_wait else batch).append(_Item(signal, Evidence(), excerpt))
            signal.classified_s = signal.end_s
        self.classified_count += len(batch) + len(background_batch) + len(change_batch)
        self._classify_batch(batch + change_batch)
        if background_batch:
            self._background = self._executor.submit(self._classify_batch, background_batch)

        boundaries = []
        for signal, evidence, _ in change_batch:
            change, track = signal.track.changes.pending, signal.track
            latest = self._namer.decide_name(evidence)
            if change and succession.is_successor(signal, latest, signal in ending):
                boundaries.append(Boundary(signal, change.frame, track.known_noise_density, True))
        for signal, evidence, excerpt in batch:
            if signal.is_classified and passband.may_be_passband(signal, self._grid):
                frame = history.to_frame(excerpt.baseband.start_s)
                decision = self._namer.decide_name(evidence)
                protocol = decision.protocol if decision.confidence > _MIN_CONFIDENCE else NOISE
                if boundary := passband.find_boundary(signal, protocol, frame):
                    boundaries.append(Boundary(signal, *boundary))
                    continue
            signal.evidence.add_windows(evidence)
            self.decide_name(signal)
        return boundaries

    def measure_signals(
        self, signals: Sequence[Signal], ending: Collection[Signal], is_lagging: bool
    ) -> None:
        """Run the estimators that are due. If `is_lagging`, they wait, or are skipped."""
        pending, self._pending_measurements = self._pending_measurements, []
        changed = [signal for signal, _ in pending]
        for signal, future in pending:
            signal.add_measurements(future.result())
        signals = [
            s for s in signals if s.is_classified and s.change_s is None and not is_redundant(s)
        ]
        due = [s for s in signals if measurement.is_measurement_due(s, s in ending)]
        final = [signal for signal in due if signal in ending]
        if is_lagging:
            self.thinned_count += len(final)
        else:
            # Signals that start together are spread over some calls, so a stream does not stall.
            waiting = [signal for signal in due if signal not in ending]
            self._pending_measurements = self._submit_measurements(waiting[: 2 + len(waiting) // 5])
            for signal, future in self._submit_measurements(final):
                signal.add_measurements(future.result())
            changed += final + [s for s in signals if measurement.decode_addresses(s, s in ending)]
        for signal in changed:
            self.decide_name(signal)

    def _plan_change_test(self, signal: Signal, is_lagging: bool) -> list[_Item]:
        if is_lagging:
            self.thinned_count += 1
            signal.track.changes.dismiss_change(is_same_signal=False)
            return []
        # The band so far is mostly that of the earlier signal.
        excerpt = signal.extract_excerpt(signal.change_s or 0, signal.end_s, measures_band=True)
        return [_Item(signal, Evidence(), excerpt)]

    def _submit_measurements(
        self, signals: list[Signal]
    ) -> list[tuple[Signal, Future[Measurements]]]:
        excerpts = map(measurement.extract_measured_excerpt, signals)
        return [
            (signal, self._executor.submit(measurement.measure_excerpt, excerpt, signal.decision))
            for signal, excerpt in zip(signals, excerpts, strict=True)
        ]

    def decide_name(self, signal: Signal, excluded_modes: Collection[str] = ()) -> None:
        """Update the decision of `signal`, which is known not to have the `excluded_modes`."""
        decision = self._namer.decide_name(
            signal.evidence,
            signal.measurements if signal.measurement_list else None,
            is_ale_decoded=signal.is_ale_decoded,
            excluded_modes=excluded_modes,
            may_be_noise=passband.may_be_noise(signal, self._grid),
        )
        signal.decision = passband.reject_noise(decision, signal, self._grid)
        signal.is_settled = (
            signal.evidence.window_count >= _MIN_SETTLED_WINDOW_COUNT
            and decision.confidence >= _MIN_SETTLED_CONFIDENCE
        )

    def _classify_batch(self, batch: list[_Item]) -> list[_Item]:
        self._namer.add_excerpts([(item.evidence, item.excerpt) for item in batch])
        return batch

    def _merge_background_batch(self) -> None:
        background, self._background = self._background, None
        for signal, evidence, _ in background.result() if background else ():
            signal.evidence.add_windows(evidence)
            self.decide_name(signal)

    def _extract_next_excerpt(self, signal: Signal, is_passband: bool) -> Excerpt:
        start_s, excerpt_s = max(signal.start_s, signal.classified_s), self._namer.excerpt_s
        if signal.track.peak.width > 2 * signal.classified_width:
            # What has been read so far was only a part of the signal.
            signal.restart_identification()
            start_s = signal.start_s
        max_span_s = excerpt_s if _is_sparse(signal, is_passband) else _MAX_EXCERPT_S
        start_s = min(start_s, max(signal.end_s - excerpt_s / 2, signal.start_s))
        start_s = max(start_s, signal.end_s - max_span_s)
        return signal.extract_excerpt(start_s - _EDGE_MARGIN_S, signal.end_s + _EDGE_MARGIN_S)

    def _is_due(self, signal: Signal, is_ending: bool, is_passband: bool, now_s: float) -> bool:
        if not is_passband and (is_skirt(signal) or is_ripple(signal)):
            return False
        # The samples after a change may be another signal's, but a passband's name can also end it.
        is_overdue = is_passband and now_s - signal.classified_s > 1.4 * self._namer.excerpt_s
        if signal.has_resumed or (signal.change_s is not None and not is_overdue):
            return False
        if signal.classified_s < signal.start_s:
            return is_ending or signal.track.next_link_age_s > 0
        if signal.track.peak.width > 2 * signal.classified_width:
            return True
        new_s = signal.end_s - signal.classified_s
        if new_s < _MIN_FINAL_EXCERPT_S:
            return False
        if _is_sparse(signal, is_passband):
            age_s = signal.end_s - signal.start_s
            return new_s >= min(_INTERVAL_FRACTION * age_s, _MAX_INTERVAL_S)
        if is_ending or now_s - signal.classified_s >= self._namer.excerpt_s:
            return True
        return is_passband and passband.is_idle(signal) and passband.has_risen(signal)


def _is_sparse(signal: Signal, is_passband: bool) -> bool:
    """Return whether the name of `signal` is unlikely to change, or does not matter."""
    if not signal.is_classified or is_passband:
        return False
    is_old = signal.end_s - signal.start_s > _DENSE_AGE_S
    return signal.is_settled or is_old or is_redundant(signal)
