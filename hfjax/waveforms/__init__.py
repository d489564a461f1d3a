"""The registries of protocols and of their modes."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from hfjax.core.errors import UserError
from hfjax.core.protocol_files import CODE_FAMILY
from hfjax.core.registry import Registry
from hfjax.core.types import NOISE
from hfjax.waveforms import (
    ale2g,
    ale3g,
    clover,
    morse,
    open_set,
    radar,
    radioml,
    reference_signals,
)
from hfjax.waveforms.catalogue import make_waveforms
from hfjax.waveforms.spec import ProtocolSummary, load_definition, load_definitions
from hfjax.waveforms.waveform import Waveform

_PAPER = {
    **{name: modulation.waveform for name, modulation in clover.MODULATIONS.items()},
    "ale2g": ale2g.WAVEFORM,
    **{name: burst.waveform for name, burst in ale3g.BURSTS.items()},
}
PAPER_MODES = tuple(_PAPER)
_HF = {
    **_PAPER,
    "ale2g-traffic": ale2g.TRAFFIC_WAVEFORM,
    **morse.WAVEFORMS,
    **open_set.WAVEFORMS,
    "tone": reference_signals.TONE,
    "psk8": reference_signals.PSK8,
}
PROTOCOLS = Registry("protocol", load_definitions())
_DEFINED = {
    mode: waveform
    for protocol, definition in PROTOCOLS.items()
    for mode, waveform in make_waveforms(protocol, definition).items()
}
MODES = Registry("mode", _HF | _DEFINED | radioml.WAVEFORMS | radar.WAVEFORMS)
ModeName = Annotated[str, AfterValidator(MODES.validate_name)]


def list_hf_modes() -> list[str]:
    """The modes that fit a voice channel, a user's own among them."""
    return [name for name in MODES if name not in radioml.WAVEFORMS | radar.WAVEFORMS]


def register_waveform(name: str, waveform: Waveform) -> None:
    """Make `waveform` available to configs and commands as the mode `name`.

    It replaces a built-in mode of that name from a protocol definition, so that a plug-in keeps
    working when the catalogue gains a mode.

    Raises:
        UserError: If any other mode has this `name`.
    """
    if name in _DEFINED and MODES[name] is _DEFINED[name]:
        del MODES[name]
    MODES.register(name, waveform)


def register_protocol(path: str | Path) -> list[str]:
    """Make the modes of a protocol definition file available to configs and commands.

    Args:
        path: A TOML file, whose stem is the protocol's name. Reading it runs no code.

    Returns:
        The names of the new modes.

    Raises:
        UserError: The definition is invalid, or a name is taken. Nothing is registered then.
        OSError: The file cannot be read.
    """
    protocol, definition = load_definition(Path(path))
    protocols = {NOISE, *(waveform.protocol for waveform in MODES.values())}
    try:
        if protocol in protocols or protocol in MODES:
            raise UserError(f"the name {protocol!r} already exists; rename the file")
        for mode in definition.modes:
            if mode in protocols or mode in MODES:
                raise UserError(f"modes.{mode}: the name already exists; choose another")
            if definition.get_family_name(mode) == CODE_FAMILY:
                raise UserError(f"modes.{mode}: add a mode in Python with register_waveform")
        waveforms = make_waveforms(protocol, definition)
        for waveform in waveforms.values():
            for variant in waveform.variants:
                variant.pack_row()
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    PROTOCOLS.register(protocol, definition)
    for mode, waveform in waveforms.items():
        MODES.register(mode, waveform)
    return list(waveforms)


def list_protocols() -> list[ProtocolSummary]:
    """Return a summary of each protocol that has a definition file, a user's own among them."""
    return [
        ProtocolSummary(
            protocol=protocol,
            modes=[mode for mode in MODES if MODES[mode].protocol == protocol],
            families=list(dict.fromkeys(map(definition.get_family_name, definition.modes))),
            description=definition.description,
            conformance=definition.conformance,
            real_recording=definition.real_recording,
            limits=definition.limits,
            source=definition.source,
        )
        for protocol, definition in PROTOCOLS.items()
    ]
