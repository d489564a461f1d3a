"""White and atmospheric noise."""

import math
from typing import Annotated, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact, PRNGKeyArray
from pydantic import Field

from hfjax.channel.impairment import (
    Impairment,
    ImpairmentParameters,
    Interval,
    Range,
    Stage,
    limit_range,
)
from hfjax.core.arithmetic import ceil_div
from hfjax.core.types import Sampling
from hfjax.dsp.random import draw_complex_gaussian, draw_gaussian
from hfjax.dsp.split_complex import map_real_imag

GAUSSIAN_VD_DB = 10 * math.log10(4 / math.pi)


def draw_white_noise(
    key: PRNGKeyArray, count: int, sampling: Sampling, *, is_fusible: bool = False
) -> Inexact[Array, " {count}"]:
    """Draw `count` samples of Gaussian noise, with unit power over the sampled band.

    `is_fusible` is `draw_complex_gaussian`'s, and has no effect on audio.
    """
    if sampling.iq:
        return draw_complex_gaussian(key, count, is_fusible=is_fusible)
    return draw_gaussian(key, count)


def compute_noise_amplitude(
    snr_db: Float[Array, "*n"], bandwidth_hz: float, sampling: Sampling
) -> Float[Array, "*n"]:
    """Return the RMS of white noise that puts a unit-power signal at `snr_db` in `bandwidth_hz`."""
    low_hz, high_hz = sampling.band_hz
    return 10 ** (-snr_db / 20) * math.sqrt((high_hz - low_hz) / bandwidth_hz)


class Atmospheric(Impairment):
    """Lightning noise: it keeps its mean power, but its level jumps from burst to burst.

    A log-normal level gives Vd, the envelope's RMS over its mean, in closed form. Bursts outlast
    a 3 kHz filter's response, so Vd is nearly the same there as over the whole band.
    """

    stage: ClassVar[Stage] = "noise"
    vd_db: Annotated[Range, limit_range(1.05, 15)] = Interval(5.8, 5.8)
    burst_s: float = Field(0.008, ge=0.002, le=1)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        variance = (drawn["vd_db"] - GAUSSIAN_VD_DB) * math.log(10) / 10
        burst_length = max(1, round(self.burst_s * sampling.rate_hz))
        variates = draw_gaussian(key, ceil_div(len(signal), burst_length))
        burst_gain = jnp.exp(jnp.sqrt(variance) * variates - variance)
        return map_real_imag(
            lambda part: part * jnp.repeat(burst_gain, burst_length)[: len(signal)], signal
        )
