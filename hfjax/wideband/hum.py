"""Removing a sound card's mains hum and rumble from an averaged spectrum."""

import numpy as np
from jaxtyping import Float32

from hfjax.wideband.transform import FrameGrid

_MAINS_HZ = 50, 60
_MAX_RUMBLE_HZ = 90
# Hum has a harmonic among the first few. Those above 430 Hz count only if there are several,
# since time stations send steady tones from 440 Hz.
_LOWEST_HARMONIC_COUNT, _MAX_SPARSE_HZ, _MAX_HUM_HZ, _MIN_DENSE_COUNT = 3, 430, 3000, 4
_MAX_MAINS_ERROR = 0.004
# A line is this much stronger than the spectrum half way to the next harmonic.
_MIN_LINE_RATIO, _VALLEY_BINS = 2.5, 4
_MAX_BIN_HZ = 7.0


def remove_hum(density: Float32[np.ndarray, " bins"], grid: FrameGrid) -> None:
    """Replace the harmonics of 50 or 60 Hz in `density` with the level beside them, in place."""
    if grid.bin_hz <= _MAX_BIN_HZ:
        for mains_hz in _MAINS_HZ:
            _remove_harmonics(density, grid, mains_hz)
    if not grid.iq:
        end = grid.to_bin(_MAX_RUMBLE_HZ)
        np.minimum(density[:end], density[end : end + 8].mean(), out=density[:end])


def _remove_harmonics(density: np.ndarray, grid: FrameGrid, mains_hz: float) -> None:
    count = int(min(_MAX_HUM_HZ, grid.band_hz[1] / (1 + _MAX_MAINS_ERROR) - 50) / mains_hz)
    frequencies_hz = mains_hz * np.arange(1, count + 1)
    signs = np.array([[1], [-1]] if grid.iq else [[1]])
    errors = 1 + _MAX_MAINS_ERROR * np.linspace(-1, 1, 9)[:, None, None]
    bins = grid.dc_bin + np.rint(errors * signs * frequencies_hz / grid.bin_hz).astype(int)
    valleys = np.maximum(density[bins - _VALLEY_BINS], density[bins + _VALLEY_BINS])
    ratios = density[bins] / valleys
    best = np.log(ratios).clip(0, 3).sum((1, 2)).argmax()
    bins, valleys, is_line = bins[best], valleys[best], ratios[best] > _MIN_LINE_RATIO
    # Hum is real, so in IQ it is on both sides of 0 Hz.
    is_paired = is_line.all(0)
    if not is_paired[:_LOWEST_HARMONIC_COUNT].any():
        return
    is_low = frequencies_hz <= _MAX_SPARSE_HZ
    is_dense = is_paired[~is_low].sum() >= _MIN_DENSE_COUNT
    is_weak = density[bins] < density[bins[:, is_low]].max()
    is_hum = is_low | (is_dense & is_weak)
    for offset in range(1 - _VALLEY_BINS, _VALLEY_BINS):
        near = bins[is_hum] + offset if abs(offset) <= 1 else bins[is_hum & is_line] + offset
        level = valleys[is_hum] if abs(offset) <= 1 else valleys[is_hum & is_line]
        density[near] = np.minimum(density[near], level)
