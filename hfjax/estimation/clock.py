"""Recovery of a symbol clock from the times of a two-level signal's edges, in samples."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hfjax.estimation.primitives import (
    EPSILON,
    compute_phase_coherence,
    compute_quantile,
    interpolate_peak,
)

_MIN_EDGE_COUNT = 12
# Each edge is paired with this many later ones. Asynchronous characters have about as many.
_PAIR_COUNT = 4
_MAX_RESIDUAL, _MAX_RUN_UNITS = 0.25, 24


class Edges(NamedTuple):
    """Level changes in ascending order of time, which alternate in direction.

    Attributes:
        times: Their fractional sample indices.
        is_rising: Whether the upper level follows.
        bursts: Equal for two edges if the signal is present all the time between them.
    """

    times: Float[np.ndarray, " edges"]
    is_rising: Bool[np.ndarray, " edges"]
    bursts: Int[np.ndarray, " edges"]

    @property
    def is_joined(self) -> Bool[np.ndarray, " runs"]:
        """Whether each run, from an edge to the next, is within one burst."""
        return self.bursts[1:] == self.bursts[:-1]


class Clock(NamedTuple):
    """A grid that edges lie on.

    Attributes:
        unit: The grid's step in samples.
        units_per_symbol: The shortest common run. It is 2 with 1.5 stop bits.
        coherence: 1 if every edge is on the grid, and 0 for random times.
        significance: The coherence over its standard deviation for random times.
    """

    unit: float
    units_per_symbol: int
    coherence: float
    significance: float

    @property
    def symbol_length(self) -> float:
        """The samples in a symbol."""
        return self.unit * self.units_per_symbol


def find_edges(
    level: Float[np.ndarray, " n"], hysteresis: float, is_present: Bool[np.ndarray, " n"]
) -> Edges:
    """Return the zero crossings at which `level` passes from -`hysteresis` to it, or back."""
    is_high = level > 0
    starts = np.flatnonzero(is_high[1:] != is_high[:-1]) + 1
    if len(starts):
        definite = starts[np.maximum.reduceat(np.abs(level), starts) > hysteresis]
        starts = definite[1:][is_high[definite[1:]] != is_high[definite[:-1]]]
    times = starts - level[starts] / (level[starts] - level[starts - 1])
    absent = np.flatnonzero(~is_present)
    return Edges(times, is_high[starts], np.searchsorted(absent, starts))


def find_clock(edges: Edges) -> Clock | None:
    """Return the grid that best explains the intervals between nearby `edges`, if any does."""
    runs = np.diff(edges.times)[edges.is_joined]
    if len(runs) < _MIN_EDGE_COUNT:
        return None
    short_run = compute_quantile(runs, 0.2)
    intervals = np.concatenate(
        [
            (edges.times[lag:] - edges.times[:-lag])[edges.bursts[lag:] == edges.bursts[:-lag]]
            for lag in range(1, _PAIR_COUNT + 1)
        ]
    )
    coherence, step = compute_phase_coherence(intervals, short_run / 32, 16 * short_run)
    first, last = int(0.7 / short_run / step), int(3.3 / short_run / step)
    # Of two grids that fit equally, the coarser is the clock.
    scores = coherence[first:last] * np.linspace(1, 0.85, last - first)
    index = first + int(scores.argmax())
    unit = 1 / (step * interpolate_peak(coherence, index))
    value = float(coherence[index])
    significance = value * (2 * np.count_nonzero(intervals <= 16 * short_run)) ** 0.5
    return Clock(unit, _count_units_per_symbol(edges, unit, value), value, significance)


def _count_units_per_symbol(edges: Edges, unit: float, coherence: float) -> int:
    """Return the length of the shortest common run, in steps of `unit`."""
    runs = np.diff(edges.times)[edges.is_joined]
    counts = np.bincount(np.minimum(np.rint(runs / unit).astype(int), 5), minlength=6)
    # The noise that lowers the `coherence` also makes short runs.
    min_fraction = max(0.12, 0.75 - max(coherence, 0.2))
    count = 1 + int(np.argmax(counts[1:] > min_fraction * counts[1:].max()))
    # Echoes and unequal tones shorten the runs of one level, but not the sums of two runs.
    sums = np.rint((runs[1:] + runs[:-1]) / unit)
    max_sum = 2 * count + 2
    is_biased = np.count_nonzero(sums < max_sum) < 0.2 * np.count_nonzero(sums == max_sum)
    return count + 1 if count % 2 and is_biased else count


def measure_max_chain_length(edges: Edges, unit: float) -> float:
    """Return the longest time, in samples, in which consecutive `edges` are on a grid of `unit`."""
    lengths = np.diff(edges.times) / unit
    is_linked = edges.is_joined & (np.abs(lengths - np.rint(lengths)) < _MAX_RESIDUAL)
    is_linked &= lengths <= _MAX_RUN_UNITS
    return float(np.bincount(np.cumsum(~is_linked), lengths * is_linked).max() * unit)


def refine_unit(
    edges: Edges, unit: float, is_usable: Bool[np.ndarray, " runs"]
) -> tuple[float, float]:
    """Return the least-squares grid step near `unit`, and its relative standard error.

    Each chain of usable runs on the grid has its own phase, so bursts and asynchronous characters
    count. One more term absorbs the bias between rising and falling edges.
    """
    runs, signs = np.diff(edges.times), np.where(edges.is_rising, 0.5, -0.5)
    bias, error = 0.0, 1.0
    for _ in range(3):
        lengths = (runs - bias * np.diff(signs)) / unit
        counts = np.rint(lengths)
        residuals = np.abs(lengths - counts)
        # Noise and the ends of bursts make outliers.
        limit = 5 * compute_quantile(residuals[is_usable], 0.5) + 0.03 if is_usable.any() else 0
        is_linked = is_usable & (residuals < min(limit, _MAX_RESIDUAL))
        is_linked &= (counts >= 1) & (counts <= _MAX_RUN_UNITS)
        chains = np.concatenate([[0], np.cumsum(~is_linked)])
        positions = np.concatenate([[0], np.cumsum(counts)])
        columns = np.stack([positions, signs, edges.times])
        means = np.stack([np.bincount(chains, column) for column in columns]) / np.bincount(chains)
        centred = columns - means[:, chains]
        moments = centred @ centred.T
        link_count = np.count_nonzero(is_linked)
        if link_count < 4 or np.linalg.det(moments[:2, :2]) <= 1e-6:
            return unit, 1.0
        inverse = np.linalg.inv(moments[:2, :2])
        unit, bias = solution = inverse @ moments[:2, 2]
        variance = max(moments[2, 2] - solution @ moments[:2, 2], EPSILON) / (link_count - 2)
        error = (variance * inverse[0, 0]) ** 0.5 / unit
    return float(unit), float(error)
