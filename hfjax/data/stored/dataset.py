"""A stored data set, whatever its format. Labels are in memory, and samples stay on disk."""

import copy
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact, Int, UInt64

from hfjax.core.errors import UserError
from hfjax.data.batch import Batch, Task
from hfjax.data.label_map import LabelMap

_HASH_BATCH_BYTES = 16 << 20
_VERSION_1_WINDOW_COUNT = 256
# Listed, so that a key added to `Task` does not change the fingerprints of existing runs.
_TASK_KEYS = {"classes", "window", "rate_hz", "iq", "offset_hz", "snr_bandwidth_hz"}


class IndexRange(NamedTuple):
    """Windows `start` up to `stop` of the stream that `generate` writes for `seed`."""

    seed: int
    start: int
    stop: int


@dataclass(frozen=True)
class Provenance:
    """Where windows extracted from recordings came from."""

    segment: Int[np.ndarray, " windows"]
    """The labelled segment of each window."""
    recording: Int[np.ndarray, " segments"]
    """The recording of each segment. Copies of a file are one recording."""
    tags: Sequence[Mapping[str, str]]
    digests: Sequence[tuple[str, str]] = ()
    """For each segment, a hash of its file's bytes and one of the file's decoded samples."""
    extraction_digest: str = ""
    """A hash of the files, how each was read, and where each window starts."""


@dataclass(eq=False)
class StoredDataset:
    """Labelled windows. `snr_db` is NaN where it is not known."""

    path: Path
    task: Task
    label: Int[np.ndarray, " n"]
    snr_db: Float[np.ndarray, " n"]
    fetch: Callable[[Int[np.ndarray, " rows"]], Inexact[np.ndarray, "rows window"]]
    aligned: bool = False
    """Every window is known to be the start of a transmission."""
    provenance: Provenance | None = None
    index_range: IndexRange | None = None
    """Which windows these are, if `generate` wrote them."""
    warnings: tuple[str, ...] = ()
    version_1_inputs: tuple[Path, ...] | None = None
    """The files that can change without changing `version_1_fingerprint`. None means that
    version 1 read other windows from the same files."""
    open_version_1: Callable[[], "StoredDataset"] | None = None
    """Opens the same windows with the samples that version 1 gave them, if those differ."""
    file_digests: tuple[str, ...] = ()
    """The hash of each recording's bytes, in order, for `version_1_fingerprint`."""

    def __post_init__(self) -> None:
        self.label = self.label.astype(np.int32)
        self.snr_db = self.snr_db.astype(np.float32)

    def __len__(self) -> int:
        return len(self.label)

    @property
    def recording(self) -> Int[np.ndarray, " n"] | None:
        """The recording of each window, for data extracted from recordings."""
        return self.provenance.recording[self.provenance.segment] if self.provenance else None

    def read(self, rows: Int[np.ndarray, " n"]) -> Batch:
        """Return the windows at `rows`. Raises `UserError` if a sample is not finite."""
        samples = self.fetch(rows).astype(self.task.dtype, copy=False)
        if not np.isfinite(samples).all():
            row = rows[np.argmin(np.isfinite(samples).all(1))]
            raise UserError(f"window {row} of {self.path} holds NaN or infinite samples; remove it")
        return Batch(samples, self.label[rows], self.snr_db[rows], {})

    def iterate_batches(self, rows: Int[np.ndarray, " n"], size: int) -> Iterator[Batch]:
        """Yield the windows at `rows`, in order, in batches of at most `size`."""
        for start in range(0, len(rows), size):
            yield self.read(rows[start : start + size])

    @functools.cached_property
    def window_hashes(self) -> UInt64[np.ndarray, " n"]:
        """A hash of each window's samples. The first use reads the entire data set."""
        batch_size = max(1, _HASH_BATCH_BYTES // self.task.window_bytes)
        hashes = bytearray()
        for batch in self.iterate_batches(np.arange(len(self)), batch_size):
            for window in np.ascontiguousarray(batch.samples):
                hashes += hashlib.sha256(window).digest()[:8]
        return np.frombuffer(hashes, "<u8")

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides the windows, their classes and their folds, but not paths."""
        classes = json.dumps(sorted(self.task.classes))
        return hashlib.sha256((self._content_digest + classes).encode()).hexdigest()

    @functools.cached_property
    def _content_digest(self) -> str:
        digest = self._hash_labels()
        if self.provenance:  # Resampled windows would differ between machines in their last bits.
            digest.update(self.provenance.extraction_digest.encode())
            digest.update(np.asarray(self.recording, "<i4").tobytes())
        else:
            digest.update(self.window_hashes.tobytes())
        return digest.hexdigest()

    @functools.cached_property
    def version_1_fingerprint(self) -> str:
        """The fingerprint in version-1 runs and models. It does not cover `version_1_inputs`."""
        digest = self._hash_labels()
        if self.recording is None:
            rows = np.linspace(0, len(self) - 1, _VERSION_1_WINDOW_COUNT).astype(int)
            digest.update(np.asarray(self.read(rows).samples).tobytes())
        else:
            digest.update(self.recording.tobytes() + "".join(self.file_digests).encode())
        return digest.hexdigest()

    def _hash_labels(self) -> "hashlib._Hash":
        task_json = self.task.model_dump_json(include=_TASK_KEYS)
        return hashlib.sha256(task_json.encode() + self.label.tobytes() + self.snr_db.tobytes())

    def restore_version_1_samples(self) -> "StoredDataset":
        """Return the same windows and labels, with the samples that version 1 read."""
        restored = copy.copy(self)
        if self.open_version_1:
            restored.fetch = self.open_version_1().fetch
        return restored

    def map_labels(self, label_map: LabelMap) -> "StoredDataset":
        """Return the same windows with the labels of `label_map`, which must know every class."""
        # These are cached before the copy, so that they describe the original labels.
        _ = self._content_digest, self.version_1_fingerprint
        mapped = copy.copy(self)
        mapped.task = self.task.model_copy(update={"classes": label_map.names})
        labels = np.array([label_map.find_label(name) for name in self.task.classes], np.int32)
        mapped.label = labels[self.label]
        return mapped


def check_input_compatible(
    actual: Task, actual_name: str, expected: Task, expected_name: str
) -> None:
    """Raise `UserError`, using the two names, unless the tasks have the same kind of window."""
    for key in "window", "rate_hz", "iq", "offset_hz":
        if getattr(actual, key) != getattr(expected, key):
            raise UserError(
                f"{actual_name} has {key} = {getattr(actual, key)} and {expected_name} needs "
                f"{getattr(expected, key)}; use data of that kind"
            )
