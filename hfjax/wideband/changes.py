"""Finding the frames at which another signal may have taken over a track's band."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32

# Each limit starts at the first value, and rises towards the second with each false alarm.
_PAUSE_FRAMES, _DISTANCES = (3, 13), (0.12, 0.6)
_MARGIN_FACTOR = 1.3
_CELL_COUNT = 24
_MIN_POWER_FRACTION = 0.02
_MAX_LEVEL_RATIO, _MAX_UNCHANGED_FRACTION, _MIN_COVERED_FRACTION = 2.5, 0.75, 0.4


class Change(NamedTuple):
    """From `frame`, the signal resumes after a pause, or its spectrum is at a `distance`."""

    frame: int
    pause_frames: int = 0
    distance: float = 0.0


class ChangeDetector:
    """Reports the pauses and the changes of spectrum that are unusual for one track.

    Attributes:
        pending: The likeliest change that the model has yet to test.
        is_retested: Whether a first test of it was inconclusive.
    """

    def __init__(self) -> None:
        self.pending: Change | None = None
        self.is_retested = False
        self._min_pause_frames: float = _PAUSE_FRAMES[0]
        self._min_distance = _DISTANCES[0]

    def observe_pause(self, end_frame: int, frame_count: int) -> None:
        """Note that the signal was off for the `frame_count` frames before `end_frame`."""
        pending_count = self.pending.pause_frames if self.pending else 0
        if frame_count >= self._min_pause_frames and frame_count > pending_count:
            self.pending, self.is_retested = Change(end_frame, frame_count), False

    def observe_frames(
        self,
        excess: Float32[np.ndarray, "frames bins"],
        first_frame: int,
        earlier: Float[np.ndarray, " bins"],
    ) -> None:
        """Compare the power above the noise from `first_frame` on with its `earlier` mean."""
        if self.pending:
            return
        starts = np.arange(0, len(earlier), max(len(earlier) // _CELL_COUNT, 1))
        cells = np.add.reduceat(excess, starts, 1)
        new, old = np.maximum([cells.mean(0), np.add.reduceat(earlier, starts)], 1e-300)
        # The squared Hellinger distance: 0 for equal spectra, and 1 for disjoint ones.
        distance = float(1 - 2 * (np.sqrt(new) @ np.sqrt(old)) / (new + old).sum())
        is_unchanged = (new < _MAX_LEVEL_RATIO * old) & (old < _MAX_LEVEL_RATIO * new)
        # A signal that goes on beside an interferer has no successor, and nor has one that stops.
        is_replaced = old @ is_unchanged < _MAX_UNCHANGED_FRACTION * old.sum()
        is_replaced |= np.mean(~is_unchanged & (new > new.mean() / 2)) > _MIN_COVERED_FRACTION
        is_on = new.sum() > _MIN_POWER_FRACTION * old.sum()
        if distance > self._min_distance and is_replaced and is_on:
            scores = (cells - (new + old) / 2) @ ((new - old) / (new + old))
            index = int(np.append(0, scores.cumsum()).argmin())
            self.pending = Change(first_frame + index, distance=distance)

    def dismiss_change(self, is_same_signal: bool) -> None:
        """Clear `pending`. If `is_same_signal`, smaller changes are ignored from now on."""
        if self.pending and is_same_signal:
            _, pause_frames, distance = self.pending
            self._min_pause_frames = min(
                max(self._min_pause_frames, _MARGIN_FACTOR * pause_frames), _PAUSE_FRAMES[1]
            )
            self._min_distance = min(
                max(self._min_distance, _MARGIN_FACTOR * distance), _DISTANCES[1]
            )
        self.pending, self.is_retested = None, False
