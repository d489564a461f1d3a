"""Serial-tone modems: root-raised-cosine PSK or QAM with preambles, probes and scramblers."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Int, PRNGKeyArray
from pydantic import Field

from hfjax.core.types import SignalParameters
from hfjax.dsp.block_synthesis import synthesise_blocks
from hfjax.dsp.codes import get_walsh_chip
from hfjax.dsp.dynamic_modulators import take_clipped
from hfjax.dsp.filters import root_raised_cosine
from hfjax.dsp.oscillator import make_phasor, to_phase
from hfjax.dsp.random import words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import map_real_imag, multiply_signals
from hfjax.dsp.window import Window
from hfjax.waveforms.constellations import POINT_COUNT, map_to_points
from hfjax.waveforms.families.base import (
    Family,
    Span,
    StaticLimit,
    limit_span,
)
from hfjax.waveforms.families.schedule import (
    MAX_SEGMENT_COUNT,
    Schedule,
    ScheduledVariant,
    ScheduleRow,
    Segment,
    sample_schedule,
    scale_to_span,
)
from hfjax.waveforms.symbol_patterns import (
    DATA_FLAG,
    MAX_PATTERN_LENGTH,
    PHASE_STEPS,
    Pattern,
    add_phases,
    parse_pattern,
)

_BLOCK_SYMBOLS, _POINTS_PER_SYMBOL = 32, 6
# Truncating the pulse this many symbols from its peak leaves sidelobes near -50 dB at roll-off 0.2.
_PULSE_HALF_LENGTH = 11
_ROLL_OFF_COUNT = 4


class SerialSegment(Segment):
    """`count` repetitions of a pattern, in the notation of `symbol_patterns`.

    Attributes:
        symbols: The pattern. Without it, the segment is a gap of `count` symbols.
        scrambler: Phases added cyclically to the symbols, from the segment's start.
        scrambles_probes: If false, the scrambler steps and applies on data symbols only.
        random_period: If above 0, the period of a further scrambler, which each transmission draws.
            It replaces a sequence that is not published.
        chips: How many consecutive symbols carry one data value.
        walsh_rows: If above 1, a data value selects one of that many Walsh functions.
    """

    symbols: str | None = None
    scrambler: str | None = None
    scrambles_probes: bool = True
    random_period: int = Field(0, ge=0, le=MAX_PATTERN_LENGTH)
    chips: int = Field(1, ge=1, le=MAX_PATTERN_LENGTH)
    walsh_rows: Literal[1, 2, 4, 8, 16, 32, 64] = 1

    @property
    def is_gap(self) -> bool:
        return self.symbols is None

    def scramble_pattern(self, frame: Pattern, scrambler: Pattern) -> Pattern:
        """Return one period of the scrambled segment, or its start if that period is too long."""
        is_scrambled = (frame >= DATA_FLAG) | self.scrambles_probes
        frame_count = len(scrambler) // math.gcd(int(is_scrambled.sum()), len(scrambler))
        frame_count = max(1, min(frame_count, int(self.count[1]), MAX_PATTERN_LENGTH // len(frame)))
        pattern, is_scrambled = np.tile(frame, frame_count), np.tile(is_scrambled, frame_count)
        phases = np.resize(scrambler, is_scrambled.sum())
        pattern[is_scrambled] = add_phases(pattern[is_scrambled], phases)
        return pattern


class SerialToneRow(NamedTuple):
    schedule: ScheduleRow
    centre_hz: ArrayLike
    roll_off_span: ArrayLike
    pulses: ArrayLike
    patterns: ArrayLike
    pattern_starts: ArrayLike
    pattern_lengths: ArrayLike
    is_gap: ArrayLike
    random_periods: ArrayLike
    chips: ArrayLike
    walsh_rows: ArrayLike
    frame_symbols: ArrayLike
    max_baud: StaticLimit


class SerialToneVariant(ScheduledVariant):
    """A serial tone.

    Attributes:
        roll_off: The span of the pulse's roll-off, which differs between makers.
        sequences: Named patterns. Each may use those before it.
        segments: The parts of a transmission, in order.
        frame_symbols: The frame period to report. By default it is the ARQ cycle, if there is
            one, or else the length of the last segment's pattern.
    """

    roll_off: Annotated[Span, limit_span(0.1, 1)] = (0.2, 0.35)
    sequences: dict[str, str] = Field(default_factory=dict, max_length=32)
    segments: tuple[SerialSegment, ...] = Field(min_length=1, max_length=MAX_SEGMENT_COUNT)
    frame_symbols: int | None = Field(None, ge=0, le=MAX_PATTERN_LENGTH)

    @functools.cached_property
    def _frames_and_scramblers(self) -> list[tuple[Pattern, Pattern]]:
        named: dict[str, Pattern] = {}
        for name, text in self.sequences.items():
            named[name] = parse_pattern(text, named)
        return [
            (parse_pattern(s.symbols or "0", named), parse_pattern(s.scrambler or "0", named))
            for s in self.segments
        ]

    def list_segments(self) -> Sequence[tuple[Segment, int]]:
        lengths = [len(frame) for frame, _ in self._frames_and_scramblers]
        return list(zip(self.segments, lengths, strict=True))

    @property
    def max_bandwidth_hz(self) -> float:
        return self.baud * (1 + self.roll_off[1])

    def pack_row(self) -> SerialToneRow:
        patterns = [
            segment.scramble_pattern(*pair)
            for segment, pair in zip(self.segments, self._frames_and_scramblers, strict=True)
        ]
        lengths = np.array([len(pattern) for pattern in patterns])
        has_cycle = sum(not segment.once for segment in self.segments) > 1 and self.duration_s
        default_frame_symbols = -1 if has_cycle else self.list_segments()[-1][1]
        point_count = _PULSE_HALF_LENGTH * _POINTS_PER_SYMBOL
        time = np.arange(-point_count, point_count + 1) / _POINTS_PER_SYMBOL
        roll_offs = np.linspace(*self.roll_off, _ROLL_OFF_COUNT)
        return SerialToneRow(
            self.pack_schedule(),
            self.centre_hz,
            np.array(self.roll_off),
            np.array([np.pad(root_raised_cosine(time, roll_off), 1) for roll_off in roll_offs]),
            np.concatenate(patterns),
            np.cumsum(lengths) - lengths,
            lengths,
            np.array([segment.is_gap for segment in self.segments]),
            np.array([segment.random_period for segment in self.segments]),
            np.array([segment.chips for segment in self.segments]),
            np.array([segment.walsh_rows for segment in self.segments]),
            default_frame_symbols if self.frame_symbols is None else self.frame_symbols,
            StaticLimit(self.baud),
        )


class SerialToneParameters(NamedTuple):
    transmission: SignalParameters
    row: SerialToneRow
    schedule: Schedule
    pulse: Float[Array, "*batch points"]


def sample_parameters(row: SerialToneRow, key: PRNGKeyArray) -> SerialToneParameters:
    """Draw the schedule and the roll-off."""
    rng, baud = RandomStream(key), row.schedule.baud
    schedule = sample_schedule(row.schedule, rng.next_key())
    pulse_index = rng.draw_uniform(0, _ROLL_OFF_COUNT).astype(jnp.int32)
    roll_off = scale_to_span(row.roll_off_span, pulse_index / (_ROLL_OFF_COUNT - 1))
    period = jnp.where(jnp.less(row.frame_symbols, 0), schedule.cycle_length, row.frame_symbols)
    transmission = SignalParameters(
        row.centre_hz,
        baud * (1 + 0.45 * roll_off),
        schedule.duration_s,
        baud,
        period_s=period / baud,
    )
    pulse = jnp.take(jnp.asarray(row.pulses), pulse_index, axis=0, mode="clip")
    return SerialToneParameters(transmission, row, schedule, pulse)


def compute_symbols(
    parameters: SerialToneParameters, key: PRNGKeyArray, index: Int[Array, "*n"]
) -> Complex[Array, "*n"]:
    """Return the symbols at `index`. The data is random and uncoded, and zero while idle."""
    row, schedule = parameters.row, parameters.schedule
    segment, offset = schedule.locate_symbols(index)
    in_pattern = offset % take_clipped(row.pattern_lengths, segment)
    code = take_clipped(row.patterns, take_clipped(row.pattern_starts, segment) + in_pattern)
    chip = offset % take_clipped(row.chips, segment)
    word, _ = words_at(key, index - chip)
    is_active = (word >> 8) < schedule.get_activity(index - chip) * 2.0**24
    value = (word % POINT_COUNT).astype(jnp.int32) * is_active
    walsh_rows, is_data = take_clipped(row.walsh_rows, segment), code >= DATA_FLAG
    walsh_chip = get_walsh_chip(value & (walsh_rows - 1), chip) * is_data
    # Point 0 of constellation 0, BPSK, is 1.
    is_mapped = is_data & (walsh_rows == 1)
    point = map_to_points(
        take_clipped(schedule.constellations, segment) * is_mapped, value * is_mapped
    )
    gain = take_clipped(jnp.where(row.is_gap, 0, schedule.gains), segment)
    gain *= (index >= 0) & (index + 0.5 < schedule.duration_s * row.schedule.baud)
    random_period = take_clipped(row.random_periods, segment)
    _, random_word = words_at(key, offset % jnp.maximum(random_period, 1))
    random_tribit = (random_word & 7) * (random_period > 0)
    turns = (code % DATA_FLAG) / PHASE_STEPS + walsh_chip / 2 + random_tribit / 8
    return multiply_signals(point, make_phasor(to_phase(turns), gain))


def modulate(
    parameters: SerialToneParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the baseband signal. Symbol m peaks at (m + 1/2) / baud."""
    lags = np.arange(-_PULSE_HALF_LENGTH, _BLOCK_SYMBOLS + _PULSE_HALF_LENGTH)
    peak_points = lags * _POINTS_PER_SYMBOL + _POINTS_PER_SYMBOL // 2
    from_peak = np.arange(_BLOCK_SYMBOLS * _POINTS_PER_SYMBOL) - peak_points[:, None]
    basis = take_clipped(parameters.pulse, from_peak + len(parameters.pulse) // 2)

    def compute_weights(block: Int[Array, "blocks 1"]) -> Complex[Array, "blocks taps"]:
        # A block's taps reach into the block on each side, so each symbol is computed once.
        index = (block[0] - 1) * _BLOCK_SYMBOLS + jnp.arange((len(block) + 2) * _BLOCK_SYMBOLS)

        def gather_taps(part: Array) -> Array:
            rows = part.reshape(-1, _BLOCK_SYMBOLS)
            before, after = rows[:-2, -_PULSE_HALF_LENGTH:], rows[2:, :_PULSE_HALF_LENGTH]
            return jnp.concatenate([before, rows[1:-1], after], axis=1)

        return map_real_imag(gather_taps, compute_symbols(parameters, key, index))

    block_rate_hz = parameters.transmission.baud / _BLOCK_SYMBOLS
    max_block_rate_hz = parameters.row.max_baud.value / _BLOCK_SYMBOLS
    return synthesise_blocks(compute_weights, basis, block_rate_hz, max_block_rate_hz, window)


FAMILY = Family("serial_tone", SerialToneVariant, sample_parameters, modulate)
