"""Signal records as a table. This module has no heavy imports."""

from collections.abc import Iterable, Sequence

from hfjax.core.types import SignalRecord
from hfjax.reporting.text import escape_control_characters, format_time

_HEADINGS = "frequency", "width", "SNR", "start", "end", "protocol", "mode", "conf.", "measured"
_ALIGNMENTS = ">>>>><<><"
# A live table is printed before its later rows are known.
_FIXED_WIDTHS = 14, 8, 6, 10, 10, 11, 14, 5, 0


def format_frequency(record: SignalRecord) -> str:
    """Return `freq_hz` in kHz if it is known, and otherwise `centre_hz`."""
    if record.freq_hz is None:
        return f"{round(record.centre_hz)} Hz"
    return f"{record.freq_hz / 1000:.3f} kHz"


def format_details(record: SignalRecord) -> str:
    """Return the measurements that are not None, such as "fsk, 45.45 Bd, shift 170 Hz"."""
    details = [record.modulation] if record.modulation else []
    if record.baud:
        details.append(f"{record.baud:.4g} Bd")
    if record.shift_hz:
        details.append(f"shift {record.shift_hz:.0f} Hz")
    elif record.tone_spacing_hz:
        count = f"{record.tone_count} x" if record.tone_count else "spacing"
        details.append(f"{count} {record.tone_spacing_hz:.4g} Hz")
    elif record.tone_count and record.tone_count > 1:
        details.append(f"{record.tone_count} tones")
    if record.period_s:
        details.append(f"period {record.period_s:.4g} s")
    if record.inverted:
        details.append("inverted")
    addresses = record.addresses or {}
    details += [f"{role} {' '.join(names)}" for role, names in addresses.items() if names]
    return ", ".join(details)


def _format_cells(record: SignalRecord) -> list[str]:
    cells = (
        format_frequency(record),
        f"{record.bandwidth_hz:.0f} Hz",
        f"{round(record.snr_db)} dB",
        format_time(record.start_s),
        format_time(record.end_s),
        record.protocol,
        record.mode if record.mode and record.mode != record.protocol else "-",
        f"{record.confidence:.0%}",
        format_details(record),
    )
    return list(map(escape_control_characters, cells))


def _join_cells(cells: Sequence[str], widths: Iterable[int]) -> str:
    columns = zip(cells, _ALIGNMENTS, widths, strict=True)
    return "  ".join(f"{cell:{align}{width}}" for cell, align, width in columns).rstrip()


SIGNAL_HEADING = _join_cells(_HEADINGS, _FIXED_WIDTHS)


def format_signal_row(record: SignalRecord) -> str:
    """Return a row of fixed widths, to go under `SIGNAL_HEADING`."""
    return _join_cells(_format_cells(record), _FIXED_WIDTHS)


def format_signal_table(records: Iterable[SignalRecord]) -> str:
    """Return a heading and a row for each record, in columns that are just wide enough."""
    rows = [_HEADINGS, *map(_format_cells, records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(_join_cells(row, widths) for row in rows)
