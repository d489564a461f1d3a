"""The timeline of a modem: leading segments sent once, then a cycle of segments that repeats.

The serial-tone and multi-carrier families share it for preambles, bursts, replies and gaps.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from pydantic import BeforeValidator, Field, model_validator

from hfjax.core.base_config import BaseConfig
from hfjax.core.errors import UserError
from hfjax.dsp.dynamic_modulators import take_clipped
from hfjax.dsp.random_stream import RandomStream
from hfjax.waveforms.constellations import CONSTELLATION_NAMES, ConstellationName
from hfjax.waveforms.families.base import Span, Variant, limit_span

MAX_SEGMENT_COUNT = 32
MAX_DURATION_S = 3600.0
_RUN_COUNT = 64
LevelSpan = Annotated[Span, limit_span(-60, 30)]


def scale_to_span(span: Float[ArrayLike, "*n 2"], uniform: Float[ArrayLike, "..."]) -> Array:
    """Map variates in [0, 1) linearly onto spans, whose last axis is (low, high)."""
    span = jnp.asarray(span)
    return span[..., 0] + (span[..., 1] - span[..., 0]) * uniform


class Segment(BaseConfig):
    """A part of a transmission. Each transmission draws one value from every span.

    Attributes:
        count: The segment's length, in the family's unit.
        once: Whether it is sent only at the start, instead of in every cycle.
        level_db: Its power, relative to 1.
        probability: The probability that it is audible. It takes its time either way.
        constellation: Replaces the constellation that the transmission drew.
    """

    count: Annotated[Span, limit_span(0, 100_000)] = (1, 1)
    once: bool = False
    level_db: LevelSpan = (0, 0)
    probability: float = Field(1.0, ge=0, le=1)
    constellation: ConstellationName | None = None

    @property
    @abstractmethod
    def is_gap(self) -> bool:
        """Whether nothing is sent."""


class ScheduleRow(NamedTuple):
    baud: ArrayLike
    duration_s: ArrayLike
    idle_probability: ArrayLike
    constellation_options: ArrayLike
    option_count: ArrayLike
    unit_symbols: ArrayLike
    count_spans: ArrayLike
    is_once: ArrayLike
    level_spans_db: ArrayLike
    probabilities: ArrayLike
    constellations: ArrayLike


class ScheduledVariant(Variant):
    """The keys that both families have.

    Attributes:
        baud: Symbols a second.
        duration_s: The length of a transmission. Without it, each segment is sent once.
        constellation: One name, or a list from which each transmission draws.
        idle_probability: The fraction of transmissions that have runs with little or no data.
    """

    baud: float = Field(ge=1, le=48_000)
    duration_s: float | None = Field(None, gt=0, le=MAX_DURATION_S)
    constellation: Annotated[
        tuple[ConstellationName, ...],
        BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
        Field(min_length=1, max_length=32),
    ] = ("qpsk",)
    idle_probability: float = Field(0.0, ge=0, le=1)

    @abstractmethod
    def list_segments(self) -> Sequence[tuple[Segment, int]]:
        """Return each segment with the number of symbols in one unit of its `count`."""

    @model_validator(mode="after")
    def _check_segments(self) -> "ScheduledVariant":
        segments = [segment for segment, _ in self.list_segments()]
        is_once = [segment.once for segment in segments]
        if is_once != sorted(is_once, reverse=True):
            raise UserError("segments: those with once = true must come first")
        if not any(segment.count[0] >= 1 for segment in segments if not segment.once):
            raise UserError("segments: one without once = true must have a count of at least 1")
        if any(bound % 1 for segment in segments for bound in segment.count):
            raise UserError("segments: each count must be an integer")
        if self._compute_single_pass_s() > MAX_DURATION_S:
            raise UserError(f"segments: together they must last at most {MAX_DURATION_S:g} s")
        return self

    def _compute_single_pass_s(self) -> float:
        return sum(segment.count[1] * unit for segment, unit in self.list_segments()) / self.baud

    @property
    def max_gap_s(self) -> float:
        return (
            sum(
                segment.count[1] * unit
                for segment, unit in self.list_segments()
                if segment.is_gap or segment.probability < 1
            )
            / self.baud
        )

    @property
    def max_duration_s(self) -> float:
        return self.duration_s or self._compute_single_pass_s()

    def pack_schedule(self) -> ScheduleRow:
        """Return the schedule's part of the table row."""
        segments, unit_symbols = zip(*self.list_segments(), strict=True)
        indices = {name: index for index, name in enumerate((None, *CONSTELLATION_NAMES), -1)}
        return ScheduleRow(
            self.baud,
            self.duration_s or 0.0,
            self.idle_probability,
            np.array([indices[name] for name in self.constellation]),
            len(self.constellation),
            np.array(unit_symbols),
            np.array([np.add(segment.count, (0.0, 1.0)) for segment in segments]),
            np.array([segment.once for segment in segments]),
            np.array([segment.level_db for segment in segments], float),
            np.array([segment.probability for segment in segments]),
            np.array([indices[segment.constellation] for segment in segments]),
        )


class Schedule(NamedTuple):
    """One transmission's timeline. Lengths are in symbols.

    `activities` has, for each run of `run_length` symbols, the fraction of them that carry data.
    """

    ends: Int[Array, "*batch segments"]
    intro_length: Int[Array, "*batch"]
    cycle_length: Int[Array, "*batch"]
    duration_s: Float[Array, "*batch"]
    gains: Float[Array, "*batch segments"]
    constellations: Int[Array, "*batch segments"]
    run_length: Int[Array, "*batch"]
    activities: Float[Array, "*batch runs"]

    def locate_symbols(self, index: Int[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"]]:
        """Return each symbol's segment, and its offset from that segment's start."""
        in_cycle = self.intro_length + (index - self.intro_length) % self.cycle_length
        position = jnp.where(index < self.intro_length, jnp.maximum(index, 0), in_cycle)
        is_past = position[..., None] >= self.ends
        return is_past.sum(-1), position - jnp.where(is_past, self.ends, 0).max(-1)

    def get_activity(self, index: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """Return the activity of each symbol's run."""
        return take_clipped(self.activities, index // self.run_length % _RUN_COUNT)


def sample_schedule(row: ScheduleRow, key: PRNGKeyArray) -> Schedule:
    """Draw the segments' lengths, levels and constellation, and the idle runs."""
    rng, segment_count = RandomStream(key), np.shape(row.unit_symbols)[0]
    counts = scale_to_span(row.count_spans, rng.draw_uniform_array(segment_count))
    # Rounding can carry a variate just below 1 up to the exclusive end of its span.
    counts = jnp.minimum(counts, jnp.asarray(row.count_spans)[:, 1] - 1).astype(jnp.int32)
    lengths = counts * row.unit_symbols
    ends, intro_length = jnp.cumsum(lengths), jnp.sum(lengths * row.is_once)
    levels_db = scale_to_span(row.level_spans_db, rng.draw_uniform_array(segment_count))
    is_audible = rng.draw_uniform_array(segment_count) < row.probabilities
    option = (rng.draw_uniform() * row.option_count).astype(jnp.int32)
    drawn_constellation = take_clipped(row.constellation_options, option)
    # Of the runs in a transmission that idles, 3 in 8 have no data and 1 in 8 have only data.
    activities = jnp.clip(2 * rng.draw_uniform_array(_RUN_COUNT) - 0.75, 0, 1) ** 2
    return Schedule(
        ends,
        intro_length,
        ends[-1] - intro_length,
        jnp.where(row.duration_s, row.duration_s, ends[-1] / row.baud),
        10 ** (levels_db / 20) * is_audible,
        jnp.where(jnp.less(row.constellations, 0), drawn_constellation, row.constellations),
        (rng.draw_log_uniform(1, 12) * row.baud).astype(jnp.int32),
        jnp.where(rng.draw_bernoulli(row.idle_probability), activities, 1),
    )
