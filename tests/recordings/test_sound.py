"""Compressed and joined sound files. libsndfile and FFmpeg write them."""

import io

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings import ffmpeg
from hfjax.recordings.reader import open_recording
from tests.recordings.builders import LEFT, read_samples


def generate_tone(frequency_hz, rate_hz, seconds=1):
    return 0.4 * np.sin(2 * np.pi * frequency_hz * np.arange(seconds * rate_hz) / rate_hz)


def find_peak_hz(samples, rate_hz):
    return np.abs(np.fft.rfft(samples)).argmax() * rate_hz / len(samples)


def encode_with_libsndfile(samples, rate_hz, format, subtype=None):
    soundfile.write(buffer := io.BytesIO(), samples, rate_hz, subtype, format=format)
    return buffer.getvalue()


def encode_with_ffmpeg(samples, rate_hz, muxer, codec):
    layout = "mono" if samples.ndim == 1 else "stereo"
    with av.open(buffer := io.BytesIO(), "w", muxer) as container:
        stream = container.add_stream(codec, rate_hz, layout=layout, bit_rate=64000)
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = rate_hz, 0
        container.mux(stream.encode(frame) + stream.encode())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        *[("WAV", subtype) for subtype in ("PCM_U8", "PCM_24", "DOUBLE", "ULAW", "IMA_ADPCM")],
        *[(format, None) for format in ("RF64", "W64", "AIFF", "CAF", "AU", "FLAC", "OGG", "MP3")],
        ("OGG", "OPUS"),
    ],
)
def test_read_sound_matches_single_read(format, subtype, tmp_path):
    path = tmp_path / f"a.{format.lower()}"
    soundfile.write(path, 0.4 * np.sin(np.arange(30000) ** 1.1 / 9), 12000, subtype)
    np.testing.assert_allclose(read_samples(path), soundfile.read(path)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "muxer", "codec"),
    [
        ("a.m4a", "ipod", "aac"),
        ("a.m4a", "ipod", "alac"),
        ("a.3gp", "3gp", "aac"),
        ("a.aac", "adts", "aac"),
        ("a.webm", "webm", "libopus"),
        ("a.wma", "asf", "wmav2"),
        ("a.ogg", "ogg", "flac"),
    ],
)
def test_read_sound_decodes_with_ffmpeg(name, muxer, codec, tmp_path):
    stereo = np.c_[generate_tone(700, 48000), generate_tone(1100, 48000)]
    (path := tmp_path / name).write_bytes(encode_with_ffmpeg(stereo, 48000, muxer, codec))
    right = read_samples(path, Sampling(8000), audio_channel=2)
    assert len(right) == pytest.approx(8000, abs=400)
    assert find_peak_hz(right, 8000) == pytest.approx(1100, abs=2)
    assert right[1000:7000].std() == pytest.approx(0.4 / np.sqrt(2), rel=0.05)


@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        *[(format, None) for format in ("OGG", "MP3", "FLAC", "AIFF", "AU", "W64", "CAF")],
        ("OGG", "OPUS"),
        ("WAV", "ULAW"),
    ],
)
def test_read_sound_decodes_every_joined_part(format, subtype, tmp_path):
    tones = [generate_tone(500, 16000), generate_tone(900, 16000), generate_tone(1300, 24000)]
    tones[2] = np.c_[tones[2], tones[2]]
    parts = [encode_with_libsndfile(tone, len(tone), format, subtype) for tone in tones]
    tags = b"TAG".ljust(128, b"x") + b"ID3\3\0\0\0\0\1\0" + bytes(128) if format == "MP3" else b""
    (path := tmp_path / "joined").write_bytes(tags.join([parts[0], *parts]))
    actual = read_samples(path)
    assert len(actual) == 4 * 16000
    assert [find_peak_hz(part, 16000) for part in np.split(actual, 4)] == [500, 500, 900, 1300]


def test_read_sound_decodes_ogg_chain_of_two_codecs(tmp_path):
    flac = encode_with_ffmpeg(generate_tone(500, 8000), 8000, "ogg", "flac")
    vorbis = encode_with_libsndfile(generate_tone(900, 8000), 8000, "OGG")
    (path := tmp_path / "a.ogg").write_bytes(flac + vorbis)
    assert [find_peak_hz(part, 8000) for part in np.split(read_samples(path), 2)] == [500, 900]


@pytest.mark.parametrize("tag", [b"", b"ID3\3\0\0\0\0\1\0" + b"Xing".ljust(128, b"\0")], ids=len)
def test_read_mp3_with_variable_bit_rate_and_no_stated_length(tag, tmp_path):
    data = encode_with_libsndfile(np.pad(np.tile(LEFT, 5), (0, 200_000)), 44100, "MP3")
    without_xing = tag + data[data.index(data[:2], 200) :]
    (path := tmp_path / "a.mp3").write_bytes(without_xing)
    assert soundfile.info(path).frames < 100_000 < 215_000 <= len(read_samples(path)) < 220_000
    for joined in data + without_xing, without_xing + data:
        path.write_bytes(joined)
        assert 430_000 <= len(read_samples(path)) < 440_000


@pytest.mark.parametrize("format", ["OGG", "FLAC", "Ogg FLAC"])
def test_read_sound_rejects_corrupt_middle(format, tmp_path):
    samples = np.tile(LEFT, 30)
    if format == "Ogg FLAC":
        data = encode_with_ffmpeg(samples, 8000, "ogg", "flac")
    else:
        data = encode_with_libsndfile(samples, 8000, format)
    middle = len(data) // 2
    (path := tmp_path / "a").write_bytes(data[:middle] + bytes(100) + data[middle + 100 :])
    with pytest.raises(UserError, match="corrupt"):
        read_samples(path)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.m4a\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.m4a\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "hls"],
)
def test_open_recording_follows_no_playlist(text, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    audio = encode_with_ffmpeg(generate_tone(500, 8000), 8000, "ipod", "aac")
    (tmp_path / "other.m4a").write_bytes(audio)
    for name in "a.m4a", "a.mp3", "a.aac", "a.m3u8", "a.ffconcat":
        (tmp_path / name).write_text(text)
        with pytest.raises(UserError, match="not in a supported format"):
            open_recording(name)
    for demuxer in "concat", "hls":
        assert not list(ffmpeg.decode_audio(io.BytesIO(text.encode()), demuxer))


@given(
    st.sampled_from(["WAV", "FLAC", "AU", "RF64", "OGG", "MP3"]),
    st.integers(0, 90),
    st.binary(min_size=1, max_size=6),
)
def test_read_sound_with_corrupt_header_returns_samples_or_error(
    tmp_path_factory, format, offset, junk
):
    data = encode_with_libsndfile(LEFT, 8000, format)
    path = tmp_path_factory.getbasetemp() / "corrupt"
    path.write_bytes(data[:offset] + junk + data[offset + len(junk) :])
    try:
        assert np.isfinite(read_samples(path, Sampling(8000))).all()
    except UserError as error:
        assert str(error).startswith(str(path))
