"""The fixed sequences of serial-tone modems that a register or a rule defines, as tribits."""

import functools

import numpy as np
from jaxtyping import Int

from hfjax.core.errors import UserError
from hfjax.dsp.codes import generate_lfsr_states

Tribits = Int[np.ndarray, " _"]
# By bit rate: D1, D2 with the short interleaver, then data and probe symbols in a frame.
_MIL110A_RATES = {
    75: (7, 5, 32, 0),
    150: (7, 4, 20, 20),
    300: (6, 7, 20, 20),
    600: (6, 6, 20, 20),
    1200: (6, 5, 20, 20),
    2400: (6, 4, 32, 16),
}
_MIL110A_SEGMENT_SYMBOLS = 480


def parse_digits(digits: str) -> Tribits:
    """Return one integer for each decimal digit."""
    return np.array([int(digit) for digit in digits])


def make_walsh_tribits(row: int, chip_count: int) -> Tribits:
    """Return a Walsh function as phases of 0 and 4."""
    return 4 * (np.bitwise_count(row & np.arange(chip_count)) & 1).astype(int)


_STANAG4285_SYNC = 4 * np.resize(parse_digits("0101100111110001101110101000010"), 80)
MIL110A_PREAMBLE_SCRAMBLER = parse_digits("74305150221157435026216200505266")
MIL110A_SCRAMBLER = generate_lfsr_states(0xBAD, 0x053, 12, 161, stride=8, galois=True)[1:] & 7
STANAG4539_SCRAMBLER = generate_lfsr_states(0x011, 0x011, 9, 360, stride=3, galois=True) & 7
"""x^9 + x^4 + 1, from the state that gives MIL-STD-188-110D's first outputs, 1 0 2 1 4 1 1 6."""
STANAG4285_FRAME = np.concatenate(
    [_STANAG4285_SYNC, generate_lfsr_states(0x1FF, 0x011, 9, 176, stride=3) & 7]
)
"""The 80 sync symbols, then the scrambler."""
STANAG4285_IS_DATA = (np.arange(256) >= 80) & ((np.arange(256) - 80) % 48 < 32)


def _get_mil110a_format(bit_rate: int, segment_count: int) -> tuple[int, int, int, int]:
    if bit_rate not in _MIL110A_RATES or segment_count not in (3, 24):
        raise UserError(
            f"MIL-STD-188-110A has bit rates of {list(_MIL110A_RATES)} and 3 or 24 preamble "
            f"segments, not {bit_rate} and {segment_count}"
        )
    d1, d2, data_count, probe_count = _MIL110A_RATES[bit_rate]
    return d1 - 2 * (segment_count == 24), d2, data_count, probe_count


@functools.cache
def make_mil110a_preamble(bit_rate: int, segment_count: int) -> Tribits:
    """Return the scrambled preamble: 3 segments for the short interleaver, or 24 for the long.

    Raises:
        UserError: The standard has no such `bit_rate` or `segment_count`.
    """
    d1, d2, _, _ = _get_mil110a_format(bit_rate, segment_count)
    rows = []
    for remaining in reversed(range(segment_count)):
        countdown = [4 + ((remaining >> shift) & 3) for shift in (4, 2, 0)]
        rows += [0, 1, 3, 0, 1, 3, 1, 2, 0, d1, d2, *countdown, 0]
    words = np.array([make_walsh_tribits(row, 32) for row in range(8)])
    return (words[rows] + MIL110A_PREAMBLE_SCRAMBLER).ravel() % 8


@functools.cache
def make_mil110a_block(bit_rate: int, segment_count: int) -> tuple[Tribits, np.ndarray]:
    """Return one interleaver block's scrambled symbols for zero data, and which carry data."""
    d1, d2, data_count, probe_count = _get_mil110a_format(bit_rate, segment_count)
    frame_symbols = data_count + probe_count
    frames = np.zeros(
        (segment_count * _MIL110A_SEGMENT_SYMBOLS // frame_symbols, frame_symbols), int
    )
    if probe_count:
        frames[-2:, data_count : data_count + 16] = [make_walsh_tribits(d, 16) for d in (d1, d2)]
    else:
        # At 75 bit/s, a block's last word is from Walsh functions 4 to 7.
        frames[-1] = make_walsh_tribits(4, data_count)
    is_data = np.resize(np.arange(frames.shape[1]) < data_count, frames.size)
    return (frames.ravel() + np.resize(MIL110A_SCRAMBLER, frames.size)) % 8, is_data
