"""The station addresses in a stream of 2G ALE.

TO and THRU words give "to", and TIS, TWAS and FROM give "from".
"""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Complex

from hfjax.core.ale_format import (
    ADDRESS_CHARACTERS,
    BAUD,
    MAX_ADDRESS_LENGTH,
    TONE_SPACING_HZ,
    TONES_HZ,
    WORD_S,
    WordType,
)
from hfjax.estimation.ale_demodulator import Word, demodulate_words
from hfjax.estimation.channel import extract_channel

_ROLES = {
    WordType.TO: "to",
    WordType.THRU: "to",
    WordType.TIS: "from",
    WordType.TWAS: "from",
    WordType.FROM: "from",
}
MAX_ADDRESS_COUNT = 64
# The channel's passband is wider, and so also holds mistuned tones.
_BANDWIDTH_HZ = (len(TONES_HZ) + 1) * TONE_SPACING_HZ
# Consecutive pieces overlap by the longest address and one more word, so that one holds it whole.
_PIECE_S, _OVERLAP_S = 13.0, (MAX_ADDRESS_LENGTH // 3 + 1.2) * WORD_S
# After a word with this score, another of the same strength would have been decoded.
_MIN_LAST_SCORE = 0.3
_TIMING_TOLERANCE_S = 1.5 / BAUD


class AleDecoder:
    """Collects the addresses in successive excerpts of one signal, in constant memory.

    Attributes:
        word_count: The words decoded so far. Two or more show that the signal is 2G ALE.
        centre_hz: The midpoint of the tones, from 0 Hz of the latest excerpt that had a word.
    """

    def __init__(self) -> None:
        self.word_count = 0
        self.centre_hz: float | None = None
        self._sideband_scores = {False: 0.0, True: 0.0}
        self._addresses: dict[str, dict[str, None]] = {"to": {}, "from": {}}
        self._tail = np.zeros(0, np.complex64)
        self._rate_hz = 0.0
        # The time, from the start of `_tail`, up to which words have been counted.
        self._counted_s = 0.0
        self._end_s: float | None = None

    @property
    def inverted(self) -> bool | None:
        """Whether the spectrum is mirrored, or None until a word is decoded."""
        return (
            self._sideband_scores[True] > self._sideband_scores[False] if self.word_count else None
        )

    @property
    def addresses(self) -> dict[str, list[str]] | None:
        """The called and calling stations under "to" and "from", or None until a word is decoded.

        Each list is in order of appearance, with at most `MAX_ADDRESS_COUNT` entries.
        """
        if not self.word_count:
            return None
        # A scanning call repeats only an address's first word, and a fade can cut off its end.
        every = [*self._addresses["to"], *self._addresses["from"]]
        prefixes = {address[:end] for address in every for end in range(3, len(address), 3)}
        return {
            role: [address for address in addresses if address not in prefixes]
            for role, addresses in self._addresses.items()
        }

    def decode_excerpt(
        self, baseband: Complex[np.ndarray, " n"], rate_hz: float, start_s: float | None = None
    ) -> None:
        """Decode the next excerpt.

        Args:
            baseband: Either sideband, with the tones' midpoint within 350 Hz of 0 Hz.
            rate_hz: Its sample rate, at least 2500 Hz.
            start_s: The time of its first sample. If that is where the previous excerpt ended,
                words that span both are decoded too.
        """
        is_contiguous = (
            start_s is not None
            and self._end_s is not None
            and rate_hz == self._rate_hz
            and abs(start_s - self._end_s) < 1 / rate_hz
        )
        tail = self._tail if is_contiguous else self._tail[:0]
        if not is_contiguous:
            self._counted_s = 0.0
        piece_length = int((_PIECE_S - _OVERLAP_S) * rate_hz)
        for first in range(0, len(baseband), piece_length):
            samples = np.concatenate([tail, baseband[first : first + piece_length]])
            self._decode_piece(samples, rate_hz)
            tail = samples[-int(_OVERLAP_S * rate_hz) :].copy()
            self._counted_s -= (len(samples) - len(tail)) / rate_hz
        self._tail, self._rate_hz = tail, rate_hz
        self._end_s = None if start_s is None else start_s + len(baseband) / rate_hz

    def _decode_piece(self, samples: Complex[np.ndarray, " n"], rate_hz: float) -> None:
        # The padding keeps a word that fills the piece to its very end.
        padded = np.pad(samples, round(rate_hz / BAUD))
        channel = extract_channel(padded, rate_hz, 0.0, _BANDWIDTH_HZ)
        if not (result := channel and demodulate_words(channel)):
            return
        self.word_count += sum(word.start_s >= self._counted_s for word in result.words)
        self._counted_s = max(self._counted_s, result.words[-1].start_s + WORD_S / 2)
        self.centre_hz = result.centre_hz
        self._sideband_scores[result.inverted] += result.total_score
        for role, address in _parse_addresses(result.words):
            if len(self._addresses[role]) < MAX_ADDRESS_COUNT:
                self._addresses[role][address] = None


def _parse_addresses(words: list[Word]) -> Iterator[tuple[str, str]]:
    """Yield the role and text of each address, except those that a lost word may have cut."""
    role, parts = None, list[str]()
    previous_type = None
    for word, successor in itertools.zip_longest(words, words[1:]):
        word_type, text = word.word_type, word.text
        # REP after an address's first word starts another address of the same role.
        if word_type in _ROLES or (word_type == WordType.REP and previous_type in _ROLES):
            role, parts = _ROLES.get(word_type, role), [text]
            word_type = word_type if word_type in _ROLES else previous_type
        elif parts and word_type == (WordType.DATA if len(parts) % 2 else WordType.REP):
            parts.append(text)
        else:
            parts = []
        # The number of word periods to the next word, if it is on the same clock.
        step = (successor.start_s - word.start_s) / WORD_S if successor else np.inf
        is_same_frame = step < 4 and abs(step - round(step)) * WORD_S < _TIMING_TOLERANCE_S
        is_adjacent = is_same_frame and round(step) == 1
        next_type = successor.word_type if is_adjacent else None
        is_extended = next_type == (WordType.DATA if len(parts) % 2 else WordType.REP)
        address = "".join(parts)
        # Only a calling address ends a frame.
        is_last = role == "from" and not is_same_frame and word.score > _MIN_LAST_SCORE
        is_complete = address.endswith("@") or is_last or (is_adjacent and not is_extended)
        is_valid = 0 < len(address) <= MAX_ADDRESS_LENGTH and set(address) <= ADDRESS_CHARACTERS
        if role and is_complete and is_valid and address.strip("@"):
            yield role, address.rstrip("@") if address[0] != "@" else address
        previous_type = word_type if is_adjacent else None
        if not is_adjacent or address.endswith("@"):
            parts = []
