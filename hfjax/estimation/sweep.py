"""Linear frequency sweeps, whole or cut by the receiver's passband."""

import numpy as np

from hfjax.estimation.channel import Channel
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.primitives import EPSILON

_POINT_COUNT = 1024
_MIN_ASYMMETRY = 0.5
# A narrower sweep is a carrier that drifts.
_MIN_BANDWIDTH_HZ = 50.0


def measure_sweep(channel: Channel) -> Measurements | None:
    """Return the measurements of `channel` if its frequency mostly moves in one direction.

    For a sweep, x(t + lag) x(t - lag) conj(x(t)) ** 2 has a constant phase, proportional to the
    slope. For keyed signals the phase is as often positive as negative.
    """
    if channel.bandwidth_hz < _MIN_BANDWIDTH_HZ:
        return None
    samples = channel.samples
    max_lag = min(len(samples) // 8, 1024)
    lags = np.array(list(set(np.geomspace(2, max_lag, 20).astype(int))))[:, None]
    # Times are drawn in proportion to the power, so that short pulses are enough.
    energy = np.cumsum(channel.power[max_lag:-max_lag], dtype=float)
    times = max_lag + np.searchsorted(
        energy, (np.arange(_POINT_COUNT) + 0.5) / _POINT_COUNT * energy[-1]
    )
    products = samples[times + lags] * samples[times - lags] * samples[times].conj() ** 2
    phasors = products / (np.abs(products) ** 0.75 + EPSILON)
    asymmetry = np.abs(phasors.imag.sum(1)) / (np.abs(phasors).sum(1) + EPSILON)
    if asymmetry.max() < max(_MIN_ASYMMETRY, 6 / len(samples) ** 0.5):
        return None
    return Measurements(modulation="sweep")
