"""Character codes that a pattern can name, as in `{ita2}`. Symbols are in transmission order."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from hfjax.core.registry import Registry
from hfjax.waveforms.payloads import text

Codeword = tuple[int, ...]


class Alphabet(NamedTuple):
    """`draws` has equal-length codewords, repeated by frequency. `codes` encodes literal text."""

    draws: tuple[Codeword, ...]
    codes: dict[str, Codeword]


# A character's index is its code. The shift characters are written # (figures) and ^ (letters).
ITA2 = "\0E\nA SIU\rDRJNFCKTZLWHYPQOBG#MXV^"
# In the order of `text.LETTERS`, then idle alpha, idle beta and the repetition request.
_CCIR476_CODES = (
    0x5C, 0x56, 0x74, 0x47, 0x71, 0x4D, 0x59, 0x4B, 0x55, 0x69, 0x65, 0x53, 0x1D, 0x4E, 0x39,
    0x1B, 0x2D, 0x35, 0x27, 0x2B, 0x72, 0x3C, 0x1E, 0x3A, 0x17, 0x2E, 0x63, 0x0F, 0x33, 0x66,
)  # fmt: skip
CCIR476: dict[str, int] = dict(zip(text.LETTERS + "abr", _CCIR476_CODES, strict=True))
_VARICODE_LOWER = (
    "1 11 101 1011 111 1101 1111 10111 10101 101011 11011 101101 101111 110111 111011 111101 "
    "111111 1011011 1101011 1011101 1011111 1111011 10111111 11011111 111101011 110111111 "
    "111010101 10110111 10111101 11101101 11111111 101110111 101011011 101101011 110101101 "
    "110101011 110110111"
)
_VARICODE_UPPER = (
    "1110111 1101101 1111101 10101011 1111111 11011101 1101111 10101111 101010101 11010111 "
    "10110101 10101101 101010111 10111011 11011011 11010101 11111101 101011101 101111011 11101011 "
    "110110101 101111101 101110101 111111101 111011101 1010101101"
)
VARICODE = dict(
    zip(
        text.ALPHABET.lower() + text.LETTERS[1:],
        f"{_VARICODE_LOWER} {_VARICODE_UPPER}".split(),
        strict=True,
    )
)
_PHRASE_COUNT = 96
# QPSK31's K = 5 code, with the newest bit at the top, and the quarter turns of each output pair.
_QPSK31_POLYNOMIALS, _QPSK31_STEPS = (0b11101, 0b10011), (2, 0, 3, 1)

_WEIGHTED_TEXT = "".join(text.ALPHABET[index] for index in text.WEIGHTED_ALPHABET)
_WEIGHTED_LETTERS = "".join(filter(text.LETTERS.__contains__, _WEIGHTED_TEXT))


def _unpack_bits(value: int, bit_count: int) -> Codeword:
    """Least significant bit first."""
    return tuple(value >> index & 1 for index in range(bit_count))


def _make_text_alphabet(values: dict[str, int], bit_count: int, sample: str) -> Alphabet:
    codes = {character: _unpack_bits(value, bit_count) for character, value in values.items()}
    return Alphabet(tuple(codes[character] for character in sample), codes)


def _make_uniform_alphabet(values: Iterable[int], bit_count: int) -> Alphabet:
    return Alphabet(tuple(_unpack_bits(value, bit_count) for value in values), {})


def _make_constant_ratio(mark_count: int) -> Alphabet:
    return _make_uniform_alphabet((c for c in range(128) if c.bit_count() == mark_count), 7)


def _make_ascii(bit_count: int) -> Alphabet:
    values = {chr(code): code for code in range(128)}
    return _make_text_alphabet(values, bit_count, _WEIGHTED_TEXT.lower() + _WEIGHTED_TEXT[::2])


def _make_dsc() -> Alphabet:
    """ITU-R M.493: seven bits, then the count of their zeros, most significant bit first."""
    codes = {
        chr(value): _unpack_bits(value, 7) + _unpack_bits(7 - value.bit_count(), 3)[::-1]
        for value in range(128)
    }
    return Alphabet(tuple(codes.values())[:100], codes)


def _make_hdlc() -> Alphabet:
    """Octets that need no bit stuffing in any order: no run of five ones, within or across."""
    octets = (f"{value:08b}" for value in range(256))
    allowed = [bits for bits in octets if "11111" not in f"11{bits}11"]
    return _make_uniform_alphabet((int(bits, 2) for bits in allowed), 8)


def _make_varicode(sample: str, bit_count: int, suffix: str = "") -> Alphabet:
    """Phrases of whole characters that end in `suffix` and have exactly `bit_count` bits."""
    codes = {character: tuple(map(int, code + "00")) for character, code in VARICODE.items()}
    ending = tuple(bit for character in suffix for bit in codes[character])
    # The legacy generator's stream is frozen across NumPy releases.
    indices = iter(np.random.RandomState(0).randint(len(sample), size=1 << 15).tolist())
    phrases: dict[Codeword, None] = {}
    while len(phrases) < _PHRASE_COUNT:
        phrase = ending
        while len(phrase) < bit_count:
            phrase = codes[sample[next(indices)]] + phrase
        if len(phrase) == bit_count:
            phrases[phrase] = None
    return Alphabet(tuple(phrases), codes)


def _make_qpsk31() -> Alphabet:
    """Phase steps. Each phrase ends in a space, so each starts from the same encoder state."""

    def encode_phrase(bits: Codeword) -> Codeword:
        register, steps = 0b00100, []
        for bit in bits:
            register = register >> 1 | bit << 4
            high, low = ((register & taps).bit_count() & 1 for taps in _QPSK31_POLYNOMIALS)
            steps.append(_QPSK31_STEPS[2 * high + low])
        return tuple(steps)

    phrases = _make_varicode(_WEIGHTED_TEXT.lower(), 37, " ").draws
    return Alphabet(tuple(map(encode_phrase, phrases)), {})


_FACTORIES: Registry[Callable[[], Alphabet]] = Registry(
    "alphabet",
    {
        "ita2": lambda: _make_text_alphabet(
            {character: code for code, character in enumerate(ITA2)}, 5, _WEIGHTED_LETTERS
        ),
        "ccir476": lambda: _make_text_alphabet(CCIR476, 7, _WEIGHTED_LETTERS),
        "4-of-7": lambda: _make_constant_ratio(4),
        "3-of-7": lambda: _make_constant_ratio(3),
        "ascii7": lambda: _make_ascii(7),
        "ascii8": lambda: _make_ascii(8),
        "dsc": _make_dsc,
        "hdlc": _make_hdlc,
        "varicode": lambda: _make_varicode(_WEIGHTED_TEXT.lower(), 29),
        "varicode-upper": lambda: _make_varicode(_WEIGHTED_TEXT, 31),
        "qpsk31": _make_qpsk31,
    },
)


@functools.cache
def get_alphabet(name: str) -> Alphabet:
    """Return the alphabet `name`, or raise a `UserError` that lists the known ones."""
    return _FACTORIES[name]()
