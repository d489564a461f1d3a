"""Where the built-in protocol definitions are, and how their keys combine. Imports no JAX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfjax.core.errors import UserError

PROTOCOL_DIRECTORY = Path(__file__).parents[1] / "waveforms" / "protocols"
CODE_FAMILY = "code"
"""The `family` of a mode that is a Python `Waveform`, which the definition only describes."""


def merge_variant_keys(definition: Mapping[str, Any], mode: str) -> list[dict[str, Any]]:
    """Return the keys of each variant of `mode`: the defaults, the mode's, then its own.

    Raises:
        UserError: The mode's `variants` is not a list of 1 to 256 tables.
    """
    keys = dict(definition["modes"][mode])
    if keys.pop("family", definition["family"]) == definition["family"]:
        keys = definition.get("defaults", {}) | keys
        keys.pop("family", None)
    variants = keys.pop("variants", [{}])
    is_list = isinstance(variants, list) and 1 <= len(variants) <= 256
    if not (is_list and all(isinstance(variant, dict) for variant in variants)):
        raise UserError(f"modes.{mode}.variants: write 1 to 256 tables, such as [{{ baud = 50 }}]")
    return [keys | variant for variant in variants]
