"""Where the operator puts a signal in the passband, and the filter chosen for it."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact, PRNGKeyArray
from pydantic import Field, PositiveFloat

from hfjax.channel.impairment import (
    Impairment,
    ImpairmentParameters,
    Interval,
    Range,
    Stage,
)
from hfjax.channel.receiver import SsbFilter
from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.dsp import filters
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.split_complex import abs_squared

# The occupied band leaves out this fraction of the power at each end.
_TAIL_FRACTION = 0.01
_BLOCK_BINS = 16


def _measure_band(spectrum: Complex[Array, " size"]) -> Float[Array, " 2"]:
    """The edges of an analytic signal's occupied band, in cycles a sample. Both are 0 if silent."""
    block_count = len(spectrum) // 2 // _BLOCK_BINS
    power = abs_squared(spectrum[: block_count * _BLOCK_BINS]).reshape(block_count, -1).sum(1)
    cumulative = jnp.cumsum(power)
    thresholds = cumulative[-1] * np.float32([[_TAIL_FRACTION], [1 - _TAIL_FRACTION]])
    return (cumulative < thresholds).sum(1) * (_BLOCK_BINS / len(spectrum))


def _compute_spectrum(signal: Complex[Array, " n"]) -> Complex[Array, " size"]:
    return jnp.fft.fft(signal, filters.choose_fft_size(len(signal)))


class Retuning(Impairment):
    """A dial set by ear: an offset, and sometimes the other sideband.

    The occupied band stays within `band_hz`, but for `overhang` of its width. What leaves the
    sampled band is removed.
    """

    stage: ClassVar[Stage] = "placement"
    offset_hz: Range = Interval(-500, 500)
    band_hz: tuple[float, float] = (200.0, 3400.0)
    overhang: float = Field(0.1, ge=0, le=0.5)
    mirror_probability: float = Field(0.3, ge=0, le=1)

    def check_sampling(self, sampling: Sampling) -> None:
        if sampling.iq:
            raise UserError("retuning acts on audio only; drop it or set iq = false")

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        is_mirrored = RandomStream(RandomStream(key).next_key()).draw_bernoulli(
            self.mirror_probability
        )
        return super().sample_parameters(key) | {"is_mirrored": is_mirrored}

    def apply(
        self,
        signal: Complex[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Complex[Array, " n"]:
        spectrum = _compute_spectrum(signal)
        size, bins_per_hz = len(spectrum), len(spectrum) / sampling.rate_hz
        low, high = _measure_band(spectrum) * size
        overhang = self.overhang * (high - low)
        min_shift = jnp.minimum(self.band_hz[0] * bins_per_hz - overhang - low, 0)
        max_shift = jnp.maximum(self.band_hz[1] * bins_per_hz + overhang - high, 0)
        shift = jnp.clip(drawn["offset_hz"] * bins_per_hz, min_shift, max_shift).astype(jnp.int32)
        source = jnp.arange(size // 2) - shift
        source = jnp.where(drawn["is_mirrored"], (low + high).astype(jnp.int32) - source, source)
        moved = jnp.take(spectrum, source, mode="wrap")
        moved = jnp.where(drawn["is_mirrored"], moved.conj(), moved)
        return jnp.fft.ifft(moved, size)[: len(signal)]


class Selectivity(SsbFilter):
    """An `ssb_filter` that is chosen for the signal.

    It widens until it cuts at most `max_cut` of the signal's width at each end. With
    `narrow_probability` it instead lies `clearance_hz` outside the signal, as a CW filter or a
    channeliser does; on an empty channel it then has a random position and width.
    """

    max_cut: float = Field(0.2, ge=0, le=0.5)
    narrow_probability: float = Field(0.35, ge=0, le=1)
    clearance_hz: tuple[PositiveFloat, PositiveFloat] = (20.0, 900.0)

    def measure_parameters(self, transmitted: Complex[Array, " n"]) -> ImpairmentParameters:
        return {"occupied_band": _measure_band(_compute_spectrum(transmitted))}

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        rng = RandomStream(key)
        low_hz, high_hz = drawn["occupied_band"] * sampling.rate_hz
        width_hz = rng.draw_log_uniform(10, 2500)
        start_hz = 300 + rng.draw_uniform() * (2900 - width_hz)
        is_empty = high_hz == 0
        low_hz = jnp.where(is_empty, start_hz, low_hz)
        high_hz = jnp.where(is_empty, start_hz + width_hz, high_hz)

        is_narrow = rng.draw_bernoulli(self.narrow_probability)
        clearance_hz = rng.draw_log_uniform(*self.clearance_hz)
        below_hz, above_hz = (clearance_hz * rng.draw_log_uniform(0.6, 1.6) for _ in range(2))
        transition_hz = drawn["transition_hz"]
        narrow_transition_hz = jnp.minimum(transition_hz, jnp.maximum(clearance_hz, 30))
        cut_hz = self.max_cut * (high_hz - low_hz) - transition_hz / 2
        narrow = low_hz - below_hz, high_hz + above_hz, narrow_transition_hz
        wide = (
            jnp.minimum(drawn["low_hz"], low_hz + cut_hz),
            jnp.maximum(drawn["high_hz"], high_hz - cut_hz),
            transition_hz,
        )
        chosen = jnp.where(is_narrow, jnp.stack(narrow), jnp.stack(wide))
        edges = dict(zip(("low_hz", "high_hz", "transition_hz"), chosen, strict=True))
        return super().apply(signal, drawn | edges, key, sampling)
