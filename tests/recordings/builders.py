"""Small files built byte by byte, and a function that reads one back."""

import json
import struct

import numpy as np

from hfjax.recordings.reader import open_recording

PAIR = np.random.default_rng(0).uniform(-0.5, 0.5, (3000, 2)).astype(np.float32)
LEFT, RIGHT = PAIR.T
IQ = PAIR.view(np.complex64)[:, 0]


def read_samples(source, target=None, **options):
    recording = open_recording(source, **options)
    segments = recording.read_segments(target or recording.sampling)
    return np.concatenate([block for segment in segments for block in segment.blocks])


def build_chunk(name, payload, size=None):
    return name + struct.pack("<I", len(payload) if size is None else size) + payload


def build_wav(*chunks, rate_hz=12000, channel_count=2, bits=16):
    frame_bytes = channel_count * bits // 8
    fields = 1, channel_count, rate_hz, frame_bytes * rate_hz, frame_bytes, bits
    format_chunk = build_chunk(b"fmt ", struct.pack("<HHIIHH", *fields))
    return build_chunk(b"RIFF", b"WAVE" + format_chunk + b"".join(chunks))


def encode_pcm16(frames):
    return np.round(frames * 32768).astype("<i2").tobytes()


def write_sigmf(path, data, captures=(), annotations=(), **fields):
    """Keys with no namespace are in `core`."""

    def qualify_keys(entry):
        return {key if ":" in key else f"core:{key}": value for key, value in entry.items()}

    metadata = {
        "global": qualify_keys(
            {"datatype": "cf32_le", "sample_rate": 8000, "version": "1.2.0"} | fields
        ),
        "captures": list(map(qualify_keys, captures)),
        "annotations": list(map(qualify_keys, annotations)),
    }
    path.with_suffix(".sigmf-meta").write_text(json.dumps(metadata))
    if data is not None:
        path.with_suffix(".sigmf-data").write_bytes(data)
    return path.with_suffix(".sigmf-meta")
