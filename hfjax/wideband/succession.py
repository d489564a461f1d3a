"""Deciding whether a change in a track is the start of a different signal.

It is if the model is sure of one protocol before the change, and of another after it.
"""

from collections.abc import Sequence

from hfjax.core.types import NOISE
from hfjax.wideband.naming.namer import Decision
from hfjax.wideband.nesting import NONSPECIFIC_PROTOCOLS, is_part_of_signal
from hfjax.wideband.signal_state import Signal

# The seconds after the change that the first test reads, and that a second one does.
_TESTED_S, _MIN_FINAL_TESTED_S = (1.5, 4.0), 0.8
_MIN_CONFIDENCE, _MIN_RETEST_CONFIDENCE = 0.85, 0.7
_MAX_OVERLAP_S, _MAX_ONSET_OFFSET_S = 0.3, 0.6


def is_change_testable(signal: Signal, is_ending: bool) -> bool:
    """Return whether the model can test the pending change of `signal` now.

    A change that it will never be able to test is dismissed.
    """
    if (change_s := signal.change_s) is None:
        return False
    changes, source = signal.track.changes, _get_source(signal)
    min_s = _MIN_FINAL_TESTED_S if is_ending else _TESTED_S[changes.is_retested]
    is_long_enough = signal.end_s - change_s >= min_s
    if (
        not _is_sure(source.decision, _MIN_CONFIDENCE)
        or is_part_of_signal(signal)
        # A skirt changes with its inner signal, as long as that is on.
        or (source is not signal and (source.change_s or source.end_s) > change_s + _MAX_OVERLAP_S)
        or (is_ending and not (is_long_enough and signal.is_classified))
    ):
        changes.dismiss_change(is_same_signal=False)
        return False
    return is_long_enough


def is_successor(signal: Signal, latest: Decision, is_ending: bool) -> bool:
    """Return whether `latest`, the name of what follows the change in `signal`, is another's."""
    changes, protocol = signal.track.changes, _get_source(signal).decision.protocol
    min_confidence = _MIN_RETEST_CONFIDENCE if changes.is_retested else _MIN_CONFIDENCE
    # The band of `signal` may hold only a part of a wider successor.
    decisions = [latest] + [
        outer.decision
        for outer in signal.outer.values()
        if abs((outer.change_s or outer.start_s) - (signal.change_s or 0)) < _MAX_ONSET_OFFSET_S
    ]
    is_same = latest.protocol == protocol
    is_other = not is_same and any(
        decision.protocol != protocol and _is_sure(decision, min_confidence)
        for decision in decisions
    )
    if is_same or is_other or is_ending or changes.is_retested or latest.protocol == NOISE:
        changes.dismiss_change(is_same)
    else:
        changes.is_retested = True
    return is_other


def release_band(signal: Signal, signals: Sequence[Signal], change_s: float) -> Signal | None:
    """Return the signal that a successor in the band of `signal` ends at `change_s`, if any.

    Its skirts and parts among `signals` are merged into it, as are the tracks that owe their time
    before `change_s` to its power. The detector opens new tracks for what is still on.
    """
    source = _get_source(signal)
    if any(track.merged_into or track.has_successor for track in (signal.track, source.track)):
        return None
    for other in _list_companions(source, signals, change_s):
        other.track.merged_into = source.track
    source.inner = [inner for inner in source.inner if inner.start_s < change_s - _MAX_OVERLAP_S]
    return source


def _list_companions(signal: Signal, signals: Sequence[Signal], change_s: float) -> list[Signal]:
    return [
        other
        for other in signals
        if other is not signal
        and other.start_s < change_s - _MAX_OVERLAP_S
        and other.track.peak.has_overlap(signal.track.peak)
        and (
            other.detected_s > change_s
            or (signal in other.outer.values() and is_part_of_signal(other))
            or _get_source(other) is signal
        )
    ]


def _get_source(signal: Signal) -> Signal:
    """Return `signal`, or its strongest inner signal if it is only the unnamed skirt of that."""
    return signal.inner[0] if signal.inner and not signal.is_classified else signal


def _is_sure(decision: Decision, min_confidence: float) -> bool:
    return decision.protocol not in NONSPECIFIC_PROTOCOLS and decision.confidence >= min_confidence
