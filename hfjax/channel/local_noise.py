"""How real band noise differs from white. Levels are relative to the noise, not the signal."""

from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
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
from hfjax.channel.interference import Level, add_tones
from hfjax.channel.recorder import Ripple
from hfjax.core.types import Sampling
from hfjax.dsp import filters
from hfjax.dsp.dynamic_modulators import apply_gain
from hfjax.dsp.oscillator import accumulate_phase, make_phasor, to_phase
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import add_signals
from hfjax.dsp.window import convert_analytic

_BLOCK_S = 0.0005
_HARMONIC_COUNT = 80


class NoiseBand(Impairment):
    """A band of stronger noise, as from a narrow filter or a noisy appliance. The noise keeps
    its mean power."""

    stage: ClassVar[Stage] = "noise"
    centre_hz: Range = Interval(300, 2700)
    width_hz: Annotated[Range, limit_range(50, 1e6)] = Interval(200, 2500)
    level_db: Level = Interval(3, 30)
    skirt_hz: Annotated[Range, limit_range(50, 1e6)] = Interval(60, 600)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        audio_hz = filters.get_spectrum_frequencies(signal, sampling.rate_hz) - sampling.offset_hz
        edge_distance_hz = drawn["width_hz"] / 2 - abs(audio_hz - drawn["centre_hz"])
        response = 10 ** (
            drawn["level_db"] / 20 * filters.smooth_step(edge_distance_hz / drawn["skirt_hz"])
        )
        return filters.filter_by_spectrum(signal, response / jnp.sqrt(jnp.mean(response**2)))


class ImpulsiveNoise(Impairment):
    """Impulses on top of the noise, each with a decay time from 0.5 ms to `longest_s`."""

    stage: ClassVar[Stage] = "noise"
    count: int = Field(4, ge=1, le=64)
    level_db: Level = Interval(-10, 25)
    longest_s: float = Field(0.15, ge=0.001, le=10)

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        return self.sample_parameter_batch(key, self.count)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        block_length = max(1, round(_BLOCK_S * sampling.rate_hz))
        block_index = np.arange(len(signal) // block_length + 2, dtype=np.float32)
        time_s = block_index * block_length / sampling.rate_hz
        variates = RandomStream(key).draw_uniform_array(2 * self.count).reshape(2, -1, 1)
        onset_s = variates[0] * time_s[-1]
        decay_s = _BLOCK_S * (self.longest_s / _BLOCK_S) ** variates[1]
        age = (time_s - onset_s) / decay_s
        peak_power = 10 ** (drawn["level_db"][:, None] / 10)
        impulse_power = jnp.where(age >= 0, peak_power * jnp.exp(-abs(age)), 0)
        block_gain = jnp.sqrt(1 + impulse_power.sum(0))
        return apply_gain(signal, filters.upsample_linear(block_gain, block_length, len(signal)))


class PowerLineNoise(Impairment):
    """Power-line noise, amplitude-modulated at twice the mains frequency."""

    stage: ClassVar[Stage] = "noise"
    depth_db: Annotated[Range, limit_range(0, 40)] = Interval(2, 15)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        rng = RandomStream(key)
        phase = accumulate_phase(
            rng.draw_choice([100, 120]) / sampling.rate_hz, jnp.arange(len(signal))
        )
        envelope = (0.5 + 0.5 * make_phasor(phase + to_phase(rng.draw_uniform())).real) ** 4
        gain = 1 + (10 ** (drawn["depth_db"] / 20) - 1) * envelope
        return apply_gain(signal, gain / jnp.sqrt(jnp.mean(gain**2)))


class NoiseFloorRipple(Ripple):
    """An uneven noise floor, as from many faint sources. Peaks are as narrow as a weak signal."""

    stage: ClassVar[Stage] = "noise"
    depth_db: Annotated[Range, limit_range(0, 30)] = Interval(1, 6)
    spacing_hz: Annotated[Range, limit_range(5, 1e6)] = Interval(10, 80)

    def margin(self, sampling: Sampling, count: int) -> int:
        return 0  # Circular convolution leaves no transient in noise.


class MainsLines(Impairment):
    """Mains harmonics above the noise floor, each at its own level up to `level_db`.

    They roll off above `reach_hz`. All the lines of a radiated source are offset by `shift_hz`.
    """

    stage: ClassVar[Stage] = "noise"
    sources: int = Field(1, ge=1, le=8)
    level_db: Level = Interval(8, 30)
    reach_hz: Annotated[Range, limit_range(50, 1e6)] = Interval(300, 3500)
    shift_hz: Range = Interval(0, 0)

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        return self.sample_parameter_batch(key, self.sources)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        rng = RandomStream(key)
        sources = {name: values[:, None] for name, values in drawn.items()}
        bins_hz = filters.get_spectrum_frequencies(signal, sampling.rate_hz)
        audio_hz = abs(bins_hz - sampling.offset_hz)
        spacing_hz = rng.draw_choice([50.0, 60.0, 100.0, 120.0])
        unshifted_hz = audio_hz - sources["shift_hz"]
        harmonic = jnp.round(unshifted_hz / spacing_hz)
        heights = rng.draw_uniform_array(_HARMONIC_COUNT)
        height = jnp.take(heights, harmonic.astype(jnp.int32), mode="wrap")
        height *= 10 ** (sources["level_db"] / 20) / (1 + (audio_hz / sources["reach_hz"]) ** 4)
        is_line = abs(unshifted_hz - harmonic * spacing_hz) < sampling.rate_hz / len(signal)
        response = 1 + (height * is_line).sum(0)
        return filters.filter_by_spectrum(signal, response / jnp.sqrt(jnp.mean(response**2)))


class SpuriousTones(Impairment):
    """Weak steady tones."""

    stage: ClassVar[Stage] = "noise"
    count: int = Field(3, ge=1, le=16)
    frequency_hz: Range = Interval(100, 3200)
    level_db: Level = Interval(-35, -6)

    def check_sampling(self, sampling: Sampling) -> None:
        sampling.check_band("birdies.frequency_hz", self.frequency_hz)

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        return self.sample_parameter_batch(key, self.count)

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        amplitudes: Float[Array, " count"] = 10 ** (drawn["level_db"] / 20)
        silence = jnp.zeros(len(signal), jnp.complex64)
        tones = add_tones(silence, drawn["frequency_hz"], amplitudes, key, sampling.rate_hz)
        return add_signals(signal, convert_analytic(tones, sampling))
