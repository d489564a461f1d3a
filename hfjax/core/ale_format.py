"""The constants of 2G ALE, which its generator and its decoder share. Imports no JAX."""

import string
from enum import IntEnum

import numpy as np

BAUD = 125.0
TONE_SPACING_HZ = 250.0
TONES_HZ = 750.0 + TONE_SPACING_HZ * np.arange(8)
SYMBOLS_PER_WORD = 49
WORD_S = SYMBOLS_PER_WORD / BAUD
ALPHABET = string.ascii_uppercase + string.digits
ADDRESS_CHARACTERS = frozenset(ALPHABET + "@?")
MAX_ADDRESS_LENGTH = 15


class WordType(IntEnum):
    """The 3-bit preamble of a word."""

    DATA = 0
    THRU = 1
    TO = 2
    TWAS = 3
    FROM = 4
    TIS = 5
    CMD = 6
    REP = 7
