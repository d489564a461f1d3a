"""Radio frequencies and times of day, lengths, and seeking."""

import struct

import numpy as np
import pytest
import soundfile

from hfjax import SignalRecord, UserError
from hfjax.recordings.reader import open_recording
from tests.recordings.builders import IQ, PAIR, build_chunk, build_wav, encode_pcm16, write_sigmf

RECORD = SignalRecord(
    start_s=0.125, end_s=0.2, protocol="a", confidence=1, centre_hz=1000, bandwidth_hz=9, snr_db=0
)
DATA = build_chunk(b"data", encode_pcm16(PAIR))


def locate_record(path, **options):
    record = open_recording(path, **options).locate_record(RECORD)
    return record.freq_hz, record.utc and record.utc.removesuffix(".125Z")


@pytest.mark.parametrize(
    ("stem", "freq_hz", "utc"),
    [
        ("SDRSharp_20130919_004154Z_14053kHz_IQ", 14_054_000, "2013-09-19T00:41:54"),
        ("SDRSharp_20240101_120000Z_7100000Hz_AF", 7_101_000, "2024-01-01T12:00:00"),
        ("HDSDR_20240101_120000Z_7100kHz_RF (1)", 7_101_000, "2024-01-01T12:00:00"),
        ("websdr_2020-08-30T21-15-31Z_14240.0kHz", 14_241_000, "2020-08-30T21:15:31"),
        ("kiwi.example_2019-02-19T03_53_11Z_4625.50_usb", 4_626_500, "2019-02-19T03:53:11"),
        ("kiwi.example_2019-02-19T03_53_11Z_4625.00_lsb", 4_624_000, "2019-02-19T03:53:11"),
        ("kiwi.example_2019-02-19T03_53_11Z_4625.00_am", None, "2019-02-19T03:53:11"),
        ("20171127T104156Z_7102000_DF0KL_lsb", 7_101_000, "2017-11-27T10:41:56"),
        ("gqrx_20260101_120000_7040000", 7_041_000, "2026-01-01T12:00:00"),
        ("baseband_7040000Hz_12-00-00_01-01-2026", 7_041_000, None),
        ("191111_110115", None, "2019-11-11T11:01:15"),
        ("SDRSharp_20241301_120000Z_7100kHz", 7_101_000, None),
        ("RTTY_170Hz_45bd", None, None),
        ("test-44100Hz_20251206_202536", None, None),
    ],
)
def test_name_gives_frequency_and_time(stem, freq_hz, utc, tmp_path):
    (path := tmp_path / f"{stem}.wav").write_bytes(build_wav(DATA, channel_count=1))
    assert locate_record(path) == (freq_hz, utc)


def test_lower_sideband_mirrors_audio_but_not_iq():
    options = {"rate_hz": 8000, "freq_hz": 7e6, "lsb": True}
    assert locate_record(IQ.real, **options)[0] == 6_999_000
    assert locate_record(IQ, **options)[0] == 7_001_000
    assert locate_record(IQ, offset_hz=500, **options)[0] == 7_000_500
    assert locate_record(IQ, mirrored=True, **options)[0] == 6_999_000


@pytest.mark.parametrize("freq_hz", [0, -1, np.nan, np.inf])
def test_invalid_frequency_is_rejected(freq_hz):
    with pytest.raises(UserError, match="`freq_hz` must be above 0"):
        open_recording(IQ, rate_hz=8000, freq_hz=freq_hz)


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (
            struct.pack("<8H16xI", 2013, 11, 6, 9, 20, 40, 44, 0, 10_107_969),
            (10_108_969, "2013-11-09T20:40:44"),
        ),
        (bytes(164), (None, None)),
        (b"", (None, None)),
        *[
            ('<?xml version="1.0"?><Definition/>___'.encode(e), (None, None))
            for e in ("u8", "utf-16-le")
        ],
    ],
)
def test_auxi_chunk_gives_frequency_and_time(payload, expected, tmp_path):
    payload += bytes(len(payload) % 2)
    (path := tmp_path / "a.wav").write_bytes(build_wav(build_chunk(b"auxi", payload), DATA))
    assert locate_record(path) == expected


@pytest.mark.parametrize(("fix_age", "utc"), [(4, "10:41:58"), (255, "10:41:56")])
def test_kiwi_timestamp_corrects_time_in_name(fix_age, utc, tmp_path):
    # 124,936 s into a GPS week is Monday 10:42:16, which is 18 s ahead of UTC.
    stamps = (
        build_chunk(b"kiwi", struct.pack("<BxII", fix_age, s, 250_000_000)) for s in (7, 124_936)
    )
    path = tmp_path / "20171127T104156Z_77500_iq.wav"
    path.write_bytes(build_wav(*(stamp + DATA for stamp in stamps)))
    assert locate_record(path) == (78_500, f"2017-11-27T{utc}")


def test_sigmf_captures_give_frequency_and_time_after_retune(tmp_path):
    captures = [
        {"sample_start": 0, "frequency": 7e6, "datetime": "2026-01-01T01:00:00+01:00"},
        {"sample_start": 800, "frequency": 8e6, "global_index": 16_800},
    ]
    path = write_sigmf(tmp_path / "a", IQ.tobytes(), captures)
    assert locate_record(path) == (8_001_000, "2026-01-01T00:00:02")
    assert locate_record(path, freq_hz=3e6)[0] == 4_001_000
    assert open_recording(path).fixed_freq_hz is None


@pytest.mark.parametrize("name", ["a_IQ.wav", "a_IQ.flac", "a.cf32", "a.sigmf-meta"])
def test_read_blocks_from_start_time(name, tmp_path):
    path = tmp_path / name
    if name.startswith("a_IQ"):
        soundfile.write(path, PAIR, 8000)
    elif name.endswith("cf32"):
        IQ.tofile(path)
    else:
        write_sigmf(path, IQ.tobytes() + b"trailer!", trailing_bytes=8)
    recording = open_recording(path, rate_hz=8000)
    blocks = list(recording.read_blocks(0.25))
    assert (blocks[0].index, recording.duration_s) == (2000, 0.375)
    samples = np.concatenate([block.samples for block in blocks])
    np.testing.assert_allclose(samples, IQ[2000:], atol=1e-4)
    assert not list(recording.read_blocks(1.0))
