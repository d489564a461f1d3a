"""Labelled recordings as a data set: resampled, cut into windows and kept in a temporary file."""

import hashlib
import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Int
from scipy.sparse import coo_array, csgraph

from hfjax.core.base_config import parse_config
from hfjax.core.errors import UserError
from hfjax.data.batch import Task
from hfjax.data.label_map import get_name_key
from hfjax.data.stored import windowing
from hfjax.data.stored.csv_table import Row
from hfjax.data.stored.dataset import Provenance, StoredDataset
from hfjax.data.stored.segments import LabelledSegment, RecordingSpec, find_interferers
from hfjax.recordings.reader import Recording
from hfjax.recordings.spurs import remove_spurs

_DIGEST_LENGTH = 16
_MAX_SNR_DB = 1000


def open_labelled_recordings(
    path: Path, segments: Iterable[LabelledSegment], task: Task, keep_spurs: bool = False
) -> StoredDataset:
    """Tile each segment with windows of `task`'s length and sample format.

    `path` is what the user named. Unless `keep_spurs` is set, audio loses its DC and mains hum, as
    in `classify`. Raises `UserError` if labels conflict, a recording is unreadable, or no window
    is left.
    """
    segments = sorted(segments, key=lambda segment: (str(segment.source), segment.start_s))
    if not segments:
        raise UserError(f"{path} lists no recordings; add a row for each file or segment")
    snr_db = np.array([_parse_snr_db(segment.row) for segment in segments])
    groups = [list(group) for _, group in itertools.groupby(segments, lambda item: item.source)]
    interferers = [find_interferers(group) for group in groups]
    duration = f"a window ({task.window / task.rate_hz:.3g} s)"
    with tempfile.TemporaryFile() as file:
        store = _WindowStore(file, task, keep_spurs)
        for group, group_interferers in zip(groups, interferers, strict=True):
            store.add_recording(group, group_interferers)
        if not store.window_segments:
            raise UserError(f"nothing labelled in {path} is {duration} of sound; record for longer")
        file.flush()
        shape = len(store.window_segments), task.window
        samples = np.asarray(np.memmap(file, task.dtype, "r", shape=shape))

    # Simultaneous boxes are interleaved in the file.
    file_row = np.argsort(store.window_segments, kind="stable")
    window_segment = np.array(store.window_segments)[file_row]
    window_counts = np.bincount(window_segment, minlength=len(segments))
    warnings = []
    if store.silent_count:
        warnings.append(f"{store.silent_count:,} windows of digital silence were left out.")
    if empty := [segments[index] for index in np.flatnonzero(window_counts == 0)]:
        warnings.append(
            f"{len(empty)} of {len(segments)} labelled segments were left out, being repeated, "
            f"silent or shorter than {duration}. The first is at {empty[0].row.location}."
        )
    names = _unify_spellings([segment.label for segment in segments])
    classes = sorted(set(itertools.compress(names, window_counts)))
    task = parse_config(Task, task.model_dump() | {"classes": classes, "snr_bandwidth_hz": None})
    class_indices = {name: index for index, name in enumerate(classes)}
    digests = [store.digests[segment.source] for segment in segments]
    starts = np.array(store.window_starts, "<i8")[file_row]
    store.settings_digest.update(window_segment.astype("<i8").tobytes() + starts.tobytes())
    provenance = Provenance(
        window_segment,
        _group_copies(segments, digests),
        [item.row.cells | {"label": name} for item, name in zip(segments, names, strict=True)],
        digests,
        store.settings_digest.hexdigest(),
    )
    label_files = store.label_files | ({path} if path.is_file() else set())
    has_boxes = any(segment.band_hz for segment in segments)
    return StoredDataset(
        path,
        task,
        np.array([class_indices.get(name, 0) for name in names])[window_segment],
        snr_db[window_segment],
        lambda rows: samples[file_row[rows]],
        provenance=provenance,
        warnings=tuple(warnings),
        version_1_inputs=None if has_boxes else tuple(label_files),
        open_version_1=lambda: open_labelled_recordings(path, segments, task, keep_spurs=True),
        file_digests=tuple({spec.path: pair[0] for spec, pair in store.digests.items()}.values()),
    )


def _parse_snr_db(row: Row) -> float:
    snr_db = row.parse_number("snr_db", math.nan)
    if abs(snr_db) > _MAX_SNR_DB:
        raise UserError(f"{row.location}: snr_db is {snr_db:g}; write it in decibels")
    return snr_db


def _unify_spellings(labels: Sequence[str]) -> list[str]:
    """Give each label the first spelling of it, with any bytes that are not UTF-8 escaped."""
    spellings: dict[str, str] = {}
    return [
        spellings.setdefault(get_name_key(label), label.encode(errors="backslashreplace").decode())
        for label in labels
    ]


@dataclass
class _WindowStore:
    """Appends recordings' windows to `file`, and records where each came from."""

    file: IO[bytes]
    task: Task
    keep_spurs: bool
    window_segments: list[int] = field(default_factory=list)
    window_starts: list[int] = field(default_factory=list)
    digests: dict[RecordingSpec, tuple[str, str]] = field(default_factory=dict)
    label_files: set[Path] = field(default_factory=set)
    settings_digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    segment_count: int = 0
    silent_count: int = 0

    def add_recording(
        self, segments: list[LabelledSegment], interferers: list[list[LabelledSegment]]
    ) -> None:
        source = segments[0].source
        recording = source.open_recording()
        file_digest, sample_digest = hash_recording(recording, recording.data_path or source.path)
        windowing.check_segment_times(segments, recording.read_s)
        self.digests[source] = file_digest, sample_digest
        if recording.metadata_path:
            self.label_files.add(recording.metadata_path)

        sampling = recording.sampling
        settings = [
            file_digest,
            # Metadata can change how the same bytes decode. Lossy decoders vary between machines.
            sample_digest if recording.metadata_path else None,
            (source.audio_channel, source.format),
            (float(sampling.rate_hz), sampling.iq, float(sampling.offset_hz), sampling.lsb),
            [(item.start_s, item.end_s, item.band_hz) for item in segments if item.band_hz],
        ]
        self.settings_digest.update(repr(settings).encode())
        for run in _extract_windows(recording, segments, interferers, self.task):
            self._append_windows(run)
        self.segment_count += len(segments)

    def _append_windows(self, run: windowing.WindowRun) -> None:
        task = self.task
        for index, window in enumerate(run.windows):
            if not (task.iq or self.keep_spurs):
                window = remove_spurs(window, task.rate_hz)
            if not window.any():
                self.silent_count += 1
                continue
            self.file.write(window.tobytes())
            self.window_segments.append(self.segment_count + run.segment_index)
            self.window_starts.append(run.start + index * task.window)


def hash_recording(recording: Recording, data_path: Path) -> tuple[str, str]:
    """Return digests of the bytes in `data_path` and of the decoded samples, for `SeenData`."""
    sample_digest = windowing.hash_samples(recording)
    with data_path.open("rb") as file:
        file_digest = hashlib.file_digest(file, "sha256").hexdigest()
    return file_digest[:_DIGEST_LENGTH], sample_digest[:_DIGEST_LENGTH]


def _extract_windows(
    recording: Recording,
    segments: list[LabelledSegment],
    interferers: list[list[LabelledSegment]],
    task: Task,
) -> Iterator[windowing.WindowRun]:
    if unboxed := {index: item for index, item in enumerate(segments) if not item.band_hz}:
        yield from windowing.extract_channel_windows(recording, unboxed, task)
    # A repeated box is used once.
    boxes: dict[tuple[object, ...], int] = {}
    for index, item in enumerate(segments):
        if item.band_hz:
            boxes.setdefault((item.start_s, item.end_s, item.band_hz), index)
    if boxed := {index: segments[index] for index in boxes.values()}:
        yield from windowing.extract_box_windows(recording, boxed, interferers, task)


def _group_copies(
    segments: Sequence[LabelledSegment], digests: Sequence[tuple[str, str]]
) -> Int[np.ndarray, " segments"]:
    """Number the recordings. Files are one recording if they have the same bytes, the same decoded
    samples, the same path but for the suffix (a.wav, a.mp3), or the same `recording` tag."""
    first_segment: dict[tuple[int, object], int] = {}
    links = []
    for index, segment in enumerate(segments):
        stem = segment.source.path.with_suffix("")
        keys = enumerate([*digests[index], stem, segment.row.cells.get("recording")])
        links += [(index, first_segment.setdefault(key, index)) for key in keys if key[1]]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (len(segments), len(segments)))
    return csgraph.connected_components(graph, directed=False)[1]
