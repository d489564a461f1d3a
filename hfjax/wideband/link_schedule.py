"""Choosing which neighbouring tracks to test for a link, when, and over what span."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hfjax.wideband.detection import LAYERS
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.linking import find_linked_ranges
from hfjax.wideband.track import Track

MIN_AGE_S = 1.0
"""A track is first linked and classified at this age, or when it ends."""

_MAX_LINK_GAP_HZ, _MAX_CLUSTER_SIZE = 1050, 48
_LINK_SPAN_S, _FAINT_LINK_SPAN_S, _LINK_GUARD_S = 6.0, 25.0, 0.16
_MAX_FAINT_LINK_EXCESS = 6
_LINK_AGE_FACTOR, _MAX_LINK_AGE_S, _MAX_FAINT_LINK_AGE_S = 2.5, 6.0, 25.0


def run_due_link_tests(
    tracks: Sequence[Track],
    history: SpectrumHistory,
    get_times: Callable[[Track], tuple[float, float]],
    is_run_end: bool,
) -> Iterator[list[Track]]:
    """Yield each group of `tracks` that is one signal, and schedule the tested tracks' next tests.

    Args:
        tracks: The open tracks, by layer and frequency.
        history: Their spectra.
        get_times: Returns a track's start and end.
        is_run_end: Whether this is the last chance to test them.
    """
    for cluster in _list_clusters(tracks, history.grid.bin_hz):
        due = []
        for track in cluster:
            age_s = history.end_s - get_times(track)[0]
            is_last_test = is_run_end and track.next_link_age_s < np.inf
            if age_s >= max(track.next_link_age_s, MIN_AGE_S) or is_last_test:
                track.next_link_age_s = _plan_next_link_age(track, age_s)
                due.append(get_times(track))
        if not due or len(cluster) < 2:
            continue
        starts_s, ends_s = zip(*due, strict=True)
        end_s = max(ends_s) - (_LINK_GUARD_S if max(ends_s) < history.end_s else 0)
        is_faint = all(track.peak.excess < _MAX_FAINT_LINK_EXCESS for track in cluster)
        span_s = _FAINT_LINK_SPAN_S if is_faint else _LINK_SPAN_S
        start_s = max(min(starts_s) + _LINK_GUARD_S, end_s - span_s)
        for first, last in find_linked_ranges(cluster, history, start_s, end_s, is_faint):
            yield cluster[first : last + 1]


def _list_clusters(tracks: Sequence[Track], bin_hz: float) -> list[list[Track]]:
    clusters: list[list[Track]] = []
    for track in tracks:
        if clusters and len(clusters[-1]) < _MAX_CLUSTER_SIZE:
            previous, peak = clusters[-1][-1].peak, track.peak
            gap_hz = (peak.low - previous.high) * bin_hz
            if peak.layer == previous.layer < len(LAYERS) - 1 and gap_hz <= _MAX_LINK_GAP_HZ:
                clusters[-1].append(track)
                continue
        clusters.append([track])
    return clusters


def _plan_next_link_age(track: Track, age_s: float) -> float:
    is_faint = track.peak.layer == 0 and track.peak.excess < _MAX_FAINT_LINK_EXCESS
    max_age_s = _MAX_FAINT_LINK_AGE_S if is_faint else _MAX_LINK_AGE_S
    return _LINK_AGE_FACTOR * age_s if age_s < max_age_s else np.inf
