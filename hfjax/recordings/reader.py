"""Any supported file or array, streamed in blocks in the sample format that the caller requests.

    recording = open_recording("capture.sigmf-meta")
    recording.annotations, recording.tags
    for segment in recording.read_segments(Sampling(8000)):
        for block in segment.blocks:  # float32 audio or complex64 IQ, of any length
            ...

A recording is one segment unless it has gaps or retunes. No window should span two segments.
Every failure is a `UserError` that starts with the file's name.
"""

import bisect
import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import numpy as np
from jaxtyping import Num

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling, SignalRecord
from hfjax.recordings import pcm
from hfjax.recordings.blocks import Block, convert_blocks
from hfjax.recordings.channel_layout import ChannelSelector, detect_channel_layout
from hfjax.recordings.container import Container, resolve_rate
from hfjax.recordings.down_converter import DownConverter, check_sampling
from hfjax.recordings.file_names import SUFFIXES
from hfjax.recordings.files import open_file, select_recordings
from hfjax.recordings.resampler import Samples
from hfjax.recordings.tuning import Tuning, find_tuning, format_utc

__all__ = [
    "SUFFIXES",
    "CaptureSegment",
    "Recording",
    "get_source_name",
    "open_recording",
    "select_recordings",
]

_MAX_ARRAY_CHANNEL_COUNT = 8
_MAX_FREQ_HZ = 1e12


@dataclass(frozen=True)
class CaptureSegment:
    """Samples with no gap. Consume `blocks` before requesting the next segment."""

    start_s: float
    blocks: Iterator[Samples]


class Recording:
    """An opened recording. It keeps no file open, and can be streamed any number of times.

    Attributes:
        name: The path as passed, or "the array".
        sampling: The format of its own samples.
        annotations: Its true labels, from SigMF metadata.
        generators: The commands, such as "hfjax scan", whose predictions its metadata holds.
        is_fully_labelled: Every signal has a true label, so none at all means an empty band.
        tags: A capture's `hfjax:tags`.
        data_path: The file that stores the samples, or None for an array.
        metadata_path: The file that stores its SigMF metadata, if any.
        is_mirrored: Radio frequencies run downwards, as in audio from the lower sideband.
        has_offset: The file or the caller has stated `sampling.offset_hz`.
        read_s: How far the latest stream has read: the duration, once that stream has ended.
    """

    def __init__(
        self, name: str, container: Container, sampling: Sampling, select_channel: ChannelSelector
    ) -> None:
        self.name, self.sampling = name, sampling
        self.annotations, self.tags = container.annotations, container.tags
        self.data_path, self.metadata_path = container.data_path, container.metadata_path
        self.generators = container.generators
        self.is_fully_labelled = container.is_fully_labelled
        self.read_s = 0.0
        self.is_mirrored = container.is_mirrored
        self.has_offset = container.offset_hz is not None
        self._container, self._select_channel = container, select_channel

    @property
    def duration_s(self) -> float | None:
        """The length that the file's size or header gives, or None if only reading would."""
        with _prefix_errors(self.name):
            frame_count = self._container.count_frames()
        return None if frame_count is None else frame_count / self.sampling.rate_hz

    @property
    def fixed_freq_hz(self) -> float | None:
        """The radio frequency of 0 Hz, if it is known and there is no retune."""
        freq_hz, *others = {tuning.freq_hz for tuning in self._container.tunings}
        return None if others else freq_hz

    def get_tuning(self, time_s: float = 0.0) -> Tuning:
        """Return the radio frequency of 0 Hz, and the time of day, at `time_s`."""
        return find_tuning(self._container.tunings, time_s, self.sampling.rate_hz)

    def locate_record(self, record: SignalRecord) -> SignalRecord:
        """Return `record` with its `freq_hz` and `utc`, where the recording gives them."""
        # A record never spans a retune, but its rounded start may precede one.
        middle_s = (record.start_s + record.end_s) / 2
        tuning = self.get_tuning(middle_s)
        freq_hz = utc = None
        if tuning.freq_hz is not None:
            sign = -1 if self.is_mirrored else 1
            freq_hz = round(tuning.freq_hz + sign * record.centre_hz, 3)
        if tuning.time is not None:
            with suppress(OverflowError):
                utc = format_utc(tuning.time + timedelta(seconds=record.start_s - middle_s))
        return replace(record, freq_hz=freq_hz, utc=utc)

    def check_convertible(self, target: Sampling) -> None:
        """Raise `UserError` if the channel that `target` needs is outside the recording's band."""
        with _prefix_errors(self.name):
            DownConverter(self.sampling, target)

    def read_segments(self, target: Sampling) -> Iterator[CaptureSegment]:
        """Yield each run with no gap, converted to the `target` format."""
        self.check_convertible(target)
        blocks = convert_blocks(self.read_blocks(), self.sampling, target)
        for start_s, run in itertools.groupby(blocks, lambda block: block.run_start_s):
            yield CaptureSegment(start_s, (block.samples for block in run if len(block.samples)))

    def read_blocks(self, start_s: float = 0.0) -> Iterator[Block]:
        """Yield the recording's own samples from `start_s` on, split at each discontinuity.

        Raises `UserError` if the file is corrupt, or has no samples or some that are not finite.
        """
        discontinuities, rate_hz = self._container.discontinuities, self.sampling.rate_hz
        index = max(round(start_s * rate_hz), 0)
        with _prefix_errors(self.name):
            for frames in self._read_frames(index):
                pcm.check_finite(frames, index, rate_hz)
                samples, end = self._select_channel(frames), index + len(frames)
                first, stop = (bisect.bisect_left(discontinuities, i) for i in (index, end))
                starts = discontinuities[first:stop]
                parts = np.split(samples, [start - index for start in starts])
                for part_index, part in enumerate(parts):
                    if len(part):
                        block = Block(part, index, is_discontinuous=part_index > 0)
                        index, self.read_s = block.end, block.end / rate_hz
                        yield block
            if not index:
                raise UserError("there are no samples; record it again")

    def _read_frames(self, start_index: int) -> Iterator[pcm.Frames]:
        if start_index and self._container.read_frames_from:
            yield from self._container.read_frames_from(start_index)
            return
        for frames in self._container.read_frames():
            if start_index < len(frames):
                yield frames[start_index:]
            start_index = max(start_index - len(frames), 0)


def open_recording(
    source: str | Path | Num[np.ndarray, "n *channels"],
    *,
    format: str | None = None,
    rate_hz: float | None = None,
    freq_hz: float | None = None,
    offset_hz: float | None = None,
    lsb: bool = False,
    mirrored: bool = False,
    iq: bool = False,
    audio_channel: int | None = None,
) -> Recording:
    """Open a recording for streaming.

    Args:
        source: A sound file, SigMF, a raw file, or an array: real (samples,) or
            (samples, channels), or complex (samples,).
        format: Of raw samples: cu8, cs8, cs16 or cf32 for IQ, and s16 or f32 for audio.
        rate_hz: The sample rate. It overrides the file's, and an array needs it.
        freq_hz: The dial frequency. It overrides the file's.
        offset_hz: For IQ, the dial frequency minus the centre frequency. It overrides the file's.
        lsb: For IQ, take the lower sideband. For audio whose dial frequency is known, it came
            from the lower sideband.
        mirrored: Radio frequencies run the other way, as when I and Q are swapped.
        iq: The two channels are I and Q.
        audio_channel: The channel that has the audio, where 1 is left; or the receiver to take
            from SigMF with several complex channels.

    Raises:
        UserError: The source cannot be read, or the arguments do not fit it.
    """
    name = get_source_name(source)
    if freq_hz is not None and not 0 < freq_hz <= _MAX_FREQ_HZ:
        raise UserError(f"`freq_hz` must be above 0 and at most {_MAX_FREQ_HZ:g}, not {freq_hz:g}")
    with _prefix_errors(name):
        if isinstance(source, str | Path):
            container = open_file(Path(source), format, rate_hz)
        else:
            container = _wrap_array(np.asarray(source))
        rate_hz = resolve_rate(container.rate_hz, rate_hz)
        is_tuned = lsb or offset_hz is not None
        is_iq, select_channel = detect_channel_layout(
            container, rate_hz, iq, audio_channel, is_tuned
        )
        if offset_hz is not None:
            container = replace(container, offset_hz=offset_hz)
        offset_hz = container.offset_hz or 0.0
        if freq_hz is not None:
            container = _override_frequency(container, freq_hz - offset_hz)
        if lsb and not is_iq and container.tunings[0].freq_hz is not None:
            container, lsb = replace(container, is_mirrored=True), False
        container = replace(
            container, is_mirrored=(container.is_mirrored and not is_iq) != mirrored
        )
        sampling = check_sampling(Sampling(rate_hz, is_iq, offset_hz, lsb or container.lsb))
    return Recording(name, container, sampling, select_channel)


def get_source_name(source: object) -> str:
    """Return the name that records and errors give to a path or an array."""
    return str(source) if isinstance(source, str | Path) else "the array"


def _override_frequency(container: Container, freq_hz: float) -> Container:
    """Move the first tuning to `freq_hz`, and later ones by as much."""
    first_hz = container.tunings[0].freq_hz
    tunings = (
        replace(tuning, freq_hz=freq_hz + (tuning.freq_hz - first_hz))
        if tuning.freq_hz and first_hz
        else replace(tuning, freq_hz=freq_hz)
        for tuning in container.tunings
    )
    return replace(container, tunings=tuple(tunings))


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except OSError as error:
        raise UserError(f"{name}: {error.strerror or error}; check the path") from None


def _wrap_array(array: Num[np.ndarray, "n *channels"]) -> Container:
    is_iq = array.dtype.kind == "c"
    is_multichannel = (
        array.ndim == 2 and 1 <= array.shape[1] <= _MAX_ARRAY_CHANNEL_COUNT and not is_iq
    )
    if array.dtype.kind not in "iufc" or not (array.ndim == 1 or is_multichannel):
        raise UserError(
            f"it is {array.dtype} of shape {array.shape}; pass real (samples,) or "
            "(samples, channels), or complex (samples,)"
        )
    channel_count = array.shape[1] if is_multichannel else 2 if is_iq else 1
    midpoint = 2.0 ** (8 * array.itemsize - 1) if array.dtype.kind == "u" else 0

    def read_frames() -> Iterator[pcm.Frames]:
        step = pcm.CHUNK_BYTES // 4
        for start in range(0, len(array), step):
            block = array[start : start + step] - midpoint
            with np.errstate(over="ignore"):
                block = block.astype(np.complex64 if is_iq else np.float32, order="C")
            yield block.view(np.float32).reshape(-1, channel_count)

    return Container(read_frames, channel_count, None, is_iq, count_frames=lambda: len(array))
