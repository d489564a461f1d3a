"""The slotted modes' tones and sync sequences, read from their protocol definitions."""

import functools
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hfjax.core.protocol_files import PROTOCOL_DIRECTORY, merge_variant_keys

PROTOCOLS = "ft8", "ft4", "ft2", "js8", "wspr", "fst4", "jt9", "jt65", "q65"
_MAX_SYNC_CHOICES = 2


@dataclass(frozen=True, eq=False)
class Layout:
    """One tone spacing and sideband of a mode.

    Attributes:
        spacing_hz: The step from each tone to the next, which is negative if mirrored.
    """

    mode: str
    spacing_hz: float


@dataclass(frozen=True, eq=False)
class Sync:
    """A sync sequence as it is on air. Frequencies count from tone 0.

    A letter is a set of tones to which the sequence restricts a symbol.

    Attributes:
        layouts: The layouts that send it. They are several if only tone 0 carries it.
        smoothing: The standard deviation of the frequency's Gaussian filter, in symbols.
        is_allowed: The tones that each symbol may have.
        symbol_indices: The symbols that the sequence restricts.
        letter_indices: The letter of each of those symbols.
        letter_tones: The tones of each letter.
        is_keyed_tone: The sequence turns one tone on and off. Letter 1 is then its absence.
    """

    protocol: str
    layouts: tuple[Layout, ...]
    baud: float
    smoothing: float
    is_allowed: Bool[np.ndarray, "symbols tones"]
    symbol_indices: Int[np.ndarray, " sync_symbols"]
    letter_indices: Int[np.ndarray, " sync_symbols"]
    letter_tones: Int[np.ndarray, "letters choices"]
    is_keyed_tone: bool

    @property
    def symbol_count(self) -> int:
        return self.is_allowed.shape[0]

    @property
    def tone_count(self) -> int:
        return self.is_allowed.shape[1]

    @functools.cached_property
    def duration_s(self) -> float:
        return self.symbol_count / self.baud

    @functools.cached_property
    def letters_hz(self) -> Float[np.ndarray, "letters choices"]:
        return self.letter_tones * self.layouts[0].spacing_hz

    @functools.cached_property
    def repeat_delays(self) -> list[int]:
        """The delays in symbols, of both signs, at which much of a Costas sync matches itself."""
        letters = np.full(self.symbol_count, np.nan)
        letters[self.symbol_indices] = self.letter_indices
        min_count = len(self.symbol_indices) * (0.3 if len(self.letter_tones) > 2 else 1)
        return [
            sign * delay
            for delay in range(1, self.symbol_count)
            if np.count_nonzero(letters[delay:] == letters[:-delay]) >= min_count
            for sign in (1, -1)
        ]

    @functools.cached_property
    def widths_hz(self) -> tuple[float, float]:
        """The bandwidths of the narrowest and the widest layout."""
        spacings_hz = [abs(layout.spacing_hz) for layout in self.layouts]
        return min(spacings_hz) * self.tone_count, max(spacings_hz) * self.tone_count


@functools.cache
def load_syncs() -> tuple[Sync, ...]:
    """Return the sync sequences of all the modes of `PROTOCOLS`, on both sidebands."""
    return tuple(sync for protocol in PROTOCOLS for sync in _load_protocol(protocol))


def _load_protocol(protocol: str) -> Iterator[Sync]:
    definition = tomllib.loads((PROTOCOL_DIRECTORY / f"{protocol}.toml").read_text("utf-8"))
    layouts_by_key: dict[tuple[float, str], list[Layout]] = {}
    fields_by_key = {}
    for mode in definition["modes"]:
        for fields in merge_variant_keys(definition, mode):
            key = fields["baud"], fields["preamble"]
            fields_by_key[key] = fields
            spacing_hz = fields["baud"] * fields.get("spacing_bauds", 1)
            layouts = layouts_by_key.setdefault(key, [])
            layouts += Layout(mode, spacing_hz), Layout(mode, -spacing_hz)
    for key, layouts in layouts_by_key.items():
        yield from _create_syncs(protocol, fields_by_key[key], layouts)


def _create_syncs(protocol: str, fields: dict[str, Any], layouts: list[Layout]) -> Iterator[Sync]:
    symbols = _parse_symbols(fields["preamble"], fields["tone_count"], fields.get("letters", {}))
    letters = sorted({tones for tones in symbols if len(tones) <= _MAX_SYNC_CHOICES})
    is_keyed_tone = len(letters) == 1
    indices = [index for index, tones in enumerate(symbols) if is_keyed_tone or tones in letters]
    letter_indices = [letters.index(symbols[i]) if symbols[i] in letters else 1 for i in indices]
    is_allowed = np.zeros((len(symbols), fields["tone_count"]), bool)
    for row, tones in zip(is_allowed, symbols, strict=True):
        row[list(tones)] = True
    for group in [layouts] if is_keyed_tone else [[layout] for layout in layouts]:
        yield Sync(
            protocol=protocol,
            layouts=tuple(group),
            baud=fields["baud"],
            smoothing=float(np.mean(fields.get("smoothing", 0))),
            is_allowed=is_allowed,
            symbol_indices=np.array(indices),
            letter_indices=np.array(letter_indices),
            letter_tones=np.array(letters),
            is_keyed_tone=is_keyed_tone,
        )


def _parse_symbols(pattern: str, tone_count: int, letters: dict[str, str]) -> list[tuple[int, ...]]:
    """Return each symbol's possible tones, without the silent ramps (`_`) at the ends.

    It reads only the syntax that these definitions use: the full parser's package imports JAX.
    """
    choices = {str(tone): (tone,) for tone in range(10)} | {"x": tuple(range(tone_count))}
    for letter, text in letters.items():
        ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
        choices[letter] = tuple(
            tone for low, high in ranges for tone in range(int(low), int(high or low) + 1)
        )
    terms = re.findall(r"(\S)(?:\*(\d+))?", pattern.strip("_"))
    return [choices[letter] for letter, count in terms for _ in range(int(count or 1))]
