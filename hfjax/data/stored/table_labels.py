"""Labels from a table."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.data.label_map import canonicalise_name, get_protocol
from hfjax.data.stored.csv_table import Row, read_csv
from hfjax.data.stored.segments import LabelledSegment, RecordingSpec, read_tags
from hfjax.data.stored.table_columns import TableColumns, has_bandwidth, parse_band
from hfjax.recordings.pcm import RAW_FORMATS

_TRUE, _FALSE = ("true", "yes", "1"), ("false", "no", "0")


def read_table_labels(path: Path) -> Iterator[LabelledSegment]:
    """Yield a segment for each row. Raises `UserError`, naming the line, if a row is invalid."""
    table = read_csv(path, "file")
    columns = TableColumns(path, table.columns)
    boundary_columns = columns.boundary_columns
    file_tags: dict[RecordingSpec, dict[str, str]] = {}
    for row in table.rows:
        start_s, end_s = columns.parse_times(row)
        source = _parse_source(row, path.parent)
        if source not in file_tags:
            file_tags[source] = read_tags(source.open_recording())
        row_tags = {name: cell for name, cell in row.cells.items() if name not in boundary_columns}
        tags = Row(file_tags[source] | row_tags, row.location, row.delimiter)
        label, band_hz = _parse_label(row), parse_band(row)
        options = {"is_manual": True, "has_width": has_bandwidth(row)}
        yield LabelledSegment(source, label, start_s, end_s, tags, band_hz, **options)


def _find_file(row: Row, directory: Path) -> Path:
    name = row.get_text("file").replace("\\", "/")
    # macOS stores accented names decomposed, and other systems composed.
    for spelling in name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name):
        # Before Python 3.14, `Path.is_file` raises for a name that is too long.
        if os.path.isfile(directory / spelling):  # noqa: PTH113
            return directory / spelling
    raise UserError(
        f"{row.location}: there is no file {str(directory / name)!r:.200}; give paths from the "
        "table's directory"
    )


def _parse_source(row: Row, directory: Path) -> RecordingSpec:
    path = _find_file(row, directory)
    audio_channel = row.parse_number("audio_channel", 0.0)
    if not audio_channel.is_integer():
        raise UserError(f"{row.location}: audio_channel is {audio_channel:g}; write an integer")
    # For a file with a header, such as "wav", `format` and `rate_hz` are tags.
    raw_format = row.cells.get("format", "").lower()
    is_raw = raw_format in RAW_FORMATS or path.suffix.lower()[1:] in RAW_FORMATS
    return RecordingSpec(
        path,
        offset_hz=row.parse_number("offset_hz") if "offset_hz" in row.cells else None,
        audio_channel=int(audio_channel) if "audio_channel" in row.cells else None,
        iq=_parse_boolean(row, "iq"),
        lsb=_parse_boolean(row, "lsb"),
        format=raw_format if raw_format in RAW_FORMATS else None,
        rate_hz=row.parse_number("rate_hz") if is_raw and "rate_hz" in row.cells else None,
    )


def _parse_boolean(row: Row, column: str) -> bool:
    text = row.cells.get(column, "no")
    if text.lower() not in _TRUE + _FALSE:
        raise UserError(f"{row.location}: {column} is {text!r:.40}; write yes or no")
    return text.lower() in _TRUE


def _parse_label(row: Row) -> str:
    # Beside a protocol, "mode" may be USB or 45 baud, so it counts only as one of that protocol's.
    mode, protocol = (canonicalise_name(row.cells.get(name, "")) for name in ("mode", "protocol"))
    fallbacks = ("mode", "protocol") if get_protocol(mode) == protocol else ("protocol", "mode")
    for column in "label", *fallbacks:
        if column in row.cells:
            return row.cells[column]
    raise UserError(f"{row.location} has no label; give one under label, protocol or mode")
