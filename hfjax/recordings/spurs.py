"""Removing DC, mains hum and a receiver's DC spike from a window of audio.

A window is normalised by its power, so a strong spur would hide the signal. Only steady tones at
the spurs' frequencies are fitted and subtracted: a keyed signal there is left as it is.
"""

import functools

import numpy as np
from jaxtyping import Float, Float32

# Higher harmonics are rarely strong, and time stations send steady tones from 440 Hz.
_MAINS_HARMONICS_HZ = sorted({*range(50, 430, 50), *range(60, 430, 60)})
_MAX_MAINS_ERROR = 0.01
# A window has hum if a harmonic up to this frequency has this fraction of its power.
_MAX_HUM_HZ, _MIN_HUM_FRACTION = 180, 0.01
# A tone is steady if its main lobe has this fraction of the power in its neighbourhood.
_MIN_PURITY, _NEIGHBOURHOOD_HZ = 0.9, 12.0
_MAIN_LOBE_BINS, _MIN_NEIGHBOURHOOD_BINS = 2, 5
# A polynomial envelope absorbs drift and the error in the estimated frequency.
_ENVELOPE_DEGREE = 2
_MIN_DRIFT_FRACTION = 0.01
_MIN_LENGTH = 64


def remove_spurs(
    window: Float32[np.ndarray, " n"], rate_hz: float, spike_hz: float | None = None
) -> Float32[np.ndarray, " n"]:
    """Return `window` without its DC, drift and mains hum, or a steady tone at `spike_hz`.

    Args:
        window: Finite audio at any level. Zeros at its ends are padding, and stay zero.
        rate_hz: Its sample rate.
        spike_hz: The audio frequency at which the centre of an IQ source lies, if any.
    """
    is_nonzero = window != 0
    if not is_nonzero.any():
        return window
    start, end = is_nonzero.argmax(), len(window) - is_nonzero[::-1].argmax()
    # Scaling by the peak keeps the squares of very large or small samples within float32.
    peak = max(np.abs(window).max(), np.finfo(np.float32).tiny)
    audio = window[start:end] / peak
    audio -= audio.mean()
    if len(audio) >= _MIN_LENGTH:
        # Only ratios of power matter, and NumPy keeps single precision only if it scales.
        spectrum = np.fft.rfft(audio * _make_hann_window(len(audio)), norm="ortho")
        power = spectrum.real**2 + spectrum.imag**2
        tones_hz = _find_spurs(power, rate_hz / len(audio), spike_hz)
        has_drift = power[: _MAIN_LOBE_BINS + 1].sum() > _MIN_DRIFT_FRACTION * power.sum()
        if tones_hz or has_drift:
            audio -= _fit_tones(audio, np.array(tones_hz) / rate_hz)
    cleaned = np.zeros_like(window)
    cleaned[start:end] = audio * peak
    return cleaned


@functools.lru_cache(maxsize=4)
def _make_hann_window(length: int) -> Float32[np.ndarray, " length"]:
    return np.hanning(length).astype(np.float32)


def _find_spurs(
    power: Float32[np.ndarray, " bins"], bin_hz: float, spike_hz: float | None
) -> list[float]:
    """Return the measured frequencies in Hz."""
    min_hum_power = _MIN_HUM_FRACTION * power.sum()
    spurs = [] if spike_hz is None else [_measure_tone(power, bin_hz, spike_hz, 0.0)]

    # This test is cheap, and most windows fail it: a main lobe's peak is half its power or so.
    low_band = power[: int(1.1 * _MAX_HUM_HZ / bin_hz) + 1]
    if low_band.max() > min_hum_power / 3:
        harmonics = [
            _measure_tone(power, bin_hz, nominal_hz, _MAX_MAINS_ERROR * nominal_hz)
            for nominal_hz in _MAINS_HARMONICS_HZ
        ]
        if any(
            frequency_hz < 1.1 * _MAX_HUM_HZ and tone_power > min_hum_power
            for frequency_hz, tone_power in filter(None, harmonics)
        ):
            spurs += harmonics
    return [frequency_hz for frequency_hz, _ in filter(None, spurs)]


def _measure_tone(
    power: Float32[np.ndarray, " bins"], bin_hz: float, nominal_hz: float, tolerance_hz: float
) -> tuple[float, float] | None:
    """Return the frequency and the power of a steady tone near `nominal_hz`, or None."""
    low, high = (round((nominal_hz + sign * tolerance_hz) / bin_hz) for sign in (-1, 1))
    if low < _MAIN_LOBE_BINS or high + _MAIN_LOBE_BINS >= len(power):
        return None
    peak = low + int(power[low : high + 1].argmax())
    lobe = np.arange(peak - _MAIN_LOBE_BINS, peak + _MAIN_LOBE_BINS + 1)
    radius = max(round(_NEIGHBOURHOOD_HZ / bin_hz), _MIN_NEIGHBOURHOOD_BINS)
    tone_power = float(power[lobe].sum())
    if tone_power <= _MIN_PURITY * power[max(peak - radius, 0) : peak + radius + 1].sum():
        return None
    frequency_hz = float(lobe @ power[lobe]) / tone_power * bin_hz
    is_near = abs(frequency_hz - nominal_hz) <= tolerance_hz + bin_hz / 4
    return (frequency_hz, tone_power) if is_near else None


def _fit_tones(
    audio: Float32[np.ndarray, " n"], frequencies: Float[np.ndarray, " tones"]
) -> Float32[np.ndarray, " n"]:
    """Return the least-squares fit of DC and of tones at `frequencies`, in cycles a sample."""
    turns = np.outer(frequencies, np.arange(len(audio)))
    angles = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    carriers = np.vstack([np.ones_like(audio), np.cos(angles), np.sin(angles)])
    time = np.linspace(-1, 1, len(audio), dtype=np.float32)
    envelopes = np.polynomial.legendre.legvander(time, _ENVELOPE_DEGREE).T
    basis = (carriers[:, None] * envelopes).reshape(-1, len(audio))
    coefficients = np.linalg.lstsq(basis @ basis.T, basis @ audio)[0]
    return coefficients @ basis
