"""Finding the recordings and the label tables in a directory, with none ignored silently."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.data.stored.csv_table import read_csv
from hfjax.data.stored.file_labels import read_file_labels
from hfjax.data.stored.segments import LabelledSegment
from hfjax.data.stored.table_labels import read_table_labels
from hfjax.recordings.reader import SUFFIXES, select_recordings
from hfjax.recordings.sigmf_files import DATA

TABLE_SUFFIXES = ".csv", ".tsv"
SPREADSHEET_SUFFIXES = ".xlsx", ".xlsm", ".xls", ".ods", ".numbers"
# Such as labels.xlsx, label.csv, labels.csv.txt or "labels (1).csv"
_TABLE_LIKE_NAME = re.compile(r"labels?(?![a-z])", re.IGNORECASE)
_TABLE_LIKE_SUFFIXES = *TABLE_SUFFIXES, *SPREADSHEET_SUFFIXES, ".txt", ".json"
_DOCUMENT_SUFFIXES = *_TABLE_LIKE_SUFFIXES, ".md", ".pdf", ".html", ".png", ".jpg", ".toml", ".ini"


def find_label_tables(files: Sequence[Path]) -> list[Path]:
    """Return each `labels.csv` or `labels.tsv` that has no other in a directory above it."""
    tables: dict[Path, Path] = {}
    for path in files:
        if path.stem.lower() == "labels" and path.suffix.lower() in TABLE_SUFFIXES:
            if path.parent in tables:
                raise UserError(
                    f"{path} and {tables[path.parent].name} both give labels; name one as `data`"
                )
            tables[path.parent] = path
    return [path for path in tables.values() if tables.keys().isdisjoint(path.parent.parents)]


def read_directory_labels(
    directory: Path, files: Sequence[Path], classes: Sequence[str]
) -> tuple[list[LabelledSegment], list[str]]:
    """Return the labelled segments among `files`, from `list_files(directory)`, and warnings.

    A table labels everything below it. `classes` are the model's. Raises `UserError` if labels are
    missing or ambiguous, or are in a file that would not be read.
    """
    tables = find_label_tables(files)
    table_directories = {table.parent for table in tables}
    without_table = [path for path in files if table_directories.isdisjoint(path.parents)]
    for path in without_table:
        _check_not_label_table(path)
    segments = [segment for table in tables for segment in read_table_labels(table)]
    file_segments, warnings = read_file_labels(select_recordings(without_table), directory, classes)
    segments += file_segments

    used = {_identify_recording(path) for path in {segment.source.path for segment in segments}}
    unused = [path for path in files if _identify_recording(path) not in used]
    under_table = [path for path in unused if not table_directories.isdisjoint(path.parents)]
    if unlisted := select_recordings(under_table):
        warnings.append(
            f"{len(unlisted)} recordings are not in {tables[0].name} and were left out. The first "
            f"is {unlisted[0]}."
        )
    ignored = [
        path for path in unused if not path.name.lower().endswith((*SUFFIXES, *_DOCUMENT_SUFFIXES))
    ]
    for path in ignored:
        if path.suffix.lower() == DATA and table_directories.isdisjoint(path.parents):
            raise UserError(f"{path} has no .sigmf-meta beside it; keep the pair together")
    if ignored := [path for path in ignored if path.suffix.lower() != DATA]:
        warnings.append(
            f"{len(ignored)} files are not named as recordings and were left out. The first is "
            f"{ignored[0]}."
        )
    return segments, warnings


def _identify_recording(path: Path) -> Path:
    """The same for the two files of a SigMF pair."""
    is_pair_member = path.suffix.lower().startswith(".sigmf-")
    return (path.with_suffix("") if is_pair_member else path).resolve()


def _check_not_label_table(path: Path) -> None:
    suffix = path.suffix.lower()
    is_table = suffix in _TABLE_LIKE_SUFFIXES and bool(_TABLE_LIKE_NAME.match(path.name))
    if not is_table and suffix in TABLE_SUFFIXES:
        with contextlib.suppress(UserError):
            is_table = "label" in read_csv(path, "file").columns
    if is_table:
        raise UserError(
            f"{path} seems to hold labels, but only labels.csv and labels.tsv are read; save it "
            "as labels.csv in CSV UTF-8, or move it away"
        )
