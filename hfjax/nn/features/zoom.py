"""Fixed features for a signal at an unknown frequency: detect it, and zoom in on it.

Everything comes from one FFT of the window. The channel is a complex baseband (4 kHz wide for
8 kHz audio), and each zoom is a narrower baseband around the strongest signal of about its width.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Inexact, Int

from hfjax.dsp.split_complex import abs_squared, map_real_imag, multiply_signals
from hfjax.dsp.stft import make_sine_window
from hfjax.nn.features.spectrogram import compute_spectrogram
from hfjax.nn.features.sync_peaks import compute_sync_peaks
from hfjax.waveforms.ale3g import BAUD

STEP_SAMPLES = 1280
"""Samples of the channel's complex baseband in one time step: 0.32 s of 8 kHz audio."""
ZOOM_FACTORS, _ZOOM_HOPS = (4, 16, 64), (20, 10, 5)
PROFILE_LENGTH = 640

# Audio loses both ends of its band, as fractions of it: hum and DC, and resamplers' transitions.
_AUDIO_EDGES = 0.015, 0.04, 0.9, 0.95
# Detection works on cells of 1/1280 of the channel (3.125 Hz), which these widths count.
_CELL_COUNT, _SMOOTHING_CELLS, _BACKGROUND_CELLS = 1280, 5, 161
_DETECTION_THRESHOLD = 1.3
_POINTS_PER_OCTAVE, _WHITENING_BANDS = 64, 80
# Levels this far below the mean look alike: clean files, codec holes and digital silence.
_POWER_FLOOR = 1e-3
_EPSILON = 1e-12


class ZoomFeatures(NamedTuple):
    """Network inputs, with channels last.

    `spectrograms` has three of the channel and then one of each zoom, and `series` has each zoom's
    envelope and phase steps. The three `profiles` cover the whole window: cyclic spectra (baud),
    autocorrelations (guard interval, frame period) and mean spectra.
    """

    spectrograms: list[Float[Array, "b _frames _bins 2"]]
    series: list[Float[Array, "b _n 3"]]
    profiles: list[Float[Array, "b length _channels"]]
    sync_peaks: Float[Array, "b sequences"]


def _resize_bins(x: Float[Array, "b n"], length: int) -> Float[Array, "b {length}"]:
    """Average adjacent values, or repeat them, to give `length`."""
    count = x.shape[1]
    x = x if count % length == 0 else jnp.repeat(x, length // np.gcd(count, length), axis=1)
    return x.reshape(len(x), length, -1).mean(2)


def compute_channel_spectrum(samples: Inexact[Array, "b n"]) -> Complex[Array, "b bins"]:
    """Return the spectrum from the lowest frequency up, scaled to unit mean power."""
    if jnp.iscomplexobj(samples):
        spectrum = jnp.fft.fftshift(jnp.fft.fft(samples), axes=1)
    else:
        bin_count = samples.shape[1] // 2
        passband = np.interp(np.arange(bin_count) / bin_count, _AUDIO_EDGES, [0, 1, 1, 0])
        spectrum = jnp.fft.rfft(samples)[:, :bin_count]
        spectrum = map_real_imag(lambda x: x * passband.astype(np.float32), spectrum)
    gain = lax.rsqrt(abs_squared(spectrum).mean(1, keepdims=True) + _EPSILON)
    return map_real_imag(lambda x: x * gain, spectrum)


def _convolve_cells(
    x: Float[Array, "b n"], kernel: Float[np.ndarray, " taps"]
) -> Float[Array, "b n"]:
    taps = (kernel / kernel.sum()).astype(np.float32)
    return lax.conv(x[:, None], taps[None, None], (1,), "SAME")[:, 0]


def find_zoom_centres(power: Float[Array, "b bins"]) -> list[Int[Array, " b"]]:
    """Return, for each of `ZOOM_FACTORS`, the bin at the centre of the strongest signal.

    The peak of a convolution with a parabola is the centroid of what lies under the parabola, so
    it falls midway between an FSK signal's tones.
    """
    cells = _convolve_cells(
        _resize_bins(power, _CELL_COUNT), np.hanning(_SMOOTHING_CELLS + 2)[1:-1]
    )
    # The greater of the two sides' geometric means, so that a filter's edge is not a signal.
    offset = _BACKGROUND_CELLS // 2
    level = jnp.pad(jnp.log(cells / _POWER_FLOOR + 1), ((0, 0), (offset, offset)))
    level = _convolve_cells(level, np.ones(_BACKGROUND_CELLS))
    level = jnp.maximum(level[:, : -2 * offset], level[:, 2 * offset :])
    background = _POWER_FLOOR * jnp.exp(level)
    excess = jnp.maximum(cells - _DETECTION_THRESHOLD * background, 0)
    centres = []
    for factor in ZOOM_FACTORS:
        half_width = _CELL_COUNT // factor * 5 // 8
        parabola = 1 - np.linspace(-1, 1, 2 * half_width + 1) ** 2
        cell = _convolve_cells(excess, parabola).argmax(1)
        centres.append((2 * cell + 1) * power.shape[1] // (2 * _CELL_COUNT))
    return centres


def _cut_band(
    spectrum: Complex[Array, "b bins"], centre: Int[Array, " b"], size: int
) -> Complex[Array, "b {size}"]:
    """The `size` bins around `centre`, with tapered edges."""
    taper = np.minimum(4 * make_sine_window(size), 1)

    def slice_rows(plane: Array) -> Array:
        padded = jnp.pad(plane, ((0, 0), (size // 2, size // 2)))
        return jax.vmap(lambda row, start: lax.dynamic_slice(row, (start,), (size,)))(
            padded, centre
        )

    return map_real_imag(lambda plane: slice_rows(plane) * taper, spectrum)


def _to_baseband(band: Complex[Array, "b n"]) -> Complex[Array, "b n"]:
    """The unit-power signal whose 0 Hz is the middle of `band`."""
    gain = band.shape[1] * lax.rsqrt(abs_squared(band).sum(1, keepdims=True) + _EPSILON)
    return jnp.fft.ifft(map_real_imag(lambda x: jnp.fft.ifftshift(x * gain, axes=1), band))


def _whiten_channel(spectrum: Complex[Array, "b bins"]) -> Complex[Array, "b bins"]:
    """A baseband in which no carrier or peak of the receiver's response dominates."""
    bands = map_real_imag(lambda x: x.reshape(len(x), _WHITENING_BANDS, -1), spectrum)
    gain = lax.rsqrt(abs_squared(bands).mean(2, keepdims=True) + 0.1)
    return _to_baseband(map_real_imag(lambda x: (x * gain).reshape(len(x), -1), bands))


def _compute_power(baseband: Complex[Array, "b n"], size: int, hop: int) -> Array:
    return compute_spectrogram(baseband, size, hop, size)


def _to_image(power: Float[Array, "b frames bins"], frames_pooled: int = 1) -> Array:
    """A logarithm for strong signals, and a channel that is nearly linear for weak ones."""
    power = power.reshape(len(power), -1, frames_pooled, power.shape[2]).mean(2)
    return jnp.stack([jnp.log(power + _POWER_FLOOR) / 3, 4 * power / (power + 4)], axis=3)


def _pool_octaves(power: Float[Array, "b k n"]) -> Float[Array, "b k length"]:
    """Log power on a logarithmic axis. Maxima keep a spectral line from being averaged away."""
    start = 2 * _POINTS_PER_OCTAVE
    parts = [power[..., 1:start]]
    while start < power.shape[2]:
        factor = start // _POINTS_PER_OCTAVE
        octave = power[..., start : min(2 * start, power.shape[2] // factor * factor)]
        parts.append(octave.reshape(*power.shape[:2], -1, factor).max(3))
        start *= 2
    pooled = jnp.concatenate(parts, axis=2)[..., :PROFILE_LENGTH]
    pooled = jnp.log(pooled / (pooled.mean(2, keepdims=True) + _EPSILON) + 0.1 * _POWER_FLOOR) / 3
    return jnp.pad(pooled, ((0, 0), (0, 0), (0, PROFILE_LENGTH - pooled.shape[2])))


def _compute_periodogram(series: Float[Array, "*lead n"]) -> Float[Array, "*lead bins"]:
    return abs_squared(jnp.fft.rfft(series))[..., :-1]


def _compute_flux(magnitude: Float[Array, "b frames bins"]) -> Float[Array, "b frames"]:
    """The change between frames, which peaks at symbol boundaries."""
    return jnp.pad((jnp.diff(magnitude, axis=1) ** 2).sum(2), ((0, 0), (1, 0)), "edge")


def _demodulate_baseband(baseband: Complex[Array, "b n"]) -> Float[Array, "b 4 n"]:
    """The in-phase part of the phase step, then the envelope, the frequency and its change."""
    previous = map_real_imag(lambda x: jnp.roll(x, 1, axis=1), baseband)
    step = multiply_signals(baseband, jnp.conj(previous))
    # A soft limiter: steps of weak samples, which are mostly noise, stay small.
    gain = lax.rsqrt(abs_squared(step) + 0.05)
    frequency = 2 * step.imag * gain
    change = (frequency - jnp.roll(frequency, 2, axis=1)) ** 2
    return jnp.stack([step.real * gain, jnp.sqrt(abs_squared(baseband)) - 1, frequency, change], 1)


def compute_zoom_features(samples: Inexact[Array, "b n"], rate_hz: float) -> ZoomFeatures:
    """Compute all of `ZoomFeatures`.

    Args:
        samples: Windows of about unit power. The length is a multiple of `STEP_SAMPLES` for IQ,
            and of twice that for audio.
        rate_hz: Their sample rate.
    """
    spectrum = compute_channel_spectrum(samples)
    power, channel = abs_squared(spectrum), _to_baseband(spectrum)
    short, medium = _compute_power(channel, 32, 10), _compute_power(channel, 128, 40)
    images = [_to_image(short, 2), _to_image(medium, 2)]
    images.append(_to_image(_compute_power(channel, 512, 320)))

    # The transform of a power spectrum is an autocorrelation. Compressing the spectrum first
    # keeps a carrier from dominating it.
    rows = jnp.sqrt(abs_squared(channel)), jnp.log(power + 0.03), jnp.sqrt(power)
    pooled = _pool_octaves(_compute_periodogram(jnp.stack(rows, axis=1)))
    cyclic, lags = [pooled[:, :1]], [pooled[:, 1:]]
    magnitude = jnp.sqrt(short)
    lines = _compute_periodogram(magnitude.swapaxes(1, 2)).sum(1)
    cyclic += [
        _pool_octaves(jnp.stack([lines, _compute_periodogram(_compute_flux(magnitude))], axis=1)),
        _pool_octaves(_compute_periodogram(_compute_flux(jnp.sqrt(medium)))[:, None]),
    ]

    spectra, series = [_resize_bins(power, PROFILE_LENGTH)], []
    for factor, centre, hop in zip(ZOOM_FACTORS, find_zoom_centres(power), _ZOOM_HOPS, strict=True):
        band = _cut_band(spectrum, centre, spectrum.shape[1] // factor)
        baseband = _to_baseband(band)
        images.append(_to_image(_compute_power(baseband, 64, hop)))
        spectra.append(_resize_bins(abs_squared(band), PROFILE_LENGTH))
        demodulated = _demodulate_baseband(baseband)
        series.append(demodulated[:, :3].swapaxes(1, 2))
        periodograms = _compute_periodogram(demodulated[:, 1:])
        cyclic.append(_pool_octaves(periodograms))
        if factor == ZOOM_FACTORS[0]:
            # The autocorrelations of the envelope and the frequency show cycles and characters.
            lags.append(_pool_octaves(_compute_periodogram(jnp.sqrt(periodograms[:, :2]))))

    levels = jnp.stack(spectra, axis=1)
    levels = jnp.log(levels / (levels.mean(2, keepdims=True) + _EPSILON) + _POWER_FLOOR) / 3
    profiles = jnp.concatenate(cyclic, axis=1), jnp.concatenate(lags, axis=1), levels
    channel_rate_hz = rate_hz * channel.shape[1] / samples.shape[1]
    # In a much wider channel a 2400 Bd signal is too short for its sequences to show.
    has_sync = BAUD <= channel_rate_hz <= 10 * BAUD
    sync = (
        compute_sync_peaks(_whiten_channel(spectrum), channel_rate_hz) if has_sync else power[:, :0]
    )
    return ZoomFeatures(images, series, [profile.swapaxes(1, 2) for profile in profiles], sync)
