"""The gallery's figure for one mode, and its page."""

from collections.abc import Mapping
from urllib.parse import quote

import numpy as np
from jaxtyping import Complex, Float
from matplotlib.figure import Figure
from scipy import signal

from hfjax.core.types import SignalParameters
from hfjax.reporting.plots import create_figure

_WAVEFORM_S, _WAVEFORM_POINTS, _RANGE_DB = 0.04, 2000, 70
_MAX_FRAMES = 500


def _convert_to_db(power: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """Decibels below the peak."""
    return 10 * np.log10(power / power.max() + 1e-12)


def plot_mode(
    baseband: Complex[np.ndarray, " n"], rate_hz: float, parameters: SignalParameters
) -> Figure:
    """Plot the audio waveform, spectrum and spectrogram of a signal's complex `baseband`.

    The frequency axes span 1.5 times `parameters.bandwidth_hz`, around its `centre_hz`.
    """
    figure, (waveform, spectrum, spectrogram) = create_figure(1, 3, 11, 2.5)
    centre_hz, baud = float(parameters.centre_hz), float(parameters.baud)
    # From the first sample near full power, since some modes open with silence or a ramp.
    start = int(np.argmax(abs(baseband) > 0.5))
    excerpt = baseband[start : start + round(_WAVEFORM_S * rate_hz)]
    excerpt = signal.resample_poly(excerpt, _WAVEFORM_POINTS, len(excerpt))
    time_s = np.linspace(0, _WAVEFORM_S, len(excerpt), endpoint=False)
    audio = 2**0.5 * (excerpt * np.exp(2j * np.pi * centre_hz * time_s)).real
    waveform.plot(1000 * (start / rate_hz + time_s), audio, lw=0.6)
    waveform.set(xlabel="Time (ms)", ylabel="Amplitude")

    decimation = max(1, int(rate_hz / (2 * float(parameters.bandwidth_hz))))
    baseband = signal.resample_poly(baseband, 1, decimation)
    rate_hz /= decimation
    low_hz, high_hz = centre_hz - rate_hz / 2, centre_hz + rate_hz / 2
    half_span_hz = min(rate_hz / 2, 0.75 * float(parameters.bandwidth_hz))
    limits_hz = centre_hz - half_span_hz, centre_hz + half_span_hz
    options = {"detrend": False, "return_onesided": False}
    size = min(512, len(baseband))
    _, density = signal.welch(baseband, rate_hz, "blackmanharris", size, **options)
    frequency_hz = np.linspace(low_hz, high_hz, size, endpoint=False)
    spectrum.plot(frequency_hz, _convert_to_db(np.fft.fftshift(density)), lw=0.8)
    spectrum.set(xlabel="Frequency (Hz)", ylabel="Power (dB)", xlim=limits_hz, ylim=(-_RANGE_DB, 3))

    # About as many bins as frames, or a frame for each symbol where that resolves the tones.
    size = round(len(baseband) ** 0.5)
    if baud and parameters.tone_count > 1:
        size = max(8, min(size, round(1.5 * rate_hz / baud)))
    hop = min(size, max(size // 4, len(baseband) // _MAX_FRAMES))
    *_, power = signal.spectrogram(baseband, rate_hz, "hann", size, size - hop, 4 * size, **options)
    extent = 0, len(baseband) / rate_hz, low_hz, high_hz
    level_db = _convert_to_db(np.fft.fftshift(power, 0))
    spectrogram.imshow(level_db, origin="lower", aspect="auto", extent=extent, vmin=-40)
    spectrogram.set(xlabel="Time (s)", ylabel="Frequency (Hz)", ylim=limits_hz)
    return figure


def render_gallery_page(image_names: Mapping[str, str]) -> str:
    """Return Markdown that shows each mode's image, given its file name."""
    blocks = ["# Gallery", "Each mode as clean audio, from its start. Made by `hfjax gallery`."]
    for mode, name in image_names.items():
        blocks += [f"## {mode}", f"![Waveform, spectrum and spectrogram]({quote(name)})"]
    return "\n\n".join(blocks) + "\n"
