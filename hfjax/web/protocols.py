"""Protocols' descriptions, read without `hfjax.waveforms`, which imports JAX."""

import functools
import sys
import tomllib
from importlib import resources
from typing import Any


def describe_protocol(protocol: str) -> dict[str, Any] | None:
    """Return the description and the modes of `protocol`, or None if it has no definition."""
    # A plug-in that defines a protocol has imported the registry.
    registry = getattr(sys.modules.get("hfjax.waveforms"), "PROTOCOLS", {})
    definition = vars(registry[protocol]) if protocol in registry else None
    if definition is None and protocol in _list_definition_files():
        definition = tomllib.loads(_list_definition_files()[protocol].read_text("utf-8"))
    if definition is None:
        return None
    return {"description": definition["description"], "modes": list(definition["modes"])}


@functools.cache
def _list_definition_files() -> dict[str, Any]:
    directory = resources.files("hfjax") / "waveforms" / "protocols"
    return {file.name.removesuffix(".toml"): file for file in directory.iterdir()}
