"""Segments and signals as a table or as JSON Lines."""

import json
from collections.abc import Sequence

from hfjax.core.types import Segment, SignalRecord
from hfjax.reporting.signal_table import format_signal_table
from hfjax.reporting.text import escape_control_characters, format_time

# Fixed widths, since a live table is printed before its later rows are known.
_ROW = "{:>11}  {:>11}  {:<11} {:<14} {:>10}"
HEADING = _ROW.format("start", "end", "protocol", "mode", "confidence")


def format_row(segment: Segment) -> str:
    """Return a table row to go under `HEADING`."""
    times = format_time(segment.start_s), format_time(segment.end_s)
    return escape_control_characters(
        _ROW.format(*times, segment.protocol, segment.mode or "-", f"{segment.confidence:.0%}")
    )


def format_json_line(record: Segment | SignalRecord) -> str:
    """Return one line of JSON Lines."""
    return json.dumps(record.to_dict())


def print_json_lines(name: str, records: Sequence[Segment | SignalRecord]) -> None:
    """Print a line for each record of the recording `name`."""
    print("".join(f"{format_json_line(record)}\n" for record in records), end="", flush=True)


def print_segments(name: str, segments: Sequence[Segment]) -> None:
    """Print the segments of the recording `name`, as a table."""
    title = escape_control_characters(name)
    if (offset_hz := segments[0].offset_hz) is not None:
        title += f": the strongest signal, at --offset-hz {offset_hz:.0f}; hfjax scan lists all"
    print(title, HEADING, *map(format_row, segments), "", sep="\n", flush=True)


def print_signals(name: str, records: Sequence[SignalRecord]) -> None:
    """Print the signals of the recording `name`, as a table."""
    title = escape_control_characters(name)
    print(f"{title}: {len(records) or 'no'} signal{'s' * (len(records) != 1)}")
    print(f"{format_signal_table(records)}\n" if records else "", flush=True)
