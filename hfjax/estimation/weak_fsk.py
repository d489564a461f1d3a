"""Binary FSK that is too weak or irregular to show its clock."""

import numpy as np

from hfjax.estimation.channel import Channel
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.primitives import (
    EPSILON,
    average_blocks,
    compute_moving_average,
    compute_quantile,
    mix_down,
)

_MIN_TONE_FRACTION, _MIN_TONE_RATIO = 0.8, 0.1
# The filters' length in cycles of the shift, and the averaging that removes fading, in filters.
_FILTER_CYCLES, _FADING_LENGTH = 2.5, 15
_MIN_SIGNIFICANCE = 5.0


def measure_weak_fsk(channel: Channel) -> Measurements | None:
    """Return the tones of `channel` if its spectrum has two peaks, whose levels alternate."""
    frequencies, bin_count = channel.frequencies, len(channel.density)
    is_inside = np.abs(frequencies) * channel.rate_hz <= 0.6 * channel.bandwidth_hz
    excess = channel.density - compute_quantile(channel.density[is_inside], 0.4)
    excess = np.maximum(compute_moving_average(excess, bin_count / 24), 0)
    first = frequencies[excess.argmax()]
    # The tones of FSK span most of its band.
    is_far = np.abs(frequencies - first) * channel.rate_hz > 0.4 * channel.bandwidth_hz
    second = frequencies[np.argmax(excess * is_far)]
    shift = abs(second - first)
    distances = np.abs(frequencies - np.array([[first], [second]]))
    weights = excess**2 * (distances < shift / 6)
    masses = weights.sum(1)
    is_two_tone = excess[distances.min(0) < shift / 5].sum() > _MIN_TONE_FRACTION * excess.sum()
    if not is_two_tone or masses.min() <= _MIN_TONE_RATIO**2 * masses.max():
        return None
    tones = np.sort(weights @ frequencies / masses)
    length = round(_FILTER_CYCLES / shift)
    if len(channel.samples) < 4 * _FADING_LENGTH * length:
        return None
    levels = [np.abs(average_blocks(mix_down(channel.samples, tone), length)) for tone in tones]
    low, high = (level - compute_moving_average(level, _FADING_LENGTH) for level in levels)
    correlation = low @ high / (np.sqrt((low @ low) * (high @ high)) + EPSILON)
    if correlation > -_MIN_SIGNIFICANCE / len(low) ** 0.5:
        return None
    low_hz, high_hz = (tones * channel.rate_hz).tolist()
    return Measurements(
        modulation="fsk", shift_hz=high_hz - low_hz, tone_count=2, centre_hz=(low_hz + high_hz) / 2
    )
