"""Labels from SigMF annotations and from the names of directories."""

import math
from collections.abc import Sequence
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.data.label_map import canonicalise_name, get_name_key, get_protocol, is_known_name
from hfjax.data.stored.csv_table import Row
from hfjax.data.stored.segments import LabelledSegment, RecordingSpec, read_tags
from hfjax.recordings.sigmf_files import SCAN_GENERATOR

_TABLE_HINT = "list it in a labels.csv with the columns file and label"


def read_file_labels(
    paths: Sequence[Path], root: Path, classes: Sequence[str]
) -> tuple[list[LabelledSegment], list[str]]:
    """Label each file by its own annotations, or else by a directory between it and `root`.

    `classes` are the model's, which count as known names. Also returns a warning about files that
    have only predictions, which are left out. Raises `UserError` if another file has no label, or
    if it is ambiguous which directory gives it.
    """
    segments, unannotated, unconfirmed = [], {}, []
    class_keys = {get_name_key(name) for name in classes}
    for path in paths:
        source = RecordingSpec(path)
        recording = source.open_recording()
        row = Row(read_tags(recording) | {"file": path.relative_to(root).as_posix()}, str(path))
        annotations = [item for item in recording.annotations if item.label.strip()]
        for item in annotations:
            band_hz = None
            if item.low_hz is not None and item.high_hz is not None:
                band_hz = item.low_hz, item.high_hz
            label = item.label.strip()
            # Scores are reported for each distinct SNR.
            cells = {} if item.snr_db is None else {"snr_db": str(round(item.snr_db))}
            item_row = Row(row.cells | cells, row.location)
            times_s = item.start_s, item.end_s
            segments.append(LabelledSegment(source, label, *times_s, item_row, band_hz))
        if annotations or recording.is_fully_labelled:
            continue
        # A directory such as "clips" holds predictions to be confirmed, and names no class.
        has_class = any(_is_class(name, class_keys) for name in path.relative_to(root).parts[:-1])
        if SCAN_GENERATOR in recording.generators and not has_class:
            unconfirmed.append(path)
        else:
            unannotated[path] = row
    for path, label in _label_by_directory(list(unannotated), root, class_keys).items():
        segments.append(LabelledSegment(RecordingSpec(path), label, 0, math.inf, unannotated[path]))
    if not unconfirmed:
        return segments, []
    hint = "confirm them (hfjax confirm, for clips), or scan with `as_labels`"
    if not segments:
        raise UserError(f"{unconfirmed[0]} has only a model's predictions as labels; {hint}")
    return segments, [
        f"{len(unconfirmed)} recordings have only a model's predictions as labels, and were left "
        f"out. The first is {unconfirmed[0]}."
    ]


def _label_by_directory(paths: list[Path], root: Path, class_keys: set[str]) -> dict[Path, str]:
    """A known name is the label at any depth. Other files use the same depth as those that have
    a known name or only one directory."""
    directories = {path: path.relative_to(root).parts[:-1] for path in paths}
    depths = {path: _find_label_depth(path, directories[path], class_keys) for path in paths}
    resolved = {depth for depth in depths.values() if depth is not None}
    common_depth = resolved.pop() if len(resolved) == 1 else None
    labels: dict[Path, str] = {}
    groups: set[str] = set()
    for path, names in directories.items():
        depth = common_depth if depths[path] is None else depths[path]
        if depth is None or depth >= len(names):
            raise UserError(
                f"{path}: any of the directories {', '.join(names)} could be its label; keep only "
                f"one, or {_TABLE_HINT}"
            )
        labels[path] = names[depth]
        groups.update(names[:depth])
    for path, label in labels.items():
        # In monday/x.wav, beside monday/ale2g/y.wav, monday is not a class.
        if label in groups and not _is_class(label, class_keys):
            raise UserError(
                f"{path} has no label, since {label} contains the directories of classes; move it "
                f"into one, or {_TABLE_HINT}"
            )
    return labels


def _is_class(name: str, class_keys: set[str]) -> bool:
    return is_known_name(name) or get_name_key(name) in class_keys


def _find_label_depth(path: Path, names: Sequence[str], class_keys: set[str]) -> int | None:
    if not names:
        raise UserError(
            f"{path} has no label; put it in a subdirectory named for its class, or {_TABLE_HINT}"
        )
    depths = [depth for depth, name in enumerate(names) if _is_class(name, class_keys)]
    if len({get_protocol(canonicalise_name(names[depth])) for depth in depths}) > 1:
        raise UserError(
            f"{path}: the directories {' and '.join(names[depth] for depth in depths)} name "
            f"different classes; rename one, or {_TABLE_HINT}"
        )
    if depths:
        return depths[-1]  # A mode's directory is inside its protocol's.
    return 0 if len(names) == 1 else None
