"""The first stage: correlating sync sequences with a spectrogram, to list candidates."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float32

from hfjax.core import fft
from hfjax.wideband.slotted.modes import Sync
from hfjax.wideband.slotted.spectrum import BlockSpectrum

FRAMES_PER_SYMBOL, BINS_PER_BAUD = 3, 2
_MIN_SAMPLES_PER_SYMBOL = 16
# Each bin is divided by the sum of 2 ** this many bins around it.
_NEIGHBOURHOOD_DOUBLINGS = 4
_MIN_SCORE_SIGMAS = 5.0
# The information of the part of a sequence that the block must hold, in nats.
_MIN_INFORMATION = 13.0


class SyncCandidate(NamedTuple):
    """A peak of the correlation.

    Attributes:
        score: In standard deviations of its value for an unrelated signal.
        start_s: The first symbol's start, which may precede the block.
        base_hz: The frequency of tone 0.
    """

    score: float
    sync: Sync
    start_s: float
    base_hz: float


def find_candidates(
    spectrum: BlockSpectrum, syncs: Sequence[Sync], band_hz: tuple[float, float]
) -> list[SyncCandidate]:
    """Return the candidates of `syncs`, which share a baud, within `band_hz`, best first."""
    baud = syncs[0].baud
    low_hz, high_hz = band_hz
    rate_hz = max(high_hz - low_hz + 4 * baud, _MIN_SAMPLES_PER_SYMBOL * baud)
    band = spectrum.extract_band((low_hz + high_hz) / 2, rate_hz)
    frame_s = 1 / (baud * FRAMES_PER_SYMBOL)
    frames = band.cut_frames(np.arange(0, spectrum.duration_s - 1 / baud, frame_s), 1 / baud)
    size = fft.next_fast_len(BINS_PER_BAUD * frames.shape[1])
    levels = _normalise_spectrogram(np.abs(fft.fftshift(fft.fft(frames, size), 1)))
    bin_hz = band.rate_hz / size
    frequencies_hz = band.centre_hz + (np.arange(size) - size // 2) * bin_hz
    first_bin, stop_bin = np.searchsorted(frequencies_hz, band_hz)
    levels = levels[:, first_bin:stop_bin]
    candidates = [
        SyncCandidate(score, sync, frame * frame_s, frequencies_hz[first_bin] + base_bin * bin_hz)
        for sync in syncs
        for score, base_bin, frame in _correlate_sync(levels, sync, bin_hz)
    ]
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _normalise_spectrogram(
    amplitude: Float32[np.ndarray, "frames bins"],
) -> Float32[np.ndarray, "frames bins"]:
    """Remove fading, crashes and carriers: each bin gets mean 0 and variance 1 over time."""
    tiny = np.finfo(np.float32).tiny
    amplitude /= max(amplitude.max(), tiny)
    half_width = 1 << (_NEIGHBOURHOOD_DOUBLINGS - 1)
    power = amplitude**2
    # A running sum would lose the weak bins after a strong one to rounding.
    total = np.concatenate(
        [power[:, half_width:0:-1], power, power[:, -2 : -half_width - 1 : -1]], 1
    )
    for doubling in range(_NEIGHBOURHOOD_DOUBLINGS):
        total = total[:, 1 << doubling :] + total[:, : -(1 << doubling)]
    levels = amplitude / np.sqrt(total + tiny)
    levels -= levels.mean(0)
    return levels / np.sqrt(np.mean(levels**2, 0) + tiny)


def _correlate_sync(
    levels: Float32[np.ndarray, "frames bins"], sync: Sync, bin_hz: float
) -> Iterator[tuple[float, int, int]]:
    """Yield the score, the bin of tone 0 and the first frame of each peak."""
    offsets = np.rint(sync.letters_hz / bin_hz).astype(int)
    first_base = -int(offsets.min())
    base_count = levels.shape[1] - int(np.ptp(offsets))
    frame_count = len(levels)
    if base_count <= 0:
        return
    delays = sync.symbol_indices * FRAMES_PER_SYMBOL
    starts = np.arange(-delays[-1], frame_count)
    firsts, stops = np.searchsorted(delays, [-starts, frame_count - starts])
    letter_count = max(len(offsets), 2)
    is_usable = (stops - firsts) * np.log(letter_count) >= _MIN_INFORMATION
    if not is_usable.any():
        return
    first_index, stop_index = is_usable.argmax(), len(starts) - is_usable[::-1].argmax()
    starts, firsts, stops, is_usable = (
        values[first_index:stop_index] for values in (starts, firsts, stops, is_usable)
    )

    planes: list[Any] = [
        sum(levels[:, first_base + offset :][:, :base_count] for offset in letter)
        for letter in offsets
    ]
    weights = np.ones(len(delays))
    if letter_count == 2:
        # Two letters are the two signs of one plane.
        fraction = float(sync.letter_indices.mean())
        contrast = planes[0] - sum(planes[1:])
        planes = [contrast * np.float32(fraction), contrast * np.float32(fraction - 1)]
        weights = (sync.letter_indices - fraction) ** 2 * offsets.size
    scores = np.zeros((len(starts), base_count), np.float32)
    for delay, letter in zip(
        (delays + starts[0]).tolist(), sync.letter_indices.tolist(), strict=True
    ):
        first, stop = max(-delay, 0), min(frame_count - delay, len(starts))
        if first < stop:
            scores[first:stop] += planes[letter][first + delay : stop + delay]
    cumulative = np.append(0, np.cumsum(weights))
    variances = np.where(is_usable, cumulative[stops] - cumulative[firsts], np.inf)
    scores /= np.sqrt(variances, dtype=np.float32)[:, None]

    for index in np.flatnonzero(scores > _MIN_SCORE_SIGMAS).tolist():
        row, column = divmod(index, base_count)
        score = scores[row, column]
        if score == scores[max(row - 2, 0) : row + 3, max(column - 1, 0) : column + 2].max():
            yield float(score), first_base + column, int(starts[row])
