"""The waterfall's history in bounded memory, and tiles of it at a browser's resolution."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32, Shaped, UInt8
from pydantic import BaseModel, Field, FiniteFloat

from hfjax.core.arithmetic import ceil_div
from hfjax.wideband.events import SpectrumRow

DB_PER_CODE, FLOOR_CODE = 0.5, 48
"""A stored byte is the level above the row's noise floor. 0 means no data."""
_MAX_BIN_COUNTS = 65536, 16384, 16384, 16384
_LEVEL_RATIO = 8
"""Each level's rows last this many times longer than those of the level below."""
_MAX_FLOOR_STEP_DB = 10.0
# `reduceat` has a fixed cost for each output, which dominates at small factors.
_MAX_STRIDED_FACTOR = 12
_TINY_DENSITY, _MAX_POWER = np.float32(1e-30), np.float32(1e11)


class TileQuery(BaseModel):
    """A viewport, its size in pixels, and the part of it that the browser already has.

    Attributes:
        end_s: None follows the newest row.
        layout: The `Tile.layout` of the rows `first_row` to `end_row` in the browser.
    """

    low_hz: FiniteFloat
    high_hz: FiniteFloat
    span_s: float = Field(ge=1e-3, le=1e10)
    end_s: float | None = Field(None, ge=-1e10, le=1e10)
    width: int = Field(ge=1, le=4096)
    height: int = Field(ge=1, le=2048)
    layout: str = ""
    first_row: int = 0
    end_row: int = 0


@dataclass(frozen=True)
class Tile:
    """Row `i` starts at `i * row_s`, and column `j` at `low_hz + j * column_hz`.

    Attributes:
        layout: Equal for two tiles whose rows can be joined.
        codes: The rows up to `end_row`, oldest first.
        is_appended: `codes` continues the rows that the browser has.
    """

    layout: str
    low_hz: float
    column_hz: float
    row_s: float
    end_row: int
    is_appended: bool
    codes: UInt8[np.ndarray, "rows columns"]


def _pool_maximum(
    values: Shaped[np.ndarray, " bins"], factor: int
) -> Shaped[np.ndarray, " pooled"]:
    """The maximum keeps a narrow signal visible at any zoom, where a mean would not."""
    if factor > _MAX_STRIDED_FACTOR:
        return np.maximum.reduceat(values, np.arange(0, len(values), factor))
    pooled = values[::factor].copy()
    for offset in range(1, factor):
        part = values[offset::factor]
        np.maximum(pooled[: len(part)], part, out=pooled[: len(part)])
    return pooled


class _Level:
    """A ring buffer of rows, which averages them into the rows of a coarser level."""

    def __init__(
        self, row_s: float, bin_hz: float, shape: tuple[int, int], coarser: "_Level | None"
    ) -> None:
        self.row_s, self.bin_hz, self.end_row = row_s, bin_hz, 0
        self.codes = np.zeros(shape, np.uint8)
        self._coarser, self._summed_count = coarser, 0
        self._sum = np.zeros(shape[1], np.float32)

    @property
    def first_row(self) -> int:
        return max(0, self.end_row - len(self.codes))

    def write_row(self, index: int, power: Float32[np.ndarray, " bins"]) -> None:
        if index < self.end_row:
            return
        if index // _LEVEL_RATIO != (self.end_row - 1) // _LEVEL_RATIO:
            self._write_mean()
        capacity = len(self.codes)
        self.codes[np.arange(max(self.end_row, index - capacity), index) % capacity] = 0
        codes = np.log10(power + _TINY_DENSITY) * np.float32(10 / DB_PER_CODE) + (FLOOR_CODE + 0.5)
        self.codes[index % capacity] = np.clip(codes, 1, 255)
        self.end_row = index + 1
        self._sum += power
        self._summed_count += 1
        if self.end_row % _LEVEL_RATIO == 0:
            self._write_mean()

    def flush_rows(self) -> None:
        self._write_mean()
        if self._coarser:
            self._coarser.flush_rows()

    def _write_mean(self) -> None:
        if self._coarser and self._summed_count:
            factor = round(self._coarser.bin_hz / self.bin_hz)
            mean = _pool_maximum(self._sum, factor) / self._summed_count
            self._coarser.write_row((self.end_row - 1) // _LEVEL_RATIO, mean)
        self._sum[:], self._summed_count = 0, 0


class Waterfall:
    """Recent rows at full resolution, and older ones at three coarser levels.

    One thread writes, and any may read with no lock: at worst, a reader sees the oldest row while
    it is being replaced.

    Args:
        max_bytes: The limit of the finest level. Each other level takes at most a quarter of it.
        max_row_count: The limit of each level.
        is_preallocated: Occupy the memory from the first row, so that it never grows afterwards.
    """

    def __init__(self, max_bytes: int, max_row_count: int, is_preallocated: bool) -> None:
        self._max_bytes, self._max_row_count = max_bytes, max_row_count
        self._is_preallocated = is_preallocated
        self._levels: list[_Level] = []
        self._low_hz, self._floor_db = 0.0, -math.inf

    @property
    def end_s(self) -> float:
        """The end of the newest row."""
        return self._levels[0].end_row * self._levels[0].row_s if self._levels else 0.0

    def add_row(self, row: SpectrumRow) -> None:
        """Store `row`. All rows have the first one's bins and duration, and may have gaps."""
        if not self._levels:
            self._allocate_levels(row)
        finest = self._levels[0]
        density = _pool_maximum(row.density, round(finest.bin_hz / row.bin_hz))
        density[~np.isfinite(density)] = 0
        values = np.sort(density[:: 1 + len(density) // 1024])
        # In a receiver's audio, the median can lie 100 dB down in the filter's stopband.
        floor = max(values[len(values) // 2], 1e-4 * values[len(values) * 19 // 20])
        floor_db = 10 * math.log10(floor + _TINY_DENSITY)
        # Smoothing keeps static crashes visible. A step is a change of gain, or digital silence.
        if abs(floor_db - self._floor_db) > _MAX_FLOOR_STEP_DB:
            self._floor_db = floor_db
        self._floor_db += 0.02 * (floor_db - self._floor_db)
        with np.errstate(over="ignore"):
            power = np.minimum(density * np.float32(10 ** (-self._floor_db / 10)), _MAX_POWER)
        finest.write_row(math.floor(row.start_s / finest.row_s + 0.501), power)

    def flush_rows(self) -> None:
        """Complete the coarser levels' last rows, at the end of the stream."""
        if self._levels:
            self._levels[0].flush_rows()

    def render_tile(self, query: TileQuery) -> Tile | None:
        """Return the viewport in at most `query.width` by `query.height` + 2 codes.

        Returns None if there is no row yet.
        """
        if not self._levels:
            return None
        end_s = self.end_s if query.end_s is None else query.end_s
        start_s, min_row_s = end_s - query.span_s, query.span_s / query.height
        level = self._choose_level(start_s, min_row_s)
        # A power of two changes seldom while a growing recording is shown whole.
        row_factor = 2 ** max(0, math.ceil(math.log2(min_row_s / level.row_s)))
        row_factor = min(row_factor, max(1, level.end_row))
        row_s = level.row_s * row_factor
        end_row = max(0, min(math.ceil(end_s / row_s - 1e-6), level.end_row // row_factor))
        first_row = max(math.floor(start_s / row_s), ceil_div(level.first_row, row_factor))
        first_row = min(first_row, end_row)

        bin_count = level.codes.shape[1]
        edges = (np.array([query.low_hz, query.high_hz]) - self._low_hz) / level.bin_hz
        first_bin = int(np.clip(np.floor(edges[0]), 0, bin_count - 1))
        end_bin = int(np.clip(np.ceil(edges[1]), first_bin + 1, bin_count))
        bin_factor = ceil_div(end_bin - first_bin, query.width)

        layout = f"{row_s:g}:{level.bin_hz:g}:{first_bin}:{end_bin}:{bin_factor}:{query.height}"
        is_appended = (
            layout == query.layout and query.first_row <= first_row <= query.end_row <= end_row
        )
        rows = np.arange((query.end_row if is_appended else first_row), end_row) * row_factor
        codes = np.zeros((len(rows), ceil_div(end_bin - first_bin, bin_factor)), np.uint8)
        # One row at a time, so that no copy of a 64 MB viewport is made.
        for output, row in zip(codes, rows, strict=True):
            indices = np.arange(row, row + row_factor) % len(level.codes)
            output[:] = _pool_maximum(level.codes[indices, first_bin:end_bin].max(0), bin_factor)
        low_hz = self._low_hz + first_bin * level.bin_hz
        return Tile(layout, low_hz, level.bin_hz * bin_factor, row_s, end_row, is_appended, codes)

    def _choose_level(self, start_s: float, min_row_s: float) -> _Level:
        """The finest level that still has `start_s`, unless a coarser one fills the pixels."""
        for level in self._levels[:-1]:
            has_start = level.first_row * level.row_s <= max(start_s, 0)
            if has_start and min_row_s <= level.row_s * _LEVEL_RATIO / 2:
                return level
        return self._levels[-1]

    def _allocate_levels(self, row: SpectrumRow) -> None:
        bin_count, bin_hz, layouts = len(row.density), row.bin_hz, []
        for index, max_bin_count in enumerate(_MAX_BIN_COUNTS):
            factor = ceil_div(bin_count, max_bin_count)
            bin_count, bin_hz = ceil_div(bin_count, factor), bin_hz * factor
            max_bytes = self._max_bytes // 4 if index else self._max_bytes
            shape = min(max_bytes // bin_count, self._max_row_count), bin_count
            layouts.append(((row.end_s - row.start_s) * _LEVEL_RATIO**index, bin_hz, shape))
        levels: list[_Level] = []
        for row_s, bin_hz, shape in reversed(layouts):
            levels.insert(0, _Level(row_s, bin_hz, shape, coarser=levels[0] if levels else None))
            if self._is_preallocated:
                levels[0].codes.fill(0)
        self._low_hz, self._levels = row.low_hz - row.bin_hz / 2, levels
