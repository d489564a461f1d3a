"""A channel: any set of impairments, applied in their physical order."""

import zlib
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Inexact, PRNGKeyArray
from pydantic import BeforeValidator, SerializeAsAny

from hfjax.backend.dispatch import block_fusion
from hfjax.channel import (
    fading,
    interference,
    local_noise,
    noise,
    passband,
    pulse_gate,
    receiver,
    recorder,
)
from hfjax.channel.impairment import Impairment, ImpairmentParameters, Stage
from hfjax.core.base_config import parse_config
from hfjax.core.registry import Registry
from hfjax.core.types import Sampling
from hfjax.dsp.random import derive_keys, draw_uniform
from hfjax.dsp.split_complex import map_real_imag
from hfjax.dsp.window import convert_analytic

# Within a stage, impairments act in this order.
IMPAIRMENTS = Registry[type[Impairment]](
    "impairment",
    {
        "retuning": passband.Retuning,
        "transmit_filter": receiver.TransmitFilter,
        "fading": fading.Fading,
        "clock": receiver.SampleRateOffset,
        "tuning": receiver.FrequencyOffset,
        "bystander": interference.RelativeLevelInterference,
        "neighbour": interference.AdjacentChannelInterference,
        "carriers": interference.Carriers,
        "hum": interference.Hum,
        "noise_band": local_noise.NoiseBand,
        "lumps": local_noise.NoiseFloorRipple,
        "mains_lines": local_noise.MainsLines,
        "atmospheric": noise.Atmospheric,
        "crashes": local_noise.ImpulsiveNoise,
        "buzz": local_noise.PowerLineNoise,
        "birdies": local_noise.SpuriousTones,
        "ripple": recorder.Ripple,
        "ssb_filter": receiver.SsbFilter,
        "selectivity": passband.Selectivity,
        "gain_drift": receiver.GainDrift,
        "agc": receiver.Agc,
        "reverberation": recorder.Reverberation,
        "distortion": recorder.Distortion,
        "clipping": receiver.Clipping,
        "sound_card": recorder.SoundCard,
        "quantisation": receiver.Quantisation,
        "lossy_coding": recorder.LossyCoding,
        "muting": recorder.Muting,
        "capture": pulse_gate.PulseGate,
    },
)


def register_impairment(name: str, impairment: type[Impairment]) -> None:
    """Make the class `impairment` available to configs, as `data.channel.<name>`.

    Raises:
        UserError: If `name` is already registered.
    """
    IMPAIRMENTS.register(name, impairment)


def expand_channel_name(raw_value: Any) -> Any:
    """Replace the name of a fading condition by its table of impairments. Other values pass.

    Raises:
        UserError: If `raw_value` is a string that names no condition.
    """
    if not isinstance(raw_value, str):
        return raw_value
    name = fading.CONDITIONS.validate_name(raw_value)
    return {} if name == "awgn" else {"fading": {"conditions": [name]}}


def _parse_impairments(raw_value: Any) -> Any:
    table = expand_channel_name(raw_value)
    if not isinstance(table, dict):
        return table
    return {
        name: parse_config(IMPAIRMENTS[name], settings, within=name)
        for name, settings in table.items()
        if settings is not None
    }


Impairments = Annotated[dict[str, SerializeAsAny[Impairment]], BeforeValidator(_parse_impairments)]


class _Draws(NamedTuple):
    """One impairment's keys, and the uniform variate that decides whether it is applied."""

    parameter_key: Array
    apply_key: Array
    variate: Array


@dataclass(frozen=True)
class Channel:
    """Maps a unit-power analytic signal to the receiver's output."""

    impairments: dict[str, Impairment]
    sampling: Sampling
    snr_bandwidth_hz: float

    def margin(self, count: int) -> int:
        """Return the extra input samples at each end that `count` valid output samples need."""
        return sum(
            impairment.margin(self.sampling, count) for impairment in self.impairments.values()
        )

    def __call__(
        self,
        key: PRNGKeyArray,
        analytic: Complex[Array, " padded"],
        snr_db: Float[Array, ""] | None,
        count: int,
    ) -> tuple[Inexact[Array, " {count}"], ImpairmentParameters]:
        """Return the received samples, and every drawn parameter as `impairment.field`.

        Args:
            key: Draws the noise and the impairments.
            analytic: The transmitted signal, with `margin(count)` extra samples at each end.
            snr_db: The SNR in `snr_bandwidth_hz`, or None for no noise.
            count: The number of output samples.
        """
        drawn: ImpairmentParameters = {}
        draws = self._draw_for_impairments(key)

        def apply_stage(stage: Stage, signal: Array) -> Array:
            for name in IMPAIRMENTS:
                if name in self.impairments and self.impairments[name].stage == stage:
                    signal = map_real_imag(block_fusion, signal)
                    signal, parameters = self._apply_impairment(name, draws[name], signal, analytic)
                    drawn.update({f"{name}.{field}": value for field, value in parameters.items()})
            return signal

        def trim_margins(signal: Array) -> Array:
            margin = (len(signal) - count) // 2
            return map_real_imag(lambda part: part[margin : margin + count], signal)

        # Later stages measure the signal where it has been placed.
        analytic = apply_stage("placement", analytic)
        received = apply_stage("interference", apply_stage("path", analytic))
        samples = convert_analytic(received, self.sampling)
        stages = {impairment.stage for impairment in self.impairments.values()}
        if "receiver" not in stages:
            samples = trim_margins(samples)
        if snr_db is not None:
            amplitude = noise.compute_noise_amplitude(snr_db, self.snr_bandwidth_hz, self.sampling)
            is_last = not stages & {"noise", "receiver"}
            white_noise = noise.draw_white_noise(
                key, len(samples), self.sampling, is_fusible=is_last
            )
            samples = map_real_imag(
                lambda signal_part, noise_part: signal_part + amplitude * noise_part,
                samples,
                apply_stage("noise", white_noise),
            )
        return trim_margins(apply_stage("receiver", samples)), drawn

    def _draw_for_impairments(self, key: PRNGKeyArray) -> dict[str, _Draws]:
        """Draw for all impairments at once, since each copy of Threefry adds compile time."""
        # The name salts the keys, so adding an impairment does not change the others' draws.
        salts = np.uint32([zlib.crc32(name.encode()) for name in self.impairments])
        keys = derive_keys(key, np.arange(3), salts[:, None])
        variates = jax.vmap(lambda key: draw_uniform(key, 1)[0])(keys[:, 2])
        return {
            name: _Draws(keys[index, 0], keys[index, 1], variates[index])
            for index, name in enumerate(self.impairments)
        }

    def _apply_impairment(
        self, name: str, draws: _Draws, signal: Array, transmitted: Array
    ) -> tuple[Array, ImpairmentParameters]:
        impairment = self.impairments[name]
        drawn = impairment.sample_parameters(draws.parameter_key)
        drawn = jax.tree.map(block_fusion, drawn | impairment.measure_parameters(transmitted))

        def apply(signal: Array) -> Array:
            return impairment.apply(signal, drawn, draws.apply_key, self.sampling)

        if impairment.probability == 1:
            return apply(signal), drawn
        is_applied = draws.variate < impairment.probability
        output = lax.cond(is_applied, apply, lambda signal: signal, signal)
        return output, drawn | {"applied": is_applied}
