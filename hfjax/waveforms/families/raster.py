"""Pictures scanned line by line on continuous-phase FM: weather fax and SSTV.

A line is offset by up to half the line rate, so that it holds whole cycles.
"""

import math
from typing import Annotated, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Int, PRNGKeyArray
from pydantic import Field, model_validator

from hfjax.core.errors import UserError
from hfjax.core.types import SignalParameters
from hfjax.dsp.dynamic_modulators import compute_symbol_time, take_clipped
from hfjax.dsp.oscillator import make_phasor, to_phase
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.window import Window
from hfjax.waveforms.families.base import (
    Family,
    Span,
    StaticLimit,
    Variant,
    limit_span,
)
from hfjax.waveforms.families.schedule import scale_to_span
from hfjax.waveforms.payloads.image import COLUMN_COUNT, draw_chart_lines, draw_smooth_field

LINE_POINTS = 1800
_DEVIATION_HZ = 400.0
_COMPONENTS = ("tone", "luma", "red", "green", "blue", "red-chroma", "blue-chroma")
_Tone = Annotated[float, Field(ge=100, le=4000)]
_Milliseconds = Annotated[float, Field(gt=0, le=5000)]
_Content = _Tone | Literal["luma", "red", "green", "blue", "red-chroma", "blue-chroma"]
_LineCount = Annotated[int, Field(ge=0, le=1000)]


def _list_vis_tones(code: int) -> list[tuple[float, float]]:
    """Return the SSTV header as (Hz, ms): leader, start bit, 7 bits, even parity and stop bit."""
    bits = [(code >> shift) & 1 for shift in range(7)] + [code.bit_count() % 2]
    tones_hz = [1200, *(1100 if bit else 1300 for bit in bits), 1200]
    return [(1900, 300), (1200, 10), (1900, 300), *((tone_hz, 30) for tone_hz in tones_hz)]


class RasterRow(NamedTuple):
    """Section i of a transmission repeats `templates_hz[i]` until line `section_ends[i]`."""

    centre_hz: ArrayLike
    bandwidth_hz: ArrayLike
    line_s: ArrayLike
    templates_hz: ArrayLike
    section_ends: ArrayLike
    section_count: ArrayLike
    image_section: ArrayLike
    components: ArrayLike
    x: ArrayLike
    photograph_span: ArrayLike
    max_line_rate_hz: StaticLimit


class RasterVariant(Variant):
    """A picture with black at 1500 Hz and white at 2300 Hz.

    Attributes:
        line: The parts of a line as (content, milliseconds). Content is a tone in Hz or a colour
            component.
        line_count: The lines of picture.
        vis_code: If set, the SSTV header with this code comes first.
        start: Sections before the picture, as (hz, line count). A line alternates black and white
            at `hz`; or, for 0, is a phasing line, which is the picture's tones on their opposite.
        stop: The same, after the picture.
        photograph: The weight of a smooth picture against a chart.
    """

    centre_hz: float = 1900.0
    line: tuple[tuple[_Content, _Milliseconds], ...] = Field(min_length=1, max_length=32)
    line_count: int = Field(ge=1, le=2000)
    vis_code: int | None = Field(None, ge=0, le=127)
    start: tuple[tuple[Annotated[float, Field(ge=0, le=1000)], _LineCount], ...] = Field(
        (), max_length=4
    )
    stop: tuple[tuple[Annotated[float, Field(ge=0, le=1000)], _LineCount], ...] = Field(
        (), max_length=4
    )
    photograph: Annotated[Span, limit_span(0, 1)] = (0, 0)

    @model_validator(mode="after")
    def _check_line(self) -> "RasterVariant":
        if not 0.1 <= self._line_s <= 2:
            raise UserError(f"line: must last 100 to 2000 ms in all, not {self._line_s * 1000:g}")
        return self

    @property
    def _line_s(self) -> float:
        return sum(length_ms for _, length_ms in self.line) / 1000

    @property
    def _header_line_count(self) -> int:
        return 0 if self.vis_code is None else math.ceil(0.91 / self._line_s)

    @property
    def max_bandwidth_hz(self) -> float:
        return 2200.0

    @property
    def max_gap_s(self) -> float:
        return 0.0

    @property
    def max_duration_s(self) -> float:
        tone_line_count = sum(count for _, count in self.start + self.stop)
        return (self._header_line_count + tone_line_count + self.line_count) * self._line_s

    def pack_row(self) -> RasterRow:
        time_ms = (np.arange(LINE_POINTS) + 0.5) / LINE_POINTS * self._line_s * 1000
        contents, lengths_ms = zip(*self.line, strict=True)
        part = np.searchsorted(np.cumsum(lengths_ms), time_ms)
        x = 1 - (np.cumsum(lengths_ms)[part] - time_ms) / np.take(lengths_ms, part)
        components = np.array(
            [_COMPONENTS.index(c) if isinstance(c, str) else 0 for c in contents]
        )[part]
        line_hz = np.array([1900.0 if isinstance(c, str) else c for c in contents])[part]

        def make_section(rate_hz: float, line_count: int) -> tuple[np.ndarray, int]:
            if rate_hz == 0:
                return np.where(components == 0, line_hz, 3800 - line_hz[0]), line_count
            return 1500 + 800 * (time_ms * rate_hz / 500 // 1 % 2), line_count

        sections = []
        if self.vis_code is not None:
            # The leader is lengthened, so that the header ends as the first line starts.
            tones_hz, tone_lengths_ms = zip(*_list_vis_tones(self.vis_code), strict=True)
            ends_ms = np.cumsum(tone_lengths_ms) - sum(tone_lengths_ms)
            for index in range(-self._header_line_count, 0):
                tone = np.searchsorted(ends_ms, time_ms + index * self._line_s * 1000)
                sections.append((np.take(tones_hz, tone), 1))
        sections += [make_section(*section) for section in self.start]
        image_section = len(sections)
        sections += [(line_hz, self.line_count), *(make_section(*section) for section in self.stop)]
        templates_hz, line_counts = zip(*sections, strict=True)
        return RasterRow(
            self.centre_hz,
            1600.0,
            self._line_s,
            np.array(templates_hz, float) - 1900,
            np.cumsum(line_counts),
            len(sections),
            image_section,
            components,
            x,
            np.array(self.photograph, float),
            StaticLimit(1 / self._line_s),
        )


class RasterParameters(NamedTuple):
    transmission: SignalParameters
    row: RasterRow


def sample_parameters(row: RasterRow, key: PRNGKeyArray) -> RasterParameters:
    """Return the row's parameters: only the picture is random."""
    duration_s = jnp.max(row.section_ends) * row.line_s
    transmission = SignalParameters(
        row.centre_hz, row.bandwidth_hz, duration_s, shift_hz=2 * _DEVIATION_HZ, period_s=row.line_s
    )
    return RasterParameters(transmission, row)


def compute_line_tones_hz(
    row: RasterRow, key: PRNGKeyArray, line_indices: Int[Array, " lines"]
) -> Float[Array, "lines points"]:
    """Return the baseband frequency at each point of the given lines."""
    rng, component = RandomStream(key), jnp.asarray(row.components)
    columns = jnp.asarray(row.x * COLUMN_COUNT).astype(jnp.int32)
    chart = jnp.take(draw_chart_lines(rng.next_key(), line_indices), columns, axis=1, mode="clip")
    y = line_indices[:, None] * row.line_s / rng.draw_log_uniform(15, 120)
    luma = 0.5 + rng.draw_uniform(-0.25, 0.25)
    luma += rng.draw_uniform(0.4, 1.6) * draw_smooth_field(rng.next_key(), row.x, y)
    luma = chart + scale_to_span(row.photograph_span, rng.draw_uniform()) * (luma - chart)
    # Each colour component takes another part of one smooth field.
    colour = rng.draw_uniform(0.05, 0.9) * draw_smooth_field(
        rng.next_key(), row.x, y + 0.7 * component
    )
    is_chroma = component >= _COMPONENTS.index("red-chroma")
    brightness = jnp.where(is_chroma, 0.5, luma) + colour * (component > _COMPONENTS.index("luma"))
    is_section = np.arange(np.shape(row.section_ends)[0]) < row.section_count - 1
    section = ((line_indices[:, None] >= row.section_ends) & is_section).sum(1)
    is_image = (section == row.image_section)[:, None] & (component > 0)
    templates_hz = jnp.take(jnp.asarray(row.templates_hz), section, axis=0, mode="clip")
    return jnp.where(is_image, _DEVIATION_HZ * jnp.clip(2 * brightness - 1, -1, 1), templates_hz)


def modulate(
    parameters: RasterParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the baseband signal."""
    row = parameters.row
    line, fraction = compute_symbol_time(window, 1 / row.line_s)
    line_count = int(window.count / window.rate_hz * row.max_line_rate_hz.value) + 2
    tones_hz = compute_line_tones_hz(row, key, line[0] + jnp.arange(line_count))
    turns = tones_hz * (row.line_s / LINE_POINTS)
    phases = jnp.cumsum(to_phase(turns), axis=1)
    # An offset of up to half the line rate gives each line whole cycles, so that a window needs
    # no line before its own.
    excess_turns = phases[:, -1].astype(jnp.int32) * 2.0**-32
    point, in_point = jnp.divmod(fraction * LINE_POINTS, 1)
    index = (line - line[0]) * LINE_POINTS + point.astype(jnp.int32)
    correction = take_clipped(turns.ravel(), index) * (in_point - 1)
    correction -= take_clipped(excess_turns, line - line[0]) * fraction
    return make_phasor(take_clipped(phases.ravel(), index) + to_phase(correction))


FAMILY = Family("raster", RasterVariant, sample_parameters, modulate)
