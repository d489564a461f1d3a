"""The level of the channel that the model receives."""

import math

import numpy as np

from hfjax.recordings.resampler import Samples

_TIME_CONSTANT_S = 0.25


class LevelMeter:
    """An exponential moving average of the power of samples at `rate_hz`."""

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz, self._power = rate_hz, 0.0

    @property
    def level_db(self) -> float:
        """The power relative to full scale."""
        return 10 * math.log10(self._power) if self._power else -math.inf

    def update(self, samples: Samples) -> None:
        """Add the next `samples` to the average."""
        if not len(samples):
            return
        power = float(np.square(np.abs(samples), dtype=float).mean())
        duration_s = len(samples) / self._rate_hz
        weight = -math.expm1(-duration_s / _TIME_CONSTANT_S) if self._power else 1.0
        self._power += weight * (power - self._power)
