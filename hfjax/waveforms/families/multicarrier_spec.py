"""The keys of a multi-carrier variant, and their packing into a table row.

A block is a whole number of symbols. A tap is one carrier's pulse at one lag within a block.

There may be 512 carriers, in a band of about 200 times the baud under 20 Bd, and of 4 kHz or more
above that. A "tukey" pulse is OFDM with a cyclic prefix.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Complex, Float
from pydantic import Field, model_validator

from hfjax.core.base_config import BaseConfig
from hfjax.core.errors import UserError, format_choices
from hfjax.dsp.filters import chebyshev_window, root_raised_cosine
from hfjax.waveforms.families.base import Span, StaticLimit, limit_span
from hfjax.waveforms.families.schedule import (
    MAX_SEGMENT_COUNT,
    LevelSpan,
    ScheduledVariant,
    ScheduleRow,
    Segment,
)

BLOCK_POINTS = 512
PULSE_COUNT = 4
"""Each transmission draws one of this many pulses, which sample the span `shaping` evenly."""
KINDS = ("data", "steady", "reversing", "alternating", "fsk")
_MIN_BLOCK_RATE_HZ = 20
_MAX_CARRIER_COUNT = 512
# Interpolation images stay below -25 dB for a band of this fraction of the grid's rate.
_MAX_BAND_FRACTION = 0.4
_UNSHAPED_OVERLAP = 0.04
_NO_CLIPPING_DB = 30.0
# A cosine series within about 1% of the pulse of the original MT63 modem.
_MT63_HARMONICS = (0.2486, 0.4159, 0.2104, 0.0454, 0.0341, 0.0431, 0.0105)
_Times = Float[np.ndarray, " t"]


def _evaluate_tukey(position: _Times, overlap: float) -> _Times:
    edge = np.minimum(2 * position, 1 + overlap - 2 * position) / overlap
    return np.sin(np.pi / 2 * np.clip(edge, 0, 1)) ** 2


def _evaluate_rrc(position: _Times, roll_off: float) -> _Times:
    taper = np.clip(2 * np.sin(np.pi * position), 0, 1)
    return root_raised_cosine(6 * position - 3, roll_off) * taper


class _PulseShape(NamedTuple):
    """`evaluate` maps a position from 0 to 1, and the value of `shaping`, to the amplitude."""

    length_symbols: float
    half_width_bauds: float
    evaluate: Callable[[_Times, float], _Times]


_PULSE_SHAPES = {
    "tukey": _PulseShape(2, 0.75, _evaluate_tukey),
    "rrc": _PulseShape(6, 0.6, _evaluate_rrc),
    "chebyshev": _PulseShape(1, 1.5, lambda x, shaping: chebyshev_window(len(x), 100 * shaping)),
    "sine": _PulseShape(1, 1.1, lambda x, _: np.sin(np.pi * x)),
    "mt63": _PulseShape(
        2.56,
        0.8,
        lambda x, _: np.polynomial.chebyshev.chebval(-np.cos(2 * np.pi * x), _MT63_HARMONICS),
    ),
}


def _sample_pulse(shape: _PulseShape, shaping: float) -> _Times:
    point_count = round(shape.length_symbols * BLOCK_POINTS)
    return shape.evaluate((np.arange(point_count) + 0.5) / point_count, shaping)


class CarrierGroup(BaseConfig):
    """Carriers that are keyed alike.

    Attributes:
        hz: Audio frequencies, or the lowest one if `count` is above 1.
        count, spacing_hz: Each of `hz` starts this many carriers, this far apart.
        omit: The indices, from 0, of carriers that are not sent.
        kind: "data"; "steady"; "reversing" on every symbol; "alternating" between a pulse and
            silence; or "fsk", in which one carrier at a time is on.
        level_db: The level of each carrier, relative to the others in its segment.
        stagger: Delays in symbols, applied to the carriers cyclically.
        distinct_count: Carriers this many apart carry the same data.
        hold: For "fsk", the symbols that each tone lasts.
    """

    hz: tuple[Annotated[float, Field(ge=0, le=1e6)], ...] = Field(min_length=1, max_length=64)
    count: int = Field(1, ge=1, le=_MAX_CARRIER_COUNT)
    spacing_hz: float = Field(0.0, ge=0)
    omit: tuple[int, ...] = Field((), max_length=_MAX_CARRIER_COUNT)
    kind: Literal["data", "steady", "reversing", "alternating", "fsk"] = "data"
    level_db: LevelSpan = (0, 0)
    stagger: tuple[Annotated[float, Field(ge=0, lt=1)], ...] = Field((0.0,), min_length=1)
    distinct_count: int = Field(_MAX_CARRIER_COUNT, ge=1, le=_MAX_CARRIER_COUNT)
    hold: int = Field(1, ge=1, le=1000)

    @functools.cached_property
    def indices(self) -> list[int]:
        """The indices of the carriers that are sent."""
        return sorted(set(range(len(self.hz) * self.count)) - set(self.omit))

    @functools.cached_property
    def frequencies_hz(self) -> list[float]:
        return [self.hz[i // self.count] + i % self.count * self.spacing_hz for i in self.indices]


class PilotGrid(BaseConfig):
    """Known cells among the carriers of the group "data", counted from each segment's start.

    Attributes:
        frame_symbols: The period of the pilots' positions and values.
        symbols: The symbols of a frame in which every carrier is a pilot.
        signs: "+" or "-" for each carrier of those symbols. By default, all pilots have fixed
            pseudo-random phases.
        scattered: (x, y): symbol s has pilots on carriers x * (s mod y) + x * y * p.
        level_db: The pilots' level relative to the data's.
        edges: Whether the lowest and highest carriers carry only pilots.
    """

    frame_symbols: int = Field(ge=1, le=256)
    symbols: tuple[int, ...] = ()
    signs: str = Field("", pattern=r"^[+-]*$")
    scattered: (
        tuple[Annotated[int, Field(ge=1, le=64)], Annotated[int, Field(ge=1, le=64)]] | None
    ) = None
    level_db: float = Field(0.0, ge=-20, le=20)
    edges: bool = False

    def make_cells(self, carrier_indices: Sequence[int]) -> Complex[np.ndarray, "symbols carriers"]:
        """Return a frame of pilot values, with 0 where the cell is not a pilot."""
        symbol, carrier = np.meshgrid(range(self.frame_symbols), carrier_indices, indexing="ij")
        is_pilot = np.isin(symbol, self.symbols)
        values = np.exp(2j * np.pi * np.random.RandomState(0).uniform(size=symbol.shape))
        if self.signs:
            signs = [1 if sign == "+" else -1 for sign in self.signs]
            values = np.where(is_pilot, np.take(signs, carrier, mode="wrap"), values)
        if self.scattered:
            x, y = self.scattered
            is_pilot |= (carrier - x * (symbol % y)) % (x * y) == 0
        return is_pilot * values * 10 ** (self.level_db / 20)


class MulticarrierSegment(Segment):
    """`count` symbols on the carrier `groups`. With no groups, it is a gap."""

    groups: tuple[str, ...] = ("data",)

    @property
    def is_gap(self) -> bool:
        return not self.groups


class Taps(NamedTuple):
    """One value for each tap. `turns` are in one symbol, and `power` adds up to a carrier's."""

    lag: ArrayLike
    delay_points: ArrayLike
    is_shaped: ArrayLike
    baseband_turns: ArrayLike
    advance_turns: ArrayLike
    start_turns: ArrayLike
    has_random_start: ArrayLike
    group: ArrayLike
    carrier: ArrayLike
    stream: ArrayLike
    kind: ArrayLike
    hold: ArrayLike
    rank: ArrayLike
    group_size: ArrayLike
    has_data: ArrayLike
    power: ArrayLike


class MulticarrierRow(NamedTuple):
    schedule: ScheduleRow
    taps: Taps
    centre_hz: ArrayLike
    bandwidth_hz: ArrayLike
    carrier_count: ArrayLike
    spacing_hz: ArrayLike
    block_symbols: ArrayLike
    pulses: ArrayLike
    unshaped_pulse: ArrayLike
    is_group_on: ArrayLike
    group_level_spans_db: ArrayLike
    pilots: ArrayLike
    frame_symbols: ArrayLike
    period_symbols: ArrayLike
    clip_span_db: ArrayLike
    drift_hz_per_s: ArrayLike
    max_block_rate_hz: StaticLimit
    has_drift: StaticLimit
    has_clipping: StaticLimit


class MulticarrierVariant(ScheduledVariant):
    """Parallel carriers at one baud. `centre_hz` defaults to the middle of their band.

    Attributes:
        data: The carrier group named "data".
        groups: Further carrier groups, by name.
        segments: The parts of a transmission, in order.
        pulse: The pulse of every group but the steady and FSK ones.
        shaping: The overlap of "tukey" pulses in symbols, the roll-off of "rrc", or a hundredth
            of the sidelobe attenuation of "chebyshev" in dB.
        phase_step_turns: A rotation of the data on each symbol, which continues while idle.
        phases: How carriers start: "random"; "quadratic"; or "restart", in which each symbol
            counts its phase from the end of its guard interval.
        pilots: Known cells among the data.
        clip_db: The envelope's limit, relative to its RMS value.
        drift_hz_per_s: A linear sweep of all carriers, which restarts in every segment.
    """

    baud: float = Field(ge=1, le=1200)
    data: CarrierGroup
    groups: dict[str, CarrierGroup] = Field(default_factory=dict, max_length=16)
    segments: tuple[MulticarrierSegment, ...] = Field(
        (MulticarrierSegment(count=(1000, 1000)),), min_length=1, max_length=MAX_SEGMENT_COUNT
    )
    pulse: Literal["tukey", "rrc", "chebyshev", "sine", "mt63"] = "tukey"
    shaping: Annotated[Span, limit_span(0.01, 1)] = (0.02, 0.12)
    phase_step_turns: float = Field(0.0, ge=-1, le=1)
    phases: Literal["random", "quadratic", "restart"] = "random"
    pilots: PilotGrid | None = None
    clip_db: Annotated[Span, limit_span(0, _NO_CLIPPING_DB)] = (_NO_CLIPPING_DB, _NO_CLIPPING_DB)
    drift_hz_per_s: float = Field(0.0, ge=0, le=10_000)

    def list_segments(self) -> Sequence[tuple[Segment, int]]:
        return [(segment, 1) for segment in self.segments]

    @functools.cached_property
    def _groups(self) -> dict[str, CarrierGroup]:
        """The groups that some segment uses, with "data" first."""
        named = self.groups | {"data": self.data}
        names = ["data", *(name for segment in self.segments for name in segment.groups)]
        for name in names:
            if name not in named:
                raise UserError(f"segments: unknown group {name!r}; {format_choices(name, named)}")
            if not named[name].indices:
                raise UserError(f"the group {name!r} omits all of its carriers")
        return {name: named[name] for name in names}

    @property
    def _block_symbols(self) -> int:
        return max(1, int(self.baud / _MIN_BLOCK_RATE_HZ))

    @functools.cached_property
    def _band_hz(self) -> tuple[float, float]:
        frequencies_hz = [hz for group in self._groups.values() for hz in group.frequencies_hz]
        margin_hz = _PULSE_SHAPES[self.pulse].half_width_bauds * self.baud
        longest_s = max(segment.count[1] for segment in self.segments if segment.groups) / self.baud
        drift_hz = self.drift_hz_per_s * longest_s
        return min(frequencies_hz) - margin_hz, max(frequencies_hz) + drift_hz + margin_hz

    @model_validator(mode="after")
    def _check_carriers(self) -> "MulticarrierVariant":
        if sum(len(group.indices) for group in self._groups.values()) > _MAX_CARRIER_COUNT:
            raise UserError(f"the groups may have at most {_MAX_CARRIER_COUNT} carriers in all")
        if not any(segment.groups for segment in self.segments):
            raise UserError("segments: at least one must have groups")
        if "centre_hz" not in self.model_fields_set:
            object.__setattr__(self, "centre_hz", sum(self._band_hz) / 2)
        max_width_hz = _MAX_BAND_FRACTION * BLOCK_POINTS * self.baud / self._block_symbols
        if self.max_bandwidth_hz > max_width_hz:
            raise UserError(
                f"at baud = {self.baud:g}, the carriers must lie in {max_width_hz:.0f} Hz around "
                f"centre_hz, not {self.max_bandwidth_hz:.0f} Hz"
            )
        return self

    @property
    def max_bandwidth_hz(self) -> float:
        return 2 * max(abs(edge_hz - self.centre_hz) for edge_hz in self._band_hz) + 3 * self.baud

    def _list_taps(self, pilots: Complex[np.ndarray, "symbols carriers"]) -> list[Taps]:
        taps: list[Taps] = []
        guard_s = 1 / self.baud - 1 / (self.data.spacing_hz or self.baud)
        has_random_start = self.phases == "random" or (self.phases == "restart" and not self.pilots)
        first_carrier = 0
        for group_index, group in enumerate(self._groups.values()):
            size, is_shaped = len(group.indices), group.kind not in ("steady", "fsk")
            length = _PULSE_SHAPES[self.pulse if is_shaped else "tukey"].length_symbols
            restarts = self.phases == "restart" and group.kind in ("data", "fsk")
            step_turns = {"data": self.phase_step_turns, "reversing": 0.5}.get(group.kind, 0)
            for rank, (index, hz) in enumerate(
                zip(group.indices, group.frequencies_hz, strict=True)
            ):
                delay = group.stagger[index % len(group.stagger)] - (length - 1) // 2
                lags = range(
                    math.floor(-length - delay) + 1, math.ceil(self._block_symbols - delay)
                )
                has_data, power = True, 1 / size if group.kind == "fsk" else 1.0
                if group_index == 0 and self.pilots:
                    has_data = not (self.pilots.edges and rank in (0, size - 1))
                    power = np.where(
                        pilots[:, rank] != 0, abs(pilots[:, rank]) ** 2, has_data
                    ).mean()
                start_turns = index * (index + 1) / 1024 * (self.phases == "quadratic")
                tap = Taps(
                    lag=0,
                    delay_points=round(delay * BLOCK_POINTS),
                    is_shaped=is_shaped,
                    baseband_turns=(hz - self.centre_hz) / self.baud,
                    advance_turns=((hz * (not restarts) - self.centre_hz) / self.baud + step_turns)
                    % 1,
                    start_turns=(start_turns - hz * guard_s * restarts) % 1,
                    has_random_start=has_random_start and group.kind != "fsk",
                    group=group_index,
                    carrier=first_carrier + rank,
                    stream=first_carrier + (rank % group.distinct_count) * (group.kind != "fsk"),
                    kind=KINDS.index(group.kind),
                    hold=group.hold,
                    rank=rank,
                    group_size=size,
                    has_data=has_data,
                    power=power / len(lags),
                )
                taps += [tap._replace(lag=lag) for lag in lags]
            first_carrier += size
        return taps

    def pack_row(self) -> MulticarrierRow:
        pilots = (
            self.pilots.make_cells(self.data.indices) if self.pilots else np.zeros((1, 1), complex)
        )
        shapings = np.linspace(*self.shaping, PULSE_COUNT)
        pulses = np.array([_sample_pulse(_PULSE_SHAPES[self.pulse], value) for value in shapings])
        pulses *= np.sqrt(BLOCK_POINTS / np.sum(pulses**2, axis=1, keepdims=True))
        has_cycle = sum(not segment.once for segment in self.segments) > 1 and self.duration_s
        gaps_hz = np.diff(self.data.frequencies_hz)
        return MulticarrierRow(
            self.pack_schedule(),
            Taps(*map(np.array, zip(*self._list_taps(pilots), strict=True))),
            self.centre_hz,
            self.max_bandwidth_hz - 3 * self.baud,
            len(self.data.indices),
            gaps_hz.min() if gaps_hz.size else 0.0,
            self._block_symbols,
            # The zeros at the ends are what times outside a pulse are clipped to.
            np.pad(pulses, ((0, 0), (1, 1))),
            np.pad(_sample_pulse(_PULSE_SHAPES["tukey"], _UNSHAPED_OVERLAP), 1),
            np.array([[name in s.groups for name in self._groups] for s in self.segments]),
            np.array([group.level_db for group in self._groups.values()], float),
            # The last column is what carriers outside the group "data" are clipped to.
            np.pad(pilots, ((0, 0), (0, 1))),
            len(pilots),
            len(pilots) if self.pilots else -1 if has_cycle else 0,
            np.array(self.clip_db, float),
            self.drift_hz_per_s,
            StaticLimit(self.baud / self._block_symbols),
            StaticLimit(self.drift_hz_per_s > 0),
            StaticLimit(self.clip_db[0] < _NO_CLIPPING_DB),
        )
