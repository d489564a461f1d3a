"""Morse at 5 to 40 words per minute, from a machine or a hand key."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int, PRNGKeyArray

from hfjax.core.types import SignalParameters
from hfjax.dsp.dynamic_modulators import Scalar, cosine_step, shift_frequency, take_clipped
from hfjax.dsp.modulator import PulseBank, pulse_train
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.window import Window
from hfjax.waveforms.payloads import text
from hfjax.waveforms.waveform import DEFAULT_CENTRE_HZ, ParametricSignal, Waveform, gate_to_duration

DURATION_S = 20.0
_BANDWIDTH_HZ = 100.0
# Wide enough for the key clicks of the shortest rise time.
_BAND_HZ = (DEFAULT_CENTRE_HZ - 150, DEFAULT_CENTRE_HZ + 150)
# In the order of `text.ALPHABET`, after the space.
_SIGNS = (
    ". - .- --- .. -. ... .-. .... .-.. -.. -.-. ..- -- ..-. .--. --. .-- -.-- -... ...- -.- -..- "
    ".--- --.- --.. ----- .---- ..--- ...-- ....- ..... -.... --... ---.. ----."
)
# Lengths in dots, alternately key down and key up. A space adds 4 to the 3 that end a character.
_CODES = ["04"] + [
    "1".join(sign).replace(".", "1").replace("-", "3") + "3" for sign in _SIGNS.split()
]
_ELEMENT_COUNT = 600
_CHARACTER_COUNT = 160
# The envelope is computed at this rate, and interpolated linearly.
_ENVELOPE = PulseBank(1000.0, -1, 1, lambda time: (1 - abs(time))[:, None])


class MorseParameters(NamedTuple):
    """`timing_jitter` and `weighting` are in dots. `gap_scale` lengthens gaps above one dot."""

    transmission: SignalParameters
    dot_s: Scalar
    timing_jitter: Scalar
    weighting: Scalar
    gap_scale: Scalar
    rise_s: Scalar


def encode_elements(characters: Int[Array, " characters"], count: int) -> Int[Array, " {count}"]:
    """Return the first `count` key-down and key-up lengths, in dots, of `text.ALPHABET` indices."""
    return text.encode_variable_length(_CODES, characters, count)


def modulate_elements(
    lengths_s: Float[Array, " elements"], window: Window, rise_s: Scalar = 0.005
) -> Complex[Array, " n"]:
    """Return the baseband of alternate key-down and key-up `lengths_s`, with edges of `rise_s`.

    Power is 1 with the key down.
    """
    edges_s = jnp.cumsum(jnp.pad(lengths_s, (1, 0)))

    def compute_envelope(index: Int[Array, " m"]) -> Float[Array, "m 1"]:
        time_s = index / _ENVELOPE.baud
        element_index = jnp.searchsorted(edges_s, time_s, "right", method="scan_unrolled") - 1
        key_down_index = element_index & ~1
        rise, fall = (
            cosine_step((time_s - take_clipped(edges_s, key_down_index + k)) / rise_s - 0.5)
            for k in (0, 1)
        )
        return (rise - fall)[:, None]

    return pulse_train(compute_envelope, _ENVELOPE, window)


def _sample_parameters(key: PRNGKeyArray) -> MorseParameters:
    rng = RandomStream(key)
    words_per_minute = rng.draw_mixture(0.8, rng.draw_uniform(12, 40), rng.draw_uniform(5, 12))
    dot_s = 1.2 / words_per_minute
    return MorseParameters(
        SignalParameters(DEFAULT_CENTRE_HZ, _BANDWIDTH_HZ, DURATION_S, baud=1 / dot_s),
        dot_s,
        timing_jitter=rng.draw_mixture(0.5, 0.0, rng.draw_uniform(0.05, 0.5)),
        weighting=rng.draw_uniform(-0.1, 0.25),
        gap_scale=rng.draw_mixture(0.7, 1.0, rng.draw_uniform(1, 1.8)),
        rise_s=rng.draw_log_uniform(0.0005, 0.01),
    )


def _modulate_text(
    parameters: MorseParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    # A stream's arrays are independent of the scalars that `_sample_parameters` drew from `key`.
    rng = RandomStream(key)
    characters = text.draw_characters(rng, _CHARACTER_COUNT)
    # No space starts the text or follows another.
    is_after_space = jnp.pad(characters[:-1], (1, 0)) == 0
    characters = jnp.where((characters == 0) & is_after_space, 1, characters)
    dots = encode_elements(characters, _ELEMENT_COUNT)
    is_key_down = np.arange(_ELEMENT_COUNT) % 2 == 0
    jitter = parameters.timing_jitter * (rng.draw_uniform_array(_ELEMENT_COUNT) - 0.5)
    dots *= jnp.where(~is_key_down & (dots > 1), parameters.gap_scale, 1) + jitter
    weighting = jnp.where(is_key_down, 1, -1) * parameters.weighting
    dots += jnp.where(dots > 0, weighting, 0)
    baseband = modulate_elements(dots * parameters.dot_s, window, parameters.rise_s)
    audio = shift_frequency(baseband, parameters.transmission.centre_hz, window)
    return gate_to_duration(audio, window, parameters.transmission.duration_s)


_SIGNAL = ParametricSignal(_sample_parameters, _modulate_text)
WAVEFORMS = {"cw": Waveform("cw", _BAND_HZ, _SIGNAL, DURATION_S, is_tunable=True)}
