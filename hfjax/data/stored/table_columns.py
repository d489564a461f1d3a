"""Which columns of a label table say where a signal is, under the headings that people use.

A time or frequency that was taken for a tag would label the entire file, so a heading that may be
one is either understood or rejected.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.data.stored.csv_table import Row
from hfjax.data.stored.segments import Band

_SECONDS_PER_UNIT = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
}
_FILLER = "time|t|segment|seg|signal|sample|frame|offset|position|pos|index|at|in"
# Matched against a heading without its separators, so that StartTime and start_time are alike.
_TIME_HEADING = re.compile(
    rf"(?:{_FILLER}){{0,2}}"
    r"(?:(?P<start>start|begin|from|onset|tmin|t0)|(?P<end>end|stop|finish|until|to|tmax|t1)"
    r"|(?P<duration>duration|dur|length))"
    rf"(?:{_FILLER}){{0,2}}?"
    rf"(?:(?P<unit>{'|'.join(_SECONDS_PER_UNIT)})|samples|frames|us|h|hms|mmss|hhmmss)?"
)
_TIME_CELL = re.compile(r"[\d.,:]+\s*[a-z]{0,3}")
_EDGE_COLUMNS = (
    ("low_hz", "high_hz"),
    ("freq_lower_edge", "freq_upper_edge"),
    ("low_freq_hz", "high_freq_hz"),
)
_CENTRE_COLUMNS = "centre_hz", "center_hz"
# The width of a box whose table gives only its centre
_DEFAULT_BANDWIDTH_HZ = 50.0


class TableColumns:
    """Reads each row's times and frequency band. Raises `UserError` where they are ambiguous."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._times: dict[str, tuple[str, float]] = {}
        without_unit: list[tuple[str, str]] = []
        for column in columns:
            if not (match := _TIME_HEADING.fullmatch(column.replace("_", ""))):
                continue
            role = next(role for role in ("start", "end", "duration") if match[role])
            if not match["unit"]:
                without_unit.append((column, role))
            elif role in self._times:
                both = f"both {self._times[role][0]} and {column}"
                raise UserError(f"{path} gives the {role} in {both}; remove one")
            else:
                self._times[role] = column, _SECONDS_PER_UNIT[match["unit"]]
        known_roles = set(self._times)
        if known_roles & {"end", "duration"}:
            known_roles |= {"end", "duration"}
        self._ambiguous = [column for column, role in without_unit if role not in known_roles]
        if not self._times:
            units = tuple(f"_{unit}" for unit in _SECONDS_PER_UNIT if not unit.startswith("min"))
            self._ambiguous += [column for column in columns if column.endswith(units)]
        if "offset_hz" not in columns:
            self._ambiguous += [column for column in columns if column in ("offset", "offset_khz")]

    @property
    def boundary_columns(self) -> set[str]:
        """The columns of start and end times, which are not tags."""
        return {self._times[role][0] for role in ("start", "end") if role in self._times}

    def parse_times(self, row: Row) -> tuple[float, float]:
        """Return the start and end in seconds. With no end or duration, the end is infinite."""
        # A column such as `from` is a tag where it holds call signs.
        for column in self._ambiguous:
            if _TIME_CELL.fullmatch(row.cells.get(column, "").lstrip("+-")):
                raise UserError(
                    f"{row.location}: the column {column!r} is ambiguous; times go in start_s and "
                    "end_s, in seconds, the dial in offset_hz, and a tag needs another name"
                )
        start_s = self._parse_time(row, "start", 0.0)
        end_s = self._parse_time(row, "end", math.inf)
        if end_s == math.inf:
            end_s = start_s + self._parse_time(row, "duration", math.inf)
        if not 0 <= start_s < end_s:
            raise UserError(
                f"{row.location}: {start_s:g} to {end_s:g} s is not a segment; the start must be "
                "0 or more, and the end later"
            )
        return start_s, end_s

    def _parse_time(self, row: Row, role: str, default_s: float) -> float:
        if role not in self._times:
            return default_s
        column, seconds_per_unit = self._times[role]
        return row.parse_number(column, default_s) * seconds_per_unit


def has_bandwidth(row: Row) -> bool:
    """Return whether the row gives the width of its band, and not only a centre."""
    return any(row.cells.keys() & columns for columns in (*_EDGE_COLUMNS, ["bandwidth_hz"]))


def parse_band(row: Row) -> Band | None:
    """Return the row's frequency edges, given as such or as a centre and a bandwidth, if any."""
    for columns in _EDGE_COLUMNS:
        if row.cells.keys() & columns:
            low_hz, high_hz = map(row.parse_number, columns)
            break
    else:
        column = next((name for name in _CENTRE_COLUMNS if name in row.cells), None)
        if column is None:
            return None
        half_width_hz = row.parse_number("bandwidth_hz", _DEFAULT_BANDWIDTH_HZ) / 2
        centre_hz = row.parse_number(column)
        low_hz, high_hz = centre_hz - half_width_hz, centre_hz + half_width_hz
    if low_hz > high_hz:
        raise UserError(f"{row.location}: the band's lower edge is above its upper edge; swap them")
    return low_hz, high_hz
