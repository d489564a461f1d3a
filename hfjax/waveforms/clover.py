"""CLOVER-2000: eight staggered, shaped tones. A model from published figures, not interoperable.

Pulses are 16 ms Dolph-Chebyshev windows. Data is in phase steps from a zero start, and in absolute
levels 8 dB (8P2A) or 4 dB (16P4A) apart. There is no Reed-Solomon code or ARQ framing.

A recording from sigidwiki has the same tones, baud and pulse, but its tones start at 0, 4, 8, 12,
2, 6, 10 and 14 ms, and it has blocks and idling. These modes keep their samples so that published
results stay reproducible; `clover2000-fec` and `clover2000-arq` follow the recording.
"""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int, PRNGKeyArray

from hfjax.dsp.filters import chebyshev_window
from hfjax.dsp.modulator import PulseBank, pulse_train
from hfjax.dsp.oscillator import accumulate_phase, make_phasor
from hfjax.dsp.random import words_at
from hfjax.dsp.window import Window
from hfjax.waveforms.waveform import Waveform, make_fixed_waveform

BAUD = 62.5
TONE_SPACING_HZ = 250.0
TONES_HZ = 625.0 + TONE_SPACING_HZ * np.arange(8)
_WINDOW_POINTS = 128
_SIDELOBES_DB = 60


def _compute_pulses(time: Float[np.ndarray, " t"]) -> Complex[np.ndarray, "t 8"]:
    """Tone k is delayed by k/8 of a frame. A frame has an integer number of each tone's cycles."""
    taper = chebyshev_window(_WINDOW_POINTS, _SIDELOBES_DB)
    taper /= np.sqrt(len(TONES_HZ) * np.mean(taper**2))
    position = (time[:, None] - np.arange(8) / 8) * _WINDOW_POINTS
    envelope = np.interp(position, np.arange(-1, _WINDOW_POINTS + 1), np.pad(taper, 1))
    return envelope * np.exp(2j * np.pi * TONES_HZ / BAUD * time[:, None])


PULSES = PulseBank(BAUD, 0, 2, _compute_pulses)


@dataclass(frozen=True)
class Clover:
    """One modulation: `phase_count` phases, and `level_count` amplitudes `step_db` apart."""

    phase_count: int
    level_count: int = 1
    step_db: float = 0.0

    @functools.cached_property
    def amplitudes(self) -> Float[np.ndarray, " levels"]:
        amplitudes = 10 ** (-self.step_db * np.arange(self.level_count) / 20)
        return amplitudes / np.sqrt(np.mean(amplitudes**2))

    def draw_symbols(
        self, key: PRNGKeyArray, frame_indices: Int[Array, " m"]
    ) -> tuple[Int[Array, "m 8"], Int[Array, "m 8"]]:
        """Draw the phase index and level index of each tone in the given frames.

        Uniform phase steps add up to uniform, independent phases. Drawing those directly gives
        any window without a cumulative sum from the start of the transmission.
        """
        phase_bits, level_bits = words_at(key, frame_indices)
        shifts = np.arange(0, 32, 4, dtype=np.uint32)
        phase = (phase_bits[:, None] >> shifts) & (self.phase_count - 1)
        level = (level_bits[:, None] >> shifts) & (self.level_count - 1)
        return phase.astype(jnp.int32), level.astype(jnp.int32)

    def draw_payload(
        self, key: PRNGKeyArray, frame_count: int
    ) -> tuple[Int[Array, "m 8"], Int[Array, "m 8"]]:
        """Return the data of the first `frame_count` frames: phase steps from 0, and levels."""
        phase, level = self.draw_symbols(key, jnp.arange(frame_count))
        return jnp.diff(phase, axis=0, prepend=0) % self.phase_count, level

    def synthesise_signal(self, key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
        """Return the samples in `window` of the transmission that `key` draws."""

        def compute_weights(frame_indices: Int[Array, " m"]) -> Complex[Array, "m 8"]:
            phase, level = self.draw_symbols(key, frame_indices)
            amplitude = jnp.float32(self.amplitudes[0])
            for k in range(1, self.level_count):
                amplitude = jnp.where(level == k, self.amplitudes[k], amplitude)
            is_on = (frame_indices >= 0)[:, None]
            return make_phasor(accumulate_phase(1 / self.phase_count, phase), amplitude * is_on)

        return pulse_train(compute_weights, PULSES, window)

    @property
    def waveform(self) -> Waveform:
        return make_fixed_waveform(
            "clover2000",
            (500.0, 2500.0),
            self.synthesise_signal,
            baud=BAUD,
            tone_count=len(TONES_HZ),
            tone_spacing_hz=TONE_SPACING_HZ,
        )


MODULATIONS = {
    "clover-bpsm": Clover(2),
    "clover-qpsm": Clover(4),
    "clover-8psm": Clover(8),
    "clover-8p2a": Clover(8, level_count=2, step_db=8.0),
    "clover-16p4a": Clover(16, level_count=4, step_db=4.0),
}
