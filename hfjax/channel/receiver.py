"""Impairments of the radios: frequency and clock errors, filters, gain control and conversion."""

import math
from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Inexact, PRNGKeyArray
from pydantic import model_validator

from hfjax.channel.impairment import (
    Impairment,
    ImpairmentParameters,
    Interval,
    Range,
    Stage,
    limit_range,
)
from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.dsp import filters
from hfjax.dsp.dynamic_modulators import apply_gain
from hfjax.dsp.oscillator import accumulate_phase, make_phasor, to_phase
from hfjax.dsp.random import draw_uniform
from hfjax.dsp.split_complex import abs_squared, map_real_imag, multiply_signals

_AGC_BLOCK_S = 0.004
_STOPBAND_GAIN = 1e-4
_EPSILON = 1e-20


class FrequencyOffset(Impairment):
    """A frequency error and a linear drift, with an unknown carrier phase."""

    stage: ClassVar[Stage] = "path"
    error_hz: Range = Interval(-50, 50)
    drift_hz_per_s: Annotated[Range, limit_range(-100, 100)] = Interval(0, 0)
    phase_turns: Range = Interval(0, 1)

    def apply(
        self,
        signal: Complex[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Complex[Array, " n"]:
        sample_index = jnp.arange(len(signal))
        phase = to_phase(drawn["phase_turns"]) + accumulate_phase(
            drawn["error_hz"] / sampling.rate_hz, sample_index
        )
        if any(self.drift_hz_per_s):
            phase += to_phase(drawn["drift_hz_per_s"] / 2 * (sample_index / sampling.rate_hz) ** 2)
        return multiply_signals(signal, make_phasor(phase))


class SampleRateOffset(Impairment):
    """A sample clock error. Positive values raise every frequency and the baud.

    The interpolator is a 16-tap windowed sinc, which is inaccurate near the band edges of IQ.
    """

    stage: ClassVar[Stage] = "path"
    error_ppm: Annotated[Range, limit_range(-20_000, 20_000)] = Interval(-100, 100)

    def margin(self, sampling: Sampling, count: int) -> int:
        # The offset is zero at the centre. The factor 1.1 allows for the margins' own length.
        max_offset = 1.1 * max(map(abs, self.error_ppm)) * 1e-6 * count / 2
        return math.ceil(max_offset) + filters.INTERPOLATION_TAPS

    def apply(
        self,
        signal: Complex[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Complex[Array, " n"]:
        timing_offset = (jnp.arange(len(signal)) - len(signal) // 2) * (drawn["error_ppm"] * 1e-6)
        return filters.apply_fractional_delay(
            signal, timing_offset, sum(sampling.band_hz) / 2 / sampling.rate_hz
        )


class SsbFilter(Impairment):
    """The passband: edges at -6 dB, skirts `transition_hz` wide, and a tilt from edge to edge."""

    stage: ClassVar[Stage] = "receiver"
    low_hz: Range = Interval(100, 400)
    high_hz: Range = Interval(2400, 3200)
    transition_hz: Annotated[Range, limit_range(20, 4000)] = Interval(150, 400)
    tilt_db: Annotated[Range, limit_range(-40, 40)] = Interval(-3, 3)

    @model_validator(mode="after")
    def _check_edges(self) -> "SsbFilter":
        if self.low_hz.high >= self.high_hz.low:
            raise UserError("low_hz must stay below high_hz")
        return self

    def margin(self, sampling: Sampling, count: int) -> int:
        return math.ceil(2 * sampling.rate_hz / self.transition_hz.low)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        audio_hz = filters.get_spectrum_frequencies(signal, sampling.rate_hz) - sampling.offset_hz
        above_hz = audio_hz - drawn["low_hz"]
        below_hz = drawn["high_hz"] - audio_hz
        passband = filters.smooth_step(jnp.minimum(above_hz, below_hz) / drawn["transition_hz"])
        position = jnp.clip(above_hz / (above_hz + below_hz), 0, 1) - 0.5
        response = jnp.maximum(passband * 10 ** (drawn["tilt_db"] * position / 20), _STOPBAND_GAIN)
        return filters.filter_by_spectrum(signal, response)


class TransmitFilter(SsbFilter):
    """The transmitter's passband, which shapes the signal and not the noise."""

    stage: ClassVar[Stage] = "path"
    low_hz: Range = Interval(100, 600)
    high_hz: Range = Interval(2600, 3400)
    transition_hz: Annotated[Range, limit_range(20, 4000)] = Interval(150, 800)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        # The signal is still analytic audio, with its dial at 0 Hz.
        filtered = super().apply(signal, drawn, key, Sampling(sampling.rate_hz, iq=True))
        return apply_gain(
            filtered, jnp.sqrt(abs_squared(signal).sum() / (abs_squared(filtered).sum() + _EPSILON))
        )


class GainDrift(Impairment):
    """A gain that wanders by up to `depth_db` either way, turning every `interval_s`, as when a
    signal outside the passband drives the AGC."""

    stage: ClassVar[Stage] = "receiver"
    depth_db: Annotated[Range, limit_range(0, 40)] = Interval(1, 7)
    interval_s: Annotated[Range, limit_range(0.01, 100)] = Interval(0.1, 1.5)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        block = max(1, round(_AGC_BLOCK_S * sampling.rate_hz))
        time_s = np.arange(len(signal) // block + 2, dtype=np.float32) * block / sampling.rate_hz
        knot_count = int(time_s[-1] / self.interval_s.low) + 2
        knots = 2 * draw_uniform(key, knot_count) - 1
        level = jnp.interp(time_s / drawn["interval_s"], jnp.arange(knot_count), knots)
        gain = 10 ** (drawn["depth_db"] * level / 20)
        return apply_gain(signal, filters.upsample_linear(gain, block, len(signal)))


class Agc(Impairment):
    """Gain control that attacks within 4 ms, holds peaks at unit power and recovers slowly."""

    stage: ClassVar[Stage] = "receiver"
    release_db_per_s: Annotated[Range, limit_range(0, 5000)] = Interval(10, 200)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        block_length = min(len(signal), max(1, round(_AGC_BLOCK_S * sampling.rate_hz)))
        block_count = len(signal) // block_length
        power = abs_squared(signal)[: block_count * block_length]
        block_power = power.reshape(block_count, block_length).mean(1)
        release_db_per_block = drawn["release_db_per_s"] * block_length / sampling.rate_hz
        release_db = jnp.arange(block_count) * release_db_per_block
        # A peak hold that decays linearly in dB is a running maximum after adding that slope.
        envelope_db = lax.cummax(10 * jnp.log10(block_power + _EPSILON) + release_db) - release_db
        block_gain = jnp.pad(10 ** (-envelope_db / 20), 1, "edge")
        return apply_gain(signal, filters.upsample_linear(block_gain, block_length, len(signal)))


def compute_level_over_rms(signal: Inexact[Array, " n"], level_db: Array) -> Array:
    """Return the amplitude that is `level_db` above the RMS of the audio, or of I or Q alone."""
    part_count = 2 if jnp.iscomplexobj(signal) else 1
    return jnp.sqrt(abs_squared(signal).mean() / part_count + _EPSILON) * 10 ** (level_db / 20)


class Clipping(Impairment):
    """Hard limiting at `level_db` above the RMS."""

    stage: ClassVar[Stage] = "receiver"
    level_db: Annotated[Range, limit_range(-40, 40)] = Interval(3, 12)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        limit = compute_level_over_rms(signal, drawn["level_db"])
        return map_real_imag(lambda part: jnp.clip(part, -limit, limit), signal)


class Quantisation(Impairment):
    """A converter of `bits` bits whose full scale is `headroom_db` above the RMS."""

    stage: ClassVar[Stage] = "receiver"
    bits: Annotated[Range, limit_range(2, 24)] = Interval(8, 8)
    headroom_db: Annotated[Range, limit_range(0, 100)] = Interval(12, 24)

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        drawn = super().sample_parameters(key)
        return drawn | {"bits": jnp.round(drawn["bits"])}

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        max_code = jnp.round(2 ** (drawn["bits"] - 1))
        step = compute_level_over_rms(signal, drawn["headroom_db"]) / max_code
        return map_real_imag(
            lambda x: step * jnp.clip(jnp.round(x / step), -max_code, max_code - 1), signal
        )
