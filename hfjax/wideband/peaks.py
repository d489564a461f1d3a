"""Dividing a significant part of a spectrum into peaks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from hfjax.wideband.averaging import compute_deviation, compute_quantile

# Normal deviations: a probability of 5e-12. An hour of 192 kHz has 6e8 tests.
DETECTION_SCORE = 6.8
MIN_CLEAR_EXCESS = 1.5
"""A few seconds show the whole band of a peak with this excess."""
MAX_CHANNEL_BINS = 560
"""A voice channel: 3.5 kHz."""

# A valley divides two peaks if it is this many deviations below both, and has this fraction of
# their excess.
_VALLEY_SCORE, _MAX_VALLEY_FRACTION = 6.0, 0.2
# A peak's band ends at this fraction of its maximum.
_EDGE_FRACTION = 0.003
_MIN_STRONG_EXCESS, _MIN_GAP_BINS = 4, 5
_MAX_SIDELOBE_OFFSET_HZ = 4000
# A peak with this fraction of a neighbour's power may be a sidelobe, or is always distortion.
_MAX_SIDELOBE_FRACTION, _MAX_DISTORTION_FRACTION = 0.05, 1e-6


@dataclass(frozen=True)
class Peak:
    """Bins `low` to `high`, whose mean power is `1 + excess` times the floor of `layer`.

    `top` is the bin of the maximum, and `power` the total above the floor.
    """

    layer: int
    low: int
    high: int
    top: int
    excess: float
    power: float

    @property
    def width(self) -> int:
        """The number of bins."""
        return self.high - self.low

    @property
    def centre(self) -> float:
        """The middle bin."""
        return (self.low + self.high - 1) / 2

    def has_overlap(self, other: "Peak") -> bool:
        """Return whether both have a bin in common."""
        return self.low < other.high and other.low < self.high


def split_peaks(
    ratio: Float32[np.ndarray, " cells"], frame_count: float, cell_bins: int, min_excess: float
) -> Iterator[tuple[int, int, int, float, float]]:
    """Yield the first, end and top cells, and the mean and top excess, of each peak in `ratio`.

    Args:
        ratio: Power over the floor.
        frame_count: The effective number of frames in it.
        cell_bins: The number of bins in a cell.
        min_excess: The excess of the weakest peak.
    """
    smooth = ratio.astype(np.float64)
    smoothing_cells = 3 if cell_bins == 1 else 1
    if cell_bins == 1:
        smooth[1:-1] = (smooth[:-2] + smooth[1:-1] + smooth[2:]) / 3
    deviation = compute_deviation(frame_count, smoothing_cells * cell_bins)
    for start, end in _split_at_valleys(
        smooth, 0, len(smooth), math.exp(_VALLEY_SCORE * deviation)
    ):
        top = start + int(smooth[start:end].argmax())
        peak_excess = smooth[top] - 1
        edge = 1 + max(min_excess / 2, 0.7 * deviation, _EDGE_FRACTION * peak_excess)
        # The band is the span around the maximum with the largest sum above the edge's level.
        totals = np.zeros(end - start + 1)
        (ratio[start:end] - edge).cumsum(dtype=np.float64, out=totals[1:])
        # It does not cross a gap to a peak that is too weak to have been divided from it.
        max_fall = (
            math.inf
            if peak_excess < _MIN_STRONG_EXCESS
            else (edge - 1) * _MIN_GAP_BINS + 5 * deviation**2 * smoothing_cells / (edge - 1)
        )
        low = top - start - _find_band_edge(-totals[top - start :: -1], max_fall)
        high = top - start + 1 + _find_band_edge(totals[top - start + 1 :], max_fall)
        mean = edge + (totals[high] - totals[low]) / (high - low)
        is_significant = any(
            value
            > compute_quantile(compute_deviation(frame_count, cells * cell_bins), DETECTION_SCORE)
            for value, cells in (
                (mean, high - low),
                (smooth[top], smoothing_cells),
                (ratio[top], 1),
            )
        )
        if is_significant and peak_excess > min_excess / 2:
            yield start + low, start + high, top, float(mean - 1), float(peak_excess)


def _find_band_edge(totals: np.ndarray, max_fall: float) -> int:
    """Return the index of the maximum of `totals` before they first fall by `max_fall`."""
    has_fallen = np.maximum.accumulate(totals) - totals > max_fall
    return int(totals[: int(has_fallen.argmax()) or len(totals)].argmax())


def _split_at_valleys(
    smooth: np.ndarray, start: int, end: int, min_ratio: float
) -> list[tuple[int, int]]:
    pending, basins = [(start, end)], []
    while pending:
        start, end = pending.pop()
        cells = smooth[start:end]
        lower_peak = np.minimum(
            np.maximum.accumulate(cells), np.maximum.accumulate(cells[::-1])[::-1]
        )
        # Noise takes cells below the floor, which makes no valley deeper.
        level = np.maximum(cells, 1)
        depth = lower_peak / np.maximum(level * min_ratio, 1 + (level - 1) / _MAX_VALLEY_FRACTION)
        valley = int(depth.argmax())
        if depth[valley] > 1:
            pending += [(start + valley, end), (start, start + valley)]
        else:
            basins.append((start, end))
    return basins


def remove_sidelobes(
    peaks: list[Peak], density: Float32[np.ndarray, " bins"], bin_hz: float
) -> list[Peak]:
    """Return `peaks`, which ascend in frequency, without the sidelobes of the stronger ones."""
    if len(peaks) < 2:
        return peaks
    centres = np.array([peak.centre for peak in peaks])
    powers = np.array([peak.power for peak in peaks])
    max_offset = _MAX_SIDELOBE_OFFSET_HZ / bin_hz
    starts, ends = centres.searchsorted([centres - max_offset, centres + max_offset]).tolist()

    def is_sidelobe(peak: Peak, start: int, end: int) -> bool:
        (stronger,) = (_MAX_SIDELOBE_FRACTION * powers[start:end] > peak.power).nonzero()
        if not len(stronger):
            return False
        if peak.power < _MAX_DISTORTION_FRACTION * powers[start:end].max():
            return True
        stronger += start
        offsets = centres[stronger] - peak.centre
        main = peaks[stronger[(powers[stronger] / offsets**2).argmax()]]
        return _is_in_skirt(peak, main, density)

    return [
        peak
        for peak, start, end in zip(peaks, starts, ends, strict=True)
        if not is_sidelobe(peak, start, end)
    ]


def _is_in_skirt(peak: Peak, main: Peak, density: np.ndarray) -> bool:
    """Sidelobes fall with the distance from `main`, and are as strong on its other side."""
    level = density[peak.low : peak.high].max()
    is_above = peak.low > main.low
    start, end = (main.high, peak.low) if is_above else (peak.high, main.low)
    width = main.width
    # A lobe of a keyed signal is followed by another within about the main lobe's width.
    inner = (max(start, end - 2 * width), end) if is_above else (start, min(end, start + 2 * width))
    if end - start > width and density[slice(*inner)].max() < level / 2:
        return False
    distance, margin = end - start, width // 2 + 2
    if is_above:
        mirror = main.low - distance - peak.width - margin, main.low - distance // 2
    else:
        mirror = main.high + distance // 2, main.high + distance + peak.width + margin
    opposite = density[max(mirror[0], 0) : max(mirror[1], 0)]
    return bool(opposite.max(initial=0) > level / 3)
