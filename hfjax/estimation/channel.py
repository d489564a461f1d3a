"""Selection of one signal's band, and its conversion to the estimators' working format."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Inexact

from hfjax.core import fft
from hfjax.estimation.primitives import (
    EPSILON,
    compute_autocorrelation,
    compute_density,
    compute_floor,
    compute_moving_average,
    compute_power,
    compute_quantile,
    find_power_band,
    mix_down,
    round_to_octave,
)

MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 128, 81920
# The passband, in bandwidths, keeps the skirts that carry a signal's timing.
_PASSBAND_RATIO, _MIN_BANDWIDTH_HZ = 1.3, 12.0
_VOICE_BAND_HZ, _MIN_AUDIO_HZ = (300.0, 3000.0), 150.0
# Components within this power ratio of the strongest are taken as one signal.
_COMPONENT_RATIO = 0.05
_MAX_LINE_WIDTH_HZ = 14.0
# Over fewer cycles, fading ripples the power by chance.
_MIN_RIPPLE_CYCLES = 100
_MIN_TILT_RATIO = 2.5


class Band(NamedTuple):
    """The band that holds 99% of a signal's power, which is `power_fraction` of the input's."""

    centre_hz: float
    bandwidth_hz: float
    power_fraction: float


@dataclass(frozen=True)
class Channel:
    """One signal at unit power, sampled at twice its passband so that products do not alias.

    Attributes:
        samples: The complex baseband. Every second sample is also a complete representation.
        rate_hz: The sample rate.
        centre_hz: The input frequency that is at 0 Hz.
        bandwidth_hz: The signal's width, which is less than the passband's.
    """

    samples: Complex[np.ndarray, " n"]
    rate_hz: float
    centre_hz: float
    bandwidth_hz: float

    @functools.cached_property
    def power(self) -> Float[np.ndarray, " n"]:
        """The instantaneous power."""
        return compute_power(self.samples)

    @functools.cached_property
    def density(self) -> Float[np.ndarray, " bins"]:
        """The passband's power spectrum, from -0.25 to 0.25 cycles a sample."""
        length = min(round_to_octave(len(self.samples) / 32), 2048)
        return compute_density(self.samples[::2], max(length, 32))

    @property
    def frequencies(self) -> Float[np.ndarray, " bins"]:
        """The frequencies of `density`, in cycles a sample."""
        return (np.arange(len(self.density)) / len(self.density) - 0.5) / 2

    def estimate_noise_power(self, half_width: float = 0.6) -> float:
        """Return the passband's noise, from the weakest bins within `half_width` bandwidths."""
        is_inside = np.abs(self.frequencies) * self.rate_hz <= half_width * self.bandwidth_hz
        return compute_quantile(self.density[is_inside], 0.1) / float(self.density.mean() + EPSILON)

    def measure_ripple(self, frequency: float) -> float | None:
        """Return the power's component at `frequency` cycles a sample, over the mean power."""
        if frequency * len(self.samples) < _MIN_RIPPLE_CYCLES:
            return None
        return float(abs(mix_down(self.power - 1, frequency).mean()))

    @functools.cached_property
    def signal_density(self) -> Float[np.ndarray, " bins"]:
        """`density` less the noise."""
        return np.maximum(self.density - self.estimate_noise_power() * self.density.mean(), 0)

    @functools.cached_property
    def continuum(self) -> Float[np.ndarray, " bins"]:
        """`signal_density` without the lines that steady tones and periodic patterns make."""
        bin_hz = self.rate_hz / 2 / len(self.density)
        floor = compute_floor(self.signal_density, max(round(_MAX_LINE_WIDTH_HZ / bin_hz), 8))
        return np.minimum(self.signal_density, 4 * floor)

    @property
    def is_line_spectrum(self) -> bool:
        """Whether lines hold most of the power. They beat with each other, as if on a clock."""
        return bool(self.continuum.sum() <= 0.4 * self.signal_density.sum())

    @functools.cached_property
    def spectrum(self) -> Complex[np.ndarray, " m"]:
        """The Fourier transform of `samples`, padded to a length that is quick to transform."""
        return fft.fft(self.samples, fft.next_fast_len(len(self.samples), real=True))

    @functools.cached_property
    def repetition(self) -> Float[np.ndarray, " lags"]:
        """The autocorrelation's magnitude at even lags, less a multiple of its local median."""
        magnitudes = np.abs(compute_autocorrelation(self.samples[::2]))
        return magnitudes - 3 * compute_floor(magnitudes, 256)


def remove_tilt(channel: Channel) -> Channel | None:
    """Return `channel` with no slope across its band, or None if it has under 4 dB already."""
    edge = 0.5 * channel.bandwidth_hz / channel.rate_hz
    is_inside = np.abs(channel.frequencies) < edge
    levels = np.log(channel.density[is_inside] + EPSILON)
    slope = np.polyfit(channel.frequencies[is_inside], levels, 1)[0]
    if abs(slope) * 2 * edge < np.log(_MIN_TILT_RATIO):
        return None
    gains = np.exp(-0.5 * slope * np.fft.fftfreq(len(channel.spectrum)).clip(-edge, edge))
    samples = fft.ifft(channel.spectrum * gains.astype(np.float32))[: len(channel.samples)]
    return replace(channel, samples=samples / float(compute_power(samples).mean()) ** 0.5)


def extract_channel(
    samples: Inexact[np.ndarray, " n"], rate_hz: float, centre_hz: float, bandwidth_hz: float
) -> Channel | None:
    """Return a band of real or complex `samples`, or None if it is silent or too short.

    It covers at most the first `MAX_SAMPLE_COUNT` samples of its own rate.
    """
    bandwidth_hz = min(max(bandwidth_hz, _MIN_BANDWIDTH_HZ), rate_hz)
    ratio = 2 * _PASSBAND_RATIO * bandwidth_hz / rate_hz
    samples = samples[: int(MAX_SAMPLE_COUNT / ratio)]
    if len(samples) * ratio < MIN_SAMPLE_COUNT or (scaled := _scale_to_peak(samples)) is None:
        return None
    length = fft.next_fast_len(len(samples), real=True)
    output_length = fft.next_fast_len(int(length * ratio), real=True)
    centre_bin = round(centre_hz / rate_hz * length)
    offsets = np.arange(-(output_length // 4), output_length // 4)
    first_bin = -(length // 2) if np.iscomplexobj(samples) else 0
    offsets = offsets[(centre_bin + offsets >= first_bin) & (centre_bin + offsets < length // 2)]
    spectrum = np.zeros(output_length, np.complex64)
    spectrum[offsets] = fft.fft(scaled, length)[centre_bin + offsets]
    baseband = fft.ifft(spectrum, overwrite_x=True)[: len(samples) * output_length // length]
    if (power := float(compute_power(baseband).mean())) == 0:
        return None
    return Channel(
        baseband / power**0.5,
        rate_hz * output_length / length,
        centre_bin * rate_hz / length,
        bandwidth_hz,
    )


def _scale_to_peak(samples: Inexact[np.ndarray, " n"]) -> Inexact[np.ndarray, " n"] | None:
    """Return `samples` in single precision with a peak of 1, or None if zero or not finite."""
    peak = np.abs(samples).max()
    if not np.finfo(np.float32).tiny < peak < np.inf:
        return None
    return (samples / peak).astype(np.complex64 if np.iscomplexobj(samples) else np.float32)


def find_strongest_bands(samples: Inexact[np.ndarray, " n"], rate_hz: float) -> list[Band]:
    """Return where the strongest signal in real or complex `samples` may be, likeliest first.

    Components within 13 dB of the strongest count as one signal, as the tones of FSK must. If they
    hold little of the power, they may be the pilots of a signal that fills the receiver's passband,
    so that band comes before theirs. Silence has no band.
    """
    if len(samples) < MIN_SAMPLE_COUNT or (scaled := _scale_to_peak(samples)) is None:
        return []
    length = min(round_to_octave(rate_hz / 2), round_to_octave(len(samples) / 16))
    density, bin_hz = compute_density(scaled, max(length, 8)), rate_hz / max(length, 8)
    frequencies_hz = (np.arange(len(density)) - len(density) // 2) * bin_hz
    reference = density
    if not np.iscomplexobj(samples):
        density[frequencies_hz < _MIN_AUDIO_HZ] = 0
        low_hz, high_hz = _VOICE_BAND_HZ
        reference = density[(frequencies_hz >= low_hz) & (frequencies_hz <= high_hz)]
    if not reference.any():
        return []

    def measure_band(power: Float[np.ndarray, " bins"]) -> Band:
        first, last = find_power_band(power, 0.99)
        centre_hz = float(frequencies_hz[first] + frequencies_hz[last]) / 2
        return Band(centre_hz, (last - first + 2) * bin_hz, float(power.sum() / density.sum()))

    floor = compute_quantile(reference, 0.3)
    deviation = (length / len(samples) / 5) ** 0.5
    is_above = compute_moving_average(density, 5) > floor * (1.5 + 7 * deviation)
    excess = np.where(is_above, np.maximum(density - floor, 0), 0)
    full_band = measure_band(density)
    if not excess.any():
        return [full_band]
    # Skirts count while they join the strong components, and separate weak signals do not.
    strong = np.flatnonzero(excess > _COMPONENT_RATIO * excess.max())
    region = np.cumsum(compute_moving_average(is_above.astype(float), 9) == 0)
    excess[(region < region[strong[0]]) | (region > region[strong[-1]])] = 0
    band = measure_band(excess)
    if band.power_fraction > 0.95:
        return [band]
    # The floor under a wide signal is its own weaker part.
    if band.bandwidth_hz > 0.4 * full_band.bandwidth_hz:
        return [full_band] if band.power_fraction < 0.8 else [band]
    return [band] if band.power_fraction > 0.6 else [full_band, band]
