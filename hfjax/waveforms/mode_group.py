"""Modes that share one traced function: a family's table, or a single mode written in Python."""

from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Int, PRNGKeyArray, UInt32

from hfjax.dsp.random import convert_to_index
from hfjax.dsp.window import Window
from hfjax.waveforms import MODES
from hfjax.waveforms.families.table import ModeTable, build_tables

# The definitions keep the gaps within a transmission below this.
_DEFINED_MAX_GAP_S = 1.5


class Transmission(NamedTuple):
    """One draw from a `ModeGroup`. A field is a Python number where every draw has that value."""

    parameters: Any
    sample_count: int | Int[Array, ""]
    band_centre_hz: Float[ArrayLike, ""]
    is_tunable: Bool[ArrayLike, ""]


def choose_start(
    word: UInt32[Array, ""], sample_count: int | Int[Array, ""], window_length: int
) -> Int[Array, ""]:
    """Map a random `word` to a window's first sample in a transmission of `sample_count` samples.

    The window lies inside the transmission, or around a shorter one.
    """
    start_range = sample_count - window_length
    start_count = cast("int | Array", abs(start_range)) + 1
    return jnp.minimum(start_range, 0) + convert_to_index(word, start_count)


class ModeGroup:
    """A mode index is a position in `mode_names`, and may be traced."""

    def __init__(self, mode_names: tuple[str, ...], table: ModeTable | None = None) -> None:
        self.mode_names, self._table = mode_names, table
        self._waveforms = [MODES[name] for name in mode_names]

    @property
    def max_gap_s(self) -> float:
        """An upper bound on the silent gaps within a transmission of any of the modes."""
        max_gap_s = max(waveform.max_gap_s for waveform in self._waveforms)
        return min(max_gap_s, _DEFINED_MAX_GAP_S) if self._table else max_gap_s

    def draw_transmission(
        self, mode_index: Int[ArrayLike, ""], key: PRNGKeyArray, rate_hz: float
    ) -> Transmission:
        """Draw the parameters of the transmission of `key`, with its length at `rate_hz`."""
        waveform = self._waveforms[0]
        is_tunable = np.array([member.is_tunable for member in self._waveforms])
        if self._table:
            parameters = self._table.sample_parameters(mode_index, key)
        else:
            parameters = waveform.sample_parameters(key)
        centres_hz = np.array([member.centre_hz for member in self._waveforms])
        duration_s = parameters.transmission.duration_s
        return Transmission(
            parameters,
            (duration_s * rate_hz).astype(jnp.int32)
            if isinstance(duration_s, jax.Array)
            else waveform.count_samples(rate_hz),
            select_by_mode(centres_hz, mode_index),
            select_by_mode(is_tunable, mode_index),
        )

    def modulate(
        self, transmission: Transmission, key: PRNGKeyArray, window: Window
    ) -> Complex[Array, " n"]:
        """Return the mode's `signal(key, window)`, given the `transmission` of the same `key`."""
        modulate = self._table.modulate_audio if self._table else self._waveforms[0].modulate
        return modulate(transmission.parameters, key, window)


def select_by_mode(values: np.ndarray, mode_index: Int[ArrayLike, "..."]) -> Any:
    """Return `values[mode_index]`, as a Python scalar if all of `values` are equal."""
    if (values == values[0]).all():
        return values[0].item()
    return jnp.take(values, mode_index, mode="clip")


def group_modes(mode_names: Iterable[str]) -> list[ModeGroup]:
    """Return the fewest groups that hold the modes, in the order of their first modes."""
    waveforms = {name: MODES[name] for name in mode_names}
    tables = {table.mode_names[0]: table for table in build_tables(waveforms)}
    return [
        ModeGroup(tables[name].mode_names, tables[name]) if name in tables else ModeGroup((name,))
        for name, waveform in waveforms.items()
        if name in tables or waveform.family is None
    ]
