"""Averaged power spectra, and the statistics of noise in them."""

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Float32

# The correlation of noise power in Hann frames: between bins 1 and 2 apart, and adjacent frames.
_BIN_CORRELATIONS, _FRAME_CORRELATION = (4 / 9, 1 / 36), 1 / 36


@dataclass(frozen=True)
class PowerSum:
    """The sum of the power spectra of `frame_count` frames."""

    power: Float32[np.ndarray, " bins"]
    group_power: Float[np.ndarray, " groups"]
    squared_group_power: Float[np.ndarray, " groups"]
    frame_count: int

    @classmethod
    def from_frames(
        cls, power: Float32[np.ndarray, " bins"], group_power: Float[np.ndarray, "frames groups"]
    ) -> "PowerSum":
        """Return the sum whose total is `power`, from the `group_power` of each frame."""
        groups = group_power.astype(np.float64)
        return cls(power, groups.sum(0), (groups**2).sum(0), len(groups))

    def __add__(self, other: "PowerSum") -> "PowerSum":
        return PowerSum(
            self.power + other.power,
            self.group_power + other.group_power,
            self.squared_group_power + other.squared_group_power,
            self.frame_count + other.frame_count,
        )

    def count_effective_frames(self) -> Float[np.ndarray, " groups"]:
        """Return the number of equal frames whose mean would vary as much as this one.

        Silence, a change of gain and a static crash all let a few frames dominate the sum.
        """
        squared = np.maximum(self.squared_group_power, np.finfo(float).tiny)
        return np.maximum(self.group_power**2 / squared, 1)


def add_power_sums(sums: Iterable[PowerSum]) -> PowerSum:
    """Return the total of one or more `sums`."""
    return functools.reduce(operator.add, sums)


def compute_deviation(frame_count: Any, bin_count: int) -> Any:
    """Return the relative standard deviation of noise power, averaged over frames and bins."""
    first, second = _BIN_CORRELATIONS
    bin_factor = 1 + 2 * (first * (bin_count - 1) + second * max(bin_count - 2, 0)) / bin_count
    return (bin_factor * (1 + 2 * _FRAME_CORRELATION) / bin_count / frame_count) ** 0.5


def compute_quantile(deviation: Any, score: float) -> Any:
    """Return the value that a gamma variate of mean 1 exceeds as often as a normal one `score`.

    This is the approximation of Wilson and Hilferty, which errs high in the tail.
    """
    return (1 - deviation**2 / 9 + score * deviation / 3) ** 3


def pool_cells(cells: Float32[np.ndarray, " n"], size: int) -> Float32[np.ndarray, " blocks"]:
    """Return the mean of each `size` cells, a power of two. An odd last cell is repeated."""
    for _ in range(size.bit_length() - 1):
        if len(cells) % 2:
            cells = np.append(cells, cells[-1])
        cells = cells[::2] + cells[1::2]
    return cells / np.float32(size)
