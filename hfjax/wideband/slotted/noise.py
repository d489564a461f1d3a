"""The noise density that a slotted transmission's SNR refers to."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hfjax.core import fft
from hfjax.wideband.baseband import Baseband
from hfjax.wideband.slotted.spectrum import BlockSpectrum, SubBand, select_quantile

_FRAME_S = 0.16
_NEIGHBOURHOOD_HZ, _SEGMENT_HZ = 400.0, 280.0
# Quantiles over frequency, each with its distance below a normal distribution's mean in sigmas.
_FLOOR_QUANTILE, _CROWDED_QUANTILE = (0.25, 0.674), (0.05, 1.645)
_MIN_DENSITY = 1e-30


def estimate_noise_density(spectrum: BlockSpectrum, centre_hz: float) -> float:
    """Return the noise power per Hz near `centre_hz`, from the emptiest bins."""
    centre_hz = min(max(centre_hz, spectrum.band_hz[0]), spectrum.band_hz[1])
    band = spectrum.extract_band(centre_hz, _NEIGHBOURHOOD_HZ)
    _, densities, error = _compute_mean_spectrum(band, spectrum.band_hz, is_tapered=True)
    return _select_floor(densities, error, *_FLOOR_QUANTILE)


def estimate_crowded_densities(baseband: Baseband, centres_hz: Sequence[float]) -> list[float]:
    """Return the density at each of `centres_hz` in a crowded FT8 band, as WSJT-X defines it.

    That is the lower envelope of the mean spectrum through the demodulator's own filter, which has
    no taper. It includes the leakage of the other signals.
    """
    band = SubBand(baseband.samples, baseband.rate_hz, baseband.centre_hz)
    band_hz = band.centre_hz - baseband.passband_hz / 2, band.centre_hz + baseband.passband_hz / 2
    frequencies_hz, densities, error = _compute_mean_spectrum(band, band_hz, is_tapered=False)
    segment_count = max(round(baseband.passband_hz / _SEGMENT_HZ), 1)
    floors = [
        _select_floor(segment, error, *_CROWDED_QUANTILE)
        for segment in np.array_split(densities, segment_count)
    ]
    middles_hz = [segment.mean() for segment in np.array_split(frequencies_hz, segment_count)]
    weights = np.exp(-0.5 * (np.subtract.outer(centres_hz, middles_hz) / _SEGMENT_HZ) ** 2)
    return np.exp(weights @ np.log(floors) / weights.sum(1)).tolist()


def _compute_mean_spectrum(
    band: SubBand, band_hz: tuple[float, float], is_tapered: bool
) -> tuple[Float[np.ndarray, " bins"], Float[np.ndarray, " bins"], float]:
    """Return the frequencies within `band_hz`, their densities, and the relative error."""
    duration_s = len(band.samples) / band.rate_hz
    frames = band.cut_frames(np.arange(0, duration_s - _FRAME_S, _FRAME_S / 2), _FRAME_S)
    length = frames.shape[1]
    taper = (np.hanning(length) if is_tapered else np.ones(length)).astype(np.float32)
    power = fft.fftshift(np.mean(np.abs(fft.fft(frames * taper)) ** 2, 0))
    frequencies_hz = band.centre_hz + (np.arange(length) - length // 2) * band.rate_hz / length
    is_inside = (frequencies_hz > band_hz[0]) & (frequencies_hz < band_hz[1])
    densities = power[is_inside] / (taper @ taper) / band.rate_hz
    return frequencies_hz[is_inside], densities, len(frames) ** -0.5


def _select_floor(
    densities: Float[np.ndarray, " bins"], error: float, quantile: float, sigmas: float
) -> float:
    return max(float(select_quantile(densities, quantile) * np.exp(sigmas * error)), _MIN_DENSITY)
