"""Segments and signal records as CSV that a spreadsheet does not evaluate."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import fields

from hfjax.core.types import Segment, SignalRecord
from hfjax.reporting.text import escape_control_characters

SEGMENT_COLUMNS = "file", "start_s", "end_s", "protocol", "mode", "confidence", "offset_hz"
SIGNAL_COLUMNS = (
    *(field.name for field in fields(SignalRecord) if field.name != "addresses"),
    *("to", "from"),
)
_FORMULA_PREFIXES = tuple("=+-@")


def format_csv(
    records: Iterable[SignalRecord | Segment], columns: Sequence[str], has_header: bool = True
) -> str:
    """Return a CSV row for each record, with an empty cell for None.

    Text that a spreadsheet would take for a formula gets a leading apostrophe. Numbers do not.

    Args:
        records: The rows.
        columns: `SIGNAL_COLUMNS` or `SEGMENT_COLUMNS`.
        has_header: Start with the names of `columns`.
    """
    stream = io.StringIO()
    writer = csv.writer(stream)
    if has_header:
        writer.writerow(columns)
    for values in map(_flatten_record, records):
        writer.writerow(_format_cell(values[column]) for column in columns)
    return stream.getvalue()


def _flatten_record(record: SignalRecord | Segment) -> dict[str, object]:
    values = dict(vars(record))
    if isinstance(record, SignalRecord):
        values["candidates"] = " ".join(f"{name}:{value:.4g}" for name, value in record.candidates)
        for role in "to", "from":
            values[role] = " ".join((record.addresses or {}).get(role, ()))
    return values


def _format_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    parts = escape_control_characters(value).split(";")
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(_FORMULA_PREFIXES) else part for part in parts
    )
