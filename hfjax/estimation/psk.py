"""Linear modulation of one carrier: PSK and QAM."""

import numpy as np
from jaxtyping import Complex

from hfjax.core import fft
from hfjax.estimation.channel import Channel
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.primitives import (
    EPSILON,
    compute_moving_average,
    compute_power,
    compute_quantile,
    find_power_band,
    find_spectral_lines,
    interpolate_peak,
    mix_down,
    select_dominant_line,
)

_MIN_LINE_RATIO, _MIN_CARRIER_RATIO = 30.0, 30.0


def measure_psk(channel: Channel) -> Measurements | None:
    """Return the measurements of `channel` if its envelope has a line at about its bandwidth."""
    if channel.is_line_spectrum:
        return None
    density = channel.signal_density
    shape = compute_moving_average(channel.continuum, len(density) / 32)
    first, last = find_power_band(shape, 0.8)
    width = (last - first + 1) / len(density) / 2
    spectrum, length = channel.spectrum, len(channel.spectrum)

    def apply_filter(gains: np.ndarray) -> Complex[np.ndarray, " n"]:
        response = np.interp(
            np.arange(-(length // 4), length // 4) / length, channel.frequencies, gains
        )
        padded = np.roll(
            np.pad(response.astype(np.float32), (0, length - len(response))), -(length // 4)
        )
        return fft.ifft(spectrum * padded, overwrite_x=True)[: len(channel.samples)]

    # The timing is in the band's edges, so they are raised as far as the noise allows.
    # Steady tones are lowered, since two of them beat.
    total = np.maximum(
        compute_moving_average(channel.density, len(density) / 32), channel.density / 2
    )
    envelope = compute_power(apply_filter(np.sqrt(shape) / (total + 0.05 * shape.max() + EPSILON)))
    envelope /= envelope.mean() + EPSILON
    lines = find_spectral_lines(
        np.minimum(envelope, 8), 0.4 * width, 1.9 * width, 0.5 * _MIN_LINE_RATIO
    )
    lines.sort(key=lambda line: -line.ratio)
    halves = [line for line in lines if abs(2 * line.frequency / lines[0].frequency - 1) < 0.002]
    if halves and halves[0].ratio > 0.1 * lines[0].ratio:
        lines[0] = lines[0]._replace(frequency=halves[0].frequency)
    baud = select_dominant_line(lines, _MIN_LINE_RATIO)
    if baud is None:
        return None
    # Pulses as short as a symbol have the widest spectrum, about 1.35 times the baud. Framed modems
    # have Nyquist pulses, whose spectrum is narrower than the baud, unlike a comb of other origin.
    other_ratios = [line.ratio for line in lines if 0.03 < abs(line.frequency / baud - 1) < 0.9]
    is_comb = len(other_ratios) >= 4 and max(other_ratios) > 0.25 * lines[0].ratio
    if baud < (1.15 if is_comb else 0.7) * width:
        return None
    centroid = float(np.average(channel.frequencies, weights=density))
    matched = apply_filter(
        np.sqrt(np.minimum(shape, compute_quantile(shape[first : last + 1], 0.5)) / shape.max())
    )
    carrier = _find_carrier(mix_down(matched, centroid), baud)
    return Measurements(
        modulation="psk",
        baud=baud * channel.rate_hz,
        centre_hz=None if carrier is None else (centroid + carrier) * channel.rate_hz,
        envelope_ripple=channel.measure_ripple(baud),
    )


def _find_carrier(samples: Complex[np.ndarray, " n"], baud: float) -> float | None:
    """Return the carrier nearest 0, from the line in the 2nd, 4th or 8th power of the symbols."""
    power = compute_power(samples)
    phase = np.angle(mix_down(power - power.mean(), baud).sum()) / (2 * np.pi)
    times = np.arange(-phase % 1 / baud, len(samples) - 1, 1 / baud)
    indices = times.astype(int)
    fractions = (times - indices).astype(np.float32)
    symbols = samples[indices] * (1 - fractions) + samples[indices + 1] * fractions
    magnitudes = np.abs(symbols)
    phasors = symbols / (magnitudes + EPSILON)
    length = fft.next_fast_len(2 * len(symbols))
    for order in (2, 4, 8):
        phasors = phasors * phasors
        spectrum = compute_power(fft.fft(phasors * magnitudes, length))
        # The spectrum's centroid is within 4% of the baud of the carrier.
        half_width = max(int(0.04 * order * length), 2)
        offsets = np.arange(-half_width, half_width + 1)
        index = int(offsets[spectrum[offsets].argmax()])
        if spectrum[index] > _MIN_CARRIER_RATIO * compute_quantile(spectrum, 0.5):
            return interpolate_peak(np.sqrt(spectrum), index) / length / order * baud
    return None
