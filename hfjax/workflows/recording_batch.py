"""What `classify` and `scan` share: listing recordings, naming their outputs, and the CSV."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Num

from hfjax.core.errors import UserError
from hfjax.core.files import list_files, lock_output_file, write_atomically
from hfjax.core.progress import show_stream_progress
from hfjax.core.types import Segment, SignalRecord
from hfjax.inference.annotations import check_annotation_path
from hfjax.recordings.reader import Recording, get_source_name, select_recordings
from hfjax.recordings.sigmf_files import META
from hfjax.reporting.record_csv import format_csv
from hfjax.reporting.spectrogram import IMAGE_SUFFIXES
from hfjax.reporting.text import escape_control_characters

Source = str | Path | Num[np.ndarray, "n *channels"]
Sources = Source | Sequence[str | Path]
OutputPath = str | Path | None
ErrorCallback = Callable[[UserError], None]


class OutputPaths(NamedTuple):
    """Where to write one recording's image and annotations."""

    plot: Path | None
    sigmf: Path | None

    @contextmanager
    def acquire_locks(self, recording: Recording, overwrite: bool) -> Iterator[None]:
        """Lock the paths. Raises `UserError` if one may not be written."""
        with (
            _lock_output(self.plot, IMAGE_SUFFIXES, overwrite),
            _lock_output(self.sigmf, [META], overwrite),
        ):
            if self.sigmf is not None:
                check_annotation_path(self.sigmf, recording)
            yield


def process_recordings[Record: (Segment, SignalRecord)](
    sources: Sources,
    process: Callable[[Any, OutputPaths], list[Record]],
    columns: Sequence[str],
    *,
    plot: OutputPath,
    sigmf: OutputPath,
    csv: OutputPath,
    overwrite: bool,
    on_result: Callable[[str, list[Record]], None] | None,
    on_error: ErrorCallback | None,
) -> list[Record]:
    """Return the records that `process` finds in each recording, and write them as CSV `columns`.

    The other arguments are those of `classify`. Raises `UserError` if an output cannot be written,
    or if `sources` is one recording and `process` fails on it.
    """
    plot_path, sigmf_path, csv_path = (None if p is None else Path(p) for p in (plot, sigmf, csv))
    paths = _get_batch_paths(sources)
    on_error = _raise_error if paths is None else on_error or _warn_of_error
    jobs: list[tuple[Any, OutputPaths]] = [(sources, OutputPaths(plot_path, sigmf_path))]
    if paths is not None:
        files, names = _expand_directories(paths, on_error)
        plot_paths = list_output_paths(plot_path, names, ".png")
        sigmf_paths = list_output_paths(sigmf_path, names, META)
        jobs = list(zip(files, map(OutputPaths, plot_paths, sigmf_paths), strict=True))
    records: list[Record] = []
    has_result = False
    with _lock_output(csv_path, [".csv"], overwrite):
        for source, output_paths in jobs:
            try:
                file_records = process(source, output_paths)
            except UserError as error:
                on_error(error)
                continue
            records += file_records
            has_result = True
            if on_result:
                on_result(get_source_name(source), file_records)
        if csv_path and has_result:
            with write_atomically(csv_path) as temporary_path:
                temporary_path.write_text(format_csv(records, columns), "utf-8", newline="")
    return records


def show_recording_progress(
    recording: Recording, show: bool
) -> AbstractContextManager[Callable[[float, str], None]]:
    """Return `show_stream_progress` for `recording`."""
    title = escape_control_characters(Path(recording.name).name)
    return show_stream_progress(title, lambda: recording.duration_s, show)


def list_output_paths(
    output: Path | None, names: Sequence[Path], suffix: str
) -> Sequence[Path | None]:
    """Return each recording's output: `output` itself, or a path with `suffix` in that directory.

    `names` are the recordings' relative paths. Raises `UserError` if two would share an output.
    """
    if output is None:
        return [None] * len(names)
    if output.suffix and not output.is_dir():
        if len(names) > 1:
            raise UserError(f"{output} is one file for {len(names)} recordings; name a directory")
        return [output] * len(names)
    # Some file systems ignore case.
    if len({str(name.parent / name.stem).casefold() for name in names}) < len(names):
        raise UserError(f"two recordings have the same name in {output}; pass them separately")
    return [output / name.parent / f"{name.stem}{suffix}" for name in names]


def _get_batch_paths(sources: Sources) -> list[Path] | None:
    """Return None if `sources` is one recording."""
    if isinstance(sources, str | Path):
        return [Path(sources)] if sources and os.path.isdir(sources) else None  # noqa: PTH112
    if isinstance(sources, list | tuple) and sources and isinstance(sources[0], str | Path):
        return list(map(Path, sources))
    return None


def _expand_directories(
    paths: Sequence[Path], on_error: ErrorCallback
) -> tuple[list[Path], list[Path]]:
    """Return the recordings' paths, and the same relative to the directories that were named."""
    files, names = [], []
    for path in paths:
        # Before Python 3.14, Path.is_dir raises an error for a name that is too long.
        is_directory = os.path.isdir(path)  # noqa: PTH112
        members = select_recordings(list_files(path)) if is_directory else [path]
        if not members:
            on_error(UserError(f"{path} has no file that is named as a recording; name each file"))
        files += members
        names += [file.relative_to(path if is_directory else path.parent) for file in members]
    return files, names


def _raise_error(error: UserError) -> None:
    raise error


def _warn_of_error(error: UserError) -> None:
    warnings.warn(str(error), stacklevel=4)


def _lock_output(
    path: Path | None, suffixes: Sequence[str], overwrite: bool
) -> AbstractContextManager[None]:
    if path is None:
        return nullcontext()
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path} must end in {' or '.join(suffixes)}")
    return lock_output_file(path, overwrite)
