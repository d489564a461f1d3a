"""Decoding with FFmpeg, through PyAV, what libsndfile cannot.

FFmpeg is given an open file and the name of one plain container. It never probes the format and
has no protocols, so a playlist or a reference inside the file opens nothing else.
"""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hfjax.core.errors import UserError
from hfjax.recordings import pcm

if TYPE_CHECKING:
    import av

DEMUXERS = "aac", "aiff", "amr", "asf", "caf", "flac", "matroska", "mov", "mp3", "ogg", "w64"
MAX_MISSING_S = 0.1
"""Ogg decoders skip a corrupt page with no error, which would shift every later time."""


def decode_audio(file: io.RawIOBase, demuxer: str) -> Iterator[tuple[int, pcm.Frames]]:
    """Yield the sample rate and the frames of each packet in the first audio stream.

    Yields nothing if `file` is not in the container `demuxer`, one of `DEMUXERS`, or has no audio.
    Raises `UserError` if the audio is corrupt.
    """
    import av

    options = {"format_whitelist": ",".join(DEMUXERS), "protocol_whitelist": "none"}
    try:
        container = av.open(file, "r", demuxer, container_options=options)
    except av.FFmpegError:
        return
    with container:
        if not container.streams.audio:
            return
        expected_s = None
        try:
            for frame in _decode_packets(container, is_error_skipped=demuxer == "mp3"):
                if demuxer == "ogg" and frame.time is not None:
                    if expected_s is not None and frame.time - expected_s > MAX_MISSING_S:
                        raise create_corruption_error(f"{frame.time - expected_s:.1f} s is missing")
                    expected_s = frame.time + frame.samples / frame.sample_rate
                values = pcm.convert_to_float(frame.to_ndarray())
                frames = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
                yield frame.sample_rate, frames
        except av.FFmpegError as error:
            raise create_corruption_error(error.strerror) from None


def create_corruption_error(cause: str | None) -> UserError:
    """Return the error for a sound file that a decoder could not finish."""
    return UserError(f"the file is corrupt ({cause}); copy it again")


def _decode_packets(
    container: "av.container.InputContainer", is_error_skipped: bool
) -> Iterator["av.AudioFrame"]:
    """An invalid last packet is only a truncated file. In MP3 any invalid one may be a tag."""
    import av

    pending_error = None
    for packet in container.demux(container.streams.audio[0]):
        if pending_error and packet.size and not is_error_skipped:
            raise pending_error
        try:
            yield from packet.decode()
        except av.InvalidDataError as error:
            pending_error = error
