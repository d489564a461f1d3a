"""Extracting windows from the labelled segments of one recording."""

import collections
import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Inexact

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.data.batch import Task
from hfjax.data.stored.segments import Band, LabelledSegment
from hfjax.recordings.blocks import Block
from hfjax.recordings.down_converter import CHANNEL_HZ, DownConverter
from hfjax.recordings.reader import Recording
from hfjax.recordings.resampler import Decimator, Samples

_CHANNEL_CENTRE_HZ = 1500.0
# A box holds 99% of a signal's power, so its filter passes this much more on each side.
_MARGIN_HZ, _MARGIN_FRACTION = 25.0, 0.15
_TRANSITION_FRACTION = 1 / 160  # Of the sample rate.

Windows = Inexact[np.ndarray, "n window"]


class WindowRun(NamedTuple):
    """Adjacent windows of one segment. `start` is a sample index at the task's rate."""

    segment_index: int
    start: int
    windows: Windows


def hash_samples(recording: Recording) -> str:
    """Return a hash of the decoded samples, which all lossless copies of a recording share."""
    digest = hashlib.sha256()
    for block in recording.read_blocks():
        digest.update(np.ascontiguousarray(block.samples))
    return digest.hexdigest()


def extract_channel_windows(
    recording: Recording, segments: dict[int, LabelledSegment], task: Task
) -> Iterator[WindowRun]:
    """Tile `segments`, which are keyed by index and sorted by start, in the recording's channel.

    No sample is used twice, and no window spans a gap.
    """
    pending = collections.deque(
        (index, *np.round(np.array([segment.start_s, segment.end_s]) * task.rate_hz))
        for index, segment in segments.items()
    )
    for capture in recording.read_segments(task.sampling):
        offset = round(capture.start_s * task.rate_hz)
        buffered = np.zeros(0, task.dtype)
        for block in capture.blocks:
            if not pending:
                return
            buffered = np.concatenate([buffered, block])
            while pending:
                index, start, stop = pending[0]
                first = int(np.clip(start - offset, 0, len(buffered)))
                available_count = int(np.clip(stop - offset, first, len(buffered))) - first
                end = first + available_count // task.window * task.window
                yield WindowRun(index, offset + first, buffered[first:end].reshape(-1, task.window))
                offset, buffered = offset + end, buffered[end:]
                if offset + task.window <= stop:
                    break
                pending.popleft()


def extract_box_windows(
    recording: Recording,
    segments: dict[int, LabelledSegment],
    interferers: Sequence[Sequence[LabelledSegment]],
    task: Task,
) -> Iterator[WindowRun]:
    """Tile `segments` that have a frequency band, each tuned and filtered to that band.

    One pass over the file feeds every box. The bands of `interferers[index]` are removed from a
    segment's windows. Raises `UserError` if a band is outside the recording's.
    """
    pending = collections.deque(
        _BoxChannel(index, segment, interferers[index], recording.sampling, task)
        for index, segment in segments.items()
    )
    active: list[_BoxChannel] = []
    for block in recording.read_blocks():
        while pending and pending[0].start < block.end:
            active.append(pending.popleft())
        for channel in active:
            yield from channel.feed_block(block)
        active = [channel for channel in active if channel.stop > block.end]
        if not active and not pending:
            return
    for channel in active:
        yield from channel.flush_windows()


def _tune_to_box(segment: LabelledSegment, source: Sampling, task: Task) -> Sampling:
    """Return `source` with its dial where the segment's band falls in the task's channel."""
    assert segment.band_hz
    centre_hz = sum(segment.band_hz) / 2
    min_hz, max_hz = replace(source, offset_hz=0.0).band_hz
    if not min_hz <= centre_hz <= max_hz:
        raise UserError(
            f"{segment.row.location}: {segment.label!r} is centred on {centre_hz:.10g} Hz, outside "
            f"the {min_hz:g} to {max_hz:g} Hz that {segment.source.path.name} holds; give IQ "
            "frequencies from its centre"
        )
    low_hz, high_hz = sorted(_to_audio_hz(edge_hz, source) for edge_hz in segment.band_hz)
    max_audio_hz = task.sampling.band_hz[1]
    if source.iq:
        # An IQ task with no dial offset has its signals at 0 Hz, and not in a channel.
        has_channel = not task.iq or task.offset_hz != 0
        # A box that is already in the channel does not move the dial.
        is_inside = CHANNEL_HZ[0] <= low_hz and high_hz <= min(CHANNEL_HZ[1], max_audio_hz)
        is_tuned = has_channel and is_inside
    else:  # Audio has a mirror image below 0 Hz, so it is only ever shifted down.
        is_tuned = high_hz <= max_audio_hz
    if is_tuned:
        return source
    audio_hz = -task.offset_hz if task.iq else min(_CHANNEL_CENTRE_HZ, max_audio_hz / 2)
    dial_hz = centre_hz + (audio_hz if source.lsb else -audio_hz)
    return replace(source, iq=True, offset_hz=dial_hz)


def _to_audio_hz(frequency_hz: float, source: Sampling) -> float:
    return (-1 if source.lsb else 1) * (frequency_hz - source.offset_hz)


class _BandPassConverter:
    """A `DownConverter` that keeps only `band_hz`, in audio frequencies, and a margin."""

    def __init__(self, source: Sampling, target: Sampling, band_hz: Sequence[float]) -> None:
        self._converter, self._target = DownConverter(source, target), target
        transition_hz = _TRANSITION_FRACTION * target.rate_hz
        margin_hz = _MARGIN_HZ + _MARGIN_FRACTION * (band_hz[1] - band_hz[0])
        # Inside the target's band, real audio's mirror image stays in the stopband.
        low_hz, high_hz = np.clip(
            [band_hz[0] - margin_hz, band_hz[1] + margin_hz],
            target.band_hz[0] + transition_hz,
            target.band_hz[1] - transition_hz,
        )
        pass_hz, centre_hz = (high_hz - low_hz) / 2, (low_hz + high_hz) / 2 + target.offset_hz
        self._filter = Decimator(target.rate_hz, 1, pass_hz, pass_hz + transition_hz, centre_hz)

    def feed(self, samples: Samples) -> Samples:
        return self._apply_filter(self._converter.feed(samples))

    def finish(self) -> Samples:
        padding_count = round(self._filter.delay_s * self._target.rate_hz)
        return self._apply_filter(np.pad(self._converter.finish(), (0, padding_count)))

    def _apply_filter(self, samples: Samples) -> Samples:
        filtered = self._filter(samples)
        return filtered.astype(np.complex64) if self._target.iq else 2 * filtered.real


class _BoxChannel:
    """Down-converts and tiles one box. `start` and `stop` are indices of the source's samples."""

    def __init__(
        self,
        index: int,
        segment: LabelledSegment,
        interferers: Sequence[LabelledSegment],
        source: Sampling,
        task: Task,
    ) -> None:
        self._index, self._interferers, self._task = index, interferers, task
        self._source = _tune_to_box(segment, source, task)
        self._band_hz, self._has_width = segment.band_hz, segment.has_width
        self.start, self.stop = np.round(
            np.array([segment.start_s, segment.end_s]) * source.rate_hz
        )
        self._converter: DownConverter | _BandPassConverter | None = None
        self._offset = 0
        self._buffered = np.zeros(0, task.dtype)

    def feed_block(self, block: Block) -> Iterator[WindowRun]:
        if block.is_discontinuous:
            yield from self.flush_windows()
        first, end = np.clip([self.start, self.stop], block.index, block.end).astype(int)
        if self._converter is None:
            self._converter = self._create_converter()
            self._offset = round(first / self._source.rate_hz * self._task.rate_hz)
            self._buffered = self._buffered[:0]
        samples = block.samples[first - block.index : end - block.index]
        yield self._cut_windows(self._converter.feed(samples))
        if self.stop <= block.end:
            yield from self.flush_windows()

    def flush_windows(self) -> Iterator[WindowRun]:
        if self._converter is not None:
            yield self._cut_windows(self._converter.finish())
        self._converter = None

    def _create_converter(self) -> DownConverter | _BandPassConverter:
        formats = self._source, self._task.sampling
        if not self._has_width:
            return DownConverter(*formats)
        return _BandPassConverter(*formats, self._to_audio_band(self._band_hz))

    def _to_audio_band(self, band_hz: Band | None) -> list[float]:
        assert band_hz
        return sorted(_to_audio_hz(edge_hz, self._source) for edge_hz in band_hz)

    def _cut_windows(self, samples: Inexact[np.ndarray, " n"]) -> WindowRun:
        length = self._task.window
        buffered = np.concatenate([self._buffered, samples])
        end = len(buffered) // length * length
        run = WindowRun(self._index, self._offset, buffered[:end].reshape(-1, length))
        self._offset, self._buffered = self._offset + end, buffered[end:]
        self._remove_interferers(run)
        return run

    def _remove_interferers(self, run: WindowRun) -> None:
        """Zero other labels' bands in place, so that a window holds no other labelled signal."""
        if not self._interferers or not len(run.windows):
            return
        task = self._task
        frequency_hz = np.fft.fftfreq(task.window, 1 / task.rate_hz)
        audio_hz = frequency_hz - task.offset_hz if task.iq else abs(frequency_hz)

        def get_band_mask(band_hz: Band | None) -> np.ndarray:
            low_hz, high_hz = self._to_audio_band(band_hz)
            return (low_hz <= audio_hz) & (audio_hz <= high_hz)

        duration_s = task.window / task.rate_hz
        start_s = run.start / task.rate_hz + duration_s * np.arange(len(run.windows))
        is_removed = np.zeros(run.windows.shape, bool)
        for other in self._interferers:
            overlaps = (start_s < other.end_s) & (other.start_s < start_s + duration_s)
            is_removed[overlaps] |= get_band_mask(other.band_hz)
        is_removed &= ~get_band_mask(self._band_hz)
        rows = is_removed.any(1)
        cleaned = np.fft.ifft(np.fft.fft(run.windows[rows]) * ~is_removed[rows])
        run.windows[rows] = cleaned if task.iq else cleaned.real


def check_segment_times(segments: Sequence[LabelledSegment], duration_s: float) -> None:
    """Raise `UserError` if a time from a table is well past `duration_s`, the end of the file."""
    max_overrun_s = 1.0  # Times in tables are rounded.
    for segment in segments:
        last_s = segment.end_s if math.isfinite(segment.end_s) else segment.start_s
        if segment.is_manual and last_s > duration_s + max_overrun_s:
            raise UserError(
                f"{segment.row.location}: {segment.source.path.name} ends at {duration_s:.2f} s, "
                f"before {last_s:g} s; correct the time, which is in seconds"
            )
