"""The Watterson model of ionospheric fading (MIL-STD-188-110 Appendix E)."""

import functools
import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray
from pydantic import Field, model_validator

from hfjax.channel.impairment import Impairment, ImpairmentParameters, Stage
from hfjax.core.arithmetic import ceil_div
from hfjax.core.base_config import BaseConfig
from hfjax.core.errors import UserError
from hfjax.core.registry import Registry
from hfjax.core.types import Sampling
from hfjax.dsp.filters import delay_signal, upsample_linear
from hfjax.dsp.oscillator import accumulate_phase, make_phasor
from hfjax.dsp.random import derive_keys, draw_complex_gaussian, draw_index
from hfjax.dsp.split_complex import add_signals, map_real_imag, multiply_signals

# Appendix E asks for gains at 32 times the spread, or faster, with interpolation between.
_GAINS_PER_SPREAD = 32
# The white noise that is filtered needs a lower rate: at 4, its images are below -100 dB.
_NOISE_PER_SPREAD = 4
_FILTER_TAPS = 8


class FadingPath(BaseConfig):
    """One path. `spread_hz` is two sigma of its Doppler power spectrum; 0 does not fade."""

    delay_s: float = Field(0.0, ge=0, le=0.1)
    spread_hz: float = Field(0.0, ge=0, le=200)
    shift_hz: float = Field(0.0, ge=-500, le=500)
    gain_db: float = Field(0.0, ge=-100, le=100)


def _make_path_pair(delay_ms: float, spread_hz: float) -> tuple[FadingPath, ...]:
    return FadingPath(spread_hz=spread_hz), FadingPath(delay_s=delay_ms / 1000, spread_hz=spread_hz)


CONDITIONS = Registry[tuple[FadingPath, ...]](
    "channel",
    {
        "awgn": (FadingPath(),),
        "ccir-good": _make_path_pair(0.5, 0.1),
        "ccir-moderate": _make_path_pair(1, 0.5),
        "ccir-poor": _make_path_pair(2, 1),
        "ccir-flutter": _make_path_pair(0.5, 10),
        "itu-low-quiet": _make_path_pair(0.5, 0.5),
        "itu-low-moderate": _make_path_pair(2, 1.5),
        "itu-low-disturbed": _make_path_pair(6, 10),
        "itu-mid-quiet": _make_path_pair(0.5, 0.1),
        "itu-mid-moderate": _make_path_pair(1, 0.5),
        "itu-mid-disturbed": _make_path_pair(2, 1),
        "itu-mid-disturbed-nvis": _make_path_pair(7, 1),
        "itu-high-quiet": _make_path_pair(1, 0.5),
        "itu-high-moderate": _make_path_pair(3, 10),
        "itu-high-disturbed": _make_path_pair(7, 30),
    },
)


def draw_rayleigh_gain(
    key: PRNGKeyArray, spread_hz: Float[Array, ""], max_spread_hz: float, count: int, rate_hz: float
) -> Complex[Array, " {count}"]:
    """Draw white noise through the filter exp(-(pi d t)^2), with unit power over the ensemble.

    The filter is evaluated only where a gain is needed, so a short window draws a dozen numbers
    and the cost of a long one is linear.

    Args:
        key: Draws the noise.
        spread_hz: The Doppler spread d, two sigma. 0 gives a constant gain of 1.
        max_spread_hz: A static upper bound on `spread_hz`, which fixes the array shapes.
        count: The number of samples.
        rate_hz: The sample rate.
    """
    hop = max(1, min(count, int(rate_hz / (_GAINS_PER_SPREAD * max_spread_hz))))
    point_count = ceil_div(count, hop) + 1
    noise_per_point_hz = hop / rate_hz * _NOISE_PER_SPREAD
    noise_count = int(point_count * noise_per_point_hz * max_spread_hz) + _FILTER_TAPS + 1
    # A multiple of the vector length is quicker to draw than a few scalars.
    noise = draw_complex_gaussian(key, ceil_div(noise_count, 16) * 16)

    position = jnp.arange(point_count) * (noise_per_point_hz * spread_hz)
    integer_part = jnp.floor(position)
    offsets = np.arange(_FILTER_TAPS)[:, None]
    distance = position - integer_part + (_FILTER_TAPS // 2 - 1 - offsets)
    weight = jnp.exp(-((np.pi * distance / _NOISE_PER_SPREAD) ** 2))
    weight *= (2 * np.pi / _NOISE_PER_SPREAD**2) ** 0.25
    indices = integer_part.astype(jnp.int32) + offsets
    gain = map_real_imag(
        lambda part: functools.reduce(jnp.add, jnp.take(part, indices, mode="clip") * weight), noise
    )
    return upsample_linear(jnp.where(spread_hz > 0, gain, 1), hop, count)


class Fading(Impairment):
    """Each window draws one of the named `conditions`, or the custom `paths`."""

    stage: ClassVar[Stage] = "path"
    conditions: tuple[str, ...] = ()
    paths: tuple[FadingPath, ...] = Field((), max_length=32)

    @model_validator(mode="after")
    def _check_paths(self) -> "Fading":
        if bool(self.conditions) == bool(self.paths):
            raise UserError("give either conditions or paths")
        self._build_path_table()
        return self

    def _build_path_table(self) -> dict[str, Float[np.ndarray, "conditions paths"]]:
        path_sets = [CONDITIONS[name] for name in self.conditions] or [self.paths]
        table = np.zeros((len(path_sets), max(map(len, path_sets)), 4), np.float32)
        for row, paths in zip(table, path_sets, strict=True):
            total_power = sum(10 ** (path.gain_db / 10) for path in paths)
            for cell, path in zip(row, paths, strict=False):
                amplitude = math.sqrt(10 ** (path.gain_db / 10) / total_power)
                cell[:] = path.delay_s, path.spread_hz, path.shift_hz, amplitude
        names = "delay_s", "spread_hz", "shift_hz", "amplitude"
        return dict(zip(names, np.moveaxis(table, -1, 0), strict=True))

    def margin(self, sampling: Sampling, count: int) -> int:
        return math.ceil(self._build_path_table()["delay_s"].max() * sampling.rate_hz - 1e-3)

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        condition = draw_index(key, max(len(self.conditions), 1))
        rows = {
            name: jnp.asarray(column)[condition]
            for name, column in self._build_path_table().items()
        }
        return {"condition": condition, **rows}

    def apply(
        self,
        signal: Complex[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Complex[Array, " n"]:
        table = self._build_path_table()
        rate_hz = sampling.rate_hz
        count = len(signal)
        max_lag = self.margin(sampling, count)
        path_keys = derive_keys(key, np.arange(table["delay_s"].shape[1]))

        def apply_path(index: int, key: PRNGKeyArray) -> Complex[Array, " n"]:
            output = signal
            if table["delay_s"][:, index].any():
                lag = jnp.round(drawn["delay_s"][index] * rate_hz).astype(jnp.int32)
                output = delay_signal(output, lag, max_lag)
            if table["shift_hz"][:, index].any():
                phase = accumulate_phase(drawn["shift_hz"][index] / rate_hz, jnp.arange(count))
                output = multiply_signals(output, make_phasor(phase))
            if max_spread_hz := float(table["spread_hz"][:, index].max()):
                spread_hz = drawn["spread_hz"][index]
                gain = draw_rayleigh_gain(key, spread_hz, max_spread_hz, count, rate_hz)
                output = multiply_signals(output, gain)
            return map_real_imag(lambda part: drawn["amplitude"][index] * part, output)

        return add_signals(*map(apply_path, range(len(path_keys)), path_keys))
