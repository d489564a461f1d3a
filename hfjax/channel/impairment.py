"""The interface of a channel impairment."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Complex, Inexact, PRNGKeyArray
from pydantic import AfterValidator, BeforeValidator, Field

from hfjax.backend.dispatch import block_fusion
from hfjax.core.arithmetic import ceil_div
from hfjax.core.base_config import BaseConfig
from hfjax.core.types import Sampling
from hfjax.dsp.random import derive_keys, draw_uniform

Stage = Literal["placement", "path", "interference", "noise", "receiver"]
"""`placement`, `path` and `interference` act on the analytic audio signal, `noise` on the
unit-power noise alone, and `receiver` on their sum as audio or IQ."""

ImpairmentParameters = dict[str, Array]
_VECTOR_LENGTH = 8


class Interval(NamedTuple):
    low: float
    high: float


def limit_range(minimum: float, maximum: float) -> AfterValidator:
    """Return a validator that keeps a `Range` field within `minimum` to `maximum`."""

    def check_interval(interval: Interval) -> Interval:
        if not minimum <= interval.low <= interval.high <= maximum:
            raise ValueError(
                f"needs a number or [low, high] within {minimum:g} to {maximum:g}, "
                f"got {list(interval)}"
            )
        return interval

    return AfterValidator(check_interval)


Range = Annotated[
    Interval,
    BeforeValidator(lambda value: (value, value) if np.isscalar(value) else value),
    limit_range(-np.inf, np.inf),
]
"""A number, or [low, high] from which each window draws its own value."""


class Impairment(BaseConfig):
    """One effect of the channel. Its fields are its config keys."""

    stage: ClassVar[Stage]
    probability: float = Field(1.0, ge=0, le=1, description="The fraction of windows affected")

    def margin(self, sampling: Sampling, count: int) -> int:
        """Return the length of the transient at each end of `apply`'s output, in samples.

        The channel synthesises that many beyond the window's `count`, and then removes them.
        """
        return 0

    def check_sampling(self, sampling: Sampling) -> None:
        """Raise `UserError` if this impairment is invalid for `sampling`."""

    def sample_parameters(self, key: PRNGKeyArray) -> ImpairmentParameters:
        """Draw one window's parameters: by default, a uniform value for each `Range` field."""
        ranges: dict[str, Any] = {name: v for name, v in self if isinstance(v, Interval)}
        # Arrays of one length make every impairment's kernels identical, so XLA compiles them once.
        length = _VECTOR_LENGTH * ceil_div(len(ranges), _VECTOR_LENGTH)
        low, span = np.zeros((2, length), np.float32)
        for index, interval in enumerate(ranges.values()):
            low[index], span[index] = interval.low, interval.high - interval.low
        values = block_fusion(draw_uniform(key, length) * span + low)
        return {name: values[index] for index, name in enumerate(ranges)}

    def sample_parameter_batch(self, key: PRNGKeyArray, count: int) -> ImpairmentParameters:
        """Draw `count` values of each `Range` field, for an impairment with several components."""
        return jax.vmap(lambda key: Impairment.sample_parameters(self, key))(
            derive_keys(key, np.arange(count))
        )

    def measure_parameters(self, transmitted: Complex[Array, " n"]) -> ImpairmentParameters:
        """Return parameters of the `transmitted` signal, which are added to the drawn ones."""
        return {}

    def apply(
        self,
        signal: Inexact[Array, " n"],
        drawn: ImpairmentParameters,
        key: PRNGKeyArray,
        sampling: Sampling,
    ) -> Inexact[Array, " n"]:
        """Return the impaired `signal`, of the same length and dtype.

        Args:
            signal: The input of this impairment's `stage`, margins included.
            drawn: This window's parameters, by field name.
            key: A key that is independent of `drawn`.
            sampling: The format of the channel's output.
        """
        raise NotImplementedError
