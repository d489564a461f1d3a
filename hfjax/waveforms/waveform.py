"""The interface of a mode's transmitter."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray

from hfjax.core.arithmetic import ceil_div
from hfjax.core.types import SignalParameters
from hfjax.dsp.dynamic_modulators import apply_gain
from hfjax.dsp.random import derive_keys
from hfjax.dsp.split_complex import map_real_imag
from hfjax.dsp.window import Window
from hfjax.waveforms.families.base import Family, Variant

DEFAULT_CENTRE_HZ = 1500.0
# Random windows of an unbounded mode start within this many samples.
_UNBOUNDED_SAMPLE_COUNT = 1 << 24
# Long enough for the pulses of one burst to decay under the next.
_BURST_TAIL_S = 0.02

SignalFunction = Callable[[PRNGKeyArray, Window], Complex[Array, " n"]]


@runtime_checkable
class WaveformParameters(Protocol):
    """A named tuple with `transmission`, and any other fields that its modulator needs."""

    @property
    def transmission(self) -> SignalParameters: ...


class BasicParameters(NamedTuple):
    """The parameters of a modulator that needs no other fields."""

    transmission: SignalParameters


@dataclass(frozen=True, eq=False)
class ParametricSignal:
    """A signal function in two steps, so that the parameters that it draws can be read.

    Both steps receive the same key, so each must derive its own keys from it.
    """

    sample_parameters: Callable[[PRNGKeyArray], WaveformParameters]
    modulate: Callable[[Any, PRNGKeyArray, Window], Complex[Array, " n"]]

    def __call__(self, key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
        return self.modulate(self.sample_parameters(key), key, window)


@dataclass(frozen=True, eq=False)
class Waveform:
    """A mode's transmitter.

    Attributes:
        protocol: The name that the mode shares with the other modes of its protocol.
        band_hz: The lowest and highest audio frequencies of any transmission.
        signal: `signal(key, window)` is the analytic audio signal of the transmission that `key`
            draws. It has unit power while on, and the transmission does not depend on `window`.
            A `ParametricSignal` also reports its parameters.
        duration_s: The length of a transmission, or None if it is unbounded.
        is_tunable: Whether the mode may be moved anywhere in the passband, and mirrored.
        max_gap_s: An upper bound on the silent gaps within a transmission. Windows that are no
            longer are checked, and drawn again if they are silent.
        family: The modulation family, if the mode comes from a protocol definition.
        variants: That mode's rows of the family's table. `duration_s` is then their longest.
    """

    protocol: str
    band_hz: tuple[float, float]
    signal: SignalFunction
    duration_s: float | None = None
    _: KW_ONLY
    is_tunable: bool = False
    max_gap_s: float = math.inf
    family: Family | None = None
    variants: tuple[Variant, ...] = ()

    @property
    def centre_hz(self) -> float:
        return sum(self.band_hz) / 2

    def sample_parameters(self, key: PRNGKeyArray) -> WaveformParameters:
        """Draw one transmission's parameters. A plain `signal` reports its band and duration."""
        if isinstance(self.signal, ParametricSignal):
            return self.signal.sample_parameters(key)
        return BasicParameters(describe_band(self.band_hz, self.duration_s))

    def modulate(
        self, parameters: WaveformParameters, key: PRNGKeyArray, window: Window
    ) -> Complex[Array, " n"]:
        """Return `signal(key, window)`, given the `parameters` that were sampled from `key`."""
        if isinstance(self.signal, ParametricSignal):
            return self.signal.modulate(parameters, key, window)
        return self.signal(key, window)

    def count_samples(self, rate_hz: float) -> int:
        """Return a transmission's length at `rate_hz`, or 2^24 if it is unbounded."""
        if self.duration_s is None:
            return _UNBOUNDED_SAMPLE_COUNT
        return int(self.duration_s * rate_hz)

    def concatenate_bursts(
        self, key: PRNGKeyArray, sample_count: int, rate_hz: float, margin: int = 0
    ) -> Complex[Array, " n"]:
        """Fill `sample_count` samples with transmissions, and add `margin` samples at each end."""
        padded_count = sample_count + 2 * margin
        burst_length = sample_count if self.duration_s is None else round(self.duration_s * rate_hz)
        if self.family is not None:
            return self._concatenate_variable_bursts(key, sample_count, rate_hz, margin)
        if sample_count <= burst_length:
            return self.signal(key, Window(-margin, padded_count, rate_hz))
        tail_length = round(_BURST_TAIL_S * rate_hz)
        window = Window(-tail_length, burst_length + 2 * tail_length, rate_hz)
        burst_indices = np.arange(ceil_div(sample_count, burst_length))
        bursts = jax.vmap(lambda key: self.signal(key, window))(derive_keys(key, burst_indices))
        indices = (margin + burst_indices * burst_length)[:, None] + window.indices

        def add_bursts(part: Array) -> Array:
            total = jnp.zeros(padded_count)
            return total.at[indices].add(part, mode="drop", wrap_negative_indices=False)

        return map_real_imag(add_bursts, bursts)

    def _concatenate_variable_bursts(
        self, key: PRNGKeyArray, sample_count: int, rate_hz: float, margin: int
    ) -> Complex[Array, " n"]:
        """Each burst starts where the previous one ends. The first is the one that `key` draws."""
        padded_count = sample_count + 2 * margin
        max_length = min(self.count_samples(rate_hz) + 1, sample_count + margin)

        def add_burst(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            samples, start, burst_key = state
            parameters = self.sample_parameters(burst_key)
            burst = self.modulate(parameters, burst_key, Window(0, max_length, rate_hz))
            length = jnp.clip(parameters.transmission.duration_s * rate_hz, 1, max_length)
            samples = lax.dynamic_update_slice(samples, burst, [margin + start])
            return samples, start + jnp.round(length).astype(jnp.int32), derive_keys(burst_key, 0)

        initial = jnp.zeros(padded_count + max_length, jnp.complex64), jnp.int32(0), key
        samples, *_ = lax.while_loop(lambda state: state[1] < sample_count, add_burst, initial)
        return samples[:padded_count]


def describe_band(
    band_hz: tuple[float, float], duration_s: float | None, **parameters: Float[ArrayLike, ""]
) -> SignalParameters:
    """Return the `SignalParameters` of a signal that fills `band_hz`, with further `parameters`."""
    low_hz, high_hz = band_hz
    return SignalParameters(
        (low_hz + high_hz) / 2, high_hz - low_hz, duration_s or math.inf, **parameters
    )


def make_fixed_waveform(
    protocol: str,
    band_hz: tuple[float, float],
    signal: SignalFunction,
    duration_s: float | None = None,
    **parameters: float,
) -> Waveform:
    """Return a continuous mode whose transmissions differ only in their payload.

    `parameters` are further fields of `SignalParameters`. The other arguments are `Waveform`'s.
    """
    fixed = BasicParameters(describe_band(band_hz, duration_s, **parameters))
    parametric = ParametricSignal(lambda key: fixed, lambda _, key, window: signal(key, window))
    return Waveform(protocol, band_hz, parametric, duration_s, max_gap_s=0.0)


def gate_to_duration(
    signal: Complex[Array, " n"], window: Window, duration_s: Float[ArrayLike, ""]
) -> Complex[Array, " n"]:
    """Zero the samples of `window` that lie outside 0 <= t < `duration_s`."""
    is_on = (window.indices >= 0) & (window.indices < duration_s * window.rate_hz)
    return apply_gain(signal, is_on)
