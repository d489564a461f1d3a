"""2G ALE (MIL-STD-188-141 Appendix A): Golay-coded words on 8-FSK."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Int, PRNGKeyArray

from hfjax.core.ale_format import (
    ADDRESS_CHARACTERS,
    ALPHABET,
    BAUD,
    MAX_ADDRESS_LENGTH,
    SYMBOLS_PER_WORD,
    TONE_SPACING_HZ,
    TONES_HZ,
    WORD_S,
    WordType,
)
from hfjax.core.errors import UserError
from hfjax.core.types import SignalParameters
from hfjax.dsp.golay import decode_gray_tribit, encode_golay
from hfjax.dsp.modulator import PulseBank, pulse_train
from hfjax.dsp.random import words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.window import Window
from hfjax.waveforms.waveform import (
    ParametricSignal,
    Waveform,
    gate_to_duration,
    make_fixed_waveform,
)

# Addresses of the maximum length fill 15 words. The scanning part takes the remaining words.
CALL_WORDS = 16
_MAX_TRAFFIC_WORDS = 64

# Each symbol has an integer number of cycles, so the phase is continuous.
PULSES = PulseBank(BAUD, 0, 1, lambda time: np.exp(2j * np.pi * TONES_HZ / BAUD * time[:, None]))


class _Traffic(NamedTuple):
    transmission: SignalParameters
    words: Int[Array, " words"]


def pack_word(
    word_type: int | Int[Array, "..."], characters: Int[Array, "*n 3"]
) -> Int[Array, "*n"]:
    """Return the 24-bit word of a 3-bit `word_type` and three 7-bit `characters`."""
    first, second, third = (characters[..., index] for index in range(3))
    return (word_type << 21) | (first << 14) | (second << 7) | third


def compute_word_tones(
    word: Int[Array, "..."], symbol_index: Int[ArrayLike, "..."]
) -> Int[Array, "..."]:
    """Return the index in `TONES_HZ` of a 24-bit `word`'s symbol `symbol_index`, 0 to 48."""
    upper_codeword = encode_golay(word >> 12)
    lower_codeword = encode_golay(word & 0xFFF) ^ 0xFFF

    def get_bit(offset: int) -> Array:
        # The two codewords interleave, a zero follows, and those 49 bits are sent three times.
        bit_index = (3 * jnp.asarray(symbol_index) + offset) % SYMBOLS_PER_WORD
        codeword = jnp.where(bit_index % 2 == 0, upper_codeword, lower_codeword)
        with_stuff_bit = codeword << 1
        return (with_stuff_bit >> (24 - bit_index // 2)) & 1

    return decode_gray_tribit((get_bit(0) << 2) | (get_bit(1) << 1) | get_bit(2))


def address(text: str) -> Int[Array, " 15"]:
    """Return an address as character codes, padded with `@`.

    Raises:
        UserError: If `text` is not 1 to 15 of A-Z, 0-9, `@` and `?`, or starts with `@`.
    """
    is_valid = 1 <= len(text) <= MAX_ADDRESS_LENGTH and set(text) <= ADDRESS_CHARACTERS
    if not is_valid or text[0] == "@":
        raise UserError(f"an ALE address is 1 to 15 of A-Z, 0-9, @ and ?, not {text!r}")
    return jnp.array([ord(character) for character in text.ljust(MAX_ADDRESS_LENGTH, "@")])


def call(to: Int[Array, " 15"], source_address: Int[Array, " 15"]) -> Int[Array, " 16"]:
    """Return a call's words: the first TO word for scanning, the TO address twice, then TIS.

    Args:
        to: The called station, from `address`.
        source_address: The calling station, from `address`.
    """
    to_word_count, source_word_count = (
        jnp.where(codes != ord("@"), np.arange(MAX_ADDRESS_LENGTH) // 3 + 1, 1).max()
        for codes in (to, source_address)
    )
    # Counted from the TIS word, so that the words before it are negative.
    word_index = np.arange(CALL_WORDS) - (CALL_WORDS - source_word_count)
    is_source = word_index >= 0
    to_index = jnp.where(word_index < -2 * to_word_count, 0, word_index % to_word_count)
    index_in_address = jnp.where(is_source, word_index, to_index)
    first_type = jnp.where(is_source, int(WordType.TIS), int(WordType.TO))
    later_type = jnp.where(index_in_address % 2 == 1, int(WordType.DATA), int(WordType.REP))
    triples = jnp.concatenate([to, source_address]).reshape(10, 3)
    characters = triples[index_in_address + 5 * is_source]
    return pack_word(jnp.where(index_in_address == 0, first_type, later_type), characters)


def draw_addresses(key: PRNGKeyArray) -> Int[Array, "2 15"]:
    """Draw the called and the calling address: 3 to 15 letters and digits, padded with "@"."""
    letter_bits, length_bits = words_at(key, np.arange(2 * MAX_ADDRESS_LENGTH).reshape(2, -1))
    letter = (letter_bits % len(ALPHABET)).astype(jnp.int32)
    codes = letter + jnp.where(letter < 26, ord("A"), ord("0") - 26)
    length = 3 + (length_bits[:, :1] % (MAX_ADDRESS_LENGTH - 2)).astype(jnp.int32)
    return jnp.where(np.arange(MAX_ADDRESS_LENGTH) < length, codes, ord("@"))


def draw_payload(key: PRNGKeyArray) -> Int[Array, " 16"]:
    """Draw the words of a call between the addresses of `draw_addresses(key)`."""
    return call(*draw_addresses(key))


def modulate(words: Int[Array, " words"], window: Window) -> Complex[Array, " n"]:
    """Return the samples in `window` of the analytic audio signal of any 24-bit `words`."""

    def compute_weights(index: Int[Array, " m"]) -> Float[Array, "m 8"]:
        word = jnp.take(words, index // SYMBOLS_PER_WORD, mode="clip")
        is_on = (index >= 0) & (index < len(words) * SYMBOLS_PER_WORD)
        tone = jnp.where(is_on, compute_word_tones(word, index % SYMBOLS_PER_WORD), -1)
        return (tone[:, None] == np.arange(len(TONES_HZ))).astype(jnp.float32)

    return pulse_train(compute_weights, PULSES, window)


def _sample_traffic(key: PRNGKeyArray) -> _Traffic:
    """Draw up to 64 words: a repeated address, as in a sounding or a scanning call, then text."""
    rng, word_index = RandomStream(key), np.arange(_MAX_TRAFFIC_WORDS)
    word_count = rng.draw_log_uniform(2, _MAX_TRAFFIC_WORDS + 1).astype(jnp.int32)
    is_repeated = word_index < rng.draw_uniform(0, 1.6) * word_count
    source = jnp.where(is_repeated, word_index % rng.draw_choice([1, 1, 1, 2, 2, 3, 5]), word_index)
    character_bits, type_bits = words_at(rng.next_key(), 3 * source[:, None] + np.arange(3))
    characters = ord("0") + (character_bits % (ord("Z") - ord("0") + 1)).astype(jnp.int32)
    words = pack_word((type_bits[:, 0] % len(WordType)).astype(jnp.int32), characters)
    transmission = WAVEFORM.sample_parameters(key).transmission
    return _Traffic(transmission._replace(duration_s=word_count * WORD_S), words)


def _modulate_traffic(traffic: _Traffic, key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
    duration_s = traffic.transmission.duration_s
    return gate_to_duration(modulate(traffic.words, window), window, duration_s)


WAVEFORM = make_fixed_waveform(
    protocol="ale2g",
    band_hz=(500.0, 2750.0),
    signal=lambda key, window: modulate(draw_payload(key), window),
    duration_s=CALL_WORDS * SYMBOLS_PER_WORD / BAUD,
    baud=BAUD,
    tone_count=len(TONES_HZ),
    tone_spacing_hz=TONE_SPACING_HZ,
    period_s=WORD_S,
)
TRAFFIC_WAVEFORM = Waveform(
    "ale2g",
    WAVEFORM.band_hz,
    ParametricSignal(_sample_traffic, _modulate_traffic),
    _MAX_TRAFFIC_WORDS * WORD_S,
    max_gap_s=0.0,
)
