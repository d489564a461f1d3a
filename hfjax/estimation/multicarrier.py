"""Simultaneous carriers on a regular grid: OFDM, and carriers with separate spectra."""

import numpy as np
from jaxtyping import Complex, Float

from hfjax.core import fft
from hfjax.estimation.channel import Channel
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.primitives import (
    EPSILON,
    average_blocks,
    compute_power,
    compute_quantile,
    find_peaks,
    find_power_band,
    find_spectral_lines,
    interpolate_peak,
    mix_down,
    select_dominant_line,
)

_MIN_LINE_RATIO = 45.0
# The baud over the carrier spacing is 1 only without a guard interval, as for a repeated frame.
_MAX_BAUD_RATIO = 0.985
# The depth of the spectrum's ripple. Two paths make a sinusoid, whose depth is at most a half.
_MIN_COMB_DEPTH, _MAX_ECHO_DEPTH = 0.15, 0.5
_MAX_ECHO_S = 0.004


def measure_multicarrier(channel: Channel) -> Measurements | None:
    """Return the measurements of `channel` if it is several modulated carriers, evenly spaced.

    Both a cyclic prefix and gaps between carriers ripple the spectrum at the carrier spacing, which
    makes a peak in the autocorrelation. So do an echo and a repeated frame, so each peak needs
    more evidence: a symbol clock below the spacing, or deep gaps.
    """
    if channel.is_line_spectrum:
        return None
    density, bin_count = channel.density, len(channel.density)
    # Pilot tones would dominate the autocorrelation.
    limited = np.minimum(density, 1.5 * compute_quantile(density, 0.92))
    correlation = fft.rfft(limited, 8 * bin_count) / (limited.sum() + EPSILON)
    magnitudes = np.abs(correlation)
    first, last = find_power_band(channel.signal_density, 0.95)
    # At least two carriers must fit in the band. An index of 8 is one ripple in the passband.
    min_index = 8 * 1.3 * bin_count / (last - first + 1)
    peaks = find_peaks(magnitudes, max(5 / (len(channel.samples) / 2) ** 0.5, 0.02))
    peaks = peaks[peaks > min_index]
    # The sidelobes of the band's edges fall with the lag.
    peaks = peaks[magnitudes[peaks] > 0.35 * min_index / 1.3 / peaks]
    for rank, index in enumerate(_select_distinct_peaks(peaks, magnitudes)):
        spacing = 4 / interpolate_peak(magnitudes, index)
        if _is_repetition(channel, spacing):
            continue
        positions, powers, depth = _integrate_carriers(channel, spacing)
        centres, tone_count = positions[_find_active_carriers(powers)], _count_carriers(powers)
        baud = _find_guard_line(channel, spacing) if len(centres) >= 3 else None
        # A frame that repeats at the baud has weaker correlations at many shorter lags.
        if baud and magnitudes.take(round(4 / baud), mode="clip") > 1.5 * magnitudes[index]:
            continue
        if baud is None:
            # The band's edges deepen the ripple of a few periods.
            is_deep = depth > _MAX_ECHO_DEPTH + 0.4 / max(len(centres), 1)
            is_dense = len(centres) >= 4 and spacing * channel.rate_hz < 1 / _MAX_ECHO_S
            is_grid = (is_deep and len(centres) >= 6) or (tone_count and (is_deep or is_dense))
            if rank > 0 or depth < _MIN_COMB_DEPTH or len(centres) < 2 or not is_grid:
                continue
            envelopes, hop = _compute_envelopes(channel, centres, spacing)
            if not _is_simultaneous(envelopes):
                return Measurements() if is_deep else None
            # An echo is much shorter than a symbol.
            baud = _find_envelope_line(envelopes, hop, spacing, 0.2 if is_deep else 0.42)
            if baud is None and not (is_deep and len(centres) >= 4):
                continue
        # Noise lowers the peak from the guard interval's fraction, and then hides the band's edges.
        if baud and magnitudes[index] < 0.35 * min(1 - baud / spacing, 0.4):
            tone_count = None
        if depth > 0.4 and tone_count:
            centres = _refine_centres(channel, centres, spacing)
            spacing = float(np.polyfit(np.arange(tone_count), centres, 1)[0])
            if np.ptp(np.diff(centres)) > 0.2 * spacing:
                return Measurements(modulation="multicarrier")
        return Measurements(
            modulation="multicarrier",
            baud=baud and baud * channel.rate_hz,
            tone_count=tone_count,
            tone_spacing_hz=spacing * channel.rate_hz,
            centre_hz=float(centres[0] + centres[-1]) / 2 * channel.rate_hz if tone_count else None,
        )
    return None


def _select_distinct_peaks(peaks: np.ndarray, magnitudes: Float[np.ndarray, " lags"]) -> list[int]:
    """Return the highest three `peaks`, without the sidelobes of each."""
    selected: list[int] = []
    while len(peaks) and len(selected) < 3:
        selected.append(int(peaks[magnitudes[peaks].argmax()]))
        peaks = peaks[np.abs(peaks - selected[-1]) > max(0.1 * selected[-1], 24)]
    return selected


def _find_guard_line(channel: Channel, spacing: float) -> float | None:
    """Return the rate at which the signal correlates with itself 1 / `spacing` samples later."""
    block_length = max(round(1 / spacing) // 8, 1)

    def multiply_delayed(lag: int) -> Complex[np.ndarray, " blocks"]:
        return average_blocks(channel.samples[lag:] * channel.samples[:-lag].conj(), block_length)

    feature, step = multiply_delayed(round(1 / spacing)), spacing * block_length
    lines = find_spectral_lines(feature, 0.08 * step, 1.5 * step, _MIN_LINE_RATIO)
    if not lines:
        return None
    # A short guard interval has harmonics as strong as its fundamental.
    strong = [line.frequency / step for line in lines if line.ratio > 0.3 * lines[0].ratio]
    baud = lines[0].frequency / step
    baud = baud / 2 if any(abs(2 * ratio / baud - 1) < 0.002 for ratio in strong) else baud
    # Bursts and pilot patterns add sidebands, and anything else shows a different cause.
    if any(abs(ratio / baud - round(ratio / baud)) > 0.1 or ratio < baud / 2 for ratio in strong):
        return None
    # Short bursts split the line into sidebands, of which any may be the strongest.
    if any(
        0.008 < abs(line.frequency / step / baud - 1) < 0.1
        for line in lines
        if line.ratio > 0.6 * lines[0].ratio
    ):
        return None
    if not 0.45 < baud < _MAX_BAUD_RATIO:
        return None
    # One carrier has the line at any lag within a symbol. Those of a grid cancel between its peaks.
    peak, *others = (
        abs(mix_down(products - products.mean(), baud * step).sum())
        for products in (
            feature,
            *(multiply_delayed(round(part / spacing)) for part in (0.62, 0.72)),
        )
    )
    return baud * spacing if max(others) < 0.5 * peak else None


def _integrate_carriers(
    channel: Channel, spacing: float
) -> tuple[Float[np.ndarray, " carriers"], Float[np.ndarray, " carriers"], float]:
    """Return each grid position's frequency and power, and the depth of the gaps from 0 to 1."""
    frequencies, density = channel.frequencies, channel.signal_density
    limited = np.minimum(density, 1.5 * compute_quantile(density, 0.92))
    ripple = limited @ np.exp(2j * np.pi * frequencies / spacing) / (limited.sum() + EPSILON)
    offset = np.angle(ripple) / (2 * np.pi)
    indices = np.rint(frequencies / spacing - offset).astype(int)
    powers = np.bincount(indices - indices[0], limited)
    centres = (np.arange(len(powers)) + indices[0] + offset) * spacing
    return centres, powers, float(abs(ripple))


def _find_active_carriers(powers: Float[np.ndarray, " carriers"]) -> np.ndarray:
    return np.flatnonzero(powers > 0.3 * np.average(powers, weights=powers + EPSILON))


def _count_carriers(powers: Float[np.ndarray, " carriers"]) -> int | None:
    """Return the number of carriers, if they are contiguous and the band's edges are sharp."""
    active = _find_active_carriers(powers)
    padded = np.pad(powers, 1)
    first, last = active[0] + 1, active[-1] + 1
    is_sharp = padded[first - 1] < 0.25 * padded[first] and padded[last + 1] < 0.25 * padded[last]
    return len(active) if is_sharp and len(active) == last - first + 1 else None


def _compute_envelopes(
    channel: Channel, centres: Float[np.ndarray, " carriers"], spacing: float
) -> tuple[Float[np.ndarray, "carriers frames"], float]:
    """Return each carrier's power against time, and the samples from one frame to the next."""
    spectrum, length = channel.spectrum, len(channel.spectrum)
    half_width = max(int(0.55 * spacing * length), 1)
    bins = np.rint(centres * length).astype(int)[:, None] + np.arange(-half_width, half_width)
    envelopes = compute_power(
        fft.ifft(spectrum[bins % length], fft.next_fast_len(4 * half_width, real=True))
    )
    return envelopes, length / envelopes.shape[1]


def _is_simultaneous(envelopes: Float[np.ndarray, "carriers frames"]) -> bool:
    """Return whether power is spread over the carriers at each time, unlike in FSK."""
    envelopes = envelopes / (envelopes.mean(1, keepdims=True) + EPSILON)
    totals = envelopes.sum(0)
    concentration = np.square(envelopes).sum() / (np.square(totals).sum() + EPSILON)
    count = len(envelopes)
    # Independent Gaussian carriers give 2 / (count + 1), and staggered pulses a little more.
    return bool(concentration < min(1 + 0.08 * count, 1.5) * 2 / (count + 1))


def _find_envelope_line(
    envelopes: Float[np.ndarray, "carriers frames"],
    hop: float,
    spacing: float,
    min_baud_ratio: float,
) -> float | None:
    """Return the symbol rate in the carriers' `envelopes`, whose symbols need not be aligned."""
    low, high = (ratio * spacing * hop for ratio in (min_baud_ratio, _MAX_BAUD_RATIO))
    min_ratio = 1.5 + 25 / len(envelopes) ** 0.8
    lines = find_spectral_lines(np.sqrt(envelopes), low, high, min_ratio / 2)
    # Bursts put sidebands next to the line, which are weaker than it but not by half.
    lines = lines[:1] + [
        line for line in lines if abs(line.frequency / lines[0].frequency - 1) > 0.04
    ]
    line = select_dominant_line(lines, min_ratio)
    return line and line / hop


def _refine_centres(
    channel: Channel, centres: Float[np.ndarray, " carriers"], spacing: float
) -> Float[np.ndarray, " carriers"]:
    """Return the centroids near `centres`. The band's edges bias the grid of a few carriers."""
    if len(centres) > 8:
        return centres
    for _ in range(4):
        offsets = channel.frequencies - centres[:, None]
        weights = np.maximum(1 - np.abs(offsets) / (0.5 * spacing), 0) * channel.signal_density**2
        centres = centres + (weights * offsets).sum(1) / (weights.sum(1) + EPSILON)
    return centres


def _is_repetition(channel: Channel, spacing: float) -> bool:
    """Return whether the correlation at a lag of 1 / `spacing` recurs, as for repeated frames."""
    first, *later = (_get_repetition(channel, multiple / spacing) for multiple in (1, 4, 5, 6))
    return max(later) > max(0.4 * first, 0.02)


def _get_repetition(channel: Channel, lag: float) -> float:
    """Return the peak of `channel.repetition` near `lag` samples, or 1 beyond its end."""
    index = round(lag / 2)
    return float(max(channel.repetition[max(index - 2, 0) : index + 3], default=1))
