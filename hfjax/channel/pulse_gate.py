"""A receiver that keeps one pulse, as an intercept receiver's edge detector does."""

from typing import Annotated, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Complex, Inexact, PRNGKeyArray

from hfjax.channel.impairment import (
    Impairment,
    ImpairmentParameters,
    Interval,
    Range,
    Stage,
    limit_range,
)
from hfjax.core.types import Sampling
from hfjax.dsp.split_complex import abs_squared, map_real_imag


class PulseGate(Impairment):
    """Keeps the transmission and a fraction of its length `before` and `after` it, at an unknown
    gain. The rest of the window is zeros, noise included."""

    stage: ClassVar[Stage] = "receiver"
    before: Annotated[Range, limit_range(0, 100)] = Interval(0, 0.1)
    after: Annotated[Range, limit_range(0, 100)] = Interval(0, 0.1)
    gain_db: Annotated[Range, limit_range(-100, 100)] = Interval(-20, 20)

    def measure_parameters(self, transmitted: Complex[Array, " n"]) -> ImpairmentParameters:
        """An empty channel has no edges, and is not gated."""
        is_on = abs_squared(transmitted) > 0
        return {"first": jnp.argmax(is_on), "stop": len(transmitted) - jnp.argmax(is_on[::-1])}

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        fraction = (jnp.arange(len(signal)) + 0.5 - drawn["first"]) / (
            drawn["stop"] - drawn["first"]
        )
        is_open = (fraction > -drawn["before"]) & (fraction < 1 + drawn["after"])
        gain = jnp.where(is_open, 10 ** (drawn["gain_db"] / 20), 0)
        return map_real_imag(lambda part: gain * part, signal)
