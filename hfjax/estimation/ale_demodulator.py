"""From the samples of 2G ALE to its 24-bit words."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from hfjax.core.ale_format import (
    ADDRESS_CHARACTERS,
    BAUD,
    SYMBOLS_PER_WORD,
    TONE_SPACING_HZ,
    TONES_HZ,
    WORD_S,
    WordType,
)
from hfjax.dsp.golay import decode_gray_tribit, encode_golay
from hfjax.estimation.channel import Channel
from hfjax.estimation.primitives import (
    EPSILON,
    compute_density,
    compute_moving_average,
    compute_power,
    compute_quantile,
    find_peaks,
    interpolate_peak,
    mix_down,
)

MAX_OFFSET_HZ = 400.0
_OFFSETS_HZ = TONES_HZ - TONES_HZ.mean()
_PHASE_COUNT = 4
_SYMBOL_OFFSETS = _PHASE_COUNT * np.arange(SYMBOLS_PER_WORD)
_TONE_BY_TRIBIT = decode_gray_tribit(np.arange(8))
_CHECK_MASK = 0xFFF
# The mean fraction of each symbol's energy that is in a word's tone. For noise it is 1/8, with a
# standard deviation of 0.016, and the best of the 2 ** 24 words reaches about 0.25.
_NOISE_SCORE, _MIN_SCORE, _MIN_SUCCESSOR_SCORE = 1 / 8, 0.28, 0.235


class Word(NamedTuple):
    """A decoded word: its start from the first sample, its 24 bits, and a score of up to 1."""

    start_s: float
    value: int
    score: float

    @property
    def word_type(self) -> WordType:
        """The type in its first 3 bits."""
        return WordType(self.value >> 21)

    @property
    def text(self) -> str:
        """Its three characters."""
        return "".join(chr(self.value >> shift & 0x7F) for shift in (14, 7, 0))


class Demodulation(NamedTuple):
    """The words of an excerpt in order of time, and the tuning that they were read with."""

    words: list[Word]
    centre_hz: float
    inverted: bool

    @property
    def total_score(self) -> float:
        """The sum of the words' scores."""
        return sum(word.score for word in self.words)


def demodulate_words(channel: Channel) -> Demodulation | None:
    """Return the words in `channel`, in the better sideband, or None if it has none."""
    samples, rate_hz = channel.samples[::2], channel.rate_hz / 2
    if len(samples) < 1.1 * WORD_S * rate_hz:
        return None
    results = []
    for offset_hz in _find_offsets(samples, rate_hz):
        fractions = _compute_tone_fractions(mix_down(samples, offset_hz / rate_hz), rate_hz)
        # Mirroring corrupts only one of each bit's three copies, so both sidebands decode.
        for inverted in (False, True):
            words = _find_words(fractions[::-1] if inverted else fractions)
            results.append(Demodulation(words, channel.centre_hz + offset_hz, inverted))
    best = max(results, key=lambda result: result.total_score, default=None)
    return best if best and best.words else None


def _find_offsets(samples: Complex[np.ndarray, " n"], rate_hz: float) -> list[float]:
    """Return the likeliest centres of the tones. A comb also fits one tone higher or lower."""
    length = 256
    density, bin_hz = compute_density(samples, length), rate_hz / length
    density = compute_moving_average(
        np.sqrt(np.minimum(density, compute_quantile(density, 0.93))), 3
    )
    step_hz = 5.0
    centres_hz = np.arange(-MAX_OFFSET_HZ, MAX_OFFSET_HZ + step_hz, step_hz)
    tones, gaps = (
        np.interp(
            (centres_hz[:, None] + offsets_hz) / bin_hz, np.arange(length) - length // 2, density
        ).mean(1)
        for offsets_hz in (_OFFSETS_HZ, _OFFSETS_HZ[1:] - TONE_SPACING_HZ / 2)
    )
    scores = tones - gaps
    peaks = find_peaks(scores, max(0.8 * scores.max(), 0))
    peaks = peaks[np.argsort(-scores[peaks])[:2]]
    return [interpolate_peak(scores, int(peak)) * step_hz - MAX_OFFSET_HZ for peak in peaks]


def _compute_tone_fractions(
    samples: Complex[np.ndarray, " n"], rate_hz: float
) -> Float[np.ndarray, "8 times"]:
    """Return each tone's fraction of the energy in a symbol, `_PHASE_COUNT` times a symbol."""
    length = round(rate_hz / BAUD)
    starts = np.rint(np.arange(0, len(samples) - length, rate_hz / BAUD / _PHASE_COUNT))
    filters = np.exp(-2j * np.pi * np.outer(_OFFSETS_HZ / rate_hz, np.arange(length)))
    frames = sliding_window_view(samples, length)[starts.astype(int)]
    energies = compute_power(filters.astype(np.complex64) @ frames.T)
    # A steady interferer would win every symbol, so each tone is scaled by its own noise level.
    floors = np.array([compute_quantile(row, 0.4) for row in energies], np.float32) + EPSILON
    energies /= np.maximum(floors / np.median(floors), 1)[:, None]
    return energies / (energies.sum(0) + EPSILON)


@functools.cache
def _build_golay_tables() -> tuple[Int[np.ndarray, " 4096"], Int[np.ndarray, " 4096"]]:
    """Return the codeword of each 12 bits, and the lightest error of each syndrome.

    Syndromes of four errors get one of their six patterns, which the word's score then tests.
    """
    codewords = encode_golay(np.arange(4096))
    singles = np.append(1 << np.arange(24), 0)
    triples = np.array(
        [a ^ b ^ c for a, b, c in itertools.combinations_with_replacement(singles.tolist(), 3)]
    )
    errors = np.zeros(4096, int)
    for patterns in (triples ^ 1, triples):
        errors[(codewords[patterns >> 12] ^ patterns) & _CHECK_MASK] = patterns
    return codewords, errors


def _vote_bits(fractions: Float[np.ndarray, "8 symbols"]) -> Float[np.ndarray, "words 49"]:
    """Return the sum of each bit's three soft copies, for a word that starts at each symbol."""
    by_tribit = fractions[_TONE_BY_TRIBIT].reshape(2, 2, 2, -1)
    levels = [by_tribit.max(others) for others in ((1, 2), (0, 2), (0, 1))]
    bits = np.stack([level[1] - level[0] for level in levels], 1).ravel()
    count = SYMBOLS_PER_WORD
    votes = bits[: -2 * count] + bits[count:-count] + bits[2 * count :]
    return sliding_window_view(votes, count)[::3]


def _decode_votes(votes: Float[np.ndarray, "words 49"]) -> Int[np.ndarray, " words"]:
    codewords, errors = _build_golay_tables()
    weights = (1 << np.arange(23, -1, -1)).astype(np.float32)
    halves = []
    for first, inversion in ((0, 0), (1, _CHECK_MASK)):
        received = ((votes[:, first:48:2] > 0).astype(np.float32) @ weights).astype(int) ^ inversion
        halves.append(
            (received ^ errors[(codewords[received >> 12] ^ received) & _CHECK_MASK]) >> 12
        )
    return (halves[0] << 12) | halves[1]


def _decode_votes_softly(votes: Float[np.ndarray, "words 49"]) -> Int[np.ndarray, " words"]:
    """Return the words whose codewords correlate best with `votes`, out of all 4096 each."""
    signs = _build_codeword_signs()
    inversion = np.repeat(np.array([1, -1], np.float32), 12)
    upper, lower = (
        (half @ signs).argmax(1) for half in (votes[:, 0:48:2], votes[:, 1:48:2] * inversion)
    )
    return (upper << 12) | lower


@functools.cache
def _build_codeword_signs() -> Float[np.ndarray, "24 4096"]:
    return (2 * _unpack_codewords(_build_golay_tables()[0]).T - 1).astype(np.float32)


def _unpack_codewords(codewords: Int[np.ndarray, " n"]) -> Int[np.ndarray, "n 24"]:
    return (codewords[:, None] >> np.arange(23, -1, -1)) & 1


def _encode_tones(values: Int[np.ndarray, " n"]) -> Int[np.ndarray, "n 49"]:
    """Return the tones of the words with `values`."""
    codewords, _ = _build_golay_tables()
    bits = np.zeros((len(values), SYMBOLS_PER_WORD), np.int8)
    bits[:, 0:48:2] = _unpack_codewords(codewords[values >> 12])
    bits[:, 1:48:2] = _unpack_codewords(codewords[values & _CHECK_MASK] ^ _CHECK_MASK)
    stream = np.tile(bits, 3)
    return _TONE_BY_TRIBIT[4 * stream[:, ::3] + 2 * stream[:, 1::3] + stream[:, 2::3]]


def _verify_words(
    fractions: Float[np.ndarray, "8 times"],
    starts: Int[np.ndarray, " n"],
    values: Int[np.ndarray, " n"],
    min_score: float,
) -> list[Word]:
    """Return those of the words with `values` at `starts` that the tones bear out."""
    observed = fractions[:, starts[:, None] + _SYMBOL_OFFSETS]
    tones = _encode_tones(values)[None]
    scores = np.take_along_axis(observed, tones, 0)[0].mean(1)
    # A steady tone fits some words by chance, and fits them as well at any other time.
    chance_scores = np.take_along_axis(observed.mean(2, keepdims=True), tones, 0)[0].mean(1)
    is_valid = scores - chance_scores > min_score - _NOISE_SCORE
    # A word explains nearly all that the strongest tones do, unless noise made those.
    best_scores = observed.max(0).mean(1)
    is_valid &= scores > 0.78 * min_score / _MIN_SCORE * best_scores
    is_valid &= best_scores - scores < 0.05 + 0.3 * (1 - best_scores)
    times_s = starts / (BAUD * _PHASE_COUNT)
    return list(map(Word, *(column[is_valid].tolist() for column in (times_s, values, scores))))


def _find_words(fractions: Float[np.ndarray, "8 times"]) -> list[Word]:
    """Return the words that fit the tones best, with no two overlapping."""
    fractions = fractions[:, : fractions.shape[1] // _PHASE_COUNT * _PHASE_COUNT]
    phases = [_vote_bits(fractions[:, phase::_PHASE_COUNT]) for phase in range(_PHASE_COUNT)]
    votes = np.stack(phases, 1).reshape(-1, SYMBOLS_PER_WORD)
    # The copies agree best at the right symbol timing.
    agreement = np.abs(votes).mean(1) / 3
    starts = find_peaks(np.pad(agreement, 1), 0.45 * _MIN_SCORE) - 1
    tones = _encode_tones(_decode_votes(votes[starts]))
    scores = fractions[tones, starts[:, None] + _SYMBOL_OFFSETS].mean(1)

    word_length = SYMBOLS_PER_WORD * _PHASE_COUNT
    # Words follow each other without a gap. A rotation of a repeated word is often near another
    # codeword, but does not fit as well as the word and its neighbours together.
    dense = np.zeros(len(votes) + 2 * word_length + 4)
    dense[starts + word_length + 2] = np.maximum(scores - _NOISE_SCORE, 0)
    # A sound card's clock error moves a neighbour by up to two steps.
    dense = np.max([dense[shift : len(dense) - 4 + shift] for shift in range(5)], 0)
    ranks = scores + 0.5 * (dense[starts] + dense[starts + 2 * word_length])
    is_free, selected = np.ones(len(votes), bool), []
    candidates = np.flatnonzero(ranks > _MIN_SCORE)
    for start in starts[candidates[np.argsort(-ranks[candidates])]].tolist():
        if is_free[start]:
            is_free[max(start - word_length + 4, 0) : start + word_length - 3] = False
            selected.append(start)
    starts = np.sort(np.array(selected, int))
    words = _verify_words(fractions, starts, _decode_votes_softly(votes[starts]), _MIN_SCORE)

    # An address that lost its next word would be wrong. That word's time is known, and few values
    # are addresses, so a lower score suffices.
    starts = np.array([round(word.start_s * BAUD * _PHASE_COUNT) for word in words], int)
    is_before_gap = np.diff(starts, append=len(votes) + word_length - 4) > 2 * word_length - 4
    starts = starts[is_before_gap] + word_length
    values = _decode_votes_softly(votes[starts])
    successors = _verify_words(fractions, starts, values, _MIN_SUCCESSOR_SCORE)
    return sorted(words + [word for word in successors if set(word.text) <= ADDRESS_CHARACTERS])
