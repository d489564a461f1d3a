"""Saving a live stream as SigMF that is valid at every moment, so that a crash loses nothing."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from io import BufferedWriter
from pathlib import Path
from typing import Any, NamedTuple

from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file
from hfjax.core.types import Sampling
from hfjax.live.clock import StreamClock
from hfjax.recordings.blocks import Block
from hfjax.recordings.sigmf_files import DATA, META, create_annotation, create_metadata
from hfjax.recordings.writer import list_output_files, write_metadata


class _Capture(NamedTuple):
    """Where a run with no gap starts, in the file and in the stream."""

    file_index: int
    stream_index: int


class SigmfRecorder:
    """Locks a SigMF pair until `close`. An existing pair is untouched until samples arrive.

    Raises `UserError` if `path` is not a pair member, if the pair exists and `overwrite` is false,
    or if another job is writing it.
    """

    def __init__(
        self, path: Path, label: str | None, tags: Mapping[str, object], overwrite: bool
    ) -> None:
        if path.suffix not in (META, DATA):
            raise UserError(f"`record` must end in {META}, and is {path}")
        self._data_path, self._metadata_path = list_output_files(path)
        with ExitStack() as locks:
            for output_path in self._metadata_path, self._data_path:
                locks.enter_context(lock_output_file(output_path, overwrite))
            self._locks = locks.pop_all()
        self._label = label
        self._tags = {str(name): str(value) for name, value in tags.items()}
        self._file: BufferedWriter | None = None
        self._captures: list[_Capture] = []
        self._previous_block: Block | None = None
        self._sample_count = 0

    def describe_stream(
        self, sampling: Sampling, clock: StreamClock, dial_hz: float | None
    ) -> None:
        """Set what the metadata says of the stream. Call this before `write_block`."""
        self._sampling, self._clock, self._dial_hz = sampling, clock, dial_hz

    def write_block(self, block: Block) -> None:
        """Append `block`, in a new capture if it follows a gap. Raises `OSError` on a full disk."""
        if self._file is None:
            # Not truncated in place: the old data may be open elsewhere, even as this stream.
            self._metadata_path.unlink(missing_ok=True)
            self._data_path.unlink(missing_ok=True)
            self._file = self._data_path.open("xb")
        if self._previous_block is None or not block.is_contiguous_with(self._previous_block):
            self._captures.append(_Capture(self._sample_count, block.index))
            self._write_metadata(end=None)
        try:
            self._file.write(block.samples.astype("<c8" if self._sampling.iq else "<f4").data)
            self._file.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._data_path)) from error
        self._sample_count += len(block.samples)
        self._previous_block = block

    def close(self) -> None:
        """Complete the pair and release its lock. A second call does nothing."""
        with self._locks:
            if self._file is not None and not self._file.closed:
                with self._file:
                    os.fsync(self._file.fileno())
                self._write_metadata(end=self._sample_count)

    def _write_metadata(self, end: int | None) -> None:
        """With no `end`, the last label covers however much of its capture has been written."""
        metadata = create_metadata(self._sampling, {"hfjax:tags": self._tags})
        metadata["captures"] = list(map(self._describe_capture, self._captures))
        if self._label is not None:
            starts = [capture.file_index for capture in self._captures]
            metadata["annotations"] = [
                create_annotation(self._label, start, stop)
                for start, stop in zip(starts, [*starts[1:], end], strict=True)
            ]
        write_metadata(self._metadata_path, metadata)

    def _describe_capture(self, capture: _Capture) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "core:sample_start": capture.file_index,
            "core:global_index": capture.stream_index,
            "core:datetime": self._clock.format_utc(capture.stream_index / self._sampling.rate_hz),
        }
        if self._dial_hz is not None:
            fields["core:frequency"] = self._dial_hz - self._sampling.offset_hz
        return fields
