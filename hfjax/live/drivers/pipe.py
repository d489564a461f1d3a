"""Raw samples or WAV on standard input, or on any other stream.

A WAV header may state any length, and one that contradicts `format` is an error. A pipe may pause:
see `StreamClock`. `start_s` counts only the samples that arrived.
"""

import itertools
import sys
from collections.abc import Generator, Iterator
from dataclasses import replace
from threading import Event
from typing import IO

import numpy as np

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.live.source import Counts, Source
from hfjax.recordings import joined_files, pcm, wav
from hfjax.recordings.blocks import Block
from hfjax.recordings.channel_layout import detect_channel_layout
from hfjax.recordings.container import Container, resolve_rate
from hfjax.recordings.down_converter import check_sampling

# The channels of a WAV stream are compared over this much signal, unless silence is too long.
_PROBE_S, _MAX_PROBE_VALUES = 0.5, 1 << 23


def open_pipe(
    stream: IO[bytes] | None = None,
    *,
    format: str | None = None,
    rate_hz: float | None = None,
    offset_hz: float | None = None,
    lsb: bool = False,
    iq: bool = False,
    audio_channel: int | None = None,
) -> Source:
    """Open `stream`, or else standard input. The other arguments are those of `open_recording`.

    Without both `format` and `rate_hz`, this waits for a WAV header. Raises `UserError` if there is
    none, or if nothing is piped in.
    """
    if stream is None:
        if sys.stdin is None or sys.stdin.isatty():
            raise UserError("standard input is not a pipe; run RECEIVER | hfjax listen ...")
        # Unbuffered, since Python aborts at exit if a thread is blocked in a buffered read.
        stream = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
    # A buffered `read` would wait for a full chunk.
    reader = wav.PeekableReader(getattr(stream, "read1", stream.read))
    if format is None or rate_hz is None:
        container, description = _open_wav_stream(reader, format), "a pipe of WAV"
    else:
        container, description = _open_raw_stream(reader, format), f"a pipe of {format}"
    rate_hz = resolve_rate(container.rate_hz, rate_hz)
    is_tuned = lsb or offset_hz is not None
    blocks = container.read_frames()
    probe: list[pcm.Frames] = []

    def read_probe() -> Iterator[pcm.Frames]:
        probe.extend(_read_probe(blocks, rate_hz))
        return iter(probe)

    is_iq, select_channel = detect_channel_layout(
        replace(container, read_frames=read_probe), rate_hz, iq, audio_channel, is_tuned
    )
    sampling = check_sampling(Sampling(rate_hz, is_iq, offset_hz or 0.0, lsb))

    def read_blocks(counts: Counts, stop_event: Event) -> Generator[Block]:
        index = 0
        for frames in itertools.chain(probe, blocks):
            pcm.check_finite(frames, index, sampling.rate_hz)
            yield Block(select_channel(frames), index)
            if stop_event.is_set():
                return
            index += len(frames)

    return Source("-", description, sampling, read_blocks, supports_backpressure=True)


def _read_wav_header(reader: wav.PeekableReader, format: str | None) -> wav.WavHeader | None:
    """Return None if the stream has no header."""
    if not joined_files.has_signature(reader.peek_bytes(joined_files.SIGNATURE_BYTES)):
        return None
    header = wav.read_header(reader) if wav.has_wav_signature(reader) else None
    if header is None or header.format.encoding is None:
        raise UserError("the pipe has a sound file that is not PCM WAV; convert it to that")
    if format is not None:
        wav.check_format_matches(header, format)
    return header


def _open_raw_stream(reader: wav.PeekableReader, format: str) -> Container:
    """Nothing is read yet, since the caller may be the one who writes to the stream."""
    encoding = pcm.Encoding.from_format(format)

    def read_frames() -> Iterator[pcm.Frames]:
        if header := _read_wav_header(reader, format):
            chunks = wav.read_data(reader, header, is_size_exact=False)
        else:
            chunks = pcm.read_chunks(reader.read)
        yield from pcm.decode_chunks(chunks, encoding, encoding.channel_count)

    return Container(read_frames, encoding.channel_count, None, encoding.iq)


def _open_wav_stream(reader: wav.PeekableReader, format: str | None) -> Container:
    header = _read_wav_header(reader, format)
    if header is None:
        raise UserError(
            f"a pipe with no WAV header needs `format` ({', '.join(pcm.RAW_FORMATS)}) and `rate_hz`"
        )
    assert header.format.encoding is not None
    chunks = wav.read_data(reader, header, is_size_exact=False)
    blocks = pcm.decode_chunks(chunks, header.format.encoding, header.format.channel_count)
    return wav.create_container(header, format, lambda: blocks)


def _read_probe(blocks: Iterator[pcm.Frames], rate_hz: float) -> list[pcm.Frames]:
    """Return the first frames as one block, or no block if the stream is empty."""
    probe = []
    active_count = value_count = 0
    for frames in blocks:
        probe.append(frames)
        value_count += frames.size
        active_count += len(frames) if frames.any() else 0
        if active_count >= _PROBE_S * rate_hz or value_count >= _MAX_PROBE_VALUES:
            break
    return [np.concatenate(probe)] if probe else []
