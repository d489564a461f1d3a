"""MFSK: one tone at a time, from a regular grid."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float
from numpy.lib.stride_tricks import sliding_window_view

from hfjax.core import fft
from hfjax.estimation.channel import Channel
from hfjax.estimation.clock import Clock
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.primitives import (
    EPSILON,
    compute_phase_coherence,
    compute_power,
    compute_quantile,
    compute_spectrogram,
    find_peaks,
    find_spectral_lines,
    fit_parabola,
    interpolate_peak,
    make_sine_window,
    mix_down,
    round_to_octave,
)

_MIN_LINE_RATIO, _MIN_SIGNIFICANCE, _MIN_COHERENCE = 8.0, 5.0, 0.45
_MIN_CHANGE_COUNT, _MIN_DOMINANCE, _CLEAR_LINE_RATIO = 6, 1.45, 100.0
# The power, relative to a symbol's tone, that sidelobes and echoes put into another.
_MAX_LEAKAGE = 0.13
# The widest spacing, in bauds. Wider steps are not timed well enough to show a grid.
_MAX_SPACING_BAUDS = 48
_SHORT_SAMPLE_COUNT, _LONG_SAMPLE_COUNT = 600, 16000
# Wide MFSK has many tones, and so varies more than noise. Other wide signals skip the search.
_MIN_CONTRAST = 1.15
# Four orthogonal tones need more samples than this in a symbol.
_MIN_SYMBOL_LENGTH = 3.5
# The outer tones have probably been sent once there are this many symbols for each tone.
_SYMBOLS_PER_TONE = 3.5


class _Symbols(NamedTuple):
    """Consecutive symbols of `length` samples, of which the first starts at sample `start`.

    `amplitudes` are those of each symbol's strongest tone and of the next.
    """

    start: float
    length: float
    frequencies: Float[np.ndarray, " symbols"]
    is_present: Bool[np.ndarray, " symbols"]
    amplitudes: Float[np.ndarray, "2 symbols"]

    @property
    def is_change(self) -> Bool[np.ndarray, " boundaries"]:
        """Whether the tone changes at each boundary between two symbols that are present."""
        is_different = np.abs(np.diff(self.frequencies)) * self.length > 0.4
        return is_different & self.is_present[1:] & self.is_present[:-1]


def measure_mfsk(channel: Channel, clock: Clock | None = None) -> Measurements | None:
    """Return the measurements of `channel` if it steps between the tones of a grid on a clock.

    `clock` suggests a symbol length, which is tried before a search.
    """
    samples, rate_hz = channel.samples[::2], channel.rate_hz / 2
    # A receiver's filter can remove the noise beside the signal, so the gaps inside it count.
    noise_power = channel.estimate_noise_power(0.45)
    fit = None
    if clock and clock.coherence > 0.4 and clock.symbol_length > 5:
        fit = _fit_symbols(samples, max(round(0.5 * clock.symbol_length), 4), noise_power)
    if fit is None and (length := _select_window_length(samples)):
        # With few symbols the selection is less sure, and other lengths cost little.
        for factor in (1, 2, 0.5) if len(samples) < _SHORT_SAMPLE_COUNT else (1,):
            if fit is None and 4 <= factor * length < len(samples) / 4:
                fit = _fit_symbols(samples, int(factor * length), noise_power)
    if fit is None:
        return None
    symbols, spacing = fit
    if symbols.length < _MIN_SYMBOL_LENGTH or spacing * rate_hz > channel.bandwidth_hz:
        return None
    symbols = _read_symbols(samples, *_refine_timing(samples, symbols))
    spacing, tone_count, centre = _fit_tones(symbols, spacing)
    is_binary = tone_count == 2
    return Measurements(
        modulation="fsk" if is_binary else "mfsk",
        # With two tones and no regular edges, the line may be a harmonic of the character rate.
        baud=None if is_binary else rate_hz / symbols.length,
        shift_hz=spacing * rate_hz if is_binary else None,
        tone_count=tone_count,
        tone_spacing_hz=None if is_binary else spacing * rate_hz,
        centre_hz=None if centre is None else centre * rate_hz,
        envelope_ripple=channel.measure_ripple(0.5 / symbols.length),
    )


def _fit_symbols(
    samples: Complex[np.ndarray, " n"], length: int, noise_power: float
) -> tuple[_Symbols, float] | None:
    """Return the symbols, of about `length` samples, that best fit a grid, and its spacing."""
    flux, first_centre, hop = _compute_flux(samples, length)
    lines = find_spectral_lines(flux, 0.3 * hop / length, 0.48, _MIN_LINE_RATIO)[:3]
    best, best_score = None, 0.0
    for line in lines:
        if line.ratio < 0.3 * lines[0].ratio:
            continue
        phase = np.angle(mix_down(flux - flux.mean(), line.frequency).sum()) / (2 * np.pi)
        symbol_length = hop / line.frequency
        symbols = _read_symbols(samples, first_centre - phase * symbol_length, symbol_length)
        symbols = _merge_repeated_symbols(samples, symbols)
        if not (_has_single_tones(symbols, noise_power) and (grid := _find_grid(symbols))):
            continue
        spacing, coherence = grid
        # Symbols of a wrong length also lie on the grid, but less exactly.
        if line.ratio < 2.5 * _MIN_LINE_RATIO and coherence < 0.85:
            continue
        significance = coherence * (2 * np.count_nonzero(symbols.is_change)) ** 0.5
        # A clear clock makes up for having few symbols.
        is_clear = line is lines[0] and line.ratio > _CLEAR_LINE_RATIO and coherence > 0.75
        if significance > max(best_score, _MIN_SIGNIFICANCE * (0.6 if is_clear else 1)):
            best, best_score = (symbols, spacing), significance
    return best


def _select_window_length(samples: Complex[np.ndarray, " n"]) -> int | None:
    """Return the window, about a symbol long, in which the spectrum varies most between frames."""
    scores, contrast = {}, 0.0
    length = 8
    while length <= min(len(samples) / 6, 2048):
        # Only adjacent frames are compared, since a change of mode or a pause is not a symbol.
        starts = np.linspace(
            0, len(samples) - 2 * length, min(max(4096 // length, 12), len(samples) // length)
        ).astype(int)
        frames = sliding_window_view(samples, length)[np.stack([starts, starts + length])]
        power = compute_power(fft.fft(frames * make_sine_window(length), overwrite_x=True))
        totals = power.sum(2, keepdims=True)
        first, second = power / (totals + 0.1 * totals.mean() + EPSILON)
        variation = float(np.square(second - first).mean(0).sum())
        scores[length] = length * variation
        # It is 1 for Gaussian signals of any spectrum.
        contrast = max(
            contrast, 2 * variation / float(np.square((first + second).mean(0)).sum() + EPSILON)
        )
        length *= 2
    if len(samples) > _LONG_SAMPLE_COUNT and contrast < _MIN_CONTRAST:
        return None
    # The score is nearly flat from two symbols to several.
    lengths = [length for length, score in scores.items() if score >= 0.75 * max(scores.values())]
    return max(lengths[0] // 2, 6) if lengths else None


def _compute_flux(
    samples: Complex[np.ndarray, " n"], length: int
) -> tuple[Float[np.ndarray, " frames"], float, int]:
    """Return how much the spectrum changes across each time, the first time, and the hop."""
    hop = max(length // 6, 1)
    lag = max(round(0.5 * length / hop), 1)
    power = compute_spectrogram(samples, length, hop)
    norms = np.sqrt(np.einsum("ij,ij->i", power, power))
    similarity = np.einsum("ij,ij->i", power[lag:], power[:-lag])
    scale = norms[lag:] * norms[:-lag]
    flux = (scale - similarity) / (scale + 0.1 * scale.mean() + EPSILON)
    return flux, (length - 1 + lag * hop) / 2, hop


def _read_symbols(samples: Complex[np.ndarray, " n"], boundary: float, length: float) -> _Symbols:
    """Return the strongest frequency in each symbol, given the time of any one `boundary`."""
    start, frame_length = boundary % length, max(round(length), 2)
    firsts = np.arange(start + (length - frame_length + 1) / 2, len(samples) - frame_length, length)
    window = make_sine_window(frame_length, 0.5)
    frames = sliding_window_view(samples, frame_length)[np.rint(firsts).astype(int).clip(0)]
    fft_length = round_to_octave(3 * frame_length)
    magnitudes = np.abs(fft.fft(frames * window, fft_length))
    rows, bins = np.arange(len(frames)), magnitudes.argmax(1)
    left, peaks, right = (magnitudes[rows, (bins + step) % fft_length] for step in (-1, 0, 1))
    frequencies = ((bins + fit_parabola(left, peaks, right)) / fft_length + 0.5) % 1 - 0.5
    half_width = min(round(1.3 * fft_length / frame_length), fft_length // 3)
    magnitudes[
        rows[:, None], (bins[:, None] + np.arange(-half_width, half_width + 1)) % fft_length
    ] = 0
    amplitudes = np.stack([peaks, magnitudes.max(1)]) / window.sum()
    return _Symbols(
        start, length, frequencies, peaks > 0.25 * compute_quantile(peaks, 0.9), amplitudes
    )


def _merge_repeated_symbols(samples: Complex[np.ndarray, " n"], symbols: _Symbols) -> _Symbols:
    """Return longer symbols if `symbols` were read at a harmonic of the baud."""
    changes = np.flatnonzero(symbols.is_change) + 1
    for factor in (4, 3, 2):
        counts = np.bincount(changes % factor, minlength=1)
        if len(changes) >= _MIN_CHANGE_COUNT and counts.max() > 0.8 * len(changes):
            boundary = symbols.start + int(counts.argmax()) * symbols.length
            return _read_symbols(samples, boundary, factor * symbols.length)
    return symbols


def _has_single_tones(symbols: _Symbols, noise_power: float) -> bool:
    """Return whether noise and leakage explain the second tone in a typical symbol."""
    if not symbols.is_present.any():
        return False
    first, second = (amplitudes[symbols.is_present] ** 2 for amplitudes in symbols.amplitudes)
    # The median of the highest of a symbol's noise bins.
    noise_peak = noise_power * (np.log(symbols.length) + 0.4) / symbols.length
    return (
        compute_quantile(first / (second + EPSILON), 0.5) > _MIN_DOMINANCE**2
        and compute_quantile((second - 1.5 * noise_peak) / first, 0.5) < _MAX_LEAKAGE
    )


def _find_grid(symbols: _Symbols) -> tuple[float, float] | None:
    """Return the spacing of which every step between tones is a multiple, and its coherence."""
    steps = np.abs(np.diff(symbols.frequencies))[symbols.is_change]
    if len(steps) < max(_MIN_CHANGE_COUNT, 0.15 * np.count_nonzero(symbols.is_present)):
        return None
    coherence, increment = compute_phase_coherence(steps, 0.04 / symbols.length, 1.0)
    first = int(
        max(0.75 / compute_quantile(steps, 0.3), symbols.length / _MAX_SPACING_BAUDS) / increment
    )
    scores = coherence[: int(1.3 * symbols.length / increment)]
    peaks = find_peaks(scores, _MIN_COHERENCE)
    if not len(peaks := peaks[peaks >= first]):
        return None
    # Every fraction of the spacing fits too.
    index = int(peaks[np.argmax(scores[peaks] > 0.9 * scores[peaks].max())])
    return 1 / (increment * interpolate_peak(coherence, index)), float(scores[index])


def _refine_timing(samples: Complex[np.ndarray, " n"], symbols: _Symbols) -> tuple[float, float]:
    """Return a boundary's time and the symbol length, from a line through the tone changes.

    A change is where a window holds equal amplitudes of the tones before and after it.
    """
    half, delay = max(round(symbols.length / 2), 2), max(round(symbols.length / 8), 1)
    indices = np.flatnonzero(symbols.is_change)
    centres = np.rint(symbols.start + (indices + 1) * symbols.length).astype(int)
    is_inside = (centres >= half + delay) & (centres < len(samples) - half - delay)
    # A few hundred changes are enough.
    selection = np.flatnonzero(is_inside)[:: len(indices) // 300 + 1]
    indices, centres = indices[selection], centres[selection]
    offsets = np.arange(-half - delay, half + delay + 1)
    frames = samples[centres[:, None] + offsets]
    window = make_sine_window(2 * half + 1, 1)
    windows = np.stack([np.pad(window, (0, 2 * delay)), np.pad(window, (2 * delay, 0))], 1)
    before, after = (
        np.abs((frames * np.exp(-2j * np.pi * np.outer(tones, offsets))) @ windows)
        for tones in (symbols.frequencies[indices], symbols.frequencies[indices + 1])
    )
    early, late = ((after - before) / (after + before + EPSILON)).T
    times = centres - delay * (early + late) / np.maximum(late - early, EPSILON)
    errors = times - symbols.start - (indices + 1) * symbols.length
    is_valid = np.abs(errors) < 0.3 * symbols.length
    if np.count_nonzero(is_valid) < _MIN_CHANGE_COUNT:
        return symbols.start, symbols.length
    weights = (late - early)[is_valid]
    slope, intercept = np.polyfit(indices[is_valid] + 1, errors[is_valid], 1, w=weights)
    return symbols.start + float(intercept), symbols.length + float(slope)


def _fit_tones(symbols: _Symbols, spacing: float) -> tuple[float, int | None, float | None]:
    """Return the refined `spacing`, and the tone count and centre if the outer tones are known."""
    steps = np.diff(symbols.frequencies)[symbols.is_change]
    multiples = np.rint(steps / spacing)
    is_valid = np.abs(steps / spacing - multiples) < 0.25
    if (multiples := multiples * is_valid).any():
        spacing = float(steps @ multiples / (multiples @ multiples))
    dominance = symbols.amplitudes[0] / (symbols.amplitudes[1] + EPSILON)
    min_dominance = min(compute_quantile(dominance[symbols.is_present], 0.5), _MIN_DOMINANCE)
    frequencies = symbols.frequencies[symbols.is_present & (dominance >= min_dominance)]
    phasor = np.exp(2j * np.pi * frequencies / spacing).mean()
    if abs(phasor) < 0.6:
        return spacing, None, None
    positions = frequencies / spacing - np.angle(phasor) / (2 * np.pi)
    indices = np.rint(positions).astype(int)
    is_on_grid = np.abs(positions - indices) < 0.3
    indices, frequencies = indices[is_on_grid], frequencies[is_on_grid]
    counts = np.bincount(indices - indices.min())
    typical_count = compute_quantile(counts[counts > 0], 0.6)
    used = np.flatnonzero(counts > 0.15 * typical_count) + indices.min()
    tone_count = int(used[-1] - used[0] + 1)
    if tone_count < 2 or len(steps) < 0.7 * _SYMBOLS_PER_TONE * tone_count:
        return spacing, None, None
    centre = np.mean(frequencies - (indices - (used[0] + used[-1]) / 2) * spacing)
    return spacing, tone_count, float(centre)
