"""Keeping a signal that starts beside an established track out of that track.

The skirts of close neighbours make one peak, or one comb. A band that rises later than a track,
beyond a valley, is another signal if the two exceed one channel, or if it adds to a narrow track
that has lost no power.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hfjax.wideband.averaging import pool_cells
from hfjax.wideband.detection import Detection
from hfjax.wideband.peaks import MAX_CHANNEL_BINS, MIN_CLEAR_EXCESS, Peak
from hfjax.wideband.track import Track

_CELL_BINS, _MIN_AGE_FRAMES = 4, 10
_CORE_FRACTION, _EDGE_FRACTION = 0.9, 0.02
_MIN_WIDTH_RATIO, _MIN_NEIGHBOUR_BINS, _MIN_PLATEAU_BINS = 4, 96, 160
_MAX_DISTANCE_BINS = 160
_MIN_RISE_RATIO, _MIN_VALLEY_RATIO = 2.0, 2.5


def separate_neighbours(
    tracks: Sequence[Track],
    peaks: list[Peak],
    matches: Sequence[Sequence[Track]],
    previous: Detection,
    main: Detection,
    short: Detection,
) -> list[Peak]:
    """Update the `separating_bins` of `tracks`, and return `peaks` divided at those bins.

    Args:
        tracks: The open tracks, which have not observed the frames of `short`.
        peaks: The peaks of `main`, by layer and frequency.
        matches: The tracks that each peak overlaps.
        previous: The spectrum before the latest frames.
        main: The spectrum that includes them.
        short: The spectrum of the latest frames alone.
    """
    bands: dict[Track, tuple[int, int]] = {}
    for peak, peak_tracks in zip(peaks, matches, strict=True):
        for track in peak_tracks:
            bands[track] = bands.get(track, (peak.low, 0))[0], peak.high
    for track in tracks:
        indices = [i for i in track.separating_bins if _has_neighbour(track, i, tracks)]
        track.separating_bins = indices
        if track in bands:
            low = max([bands[track][0], *(i for i in indices if i < track.peak.centre)])
            high = min([bands[track][1], *(i for i in indices if i > track.peak.centre)])
            if index := _find_separating_bin(track, low, high, previous, main, short):
                track.separate_neighbour(index, is_above=index > sum(track.measure_band(0.5)) / 2)
        for index in track.separating_bins:
            peaks = [part for peak in peaks for part in _divide_peak(peak, track, index, main)]
    return peaks


def _has_neighbour(track: Track, index: int, tracks: Sequence[Track]) -> bool:
    """Return whether one of `tracks` lies just beyond the bin `index` from `track`."""
    return any(
        peak.layer <= track.peak.layer
        and (peak.centre > index) != (track.peak.centre > index)
        and peak.low - _MAX_DISTANCE_BINS < index < peak.high + _MAX_DISTANCE_BINS
        for peak in (other.peak for other in tracks)
    )


def _find_separating_bin(
    track: Track, low: int, high: int, previous: Detection, main: Detection, short: Detection
) -> int | None:
    """Return the bin between `track` and a new neighbour in bins `low` to `high`, if any."""
    first_frame, last_frame = track.frame_span
    if last_frame - first_frame < _MIN_AGE_FRAMES:
        return None
    is_too_wide = high - low > MAX_CHANNEL_BINS
    if not is_too_wide and high - low < max(track.peak.width * 1.5, _MIN_NEIGHBOUR_BINS):
        return None
    core_low, core_high = (round(edge + 0.5) for edge in track.measure_band(_CORE_FRACTION))
    if not low <= core_low < core_high <= high:
        return None
    noise_density = track.noise_density
    track_density = track.get_mean_density(low, high)
    latest = short.density[low:high]
    core = slice(core_low - low, core_high - low)
    level = float(track_density[core].mean()) + noise_density
    if level < (1 + MIN_CLEAR_EXCESS) * noise_density:
        return None
    if not is_too_wide and (
        high - low < _MIN_WIDTH_RATIO * (core_high - core_low) or latest[core].mean() < level / 4
    ):
        return None

    recent = np.maximum(latest, main.density[low:high])
    rows = np.array([track_density, previous.density[low:high], latest, recent])
    below = _find_valley(rows[:, : core.start][:, ::-1], level, noise_density)
    above = _find_valley(rows[:, core.stop :], level, noise_density)
    # Sidebands rise on both sides.
    if below is None:
        return None if above is None else core_high + above
    return core_low - below if above is None else None


def _find_valley(
    rows: Float[np.ndarray, "4 bins"], level: float, noise_density: float
) -> int | None:
    """Return the index of the valley between a track of `level` and a band that has risen.

    `rows` run outwards from the track's core: its mean density, and the input's previous, latest
    and recent ones.
    """
    if rows.shape[1] < _MIN_NEIGHBOUR_BINS:
        return None
    track_density, previous, latest, recent = (pool_cells(row, _CELL_BINS) for row in rows)
    far_sums = np.array([previous, latest])[:, ::-1].cumsum(1)[:, ::-1]
    far_counts = np.arange(len(latest), 0, -1)
    far_level = far_sums[1] / far_counts
    is_candidate = (
        (far_counts * _CELL_BINS >= _MIN_NEIGHBOUR_BINS)
        & (far_sums[1] > _MIN_RISE_RATIO * far_sums[0])
        & (far_level > _MIN_RISE_RATIO * noise_density)
    )
    depth = is_candidate * np.minimum(far_level, level) / recent
    cell = int(depth.argmax())
    if depth[cell] <= _MIN_VALLEY_RATIO:
        return None
    # A neighbour that has only just started has valleys of its own.
    is_outside = track_density[:cell] < _EDGE_FRACTION * level
    return int(np.append(is_outside, True).argmax()) * _CELL_BINS + _CELL_BINS // 2


def _divide_peak(peak: Peak, track: Track, index: int, detection: Detection) -> list[Peak]:
    """Return the parts of `peak` on each side of `index`, a separating bin of `track`."""
    if peak.layer != track.peak.layer or not peak.low < index < peak.high:
        return [peak]
    parts = detection.crop_peak(peak, 0, index), detection.crop_peak(peak, index, peak.high)
    # A narrow part of a plateau is only the skirt of a peak in the layer below.
    return [
        part for part in parts if part and (not peak.layer or part.width >= _MIN_NEIGHBOUR_BINS)
    ]


def find_plateau_edge(track: Track, inner: Track, detection: Detection) -> int | None:
    """Return the bin of a valley between `inner` and the plateau of `track` beside it, if any."""
    peak, inner_peak, density = track.peak, inner.peak, detection.density
    is_above = peak.high - inner_peak.high > inner_peak.low - peak.low
    side = density[inner_peak.high : peak.high] if is_above else density[peak.low : inner_peak.low]
    if len(side) < _MIN_PLATEAU_BINS:
        return None
    cells = pool_cells(side if is_above else side[::-1], _CELL_BINS)
    cell = int(cells[: len(cells) // 3].argmin())
    if np.median(cells[cell:]) < _MIN_VALLEY_RATIO * max(cells[cell], track.noise_density):
        return None
    distance = cell * _CELL_BINS + _CELL_BINS // 2
    return inner_peak.high + distance if is_above else inner_peak.low - distance
