"""For how much of each hour each protocol was on the air."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hfjax.web.signal_index import SignalFilter, SignalIndex

HOUR_S = 3600
MAX_HOUR_COUNT = 7 * 24

type Spans = Sequence[tuple[float, float]]


def measure_coverage(
    spans: Spans, hours_s: Float[np.ndarray, " hours"]
) -> tuple[Float[np.ndarray, " hours"], Int[np.ndarray, " hours"]]:
    """Return the seconds of each hour that any of `spans` covers, and how many overlap the hour.

    `hours_s` are the hours' starts. Simultaneous spans count their common time once.
    """
    starts_s, ends_s = np.sort(np.array(spans, float).reshape(-1, 2), axis=0).T
    counts = np.searchsorted(starts_s, hours_s + HOUR_S) - np.searchsorted(ends_s, hours_s, "right")
    if not len(starts_s):
        return np.zeros(len(hours_s)), counts
    # With both ends sorted, the union is the same, and a span can only overlap its predecessor.
    starts_s[1:] = np.maximum(starts_s[1:], ends_s[:-1])
    totals_s = np.cumsum(ends_s - starts_s)
    knots_s = np.column_stack([starts_s, ends_s]).ravel()
    integral_s = np.column_stack([totals_s - (ends_s - starts_s), totals_s]).ravel()
    before_s, after_s = np.interp(np.stack([hours_s, hours_s + HOUR_S]), knots_s, integral_s)
    return after_s - before_s, counts


def compute_occupancy(
    index: SignalIndex, query: SignalFilter, observed_spans: Spans, origin_unix_s: float
) -> dict[str, Any]:
    """Return the page's table of protocols by hour, with the busiest protocol first.

    The hours are the latest `MAX_HOUR_COUNT` in `observed_spans` and in the range of `query`.
    They are aligned to UTC, where `origin_unix_s` is the Unix time of 0 on the page's axis.
    """
    min_s = -math.inf if query.start_s is None else query.start_s
    max_s = math.inf if query.end_s is None else query.end_s
    hours: set[int] = set()
    for start_s, end_s in observed_spans:
        start_s, end_s = max(start_s, min_s), min(end_s, max_s)
        if start_s < end_s:
            first_hour = math.floor((start_s + origin_unix_s) / HOUR_S)
            end_hour = math.ceil((end_s + origin_unix_s) / HOUR_S)
            hours.update(range(first_hour, end_hour)[-MAX_HOUR_COUNT:])
    hours_s = np.array(sorted(hours)[-MAX_HOUR_COUNT:], float) * HOUR_S - origin_unix_s
    rows: list[dict[str, Any]] = []
    for protocol in index.list_protocols():
        airtime_s, counts = measure_coverage(index.query_spans(query, protocol), hours_s)
        if counts.any():
            rows.append({"protocol": protocol, "airtime_s": airtime_s.round(2), "counts": counts})
    return {
        "hours_s": hours_s,
        "observed_s": measure_coverage(observed_spans, hours_s)[0].round(2),
        "rows": sorted(rows, key=lambda row: -row["airtime_s"].sum()),
    }
