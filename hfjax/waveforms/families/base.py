"""The interface that every modulation family implements."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import jax
from jaxtyping import Array, Complex, PRNGKeyArray
from pydantic import AfterValidator, BeforeValidator, Field

from hfjax.core.base_config import BaseConfig
from hfjax.core.errors import UserError
from hfjax.dsp.window import Window


def _expand_span(value: Any) -> Any:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    bounds = value if is_pair else (value, value)
    if not all(type(bound) in (int, float) for bound in bounds):
        raise UserError(f"write a number or [low, high], not {value!r:.80}")
    return bounds


def _check_order(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] > span[1]:
        raise UserError(f"write [low, high] in ascending order, not {list(span)}")
    return span


Span = Annotated[tuple[float, float], BeforeValidator(_expand_span), AfterValidator(_check_order)]
"""A number or [low, high] in a definition file; always (low, high) once parsed."""


def limit_span(minimum: float, maximum: float) -> AfterValidator:
    """Return a validator, for `Annotated[Span, ...]`, that bounds both ends inclusively."""

    def check_bounds(span: tuple[float, float]) -> tuple[float, float]:
        for value in span:
            if not minimum <= value <= maximum:
                raise UserError(f"must be from {minimum:g} to {maximum:g}, not {value:g}")
        return span

    return AfterValidator(check_bounds)


class Variant(BaseConfig):
    """One row of a family's table.

    Attributes:
        weight: Relative probability among the variants of one mode.
        centre_hz: The audio frequency of 0 Hz in the family's baseband output.
        tunable: Whether the signal may lie anywhere in a voice channel, on either sideband.
    """

    weight: float = Field(1.0, gt=0)
    centre_hz: float = 1500.0
    tunable: bool = False

    @property
    @abstractmethod
    def max_bandwidth_hz(self) -> float:
        """The width, around `centre_hz`, that the sample rate must hold."""

    @property
    @abstractmethod
    def max_duration_s(self) -> float:
        """An upper bound on the duration of one transmission."""

    @property
    def max_gap_s(self) -> float:
        """An upper bound on the silent gaps within a transmission."""
        return math.inf

    @abstractmethod
    def pack_row(self) -> Any:
        """Return the table row: a pytree of numbers, NumPy arrays and `StaticLimit`s."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class StaticLimit:
    """A row's field that stays a Python number under `jit`: the maximum over the table's rows."""

    value: int | float


@dataclass(frozen=True, eq=False)
class Family:
    """A variant schema and its kernel. Families with the same `modulate` share one table.

    Attributes:
        name: The value of `family` in a definition file.
        variant_type: The schema of a variant.
        sample_parameters: Maps a traced row and a key to a pytree whose field `transmission` is
            a `SignalParameters`.
        modulate: Maps those parameters, an independent key and a window to complex baseband, of
            unit power while on. Every window is a slice of the same transmission.
    """

    name: str
    variant_type: type[Variant]
    sample_parameters: Callable[[Any, PRNGKeyArray], Any]
    modulate: Callable[[Any, PRNGKeyArray, Window], Complex[Array, " n"]]
