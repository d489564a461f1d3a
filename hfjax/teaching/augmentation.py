"""Copies of a clip as other stations, paths and receivers would give it.

This is NumPy, and simpler than `hfjax.channel`, which would take longer to compile than all of
teaching takes. Filters are circular, since their transients are a small part of a window.
"""

import numpy as np
from jaxtyping import Complex, Float, Inexact
from scipy import fft, special

from hfjax.inference.model_card import ModelCard
from hfjax.teaching.clip import Band, Clip, add_margin, get_passband_hz, is_in_band

_MAX_CLOCK_ERROR = 0.005
_MIN_TUNING_RANGE_HZ = 300.0
_MIRROR_PROBABILITY, _FADING_PROBABILITY, _MUTING_PROBABILITY = 0.4, 0.5, 0.1
_BAND_PASS_PROBABILITY, _CLIPPING_PROBABILITY = 0.35, 0.1
_DELAY_S, _DOPPLER_SPREAD_HZ, _SINUSOID_COUNT = (3e-4, 2e-3), (0.1, 1.0), 8
# In the signal's own band, or in 200 Hz if that is wider. Low values are drawn more often.
_SNR_DB, _MIN_SNR_BANDWIDTH_HZ = (3.0, 50.0), 200.0
_TILT_DB = -10.0, 5.0
_STOPBAND_DB = -80.0, -35.0


def augment_clip(
    clip: Clip, card: ModelCard, rng: np.random.Generator, has_signal: bool = True
) -> Inexact[np.ndarray, " window"]:
    """Return one window of `clip`: retuned, perhaps mirrored and faded, with noise, and filtered.

    Args:
        clip: The signal, at `card.rate_hz`.
        card: The model whose input this is.
        rng: The source of every random choice.
        has_signal: If false, the window has only the noise.
    """
    frequencies_hz = fft.fftfreq(card.window, 1 / card.rate_hz).astype(np.float32)
    passband_hz = get_passband_hz(card.sampling)
    spectrum, band_hz = _retune_excerpt(clip, card, rng)
    if rng.random() < _FADING_PROBABILITY:
        spectrum = _apply_fading(spectrum, frequencies_hz, card.rate_hz, rng)

    snr_db = _SNR_DB[0] + (_SNR_DB[1] - _SNR_DB[0]) * rng.random() ** 2
    density = 10 ** (-snr_db / 10) / max(band_hz[1] - band_hz[0], _MIN_SNR_BANDWIDTH_HZ)
    # The clip's own noise came with the signal, and is continued across the channel.
    has_clip_noise = is_in_band(frequencies_hz, add_margin(band_hz)) & has_signal
    densities = density + clip.noise_density * ~has_clip_noise
    noise = rng.standard_normal(2 * card.window, np.float32).view(np.complex64)
    spectrum = has_signal * spectrum + noise * np.sqrt(densities * card.rate_hz / card.window / 2)

    response = _draw_response(frequencies_hz, band_hz, passband_hz, rng)
    if not card.iq:
        response *= frequencies_hz > 0
    samples = fft.ifft((spectrum * response).astype(np.complex64), norm="forward")
    if card.iq:
        return samples
    max_level = np.inf
    if rng.random() < _CLIPPING_PROBABILITY:
        max_level = samples.real.std() * rng.uniform(1, 3)
    return np.clip(samples.real, -max_level, max_level, dtype=np.float32)


def _retune_excerpt(
    clip: Clip, card: ModelCard, rng: np.random.Generator
) -> tuple[Complex[np.ndarray, " window"], Band]:
    """Return the spectrum of an excerpt at a new frequency, and its band.

    Copying bins between transforms of different lengths resamples, shifts and mirrors at once.
    """
    speed = 1 + rng.uniform(-_MAX_CLOCK_ERROR, _MAX_CLOCK_ERROR)
    length = round(card.window * speed)
    offsets = np.arange(length) - length // 2
    excerpt = clip.samples.take(rng.choice(clip.active_indices) + offsets, mode="wrap")
    if rng.random() < _MUTING_PROBABILITY:  # The transmission starts or ends in this window.
        excerpt[rng.choice([-1, 1]) * offsets > rng.uniform(0.1, 0.5) * length] = 0

    low_hz, high_hz = clip.band_hz
    half_width_hz = (high_hz - low_hz) * speed / 2
    min_hz, max_hz = get_passband_hz(card.sampling)
    tuning_range_hz = max((max_hz - min_hz) / 2 - half_width_hz, _MIN_TUNING_RANGE_HZ)
    centre_hz = (min_hz + max_hz) / 2 + rng.uniform(-tuning_range_hz, tuning_range_hz)

    first, last = (round(hz * length / card.rate_hz) for hz in add_margin(clip.band_hz))
    bins = np.arange(first, last + 1)
    values = fft.fft(excerpt, norm="forward").take(bins, mode="wrap")
    if rng.random() < _MIRROR_PROBABILITY:
        values = values[::-1].conj()
    bins += round(centre_hz * card.window / card.rate_hz) - (first + last) // 2
    is_sampled = abs(bins) < card.window // 2
    spectrum = np.zeros(card.window, np.complex64)
    spectrum[bins[is_sampled]] = values[is_sampled]
    return spectrum, (centre_hz - half_width_hz, centre_hz + half_width_hz)


def _apply_fading(
    spectrum: Complex[np.ndarray, " n"],
    frequencies_hz: Float[np.ndarray, " n"],
    rate_hz: float,
    rng: np.random.Generator,
) -> Complex[np.ndarray, " n"]:
    """Two Rayleigh paths, each a sum of sinusoids, with the window's mean power kept."""
    delay = np.exp(np.float32(-2 * np.pi * rng.uniform(*_DELAY_S)) * frequencies_hz * 1j)
    paths = fft.ifft([spectrum, spectrum * delay])
    times_s = np.arange(len(spectrum)) / rate_hz
    grid_s = np.linspace(0, times_s[-1], 64)
    shape = 2, _SINUSOID_COUNT, 1
    doppler_hz = rng.normal(0, rng.uniform(*_DOPPLER_SPREAD_HZ) / 2, shape)
    gains = np.exp(2j * np.pi * (doppler_hz * grid_s + rng.random(shape))).sum(1)
    faded = fft.fft(
        sum(
            path * np.interp(times_s, grid_s, gain) for path, gain in zip(paths, gains, strict=True)
        )
    )
    return faded * (np.linalg.norm(spectrum) / (np.linalg.norm(faded) + 1e-30))


def _draw_response(
    frequencies_hz: Float[np.ndarray, " n"],
    band_hz: Band,
    passband_hz: Band,
    rng: np.random.Generator,
) -> Float[np.ndarray, " n"]:
    """Return the gains of a receiver's filter, or of one around the signal, as `scan` applies."""
    if rng.random() < _BAND_PASS_PROBABILITY:
        margin_hz = rng.uniform(20, 100) + rng.uniform(0, 0.5) * (band_hz[1] - band_hz[0])
        low_hz, high_hz = band_hz[0] - margin_hz, band_hz[1] + margin_hz
        transition_hz = rng.uniform(20, 100)
    else:
        low_hz = min(passband_hz[0] + rng.uniform(-170, 200), band_hz[0])
        high_hz = max(passband_hz[1] + rng.uniform(-900, 500), band_hz[1])
        transition_hz = rng.uniform(80, 400)
    inside_hz = np.minimum(frequencies_hz - low_hz, high_hz - frequencies_hz)
    edges = special.ndtr(1 + 4 * inside_hz / transition_hz)
    tilt_db = rng.uniform(*_TILT_DB) * rng.integers(2) * frequencies_hz / passband_hz[1]
    return edges * 10 ** (tilt_db / 20) + 10 ** (rng.uniform(*_STOPBAND_DB) / 20)
