"""The keys that the `fsk`, `mfsk` and `psk` families share, and their table row.

A `Distribution` is a number, `[low, high]`, drawn log-uniformly, or a choice of those such as `{
one_of = [50, 75, [90, 110]] }`. `smoothing` is 0.1325 / BT.
"""

import functools
import math
from abc import abstractmethod
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from hfjax.core.errors import UserError
from hfjax.waveforms.families.base import Span, StaticLimit, Variant, limit_span
from hfjax.waveforms.families.framing import (
    MAX_TICKS,
    PatternRow,
    SectionRow,
    Sections,
    count_repeats,
    pack_patterns,
    pack_sections,
)
from hfjax.waveforms.families.patterns import REPLY_FLAG, SILENCE, Element, parse_pattern

_SPANS = TypeAdapter(
    Annotated[tuple[Annotated[Span, limit_span(0.01, 20_000)], ...], Field(min_length=1)]
)


def _parse_distribution(value: Any) -> tuple[tuple[float, float], ...]:
    is_list = isinstance(value, dict) and list(value) == ["one_of"]
    try:
        return _SPANS.validate_python(value["one_of"] if is_list else [value])
    except ValidationError:
        raise UserError(
            "write a number from 0.01 to 20000, [low, high] or { one_of = [a, b, c] }, "
            f"not {value!r:.80}"
        ) from None


Distribution = Annotated[tuple[tuple[float, float], ...], BeforeValidator(_parse_distribution)]
"""A number, [low, high], or { one_of = [...] } of those. A range is uniform in the logarithm."""
PhaseMode = Literal["continuous", "oscillators", "quadrature"]
PHASE_MODES = get_args(PhaseMode)
PhaseModes = Annotated[
    tuple[PhaseMode, ...],
    Field(min_length=1, max_length=64),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


def get_maximum(distribution: tuple[tuple[float, float], ...]) -> float:
    """Return the highest value of a `Distribution`."""
    return max(high for _, high in distribution)


class Options(NamedTuple):
    """Equally likely rows of `values`. Those from `option_count` on are padding."""

    values: ArrayLike
    option_count: Int[ArrayLike, ""]


def pack_options(values: tuple) -> Options:
    return Options(np.array(values), len(values))


class Keying(NamedTuple):
    """How symbols map to tones and phases: the part of a row that depends on the family.

    The tone spacing is a draw from `spacing_hz` plus `spacing_bauds` times the baud. Symbol s is
    the tone `tones[s]` spacings from the centre, with the phase offset `phases[s]` in turns. In a
    chord, `second_tones[s]` sounds with it. The bandwidth exceeds the tones' span by about
    `skirt_bauds` times the baud.
    """

    tones: Float[ArrayLike, " symbols"]
    second_tones: Float[ArrayLike, " symbols"]
    phases: Float[ArrayLike, " symbols"]
    phase_modes: Options
    skirt_bauds: Float[ArrayLike, ""]
    tone_count: Int[ArrayLike, ""]
    spacing_hz: Options = pack_options(((0.0, 0.0),))
    spacing_bauds: Float[ArrayLike, ""] = 0.0
    spacing_tolerance: Float[ArrayLike, ""] = 0.0
    is_chord: Bool[ArrayLike, ""] = False
    gap: Float[ArrayLike, ""] = 0.0
    repeat_symbol: Int[ArrayLike, ""] = SILENCE


class KeyedRow(NamedTuple):
    """A packed `KeyedVariant`, whose attributes the fields follow."""

    keying: Keying
    patterns: PatternRow
    sections: SectionRow
    tick_capacity: StaticLimit
    ticks_per_symbol: Int[ArrayLike, ""]
    symbol_count: Int[ArrayLike, ""]
    is_differential: Bool[ArrayLike, ""]
    baud: Options
    centre_hz: Float[ArrayLike, ""]
    period_s: Float[ArrayLike, ""]
    duration_s: Float[ArrayLike, " 2"]
    smoothing: Float[ArrayLike, " 2"]
    overlap: Float[ArrayLike, " 2"]
    reply_db: Float[ArrayLike, " 2"]
    reply_probability: Float[ArrayLike, ""]
    reply_offset_hz: Float[ArrayLike, ""]


class KeyedVariant(Variant):
    """A transmission of one tone or phase for each symbol.

    Attributes:
        baud: Symbols a second.
        preamble: The sections that open the transmission.
        body: The sections that follow in a cycle until `duration_s`. Without a body, the
            transmission lasts as long as its other sections.
        postamble: The sections that close the transmission.
        letters: Patterns that single letters abbreviate.
        duration_s: The duration, if there is a body.
        period_s: The ARQ cycle or frame period that is reported. It does not affect the samples.
        differential: Whether a symbol is a step from the previous tone, modulo the tone count.
        smoothing: The deviation, in symbols, of the Gaussian that smooths a continuous-phase
            change of tone.
        overlap: The length, in symbols, of the cosine crossfade between symbols. With continuous
            phase it shapes only the edges of bursts.
        reply_db: The level of the other station of an ARQ link. The stronger has unit power.
        reply_probability: The probability that the other station is received.
        reply_offset_hz: The largest tuning difference between the two stations.
    """

    tunable: bool = True
    baud: Distribution
    preamble: Sections = ()
    body: Sections = ()
    postamble: Sections = ()
    letters: dict[Annotated[str, Field(pattern="^[A-Za-z]$")], str] = Field(default_factory=dict)
    duration_s: Annotated[Span, limit_span(0.01, 3600)] = (24.0, 24.0)
    period_s: float = Field(0.0, ge=0)
    differential: bool = False
    smoothing: Annotated[Span, limit_span(0, 0.17)] = (0.0, 0.0)
    overlap: Annotated[Span, limit_span(0.001, 1)] = (0.05, 0.5)
    reply_db: Annotated[Span, limit_span(-60, 60)] = (-25.0, 6.0)
    reply_probability: float = Field(0.5, ge=0, le=1)
    reply_offset_hz: float = Field(15.0, ge=0, le=100)

    @property
    @abstractmethod
    def symbol_count(self) -> int:
        """The number of values that a symbol can take."""

    @abstractmethod
    def pack_keying(self) -> Keying:
        """Return the family's part of the row."""

    @functools.cached_property
    def _patterns(self) -> dict[str, tuple[Element, ...]]:
        letters = tuple(self.letters.items())
        return {
            section.pattern: parse_pattern(section.pattern, self.symbol_count, letters)
            for section in self.preamble + self.body + self.postamble
        }

    @functools.cached_property
    def _pattern_lengths(self) -> dict[str, float]:
        """In symbols."""
        return {text: sum(e.length for e in elements) for text, elements in self._patterns.items()}

    @functools.cached_property
    def _ticks_per_symbol(self) -> int:
        lengths = {element.length for elements in self._patterns.values() for element in elements}
        return 2 if any(length % 1 for length in lengths) else 1

    @model_validator(mode="after")
    def _check_sections(self) -> "KeyedVariant":
        if not self._patterns:
            raise UserError('no symbols are sent; add a body, such as body = "x"')
        lowest_baud = min(self.baud)[0]
        if self.body and self.duration_s[0] * lowest_baud < 1:
            raise UserError(f"duration_s is shorter than one symbol at {lowest_baud:g} Bd")
        max_symbols = MAX_TICKS // self._ticks_per_symbol
        if not self.body and self._count_max_symbols(get_maximum(self.baud)) > max_symbols:
            raise UserError(f"the sections exceed the limit of {max_symbols} symbols")
        return self

    def _count_max_symbols(self, baud: float) -> float:
        if self.body:
            return min(self.duration_s[1] * baud, MAX_TICKS // self._ticks_per_symbol)
        sections = self.preamble + self.postamble
        lengths = [self._pattern_lengths[section.pattern] for section in sections]
        return sum(
            count_repeats(section, length / baud)[1] * length
            for section, length in zip(sections, lengths, strict=True)
        )

    @property
    def max_duration_s(self) -> float:
        return max(self._count_max_symbols(baud) / baud for span in self.baud for baud in span)

    @property
    def max_gap_s(self) -> float:
        """The silence of every section in a row, counting the other station as silent."""
        baud, gap_symbols = min(self.baud)[0], {}
        for text, elements in self._patterns.items():
            run = max_run = 0.0
            # Twice through, for a gap that spans two repetitions.
            for element in elements * 2:
                run = 0.0 if 0 <= element.choices[0] < REPLY_FLAG else run + element.length
                max_run = max(max_run, run)
            gap_symbols[text] = max_run
        total, max_gap = 0.0, 0.0
        for section in self.preamble + self.body + self.postamble:
            length = self._pattern_lengths[section.pattern]
            if gap_symbols[section.pattern] < 2 * length:
                max_gap = max(max_gap, gap_symbols[section.pattern])
            else:
                total += count_repeats(section, length / baud)[1] * length
        return (total + max_gap) / baud

    def pack_row(self) -> KeyedRow:
        max_baud, ticks_per_symbol = get_maximum(self.baud), self._ticks_per_symbol
        lengths = {text: round(n * ticks_per_symbol) for text, n in self._pattern_lengths.items()}
        parts = self.preamble, self.body, self.postamble
        max_ticks = math.ceil(self._count_max_symbols(max_baud) * ticks_per_symbol)
        patterns = pack_patterns(tuple(self._patterns.values()), ticks_per_symbol)
        has_reply = np.max(patterns.choices) >= REPLY_FLAG
        return KeyedRow(
            self.pack_keying(),
            patterns,
            pack_sections(parts, lengths, max_baud * ticks_per_symbol, self.duration_s[1]),
            StaticLimit(max_ticks + 1),
            ticks_per_symbol,
            self.symbol_count,
            self.differential,
            pack_options(self.baud),
            self.centre_hz,
            self.period_s,
            np.array(self.duration_s if self.body else [2 * self.max_duration_s] * 2),
            np.array(self.smoothing),
            np.array(self.overlap),
            np.array(self.reply_db),
            self.reply_probability if has_reply else 0.0,
            self.reply_offset_hz,
        )


def pack_phase_modes(phase_modes: tuple[str, ...]) -> Options:
    return pack_options(tuple(map(PHASE_MODES.index, phase_modes)))
