"""Sound files other than PCM WAV: through libsndfile, or FFmpeg where libsndfile falls short."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import soundfile

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings import ffmpeg, pcm
from hfjax.recordings.container import Container
from hfjax.recordings.down_converter import DownConverter
from hfjax.recordings.joined_files import FileSlice, Part, find_parts

type _DecodedBlock = tuple[int, pcm.Frames]
"""A sample rate in Hz, and frames at that rate."""

_UNKNOWN_FRAME_COUNT = 1 << 62
# These have no signature, only a sync word that raw samples can match.
_DEMUXERS_BY_SUFFIX = {".mp3": "mp3", ".aac": "aac"}


class _SequentialSoundFile(soundfile.SoundFile):
    """soundfile seeks after every read where it can, and that corrupts MP3."""

    def seekable(self) -> bool:
        return False


def open_sound(path: Path) -> Container:
    """Open a sound file. Later parts of a joined file get the first part's rate and channels.

    Raises `UserError` if no decoder can read it.
    """
    with closing(_decode_file(path)) as blocks:
        rate_hz, first_frames = next(blocks)
    channel_count = first_frames.shape[1]

    def read_frames() -> Iterator[pcm.Frames]:
        runs = itertools.groupby(_decode_file(path), lambda block: (block[0], block[1].shape[1]))
        for (run_rate_hz, run_channel_count), run in runs:
            merged = pcm.merge_blocks(frames for _, frames in run)
            if run_channel_count != channel_count:
                merged = (
                    frames.mean(1, keepdims=True).repeat(channel_count, 1) for frames in merged
                )
            if run_rate_hz != rate_hz:
                merged = _resample_frames(merged, channel_count, run_rate_hz, rate_hz)
            yield from filter(len, merged)

    return Container(read_frames, channel_count, rate_hz, count_frames=lambda: _count_frames(path))


def _count_frames(path: Path) -> int | None:
    """Return the length that the header states, unless the file has several parts."""
    with path.open("rb") as file:
        part, *other_parts = find_parts(file)
        if other_parts or (part.container_name in ("mp3", None) and not part.has_stated_length):
            return None
        try:
            with soundfile.SoundFile(FileSlice(file, part)) as sound:
                return sound.frames if 0 < sound.frames < _UNKNOWN_FRAME_COUNT else None
        except soundfile.LibsndfileError:
            return None


def _resample_frames(
    blocks: Iterable[pcm.Frames], channel_count: int, source_hz: float, target_hz: float
) -> Iterator[pcm.Frames]:
    converters = [
        DownConverter(Sampling(source_hz), Sampling(target_hz)) for _ in range(channel_count)
    ]
    for frames in blocks:
        yield np.column_stack(list(map(DownConverter.feed, converters, frames.T)))
    yield np.column_stack([converter.finish() for converter in converters])


def _decode_file(path: Path) -> Generator[_DecodedBlock]:
    """Yield at least one block, or raise `UserError`."""
    fallback_demuxer = _DEMUXERS_BY_SUFFIX.get(path.suffix.lower())
    with path.open("rb") as file, closing(find_parts(file)) as parts:
        for part_index, part in enumerate(parts):
            part_file, is_decoded = FileSlice(file, part), False
            for block in _decode_part(part_file, part, fallback_demuxer):
                is_decoded = True
                yield block
            if part_file.read_error:
                raise part_file.read_error
            if not is_decoded and part_index == 0:
                raise UserError(
                    "the file is corrupt, or is not in a supported format; for raw samples pass "
                    "`format` and `rate_hz`"
                )
            # What follows an MP3 with no signature of its own may be only a tag.
            if not is_decoded and part.container_name:
                raise ffmpeg.create_corruption_error(f"part {part_index + 1} cannot be decoded")
            fallback_demuxer = "mp3"


def _decode_part(
    file: FileSlice, part: Part, fallback_demuxer: str | None
) -> Iterator[_DecodedBlock]:
    demuxer = part.container_name or fallback_demuxer
    if demuxer != "mp3" or part.has_stated_length:
        try:
            sound = _SequentialSoundFile(file)
        except soundfile.LibsndfileError:
            pass
        else:
            with sound:
                # libsndfile estimates a length that is not stated, and stops reading there.
                is_mp3 = sound.format == "MP3"
                if sound.frames and (part.has_stated_length or not is_mp3):
                    yield from _read_sound(sound)
                    return
            demuxer = "mp3" if is_mp3 else demuxer
    if demuxer in ffmpeg.DEMUXERS:
        file.seek(0)
        yield from ffmpeg.decode_audio(file, demuxer)


def _read_sound(sound: soundfile.SoundFile) -> Iterator[_DecodedBlock]:
    # An empty block first gives `open_sound` the format without decoding anything.
    yield sound.samplerate, np.empty((0, sound.channels), np.float32)
    block_length = max(1, pcm.CHUNK_BYTES // 4 // sound.channels)
    remaining_count = sound.frames
    try:
        while len(frames := sound.read(block_length, "float32", always_2d=True)):
            remaining_count -= len(frames)
            yield sound.samplerate, frames
    except soundfile.LibsndfileError as error:
        raise ffmpeg.create_corruption_error(error.error_string) from None
    missing_s = remaining_count / sound.samplerate
    is_length_known = sound.frames < _UNKNOWN_FRAME_COUNT
    if sound.format == "OGG" and is_length_known and missing_s > ffmpeg.MAX_MISSING_S:
        raise ffmpeg.create_corruption_error(f"{missing_s:.1f} s is missing")
