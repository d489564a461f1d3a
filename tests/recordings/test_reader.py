"""Choosing a file's reader and its channel layout."""

import os

import numpy as np
import pytest
import sigmf
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import hfjax
from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings import pcm
from hfjax.recordings.reader import open_recording
from tests.recordings.builders import (
    IQ,
    LEFT,
    PAIR,
    RIGHT,
    build_chunk,
    build_wav,
    encode_pcm16,
    read_samples,
)

AUXI = [build_chunk(b"auxi", bytes(164)), build_chunk(b"data", encode_pcm16(PAIR))]


@pytest.mark.parametrize(
    ("left", "right", "gain"), [(1, 1, 1), (1, 0, 0.5), (0, 1, 0.5), (1, -1, 1), (1, 0.5, 0.75)]
)
def test_correlated_or_silent_channels_are_audio(left, right, gain, tmp_path):
    frames = np.outer(LEFT, [left, right]) + 0.002 * PAIR[::-1]
    soundfile.write(path := tmp_path / "a.wav", np.pad(frames, [(2000, 0), (0, 0)]), 8000)
    np.testing.assert_allclose(read_samples(path)[2000:], gain * LEFT, atol=0.002)


def test_differing_channels_need_an_argument(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", PAIR, 8000, "FLOAT")
    with pytest.raises(UserError, match=r"a\.wav: .*`iq` .*`audio_channel`"):
        open_recording(path)
    np.testing.assert_array_equal(read_samples(path, iq=True), IQ)
    np.testing.assert_array_equal(read_samples(path, offset_hz=0), IQ)
    np.testing.assert_array_equal(read_samples(path, audio_channel=2), RIGHT)


@pytest.mark.parametrize(
    ("name", "chunks"),
    [
        ("renamed.wav", AUXI),
        ("SDRSharp_20240101_120000Z_7100000Hz_IQ.wav", AUXI[1:]),
        ("HDSDR_20240101_120000Z_7100kHz_RF.wav", AUXI[1:]),
        ("baseband_7040000Hz_12-00-00_01-01-2026.wav", AUXI[1:]),
    ],
)
def test_sdr_program_markers_select_iq(name, chunks, tmp_path):
    (tmp_path / name).write_bytes(build_wav(*chunks))
    np.testing.assert_allclose(read_samples(tmp_path / name), IQ, atol=1e-4)


@pytest.mark.parametrize("phase", [0, 0.7, np.pi / 2, -np.pi / 4])
def test_am_at_zero_hz_in_iq_file_is_iq(phase, tmp_path):
    expected = 0.5 * (1 + LEFT) * np.exp(1j * phase)
    soundfile.write(path := tmp_path / "am_iq.wav", np.c_[expected.real, expected.imag], 8000)
    np.testing.assert_allclose(read_samples(path), expected, atol=1e-4)


def test_hdsdr_audio_name_overrides_auxi_chunk(tmp_path):
    (path := tmp_path / "HDSDR_7100kHz_AF.wav").write_bytes(build_wav(*AUXI))
    with pytest.raises(UserError, match="`audio_channel`"):
        open_recording(path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gqrx_20260101_120000_7040000_96000_fc.raw", {}),
        ("a.CF32", {"rate_hz": 96000}),
        ("headerless.wav", {"format": "cf32", "rate_hz": 96000}),
        ("misnamed.cu8", {"format": "cf32", "rate_hz": 96000}),
    ],
)
def test_read_raw_takes_format_from_arguments_then_name(name, options, tmp_path):
    IQ.tofile(path := tmp_path / name)
    assert open_recording(path, **options).sampling == Sampling(96000, iq=True)
    np.testing.assert_array_equal(read_samples(path, **options), IQ)


def test_read_raw_cu8_has_rtl_sdr_zero(tmp_path):
    (path := tmp_path / "a.cu8").write_bytes(bytes([127, 127, 127, 128, 128] * 2))
    assert abs(read_samples(path, rate_hz=8000).mean()) < 1e-7


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_read_file_with_name_that_is_not_utf8(suffix, tmp_path):
    soundfile.write(path := tmp_path / f"a.{suffix}", LEFT, 8000)
    try:
        path = path.rename(tmp_path / os.fsdecode(b"caf\xe9." + suffix.encode()))
    except (OSError, UnicodeError):
        pytest.skip("this file system has Unicode names only")
    np.testing.assert_allclose(read_samples(path), LEFT, atol=1e-4)


def test_synth_output_is_readable_by_uhd_and_reader(tmp_path):
    path = tmp_path / "a.sigmf-meta"
    hfjax.synth("ale2g", path, seconds=0.3, rate_hz=250e3, offset_hz=20e3)
    sigmf.fromfile(path).validate()
    # As tx_samples_from_file --type float reads it: no header, and within the converter's range.
    transmitted = np.fromfile(path.with_suffix(".sigmf-data"), "<f4")
    assert len(transmitted) == 2 * 75000 and 0.5 < np.abs(transmitted).max() < 1
    expected = hfjax.transmission("ale2g", seconds=0.3)
    assert np.corrcoef(read_samples(path, Sampling(8000)), expected)[0, 1] > 0.99


@given(st.lists(st.integers(0, 400)))
def test_decode_chunks_joins_split_samples(offsets):
    data, offsets = IQ[:50].tobytes(), [0, *sorted(offsets), 400]
    chunks = map(data.__getitem__, map(slice, offsets, offsets[1:]))
    frames = np.concatenate([*pcm.decode_chunks(chunks, pcm.Encoding.from_format("cf32"), 2)])
    np.testing.assert_array_equal(frames, PAIR[:50])


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.wav", b"", {}, "empty"),
        ("a.wav", build_wav(build_chunk(b"data", b"")), {}, "no samples"),
        ("a.wav", b"RIFF" + bytes(100), {}, "corrupt"),
        ("a.wav", build_wav(*AUXI, rate_hz=5), {}, "rate of 5 Hz"),
        ("a.wav", build_wav(*AUXI), {"format": "s16"}, "does not describe s16"),
        ("a.wav", build_wav(*AUXI), {"audio_channel": 3}, "from 1 to 2, not 3"),
        ("a.raw", b"fLaC\0\0\0\x22" + bytes(100), {"format": "s16"}, "has a header"),
        ("a.raw", bytes(100), {}, "`format` and `rate_hz`"),
        ("a.raw", bytes(100), {"format": "s16"}, "`rate_hz`"),
        ("a.raw", bytes(100), {"format": "cs61"}, "did you mean"),
        ("a.raw", bytes(100), {"format": "s16", "rate_hz": 8e3, "lsb": True}, "apply to IQ"),
        ("a.raw", bytes(8000) + b"\xff" * 4, {"format": "f32", "rate_hz": 8e3}, "0.250 s"),
        ("a.sigmf-meta", b"[1]", {}, "not SigMF JSON"),
        ("a.sigmf-meta", b'{"global": {}}', {}, "core:datatype"),
        ("a.sigmf-data", bytes(8), {}, "a.sigmf-meta' is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_errors_name_file_and_cause(name, content, options, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        read_samples(tmp_path / name, **options)


def test_read_real_containers(recordings, monkeypatch):
    monkeypatch.setattr(pcm, "CHUNK_BYTES", 1 << 20)
    directory, audio = recordings.parent / "containers", Sampling(8000)
    # DCF77's carrier is at the centre, so at 1 kHz of audio with the dial 1 kHz lower.
    dcf77 = read_samples(next(directory.glob("kiwi_iq_wav/*")), audio, offset_hz=-1000)
    assert len(dcf77) / 8000 == pytest.approx(29.31, abs=0.01)
    assert np.abs(np.fft.rfft(dcf77)).argmax() / len(dcf77) * 8000 == pytest.approx(1000, abs=2)
    # HFDL is transmitted as upper sideband.
    hfdl = next(directory.glob("plain_iq_wav/*"))
    assert read_samples(hfdl, audio, iq=True).std() > 5 * read_samples(hfdl, audio, lsb=True).std()
    for path in directory.glob("sigmf/*-meta"):
        options = {"audio_channel": 1} if "logo" in path.name else {}
        assert len(read_samples(path, audio, rate_hz=48000, **options))
    for path in directory.glob("rf64/*"):
        assert len(read_samples(path)) == soundfile.info(path).frames
    assert len(read_samples(directory / "cu8/modes1.bin", audio, format="cu8", rate_hz=2e6)) == 1428
