"""One signal's audio, cut from a recording, a clip or live baseband."""

import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import scipy.fft
import soundfile
from jaxtyping import Float32

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling, SignalRecord
from hfjax.recordings.down_converter import DownConverter
from hfjax.recordings.reader import Recording, open_recording
from hfjax.recordings.resampler import Mixer, Samples
from hfjax.recordings.sigmf_files import read_metadata

type Audio = Float32[np.ndarray, " n"]
"""Real samples at `AUDIO_RATE_HZ`."""

AUDIO_RATE_HZ = 16000
MAX_AUDIO_S = 30.0
_MAX_BANDWIDTH_HZ = 6000.0
_MIN_PITCH_HZ = 800.0
# Where a voice's 99% band starts, so that a sideband comes out near its own pitch.
_LOW_EDGE_HZ = 250.0
_MARGIN_HZ = 60.0
_PEAK_AMPLITUDE = 0.5


def demodulate_signal(
    blocks: Iterable[Samples],
    rate_hz: float,
    centre_hz: float,
    record: SignalRecord,
    is_audio: bool = False,
) -> Audio:
    """Return the band of `record` as a sideband receiver would, without its neighbours.

    Args:
        blocks: Consecutive samples, real or complex.
        rate_hz: Their rate.
        centre_hz: The signal's frequency in them.
        record: It gives the bandwidth, and whether to mirror the spectrum.
        is_audio: The source is a receiver's audio, whose pitch is kept where it fits.

    Raises:
        UserError: `blocks` has no samples.
    """
    converter = DownConverter(Sampling(rate_hz, True, centre_hz), Sampling(AUDIO_RATE_HZ, True))
    parts = [converter.feed(block.astype(np.complex64, copy=False)) for block in blocks]
    baseband = np.concatenate([*parts, converter.finish()])
    if not len(baseband):
        raise UserError("the signal's samples are missing")
    half_width_hz = min(record.bandwidth_hz, _MAX_BANDWIDTH_HZ) / 2
    length = scipy.fft.next_fast_len(len(baseband))
    excess_hz = np.abs(scipy.fft.fftfreq(length, 1 / AUDIO_RATE_HZ)) - half_width_hz
    gains = np.clip(2 - excess_hz / _MARGIN_HZ, 0, 1)
    baseband = scipy.fft.ifft(scipy.fft.fft(baseband, length) * gains)[: len(baseband)]
    pitch_hz = max(_MIN_PITCH_HZ, half_width_hz + _LOW_EDGE_HZ)
    if is_audio and record.centre_hz + half_width_hz < _MAX_BANDWIDTH_HZ:
        pitch_hz = record.centre_hz
    elif record.inverted or record.mode == "lsb":
        baseband = baseband.conj()
    audio = Mixer(AUDIO_RATE_HZ, pitch_hz)(baseband).real
    return (audio * (_PEAK_AMPLITUDE / (np.abs(audio).max() or 1))).astype(np.float32)


def read_recorded_audio(recording: Recording, record: SignalRecord) -> Audio:
    """Return the first `MAX_AUDIO_S` of a signal that a scan of `recording` found."""
    blocks = _read_span(recording, record.start_s, record.end_s - record.start_s)
    sampling = recording.sampling
    return demodulate_signal(blocks, sampling.rate_hz, record.centre_hz, record, not sampling.iq)


def read_clip_audio(path: Path | None, record: SignalRecord) -> Audio:
    """Return the first `MAX_AUDIO_S` of a clip. Raises `UserError` if `path` is None or bad."""
    if path is None:
        raise UserError("this signal has no clip, and its samples were not kept")
    clip = open_recording(path)
    blocks, rate_hz = _read_span(clip, 0, math.inf), clip.sampling.rate_hz
    # Not `clip.annotations`, which leaves out an unconfirmed one.
    match read_metadata(path).get("annotations"):
        case [{"core:freq_lower_edge": float(low_hz), "core:freq_upper_edge": float(high_hz)}]:
            centre_hz = (low_hz + high_hz) / 2 - (clip.fixed_freq_hz or 0.0)
        case _:
            centre_hz = 0.0
    return demodulate_signal(blocks, rate_hz, centre_hz, record)


def encode_wav(audio: Audio) -> bytes:
    """Return `audio` as a 16-bit WAV file."""
    stream = io.BytesIO()
    soundfile.write(stream, audio, AUDIO_RATE_HZ, "PCM_16", format="WAV")
    return stream.getvalue()


def _read_span(recording: Recording, start_s: float, duration_s: float) -> Iterator[Samples]:
    remaining_count = math.ceil(min(duration_s, MAX_AUDIO_S) * recording.sampling.rate_hz)
    for block in recording.read_blocks(start_s):
        yield block.samples[:remaining_count]
        remaining_count -= len(block.samples)
        if remaining_count <= 0:
            return
