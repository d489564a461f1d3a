"""Which syncs a track is searched for, and when."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hfjax.core.types import UNKNOWN
from hfjax.wideband.slotted.modes import PROTOCOLS, Sync
from hfjax.wideband.slotted.verification import Transmission

CROWD_PROTOCOLS = "ft8", "ft4"
"""The protocols that fill whole sub-bands."""
LEAD_S = 2.0
"""How long before its track a transmission may start."""

# A weak track's width can be far too small.
_MIN_TRACK_WIDTH_HZ, _MAX_TRACK_WIDTH_HZ = 6.0, 6000.0
# A track up to this width may be a few transmissions of any mode, or one tone of a wider mode.
_MAX_GROUP_WIDTH_HZ, _MAX_TONE_WIDTH_HZ = 260.0, 30.0
# As fractions of a transmission: the time between searches, from one slot's end to just after the
# next's, what a search must see of one to find it, and the shortest track.
_INTERVAL, _SLOT, _VISIBLE, _MIN_TRACK = 0.6, 1.22, 0.6, 0.25
# Faster modes use FT8's schedule, whose search runs first and may explain the track.
_MIN_PERIOD_S = 12.64
_MAX_INTERVAL_S, _BACKOFF_FACTOR = 240.0, 3.0
_MAX_MIN_TRACK_S = 20.0


class TrackSpan(NamedTuple):
    """What the search needs of one of the detector's tracks.

    Attributes:
        end_s: When its signal was last on.
        protocol: Its name so far. It is not searched until it has one.
        is_ending: Whether the detector closes it in this step.
    """

    track_id: int
    low_hz: float
    high_hz: float
    start_s: float
    end_s: float
    snr_db: float
    protocol: str | None = UNKNOWN
    is_ending: bool = False


def summarise_track(track: TrackSpan) -> tuple[str | None, int]:
    """Return what `may_hold_sync` depends on, with the width in quarter octaves."""
    width = round(4 * math.log2(max(track.high_hz - track.low_hz, 1)))
    return track.protocol, width


def may_hold_sync(track: TrackSpan, sync: Sync) -> bool:
    """Return whether `track` is worth searching for `sync`."""
    width_hz = max(track.high_hz - track.low_hz, _MIN_TRACK_WIDTH_HZ)
    if track.protocol is None or width_hz > _MAX_TRACK_WIDTH_HZ:
        return False
    if track.protocol == sync.protocol:
        return True
    min_width_hz, max_width_hz = sync.widths_hz
    if width_hz > _MAX_GROUP_WIDTH_HZ:
        return sync.protocol == "ft8" or (sync.protocol == "ft4" and track.protocol in PROTOCOLS)
    if sync.is_keyed_tone and width_hz <= _MAX_TONE_WIDTH_HZ:
        return True
    is_group = track.protocol in PROTOCOLS or sync.protocol in ("ft8", "wspr")
    return (width_hz >= min_width_hz / 3 or sync.protocol == "ft8") and (
        is_group or width_hz <= 1.5 * max_width_hz + 25
    )


class Schedule:
    """The searches of one band, from `start_s` on, for `syncs` of one baud.

    Attributes:
        block_s: The most that one search reads.
        miss_count: The number of searches since the last match.
        incomplete: The transmissions that were still on at the last search.
    """

    def __init__(self, syncs: Sequence[Sync], start_s: float) -> None:
        self.syncs, self._duration_s = syncs, syncs[0].duration_s
        period_s = max(self._duration_s, _MIN_PERIOD_S)
        self._interval_s = _INTERVAL * period_s
        self.block_s = self._interval_s + _SLOT * period_s + LEAD_S
        self._due_s, self._searched_s = start_s + _SLOT * period_s, -math.inf
        self.miss_count, self.has_matched = 0, False
        self.incomplete: list[Transmission] = []

    @property
    def needed_s(self) -> float:
        """The time of the first sample that the next search may read."""
        return self.plan_start(self._due_s)

    def is_due(self, track: TrackSpan, now_s: float, is_final: bool) -> bool:
        """Return whether to search at `now_s`, which `is_final` if the stream ends there."""
        if self.incomplete:
            return is_final or now_s >= self._due_s
        min_duration_s = min(_MIN_TRACK * self._duration_s, _MAX_MIN_TRACK_S)
        if track.end_s - track.start_s < min_duration_s or self._searched_s >= track.end_s:
            return False
        return now_s >= self._due_s or ((is_final or track.is_ending) and self.miss_count < 2)

    def plan_start(self, now_s: float) -> float:
        """Return the start of the block for a search at `now_s`."""
        starts_s = [transmission.start_s for transmission in self.incomplete]
        start_s = min([self._searched_s - _VISIBLE * self._duration_s, *starts_s])
        return max(start_s - LEAD_S, now_s - self.block_s)

    def postpone_search(self, now_s: float) -> None:
        """Skip the search that is due."""
        self._due_s = now_s + self._interval_s

    def plan_search(self, now_s: float, found: Sequence[Transmission], may_back_off: bool) -> None:
        """Set the next search, after one that has `found` these and updated `incomplete`."""
        self._searched_s, self.has_matched = now_s, self.has_matched or bool(found)
        self.miss_count = self.miss_count + 1 if may_back_off and not found else 0
        backoff = _BACKOFF_FACTOR ** min(max(self.miss_count - 1, 0), 8)
        self._due_s = now_s + min(self._interval_s * backoff, _MAX_INTERVAL_S)
        if self.incomplete:
            # Most end together. One that has only just started must not delay their records.
            ends_s = [transmission.end_s for transmission in self.incomplete]
            limit_s = min(ends_s) + _MIN_TRACK * self._duration_s
            self._due_s = max(end_s for end_s in ends_s if end_s <= limit_s)
        elif found:
            last_end_s = min(max(transmission.end_s for transmission in found), now_s)
            self._due_s = max(self._due_s, last_end_s + _SLOT * self._duration_s)
