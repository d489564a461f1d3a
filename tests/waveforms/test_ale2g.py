import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly

from hfjax import UserError
from hfjax.dsp.window import Window
from hfjax.waveforms import ale2g

VECTORS = {
    0x50A7C2: "1646031760631172045371043736074172263072131373204",
    0xB527CD: "7545112150404061325277675720203761564334241717133",
    0x5527CD: "1645112120435371045277676721263072264334341764603",
    0xB0A7C2: "7546031710600262325371040737014661563072031300534",
    0x54E0CD: "1075025176454157073271574352505403114054212657250",
}
TRIBITS = "000", "001", "011", "010", "110", "111", "101", "100"
TYPES = "DATA", "THRU", "TO", "TWAS", "FROM", "TIS", "CMD", "REP"
call = jax.jit(ale2g.call)


def measure_tone_energies(audio, samples_per_symbol, rate_hz):
    symbols = audio[: len(audio) // samples_per_symbol * samples_per_symbol].reshape(
        -1, samples_per_symbol
    )
    tones = np.outer(np.arange(samples_per_symbol) / rate_hz, 750 + 250 * np.arange(8))
    return abs(symbols @ np.exp(2j * np.pi * tones))


def unpack_word(word):
    return TYPES[word >> 21], "".join(chr((word >> shift) & 127) for shift in (14, 7, 0))


@pytest.mark.parametrize(("word", "tones"), VECTORS.items())
def test_word_tones_match_test_vectors(word, tones):
    assert "".join(map(str, ale2g.compute_word_tones(jnp.array(word), np.arange(49)))) == tones


@given(*[st.text(ale2g.ALPHABET, min_size=1, max_size=15)] * 2)
def test_call_has_scanning_words_then_to_twice_then_tis(to, source):
    def list_words(word_type, text):
        parts = [text[i : i + 3].ljust(3, "@") for i in range(0, len(text), 3)]
        return list(zip([word_type, "DATA", "REP", "DATA", "REP"], parts, strict=False))

    ending = 2 * list_words("TO", to) + list_words("TIS", source)
    actual = call(ale2g.address(to), ale2g.address(source)).tolist()
    assert list(map(unpack_word, actual)) == ending[:1] * (16 - len(ending)) + ending


@pytest.mark.parametrize("text", ["", "bob", "A" * 16, "@AB"])
def test_address_rejects_invalid_text(text):
    with pytest.raises(UserError, match="1 to 15"):
        ale2g.address(text)


def test_signal_demodulates_to_payload_with_continuous_phase():
    key = jax.random.key(3)
    analytic = np.asarray(
        jax.jit(lambda: ale2g.WAVEFORM.signal(key, Window(0, 16 * 49 * 64, 8000)))()
    )
    tones = measure_tone_energies(analytic.real, 64, 8000).argmax(1).reshape(16, 49)
    received = []
    for word in tones:
        bits = "".join(TRIBITS[tone] for tone in word)
        assert bits[:49] == bits[49:98] == bits[98:]
        received.append(int(bits[0:24:2] + bits[1:24:2], 2))
    assert received == jax.jit(ale2g.draw_payload)(key).tolist()
    assert unpack_word(received[0])[0] == "TO" and unpack_word(received[0])[1].isalnum()
    step_hz = np.angle(analytic[1:] * analytic[:-1].conj()) * 8000 / (2 * np.pi)
    assert step_hz.min() > 749 and step_hz.max() < 2501


def test_call_matches_all_784_recorded_tones(recordings):
    audio, rate_hz = soundfile.read(recordings / "ale2g" / "ale-28.wav")
    audio = resample_poly(audio.reshape(len(audio), -1)[:, 0], 8000, rate_hz)
    rate_hz = 8000
    samples_per_symbol = 64
    words = call(ale2g.address("BOB"), ale2g.address("TOM"))
    expected = np.asarray(ale2g.compute_word_tones(words[:, None], np.arange(49))).ravel()
    received = (
        measure_tone_energies(
            audio[start : start + 784 * samples_per_symbol], samples_per_symbol, rate_hz
        ).argmax(1)
        for start in range(int(0.55 * rate_hz), int(0.75 * rate_hz), samples_per_symbol // 8)
    )
    assert max(np.sum(tones == expected) for tones in received) == 784
