"""The 2G ALE decoder, against an independent encoder and tones read from a recording."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.measurement_signals import (
    RATE_HZ,
    add_noise,
    encode_ale_word,
    make_ale,
    receive_signal,
    shift_frequency,
)
from hfjax.core.ale_format import ALPHABET
from hfjax.estimation.ale_decoder import AleDecoder


def split_address(word_type, address):
    padded = address + "@" * (-len(address) % 3)
    types = [word_type, "DATA", "REP", "DATA", "REP"]
    return [(types[first // 3], padded[first : first + 3]) for first in range(0, len(padded), 3)]


def make_call(destination, source):
    to_words = split_address("TO", destination)
    return 3 * to_words[:1] + 2 * to_words + split_address("TIS", source)


def decode_samples(samples, snr_db=10, seed=0):
    decoder = AleDecoder()
    decoder.decode_excerpt(add_noise(np.random.default_rng(seed), samples, snr_db), RATE_HZ)
    return decoder


def test_independent_encoder_matches_recorded_tones():
    recorded = {
        ("TO", "BOB"): "1646031760631172045371043736074172263072131373204",
        ("TIS", "TOM"): "7545112150404061325277675720203761564334241717133",
    }
    for word, tones in recorded.items():
        assert encode_ale_word(*word) == list(map(int, tones))


@settings(max_examples=15)
@given(
    *[st.text(ALPHABET, min_size=1, max_size=15)] * 2,
    st.floats(-350, 350),
    st.booleans(),
    st.floats(124.2, 125.8),
)
def test_decoder_recovers_any_call(destination, source, offset_hz, is_mirrored, baud):
    words = make_call(destination, source)
    samples = np.pad(make_ale(words, baud), 1234)
    decoder = decode_samples(shift_frequency(samples.conj() if is_mirrored else samples, offset_hz))
    assert decoder.addresses == {"to": [destination], "from": [source]}
    assert (decoder.inverted, decoder.word_count) == (is_mirrored, len(words))
    assert decoder.centre_hz == pytest.approx(offset_hz, abs=15)


def test_decoder_reads_calls_at_minus_8_db():
    samples = np.pad(make_ale(make_call("HQ1", "MOB7")), 3000)
    results = [decode_samples(samples, -8, seed).addresses for seed in range(10)]
    assert results.count({"to": ["HQ1"], "from": ["MOB7"]}) >= 9


def test_decoder_separates_group_call_and_ignores_message():
    message = [("CMD", "HEL"), ("DATA", "LO "), ("REP", "ALL")]
    words = 2 * [("TO", "AAA"), ("REP", "BBB"), ("DATA", "B2@")] + message + [("TWAS", "CCC")]
    decoder = decode_samples(make_ale(words))
    assert decoder.addresses == {"to": ["AAA", "BBBB2"], "from": ["CCC"]}


def test_decoder_drops_address_whose_middle_word_is_lost():
    samples = make_ale(make_call("HQ1", "ABCDEFGH"))
    samples[-2 * 3136 : -3136] = 0
    assert decode_samples(samples).addresses == {"to": ["HQ1"], "from": []}


def test_decoder_joins_contiguous_excerpts():
    words = make_call("LONGADDRESS1", "SOURCE123")
    samples = add_noise(np.random.default_rng(0), np.pad(make_ale(words), 4000), 10)
    decoder = AleDecoder()
    for first in range(0, len(samples), 5000):
        decoder.decode_excerpt(samples[first : first + 5000], RATE_HZ, first / RATE_HZ)
    assert decoder.addresses == {"to": ["LONGADDRESS1"], "from": ["SOURCE123"]}
    assert decoder.word_count == len(words)


@pytest.mark.parametrize("name", ["8-FSK 125 Bd", "RTTY 45.45 Bd, 170 Hz", "8-PSK 2400 Bd"])
@pytest.mark.parametrize("snr_db", [-30, -5, 20])
def test_decoder_finds_no_word_in_other_signals(name, snr_db):
    decoder = AleDecoder()
    decoder.decode_excerpt(receive_signal(name, 0, snr_db)[0], RATE_HZ)
    assert (decoder.word_count, decoder.addresses, decoder.inverted) == (0, None, None)


@pytest.mark.parametrize("sample_count", [0, 1, 3000, 3400, 8000])
def test_decoder_accepts_short_and_silent_input(sample_count):
    decoder = decode_samples(np.zeros(sample_count))
    decoder.decode_excerpt(np.zeros(sample_count, complex), RATE_HZ)
    assert decoder.addresses is None
