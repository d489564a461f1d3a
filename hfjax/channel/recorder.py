"""Impairments between the receiver's audio and a file. Levels are relative to that audio."""

from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Inexact, PRNGKeyArray

from hfjax.channel.impairment import (
    Impairment,
    ImpairmentParameters,
    Interval,
    Range,
    Stage,
    limit_range,
)
from hfjax.channel.interference import Hum, Level
from hfjax.channel.noise import draw_white_noise
from hfjax.channel.receiver import compute_level_over_rms
from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.dsp import filters
from hfjax.dsp.dynamic_modulators import apply_gain, take_clipped
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import abs_squared, add_signals, map_real_imag
from hfjax.dsp.stft import frame_signal, overlap_add
from hfjax.dsp.window import convert_analytic

_RIPPLE_MARGIN_S = 0.01
_CODEC_HOP_S = 0.016
_CODEC_BAND_BINS = 4


class Ripple(Impairment):
    """A random gain within ±`depth_db`, interpolated between knots `spacing_hz` apart."""

    stage: ClassVar[Stage] = "receiver"
    depth_db: Annotated[Range, limit_range(0, 30)] = Interval(1, 9)
    spacing_hz: Annotated[Range, limit_range(100, 1e6)] = Interval(150, 1200)

    def margin(self, sampling: Sampling, count: int) -> int:
        return round(_RIPPLE_MARGIN_S * sampling.rate_hz)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        rng = RandomStream(key)
        frequency_hz = filters.get_spectrum_frequencies(signal, sampling.rate_hz)
        knots = 2 * rng.draw_uniform_array(int(sampling.rate_hz / self.spacing_hz.low) + 3) - 1
        position = (frequency_hz + sampling.rate_hz / 2) / drawn["spacing_hz"] + rng.draw_uniform()
        index = position.astype(jnp.int32)
        weight = filters.smooth_step(position - index - 0.5)
        level = take_clipped(knots, index) * (1 - weight) + take_clipped(knots, index + 1) * weight
        response = jnp.exp(drawn["depth_db"] * np.log(10) / 20 * level)
        return filters.filter_by_spectrum(signal, response)


class Reverberation(Impairment):
    """Echoes, as when a microphone records a loudspeaker. They have `level_db` of the direct
    sound's power, and decay by 30 dB in `decay_s`."""

    stage: ClassVar[Stage] = "receiver"
    level_db: Level = Interval(-20, -2)
    decay_s: Annotated[Range, limit_range(0.001, 1)] = Interval(0.005, 0.12)

    def margin(self, sampling: Sampling, count: int) -> int:
        return round(self.decay_s.high * sampling.rate_hz) + 1

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        tap_count = self.margin(sampling, len(signal))
        time_s = np.arange(tap_count, dtype=np.float32) / sampling.rate_hz
        envelope = (time_s > 0) * 10 ** (-1.5 * time_s / drawn["decay_s"])
        envelope *= 10 ** (drawn["level_db"] / 20) / jnp.linalg.norm(envelope)
        echoes = draw_white_noise(key, tap_count, sampling) * envelope
        size = filters.choose_fft_size(len(signal))
        transform = jnp.fft.fft if sampling.iq else jnp.fft.rfft
        return filters.filter_by_spectrum(signal, 1 + transform(echoes, size))


class Distortion(Impairment):
    """Soft (tanh) saturation at `knee_db` above the RMS, made asymmetric by `bias`."""

    stage: ClassVar[Stage] = "receiver"
    knee_db: Annotated[Range, limit_range(-40, 40)] = Interval(3, 24)
    bias: Annotated[Range, limit_range(-1, 1)] = Interval(-0.3, 0.3)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        knee = compute_level_over_rms(signal, drawn["knee_db"])
        bias = drawn["bias"]
        return map_real_imag(lambda x: knee * (jnp.tanh(x / knee + bias) - jnp.tanh(bias)), signal)


class SoundCard(Hum):
    """Hum and white noise that are added after the receiver's filter."""

    stage: ClassVar[Stage] = "receiver"
    level_db: Level = Interval(-50, 0)
    decay: Annotated[Range, limit_range(0, 4)] = Interval(1, 3)
    hiss_db: Level = Interval(-60, -12)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        rng = RandomStream(key)
        hum = super().apply(jnp.zeros(len(signal), jnp.complex64), drawn, rng.next_key(), sampling)
        noise = draw_white_noise(rng.next_key(), len(signal), sampling)
        noise = apply_gain(noise, 10 ** (drawn["hiss_db"] / 20))
        disturbance = add_signals(convert_analytic(hum, sampling), noise)
        rms = jnp.sqrt(abs_squared(signal).mean())
        return add_signals(signal, apply_gain(disturbance, rms))


class LossyCoding(Impairment):
    """A model of an audio codec: weak bands are dropped and the rest quantised, frame by frame."""

    stage: ClassVar[Stage] = "receiver"
    floor_db: Level = Interval(-35, -8)
    step_db: Level = Interval(-20, -3)

    def check_sampling(self, sampling: Sampling) -> None:
        if sampling.iq:
            raise UserError("lossy_coding acts on audio only; remove it or set iq = false")

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        hop = _CODEC_BAND_BINS * max(1, round(_CODEC_HOP_S * sampling.rate_hz / _CODEC_BAND_BINS))
        padded = jnp.pad(signal, (hop, hop + (-len(signal)) % hop))
        spectra = jnp.fft.rfft(frame_signal(padded, hop))[:, :-1]
        bands = spectra.reshape(len(spectra), -1, _CODEC_BAND_BINS)
        band_power = abs_squared(bands).mean(2, keepdims=True)
        step = jnp.sqrt(band_power + 1e-30) * 10 ** (drawn["step_db"] / 20)
        is_coded = band_power > band_power.mean(1, keepdims=True) * 10 ** (drawn["floor_db"] / 10)
        coded = map_real_imag(lambda x: is_coded * step * jnp.round(x / step), bands)
        return overlap_add(jnp.fft.irfft(coded.reshape(len(spectra), -1), 2 * hop))[: len(signal)]


class Muting(Impairment):
    """Digital silence, from a squelch or the ends of a file. The middle is never muted."""

    stage: ClassVar[Stage] = "receiver"
    opens: Annotated[Range, limit_range(-10, 0.49)] = Interval(-0.3, 7 / 16)
    closes: Annotated[Range, limit_range(0.51, 10)] = Interval(9 / 16, 1.3)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        fraction = jnp.arange(len(signal)) / len(signal)
        return apply_gain(signal, (fraction >= drawn["opens"]) & (fraction < drawn["closes"]))
