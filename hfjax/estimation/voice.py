"""The sideband of speech."""

import numpy as np
from jaxtyping import Complex

from hfjax.estimation.channel import extract_channel
from hfjax.estimation.primitives import EPSILON, compute_spectrogram, find_power_band

_FRAME_S, _MIN_FRAME_COUNT = 0.03, 30
_MIN_BANDWIDTH_HZ, _MIN_OFFSET = 1200.0, 0.08


def is_voice_inverted(
    baseband: Complex[np.ndarray, " n"], rate_hz: float, bandwidth_hz: float
) -> bool | None:
    """Return whether single-sideband speech is mirrored, or None if its spectrum is symmetric.

    Speech has most of its power at the low end of its band. Any other intermittent signal with a
    sloping spectrum gets an answer too, so call this only for one that is known to be speech.

    Args:
        baseband: A second or more of speech, with the middle of its band at about 0 Hz.
        rate_hz: Its sample rate.
        bandwidth_hz: The width of that band.
    """
    if bandwidth_hz < _MIN_BANDWIDTH_HZ or not (
        channel := extract_channel(baseband, rate_hz, 0.0, bandwidth_hz)
    ):
        return None
    samples, length = channel.samples[::2], round(_FRAME_S * channel.rate_hz / 2)
    if len(samples) < _MIN_FRAME_COUNT * length:
        return None
    power = np.fft.fftshift(compute_spectrogram(samples, length, length), 1)
    # Noise and steady tones are also there in the pauses.
    density = np.maximum(power.mean(0) - 4.5 * np.quantile(power, 0.2, axis=0), 0)
    if density.sum() < 0.2 * power.mean(0).sum():
        return None
    first, last = find_power_band(density, 0.99)
    median, _ = find_power_band(density, 0.0)
    offset = (median - (first + last) / 2) / (last - first + EPSILON)
    return bool(offset > 0) if abs(offset) > _MIN_OFFSET else None
