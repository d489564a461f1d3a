"""Scheduling the estimators and the 2G ALE decoder on one signal."""

from dataclasses import replace

import numpy as np

from hfjax.estimation.ale_decoder import AleDecoder
from hfjax.estimation.analysis import measure_signal
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.voice import is_voice_inverted
from hfjax.wideband.baseband import Excerpt
from hfjax.wideband.naming.namer import ALE_PROTOCOL, Decision
from hfjax.wideband.signal_state import Signal

_EXCERPT_S, _WEAK_EXCERPT_S, _MIN_EXCERPT_S = 10.0, 30.0, 0.3
# A signal is measured at 10 s. It is measured again at these multiples of its last such age,
# the first if it gave no baud.
_RETRY_AGE_FACTOR, _REPEAT_AGE_FACTOR, _MAX_MEASUREMENT_COUNT = 2.8, 8.0, 5
_MAX_MEASURED_HZ = 50e3

_ALE_BAUD, _ALE_BAND_HZ, _MIN_ALE_PROBABILITY = 125, (1200, 3600), 0.1
_ALE_INTERVAL_S, _ALE_OVERLAP_S, _MIN_ALE_RATE_HZ = 10.0, 0.8, 2500.0


def is_measurement_due(signal: Signal, is_ending: bool) -> bool:
    """Return whether `signal` has lasted long enough for a first, or a better, measurement."""
    age_s = signal.end_s - signal.start_s
    if not signal.measured_age_s:
        return age_s >= (_MIN_EXCERPT_S if is_ending else _EXCERPT_S)
    if len(signal.measurement_list) >= _MAX_MEASUREMENT_COUNT:
        return False
    if signal.measurements.baud:
        return age_s >= _REPEAT_AGE_FACTOR * signal.measured_age_s
    return age_s >= (1.8 if is_ending else _RETRY_AGE_FACTOR) * signal.measured_age_s


def extract_measured_excerpt(signal: Signal) -> Excerpt:
    """Return the latest part of `signal`, and note that it is being measured."""
    span_s = (
        _WEAK_EXCERPT_S if signal.measured_age_s and not signal.measurements.baud else _EXCERPT_S
    )
    signal.measured_age_s = signal.end_s - signal.start_s
    low_hz, high_hz = signal.band_hz
    if high_hz - low_hz > _MAX_MEASURED_HZ:
        span_s = min(span_s, 2.0)
    excerpt = signal.extract_excerpt(max(signal.start_s, signal.end_s - span_s), signal.end_s)
    signal.observe_narrow_band(excerpt.baseband)
    return excerpt


def measure_excerpt(excerpt: Excerpt, decision: Decision) -> Measurements:
    """Return the parameters of `excerpt`, named `decision`. `centre_hz` is an input frequency."""
    samples, rate_hz = _centre_samples(excerpt), excerpt.baseband.rate_hz
    result = measure_signal(samples, rate_hz, excerpt.bandwidth_hz)
    if decision.protocol == "voice" and not (decision.mode or "").startswith("am"):
        result = replace(result, inverted=is_voice_inverted(samples, rate_hz, excerpt.bandwidth_hz))
    if result.centre_hz is None:
        return result
    return replace(result, centre_hz=result.centre_hz + excerpt.centre_hz)


def decode_addresses(signal: Signal, is_ending: bool) -> bool:
    """Decode the new samples of a signal that may be 2G ALE, and return whether there were any."""
    start_s = max(signal.start_s, signal.decoded_s)
    # The first words follow soon after the start event.
    interval_s = _ALE_INTERVAL_S if signal.ale_decoder else _ALE_INTERVAL_S / 3
    if signal.end_s - start_s <= (0 if is_ending else interval_s) or not _may_be_ale(signal):
        return False
    signal.ale_decoder = signal.ale_decoder or AleDecoder()
    excerpt = signal.extract_excerpt(start_s - _ALE_OVERLAP_S, signal.end_s + 0.1, _MIN_ALE_RATE_HZ)
    signal.ale_decoder.decode_excerpt(_centre_samples(excerpt), excerpt.baseband.rate_hz)
    signal.decoded_s = signal.end_s
    return True


def _may_be_ale(signal: Signal) -> bool:
    low_hz, high_hz = signal.band_hz
    return _ALE_BAND_HZ[0] < high_hz - low_hz < _ALE_BAND_HZ[1] and (
        abs((signal.measurements.baud or 0) - _ALE_BAUD) < 1
        or any(
            protocol == ALE_PROTOCOL and probability > _MIN_ALE_PROBABILITY
            for protocol, probability in signal.decision.candidates
        )
    )


def _centre_samples(excerpt: Excerpt) -> np.ndarray:
    baseband = excerpt.baseband
    turns = (baseband.centre_hz - excerpt.centre_hz) / baseband.rate_hz
    phase = (2 * np.pi * turns * np.arange(len(baseband.samples))).astype(np.float32)
    return baseband.samples * (np.cos(phase) + 1j * np.sin(phase))
