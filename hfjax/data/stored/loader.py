"""Opening stored data of any supported kind."""

from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.core.files import list_files
from hfjax.data.batch import Task
from hfjax.data.stored import directory, public_datasets, shards
from hfjax.data.stored.dataset import StoredDataset
from hfjax.data.stored.file_labels import read_file_labels
from hfjax.data.stored.labelled_recordings import open_labelled_recordings
from hfjax.data.stored.table_labels import read_table_labels
from hfjax.recordings import reader, sigmf_files

_ARCHIVE_SUFFIXES = ".bz2", ".gz", ".tgz", ".tar", ".xz", ".zip", ".7z"
_KINDS_HINT = (
    "name an .npz or directory from hfjax generate, a directory of labelled recordings, a label "
    "table (.csv), RadioML (.pkl, .dat, .hdf5) or Panoradio (.npy)"
)


def open_data(path: Path, task: Task) -> StoredDataset:
    """Open a data set, a label table, a recording or a directory of recordings.

    Recordings are converted to `task`'s window and sample format. Other data keeps its own.
    Raises `UserError` if `path` is missing, corrupt or ambiguously labelled.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist; {_KINDS_HINT}")
    if path.is_dir():
        return _open_directory(path, task)
    suffix = path.suffix.lower()
    if suffix in directory.TABLE_SUFFIXES:
        return open_labelled_recordings(path, read_table_labels(path), task)
    if path.name.lower().endswith((*reader.SUFFIXES, sigmf_files.DATA)):
        segments, _ = read_file_labels([path], path.parent, task.classes)
        return open_labelled_recordings(path, segments, task)
    if suffix in public_datasets.OPENERS:
        stored = public_datasets.OPENERS[suffix](path)
        stored.version_1_inputs = (path,)
        # These are centred on the signal and have no dial frequency, so any agrees with them.
        if task.iq and task.rate_hz == stored.task.rate_hz:
            stored.task = stored.task.model_copy(update={"offset_hz": task.offset_hz})
        return stored
    if suffix in _ARCHIVE_SUFFIXES:
        raise UserError(f"{path} is an archive; unpack it and name what it holds")
    if suffix in directory.SPREADSHEET_SUFFIXES:
        raise UserError(f"{path} is a spreadsheet; save it as CSV UTF-8 and name that")
    return shards.open_shards(path)


def _open_directory(path: Path, task: Task) -> StoredDataset:
    if (path / shards.HEADER).exists():
        return shards.open_shards(path)
    files = list_files(path)
    tables = directory.find_label_tables(files)
    if tables or reader.select_recordings(files):
        segments, warnings = directory.read_directory_labels(path, files, task.classes)
        stored = open_labelled_recordings(path, segments, task)
        stored.warnings += tuple(warnings)
        if stored.version_1_inputs is not None:
            stored.version_1_inputs += tuple(tables)
        return stored
    top_level = [file for file in files if file.parent == path]
    data_sets = [file for file in top_level if file.suffix.lower() in public_datasets.OPENERS]
    if len(data_sets) != 1:
        raise UserError(f"{path} holds no recordings, and no single data set; {_KINDS_HINT}")
    return open_data(data_sets[0], task)
