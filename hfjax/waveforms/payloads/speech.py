"""A speech-like source: a gliding pitch, or noise, through moving formants."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from hfjax.core.arithmetic import ceil_div
from hfjax.dsp.dynamic_modulators import (
    Scalar,
    compute_fsk_phase,
    compute_symbol_time,
    take_clipped,
)
from hfjax.dsp.filters import smooth_step
from hfjax.dsp.oscillator import compute_sine, make_phasor
from hfjax.dsp.random import words_at
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import abs_squared, map_real_imag
from hfjax.dsp.stft import frame_signal, overlap_add
from hfjax.dsp.window import Window

DURATION_S = 12.0
"""After this the last phoneme continues."""
BAND_HZ = (200.0, 3200.0)
_HOP_S, _PHONEME_COUNT, _PITCH_RATE_HZ = 0.016, 192, 200.0
_HARMONICS_TO_HZ = 3400.0
# Level in dB, unvoiced fraction, minimum and maximum seconds, and the ranges of two formants.
_VOWEL = (0, 0.0, 0.06, 0.24, 300, 800, 850, 2300)
_CONSONANTS = (
    *[(-7, 0.0, 0.04, 0.10, 230, 380, 900, 1900)] * 4,  # Nasals and liquids
    *[(-16, 1.0, 0.05, 0.13, 1400, 2200, 2400, 3200)] * 2,  # Fricatives
    *[(-35, 0.7, 0.03, 0.09, 250, 500, 1200, 2200)] * 3,  # Stops
    _VOWEL,
    (-45, 1.0, 0.10, 0.35, 400, 700, 1200, 1800),  # Pauses
)


class _Phonemes(NamedTuple):
    ends_s: Float[Array, " phonemes"]
    amplitude: Float[Array, " phonemes"]
    unvoiced: Float[Array, " phonemes"]
    formants_hz: Float[Array, "3 phonemes"]

    def interpolate_values(
        self, values: Float[Array, " phonemes"], time_s: Float[Array, " t"], glide_s: float
    ) -> Float[Array, " t"]:
        """Each phoneme's value glides from the previous one, and is then constant."""
        phoneme = jnp.searchsorted(self.ends_s, time_s, method="compare_all")
        start_s = take_clipped(self.ends_s, phoneme - 1)
        glide = jnp.minimum(glide_s, take_clipped(self.ends_s, phoneme) - start_s) + 1e-6
        progress = smooth_step((time_s - start_s) / glide - 0.5)
        return (
            take_clipped(values, phoneme - 1) * (1 - progress)
            + take_clipped(values, phoneme) * progress
        )


def _draw_phonemes(rng: RandomStream) -> _Phonemes:
    kind, length, stress, first, second, third = rng.draw_uniform_array(6 * _PHONEME_COUNT).reshape(
        6, -1
    )
    kind = jnp.where(np.arange(_PHONEME_COUNT) % 2, 1 + kind * len(_CONSONANTS), 0).astype(
        jnp.int32
    )
    level_db, unvoiced, min_s, max_s, *ranges = jnp.array([_VOWEL, *_CONSONANTS])[kind].T
    lengths_s = (min_s + (max_s - min_s) * length**1.5) * rng.draw_uniform(0.75, 1.4)
    # A speech processor evens out the levels.
    amplitude = 10 ** ((level_db - 10 * stress) * rng.draw_uniform(0.4, 1.1) / 20)
    formants_hz = rng.draw_uniform(0.9, 1.15) * jnp.stack(
        [
            ranges[0] + (ranges[1] - ranges[0]) * first,
            ranges[2] + (ranges[3] - ranges[2]) * second,
            2300 + 700 * third,
        ]
    )
    return _Phonemes(jnp.cumsum(lengths_s), amplitude, unvoiced, formants_hz)


def _generate_voiced_excitation(rng: RandomStream, window: Window) -> Complex[Array, " n"]:
    """Equal harmonics of a wandering pitch, at about unit power."""
    count = int(DURATION_S * _PITCH_RATE_HZ)

    def interpolate_noise(points_per_s: float) -> Array:
        position = np.arange(count, dtype=np.float32) * (points_per_s / _PITCH_RATE_HZ)
        points, index = (
            rng.draw_uniform_array(int(position[-1]) + 2) - 0.5,
            position.astype(np.int32),
        )
        fraction = smooth_step(jnp.asarray(position - index - 0.5))
        return (
            take_clipped(points, index) * (1 - fraction)
            + take_clipped(points, index + 1) * fraction
        )

    pitch_contour = rng.draw_uniform(0.1, 0.6) * (
        interpolate_noise(1.7) + 0.7 * interpolate_noise(5.9) + 0.25 * interpolate_noise(14.0)
    )
    pitch_hz = rng.draw_log_uniform(85, 250) * jnp.exp(
        pitch_contour + rng.draw_uniform(0, 0.04) * interpolate_noise(90.0)
    )
    half_phase = compute_fsk_phase(pitch_hz / 2, window, _PITCH_RATE_HZ)
    harmonics = take_clipped(
        jnp.ceil(_HARMONICS_TO_HZ / pitch_hz), compute_symbol_time(window, _PITCH_RATE_HZ)[0]
    )
    harmonic_count = harmonics.astype(jnp.uint32)
    # The sum of the harmonics in closed form. A coarse, odd phase keeps the divisor from zero.
    half_phase = (half_phase >> 10 | 1) << 10
    return make_phasor(
        (harmonic_count + 1) * half_phase,
        compute_sine(harmonic_count * half_phase) / compute_sine(half_phase) / jnp.sqrt(harmonics),
    )


def synthesise_speech(
    key: PRNGKeyArray, window: Window, band_hz: tuple[Scalar, Scalar] = BAND_HZ
) -> Complex[Array, " n"]:
    """Return `window` of analytic audio within `band_hz`, at about unit power over `DURATION_S`."""
    rng, hop = RandomStream(key), round(_HOP_S * window.rate_hz)
    phonemes = _draw_phonemes(rng)
    first, hops = window.start // hop - 1, ceil_div(window.count, hop) + 3
    padded_window = Window(first * hop, hops * hop, window.rate_hz)
    time_s = (first + 1 + jnp.arange(hops - 1)) * (hop / window.rate_hz)

    frequency_hz = np.arange(2 * hop, dtype=np.float32) * (window.rate_hz / (2 * hop))
    sharpness, response = rng.draw_uniform(50, 160), jnp.zeros(())
    for formant, formant_hz in enumerate(phonemes.formants_hz):
        detuning = (
            frequency_hz - phonemes.interpolate_values(formant_hz, time_s, 0.08)[:, None]
        ) / sharpness
        response += (
            rng.draw_log_uniform(0.2, 1)
            * 0.6**formant
            / jnp.sqrt(1 + (detuning / (1 + formant / 3)) ** 2)
        )
    inside_hz = jnp.minimum(frequency_hz - band_hz[0], band_hz[1] - frequency_hz)
    response = response ** rng.draw_uniform(1, 2) * smooth_step(inside_hz / 120 - 0.5)

    unvoiced = make_phasor(
        words_at(rng.next_key(), padded_window.indices)[0],
        (window.rate_hz / _HARMONICS_TO_HZ) ** 0.5,
    )
    unvoiced_fraction = jnp.maximum(
        phonemes.interpolate_values(phonemes.unvoiced, time_s, 0.03),
        rng.draw_log_uniform(0.02, 0.35),
    )[:, None]
    source = map_real_imag(
        lambda voiced, unvoiced_frames: (
            voiced * (1 - unvoiced_fraction) + unvoiced_frames * unvoiced_fraction
        ),
        frame_signal(_generate_voiced_excitation(rng, padded_window), hop),
        frame_signal(unvoiced, hop),
    )
    frames = jnp.fft.ifft(jnp.fft.fft(source) * response)

    probe_times_s = jnp.linspace(0, DURATION_S, 256)
    mean_power = jnp.mean(phonemes.interpolate_values(phonemes.amplitude, probe_times_s, 0.04) ** 2)
    level = phonemes.interpolate_values(phonemes.amplitude, time_s, 0.04)
    gain = (level / jnp.sqrt(2 * abs_squared(frames).mean(1) * mean_power + 1e-20))[:, None]
    speech = overlap_add(map_real_imag(lambda plane: plane * gain, frames))
    return map_real_imag(
        lambda x: take_clipped(x, window.start % hop + jnp.arange(window.count)), speech
    )
