"""Measurement of one signal's parameters, with no knowledge of its protocol."""

from dataclasses import replace

import numpy as np
from jaxtyping import Complex, Float

from hfjax.estimation.channel import Channel, extract_channel, find_strongest_bands, remove_tilt
from hfjax.estimation.fsk import measure_frequency_keying
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.multicarrier import measure_multicarrier
from hfjax.estimation.periods import add_period
from hfjax.estimation.psk import measure_psk
from hfjax.estimation.serial_sync import find_serial_sync, list_sync_protocols
from hfjax.estimation.single_tone import measure_carrier, measure_on_off_keying
from hfjax.estimation.sweep import measure_sweep
from hfjax.estimation.weak_fsk import measure_weak_fsk

# The first estimator that accepts a signal decides its modulation, so the specific ones are first.
_ESTIMATORS = (
    measure_sweep,
    measure_on_off_keying,
    measure_frequency_keying,
    measure_carrier,
    measure_weak_fsk,
    measure_multicarrier,
    measure_psk,
)
_SYNC_BLOCK_COUNT, _MAX_FSK_BAUD = 1, 650.0


def measure_signal(
    baseband: Complex[np.ndarray, " n"], rate_hz: float, bandwidth_hz: float | None = None
) -> Measurements:
    """Measure the signal at about 0 Hz in `baseband`.

    Args:
        baseband: One contiguous excerpt, with any gaps between bursts. About 10 s is best, or 60
            symbols of a slow mode. Only the first 31,500 / `bandwidth_hz` seconds are read.
        rate_hz: Its sample rate.
        bandwidth_hz: The width that holds 99% of the signal's power. If None, the strongest signal
            is found, wherever it is.

    Returns:
        The significant values. Noise, silence and input that is too short or not finite have none.
    """
    if bandwidth_hz is None:
        return _measure_strongest(baseband, rate_hz, 0.0)
    measurements = measure_channel(extract_channel(baseband, rate_hz, 0.0, bandwidth_hz))
    if measurements.modulation != "psk" or measurements.baud is None:
        return measurements
    protocols = list_sync_protocols(measurements.baud)
    for match in find_serial_sync(baseband, rate_hz, 0.0, protocols, _SYNC_BLOCK_COUNT):
        if match.is_proof:
            return replace(measurements, sync_protocol=match.protocol, inverted=match.inverted)
    return measurements


def measure_audio(
    audio: Float[np.ndarray, " n"], rate_hz: float, min_power_fraction: float = 0.0
) -> Measurements:
    """Measure the strongest signal in real `audio`. Its `centre_hz` is an audio frequency.

    A signal with less than `min_power_fraction` of the power is not measured. With 0.5, the result
    describes the audio as a whole, and so can be held against a classifier's name for it.
    """
    return _measure_strongest(audio, rate_hz, min_power_fraction)


def _measure_strongest(
    samples: np.ndarray, rate_hz: float, min_power_fraction: float
) -> Measurements:
    measurements = Measurements()
    for centre_hz, bandwidth_hz, power_fraction in find_strongest_bands(samples, rate_hz):
        if power_fraction >= min_power_fraction and measurements.modulation is None:
            measurements = measure_channel(
                extract_channel(samples, rate_hz, centre_hz, bandwidth_hz)
            )
    return measurements


def measure_channel(channel: Channel | None) -> Measurements:
    """Return the measurements of `channel`, with `centre_hz` from the 0 Hz of its source."""
    if channel is None:
        return Measurements()
    results = (estimator(channel) for estimator in _ESTIMATORS)
    measurements = next(filter(None, results), Measurements())
    measurements = add_period(channel, _measure_tilted_fsk(channel, measurements) or measurements)
    centre_hz = measurements.centre_hz
    return replace(
        measurements,
        centre_hz=None if centre_hz is None else channel.centre_hz + centre_hz,
        bandwidth_hz=channel.bandwidth_hz,
    )


def _measure_tilted_fsk(channel: Channel, measured: Measurements) -> Measurements | None:
    """Return the FSK that was `measured` as PSK because fading had weakened one of its tones."""
    if measured.modulation != "psk" or not measured.baud or measured.baud > _MAX_FSK_BAUD:
        return None
    result = (flat := remove_tilt(channel)) and measure_frequency_keying(flat)
    if not (result and result.baud and result.shift_hz):
        return None
    # A slope also turns BPSK into MSK, whose shift is half of the baud.
    is_fsk = abs(result.baud / measured.baud - 1) < 0.01 and result.shift_hz > 0.57 * result.baud
    return result if is_fsk else None
