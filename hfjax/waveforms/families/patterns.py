"""The parser of symbol patterns, such as `3140652 x*29`. docs/definitions.md has the syntax."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from hfjax.core.errors import UserError
from hfjax.waveforms.payloads.alphabets import get_alphabet

MAX_PATTERN_SYMBOLS = 2048
SILENCE = -1
REPLY_FLAG = 1 << 12
"""Added to a symbol that the other station of an ARQ link sends."""
_MAX_DEPTH = 16
_CLOSING = {"(": ")", "<": ">"}
_NUMBER = r"\d{1,4}"
_TOKEN = re.compile(
    rf"[*@]{_NUMBER}|:{_NUMBER}(?:\.5)?|\[[^\]]*\]|\{{[^}}]*\}}|\S", flags=re.ASCII | re.DOTALL
)


class Element(NamedTuple):
    """One symbol of a pattern.

    Its value is one of `choices`, selected by the random number that belongs to the time `lag`
    before it. The symbols of a character, and of its repetition, refer to the same time, and so
    select the same codeword. `lag` and `length` are in symbol periods.
    """

    choices: tuple[int, ...]
    lag: float = 0.0
    length: float = 1.0


def _parse_values(token: str, symbol_count: int) -> tuple[int, ...]:
    values: list[int] = []
    for part in token.strip("[]").split(","):
        match = re.fullmatch(rf" *({_NUMBER})(?:-({_NUMBER}))? *", part, flags=re.ASCII)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise UserError(f"{token:.40} must list numbers or ranges, such as [0,2,4-7]")
        values += range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(values) > MAX_PATTERN_SYMBOLS:
            raise UserError(f"{token:.40} lists more than {MAX_PATTERN_SYMBOLS} values")
    if max(values) >= symbol_count:
        raise UserError(f"symbol {max(values)} is out of range: use 0 to {symbol_count - 1}")
    return tuple(values)


@functools.cache
def _parse_character(token: str, symbol_count: int) -> tuple[Element, ...]:
    name, is_literal, literal = token[1:-1].partition("=")
    alphabet = get_alphabet(name)
    for character in set(literal) - alphabet.codes.keys():
        raise UserError(f"the alphabet {name} has no literal character {character!r}")
    if is_literal:
        elements = [Element((symbol,)) for c in literal for symbol in alphabet.codes[c]]
    else:
        columns = zip(*alphabet.draws, strict=True)
        elements = [Element(column, lag) for lag, column in enumerate(columns)]
    if any(max(element.choices) >= symbol_count for element in elements):
        raise UserError(f"the alphabet {name} needs more than {symbol_count} symbol values")
    return tuple(elements)


class _Parser:
    def __init__(self, pattern: str, symbol_count: int, macros: dict[str, list[Element]]) -> None:
        self._tokens = _TOKEN.findall(pattern)[::-1]
        self._symbol_count, self._macros = symbol_count, macros

    def parse_sequence(self, closing: str | None = None, depth: int = 0) -> list[Element]:
        elements: list[Element] = []
        while (token := self._tokens.pop() if self._tokens else None) != closing:
            if token is None:
                raise UserError(f"a closing {closing} is missing")
            term = self._parse_atom(token, depth)
            while self._tokens and self._tokens[-1][0] in "*:@" and len(self._tokens[-1]) > 1:
                term = self._apply_suffix(term, self._tokens.pop())
            elements += term
            _check_length(len(elements))
        return elements

    def _parse_atom(self, token: str, depth: int) -> list[Element]:
        if depth > _MAX_DEPTH:
            raise UserError(f"groups are nested more than {_MAX_DEPTH} deep")
        if token == "~" and self._tokens:
            last = self._symbol_count - 1
            inner = self._parse_atom(self._tokens.pop(), depth + 1)
            return _map_symbols(inner, lambda value: value + last - 2 * (value % REPLY_FLAG))
        if token in _CLOSING:
            inner = self.parse_sequence(_CLOSING[token], depth + 1)
            return inner if token == "(" else _map_symbols(inner, REPLY_FLAG.__or__)
        if token in self._macros:
            return self._macros[token]
        if token in "0123456789" or (token[0] == "[" and len(token) > 1):
            return [Element(_parse_values(token, self._symbol_count))]
        if token[0] == "{" and len(token) > 1:
            return list(_parse_character(token, self._symbol_count))
        raise UserError(f"unexpected {token!r}; the defined letters are {' '.join(self._macros)}")

    @staticmethod
    def _apply_suffix(term: list[Element], suffix: str) -> list[Element]:
        value = float(suffix[1:])
        if value == 0:
            raise UserError(f"the number in {suffix} must be above 0")
        if suffix[0] == "*":
            _check_length(len(term) * value)
            return term * int(value)
        if suffix[0] == "@":
            return [Element(choices, lag + value, length) for choices, lag, length in term]
        return [Element(choices, lag * value, length * value) for choices, lag, length in term]


def _map_symbols(elements: list[Element], function: Callable[[int], int]) -> list[Element]:
    @functools.cache
    def map_choices(choices: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(value if value == SILENCE else function(value) for value in choices)

    return [Element(map_choices(choices), lag, length) for choices, lag, length in elements]


def _check_length(symbol_count: float) -> None:
    if symbol_count > MAX_PATTERN_SYMBOLS:
        raise UserError(f"a pattern is limited to {MAX_PATTERN_SYMBOLS} symbols")


@functools.lru_cache(maxsize=1024)
def parse_pattern(
    pattern: str, symbol_count: int, letters: tuple[tuple[str, str], ...] = ()
) -> tuple[Element, ...]:
    """Expand `pattern` into its elements.

    Args:
        pattern: The text to parse.
        symbol_count: Symbols have the values 0 to `symbol_count - 1`.
        letters: Pairs of a letter and the pattern that it abbreviates, in which earlier letters
            may be used. `x`, a uniformly random symbol, is predefined.

    Raises:
        UserError: The pattern is invalid, empty or too long.
    """
    macros = {"x": [Element(tuple(range(symbol_count)))], "_": [Element((SILENCE,))]}
    source = pattern
    try:
        for letter, source in letters:
            macros[letter] = _Parser(source, symbol_count, macros).parse_sequence()
        source = pattern
        elements = _Parser(pattern, symbol_count, macros).parse_sequence()
        if not elements:
            raise UserError("it has no symbols")
        _check_length(sum(element.length for element in elements))
        if any(2 * element.length % 1 or element.lag > 1 << 16 for element in elements):
            raise UserError("lengths must be multiples of 0.5 symbols, and delays at most 65536")
    except UserError as error:
        raise UserError(f"pattern {source!r:.60}: {error}") from None
    return tuple(elements)
