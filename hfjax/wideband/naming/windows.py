"""Turning an excerpt of one track into windows in a model's input format."""

import math

import numpy as np
from jaxtyping import Complex64, Float, Inexact, Int

from hfjax.core import fft
from hfjax.inference.model_card import ModelCard
from hfjax.wideband.baseband import Excerpt

# Audio frequencies: the middle of a voice channel, and the edges that receivers pass.
_CHANNEL_CENTRE_HZ, _CHANNEL_BAND_HZ = 1700.0, (100.0, 3800.0)
# The filter passes this much on each side of the 99% band, which holds the keying sidebands.
_MARGIN_HZ, _MARGIN_FRACTION = 10.0, 0.15
# Noise through a narrower filter looks like a fading or keyed carrier.
_MIN_HALF_WIDTH_HZ, _TRANSITION_HZ = 60.0, 25.0
# Outside the filter the noise is this far below the track's, as a real filter's stopband is.
_STOPBAND_AMPLITUDE = 0.003
_CANDIDATES_PER_WINDOW = 8


def count_window_samples(card: ModelCard, rate_hz: float) -> int:
    """Return the number of samples at `rate_hz` that last as long as the model's window."""
    return max(round(card.window / card.rate_hz * rate_hz), 1)


def choose_window_starts(
    samples: Complex64[np.ndarray, " n"], length: int, window_count: int
) -> Int[np.ndarray, " windows"]:
    """Return the starts of up to `window_count` windows of `length` samples that hold the signal.

    The starts are divided into equal groups, and each group gives the one with the most energy,
    weighted towards the window's middle. A burst is therefore centred in its window.
    """
    last_start = len(samples) - length
    if last_start <= 0:
        return np.array([last_start // 2])
    window_count = min(window_count, round(len(samples) / length))
    candidate_count = window_count * _CANDIDATES_PER_WINDOW
    starts = np.linspace(0, last_start, candidate_count).astype(int).reshape(window_count, -1)
    energy = np.append(0, np.cumsum(np.abs(samples) ** 2, dtype=float))
    quarter = length // 4
    scores = energy[starts + length] - energy[starts]
    scores += energy[starts + length - quarter] - energy[starts + quarter]
    return starts[np.arange(window_count), scores.argmax(1)]


class WindowRenderer:
    """Filters a track to its own band, and shifts it to the middle of the model's channel."""

    def __init__(self, card: ModelCard) -> None:
        self._card = card
        low_hz, high_hz = card.sampling.band_hz
        self._band_hz = max(low_hz, _CHANNEL_BAND_HZ[0]), min(high_hz, _CHANNEL_BAND_HZ[1])
        self._bin_hz = card.rate_hz / card.window
        # Seeded, so that a recording always gives the same records.
        self._unit_noise = fft.fft(card.generate_noise(1)[0], norm="ortho").astype(np.complex64)
        self._unit_noise /= self._unit_noise.std()

    def render_window(self, excerpt: Excerpt, start: int) -> Inexact[np.ndarray, " window"]:
        """Return the window from sample `start` of `excerpt`, which is negative to pad it."""
        card, baseband = self._card, excerpt.baseband
        length = count_window_samples(card, baseband.rate_hz)
        samples = baseband.samples[max(start, 0) : start + length]
        padded = np.zeros(length, np.complex64)
        padded[max(-start, 0) :][: len(samples)] = samples
        source = fft.fft(padded, norm="forward")

        low_hz, high_hz, centre_hz = self._plan_band(excerpt)
        bins = np.arange(
            int((low_hz - _TRANSITION_HZ) / self._bin_hz),
            int((high_hz + _TRANSITION_HZ) / self._bin_hz) + 1,
        )
        frequencies_hz, edge_hz = bins * self._bin_hz, baseband.passband_hz / 2
        shift = round((centre_hz + card.offset_hz - (low_hz + high_hz) / 2) / self._bin_hz)
        noise = np.roll(self._unit_noise, start) * math.sqrt(excerpt.noise_density * self._bin_hz)
        indices = (bins + shift) % card.window
        # Noise fills the part of the filter that the baseband lacks, such as a neighbour's band.
        fill_gain = np.sqrt(1 - _compute_gain(frequencies_hz, -edge_hz, edge_hz) ** 2)
        values = source[bins % length] * (2 * np.abs(bins) < length) + noise[indices] * fill_gain
        spectrum = noise * _STOPBAND_AMPLITUDE
        spectrum[indices] += values * _compute_gain(frequencies_hz, low_hz, high_hz)
        spectrum /= max(float(np.abs(spectrum).max()), float(np.finfo(np.float32).tiny))
        if card.iq:
            return fft.ifft(spectrum, norm="forward")
        return fft.irfft(spectrum[: card.window // 2 + 1], card.window, norm="forward")

    def _plan_band(self, excerpt: Excerpt) -> tuple[float, float, float]:
        """Return the baseband frequencies to pass, and the audio frequency of their middle."""
        offset_hz = excerpt.centre_hz - excerpt.baseband.centre_hz
        channel_low_hz, channel_high_hz = self._band_hz
        half_width_hz = min(
            max(excerpt.bandwidth_hz * (0.5 + _MARGIN_FRACTION) + _MARGIN_HZ, _MIN_HALF_WIDTH_HZ),
            (channel_high_hz - channel_low_hz) / 2,
        )
        signal_half_width_hz = min(excerpt.bandwidth_hz / 2, half_width_hz)
        centre_hz = min(
            max(_CHANNEL_CENTRE_HZ, channel_low_hz + signal_half_width_hz),
            channel_high_hz - signal_half_width_hz,
        )
        half_width_hz = min(half_width_hz, centre_hz - channel_low_hz, channel_high_hz - centre_hz)
        return offset_hz - half_width_hz, offset_hz + half_width_hz, centre_hz


def _compute_gain(
    frequencies_hz: Float[np.ndarray, " bins"], low_hz: float, high_hz: float
) -> Float[np.ndarray, " bins"]:
    distance_hz = np.maximum(low_hz - frequencies_hz, frequencies_hz - high_hz)
    return np.cos(np.pi / 2 * np.clip(distance_hz / _TRANSITION_HZ, 0, 1), dtype=np.float32) ** 2
