"""Subtracting a transmission, so that weaker ones under it can be found."""

from dataclasses import replace

import numpy as np
from jaxtyping import Complex64, Float

from hfjax.wideband.slotted.spectrum import BlockSpectrum, SubBand
from hfjax.wideband.slotted.verification import Transmission, extract_layout_band, make_phasors

_DELAYS_SYMBOLS = np.linspace(-0.15, 0.15, 61)
# The channel's complex gain is smoothed with these weights, one for each symbol.
_GAIN_WEIGHTS = np.array([1, 2, 3, 2, 1])


def cancel_transmission(spectrum: BlockSpectrum, transmission: Transmission) -> None:
    """Remodulate the tones of `transmission`, fit them to `spectrum` and subtract them."""
    sync = transmission.sync
    band = extract_layout_band(spectrum, sync, transmission.layout, transmission.base_hz)

    # A timing error turns each symbol's phase in proportion to its tone.
    _, _, gains = _fit_symbols(band, transmission)
    phase_steps = gains[1:] * gains[:-1].conj()
    tone_steps = np.diff(transmission.tones) * transmission.layout.spacing_hz / sync.baud
    sums = make_phasors(np.outer(_DELAYS_SYMBOLS, tone_steps)) @ phase_steps
    best = np.abs(sums).argmax()
    aligned = replace(
        transmission,
        start_s=transmission.start_s + _DELAYS_SYMBOLS[best] / sync.baud,
        base_hz=transmission.base_hz + np.angle(sums[best]) / (2 * np.pi) * sync.baud,
    )

    positions, replica, gains = _fit_symbols(band, aligned)
    coverage = np.convolve(np.ones(len(gains)), _GAIN_WEIGHTS, "same")
    gains = np.convolve(gains, _GAIN_WEIGHTS, "same") / coverage
    replica *= np.interp(positions, np.arange(len(gains)) + 0.5, gains)
    spectrum.subtract_band(replace(band, samples=replica))


def _fit_symbols(
    band: SubBand, transmission: Transmission
) -> tuple[Float[np.ndarray, " n"], Complex64[np.ndarray, " n"], np.ndarray]:
    """Return each sample's time in observed symbols, the unit replica, and each symbol's gain."""
    sync, tones = transmission.sync, transmission.tones
    times_s = np.arange(len(band.samples)) / band.rate_hz - transmission.start_s
    positions = times_s * sync.baud - transmission.symbol_indices[0]
    # The integral of the tone index, in symbols.
    integral = np.interp(positions, np.arange(len(tones) + 1), np.append(0, np.cumsum(tones)))
    sigma = sync.smoothing * band.rate_hz / sync.baud
    if sigma > 0.5:
        half_length = round(3 * sigma)
        kernel = np.exp(-0.5 * (np.arange(-half_length, half_length + 1) / sigma) ** 2)
        integral[half_length:-half_length] = np.convolve(integral, kernel / kernel.sum(), "valid")
    turns = integral * transmission.layout.spacing_hz / sync.baud
    turns += (transmission.base_hz - band.centre_hz) * times_s
    turns += transmission.drift_hz / sync.duration_s / 2 * (times_s - sync.duration_s / 2) ** 2
    replica = make_phasors(turns) * ((positions >= 0) & (positions < len(tones)))
    bounds = np.searchsorted(positions, np.arange(len(tones) + 1))
    sums = np.append(0, np.cumsum(band.samples * replica.conj(), dtype=complex))[bounds]
    return positions, replica, np.diff(sums) / np.maximum(np.diff(bounds), 1)
