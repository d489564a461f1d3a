"""The public data sets: RadioML 2016.10a, 2016.10b and 2018.01A, and Panoradio HF."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Complex, Float, Int

from hfjax.core.base_config import parse_config
from hfjax.core.errors import UserError
from hfjax.data.batch import Task
from hfjax.data.stored.csv_table import read_csv
from hfjax.data.stored.dataset import StoredDataset
from hfjax.data.stored.safe_pickle import decode_text, read_pickle

# The 2016 generator's. The 2018 file states none, and is given the same.
RADIOML_RATE_HZ = 200e3
PANORADIO_RATE_HZ = 6e3
# Not the order of the classes.txt that comes with the file, which is wrong.
RADIOML_2018_CLASSES = (
    "OOK", "4ASK", "8ASK", "BPSK", "QPSK", "8PSK", "16PSK", "32PSK", "16APSK", "32APSK", "64APSK",
    "128APSK", "16QAM", "32QAM", "64QAM", "128QAM", "256QAM", "AM-SSB-WC", "AM-SSB-SC",
    "AM-DSB-WC", "AM-DSB-SC", "FM", "GMSK", "OQPSK",
)  # fmt: skip

_NOT_TRUE_SNR = "RadioML's SNR labels are not true SNR"
_2016_NOTE = f"{_NOT_TRUE_SNR}: the 2016 generator takes a power for an amplitude, doubling the dB."
_2018_NOTE = f"{_NOT_TRUE_SNR}, and the file does not say how they were measured."
_LABEL_BLOCK_ROWS = 1 << 16
_MAX_COMPRESSION_RATIO = 100


def _build_task(path: Path, classes: Sequence[str], window: int, rate_hz: float) -> Task:
    return parse_config(
        Task, {"classes": classes, "window": window, "rate_hz": rate_hz, "iq": True}, str(path)
    )


def _convert_to_complex(pairs: Float[np.ndarray, "n window 2"]) -> Complex[np.ndarray, "n window"]:
    return np.ascontiguousarray(pairs, np.float32).view(np.complex64)[..., 0]


def open_radioml_2016(path: Path) -> StoredDataset:
    """Load a RadioML 2016 pickle into memory. Raises `UserError` if it is corrupt or is not one."""
    pickled = read_pickle(path)
    try:
        frames_by_key = {
            (decode_text(name), float(snr)): array.values for (name, snr), array in pickled.items()
        }
        keys, classes = sorted(frames_by_key), sorted({name for name, _ in frames_by_key})
        ((rows, window),) = {frames.shape[1:] for frames in frames_by_key.values()}
        if rows != 2 or not np.isfinite([snr for _, snr in keys]).all():
            raise ValueError
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"{path} is not laid out as RadioML 2016, a dictionary from (name, SNR) to "
            "(frames, 2, samples); save other data as an .npz"
        ) from None
    counts = [len(frames_by_key[key]) for key in keys]
    if not all(counts):
        raise UserError(f"{path} has no frames for {keys[counts.index(0)]}; remove that key")
    row_key, starts = np.repeat(np.arange(len(keys)), counts), np.cumsum([0, *counts])

    def fetch_samples(rows: Int[np.ndarray, " n"]) -> Complex[np.ndarray, "n window"]:
        locations = zip(row_key[rows], rows - starts[row_key[rows]], strict=True)
        return _convert_to_complex(
            np.stack([frames_by_key[keys[key]][frame] for key, frame in locations]).swapaxes(1, 2)
        )

    label, snr_db = np.array([(classes.index(name), snr) for name, snr in keys])[row_key].T
    notes = [_2016_NOTE, *["Its AM-SSB frames hold only noise."] * ("AM-SSB" in classes)]
    task = _build_task(path, classes, window, RADIOML_RATE_HZ)
    return StoredDataset(path, task, label, snr_db, fetch_samples, warnings=(" ".join(notes),))


def open_radioml_2018(path: Path) -> StoredDataset:
    """Open RadioML 2018's HDF5 file. Raises `UserError` if it is corrupt or has another layout."""
    import h5py

    try:
        file = h5py.File(path, "r")
        frames, one_hot, snr = (file[name] for name in "XYZ")
        count, window, part_count = frames.shape
        if (
            not count
            or not window
            or (part_count, snr.size) != (2, count)
            or frames.dtype.kind not in "if"
        ):
            raise ValueError
        # HDF5 need not store the values that a shape claims.
        if frames.nbytes > _MAX_COMPRESSION_RATIO * path.stat().st_size:
            raise OSError(f"X claims {frames.nbytes:,} bytes")
        if one_hot.shape != (count, len(RADIOML_2018_CLASSES)):
            raise ValueError
        snr_db, label = np.ravel(snr[()]).astype(np.float32), np.empty(count, np.int32)
        for start in range(0, count, _LABEL_BLOCK_ROWS):
            block = one_hot[start : start + _LABEL_BLOCK_ROWS]
            if (np.count_nonzero(block, axis=1) != 1).any() or not np.isfinite(snr_db).all():
                raise ValueError
            label[start : start + _LABEL_BLOCK_ROWS] = block.argmax(1)
    except OSError as error:
        raise UserError(
            f"{path} is not complete HDF5 ({error!s:.100}); download it again"
        ) from None
    except (KeyError, AttributeError, TypeError, ValueError):
        raise UserError(
            f"{path} is not laid out as RadioML 2018, with X (frames, samples, 2), one-hot "
            "Y (frames, 24) and Z (frames, 1); save other data as an .npz"
        ) from None

    def fetch_samples(rows: Int[np.ndarray, " n"]) -> Complex[np.ndarray, "n window"]:
        # HDF5 takes rows in sorted_rows order only.
        sorted_rows, inverse = np.unique(rows, return_inverse=True)
        return _convert_to_complex(frames[sorted_rows])[inverse]

    task = _build_task(path, RADIOML_2018_CLASSES, window, RADIOML_RATE_HZ)
    return StoredDataset(path, task, label, snr_db, fetch_samples, warnings=(_2018_NOTE,))


def open_panoradio(path: Path) -> StoredDataset:
    """Open Panoradio's `.npy` and the table beside it. Raises `UserError` if they disagree."""
    try:
        samples = np.asarray(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        raise UserError(
            f"{path} is not a complete .npy ({error!s:.100}); download it again"
        ) from None
    if samples.ndim != 2 or not np.iscomplexobj(samples):
        raise UserError(
            f"{path} is {samples.dtype} of shape {samples.shape}, and Panoradio is complex "
            "(windows, samples); save other data as an .npz"
        )
    table, tags = _find_tags_table(path), {}
    for row in read_csv(table, "idx").rows:
        index = row.parse_number("idx")
        if index in tags or not index.is_integer() or not 0 <= index < len(samples):
            raise UserError(
                f"{row.location}: idx {index:g} is repeated or is none of the {len(samples)} rows "
                f"of {path.name}; use the table that came with it"
            )
        tags[index] = row.get_text("mode"), row.parse_number("snr")
    if len(tags) < max(len(samples), 1):
        raise UserError(
            f"{table} labels {len(tags)} of the {len(samples)} rows of {path.name}; use the "
            "table that came with it"
        )
    modes, snr_db = zip(*(tags[index] for index in range(len(samples))), strict=True)
    classes, label = np.unique(modes, return_inverse=True)
    task = _build_task(path, classes.tolist(), samples.shape[1], PANORADIO_RATE_HZ)
    return StoredDataset(path, task, label, np.array(snr_db), samples.__getitem__)


def _find_tags_table(path: Path) -> Path:
    expected = path.with_name(f"{path.stem}_tags.csv")
    # Some downloads name the samples dataset_hf_radio.npy, and keep the table's name.
    candidates = [expected] if expected.exists() else list(path.parent.glob("[!.]*tags.csv"))
    if len(candidates) != 1:
        raise UserError(f"{path} needs its labels; put them beside it as {expected.name}")
    return candidates[0]


OPENERS = {
    ".pkl": open_radioml_2016,
    ".pickle": open_radioml_2016,
    ".dat": open_radioml_2016,
    ".hdf5": open_radioml_2018,
    ".h5": open_radioml_2018,
    ".npy": open_panoradio,
}
