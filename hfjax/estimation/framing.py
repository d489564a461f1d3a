"""Character framing of binary FSK, which also shows its polarity."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from hfjax.estimation.clock import Clock, Edges

_DATA_BIT_COUNTS = (5, 7, 8)
_MIN_CHARACTER_COUNT, _MAX_ERROR_FRACTION, _MIN_SIGNIFICANCE = 12, 0.15, 4.8
_CONSTANT_RATIO_BITS, _BLOCK_CHARACTERS, _MAX_RUN_BITS = 7, 3, 4


class StartStopFraming(NamedTuple):
    """The mark's polarity if only one fits, and which edges begin a start bit."""

    is_mark_high: bool | None
    is_start: Bool[np.ndarray, " edges"]


class _Reading(NamedTuple):
    """A UART's start edges, and each character's data and stop bits, True for the mark."""

    starts: Int[np.ndarray, " characters"]
    bits: Bool[np.ndarray, "characters bits"]

    @property
    def error_count(self) -> int:
        """The number of stop bits that are not the mark."""
        return int(np.count_nonzero(~self.bits[:, -1]))


def find_start_stop_framing(edges: Edges, clock: Clock) -> StartStopFraming | None:
    """Return the framing under which a UART reads `edges` with few errors, if there is one."""
    for bit_count in _DATA_BIT_COUNTS:
        readings = {}
        for is_mark_high in (False, True):
            reading = _read_characters(edges, clock, bit_count, is_mark_high)
            has_half_bits = bit_count == 5 and _has_half_bits(edges, clock, is_mark_high)
            if reading.error_count < _MAX_ERROR_FRACTION * len(reading.starts) and (
                has_half_bits or _is_framed_text(reading)
            ):
                readings[is_mark_high] = has_half_bits, -reading.error_count, reading.starts
        if readings:
            is_mark_high = max(readings, key=lambda polarity: readings[polarity][:2])
            has_half_bits, _, starts = readings[is_mark_high]
            # ASCII's top bit is 0, so mirrored characters frame on it.
            is_decided = has_half_bits or len(readings) == 1
            is_start = np.zeros(len(edges.times), bool)
            is_start[starts] = True
            return StartStopFraming(is_mark_high if is_decided else None, is_start)
    return None


def _is_framed_text(reading: _Reading) -> bool:
    """Return whether the stop bits are valid by more than chance or a repeated idle pattern."""
    count = len(reading.starts)
    characters = reading.bits @ (1 << np.arange(reading.bits.shape[1]))
    if np.sort(np.bincount(characters))[-4:].sum() > 0.6 * count:
        return False
    space_fraction = min(1 - reading.bits[:, :-1].mean(), 0.5)
    deviation = (count * space_fraction * (1 - space_fraction)) ** 0.5
    return bool(count * space_fraction - reading.error_count > _MIN_SIGNIFICANCE * deviation)


def _has_half_bits(edges: Edges, clock: Clock, is_high: bool) -> bool:
    """Return whether runs that end on a half bit are common at one level, and only there."""
    lengths = np.diff(edges.times) / clock.symbol_length
    is_half = (np.abs(lengths % 1 - 0.5) < 0.2) & (lengths > 1) & edges.is_joined
    count = np.count_nonzero(is_half & (edges.is_rising[:-1] == is_high))
    return bool(count >= _MIN_CHARACTER_COUNT and count > 0.85 * np.count_nonzero(is_half))


def _read_characters(edges: Edges, clock: Clock, bit_count: int, is_mark_high: bool) -> _Reading:
    candidates = np.flatnonzero(edges.is_rising != is_mark_high)
    centres = edges.times[candidates, None] + (np.arange(bit_count + 1) + 1.5) * clock.symbol_length
    previous_edges = np.searchsorted(edges.times, centres) - 1
    bits = edges.is_rising[previous_edges] == is_mark_high
    successors = np.searchsorted(candidates, previous_edges[:, -1], side="right").tolist()
    chain, index = [], 0
    while index < len(candidates):
        chain.append(index)
        index = successors[index]
    is_complete = edges.bursts[candidates] == edges.bursts[previous_edges[:, -1]]
    chain = [index for index in chain if is_complete[index]]
    return _Reading(candidates[chain], bits[chain])


def is_constant_ratio_inverted(edges: Edges, clock: Clock) -> bool | None:
    """Return whether SITOR's characters have 3 high bits instead of 4, or None if neither holds."""
    counts = np.rint(np.diff(edges.times) / clock.symbol_length).astype(int)
    # A burst's outer runs have no edge, so a gap becomes the longest run, an invalid bit, and
    # the longest run again.
    is_gap = ~edges.is_joined
    counts[is_gap] = 2 * _MAX_RUN_BITS + 1
    bits = edges.is_rising[:-1].astype(int).repeat(counts)
    bits[np.cumsum(counts)[is_gap] - _MAX_RUN_BITS - 1] = -_CONSTANT_RATIO_BITS
    block_length, bit_count = _CONSTANT_RATIO_BITS * _BLOCK_CHARACTERS, counts[~is_gap].sum()
    if bit_count < 6 * block_length:
        return None
    weights = np.convolve(bits, np.ones(_CONSTANT_RATIO_BITS, int), "valid")
    blocks = np.stack([weights[:-14], weights[7:-7], weights[14:]])
    inverted_fraction, upright_fraction = (
        np.count_nonzero(np.convolve((blocks == weight).all(0), np.ones(block_length))) / bit_count
        for weight in (3, 4)
    )
    if abs(upright_fraction - inverted_fraction) < 0.6:
        return None
    return bool(inverted_fraction > upright_fraction)
