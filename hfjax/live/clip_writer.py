"""Saving clips from a thread of its own, so that the disk never delays a capture."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from hfjax.core.errors import UserError
from hfjax.core.files import LOCK_SUFFIX, acquire_lock
from hfjax.live.clip_format import create_clip_metadata, format_clip_name, has_same_band
from hfjax.live.clip_quota import ClipQuota
from hfjax.live.events import SignalEvent, StreamInfo
from hfjax.recordings.sigmf_files import DATA
from hfjax.recordings.writer import write_metadata
from hfjax.wideband.baseband import Baseband

DEFAULT_QUOTA_MB = 1000.0
DEFAULT_CLIP_S = 120.0
"""The longest clip by default. A WSPR transmission fits."""
MARGIN_S = 2.0
MAX_QUEUED_BYTES = 1 << 26
_METADATA_BYTES, _SAMPLE_BYTES = 4096, 8


@dataclass
class _Clip:
    """`path` is None until the pair exists. A clip that `is_full` takes no more samples."""

    first: Baseband
    path: Path | None = None
    sample_count: int = 0
    reserved_bytes: int = 0
    is_full: bool = False

    @property
    def end_s(self) -> float:
        return self.first.start_s + self.sample_count / self.first.rate_hz

    def count_samples_before(self, time_s: float) -> int:
        return max(0, round((time_s - self.first.start_s) * self.first.rate_hz))


class ClipWriter:
    """Locks `directory` until `close`, and saves the first `max_s` of each signal in it.

    A clip is a valid pair from its first samples on. Raises `UserError` if an argument is out of
    range, if `directory` is unwritable or locked, or if its clips exceed `quota_mb`.

    Attributes:
        on_saved: Called on the writer's thread with a signal's identifier and its clip's new path.
        problem: Why the latest clip failed, or None once another has been finished.
        failed_count: The clips that were cut short or not saved.
    """

    def __init__(
        self, directory: Path, quota_mb: float | None = None, max_s: float | None = None
    ) -> None:
        quota_mb = DEFAULT_QUOTA_MB if quota_mb is None else quota_mb
        max_s = DEFAULT_CLIP_S if max_s is None else max_s
        for name, value in ("clip_quota_mb", quota_mb), ("clip_seconds", max_s):
            if not 0 < value < math.inf:
                raise UserError(f"`{name}` must be above 0 and finite, not {value:g}")
        self.directory, self.quota_mb, self._max_s = directory, quota_mb, max_s
        self.on_saved: Callable[[int, Path], None] = lambda signal_id, path: None
        self.problem: str | None = None
        self.failed_count = 0
        with ExitStack() as resources:
            resources.enter_context(acquire_lock(directory / LOCK_SUFFIX, directory))
            self.quota = ClipQuota(directory, quota_mb)
            self._resources = resources.pop_all()
        self._clips: dict[int, _Clip] = {}
        self._tasks = SimpleQueue[Callable[[], None] | None]()
        # Each has one writer, so their difference needs no lock.
        self._queued_bytes = self._dequeued_bytes = 0
        self._thread = Thread(target=self._run_tasks, name="hfjax clips", daemon=True)

    def start_stream(self, info: StreamInfo) -> None:
        """Accept signals. Raises `UserError` if simulated and real clips would share the quota."""
        if (not info.is_simulated) in self.quota.simulated_flags:
            kind = "real" if info.is_simulated else "simulated"
            raise UserError(f"{self.directory} has {kind} clips; name another directory as `clips`")
        self._info = info
        self._thread.start()

    def add_samples(self, event: SignalEvent, baseband: Baseband) -> None:
        """Queue the next samples of the signal whose latest event is `event`."""
        if self._queued_bytes - self._dequeued_bytes > MAX_QUEUED_BYTES:
            empty = replace(baseband, samples=baseband.samples[:0].copy())
            self._tasks.put(lambda: self._fail_clip(event, empty, "the disk is too slow"))
            return
        self._queued_bytes += baseband.samples.nbytes
        self._tasks.put(lambda: self._append_samples(event, baseband))

    def finish_clip(self, event: SignalEvent, is_retained: bool) -> None:
        """Queue the final metadata of a signal that has ended, or else its clip's deletion."""
        self._tasks.put(lambda: self._finish_clip(event, is_retained))

    def close(self) -> None:
        """Write what is queued, and release the directory."""
        with self._resources:
            if self._thread.is_alive():
                self._tasks.put(None)
                self._thread.join()

    def _run_tasks(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except Exception as error:  # Whatever it is, this thread must outlive it.
                self._report_failure(str(error))

    def _fail_clip(self, event: SignalEvent, baseband: Baseband, cause: str | None) -> None:
        clip = self._clips.setdefault(event.signal_id, _Clip(baseband))
        if not clip.is_full:
            clip.is_full = True
            self._report_failure(cause)

    def _report_failure(self, cause: str | None) -> None:
        self.failed_count += 1
        self.problem = f"clips cannot be saved in {self.directory} ({cause})"

    def _append_samples(self, event: SignalEvent, baseband: Baseband) -> None:
        self._dequeued_bytes += baseband.samples.nbytes
        try:
            clip = self._select_clip(event, baseband)
            limit = clip.count_samples_before(clip.first.start_s + MARGIN_S + self._max_s)
            samples = baseband.samples[: limit - clip.sample_count].astype("<c8")
            if clip.is_full or not len(samples):
                return
            if self._info.is_mirrored:  # A clip has the spectrum as it was on the air.
                samples = samples.conj()
            byte_count = samples.nbytes + (0 if clip.path else _METADATA_BYTES)
            if not self.quota.reserve_bytes(byte_count):
                return self._fail_clip(event, baseband, "the signals in progress fill the quota")
            clip.reserved_bytes += byte_count
            path = clip.path or self._create_pair(clip, event)
            try:
                file = path.with_suffix(DATA).open("r+b")
            except FileNotFoundError:  # A user has confirmed, moved or deleted it.
                clip.is_full = True
                return
            with file:
                file.seek(clip.sample_count * _SAMPLE_BYTES)
                file.write(samples.data)
            clip.sample_count += len(samples)
        except OSError as error:
            self._fail_clip(event, baseband, error.strerror)

    def _select_clip(self, event: SignalEvent, baseband: Baseband) -> _Clip:
        """Samples in a new band replace the clip if they reach back as far, and else end it."""
        clip = self._clips.get(event.signal_id)
        if clip and not has_same_band(baseband, clip.first):
            if baseband.start_s > max(clip.first.start_s, event.record.start_s - MARGIN_S) + 0.1:
                clip.is_full = True
            elif self._delete_clip(clip):
                clip = None
        self._clips[event.signal_id] = clip = clip or _Clip(baseband)
        return clip

    def _create_pair(self, clip: _Clip, event: SignalEvent) -> Path:
        path = self.directory / format_clip_name(event)
        if path.exists():
            raise FileExistsError(0, f"{path.name} exists")
        path.with_suffix(DATA).touch(exist_ok=False)
        try:
            write_metadata(
                path, create_clip_metadata(path.name, self._info, event, clip.first, None)
            )
        except Exception:
            path.with_suffix(DATA).unlink()
            raise
        clip.path = path
        self.on_saved(event.signal_id, path)
        return path

    def _delete_clip(self, clip: _Clip) -> bool:
        self.quota.release_bytes(clip.reserved_bytes)
        clip.reserved_bytes, clip.is_full = 0, True
        return clip.path is None or self.quota.delete_clip(clip.path)

    def _finish_clip(self, event: SignalEvent, is_retained: bool) -> None:
        if (clip := self._clips.pop(event.signal_id, None)) is None:
            return
        try:
            if not (is_retained and clip.path and clip.sample_count):
                self._delete_clip(clip)
            elif self.quota.is_untouched(clip.path):
                self._complete_pair(clip, clip.path, event)
        except OSError as error:
            self._report_failure(error.strerror)
        self.quota.release_bytes(clip.reserved_bytes)
        if clip.path:
            self.quota.add_finished_clip(clip.path)

    def _complete_pair(self, clip: _Clip, old_path: Path, event: SignalEvent) -> None:
        """The final record may have another protocol or frequency, and so another name."""
        end_count = clip.count_samples_before(event.record.end_s + MARGIN_S)
        clip.sample_count = min(clip.sample_count, max(end_count, 1))
        os.truncate(old_path.with_suffix(DATA), clip.sample_count * _SAMPLE_BYTES)
        path = self.directory / format_clip_name(event)
        if path.exists() or path.with_suffix(DATA).exists():
            path = old_path
        write_metadata(
            path, create_clip_metadata(path.name, self._info, event, clip.first, clip.end_s)
        )
        if path != old_path:
            old_path.with_suffix(DATA).rename(path.with_suffix(DATA))
            old_path.unlink()
            clip.path = path
            self.on_saved(event.signal_id, path)
        if not clip.is_full:
            self.problem = None
