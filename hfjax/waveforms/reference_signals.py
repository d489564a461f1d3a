"""Signals with no protocol, for measuring channels and speed."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex, Int, PRNGKeyArray

from hfjax.backend.dispatch import block_fusion
from hfjax.dsp.modulator import psk
from hfjax.dsp.oscillator import accumulate_phase, make_phasor
from hfjax.dsp.random import words_at
from hfjax.dsp.window import Window
from hfjax.waveforms.waveform import make_fixed_waveform

TONE_HZ = 1800.0
PSK8_BAUD = 2400.0


def _synthesise_tone(key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
    return make_phasor(accumulate_phase(TONE_HZ / window.rate_hz, window.indices))


def random_psk8(
    key: PRNGKeyArray, window: Window, carrier_hz: float = 1800.0
) -> Complex[Array, " n"]:
    """Return the samples in `window` of 8-PSK on `carrier_hz`, whose symbols `key` draws."""

    def draw_tribits(index: Int[Array, " m"]) -> Int[Array, " m"]:
        # One random word supplies eight symbols.
        words, _ = words_at(key, index[0] // 8 + jnp.arange(len(index) // 8 + 2))
        shifts = jnp.arange(0, 24, 3, dtype=jnp.uint32)
        tribits = block_fusion((words[:, None] >> shifts) & 7).ravel()
        return lax.dynamic_slice_in_dim(tribits, index[0] % 8, len(index)).astype(jnp.int32)

    return psk(draw_tribits, window, order=8, baud=PSK8_BAUD, carrier_hz=carrier_hz, roll_off=0.35)


TONE = make_fixed_waveform("tone", (TONE_HZ - 50, TONE_HZ + 50), _synthesise_tone, tone_count=1)
PSK8 = make_fixed_waveform("psk8", (180.0, 3420.0), random_psk8, baud=PSK8_BAUD)
