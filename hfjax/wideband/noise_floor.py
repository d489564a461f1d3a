"""The level under the peaks of an averaged spectrum."""

import numpy as np
from jaxtyping import Float, Float32
from scipy import ndimage

# An opening of noise lies about 1.5 deviations below its mean, and rarely outside these limits.
_MIN_LIFT, _MAX_LIFT = 0.7, 4.0


def estimate_floor(
    blocks: Float32[np.ndarray, " blocks"],
    deviation: Float[np.ndarray, " blocks"],
    width: int,
    low_edge: float | None = None,
) -> Float32[np.ndarray, " blocks"]:
    """Return `blocks` without the peaks that are narrower than `width`, an odd number of blocks.

    A morphological opening removes those peaks, and follows slopes and steps exactly. The mean of
    the blocks that are near it then removes its bias and most of its variance.

    Args:
        blocks: Mean power.
        deviation: The relative standard deviation of noise in each block.
        width: The structuring element's size.
        low_edge: The level below the first block; by default, that of the first block.
    """
    padded = np.empty(len(blocks) + 2 * width, np.float32)
    padded[:width], padded[-width:] = low_edge or blocks[0], blocks[-1]
    padded[width:-width] = blocks
    eroded = ndimage.minimum_filter1d(padded, width)
    # One more block on each side covers the block in which a step lies.
    opened = ndimage.maximum_filter1d(eroded, width + 2)[width:-width]
    limit = opened * np.exp(_MAX_LIFT * deviation)
    is_noise = (blocks <= limit).astype(np.float32)
    kernel = np.ones(width)
    total = ndimage.correlate1d(blocks * is_noise, kernel, mode="constant")
    count = ndimage.correlate1d(is_noise, kernel, mode="constant")
    floor = np.clip(total / np.maximum(count, 1), opened * (1 + _MIN_LIFT * deviation), limit)
    return floor.astype(np.float32)
