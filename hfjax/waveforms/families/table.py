"""Many modes as one parameter table, so that their kernel is traced once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Int, PRNGKeyArray

from hfjax.core.types import SignalParameters
from hfjax.dsp.dynamic_modulators import shift_frequency
from hfjax.dsp.random import derive_keys, draw_uniform
from hfjax.dsp.window import Window
from hfjax.waveforms.families.base import Family, StaticLimit, Variant
from hfjax.waveforms.waveform import Waveform, gate_to_duration

_NARROW_DTYPES = {"float64": np.float32, "int64": np.int32, "complex128": np.complex64}


class _Column:
    """One field of every row, zero-padded to a common shape. Equal arrays are stored once."""

    def __init__(self, fields: Sequence[Any]) -> None:
        arrays = [np.asarray(field) for field in fields]
        dtype = np.result_type(*{array.dtype for array in arrays})
        shape = np.max([array.shape for array in arrays], axis=0).astype(int)
        self._values = np.zeros((len(arrays), *shape), _NARROW_DTYPES.get(dtype.name, dtype))
        for index, array in enumerate(arrays):
            self._values[index, ...][tuple(map(slice, array.shape))] = array
        self._indices = None
        if shape.size:
            first_rows: dict[bytes, int] = {}
            rows = [first_rows.setdefault(row.tobytes(), i) for i, row in enumerate(self._values)]
            distinct_rows, self._indices = np.unique(rows, return_inverse=True)
            self._values = self._values[distinct_rows]

    def select_row(self, row_index: Int[Array, ""]) -> Array:
        if self._indices is not None:
            row_index = jnp.take(self._indices, row_index, mode="clip")
        return jnp.take(self._values, row_index, axis=0, mode="clip")


def _stack_fields(*fields: Any) -> _Column | StaticLimit:
    if isinstance(fields[0], StaticLimit):
        return StaticLimit(max(field.value for field in fields))
    return _Column(fields)


def _split_key(key: PRNGKeyArray) -> Array:
    """Return the keys of the variant, its parameters and the payload."""
    return derive_keys(key, np.arange(3))


class ModeTable:
    """The variants of modes that share a kernel. The rows are packed on first use.

    Args:
        family: The family whose kernel serves every mode.
        modes: The variants of each mode. A mode index is a position in `mode_names`.
    """

    def __init__(self, family: Family, modes: Mapping[str, Sequence[Variant]]) -> None:
        self.family, self.mode_names = family, tuple(modes)
        self._variants = tuple(modes.values())

    @functools.cached_property
    def _columns(self) -> Any:
        rows = [variant.pack_row() for variants in self._variants for variant in variants]
        return jax.tree.map(_stack_fields, *rows, is_leaf=lambda x: isinstance(x, StaticLimit))

    def _draw_row_index(self, mode_index: Int[ArrayLike, ""], key: PRNGKeyArray) -> Int[Array, ""]:
        counts = np.array([len(variants) for variants in self._variants])
        thresholds = np.ones((len(counts), counts.max()), np.float32)
        for mode_thresholds, variants in zip(thresholds, self._variants, strict=True):
            cumulative = np.cumsum([variant.weight for variant in variants])
            mode_thresholds[: len(variants) - 1] = cumulative[:-1] / cumulative[-1]
        is_passed = draw_uniform(key, 1) >= jnp.take(thresholds, mode_index, axis=0, mode="clip")
        return jnp.take(np.cumsum(counts) - counts, mode_index, mode="clip") + is_passed.sum()

    def sample_parameters(self, mode_index: Int[ArrayLike, ""], key: PRNGKeyArray) -> Any:
        """Draw a variant of the mode, then its parameters. `mode_index` may be traced.

        Returns:
            The family's parameters, whose field `transmission` is a `SignalParameters`.
        """
        variant_key, parameter_key, _ = _split_key(key)
        row_index = self._draw_row_index(mode_index, variant_key)
        row = jax.tree.map(lambda column: column.select_row(row_index), self._columns)
        parameters = self.family.sample_parameters(row, parameter_key)
        transmission = SignalParameters(*map(jnp.float32, parameters.transmission))
        return parameters._replace(transmission=transmission)

    def modulate(self, parameters: Any, key: PRNGKeyArray, window: Window) -> Complex[Array, " n"]:
        """Return complex baseband around 0 Hz, which is zero outside the transmission."""
        baseband = self.family.modulate(parameters, _split_key(key)[2], window)
        return gate_to_duration(baseband, window, parameters.transmission.duration_s)

    def modulate_audio(
        self, parameters: Any, key: PRNGKeyArray, window: Window
    ) -> Complex[Array, " n"]:
        """Return the analytic audio signal, around the transmission's `centre_hz`."""
        baseband = self.modulate(parameters, key, window)
        return shift_frequency(baseband, parameters.transmission.centre_hz, window)


def build_tables(waveforms: Mapping[str, Waveform]) -> list[ModeTable]:
    """Group the modes that have a family into one table for each kernel, and skip the others."""
    by_kernel: dict[Any, tuple[Family, dict[str, tuple[Variant, ...]]]] = {}
    for name, waveform in waveforms.items():
        if waveform.family is not None:
            _, modes = by_kernel.setdefault(waveform.family.modulate, (waveform.family, {}))
            modes[name] = waveform.variants
    return [ModeTable(family, modes) for family, modes in by_kernel.values()]
