"""One signal's band, times and power, in constant memory."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32

from hfjax.wideband.averaging import compute_deviation
from hfjax.wideband.changes import ChangeDetector
from hfjax.wideband.peaks import MIN_CLEAR_EXCESS, Peak

OCCUPIED_FRACTION = 0.99

# A frame counts towards activity above this fraction of the signal's mean excess.
_MIN_ACTIVE_FRACTION = 0.02
# The log-likelihood ratio with which frames show that the signal is on.
_ACTIVITY_LOG_RATIO = 10.0
_MIN_EXCESS = 1e-3
_LEVEL_COUNT, _CHECKPOINT_COUNT = 160, 10
# A shorter track may be one tone of a slow signal.
_MIN_PREDECESSOR_FRAMES = 40


class _Checkpoint(NamedTuple):
    end_frame: int
    last_frame: int
    peak: Peak
    spectrum_low: int
    spectrum: Float[np.ndarray, " bins"]
    energy: float
    noise_density: float


class Track:
    """Frames and bins are those of a run's `FrameGrid`.

    Attributes:
        peak: Where the signal was last detected.
        detection_frame: When that was.
        first_frame: The first frame in which the signal was on, or None if none has been seen.
        last_frame: The last such frame.
        noise_density: The noise power per Hz under the signal.
        known_noise_density: The level of a receiver's passband before the signal started.
        prior_level: The power per Hz in its band before it started, once that is measured.
        energy: The power per Hz above the floor, summed over the bins and frames.
        levels: The mean power per Hz in the band, in the frames before `levels_end_frame`.
        has_ended: Whether the signal has stopped.
        is_continuation: Whether it continues the band of a track that was divided.
        has_successor: Whether it ended because a different signal took over its band.
        is_wide_signal: Whether the model is sure of that, so faint peaks on it are its ripple.
        cohesion: The evidence that its band is one signal: positive for, and negative against.
        separating_bins: The bins between it and the neighbours that its peak would include.
        changes: Where another signal may have taken over its band.
        merged_into: The track that this one proved to be part of.
    """

    def __init__(self, track_id: int, peak: Peak, frame: int) -> None:
        self.track_id, self.peak, self.detection_frame = track_id, peak, frame
        self.first_frame: int | None = None
        self.last_frame = frame
        self.noise_density = 0.0
        self.merged_into: Track | None = None
        self.next_link_age_s = 0.0
        self.cohesion, self.has_ended = 0.0, False
        self.known_noise_density: float | None = None
        self.levels_end_frame = frame
        self.is_continuation = self.has_successor = self.is_wide_signal = False
        self.prior_level: float | None = None
        self.separating_bins: list[int] = []
        self.changes = ChangeDetector()
        self._checkpoints: deque[_Checkpoint] = deque(maxlen=_CHECKPOINT_COUNT)
        self._rise_frame = frame
        self.clear_spectrum()

    @property
    def frame_span(self) -> tuple[int, int]:
        """The first and last frames in which the signal was on."""
        return self.last_frame if self.first_frame is None else self.first_frame, self.last_frame

    @property
    def may_be_background(self) -> bool:
        """Whether no rise of the level has been seen at its start."""
        return self.frame_span[0] <= 2 or (self.is_continuation and not self.known_noise_density)

    @property
    def has_outgrown_spectrum(self) -> bool:
        """Whether much of the band was not observed in the earlier frames."""
        return self.peak.width > 1.1 * self._observed_width + 2

    @property
    def activity_interval(self) -> float:
        """The number of frames that it takes to show that the signal is on."""
        drift, threshold = self._plan_activity_test()
        return threshold / (max(self.peak.excess, _MIN_EXCESS) - drift)

    def observe_frames(
        self,
        density: Float32[np.ndarray, "frames bins"],
        low: int,
        first_frame: int,
        floor: float,
        noise_density: float,
        is_latest: bool,
    ) -> None:
        """Update the times, the spectrum and the noise density.

        Args:
            density: The power per Hz in the peak's band and a margin.
            low: Its first bin.
            first_frame: Its first frame.
            floor: The level above which the signal is on.
            noise_density: The level of the noise alone.
            is_latest: Whether the frames are new to an established track, and may show a change.
        """
        band = density[:, self.peak.low - low : self.peak.high - low]
        levels = band.sum(1) / self.peak.width
        self.levels.extend(levels.tolist())
        self.levels_end_frame = first_frame + len(levels)
        noise_density = self.known_noise_density or noise_density
        has_changes = is_latest and self.peak.excess > MIN_CLEAR_EXCESS
        earlier = self.get_mean_density(low, low + density.shape[1]) if has_changes else None
        self._update_activity(levels / floor - 1, first_frame, has_changes)
        if earlier is not None and self.last_frame >= self.levels_end_frame - 2:
            self.changes.observe_frames(density - noise_density, first_frame, earlier)
        if self.first_frame is not None and self.last_frame >= first_frame:
            density = density[max(self.first_frame - 1 - first_frame, 0) :]
            self._add_spectrum(low, density.sum(0) - len(density) * noise_density)
            self.energy += (
                float(levels[-len(density) :].sum()) - floor * len(density)
            ) * self.peak.width
            weight = max(self.last_frame - max(self.first_frame, first_frame), 1)
            self._noise_weight += weight
            self.noise_density += (noise_density - self.noise_density) * weight / self._noise_weight
            self._checkpoints.append(
                _Checkpoint(
                    self.levels_end_frame,
                    self.last_frame,
                    self.peak,
                    self._spectrum_low,
                    self._spectrum.copy(),
                    self.energy,
                    self.noise_density,
                )
            )

    def rewind_frames(self, frame: int) -> bool:
        """Restore the last checkpoint before `frame`, and return whether there is one."""
        earlier = [state for state in self._checkpoints if state.end_frame <= frame]
        if earlier:
            state = earlier[-1]
            self.levels_end_frame, self.last_frame = state.end_frame, state.last_frame
            self._spectrum_low, self._spectrum = state.spectrum_low, state.spectrum
            self.peak, self.energy, self._evidence = state.peak, state.energy, 0.0
            self.noise_density = state.noise_density
        return bool(earlier)

    def truncate_frames(self, last_frame: int) -> None:
        """End the track at `last_frame`, before the last frame that was observed."""
        self.last_frame, self.has_ended = max(last_frame, self.frame_span[0]), True

    def invalidate_spectrum(self) -> None:
        """Note that the spectrum includes another signal."""
        self._observed_width = -2

    def clear_spectrum(self) -> None:
        """Prepare to observe all the frames again, in the present band."""
        self._spectrum_low, self._spectrum = self.peak.low, np.zeros(self.peak.width)
        self.energy = 0.0
        self.levels: deque[float] = deque(maxlen=_LEVEL_COUNT)
        self._observed_width, self._noise_weight, self._evidence = self.peak.width, 0, 0.0

    def merge_track(self, other: "Track") -> None:
        """Take the times and the spectrum of `other`, which is part of the same signal."""
        other.merged_into = self
        if other.first_frame is None:
            return
        if self.first_frame is None:
            self.first_frame, self.last_frame = other.frame_span
        if self.last_frame - self.first_frame >= _MIN_PREDECESSOR_FRAMES:
            self.changes.observe_pause(other.first_frame, other.first_frame - self.last_frame - 1)
        self.first_frame = min(self.first_frame, other.first_frame)
        self.last_frame = max(self.last_frame, other.last_frame)
        self.detection_frame = max(self.detection_frame, other.detection_frame)
        self.energy += other.energy
        # Both have counted the power where they overlap.
        self._add_spectrum(other._spectrum_low, np.zeros_like(other._spectrum))
        spectrum = self._spectrum[other._spectrum_low - self._spectrum_low :][
            : len(other._spectrum)
        ]
        np.copyto(spectrum, other._spectrum, where=np.abs(other._spectrum) > np.abs(spectrum))

    def separate_neighbour(self, bin_index: int, is_above: bool) -> None:
        """Exclude the bins above or below `bin_index`, which are another signal's."""
        peak, index = self.peak, max(bin_index - self._spectrum_low, 0)
        self.separating_bins.append(bin_index)
        excluded = self._spectrum[index:] if is_above else self._spectrum[:index]
        self.energy -= min(float(excluded.sum()), self.energy)
        excluded[:] = 0
        if is_above:
            self.peak = replace(peak, high=max(min(peak.high, bin_index), peak.low + 1))
        else:
            self.peak = replace(peak, low=min(max(peak.low, bin_index), peak.high - 1))

    def get_mean_density(self, low: int, high: int) -> Float[np.ndarray, " bins"]:
        """Return the power per Hz above the noise in bins `low` to `high`, averaged over time."""
        first, last = self.frame_span
        self._add_spectrum(low, np.zeros(high - low))
        return self._spectrum[low - self._spectrum_low :][: high - low] / max(last - first, 1)

    def measure_band(self, fraction: float = OCCUPIED_FRACTION) -> tuple[float, float]:
        """Return the edges of the band that holds `fraction` of the power, in fractional bins."""
        edges = find_occupied_band(self._spectrum, fraction)
        low, high = edges or (0, len(self._spectrum))
        return self._spectrum_low + low - 0.5, self._spectrum_low + high - 0.5

    def measure_mean_density_sum(self) -> float:
        """Return the power per Hz, summed over bins, and averaged from the start to the end."""
        first, last = self.frame_span
        return max(float(self._spectrum.sum()), 0.0) / max(last - first, 1)

    def _plan_activity_test(self) -> tuple[float, float]:
        """Return the drift and the threshold of `_update_activity`."""
        deviation = compute_deviation(1, self.peak.width)
        level = max(self.peak.excess, _MIN_EXCESS)
        drift = min(level / 2.5, max(2.5 * deviation, 0.3, _MIN_ACTIVE_FRACTION * level))
        # The second term allows for the exponential tail of a few bins' power.
        return drift, _ACTIVITY_LOG_RATIO * deviation**2 * (1 / (2 * drift) + 1)

    def _update_activity(
        self, excess: Float32[np.ndarray, " frames"], first_frame: int, has_changes: bool
    ) -> None:
        """Page's cumulative sum test, which needs one strong frame or many weak ones."""
        drift, threshold = self._plan_activity_test()
        evidence = self._evidence
        for frame, value in enumerate(excess.tolist(), first_frame):
            if evidence == 0:
                self._rise_frame = frame
            evidence = max(evidence + value - drift, 0.0)
            if evidence > threshold:
                if self.first_frame is None:
                    self.first_frame = self._rise_frame
                elif has_changes and self._rise_frame > self.last_frame + 1:
                    pause_frames = self._rise_frame - self.last_frame - 1
                    self.changes.observe_pause(self._rise_frame, pause_frames)
                self.last_frame, evidence = frame, 0.0
        self._evidence = evidence

    def _add_spectrum(self, low: int, spectrum: np.ndarray) -> None:
        before = max(self._spectrum_low - low, 0)
        after = max(low + len(spectrum) - self._spectrum_low - len(self._spectrum), 0)
        if before or after:
            self._spectrum = np.pad(self._spectrum, (before, after))
            self._spectrum_low -= before
        start = low - self._spectrum_low
        self._spectrum[start : start + len(spectrum)] += spectrum


def find_occupied_band(
    spectrum: Float[np.ndarray, " bins"], fraction: float = OCCUPIED_FRACTION
) -> tuple[float, float] | None:
    """Return the edges of `fraction` of a spectrum's sum, where bin `i` spans `i` to `i + 1`.

    Noise may make bins negative. Returns None if the sum is not positive.
    """
    total = float(spectrum.sum())
    if not 0 < total < math.inf:
        return None
    tail = total * (1 - fraction) / 2

    def find_edge(values: np.ndarray) -> float:
        totals = values.cumsum()
        # The last crossing ignores the noise outside the band.
        middle = int((totals > total / 2).argmax())
        (below,) = (totals[:middle] <= tail).nonzero()
        index = int(below[-1]) + 1 if len(below) else 0
        return index + 1 - float((totals[index] - tail) / values[index])

    return find_edge(spectrum), len(spectrum) - find_edge(spectrum[::-1])
