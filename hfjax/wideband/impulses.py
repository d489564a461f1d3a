"""Blanking static crashes and clicks, whose spectra have peaks that would pass for signals."""

from collections import deque

import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy import ndimage

from hfjax.wideband.transform import GROUP_BINS, FrameGrid

# An impulse raises most of this many adjacent groups of bins (6.8 kHz, or a receiver's 2.8 kHz)
# above their median, for up to three frames.
_GROUP_COUNT, _PASSBAND_GROUP_COUNT, _MIN_GROUP_FRACTION = 17, 7, 0.8
_MIN_RATIO, _MAX_FRAMES = 1.4, 3
_MAX_BLOCK_COUNT = 32


class ImpulseBlanker:
    """Finds the impulses in blocks of frames, and keeps where those of recent blocks were."""

    def __init__(self, grid: FrameGrid) -> None:
        self._group_count = _PASSBAND_GROUP_COUNT if grid.may_have_passband else _GROUP_COUNT
        self._previous: Float[np.ndarray, " groups"] | None = None
        self._masks: deque[tuple[int, Bool[np.ndarray, "frames groups"]]] = deque(
            maxlen=_MAX_BLOCK_COUNT
        )

    def find_impulses(
        self, group_power: Float[np.ndarray, "frames groups"], first_frame: int
    ) -> Bool[np.ndarray, "frames groups"] | None:
        """Return where the block of frames from `first_frame` has impulses, or None if nowhere."""
        previous, self._previous = self._previous, None
        if len(group_power) <= 2 * _MAX_FRAMES or group_power.shape[1] < self._group_count:
            return None
        median = np.sort(group_power, 0)[len(group_power) // 2]
        self._previous = median
        if previous is not None and self._masks:
            # A rise at the end of the previous block that goes on was the start of a signal.
            block_frame, mask = self._masks[-1]
            if block_frame + len(mask) == first_frame:
                is_sustained = (group_power[:_MAX_FRAMES] > _MIN_RATIO * previous).all(0)
                mask[-_MAX_FRAMES:, ndimage.maximum_filter1d(is_sustained, 5)] = False
        is_raised = (group_power > _MIN_RATIO * median).astype(np.float32)
        mask = ndimage.uniform_filter1d(is_raised, self._group_count) > _MIN_GROUP_FRACTION
        if not mask.any():
            return None
        mask = ndimage.maximum_filter1d(mask, self._group_count + 2)
        mask &= ~ndimage.binary_opening(mask, np.ones((_MAX_FRAMES + 1, 1)))
        mask &= 2 * mask.sum(0) < len(mask)
        if previous is not None:
            # Likewise, a fall at the start of this one is the end of a signal.
            mask[:_MAX_FRAMES, ndimage.maximum_filter1d(previous > _MIN_RATIO * median, 5)] = False
        if not mask.any():
            return None
        self._masks.append((first_frame, mask))
        return mask

    def blank_impulses(
        self, density: Float32[np.ndarray, "frames bins"], low: int, first_frame: int
    ) -> None:
        """Replace each impulse in `density`, which starts at bin `low`, with its block's mean."""
        for block_frame, mask in self._masks:
            start, end = (
                max(block_frame, first_frame),
                min(block_frame + len(mask), first_frame + len(density)),
            )
            if start < end:
                groups = np.arange(low, low + density.shape[1]) // GROUP_BINS
                is_impulse = mask[start - block_frame : end - block_frame].take(
                    groups, 1, mode="clip"
                )
                block = density[start - first_frame : end - first_frame]
                counts = np.maximum((~is_impulse).sum(0), 1).astype(np.float32)
                np.copyto(block, block.sum(0, where=~is_impulse) / counts, where=is_impulse)
