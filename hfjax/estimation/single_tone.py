"""One tone, steady or keyed on and off."""

import numpy as np
from jaxtyping import Float

from hfjax.estimation.channel import Channel
from hfjax.estimation.clock import find_clock, find_edges, refine_unit
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.primitives import (
    EPSILON,
    compute_density,
    compute_moving_average,
    compute_quantile,
    interpolate_peak,
    mix_down,
    round_to_octave,
)
from hfjax.estimation.tones import measure_tone

_FILTER_LENGTHS_S = (0.004, 0.012, 0.035)
_MAX_TRANSITION_FRACTION, _MIN_CARRIER_FRACTION = 0.4, 0.25
# Longer than the gaps in a word of Morse, and shorter than most fades.
_GAIN_BLOCK_S = 0.5
# A carrier holds most of the power within this distance of its peak, despite Doppler spread.
_CARRIER_HALF_WIDTH_HZ = 1.0


def measure_on_off_keying(channel: Channel) -> Measurements | None:
    """Return the measurements of `channel` if it is one tone with two levels, one near zero."""
    density = channel.signal_density
    peak = int(density.argmax())
    is_near = np.abs(channel.frequencies - channel.frequencies[peak]) * channel.rate_hz < 25
    if density[is_near].sum() <= _MIN_CARRIER_FRACTION * density.sum():
        return None
    frequency = (interpolate_peak(density, peak) / len(density) - 0.5) / 2
    mixed = mix_down(channel.samples, frequency)
    levels = [
        np.abs(compute_moving_average(mixed, length_s * channel.rate_hz))
        for length_s in _FILTER_LENGTHS_S
    ]
    block_length = round(_GAIN_BLOCK_S * channel.rate_hz)
    level = min(
        (_remove_fading(level, block_length) for level in levels), key=_compute_transition_fraction
    )
    if _compute_transition_fraction(level) > _MAX_TRANSITION_FRACTION:
        return None
    threshold = 0.45 * compute_quantile(level, 0.95)
    edges = find_edges(level - threshold, threshold / 3, np.ones(len(level), bool))
    starts, ends = edges.times[:-1][edges.is_rising[:-1]], edges.times[1:][edges.is_rising[:-1]]
    tone = measure_tone(
        channel, frequency, starts, np.minimum(ends, starts + 0.1 * channel.rate_hz)
    )
    if tone is None:
        return None
    # The tone must account for the whole change in power. FSK's power moves to another tone.
    off_power = channel.power[level < threshold].mean()
    excess_power = max(off_power, tone.residual) - 1.3 * channel.estimate_noise_power()
    if max(abs(tone.residual - off_power), excess_power) > 0.3 * tone.power:
        return None
    baud = None
    if (clock := find_clock(edges)) and clock.significance > 7 and clock.coherence > 0.6:
        unit, error = refine_unit(edges, clock.unit, edges.is_joined)
        baud = channel.rate_hz / unit if error < 0.003 and clock.units_per_symbol == 1 else None
    return Measurements(modulation="ook", baud=baud, centre_hz=tone.frequency * channel.rate_hz)


def _remove_fading(level: Float[np.ndarray, " n"], block_length: int) -> Float[np.ndarray, " n"]:
    """Return `level` over its local peak, which is limited so that pauses stay low."""
    starts = np.arange(0, len(level), block_length)
    peaks = np.maximum.reduceat(level, starts)
    peaks = np.maximum(peaks, 0.4 * compute_quantile(peaks, 0.8) + EPSILON)
    return level / np.interp(np.arange(len(level)), starts + block_length / 2, peaks)


def _compute_transition_fraction(level: Float[np.ndarray, " n"]) -> float:
    """Return the time at middle levels over that at the rarer extreme. It is high for fading."""
    subset = level[:: len(level) // 4096 + 1]
    relative = subset / (compute_quantile(subset, 0.95) + EPSILON)
    off_count, on_count = np.count_nonzero(relative < 0.3), np.count_nonzero(relative > 0.6)
    return (len(subset) - off_count - on_count + 1) / (min(off_count, on_count) + EPSILON)


def measure_carrier(channel: Channel) -> Measurements | None:
    """Return the measurements of `channel` if nearly all of its signal is in one spectral line."""
    length = min(round_to_octave(2 * channel.rate_hz), round_to_octave(len(channel.samples) / 3))
    bin_hz = channel.rate_hz / length
    if bin_hz > 2 * _CARRIER_HALF_WIDTH_HZ:
        return None
    density = compute_density(channel.samples, length)[length // 4 : -length // 4]
    floor, peak = compute_quantile(density, 0.5), int(density.argmax())
    half_width = max(round(_CARRIER_HALF_WIDTH_HZ / bin_hz), 2)
    excess = np.maximum(density - 2 * floor, 0)
    line_power = excess[max(peak - half_width, 0) : peak + half_width + 1].sum()
    if density[peak] < 20 * floor or line_power < max(0.9 * excess.sum(), 0.3 * density.sum()):
        return None
    centre_hz = (interpolate_peak(np.sqrt(density), peak) - length // 4) * bin_hz
    return Measurements(modulation="carrier", centre_hz=centre_hz)
