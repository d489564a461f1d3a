"""What the wideband transform cannot resolve: fast keying, and a very narrow signal's width."""

import numpy as np
import scipy.fft
from jaxtyping import Float

from hfjax.wideband.averaging import compute_deviation, compute_quantile
from hfjax.wideband.baseband import Baseband
from hfjax.wideband.track import find_occupied_band

_SMOOTHING_S, _MAX_SMOOTHING_S = 0.024, 0.4
# The power while on must be this many deviations of the noise, for on and off to be told apart.
_MIN_ON_SCORE = 6.0
# A keyed signal is below this fraction of its power for this fraction of the time. Fading is not.
_MAX_OFF_LEVEL, _MIN_OFF_FRACTION = 0.06, 0.14
# The first is well within an element of Morse, and the others span several.
_SHORT_LAG_S, _LONG_LAGS_S = 0.014, np.linspace(0.3, 0.9, 13)
_NARROW_SMOOTHING_HZ, _NARROW_GATE_SCORE = 1.5, 3.5


def measure_keying(baseband: Baseband, noise_density: float) -> tuple[float, float]:
    """Return a signal's mean power, and that over its power while on: 1 unless it is keyed."""
    power = np.abs(baseband.samples) ** 2
    noise_power = _get_noise_power(baseband, noise_density)
    totals = power.cumsum(dtype=np.float64)
    mean_power = float(totals[-1]) / len(power) - noise_power
    smoothing_s = _SMOOTHING_S
    while smoothing_s < _MAX_SMOOTHING_S:
        length = max(round(smoothing_s * baseband.rate_hz), 1)
        if len(power) < 8 * length:
            break
        stride, lag = max(length // 4, 1), min(length, 4)
        samples = totals[::stride]
        excess = (samples[lag:] - samples[:-lag]) / (lag * stride) - noise_power
        # A static crash would pass for a burst.
        level = float(np.partition(excess, -(len(excess) // 30) - 1)[-(len(excess) // 30) - 1])
        for _ in range(6):
            level = float(excess[excess >= min(level / 2, level)].mean())
        deviation = noise_power / max(smoothing_s * baseband.passband_hz, 1) ** 0.5
        if level > _MIN_ON_SCORE * deviation:
            is_off = excess < max(_MAX_OFF_LEVEL * level, deviation)
            if is_off.mean() < _MIN_OFF_FRACTION:
                break
            # The edges of each element are partly on, so only their middles give the level.
            level = float(np.median(excess[excess > level / 2]))
            return mean_power, min(max(mean_power / level, 0.01), 1.0)
        smoothing_s *= 2
    return mean_power, 1.0


def correlate_envelope(baseband: Baseband, noise_density: float) -> Float[np.ndarray, " 2"]:
    """Return the autocorrelation of the signal's power at a short lag and at long ones.

    Each is weighted by the duration. Noise adds to neither and slow fading scales both, so for
    Morse the second over the first is the duty cycle, even where no single element can be seen.
    """
    length = max(round(_SHORT_LAG_S * baseband.rate_hz), 1)
    count = len(baseband.samples) // length
    lags = [round(lag_s * baseband.rate_hz / length) for lag_s in _LONG_LAGS_S]
    if count < 2 * lags[0]:
        return np.zeros(2)
    power = np.abs(baseband.samples[: count * length].astype(complex)) ** 2
    excess = power.reshape(count, length).mean(1) - _get_noise_power(baseband, noise_density)
    means = [excess[lag:] @ excess[:-lag] / (count - lag) for lag in (1, *lags) if lag < count]
    return np.array([means[0], np.mean(means[1:])]) * (baseband.end_s - baseband.start_s)


def _get_noise_power(baseband: Baseband, noise_density: float) -> float:
    # The filter's transitions pass the noise of about two more bins.
    return noise_density * (baseband.passband_hz + 12.5)


def measure_narrow_band(baseband: Baseband, noise_density: float) -> tuple[float, float] | None:
    """Return the edges in Hz of 99% of the power, from one transform of all the samples."""
    count = len(baseband.samples)
    if count < 64:
        return None
    window = np.hanning(count)
    spectrum = scipy.fft.fftshift(scipy.fft.fft(baseband.samples * window))
    ratio = np.abs(spectrum) ** 2 / (baseband.rate_hz * (window**2).sum() * noise_density)
    # Without this gate, noise would decide the edges.
    length = max(round(_NARROW_SMOOTHING_HZ * count / baseband.rate_hz), 5)
    threshold = compute_quantile(compute_deviation(1, length), _NARROW_GATE_SCORE)
    is_signal = np.convolve(ratio, np.ones(length) / length, "same")[:count] > threshold
    edges = find_occupied_band((ratio - 1) * is_signal)
    if edges is None:
        return None
    low, high = (
        baseband.centre_hz + (edge - 0.5 - count // 2) * baseband.rate_hz / count for edge in edges
    )
    return low, high
