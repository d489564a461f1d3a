"""The range of samples to synthesise, and their conversion to audio or IQ."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Complex, Inexact, Int

from hfjax.core.types import Sampling
from hfjax.dsp.oscillator import accumulate_phase, make_phasor
from hfjax.dsp.split_complex import multiply_signals


@dataclass(frozen=True)
class Window:
    """`count` samples from sample `start` of a transmission. Only `start` may be traced."""

    start: int | Int[Array, ""]
    count: int
    rate_hz: float

    @property
    def indices(self) -> Int[Array, " count"]:
        return self.start + jnp.arange(self.count)


def convert_analytic(analytic: Complex[Array, " n"], sampling: Sampling) -> Inexact[Array, " n"]:
    """Convert an analytic audio signal to audio or IQ samples of the same power."""
    if not sampling.iq:
        return 2**0.5 * analytic.real
    if not sampling.offset_hz:
        return analytic
    phase = accumulate_phase(sampling.offset_hz / sampling.rate_hz, jnp.arange(len(analytic)))
    return multiply_signals(analytic, make_phasor(phase))
