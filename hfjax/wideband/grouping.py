"""Joining the peaks that their frequencies show to be one signal."""

from collections.abc import Sequence
from itertools import pairwise

from hfjax.wideband.peaks import Peak

# An idle pattern is a set of lines, a baud apart or less.
_MAX_LINE_SPACING_HZ = 57
_MAX_POWER_RATIO = 30
_MAX_COMB_SPACING_HZ, _MAX_COMB_MULTIPLE = 460, 3
# Fewer carriers than this are a comb only if they fill this fraction of their spacing.
_MIN_COMB_COUNT, _MIN_FILL_FRACTION = 5, 0.75
_MIN_CARRIER_PAIR_HZ = 110


def group_peaks(peaks: list[Peak], bin_hz: float) -> list[Peak]:
    """Join close lines, combs and touching carriers among `peaks`, which ascend in frequency."""
    is_joined = [_are_adjacent(lower, upper, bin_hz) for lower, upper in pairwise(peaks)]
    index = 0
    while index + 2 < len(peaks):
        first, last = _find_comb(peaks, index, bin_hz)
        is_joined[first:last] = [True] * (last - first)
        index = max(last, index + 1)
    groups = [[peak] for peak in peaks[:1]]
    for peak, is_joined_to_previous in zip(peaks[1:], is_joined, strict=True):
        if is_joined_to_previous:
            groups[-1].append(peak)
        else:
            groups.append([peak])
    return [join_peaks(group) for group in groups]


def join_peaks(peaks: Sequence[Peak]) -> Peak:
    """Return one peak that spans `peaks`, which ascend in frequency."""
    if len(peaks) == 1:
        return peaks[0]
    low, high = peaks[0].low, peaks[-1].high
    excess = sum(peak.excess * peak.width for peak in peaks) / (high - low)
    top = max(peaks, key=lambda peak: peak.power).top
    return Peak(peaks[0].layer, low, high, top, excess, sum(peak.power for peak in peaks))


def _have_similar_power(first: Peak, second: Peak) -> bool:
    return 1 / _MAX_POWER_RATIO < first.power / second.power < _MAX_POWER_RATIO


def _have_similar_width(first: Peak, second: Peak) -> bool:
    return max(first.width, second.width) <= 1.5 * min(first.width, second.width) + 2


def _are_adjacent(lower: Peak, upper: Peak, bin_hz: float) -> bool:
    if (upper.top - lower.top) * bin_hz <= _MAX_LINE_SPACING_HZ:
        return True
    narrower = min(lower.width, upper.width)
    gap = upper.low - lower.high
    return (
        narrower * bin_hz >= _MIN_CARRIER_PAIR_HZ
        and _have_similar_width(lower, upper)
        and gap <= min(narrower / 4, _MAX_LINE_SPACING_HZ / bin_hz)
        and _have_similar_power(lower, upper)
    )


def _find_comb(peaks: list[Peak], index: int, bin_hz: float) -> tuple[int, int]:
    """Return the first and last indices of the comb with a spacing that starts at `index`."""
    spacing = peaks[index + 1].centre - peaks[index].centre
    if spacing * bin_hz > _MAX_COMB_SPACING_HZ:
        return index, index

    def is_on_grid(lower: int, max_multiple: int) -> bool:
        if not 0 <= lower < len(peaks) - 1:
            return False
        distance = peaks[lower + 1].centre - peaks[lower].centre
        multiple = min(max(round(distance / spacing), 1), max_multiple)
        is_aligned = abs(distance - multiple * spacing) <= max(1.5, 0.05 * spacing)
        pair = peaks[lower], peaks[lower + 1]
        is_alike = max_multiple > 1 or _have_similar_width(*pair)
        return is_aligned and is_alike and _have_similar_power(*pair)

    first = last = index
    while is_on_grid(last, 1):
        last += 1
        spacing = (peaks[last].centre - peaks[first].centre) / (last - first)
    count = last - first + 1
    min_width = min(peak.width for peak in peaks[first : last + 1])
    if count < _MIN_COMB_COUNT:
        is_filled = count >= 3 and min_width >= _MIN_FILL_FRACTION * spacing
        return (first, last) if is_filled else (index, index)
    # A pilot, or a carrier beyond one that has faded, is further away on the same grid.
    while is_on_grid(last, _MAX_COMB_MULTIPLE):
        last += 1
    while is_on_grid(first - 1, _MAX_COMB_MULTIPLE):
        first -= 1
    return first, last
