"""Following the peaks of one run through time."""

import bisect
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hfjax.wideband.averaging import PowerSum, add_power_sums
from hfjax.wideband.detection import LAYERS, Detection
from hfjax.wideband.grouping import join_peaks
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.impulses import ImpulseBlanker
from hfjax.wideband.link_schedule import MIN_AGE_S, run_due_link_tests
from hfjax.wideband.peaks import MIN_CLEAR_EXCESS, Peak
from hfjax.wideband.separation import find_plateau_edge, separate_neighbours
from hfjax.wideband.track import Track
from hfjax.wideband.transform import STEP_FRAMES, Step

# Spectra are averaged over 1.28, 5.12 and 20.48 s. The middle scale decides the bands.
_SCALE_FACTOR = 4
_SHORT_FRAMES = _SCALE_FACTOR * STEP_FRAMES
_MAIN_FRAMES = _SCALE_FACTOR * _SHORT_FRAMES
_LONG_FRAMES = _SCALE_FACTOR * _MAIN_FRAMES
_IDLE_TIMEOUT_S = 5.0
_DETECTION_TIMEOUT_FRAMES = 2 * _MAIN_FRAMES + _SHORT_FRAMES
_MAX_TRACK_COUNT = 2000
_MIN_ONSET_BINS, _ONSET_FRACTION = 32, 0.15


class Tracker:
    """Detects signals in the steps of one run, and keeps a track of each.

    Attributes:
        tracks: The open tracks and those that have just ended, by layer and frequency.
    """

    def __init__(self, history: SpectrumHistory, track_ids: Iterator[int]) -> None:
        self.tracks: list[Track] = []
        self._history, self._grid, self._track_ids = history, history.grid, track_ids
        self._blanker = ImpulseBlanker(self._grid)
        self._block_power = np.zeros(self._grid.bin_count, np.float32)
        self._group_powers: list[np.ndarray] = []
        self._short_sums: deque[PowerSum] = deque(maxlen=_SCALE_FACTOR)
        self._main_sums: deque[PowerSum] = deque(maxlen=_SCALE_FACTOR)
        self._ended: deque[Track] = deque()
        # The first frame is cut off by the start of the run.
        self._observed_frame = self._end_frame = 1
        self._short_count = 0
        self._detection: Detection | None = None
        self._clear_edges: tuple[list[int], list[int]] = [], []

    def process_step(self, step: Step) -> None:
        """Take a step that the history has."""
        self._block_power += step.power.sum(0)
        self._group_powers.append(step.group_power)
        self._end_frame += len(step.power)
        if len(self._group_powers) == _SCALE_FACTOR or step.is_run_end:
            self._update_tracks(step.is_run_end)
            self._mark_ended_tracks()
        if len(self._group_powers) % 2 == 0:
            self._link_neighbours(step.is_run_end)

    def link_tracks(self, tracks: Sequence[Track]) -> None:
        """Merge `tracks`, which are one signal, for good."""
        track = self._merge_tracks(list(dict.fromkeys(map(_find_root, tracks))))
        track.cohesion, track.separating_bins = np.inf, []
        if self._detection:
            self._observe_again(track, self._detection, self._observed_frame)
        self._sort_tracks()

    def separate_tracks(self, outer: Track, inner: Track) -> bool:
        """Exclude `inner` from `outer` if a valley divides them, and return whether so."""
        index = self._detection and find_plateau_edge(outer, inner, self._detection)
        if index:
            outer.separate_neighbour(index, is_above=inner.peak.centre > index)
            self._sort_tracks()
        return bool(index)

    def divide_track(
        self, track: Track, frame: int, noise_density: float | None, is_successor: bool
    ) -> None:
        """End `track` before `frame`, and follow its band from there as a new track.

        Args:
            track: An open track.
            frame: The new track's first frame.
            noise_density: The noise power per Hz under the new track, if it is not the floor.
            is_successor: Whether a different signal starts at `frame`. If not, a transmission
                starts or stops in a receiver's passband.
        """
        if self._detection is None or frame >= track.last_frame:
            return
        later = Track(next(self._track_ids), track.peak, track.detection_frame)
        later.known_noise_density, later.next_link_age_s = noise_density, MIN_AGE_S
        later.is_continuation = track.is_continuation or not is_successor
        later.cohesion = 0 if is_successor else track.cohesion
        later.has_ended, later.separating_bins = track.has_ended, track.separating_bins
        first_frame = max(frame, self._history.first_frame)
        self._observe_track(later, self._detection, first_frame, self._observed_frame)
        if is_successor and track.rewind_frames(frame):
            self._observe_track(track, self._detection, track.levels_end_frame, frame)
            frame = min(frame, track.last_frame + 1)
        else:
            track.invalidate_spectrum()
            self._observe_again(track, self._detection, frame)
        track.truncate_frames(frame - 1)
        track.has_successor = is_successor
        if later.first_frame is not None:
            self.tracks.append(later)
        self._sort_tracks()

    def remove_ended_tracks(self) -> None:
        """Remove the tracks that have ended from `tracks`."""
        self._ended += (track for track in self.tracks if track.has_ended)
        self.tracks = [track for track in self.tracks if not track.has_ended]
        oldest_frame = self._end_frame - _LONG_FRAMES - _MAIN_FRAMES
        while self._ended and self._ended[0].last_frame < oldest_frame:
            self._ended.popleft()

    def get_times(self, track: Track) -> tuple[float, float]:
        """Return the start and end of `track`. One that was on when last observed ends now."""
        history, (first, last) = self._history, track.frame_span
        start_s = history.to_time(first if first > 1 else 0)
        is_on = (
            not track.has_ended and last >= self._observed_frame - 2 - 1.5 * track.activity_interval
        )
        end_s = history.end_s if is_on else history.to_time(max(last, first + 1))
        return start_s, end_s

    def _finish_block(self) -> PowerSum:
        power, group_power = self._block_power, np.concatenate(self._group_powers)
        self._block_power, self._group_powers = np.zeros_like(power), []
        mask = self._blanker.find_impulses(group_power, self._observed_frame)
        if mask is not None:
            group_power[mask] = 0
            power = self._read_density(0, len(power), self._observed_frame, self._end_frame).sum(0)
        return PowerSum.from_frames(power, group_power)

    def _read_density(self, low: int, high: int, first_frame: int, end_frame: int) -> np.ndarray:
        density = np.abs(self._history.read_spectra(low, high, first_frame, end_frame)) ** 2
        self._blanker.blank_impulses(density, low, first_frame)
        return density

    def _update_tracks(self, is_run_end: bool) -> None:
        self._short_sums.append(self._finish_block())
        self._short_count += 1
        main_sum = add_power_sums(self._short_sums)
        main = Detection(main_sum, self._grid)
        # A run's last few frames are too few to give a floor.
        has_short = self._short_sums[-1].frame_count >= _SHORT_FRAMES // 2
        short = Detection(self._short_sums[-1], self._grid) if has_short else main

        is_rippled = self._find_rippled_bins()
        peaks = main.find_peaks(is_rippled)
        if self._detection:
            matches = list(self._match_peaks(peaks))
            peaks = separate_neighbours(self.tracks, peaks, matches, self._detection, main, short)
            self._sort_tracks()
        new_peaks = self._associate_peaks(peaks, main)
        clear = [track.peak for track in self.tracks if track.peak.excess > MIN_CLEAR_EXCESS]
        self._clear_edges = sorted(p.low for p in clear), sorted(p.high for p in clear)
        for track in self.tracks:
            self._observe_track(track, short, self._observed_frame, is_latest=True)
            self._observe_again(track, main, self._end_frame)
        self._detection = main
        self._open_tracks(new_peaks, main, _MAIN_FRAMES)
        self._open_tracks(
            short.find_peaks(is_rippled, self._find_used_bins()), short, _SHORT_FRAMES
        )
        if self._short_count % _SCALE_FACTOR == 0:
            self._main_sums.append(main_sum)
            self._detect_weak_signals(self._main_sums)
        elif is_run_end:
            remainder = list(self._short_sums)[-(self._short_count % _SCALE_FACTOR) :]
            self._detect_weak_signals([*self._main_sums, *remainder])
        self._observed_frame = self._end_frame

    def _detect_weak_signals(self, sums: Sequence[PowerSum]) -> None:
        if len(sums) < 2:
            return
        detection = Detection(add_power_sums(sums), self._grid)
        is_used = self._find_used_bins(self._ended)
        new_peaks = []
        peaks = detection.find_peaks(self._find_rippled_bins())
        for peak, matches in zip(peaks, self._match_peaks(peaks), strict=True):
            for track in matches:
                is_faint = max(peak.excess, track.peak.excess) < MIN_CLEAR_EXCESS
                if is_faint and len(matches) == 1 and 2 * peak.width > track.peak.width:
                    # The main scale detects such a signal only when noise adds to it.
                    track.peak = replace(track.peak, excess=peak.excess)
                track.detection_frame = self._end_frame
            if not is_used[peak.layer, peak.low : peak.high].any():
                new_peaks.append(peak)
        self._open_tracks(new_peaks, detection, _LONG_FRAMES + _MAIN_FRAMES)

    def _find_used_bins(self, ended: Sequence[Track] = ()) -> np.ndarray:
        is_used = np.zeros((len(LAYERS), self._grid.bin_count), bool)
        for track in (*self.tracks, *ended):
            peak = track.peak
            margin = _get_margin(peak)
            is_used[peak.layer, max(peak.low - margin, 0) : peak.high + margin] = True
        return is_used

    def _find_rippled_bins(self) -> np.ndarray:
        """Return the bins of the wide signals that are on, without those of narrow tracks."""
        is_rippled = np.zeros(self._grid.bin_count, bool)
        for track in self.tracks:
            if track.is_wide_signal and track.last_frame >= self._observed_frame - STEP_FRAMES:
                is_rippled[track.peak.low : track.peak.high] = True
        return is_rippled & ~self._find_used_bins()[0]

    def _match_peaks(self, peaks: list[Peak]) -> Iterator[list[Track]]:
        """Yield the tracks that each peak overlaps by a third of either's width."""
        keys = [_get_order(track) for track in self.tracks]
        for peak in peaks:
            index, matches = bisect.bisect_left(keys, (peak.layer, peak.high)), []
            # Tracks rarely overlap, so those two below the peak end the search.
            miss_count = 0
            while index and miss_count < 2 and keys[index - 1][0] == peak.layer:
                index -= 1
                other = self.tracks[index].peak
                overlap = min(peak.high, other.high) - max(peak.low, other.low)
                if 3 * overlap >= min(peak.width, other.width):
                    matches.append(self.tracks[index])
                miss_count += overlap <= 0
            yield matches[::-1]

    def _associate_peaks(self, peaks: list[Peak], detection: Detection) -> list[Peak]:
        """Move each track to its peaks, and return the peaks that belong to none."""
        new_peaks: list[Peak] = []
        peaks_by_track: dict[Track, list[Peak]] = {}
        for peak, candidates in zip(peaks, list(self._match_peaks(peaks)), strict=True):
            matches = list(dict.fromkeys(map(_find_root, candidates)))
            matches = [track for track in matches if not self._has_stopped(track)] or matches
            for track in matches:
                track.detection_frame = self._end_frame
            if len(matches) > 1 and _has_valley(matches, detection):
                continue
            if not matches:
                new_peaks.append(peak)
                continue
            merged = [item for track in matches for item in peaks_by_track.pop(track, [])]
            peaks_by_track[self._merge_tracks(matches)] = [*merged, peak]
        for track, track_peaks in peaks_by_track.items():
            if not self._is_off(track):
                new_peaks += self._move_track(track, sorted(track_peaks, key=lambda peak: peak.low))
        self._sort_tracks()
        return new_peaks

    def _is_off(self, track: Track) -> bool:
        return track.last_frame < self._observed_frame - _MAIN_FRAMES // 2

    def _has_stopped(self, track: Track) -> bool:
        return self._is_off(track) and track.peak.excess > MIN_CLEAR_EXCESS

    def _move_track(self, track: Track, peaks: list[Peak]) -> list[Peak]:
        """Give `track` the band of `peaks`, or divide it and return the peaks that it has lost."""
        track.cohesion += 1 if len(peaks) == 1 else -1
        peak = join_peaks(peaks)
        if len(peaks) > 1 and track.cohesion < 0 and _are_apart(peaks):
            track.peak, track.cohesion = max(peaks, key=lambda peak: peak.power), 0
            track.invalidate_spectrum()
            return [peak for peak in peaks if peak is not track.peak]
        if peak.excess < MIN_CLEAR_EXCESS:
            # A few seconds show only parts of a weak signal's band.
            low, high = track.measure_band()
            low = min(peak.low, max(round(low + 0.5), track.peak.low))
            high = max(peak.high, min(round(high + 0.5), track.peak.high))
            excess = peak.excess * peak.width / (high - low)
            peak = replace(peak, low=low, high=high, excess=(excess + track.peak.excess) / 2)
        track.peak = peak
        return []

    def _observe_again(self, track: Track, detection: Detection, end_frame: int) -> None:
        """Measure a young track from its start if its band has changed."""
        first_frame = max(track.frame_span[0] - 1, 1)
        is_stored = first_frame >= max(self._history.first_full_frame, end_frame - 3 * _MAIN_FRAMES)
        if is_stored and track.has_outgrown_spectrum:
            track.clear_spectrum()
            self._observe_track(track, detection, first_frame, end_frame)

    def _open_tracks(self, peaks: list[Peak], detection: Detection, frame_count: int) -> None:
        peaks = sorted(peaks, key=lambda peak: -peak.excess)
        # A new track must not start with the power of an earlier signal in its band.
        earlier = [
            track
            for track in (*self._ended, *self.tracks)
            if track.has_ended or track.frame_span[0] < self._observed_frame - _SHORT_FRAMES // 2
        ]
        for peak in peaks[: _MAX_TRACK_COUNT - len(self.tracks)]:
            is_faint = peak.excess < MIN_CLEAR_EXCESS and frame_count >= _MAIN_FRAMES
            span = _LONG_FRAMES + _MAIN_FRAMES if is_faint else frame_count
            first_frame = max(self._end_frame - span, self._history.first_full_frame, 1)
            first_frame = self._find_onset(peak, first_frame, earlier)
            track = Track(next(self._track_ids), peak, self._end_frame)
            self._observe_track(track, detection, first_frame)
            if track.first_frame is not None:
                if self._measure_prior_level(track) > 2 * track.noise_density:
                    track.invalidate_spectrum()
                    self._observe_again(track, detection, self._end_frame)
                self.tracks.append(track)
        self._sort_tracks()

    def _find_onset(self, peak: Peak, first_frame: int, earlier: Sequence[Track]) -> int:
        """Return the frame, from `first_frame`, before which only `earlier` were on in `peak`."""
        is_free = np.ones(peak.width, bool)
        for other in earlier:
            if not other.peak.has_overlap(peak):
                continue
            is_signal = other.has_successor or other.is_wide_signal
            if other.has_ended and (other.peak.layer == peak.layer or is_signal):
                first_frame = max(first_frame, other.last_frame + 2)
            elif other.peak.layer <= peak.layer:
                is_free[max(other.peak.low - peak.low, 0) : other.peak.high - peak.low] = False
        if is_free.all() or is_free.sum() < _MIN_ONSET_BINS or first_frame >= self._end_frame:
            return first_frame
        density = self._read_density(peak.low, peak.high, first_frame, self._end_frame)
        levels = density[:, is_free].mean(1)
        is_on = levels >= levels.min() + _ONSET_FRACTION * np.ptp(levels)
        return first_frame + max(int(is_on.argmax()) - 1, 0)

    def _observe_track(
        self,
        track: Track,
        detection: Detection,
        first_frame: int,
        end_frame: int | None = None,
        is_latest: bool = False,
    ) -> None:
        end_frame = end_frame or self._end_frame
        if first_frame >= end_frame:
            return
        peak, margin = track.peak, _get_margin(track.peak)
        low, high = max(peak.low - margin, 0), min(peak.high + margin, self._grid.bin_count)
        # The margin must not include a neighbour.
        lows, highs = self._clear_edges
        low = max([low, *highs[: bisect.bisect(highs, peak.low)][-1:]])
        high = min([high, *lows[bisect.bisect_left(lows, peak.high) :][:1]])
        density = self._read_density(low, high, first_frame, end_frame)
        floor, noise_density = detection.measure_levels(peak)
        if noise_density < floor / 2:
            # The noise beside the band may be outside a receiver's passband.
            noise_density = max(noise_density, min(self._measure_prior_level(track), floor))
        track.observe_frames(density, low, first_frame, floor, noise_density, is_latest)

    def _measure_prior_level(self, track: Track) -> float:
        """Return the power per Hz in the band of `track` before it started, or 0 if unknown."""
        if track.first_frame is not None and track.prior_level is None:
            end_frame = track.first_frame - 2
            first_frame = max(end_frame - 2 * _SHORT_FRAMES, self._history.first_full_frame, 1)
            track.prior_level = 0.0
            if end_frame - first_frame >= STEP_FRAMES:
                peak = track.peak
                density = self._read_density(peak.low, peak.high, first_frame, end_frame)
                track.prior_level = float(np.median(density.mean(1)))
        return track.prior_level or 0.0

    def _link_neighbours(self, is_run_end: bool) -> None:
        for tracks in run_due_link_tests(self.tracks, self._history, self.get_times, is_run_end):
            self.link_tracks(tracks)
        self._sort_tracks()

    def _merge_tracks(self, tracks: list[Track]) -> Track:
        """The oldest of `tracks` absorbs the others."""
        oldest = min(tracks, key=lambda track: track.track_id)
        if len(tracks) > 1:
            peaks = sorted((track.peak for track in tracks), key=lambda peak: peak.low)
            oldest.peak = replace(join_peaks(peaks), high=max(peak.high for peak in peaks))
        for track in tracks:
            if track is not oldest:
                oldest.merge_track(track)
                oldest.has_ended &= track.has_ended
        return oldest

    def _sort_tracks(self) -> None:
        self.tracks = sorted((t for t in self.tracks if not t.merged_into), key=_get_order)

    def _mark_ended_tracks(self) -> None:
        idle_frames = _IDLE_TIMEOUT_S / self._grid.hop_s
        for track in self.tracks:
            timeout_frames = max(idle_frames, 4 * track.activity_interval)
            track.has_ended = (
                self._end_frame - track.last_frame > timeout_frames
                or self._end_frame - track.detection_frame > _DETECTION_TIMEOUT_FRAMES
            )


def _get_order(track: Track) -> tuple[int, int]:
    return track.peak.layer, track.peak.low


def _get_margin(peak: Peak) -> int:
    """Return the bins on each side of a peak that may hold some of its power."""
    return 2 + peak.width // 16


def _find_root(track: Track) -> Track:
    while track.merged_into:
        track = track.merged_into
    return track


def _are_apart(peaks: list[Peak]) -> bool:
    """Fading divides a wide signal only by narrow notches, and noise only a weak one."""
    layer = LAYERS[1]
    max_width = layer.cell_bins * layer.block_cells * layer.floor_blocks
    if peaks[0].layer == 1 and peaks[-1].high - peaks[0].low > max_width:
        return True
    return all(peak.excess > MIN_CLEAR_EXCESS for peak in peaks) and all(
        8 * (upper.low - lower.high) > max(lower.width, upper.width)
        or (upper.layer == 0 and max(lower.width, upper.width) < 20)
        for lower, upper in pairwise(peaks)
    )


def _has_valley(tracks: list[Track], detection: Detection) -> bool:
    """Return whether two established neighbours are still apart, though one peak spans both."""
    if len(tracks) > 2 or any(track.next_link_age_s <= 3 * MIN_AGE_S for track in tracks):
        return False
    lower, upper = sorted((track.peak for track in tracks), key=lambda peak: peak.low)
    density, (floor, _) = detection.density, detection.measure_levels(lower)
    level = min(density[peak.low : peak.high].mean() for peak in (lower, upper))
    valley = density[min(lower.high, upper.low) - 1 : max(lower.high, upper.low) + 1]
    return bool(valley.mean() - floor < 0.4 * (level - floor))
