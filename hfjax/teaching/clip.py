"""An example of a signal, with the band and the times that it occupies."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact, Int
from scipy import fft

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling

type Band = tuple[float, float]
"""Frequency edges in Hz, on the axis of the samples' own spectrum."""

MIN_DURATION_S = 0.5
_AUDIO_PASSBAND_HZ = 200.0, 3400.0
_USABLE_RATE_FRACTION = 0.425
FRAME_S = 0.064
# A bin is signal if it exceeds the noise floor by this ratio. If such bins have under this
# fraction of the power, the floor is itself the signal.
_MIN_SIGNAL_RATIO, _MIN_EXCESS_FRACTION = 2.0, 0.2
_EDGE_QUANTILES = 0.005, 0.995
_MIN_MARGIN_HZ, _MARGIN_FRACTION = 40.0, 0.15
# A frame is active if it is at most this far below the strong frames, and above the noise.
_MIN_ACTIVE_FRACTION, _MIN_ACTIVE_SNR = 0.03, 2.0


@dataclass(frozen=True)
class Clip:
    """A signal at a model's rate.

    Attributes:
        samples: Analytic audio or IQ, scaled so that the signal's power is 1 while it is on.
        band_hz: The band that the signal occupies.
        noise_density: The power per Hz of the noise beside that band.
        active_indices: The middle of each frame of `FRAME_S` in which the signal is on.
    """

    samples: Complex[np.ndarray, " n"]
    band_hz: Band
    noise_density: float
    active_indices: Int[np.ndarray, " active"]


def get_passband_hz(sampling: Sampling) -> Band:
    """Return the band within which a model with this input format expects signals."""
    max_hz = _USABLE_RATE_FRACTION * sampling.rate_hz
    if sampling.iq:
        return -max_hz, max_hz
    return _AUDIO_PASSBAND_HZ[0], min(_AUDIO_PASSBAND_HZ[1], max_hz)


def add_margin(band_hz: Band) -> Band:
    """Return `band_hz` widened to include a signal's keying sidebands."""
    margin_hz = _MIN_MARGIN_HZ + _MARGIN_FRACTION * (band_hz[1] - band_hz[0])
    return band_hz[0] - margin_hz, band_hz[1] + margin_hz


def is_in_band(frequencies_hz: Float[np.ndarray, " n"], band_hz: Band) -> Bool[np.ndarray, " n"]:
    """Return which of `frequencies_hz` are within `band_hz`."""
    return (frequencies_hz >= band_hz[0]) & (frequencies_hz <= band_hz[1])


def analyse_clip(
    samples: Inexact[np.ndarray, " n"], sampling: Sampling, band_hz: Band | None = None
) -> Clip:
    """Find the signal in `samples`.

    Args:
        samples: Real or analytic audio, or IQ, in a model's format.
        sampling: That format.
        band_hz: The signal's band. By default, the band of all that is above the noise floor.

    Raises:
        UserError: If `samples` is too short, or silent.
    """
    rate_hz = sampling.rate_hz
    if len(samples) < MIN_DURATION_S * rate_hz:
        raise UserError(
            f"the signal lasts {len(samples) / rate_hz:.2f} s, and teaching needs at least "
            f"{MIN_DURATION_S:g} s; record it for about 10 s"
        )
    if not np.iscomplexobj(samples):
        samples = fft.ifft(fft.rfft(samples), len(samples))
    peak = max(float(abs(samples).max()), np.finfo(np.float32).tiny)
    samples = (samples / peak).astype(np.complex64)

    frame_length = round(FRAME_S * rate_hz)
    frames = samples[: len(samples) // frame_length * frame_length].reshape(-1, frame_length)
    taper = np.hanning(frame_length).astype(np.float32)
    power = abs(fft.fftshift(fft.fft(frames * taper), 1)) ** 2 / (frame_length * taper @ taper)
    frequencies_hz = fft.fftshift(fft.fftfreq(frame_length, 1 / rate_hz))
    spectrum = power.mean(0)
    band_hz = band_hz or _find_band(spectrum, frequencies_hz, get_passband_hz(sampling))
    is_signal = is_in_band(frequencies_hz, add_margin(band_hz))
    is_beside = is_in_band(frequencies_hz, add_margin(add_margin(band_hz))) & ~is_signal
    noise_floor = float(np.median(spectrum[is_beside])) if is_beside.any() else 0.0

    frame_power = power[:, is_signal].sum(1)
    strong_power = np.quantile(frame_power, 0.95) or frame_power.max()
    if strong_power < 1e-12:
        raise UserError("the signal's band is silent; check the recording and its tuning")
    noise_power = noise_floor * is_signal.sum()
    threshold = max(_MIN_ACTIVE_FRACTION * strong_power, _MIN_ACTIVE_SNR * noise_power)
    is_active = frame_power >= min(threshold, strong_power / 2)
    signal_power = float(frame_power[is_active].mean())
    return Clip(
        samples / np.float32(np.sqrt(signal_power)),
        band_hz,
        noise_floor * frame_length / rate_hz / signal_power,
        np.flatnonzero(is_active) * frame_length + frame_length // 2,
    )


def _find_band(
    spectrum: Float[np.ndarray, " bins"],
    frequencies_hz: Float[np.ndarray, " bins"],
    passband_hz: Band,
) -> Band:
    is_usable = is_in_band(frequencies_hz, passband_hz)
    spectrum, frequencies_hz = spectrum[is_usable], frequencies_hz[is_usable]
    # A receiver's filter may remove up to half of the passband.
    excess = np.maximum(spectrum - _MIN_SIGNAL_RATIO * np.median(spectrum), 0)
    cumulative = np.cumsum(
        excess if excess.sum() > _MIN_EXCESS_FRACTION * spectrum.sum() else spectrum
    )
    low, high = np.searchsorted(cumulative, np.multiply(_EDGE_QUANTILES, cumulative[-1]))
    return float(frequencies_hz[low]), float(frequencies_hz[high])
