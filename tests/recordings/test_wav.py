"""WAV as recorders write it, from a file and from a stream. libsndfile reads the references."""

import io
import struct
import threading

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from hfjax.core.errors import UserError
from hfjax.live.drivers.pipe import open_pipe
from hfjax.recordings import wav
from tests.recordings.builders import (
    IQ,
    LEFT,
    PAIR,
    build_chunk,
    build_wav,
    encode_pcm16,
    read_samples,
)

DATA = build_chunk(b"data", encode_pcm16(PAIR))
KIWI = [
    build_chunk(b"kiwi", bytes(10)) + build_chunk(b"data", encode_pcm16(part))
    for part in np.split(PAIR, 6)
]
LIST = build_chunk(b"LIST", b"INFO".ljust(500, b"x"))


def read_pipe(data, **options):
    source = open_pipe(io.BytesIO(data), **options)
    stop_event = threading.Event()
    return [sample for block in source.read_blocks(None, stop_event) for sample in block.samples]


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT"])
@pytest.mark.parametrize(
    ("format", "stated_size"),
    [("WAV", 0), ("WAV", 1200), ("WAV", 2**32 - 1), ("WAVEX", 0), ("RF64", 0)],
)
def test_read_wav_with_unfinalised_header(format, stated_size, subtype, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", LEFT, 8000, subtype, format=format)
    expected, data = soundfile.read(path)[0], bytearray(path.read_bytes())
    if format == "RF64":
        struct.pack_into("<QQQ", data, data.index(b"ds64") + 8, 0, 0, 0)
    else:
        struct.pack_into("<I", data, 4, min(stated_size + 36, 2**32 - 1))
        struct.pack_into("<I", data, data.index(b"data") + 4, stated_size)
    path.write_bytes(data)
    np.testing.assert_allclose(read_samples(path), expected, atol=1e-7)
    np.testing.assert_allclose(read_pipe(data), expected, atol=1e-7)


@pytest.mark.parametrize(
    "trailer",
    [
        LIST,
        LIST[:300],
        LIST + bytes(1000),
        build_chunk(b"SMED", bytes(501)),
        build_chunk(b"abcd", bytes(501)) + b"\0" + LIST,
        b"ID3\3\0" + bytes(500),
        b"TAG" + bytes(125),
    ],
    ids=["chunk", "truncated", "padded", "unknown", "two", "id3v2", "id3v1"],
)
def test_read_wav_ignores_trailer(trailer, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(build_wav(DATA) + trailer)
    assert len(read_samples(path, iq=True)) == len(PAIR)


@pytest.mark.parametrize("name", [b"abcd", b"LIST"])
def test_read_wav_continues_past_samples_that_resemble_a_chunk(name, tmp_path):
    samples = b"\x80" * 1600 + build_chunk(name, b"", size=200) + b"\x80" * 5000
    data = build_wav(build_chunk(b"data", samples, size=1600), channel_count=1, bits=8)
    (path := tmp_path / "a.wav").write_bytes(data)
    assert len(read_samples(path)) == len(samples)


@pytest.mark.parametrize("trailer", [b"", LIST], ids=["plain", "trailer"])
def test_measure_data_size_unwraps_at_4_gib(trailer):
    """The samples at the wrapped size resemble a chunk that ends where the file does."""
    size = 2**32 + 1600
    contents = {1600: build_chunk(b"LIST", b"", size=2**32 - 8), size: trailer}

    class SparseFile(io.BytesIO):
        def read(self, count):
            return contents.get(self.tell(), b"").ljust(count, b"\x80")[:count]

    header = wav.WavHeader(wav.WavFormat(), data_bytes=1600)
    assert wav._measure_data_size(SparseFile(), 0, header, size + len(trailer)) == size


def test_read_wav_over_several_wraps(monkeypatch, tmp_path):
    monkeypatch.setattr(wav, "_SIZE_MODULUS", 4096)
    samples = encode_pcm16(PAIR)
    data = build_wav(build_chunk(b"data", samples, size=len(samples) % 4096), LIST)
    (path := tmp_path / "a.wav").write_bytes(data)
    np.testing.assert_allclose(read_samples(path, iq=True), IQ, atol=1e-4)
    np.testing.assert_allclose(read_pipe(data, iq=True), IQ, atol=1e-4)


@pytest.mark.parametrize(
    ("data", "copy_count"),
    [
        (build_wav(*KIWI), 1),
        (build_wav(build_chunk(b"LIST", bytes(26)), DATA, LIST), 1),
        (build_wav(build_chunk(b"bext", bytes(3)), DATA), 1),
        (build_wav(build_chunk(b"bext", bytes(3)) + b"\0", DATA), 1),
        (build_wav(DATA) + build_wav(LIST, DATA, LIST) + build_wav(DATA), 3),
    ],
    ids=["kiwi", "78-byte header", "unpadded chunk", "padded chunk", "joined"],
)
@pytest.mark.parametrize("options", [{"iq": True}, {"format": "cs16", "rate_hz": 12000}], ids=str)
def test_read_wav_takes_no_header_for_samples(data, copy_count, options, tmp_path):
    (path := tmp_path / "a.raw").write_bytes(data)
    expected = np.tile(IQ, copy_count)
    np.testing.assert_allclose(read_samples(path, **options), expected, atol=1e-4)
    np.testing.assert_allclose(read_pipe(data, **options), expected, atol=1e-4)


def test_open_pipe_detects_wav_channel_layout():
    mono = np.pad(np.tile(LEFT, 4), (20000, 0))
    actual = read_pipe(build_wav(build_chunk(b"data", encode_pcm16(np.c_[mono, mono]), size=0)))
    np.testing.assert_allclose(actual, mono, atol=1e-4)
    np.testing.assert_allclose(read_pipe(build_wav(*KIWI)), IQ, atol=1e-4)
    with pytest.raises(UserError, match=r"`iq` .*`audio_channel`"):
        read_pipe(build_wav(DATA))


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (build_wav(DATA), {"format": "cf32", "rate_hz": 8000}, "does not describe cf32"),
        (build_wav(DATA) + build_wav(DATA, rate_hz=8000), {"iq": True}, "different formats"),
        (b"fLaC\0\0\0\x22" + bytes(100), {"format": "s16", "rate_hz": 8000}, "not PCM WAV"),
        (bytes(100), {"format": "cu8"}, r"`format` .* and `rate_hz`"),
    ],
    ids=["format", "joined", "flac", "raw"],
)
def test_open_pipe_rejects_mismatched_stream(data, options, cause):
    with pytest.raises(UserError, match=cause):
        read_pipe(data, **options)


FORMAT_PAYLOADS = st.builds(
    lambda *fields: struct.pack("<HHIIHH", *fields),
    st.sampled_from([1, 3, 7, 0xFFFE]),
    st.sampled_from([0, 1, 2, 3, 65535]),
    st.sampled_from([0, 8000, 2**32 - 1]),
    st.just(0),
    st.sampled_from([0, 1, 2, 4]),
    st.sampled_from([0, 8, 12, 16, 24, 32, 64]),
)
SIZES = st.none() | st.integers(0, 300) | st.sampled_from([2**31 - 1, 2**32 - 1])
CHUNKS = st.builds(build_chunk, st.just(b"fmt "), FORMAT_PAYLOADS) | st.builds(
    build_chunk,
    st.sampled_from([b"fmt ", b"data", b"data", b"ds64", b"kiwi", b"auxi", b"LIST", b"RIFF"]),
    st.binary(max_size=200) | st.just(b"WAVE"),
    SIZES,
)


@settings(max_examples=200)
@given(st.lists(CHUNKS, max_size=6), st.integers(0, 10))
def test_read_wav_returns_samples_or_one_line_error(tmp_path_factory, chunks, trim_count):
    data = build_wav(*chunks)
    data = data[: len(data) - trim_count]
    (path := tmp_path_factory.getbasetemp() / "fuzzed.wav").write_bytes(data)
    for read, source in (read_samples, path), (read_pipe, data):
        try:
            assert np.isfinite(read(source, audio_channel=1)).all()
        except UserError as error:
            assert len(str(error).splitlines()) == 1
