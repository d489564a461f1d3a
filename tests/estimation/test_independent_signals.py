"""The estimators on other programs' signals and on real recordings, where those are installed."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hfjax.estimation.ale_decoder import AleDecoder
from hfjax.estimation.analysis import measure_audio
from hfjax.estimation.channel import extract_channel
from hfjax.recordings.reader import open_recording

SHARED_DIRECTORY = Path(__file__).parents[3] / "shared"
TEXT = "THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG 0123456789 " * 3


def read_audio(path):
    if not path.exists():
        pytest.skip(f"{path.name} is not installed")
    recording = open_recording(path)
    return np.concatenate(
        [block.samples for block in recording.read_blocks()]
    ), recording.sampling.rate_hz


@pytest.mark.parametrize(
    ("command", "start_s", "baud", "spacing_hz", "tone_count", "centre_hz"),
    [
        ("minimodem --tx -f out.wav -M 1585 -S 1415 rtty", 1, 45.45, 170, 2, 1500),
        ("minimodem --tx -f out.wav -M 2200 -S 1350 75", 1, 75, 850, 2, 1775),
        ("gen_packets -B 300 -r 48000 -o out.wav -N 8", 0, 300, 200, 2, 1700),
        ("ft8sim K1ABC\tW9XYZ\tEN37 1500 0 0 0 1 10", 1, 6.25, 6.25, 8, 1521.875),
        ("fst4sim K1ABC\tW9XYZ\tEN37 15 1500 0 0 0 1 10 F", 0, 50 / 3, 50 / 3, 4, 1525),
    ],
)
def test_measure_audio_of_other_encoders(
    tmp_path, command, start_s, baud, spacing_hz, tone_count, centre_hz
):
    arguments = [argument.replace("\t", " ") for argument in command.split(" ")]
    if not shutil.which(arguments[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    subprocess.run(arguments, cwd=tmp_path, input=TEXT.encode(), capture_output=True, check=True)
    audio, rate_hz = read_audio(next(tmp_path.glob("*.wav")))
    audio = audio[int(start_s * rate_hz) :][: int(10 * rate_hz)]
    deviation = audio.std() * (rate_hz / 6000 / 10) ** 0.5
    measured = measure_audio(
        audio + np.random.default_rng(0).normal(0, deviation, len(audio)), rate_hz
    )
    assert measured.baud == pytest.approx(baud, rel=0.001)
    assert (measured.shift_hz or measured.tone_spacing_hz) == pytest.approx(spacing_hz, abs=3)
    assert measured.tone_count == tone_count
    assert measured.centre_hz == pytest.approx(centre_hz, abs=3)


@pytest.mark.parametrize(
    ("name", "modulation", "baud", "spacing_hz"),
    [
        ("recordings/navtex/navtex_example.wav", "fsk", 100, 170),
        ("catalogue/arq6/sigid1960_arq6-90.ogg", "fsk", 200, 400),
        ("catalogue/thor/sigid1421_THOR11.ogg", "mfsk", 10.766, 10.766),
        ("catalogue/cis12/sigid938_CIS12CH-TFC.ogg", "multicarrier", 120, 200),
        ("catalogue/psk/msymt_PSK31_sample.ogg", "psk", 31.25, None),
    ],
)
def test_measure_audio_of_real_recordings(name, modulation, baud, spacing_hz):
    audio, rate_hz = read_audio(SHARED_DIRECTORY / name)
    measured = measure_audio(audio[int(2 * rate_hz) : int(12 * rate_hz)], rate_hz)
    assert (measured.modulation, measured.baud) == (modulation, pytest.approx(baud, rel=0.008))
    assert (measured.shift_hz or measured.tone_spacing_hz) == (
        spacing_hz and pytest.approx(spacing_hz, rel=0.03)
    )


def test_decoder_reads_recorded_handshake():
    audio, rate_hz = read_audio(SHARED_DIRECTORY / "recordings/ale2g/ale-28.wav")
    channel, decoder = extract_channel(audio, rate_hz, 1625, 2250), AleDecoder()
    decoder.decode_excerpt(channel.samples, channel.rate_hz)
    assert decoder.addresses == {"to": ["BOB", "TOM"], "from": ["TOM", "BOB"]}
    assert (decoder.word_count, decoder.inverted) == (22, False)
