"""The frequency and power of a keyed tone, from the runs in which it is on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hfjax.estimation.channel import Channel
from hfjax.estimation.primitives import EPSILON, compute_power, compute_prefix_sums, mix_down


class Tone(NamedTuple):
    """A keyed tone. Frequencies are in cycles a sample.

    Attributes:
        frequency: Its frequency.
        scatter: The typical difference between one run's frequency and that.
        power: Its mean power during its runs.
        residual: The mean power of everything else during its runs.
    """

    frequency: float
    scatter: float
    power: float
    residual: float


def measure_tone(
    channel: Channel,
    frequency: float,
    starts: Float[np.ndarray, " runs"],
    ends: Float[np.ndarray, " runs"],
) -> Tone | None:
    """Return the tone near `frequency` that is on from `starts` to `ends`, in samples.

    The phase advances between the two halves of each run, so no continuity between runs is needed.
    The initial error must be under one cycle in the longest run.
    """
    firsts = np.ceil(starts).astype(int)
    halves = (np.floor(ends).astype(int) + 1 - firsts) // 2
    firsts, halves = firsts[halves >= 1], halves[halves >= 1]
    if len(firsts) < 3:
        return None
    for _ in range(2):
        sums = compute_prefix_sums(mix_down(channel.samples, frequency))
        early, late = np.diff([sums[firsts + part * halves] for part in range(3)], axis=0)
        products = late * early.conj()
        errors = np.angle(products) / (2 * np.pi * halves)
        weights = np.abs(products) * halves + EPSILON
        correction = float(np.average(errors, weights=weights))
        frequency += correction
    energy = compute_prefix_sums(channel.power)
    sample_count = 2 * halves.sum()
    total_power = (energy[firsts + 2 * halves] - energy[firsts]).sum() / sample_count
    power = (compute_power(early + late) / (2 * halves)).sum() / sample_count
    scatter = np.average(np.abs(errors - correction), weights=weights)
    return Tone(frequency, float(scatter), float(power), float(total_power - power))
