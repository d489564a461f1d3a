"""A search for the preambles, probes and scramblers of serial-tone modems.

Phase steps are correlated, so tuning error has no effect, and a mirrored spectrum conjugates them.
A periodic sequence is matched in its harmonics, coherently over a block, for each clock error.
"""

import functools
import math
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Inexact, Int

from hfjax.core import fft
from hfjax.estimation.primitives import (
    EPSILON,
    average_blocks,
    compute_floor,
    compute_power,
    compute_quantile,
)

SYNC_GAPS_S = {
    "stanag4539-110d-walsh": math.inf,
    "ale3g-bw5": math.inf,
    "ale3g-bw3": 8.0,
    "ale3g-field-bw3": 8.0,
}
"""The modes with no known symbols after their preamble, and how long they may then last."""

_RATE_HZ, _BLOCK_LENGTH, _BAND_HZ = 4800, 12288, 3000
_BLOCK_S = _BLOCK_LENGTH / _RATE_HZ
# Blocks overlap by more than the longest preamble.
_BLOCK_STEP_S = _BLOCK_S - 0.25
_MAX_CLOCK_ERROR, _MAX_SLIP_SYMBOLS = 0.009, 1.5
# Of a periodic sequence's clock errors, only those with the most power in its harmonics are tried.
_CLOCK_CANDIDATE_COUNT = 6
# In noise, a correlation's power exceeds this multiple of its mean with a probability of e^-28.
_MIN_SIGNIFICANCE = 28.0
_MIN_PROOF_SIGNIFICANCE = 45.0
# Any signal with the right period is significant, but only the right symbols give a peak this far
# above the other delays. A short probe cannot give one, and so proves nothing.
_MIN_PEAK_RATIO, _MIN_PROOF_PEAK_RATIO, _MAX_PROBE_SYMBOLS = 10.0, 25.0, 48
_WHITENING_BINS = 32


@dataclass(frozen=True, eq=False)
class SyncSequence:
    """Known symbols of `protocol`. `serial_sync.toml` describes the other fields."""

    protocol: str
    symbols: str
    baud: float = 2400
    lag: int = 4
    period: int | None = None
    phase_count: int = 8

    @functools.cached_property
    def points(self) -> Complex[np.ndarray, " symbols"]:
        """The symbols, padded to `period` or to one block. Data symbols are 0."""
        codes = np.frombuffer("".join(self.symbols.split()).encode(), np.uint8).astype(int)
        points = (codes != ord(".")) * np.exp(2j * np.pi * (codes - ord("0")) / self.phase_count)
        return np.pad(points, (0, (self.period or int(_BLOCK_S * self.baud)) - len(points)))

    @functools.cached_property
    def matched_filter(self) -> Complex[np.ndarray, " symbols"]:
        """The conjugate spectrum of the phase steps, with unit energy and 0 Hz centred."""
        steps = self.points * np.roll(self.points, self.lag).conj()
        # A steady tone has constant steps, and must not match.
        steps[steps != 0] -= steps[steps != 0].mean()
        spectrum = fft.fftshift(fft.fft(steps)).conj()
        return (spectrum / np.linalg.norm(spectrum)).astype(np.complex64)

    @functools.cached_property
    def harmonic_bins(self) -> Int[np.ndarray, "clocks symbols"]:
        """For each clock error, the bins of a block's spectrum that `matched_filter` multiplies."""
        length, block_symbols = len(self.points), _BLOCK_S * self.baud
        step = _MAX_SLIP_SYMBOLS / (block_symbols if self.period else np.count_nonzero(self.points))
        count = round(_MAX_CLOCK_ERROR / step)
        bins = (np.arange(length) - length // 2) * 2 * block_symbols / length
        return np.rint(np.outer(1 + step * np.arange(-count, count + 1), bins)).astype(np.intp)


class SyncMatch(NamedTuple):
    """A significant correlation with a sequence of `protocol`.

    Attributes:
        is_proof: Whether the symbols match, and not only their period.
        significance: The correlation's power over that of noise.
        inverted: Whether the spectrum is mirrored. None for BPSK symbols, which fit both ways.
    """

    is_proof: bool
    significance: float
    protocol: str
    inverted: bool | None


@functools.cache
def load_sequences() -> tuple[SyncSequence, ...]:
    """Return the sequences that are searched for."""
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return tuple(SyncSequence(name, **row) for name, rows in tables.items() for row in rows)


def list_sync_protocols(baud: float | None = None) -> set[str]:
    """Return the protocols that have a sequence, or only those at about `baud`."""
    return {
        sequence.protocol
        for sequence in load_sequences()
        if baud is None or abs(baud / sequence.baud - 1) < _MAX_CLOCK_ERROR
    }


def find_serial_sync(
    samples: Inexact[np.ndarray, " n"],
    rate_hz: float,
    centre_hz: float,
    protocols: Collection[str],
    max_block_count: int,
) -> list[SyncMatch]:
    """Return the matches with `load_sequences()`, best first. The search ends at a proof.

    Args:
        samples: Finite audio or baseband.
        rate_hz: Its sample rate.
        centre_hz: The middle of the 3 kHz that hold the signal.
        protocols: Those whose sequences are searched for.
        max_block_count: How many blocks of 2.56 s to read at most, from the first sample.
    """
    sequences = [sequence for sequence in load_sequences() if sequence.protocol in protocols]
    matches: list[SyncMatch] = []
    starts = range(0, max(len(samples) - round(rate_hz / 2), 1), round(_BLOCK_STEP_S * rate_hz))
    for start in starts[: max_block_count if sequences else 0]:
        matches += _search_block(_extract_block(samples[start:], rate_hz, centre_hz), sequences)
        if any(match.is_proof for match in matches):
            break
    return sorted(matches, key=lambda match: (match.is_proof, match.significance), reverse=True)


def _extract_block(
    samples: Inexact[np.ndarray, " n"], rate_hz: float, centre_hz: float
) -> Complex[np.ndarray, " block"]:
    """Return the first block of `samples` at `_RATE_HZ`, with any steady tones attenuated."""
    length = round(_BLOCK_S * rate_hz)
    block = samples[:length] / max(np.abs(samples[:length]).max(), np.finfo(np.float32).tiny)
    bins = round((centre_hz - _BAND_HZ / 2) * _BLOCK_S) + np.arange(round(_BAND_HZ * _BLOCK_S))
    spectrum = fft.fft(block.astype(np.complex64), length).take(bins, mode="wrap")
    spectrum *= 2 * np.abs(bins) < length
    density = average_blocks(compute_power(spectrum), _WHITENING_BINS) + EPSILON
    gains = np.sqrt(np.minimum(compute_quantile(density, 0.75) / density, 1))
    return fft.ifft(spectrum * gains.repeat(_WHITENING_BINS), _BLOCK_LENGTH)


def _search_block(
    block: Complex[np.ndarray, " block"], sequences: list[SyncSequence]
) -> Iterator[SyncMatch]:
    transform_steps = functools.cache(functools.partial(_transform_steps, block))
    for sequence in sequences:
        spectrum, power = transform_steps(round(sequence.lag * _RATE_HZ / sequence.baud))
        bins = sequence.harmonic_bins
        if sequence.period:
            bins = bins[np.argsort(-power[bins].sum(1))[:_CLOCK_CANDIDATE_COUNT]]
        products = np.stack([spectrum[bins], spectrum[-bins].conj()]) * sequence.matched_filter
        length = fft.next_fast_len(3 * len(sequence.points) // 2, real=True)
        correlations = compute_power(fft.ifft(products, length, norm="forward"))
        side, clock, _ = np.unravel_index(correlations.argmax(), correlations.shape)
        peak = float(correlations[side, clock].max())
        peak_ratio = peak / (float(correlations[side, clock].mean()) + EPSILON)
        is_probe = bool(np.count_nonzero(sequence.points) <= _MAX_PROBE_SYMBOLS)
        if peak < _MIN_SIGNIFICANCE or (peak_ratio < _MIN_PEAK_RATIO and not is_probe):
            continue
        is_proof = (
            peak > _MIN_PROOF_SIGNIFICANCE and peak_ratio > _MIN_PROOF_PEAK_RATIO and not is_probe
        )
        is_sideband_known = correlations[1 - side].max() < 0.7 * peak
        yield SyncMatch(
            is_proof, peak, sequence.protocol, bool(side) if is_sideband_known else None
        )


def _transform_steps(
    block: Complex[np.ndarray, " block"], lag: int
) -> tuple[Complex[np.ndarray, " bins"], Float[np.ndarray, " bins"]]:
    """Return the spectrum of the phase steps over `lag` samples, with unit noise, and its power."""
    steps = block * np.roll(block, lag).conj()
    # With unit magnitudes, a click or a burst raises no correlation.
    steps /= np.abs(steps) + EPSILON
    # With the time origin in the middle, the nearest bin has nearly the right phase.
    centred = np.roll(np.pad(steps - steps.mean(), (0, len(steps))), -len(steps) // 2)
    spectrum = fft.fft(centred)
    floor = compute_floor(compute_power(spectrum), 256) / np.log(2)
    spectrum /= np.sqrt(np.maximum(floor, len(steps), dtype=np.float32))
    return spectrum, compute_power(spectrum)
