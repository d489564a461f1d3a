"""Waveforms from protocol definitions."""

import functools
from typing import Any

from hfjax.core.base_config import parse_config
from hfjax.core.errors import UserError, format_choices
from hfjax.core.protocol_files import CODE_FAMILY
from hfjax.waveforms.families import FAMILY_NAMES, get_family
from hfjax.waveforms.families.table import ModeTable
from hfjax.waveforms.spec import ProtocolDefinition
from hfjax.waveforms.waveform import ParametricSignal, Waveform


def _defer_field(name: str) -> Any:
    return functools.cached_property(lambda self: getattr(self._build(), name))


class _DeferredWaveform(Waveform):
    """A waveform that is built when a field other than `protocol` is first read.

    Validating the whole catalogue would add half a second to the start of every command.
    """

    band_hz = _defer_field("band_hz")
    signal = _defer_field("signal")
    duration_s = _defer_field("duration_s")
    is_tunable = _defer_field("is_tunable")
    max_gap_s = _defer_field("max_gap_s")
    family = _defer_field("family")
    variants = _defer_field("variants")


def _defer_waveform(protocol: str, mode: str, definition: ProtocolDefinition) -> Waveform:
    # The dataclass's own constructor is kept for `dataclasses.replace`.
    waveform = object.__new__(_DeferredWaveform)
    build = functools.cache(functools.partial(_build_waveform, protocol, mode, definition))
    vars(waveform).update(protocol=protocol, _build=build)
    return waveform


def _build_waveform(protocol: str, mode: str, definition: ProtocolDefinition) -> Waveform:
    family_name = definition.get_family_name(mode)
    if family_name not in FAMILY_NAMES:
        choices = format_choices(family_name, FAMILY_NAMES)
        raise UserError(f"modes.{mode}: unknown family {family_name!r}; {choices}")
    family = get_family(family_name)
    variants = tuple(
        parse_config(family.variant_type, keys, f"modes.{mode}")
        for keys in definition.merge_variant_keys(mode)
    )
    table = ModeTable(family, {mode: variants})
    low_hz = min(variant.centre_hz - variant.max_bandwidth_hz / 2 for variant in variants)
    high_hz = max(variant.centre_hz + variant.max_bandwidth_hz / 2 for variant in variants)
    return Waveform(
        protocol,
        (float(low_hz), float(high_hz)),
        ParametricSignal(functools.partial(table.sample_parameters, 0), table.modulate_audio),
        float(max(variant.max_duration_s for variant in variants)),
        is_tunable=all(variant.tunable for variant in variants),
        max_gap_s=max(variant.max_gap_s for variant in variants),
        family=family,
        variants=variants,
    )


def make_waveforms(protocol: str, definition: ProtocolDefinition) -> dict[str, Waveform]:
    """Return a waveform for each mode of `definition`, apart from those written in Python.

    A mode is validated on first use, which raises `UserError` for an invalid family or variant.
    """
    return {
        mode: _defer_waveform(protocol, mode, definition)
        for mode in definition.modes
        if definition.get_family_name(mode) != CODE_FAMILY
    }
