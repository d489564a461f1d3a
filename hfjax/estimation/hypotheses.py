"""Tests of audio against a definition, for signals in which the blind estimators find no baud.

Knowing the baud and the spacing, a test is several decibels more sensitive than an estimator.
"""

from collections.abc import Collection, Iterator

import numpy as np
from jaxtyping import Inexact
from numpy.lib.stride_tricks import sliding_window_view

from hfjax.core import fft
from hfjax.estimation.channel import Channel
from hfjax.estimation.definitions import CLOCK_TOLERANCE
from hfjax.estimation.primitives import (
    EPSILON,
    average_blocks,
    compute_density,
    compute_floor,
    compute_power,
    compute_quantile,
    compute_spectrogram,
    make_sine_window,
    round_to_octave,
)
from hfjax.estimation.signatures import Signature

_MIN_SYMBOL_COUNT, _MAX_BAUD, _MIN_LINE_SIGMAS = 100, 600.0, 3.0
# Bursts need not share a clock phase, so spectra are averaged over blocks of this many symbols.
_BLOCK_SYMBOLS = 256
_FRAMES_PER_SYMBOL, _MAX_GUARD_BAUD_RATIO = 3, 2.1
_FLOOR_WIDTH_HZ = 500.0
_BIN_HZ = 6.0


def lacks_symbol_clock(channel: Channel, signatures: Collection[Signature]) -> bool:
    """Return whether `channel` has the symbol clock of none of `signatures`.

    It is False if any signature cannot be tested: one with too few symbols, with a range of bauds,
    or with frequency keying, whose clock is weak in bursts and in start-stop characters.
    """
    duration_s = len(channel.samples) / channel.rate_hz
    if not all(
        signature.is_auxiliary
        or (
            signature.kind in ("psk", "multicarrier")
            and all(
                _MIN_SYMBOL_COUNT / duration_s <= low == high <= _MAX_BAUD
                for low, high in signature.bauds
            )
        )
        for signature in signatures
    ):
        return False
    clocks = {
        (baud, min(signature.spacings_hz, default=(0.0,))[0])
        for signature in signatures
        for baud, _ in signature.bauds
    }
    return bool(clocks) and not any(
        _measure_line(feature, baud * hop / channel.rate_hz) > _MIN_LINE_SIGMAS
        for baud, spacing_hz in clocks
        for feature, hop in _list_clock_features(channel, baud, spacing_hz)
    )


def _list_clock_features(
    channel: Channel, baud: float, spacing_hz: float
) -> Iterator[tuple[Inexact[np.ndarray, "channels frames"], int]]:
    """Yield functions of time that are periodic at `baud`, each with its hop in samples."""
    symbol_length = channel.rate_hz / baud
    hop = 2 * max(int(symbol_length / 2 / _FRAMES_PER_SYMBOL), 1)
    # The magnitudes of subbands dip between symbols, also where carriers are staggered.
    for symbol_count in (1, 0.5, 2):
        length = max(round(symbol_count * symbol_length / 2), 4)
        power = compute_spectrogram(channel.samples[::2], length, hop // 2).T
        levels = power.mean(1)
        yield np.sqrt(power[levels >= 0.05 * levels.max()]), hop
    if 0 < spacing_hz < _MAX_GUARD_BAUD_RATIO * baud:
        # A guard interval repeats the samples that are one over the spacing later.
        lags = np.rint(channel.rate_hz / spacing_hz * np.linspace(0.994, 1.006, 3)).astype(int)
        for lag in set(lags.tolist()):
            products = channel.samples[lag:] * channel.samples[:-lag].conj()
            yield average_blocks(products, hop)[None], hop


def _measure_line(feature: Inexact[np.ndarray, "channels frames"], frequency: float) -> float:
    """Return the height of a line near `frequency`, in deviations of the log spectrum around it."""
    frame_count = feature.shape[1]
    length = min(int(_BLOCK_SYMBOLS / frequency), frame_count)
    starts = np.linspace(0, frame_count - length, round(2 * frame_count / length) - 1).astype(int)
    blocks = sliding_window_view(feature - feature.mean(1, keepdims=True), length, 1)[:, starts]
    fft_length = fft.next_fast_len(2 * length, real=True)
    transform = fft.fft if np.iscomplexobj(feature) else fft.rfft
    power = compute_power(transform(blocks * make_sine_window(length, 1), fft_length)).sum((0, 1))
    errors = np.abs(np.arange(len(power)) / fft_length / frequency - 1)
    levels = np.log(power + EPSILON)
    levels -= compute_quantile(levels[errors < 0.25], 0.5)
    deviation = 1.48 * compute_quantile(np.abs(levels[errors < 0.25]), 0.5)
    return float(levels[errors < CLOCK_TOLERANCE].max() / (deviation + EPSILON))


def measure_outside_ratio(channel: Channel, width_hz: float) -> float:
    """Return the power of the peaks outside the strongest `width_hz`, over all the power inside.

    Coloured noise has few peaks, so it is high only for a wider signal or for several signals.
    """
    rate_hz = channel.rate_hz / 2
    length = round_to_octave(rate_hz / _BIN_HZ)
    density = compute_density(channel.samples[::2], length)
    bin_count = min(int(width_hz / rate_hz * length) + 3, length)
    first = np.convolve(density, np.ones(bin_count), "valid").argmax()
    inside = slice(first, first + bin_count)
    peaks = np.maximum(
        density - 2 * compute_floor(density, round(_FLOOR_WIDTH_HZ / rate_hz * length)), 0
    )
    return float((peaks.sum() - peaks[inside].sum()) / (density[inside].sum() + EPSILON))
