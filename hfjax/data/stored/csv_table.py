"""Reading a CSV table as people and spreadsheets save it."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hfjax.core.errors import UserError

MAX_BYTES = 64 << 20
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Row:
    """`cells` holds the non-empty cells by column name. `location` starts an error message."""

    cells: dict[str, str]
    location: str
    delimiter: str = ","

    def get_text(self, column: str) -> str:
        """Return the cell in `column`. Raises `UserError` if it is empty."""
        if column not in self.cells:
            raise UserError(f"{self.location}: {column} is empty; fill it in or delete the row")
        return self.cells[column]

    def parse_number(self, column: str, default: float | None = None) -> float:
        """Return the finite number in `column`, or `default`, if given, for an empty cell.

        Raises `UserError` for anything else, including the ambiguous "1,234".
        """
        if default is not None and column not in self.cells:
            return default
        text = self.get_text(column).replace("\N{MINUS SIGN}", "-")
        # Spreadsheets put semicolons between cells where the comma is the decimal mark.
        is_ambiguous = self.delimiter != ";" and _THOUSANDS_OR_DECIMALS.fullmatch(text)
        try:
            if not is_ambiguous and math.isfinite(number := float(text.replace(",", "."))):
                return number
        except ValueError:
            pass
        raise UserError(
            f"{self.location}: {column} is {text!r:.40}; write a plain number, like 12.5"
        )


@dataclass(frozen=True)
class Table:
    """The normalised column names, and the rows under them, which can be iterated once."""

    columns: tuple[str, ...]
    rows: Iterator[Row]


def normalise_column_name(heading: str) -> str:
    """Return one name for `Start (s)`, `start s` and `start_s`."""
    return "_".join(re.findall(r"[^\W_]+", heading.casefold()))


def read_csv(path: Path, key: str) -> Table:
    """Read the table whose header is the first line with a column named `key`.

    Raises `UserError`, also while iterating, if the file is too large, not UTF-8, or malformed.
    """
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES >> 20} MB, the limit for a table; split it")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it again as CSV UTF-8") from None
    for delimiter in _DELIMITERS:
        lines = _split_lines(path, text, delimiter)
        for _, cells in itertools.islice(lines, _MAX_TITLE_ROWS):
            names = [normalise_column_name(cell) for cell in cells]
            if key in names and len(names) > 1:
                columns = tuple(filter(None, names))
                if len(set(columns)) < len(columns):
                    raise UserError(f"{path} has two columns of one name; rename one")
                return Table(columns, _parse_rows(lines, names, key, delimiter))
    raise UserError(
        f"{path} has no heading {key!r} beside others; name the columns in its first row"
    )


def _split_lines(path: Path, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Each line's location and stripped cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield f"{path}, line {reader.line_num}", [cell.strip("\0").strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV ({error}); check its quotation marks") from None


def _parse_rows(
    lines: Iterator[tuple[str, list[str]]], names: list[str], key: str, delimiter: str
) -> Iterator[Row]:
    for location, cells in lines:
        if any(cells[len(names) :]):
            raise UserError(
                f"{location} has more cells than headings; quote any {delimiter!r} in one"
            )
        if any(delimiter in cell.partition("\n")[2] for cell in cells):
            raise UserError(
                f"{location} ends a cell that holds other rows; close its quotation mark"
            )
        filled = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
        is_repeated_header = normalise_column_name(filled.get(key, "")) == key
        if filled and not is_repeated_header:
            yield Row(filled, location, delimiter)
