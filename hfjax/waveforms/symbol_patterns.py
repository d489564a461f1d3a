"""The notation for a serial tone's symbols in a definition file: terms that spaces separate.

A term is digits (phases in steps of 45 degrees), `d` (a data symbol), or a name, with integer
arguments if it takes any. `[start:stop]` then slices it cyclically, `+k` rotates it by k steps of
45 degrees, and `*n` repeats it: `d*256 probe[0:31]+4`.

A name is one of the variant's `sequences`, a standard's sequence from this module, `frank(order)`,
`chu(length,root)` or `pseudorandom(length,seed)`.
"""

import functools
import inspect
import re
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float, UInt8

from hfjax.core.errors import UserError, format_choices
from hfjax.waveforms import ale3g, ale3g_tables, serial_sequences

Pattern = UInt8[np.ndarray, " _"]
"""Each symbol's phase in units of 1 / `PHASE_STEPS` turn, plus `DATA_FLAG` if it carries data."""
PHASE_STEPS, DATA_FLAG = 120, 128
MAX_PATTERN_LENGTH = 1 << 16
_TERM = re.compile(
    r"(?:(?P<digits>[0-7]+)|(?P<name>[a-z]\w*)(?:\((?P<arguments>\d{1,5}(?:,\d{1,5})*)\))?)"
    r"(?:\[(?P<start>\d{1,5}):(?P<stop>\d{1,5})\])?(?:\+(?P<rotation>[0-7]))?"
    r"(?:\*(?P<repeat_count>\d{1,5}))?",
    re.ASCII,
)


def _encode_turns(
    turns: Float[np.ndarray, " symbols"], is_data: np.ndarray | bool = False
) -> Pattern:
    return (np.round(turns * PHASE_STEPS) % PHASE_STEPS + DATA_FLAG * is_data).astype(np.uint8)


def _encode_tribits(tribits: np.ndarray, is_data: np.ndarray | bool = False) -> Pattern:
    return _encode_turns(tribits / 8, is_data)


def add_phases(pattern: Pattern, phases: Pattern) -> Pattern:
    """Rotate each symbol of `pattern` by the phase in `phases`, and keep its data flag."""
    return (pattern % DATA_FLAG + phases % DATA_FLAG) % PHASE_STEPS + (pattern & DATA_FLAG)


def _make_frank(order: int) -> Pattern:
    row, column = np.divmod(np.arange(min(order**2, MAX_PATTERN_LENGTH + 1)), order)
    return _encode_turns(-row * column / order)


def _make_chu(length: int, root: int) -> Pattern:
    index = np.arange(length)
    return _encode_turns(root * index * (index + length % 2) / 2 / length)


def _make_pseudorandom(length: int, seed: int) -> Pattern:
    # NumPy keeps the stream of `RandomState` the same in every release.
    return _encode_tribits(np.random.RandomState(seed).randint(8, size=length))


_BUILT_IN: dict[str, Callable[..., Pattern]] = {
    "d": lambda: np.array([DATA_FLAG], np.uint8),
    "frank": _make_frank,
    "chu": _make_chu,
    "pseudorandom": _make_pseudorandom,
    "mil110a_preamble": lambda bit_rate, segment_count: _encode_tribits(
        serial_sequences.make_mil110a_preamble(bit_rate, segment_count)
    ),
    "mil110a_block": lambda bit_rate, segment_count: _encode_tribits(
        *serial_sequences.make_mil110a_block(bit_rate, segment_count)
    ),
    "mil110a_scrambler": lambda: _encode_tribits(serial_sequences.MIL110A_SCRAMBLER),
    "stanag4285_frame": lambda: _encode_tribits(
        serial_sequences.STANAG4285_FRAME, serial_sequences.STANAG4285_IS_DATA
    ),
    "stanag4539_scrambler": lambda: _encode_tribits(serial_sequences.STANAG4539_SCRAMBLER),
    "ale3g_guard": lambda: _encode_tribits(ale3g_tables.GUARD),
    "ale3g_bw0_preamble": lambda: _encode_tribits(ale3g_tables.BW0_PREAMBLE),
    "ale3g_bw0_pn": lambda: _encode_tribits(ale3g_tables.BW0_BW1_PN),
    "ale3g_bw2_pn": lambda count, transmission: _encode_tribits(
        ale3g.generate_bw2_pn(count, transmission)
    ),
    "ale3g_bw3_preamble": lambda: _encode_tribits(ale3g_tables.BW3_PREAMBLE),
    "ale3g_bw3_pn": lambda: _encode_tribits(ale3g_tables.BW3_PN),
}


@functools.lru_cache(maxsize=256)
def _call_built_in(name: str, arguments: str | None) -> Pattern:
    values = [int(value) for value in arguments.split(",")] if arguments else []
    parameters = inspect.signature(_BUILT_IN[name]).parameters
    if len(values) != len(parameters):
        raise UserError(f"{name} takes the arguments ({','.join(parameters)}), not {values}")
    return _BUILT_IN[name](*values)


def _parse_term(term: str, named: Mapping[str, Pattern]) -> Pattern:
    if not (match := _TERM.fullmatch(term)):
        raise UserError(f"{term!r:.80} is not a term such as 0426, d*32 or name[0:31]+4*2")
    name = match["name"]
    if name is None:
        pattern = _encode_tribits(serial_sequences.parse_digits(match["digits"]))
    elif name in named and not match["arguments"]:
        pattern = named[name]
    elif name in _BUILT_IN:
        pattern = _call_built_in(name, match["arguments"])
    else:
        raise UserError(f"unknown sequence {name!r}; {format_choices(name, [*named, *_BUILT_IN])}")
    if match["start"] and len(pattern):
        pattern = pattern[np.arange(int(match["start"]), int(match["stop"])) % len(pattern)]
    if match["rotation"]:
        pattern = add_phases(pattern, _encode_tribits(np.array([int(match["rotation"])])))
    return np.resize(
        pattern, min(len(pattern) * int(match["repeat_count"] or 1), MAX_PATTERN_LENGTH + 1)
    )


def parse_pattern(text: str, named: Mapping[str, Pattern]) -> Pattern:
    """Return the symbols that `text` describes. `named` adds sequences to the built-in ones.

    Raises:
        UserError: A term is invalid, or the result is empty or over `MAX_PATTERN_LENGTH` symbols.
    """
    parts, length = [], 0
    for term in text.split():
        parts.append(_parse_term(term, named))
        if (length := length + len(parts[-1])) > MAX_PATTERN_LENGTH:
            break
    if not 0 < length <= MAX_PATTERN_LENGTH:
        raise UserError(f"the pattern {text!r:.80} must have 1 to {MAX_PATTERN_LENGTH} symbols")
    return np.concatenate(parts)
