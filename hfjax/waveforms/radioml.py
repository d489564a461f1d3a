"""The eleven modulations of RadioML 2016.10a, at baseband, each of unit power.

A waveform's protocol is its class name in the published file.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Inexact, Int, PRNGKeyArray

from hfjax.backend.dispatch import block_fusion
from hfjax.dsp.filters import (
    compute_gaussian_ramp_excess,
    compute_gaussian_sigma,
    root_raised_cosine,
)
from hfjax.dsp.modulator import PulseBank, pulse_train
from hfjax.dsp.oscillator import accumulate_phase, compute_sine, make_phasor, to_phase
from hfjax.dsp.random import derive_keys, draw_uniform, words_at
from hfjax.dsp.split_complex import map_real_imag
from hfjax.dsp.window import Window
from hfjax.waveforms.waveform import SignalFunction, Waveform, make_fixed_waveform

BAUD = 25_000.0
ROLL_OFF = 0.35
GFSK_BT = 0.35
GFSK_INDEX = 0.8 / math.pi
CPFSK_INDEX = 0.5
DEVIATION_HZ = 75_000.0
PRE_EMPHASIS_S = 75e-6
AUDIO_HZ = (100.0, 4000.0)
AUDIO_TONE_COUNT = 8

# An FSK message repeats after 10,240 bits, about one run of the published generator.
_MESSAGE_WORDS = 320
_FSK_HALF_WIDTH = 2


def _make_square_qam(side: int) -> Complex[np.ndarray, " points"]:
    levels = np.arange(1 - side, side, 2)
    return (levels[:, None] + 1j * levels).ravel()


CONSTELLATIONS = {
    "BPSK": np.array([-1.0, 1]),
    "QPSK": _make_square_qam(2),
    "8PSK": np.exp(2j * np.pi * np.arange(8) / 8),
    "PAM4": np.array([-3.0, -1, 1, 3]),
    "QAM16": _make_square_qam(4),
    "QAM64": _make_square_qam(8),
}
_RRC_PULSE = PulseBank(BAUD, -6, 7, lambda time: root_raised_cosine(time - 0.5, ROLL_OFF)[:, None])
_RECTANGULAR_PULSE = PulseBank(BAUD, 0, 1, lambda time: np.ones((len(time), 1)))


def _modulate_linear(
    points: Inexact[np.ndarray, " points"], key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    normalised = jnp.asarray(points / np.sqrt(np.mean(abs(points) ** 2)))

    def draw_symbols(index: Int[Array, " m"]) -> Inexact[Array, "m 1"]:
        point_index = words_at(key, index)[0] % len(points)
        return map_real_imag(
            lambda part: jnp.take(part, point_index, mode="clip")[:, None], normalised
        )

    return pulse_train(draw_symbols, _RRC_PULSE, window)


def _make_phase_pulse(bandwidth_time: float | None) -> PulseBank:
    """The phase response of one symbol, less a unit step at its end, so that it has finite support.

    `bandwidth_time` is the Gaussian filter's BT product, or None for no filter.
    """

    def compute_ramp(time: Float[np.ndarray, " t"]) -> Float[np.ndarray, " t"]:
        if bandwidth_time is None:
            return np.maximum(time, 0)
        sigma = compute_gaussian_sigma(bandwidth_time)
        return np.maximum(time, 0) + sigma * compute_gaussian_ramp_excess(abs(time) / sigma)

    def compute_pulse(time: Float[np.ndarray, " t"]) -> Float[np.ndarray, "t 1"]:
        return (compute_ramp(time) - compute_ramp(time - 1) - (time >= 1))[:, None]

    return PulseBank(BAUD, -_FSK_HALF_WIDTH, _FSK_HALF_WIDTH + 1, compute_pulse)


def _modulate_fsk(
    modulation_index: float, phase_pulse: PulseBank, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    message, _ = words_at(key, np.arange(_MESSAGE_WORDS))
    word_popcounts = lax.population_count(message).astype(jnp.int32)
    bit_count = 32 * _MESSAGE_WORDS
    turns_per_symbol = modulation_index / 2

    def get_signs(index: Int[Array, " m"]) -> Int[Array, " m"]:
        word = jnp.take(message, (index % bit_count) // 32, mode="clip")
        bit = (word >> (index % 32).astype(jnp.uint32)) & 1
        return block_fusion(2 * bit.astype(jnp.int32) - 1)

    def compute_start_turns(index: Int[Array, " m"]) -> Float[Array, "m 1"]:
        repeat_count, bit_index = jnp.divmod(index[0], bit_count)
        word_index = bit_index // 32
        earlier_bit_mask = (1 << (bit_index % 32).astype(jnp.uint32)) - 1
        earlier_ones = (
            repeat_count * word_popcounts.sum()
            + jnp.where(np.arange(_MESSAGE_WORDS) < word_index, word_popcounts, 0).sum()
            + lax.population_count(message[word_index] & earlier_bit_mask).astype(jnp.int32)
        )
        steps = 2 * earlier_ones - index[0] + jnp.cumsum(get_signs(index)) - get_signs(index)
        return (accumulate_phase(turns_per_symbol, steps) * 2.0**-32)[:, None]

    # Both terms of the phase go through `pulse_train`, so they agree on where a symbol starts.
    pulse_turns = pulse_train(
        lambda index: turns_per_symbol * get_signs(index)[:, None], phase_pulse, window
    )
    start_turns = pulse_train(compute_start_turns, _RECTANGULAR_PULSE, window)
    return make_phasor(to_phase(block_fusion(pulse_turns.real + start_turns.real)))


def _draw_audio_tones(key: PRNGKeyArray, window: Window) -> tuple[Float[Array, "tones 1"], Array]:
    """Return the frequencies, which are log-uniform, and the phases of the audio's equal tones.

    The integral and the Hilbert transform of such audio are exact, in any window.
    """
    low_hz, high_hz = AUDIO_HZ
    frequency_key, phase_key = derive_keys(key, np.arange(2))
    variates = draw_uniform(frequency_key, AUDIO_TONE_COUNT)
    tones_hz = block_fusion(low_hz * (high_hz / low_hz) ** variates)[:, None]
    start_phases, _ = words_at(phase_key, np.arange(AUDIO_TONE_COUNT))
    steps = to_phase(tones_hz / window.rate_hz)
    return tones_hz, start_phases[:, None] + steps * window.indices.astype(jnp.uint32)


def _sum_tones(tones: Float[Array, "tones n"]) -> Float[Array, " n"]:
    return block_fusion(functools.reduce(jnp.add, jnp.unstack(tones)))


def _modulate_am_dsb(key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
    _, phase = _draw_audio_tones(key, window)
    audio = _sum_tones(compute_sine(phase)) / AUDIO_TONE_COUNT
    envelope = (1 + audio) / math.sqrt(1 + 0.5 / AUDIO_TONE_COUNT)
    return lax.complex(envelope, jnp.zeros_like(envelope))


def _modulate_am_ssb(key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
    _, phase = _draw_audio_tones(key, window)
    return map_real_imag(_sum_tones, make_phasor(phase, AUDIO_TONE_COUNT**-0.5))


def _modulate_wbfm(key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
    tones_hz, phase = _draw_audio_tones(key, window)
    emphasis = jnp.sqrt(1 + (2 * np.pi * PRE_EMPHASIS_S * tones_hz) ** 2)
    # The amplitude of each tone's integral, in turns.
    peak_turns = block_fusion(DEVIATION_HZ / AUDIO_TONE_COUNT * emphasis / (2 * np.pi * tones_hz))
    return make_phasor(to_phase(_sum_tones(peak_turns * compute_sine(phase))))


def _make_centred_waveform(
    name: str, half_width_hz: float, signal: SignalFunction, **parameters: float
) -> Waveform:
    return make_fixed_waveform(name, (-half_width_hz, half_width_hz), signal, **parameters)


def _make_linear_waveform(name: str) -> Waveform:
    signal = functools.partial(_modulate_linear, CONSTELLATIONS[name])
    return _make_centred_waveform(name, BAUD * (1 + ROLL_OFF) / 2, signal, baud=BAUD)


def _make_fsk_waveform(
    name: str, modulation_index: float, bandwidth_time: float | None
) -> Waveform:
    signal = functools.partial(_modulate_fsk, modulation_index, _make_phase_pulse(bandwidth_time))
    shift_hz = modulation_index * BAUD
    return _make_centred_waveform(
        name, BAUD, signal, baud=BAUD, shift_hz=shift_hz, tone_count=2, tone_spacing_hz=shift_hz
    )


_WAVEFORMS = [
    *map(_make_linear_waveform, CONSTELLATIONS),
    _make_fsk_waveform("GFSK", GFSK_INDEX, GFSK_BT),
    _make_fsk_waveform("CPFSK", CPFSK_INDEX, None),
    _make_centred_waveform("AM-DSB", AUDIO_HZ[1], _modulate_am_dsb),
    make_fixed_waveform("AM-SSB", AUDIO_HZ, _modulate_am_ssb),
    _make_centred_waveform("WBFM", DEVIATION_HZ + AUDIO_HZ[1], _modulate_wbfm),
]
WAVEFORMS = {
    f"radioml-{waveform.protocol.lower()}": waveform
    for waveform in sorted(_WAVEFORMS, key=lambda waveform: waveform.protocol)
}
