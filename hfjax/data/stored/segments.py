"""A labelled part of a recording, and how such parts may overlap.

Two labels conflict if they overlap in time and one has no frequency edges. So do two boxes that
seem to be one signal: one contains the other's centre, their widths are within a factor of 2, and
they share half of the shorter one's time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hfjax.core.errors import UserError
from hfjax.data.label_map import get_name_key
from hfjax.data.stored.csv_table import Row, normalise_column_name
from hfjax.recordings.reader import Recording, open_recording

# The times of adjacent annotations are quotients, so they may overlap by a rounding error.
_TIME_TOLERANCE_S = 1e-9
_MAX_WIDTH_RATIO = 2

Band = tuple[float, float]
"""Frequency edges in Hz: from the capture's centre for IQ, or as audio frequencies."""


class RecordingSpec(NamedTuple):
    """A file, and the arguments of `open_recording` that a label table can give."""

    path: Path
    offset_hz: float | None = None
    audio_channel: int | None = None
    iq: bool = False
    lsb: bool = False
    format: str | None = None
    rate_hz: float | None = None

    def open_recording(self) -> Recording:
        """Open the file. An error that names an argument names the table's column instead."""
        arguments = self._asdict()
        try:
            return open_recording(arguments.pop("path"), **arguments)
        except UserError as error:
            columns = [name for name in dict.fromkeys(error.parameters) if name in arguments]
            if not columns:
                raise
            message = error.format_message({name: name for name in columns})
            raise UserError(
                f"{message} (with `data`, use a label table's columns: {', '.join(columns)})"
            ) from None


@dataclass(frozen=True)
class LabelledSegment:
    """`row.location` says where the label was given, and `row.cells` are the tags."""

    source: RecordingSpec
    label: str
    start_s: float
    end_s: float
    row: Row
    band_hz: Band | None = None
    is_manual: bool = False
    """The times come from a table, so one beyond the end of the file is an error."""
    has_width: bool = True
    """False if only the centre of `band_hz` was stated, so that it cannot be filtered to."""


def read_tags(recording: Recording) -> dict[str, str]:
    """Return the recording's own tags, under normalised names."""
    return {normalise_column_name(name): value for name, value in recording.tags.items() if value}


def find_interferers(segments: Sequence[LabelledSegment]) -> list[list[LabelledSegment]]:
    """Return, for each segment, those with another label at the same time in another band.

    `segments` belong to one source and are sorted by start. Raises `UserError` if two labels apply
    to the same time and frequency.
    """
    interferers: list[list[LabelledSegment]] = [[] for _ in segments]
    # Of the segments with one label and band, only the one that ends last can matter.
    active: dict[tuple[str, Band | None], int] = {}
    for index, segment in enumerate(segments):
        start_s = segment.start_s + _TIME_TOLERANCE_S
        active = {key: other for key, other in active.items() if segments[other].end_s > start_s}
        key = get_name_key(segment.label), segment.band_hz
        for (label_key, _), other in active.items():
            if label_key != key[0]:
                _check_boxes_differ(segments[other], segment)
                interferers[index].append(segments[other])
                interferers[other].append(segment)
        if key not in active or segments[active[key]].end_s < segment.end_s:
            active[key] = index
    return interferers


def _check_boxes_differ(first: LabelledSegment, second: LabelledSegment) -> None:
    """Boxes may overlap at their edges, and a narrow one may lie within a much wider one."""
    if first.band_hz and second.band_hz:
        distance_hz = abs(sum(first.band_hz) - sum(second.band_hz)) / 2
        narrow_hz, wide_hz = sorted(high - low for low, high in (first.band_hz, second.band_hz))
        overlap_s = min(first.end_s, second.end_s) - second.start_s
        shorter_s = min(segment.end_s - segment.start_s for segment in (first, second))
        is_nested = wide_hz > _MAX_WIDTH_RATIO * narrow_hz
        if distance_hz > wide_hz / 2 or is_nested or overlap_s < shorter_s / 2:
            return
    raise UserError(
        f"{second.row.location}: {second.source.path.name} is labelled both {first.label!r} and "
        f"{second.label!r} at {second.start_s:g} s; give each time and frequency one label"
    )
