"""The text modes against other people's decoders, and against recordings of real stations."""

import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hfjax.dsp.window import Window
from hfjax.waveforms import MODES, morse
from hfjax.waveforms.payloads import text

MESSAGE = "THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG"


def run(*command, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def audio(modulate, seconds, rate_hz, centre_hz=1500):
    window = Window(-rate_hz // 2, round(seconds * rate_hz), rate_hz)
    baseband = np.asarray(jax.jit(lambda: modulate(window))())
    return (
        0.5 * (baseband * np.exp(2j * np.pi * centre_hz / rate_hz * np.arange(len(baseband)))).real
    )


def test_multimon_reads_morse(tmp_path):
    message = f"VVV {MESSAGE} 1234567890 E"
    dots = morse.encode_elements(jnp.array([text.ALPHABET.index(c) for c in message]), 400)
    sent = audio(lambda window: morse.modulate_elements(dots * 0.06, window), 44, 22_050, 700)
    (sent * 32767).astype("<i2").tofile(tmp_path / "cw.raw")
    heard = run(
        "multimon-ng",
        "-q",
        "-a",
        "MORSE_CW",
        "-d",
        "60",
        "-g",
        "60",
        "-t",
        "raw",
        tmp_path / "cw.raw",
    )
    assert f"{MESSAGE} 1234567890" in heard


def test_paris_lasts_fifty_dots_and_speeds_run_from_5_to_40_words_a_minute():
    assert (
        morse.encode_elements(jnp.array([text.ALPHABET.index(c) for c in "PARIS "]), 30).sum() == 50
    )
    send = jax.jit(jax.vmap(lambda key: MODES["cw"].signal(key, Window(0, 80_000, 4000))))
    speeds = []
    for is_down in abs(np.asarray(send(jax.random.split(jax.random.key(0), 150)))) > 0.5:
        edges = np.flatnonzero(np.diff(is_down))
        speeds.append(1.2 * 4000 / np.percentile(np.diff(edges)[::2], 25))
    assert 3.5 < min(speeds) < 6.5 and 36 < max(speeds) < 55
