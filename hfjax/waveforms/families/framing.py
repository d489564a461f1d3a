"""The symbol stream of a transmission: sections of random length, each repeating a pattern.

Time is counted in ticks. A tick is one symbol, or half of one where a pattern needs it.
"""

import functools
import math
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from pydantic import BeforeValidator, Field, model_validator

from hfjax.core.base_config import BaseConfig
from hfjax.core.errors import UserError
from hfjax.dsp.dynamic_modulators import take_clipped
from hfjax.dsp.random import convert_to_uniform, words_at
from hfjax.waveforms.families.base import Span, limit_span
from hfjax.waveforms.families.patterns import Element

MAX_TICKS = 8192
"""The longest transmission. Every window draws all of its transmission's symbols."""
_MAX_BODY_SECTIONS = 48
_MAX_CHOICES = (1 << 15) - 1


class Section(BaseConfig):
    """Whole repetitions of a pattern.

    Attributes:
        pattern: The symbols of one repetition.
        repeats: The number of repetitions.
        seconds: If given, the duration in place of `repeats`, rounded to one repetition or more.
        probability: The probability that the section is sent.
        constant: Whether every repetition has the same random symbols.
    """

    pattern: str = Field(max_length=1 << 14)
    repeats: Annotated[Span, limit_span(1, MAX_TICKS)] = (1, 1)
    seconds: Annotated[Span, limit_span(0, 3600)] | None = None
    probability: float = Field(1.0, gt=0, le=1)
    constant: bool = False

    @model_validator(mode="after")
    def _check_length(self) -> "Section":
        if self.seconds is not None and "repeats" in self.model_fields_set:
            raise UserError("give repeats or seconds, not both")
        if any(count % 1 for count in self.repeats):
            raise UserError("repeats must be whole numbers")
        return self


def _expand_sections(value: Any) -> Any:
    sections = [value] if isinstance(value, str | dict) else value
    if not isinstance(sections, list):
        return value
    return [{"pattern": section} if isinstance(section, str) else section for section in sections]


Sections = Annotated[tuple[Section, ...], Field(max_length=16), BeforeValidator(_expand_sections)]
"""A list of sections, or one. A bare pattern is a section that sends it once."""


class PatternRow(NamedTuple):
    """Every tick of a variant's patterns. A tick's value is one of `choice_counts` consecutive
    entries of `choices`, from `choice_offsets`."""

    choice_offsets: Int[ArrayLike, " ticks"]
    choice_counts: Int[ArrayLike, " ticks"]
    lags: Int[ArrayLike, " ticks"]
    choices: Int[ArrayLike, " choices"]


class SectionRow(NamedTuple):
    """The preamble, the body's cycles and the postamble, in order. Padding has probability 0."""

    pattern_offsets: Int[ArrayLike, " sections"]
    pattern_lengths: Int[ArrayLike, " sections"]
    repeats: Float[ArrayLike, "sections 2"]
    seconds: Float[ArrayLike, "sections 2"]
    probabilities: Float[ArrayLike, " sections"]
    is_constant: Bool[ArrayLike, " sections"]
    is_postamble: Bool[ArrayLike, " sections"]


@functools.lru_cache(maxsize=256)
def pack_patterns(patterns: tuple[tuple[Element, ...], ...], ticks_per_symbol: int) -> PatternRow:
    """Concatenate `patterns`, with each element repeated for each tick that it lasts.

    Raises:
        UserError: The patterns list too many distinct symbol values.
    """
    offsets: dict[tuple[int, ...], int] = {}
    choices: list[int] = []
    ticks = []
    for element in (element for pattern in patterns for element in pattern):
        offset = offsets.setdefault(element.choices, len(choices))
        if offset == len(choices):
            choices += element.choices
        lag = round(element.lag * ticks_per_symbol)
        tick_count = round(element.length * ticks_per_symbol)
        ticks += [(offset, len(element.choices), lag + tick) for tick in range(tick_count)]
    if len(choices) > _MAX_CHOICES:
        raise UserError(f"the patterns list more than {_MAX_CHOICES} symbol values in all")
    choice_offsets, choice_counts, lags = np.array(ticks, np.int32).T
    return PatternRow(
        choice_offsets.astype(np.int16), choice_counts.astype(np.int16), lags, np.int16(choices)
    )


def count_repeats(section: Section, pattern_s: float) -> tuple[float, float]:
    """Return the fewest and the most repetitions of a section whose pattern lasts `pattern_s`."""
    if section.seconds is None:
        return section.repeats
    low, high = (max(1, math.floor(seconds / pattern_s + 0.5)) for seconds in section.seconds)
    return low, high


def pack_sections(
    parts: tuple[tuple[Section, ...], ...],
    pattern_lengths: dict[str, int],
    tick_rate_hz: float,
    duration_s: float,
) -> SectionRow:
    """Lay out the (preamble, body, postamble), with enough cycles of the body for `duration_s`.

    Args:
        parts: The three lists of sections.
        pattern_lengths: The ticks of each pattern, in the order given to `pack_patterns`.
        tick_rate_hz: The highest tick rate.
        duration_s: The longest duration.
    """
    preamble, body, postamble = parts
    if len(body) == 1 and not body[0].constant:
        body = (Section(pattern=body[0].pattern, repeats=(MAX_TICKS, MAX_TICKS)),)
    cycle_s = 0.0
    for section in body:
        pattern_s = pattern_lengths[section.pattern] / tick_rate_hz
        cycle_s += section.probability * np.mean(count_repeats(section, pattern_s)) * pattern_s
    if body:
        # Three times the mean requirement, since the lengths are random.
        body *= min(math.ceil(3 * duration_s / cycle_s), _MAX_BODY_SECTIONS // len(body))
    sections = preamble + body + postamble
    ends = dict(zip(pattern_lengths, np.cumsum([*pattern_lengths.values()]), strict=True))
    lengths = np.array([pattern_lengths[section.pattern] for section in sections])
    return SectionRow(
        np.array([ends[section.pattern] for section in sections]) - lengths,
        lengths,
        np.array([(0.0, 0.0) if section.seconds else section.repeats for section in sections]),
        np.array([section.seconds or (0.0, 0.0) for section in sections]),
        np.array([section.probability for section in sections]),
        np.array([section.constant for section in sections]),
        np.arange(len(sections)) >= len(preamble + body),
    )


def draw_section_ends(
    row: SectionRow, key: PRNGKeyArray, tick_rate_hz: Float[Array, ""], max_ticks: Int[Array, ""]
) -> Int[Array, " sections"]:
    """Draw the tick at which each section ends. The body is cut so that all fit `max_ticks`."""
    lengths, repeats, seconds = map(jnp.asarray, (row.pattern_lengths, row.repeats, row.seconds))
    size, inclusion = map(convert_to_uniform, words_at(key, np.arange(len(lengths))))
    by_count = repeats[:, 0] + jnp.floor(size * (repeats[:, 1] - repeats[:, 0] + 1))
    duration_s = seconds[:, 0] + size * (seconds[:, 1] - seconds[:, 0])
    by_time = jnp.floor(duration_s * tick_rate_hz / jnp.maximum(lengths, 1) + 0.5)
    ticks = jnp.minimum(jnp.maximum(by_count + by_time, 1) * lengths, MAX_TICKS).astype(jnp.int32)
    ticks *= inclusion < row.probabilities
    postamble_ends = jnp.minimum(jnp.cumsum(ticks * row.is_postamble), max_ticks)
    body_ends = jnp.cumsum(jnp.where(row.is_postamble, 0, ticks))
    return jnp.minimum(body_ends, max_ticks - postamble_ends[-1]) + postamble_ends


def draw_symbols(
    patterns: PatternRow,
    sections: SectionRow,
    ends: Int[Array, " sections"],
    key: PRNGKeyArray,
    tick_count: int,
) -> tuple[Int[Array, " {tick_count}"], Bool[Array, " {tick_count}"]]:
    """Return the symbol value at each tick, and whether it was random.

    Ticks after `ends[-1]` have arbitrary values.
    """
    section = jnp.cumsum(jnp.zeros(tick_count, jnp.int32).at[ends].add(1, mode="drop"))
    tick = jnp.arange(tick_count)
    start = take_clipped(jnp.pad(ends[:-1], (1, 0)), section)
    position = (tick - start) % take_clipped(jnp.maximum(sections.pattern_lengths, 1), section)
    entry = take_clipped(sections.pattern_offsets, section) + position
    time = jnp.where(take_clipped(sections.is_constant, section), start + position, tick)
    uniform = convert_to_uniform(words_at(key, time - take_clipped(patterns.lags, entry))[0])
    choice_count = take_clipped(patterns.choice_counts, entry)
    choice = (uniform * choice_count).astype(jnp.int32)
    symbols = take_clipped(patterns.choices, take_clipped(patterns.choice_offsets, entry) + choice)
    return symbols.astype(jnp.int32), choice_count > 1
