"""The period of bursts, of repeated frames, or of image lines."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from hfjax.estimation.channel import Channel
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.primitives import (
    average_blocks,
    compute_autocorrelation,
    compute_moving_average,
    compute_quantile,
    find_peaks,
    interpolate_peak,
)

_MIN_PERIOD_S, _MIN_PERIOD_SYMBOLS = 0.008, 3.5
_MIN_PERIOD_COUNT = 2.8
_BLOCK_LENGTH = 16


def add_period(channel: Channel, measurements: Measurements) -> Measurements:
    """Return `measurements` with the period of `channel`, if it has a significant one."""
    min_period_s = max(_MIN_PERIOD_S, _MIN_PERIOD_SYMBOLS / (measurements.baud or np.inf))
    min_lag = min_period_s * channel.rate_hz
    if measurements.modulation == "carrier" or measurements.is_start_stop:
        return measurements
    amplitude = np.sqrt(compute_moving_average(average_blocks(channel.power, _BLOCK_LENGTH), 3))
    high, low = compute_quantile(amplitude, 0.95), compute_quantile(amplitude, 0.05)
    if low < 0.5 * high and (
        lag := _find_feature_period(np.minimum(amplitude, high), min_lag / _BLOCK_LENGTH)
    ):
        duty_cycle = float(np.mean(amplitude > (high + low) / 2))
        period_s = lag * _BLOCK_LENGTH / channel.rate_hz
        if measurements.modulation != "sweep" or not (exact := _find_repetition(channel, min_lag)):
            return replace(measurements, period_s=period_s, duty_cycle=duty_cycle)
        return replace(measurements, period_s=exact / channel.rate_hz)
    lag = None
    if measurements.modulation not in ("fsk", "mfsk", "ook"):
        lag = _find_repetition(channel, min_lag)
    if lag is None and measurements.modulation in ("fsk", "mfsk", None):
        steps = average_blocks(channel.samples[1:] * channel.samples[:-1].conj(), 4)
        lag = _find_feature_period(np.angle(steps), min_lag / 4)
        lag = lag and 4 * lag
    return replace(measurements, period_s=lag and lag / channel.rate_hz)


def _find_feature_period(feature: Float[np.ndarray, " n"], min_lag: float) -> float | None:
    if len(feature) < 16:
        return None
    correlation = compute_autocorrelation(feature - feature.mean())
    # A peak counts by its rise from the lowest value before it, which slow fading does not make.
    prominence = np.minimum(correlation, correlation - np.minimum.accumulate(correlation))
    lag = _select_period(prominence, min_lag, max(0.35, 5 / len(feature) ** 0.5), 0.8)
    # Fading looks periodic by chance, over a few of its cycles.
    return lag if lag and prominence[round(lag)] > 0.3 + 1.6 * lag / len(feature) else None


def _find_repetition(channel: Channel, min_lag: float) -> float | None:
    """Return the lag at which the waveform itself repeats, wholly or in its known symbols."""
    threshold = 0.03 + 3 / len(channel.repetition) ** 0.5
    lag = _select_period(channel.repetition, max(min_lag / 2, 16), threshold, 0.5)
    return lag and 2 * lag


def _select_period(
    prominence: Float[np.ndarray, " lags"], min_lag: float, threshold: float, min_ratio: float
) -> float | None:
    """Return the shortest lag whose peak is within `min_ratio` of the highest, and recurs."""
    max_lag = len(prominence) * 4 / 3 / _MIN_PERIOD_COUNT
    peaks = find_peaks(prominence[: int(max_lag) + 2], threshold)
    if not len(peaks):
        return None
    heights = prominence[peaks]
    first = peaks[np.argmax(heights >= min_ratio * heights.max())]
    nearby = (peaks >= first) & (peaks < 1.2 * first)
    index = int(peaks[nearby][heights[nearby].argmax()])
    if index < min_lag:
        return None
    lag, height = interpolate_peak(prominence, index), prominence[index]
    # Each later multiple that also peaks divides the error.
    multiple = 2
    while (last := round(multiple * lag) + (margin := 2 + index // 200)) < len(prominence) - 1:
        peak = last - 2 * margin + int(prominence[last - 2 * margin : last + 1].argmax())
        if prominence[peak] < 0.4 * height:
            break
        lag = interpolate_peak(prominence, peak) / multiple
        multiple *= 2
    return lag if multiple > 2 else None
