"""Other signals in the receiver. Levels are relative to the labelled signal's power."""

import functools
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, PRNGKeyArray
from pydantic import Field, PositiveFloat

from hfjax.backend.dispatch import get_policy
from hfjax.channel.impairment import (
    Impairment,
    ImpairmentParameters,
    Interval,
    Range,
    Stage,
    limit_range,
)
from hfjax.core.types import Sampling
from hfjax.dsp.filters import filter_by_spectrum, get_spectrum_frequencies, smooth_step
from hfjax.dsp.oscillator import accumulate_phase, make_phasor
from hfjax.dsp.random import derive_keys, draw_index, draw_word, words_at
from hfjax.dsp.split_complex import abs_squared, add_signals, multiply_signals
from hfjax.dsp.window import Window
from hfjax.waveforms import MODES, PAPER_MODES, ModeName
from hfjax.waveforms.mode_group import ModeGroup, choose_start, group_modes

Level = Annotated[Range, limit_range(-100, 100)]
_TRANSITION_HZ = 200.0


def add_tones(
    signal: Complex[Array, " n"],
    frequencies_hz: Float[Array, " tones"],
    amplitudes: Float[Array, " tones"],
    key: PRNGKeyArray,
    rate_hz: float,
) -> Complex[Array, " n"]:
    """Add tones of random phase to the analytic `signal`, which is sampled at `rate_hz`."""
    start_phases, _ = words_at(key, np.arange(len(amplitudes)))
    sample_index = jnp.arange(len(signal))
    tones = (
        make_phasor(phase + accumulate_phase(frequency_hz / rate_hz, sample_index), amplitude)
        for phase, frequency_hz, amplitude in zip(
            start_phases, frequencies_hz, amplitudes, strict=True
        )
    )
    return add_signals(signal, *tones)


class Carriers(Impairment):
    """Steady carriers, each with its own frequency and level."""

    stage: ClassVar[Stage] = "interference"
    count: int = Field(1, ge=1, le=16)
    frequency_hz: Range = Interval(300, 3000)
    level_db: Level = Interval(-20, 0)

    def check_sampling(self, sampling: Sampling) -> None:
        sampling.check_band("carriers.frequency_hz", self.frequency_hz)

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        return self.sample_parameter_batch(key, self.count)

    def apply(
        self,
        signal: Complex[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Complex[Array, " n"]:
        amplitudes = 10 ** (drawn["level_db"] / 20)
        return add_tones(signal, drawn["frequency_hz"], amplitudes, key, sampling.rate_hz)


class Hum(Impairment):
    """The mains and its harmonics, whose amplitudes fall as 1 / k^decay."""

    stage: ClassVar[Stage] = "interference"
    mains_hz: tuple[PositiveFloat, ...] = Field((50.0, 60.0), min_length=1)
    harmonics: int = Field(8, ge=1, le=64)
    decay: Annotated[Range, limit_range(0, 4)] = Interval(0.5, 1.5)
    level_db: Level = Interval(-30, -10)

    def check_sampling(self, sampling: Sampling) -> None:
        sampling.check_band("hum", (min(self.mains_hz), max(self.mains_hz) * self.harmonics))

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        mains_hz = jnp.array(self.mains_hz)[draw_index(key, len(self.mains_hz))]
        return super().sample_parameters(key) | {"mains_hz": mains_hz}

    def apply(
        self,
        signal: Complex[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Complex[Array, " n"]:
        harmonic = jnp.arange(1.0, self.harmonics + 1)
        shape = harmonic ** -drawn["decay"]
        amplitudes = 10 ** (drawn["level_db"] / 20) * shape / jnp.linalg.norm(shape)
        return add_tones(signal, harmonic * drawn["mains_hz"], amplitudes, key, sampling.rate_hz)


class AdjacentChannelInterference(Impairment):
    """Another station, tuned `offset_hz` away. What falls outside the sampled band is removed."""

    stage: ClassVar[Stage] = "interference"
    modes: tuple[ModeName, ...] = Field(PAPER_MODES, min_length=1)
    offset_hz: Range = Interval(-3000, 3000)
    level_db: Level = Interval(-20, 0)

    def check_sampling(self, sampling: Sampling) -> None:
        for mode in self.modes:
            sampling.check_band(f"the neighbour {mode}", MODES[mode].band_hz)

    def margin(self, sampling: Sampling, count: int) -> int:
        return round(2 * sampling.rate_hz / _TRANSITION_HZ)

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        return super().sample_parameters(key) | {"mode": draw_index(key, len(self.modes))}

    def apply(
        self,
        signal: Complex[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Complex[Array, " n"]:
        rate_hz = sampling.rate_hz
        count = len(signal)
        payload_key, start_key, phase_key = derive_keys(key, np.arange(3))

        def synthesise_bursts(mode: str, _: Array, payload_key: Array, start_key: Array) -> Array:
            return MODES[mode].concatenate_bursts(payload_key, count, rate_hz)

        def synthesise_window(
            group: ModeGroup, mode_index: Array, payload_key: Array, start_key: Array
        ) -> Array:
            transmission = group.draw_transmission(mode_index, payload_key, rate_hz)
            start = choose_start(draw_word(start_key), transmission.sample_count, count)
            window = Window(start, count, rate_hz)
            return group.modulate(transmission, payload_key, window)

        short = [mode for mode in self.modes if count > MODES[mode].count_samples(rate_hz)]
        groups = group_modes(mode for mode in self.modes if mode not in short)
        branches = [functools.partial(synthesise_bursts, mode) for mode in short]
        branches += [functools.partial(synthesise_window, group) for group in groups]
        members = [(mode,) for mode in short] + [group.mode_names for group in groups]
        positions = {
            mode: (branch_index, mode_index)
            for branch_index, modes in enumerate(members)
            for mode_index, mode in enumerate(modes)
        }

        def synthesise_interferer(choice: Array, *keys: Array) -> Array:
            branch_index, mode_index = jnp.array([positions[mode] for mode in self.modes])[choice]
            return lax.switch(branch_index, branches, mode_index, *keys)

        # Under vmap a switch runs every branch. A GPU can afford that; a CPU loops over windows.
        # JAX cannot batch that loop's constants, as it must inside the `cond` of a probability.
        if get_policy().is_sequential and self.probability == 1:
            synthesise_interferer = jax.custom_batching.sequential_vmap(synthesise_interferer)
        interferer = synthesise_interferer(drawn["mode"], payload_key, start_key)

        # Filter before shifting, since afterwards the part outside the band has already aliased.
        low_hz, high_hz = sampling.band_hz
        audio_hz = (get_spectrum_frequencies(interferer, rate_hz) - low_hz) % rate_hz + low_hz
        shifted_hz = audio_hz + drawn["offset_hz"]
        edge_distance_hz = jnp.minimum(shifted_hz - low_hz, high_hz - shifted_hz)
        response = smooth_step(edge_distance_hz / _TRANSITION_HZ - 0.5)
        phase = words_at(phase_key, 0)[0]
        phase += accumulate_phase(drawn["offset_hz"] / rate_hz, jnp.arange(count))
        mixer = make_phasor(phase, 10 ** (drawn["level_db"] / 20))
        filtered = filter_by_spectrum(interferer, response)
        return add_signals(signal, multiply_signals(filtered, mixer))


class RelativeLevelInterference(AdjacentChannelInterference):
    """An interferer whose level is relative to the power in the window's middle eighth. An empty
    channel stays empty, so that it can be labelled as noise."""

    def apply(
        self,
        signal: Complex[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Complex[Array, " n"]:
        middle = signal[7 * len(signal) // 16 : 9 * len(signal) // 16 + 1]
        level_db = drawn["level_db"] + 10 * jnp.log10(abs_squared(middle).mean() + 1e-30)
        return super().apply(signal, drawn | {"level_db": level_db}, key, sampling)
