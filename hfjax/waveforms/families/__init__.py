"""Modulation families: each is a variant schema, and one kernel over a table of its variants."""

import importlib

from hfjax.waveforms.families.base import Family

FAMILY_NAMES: tuple[str, ...] = (
    "fsk",
    "mfsk",
    "psk",
    "serial_tone",
    "multicarrier",
    "raster",
    "hellschreiber",
    "voice",
    "pulse",
    "marker",
)  # fmt: skip
"""The modules of this package that export a `FAMILY`."""


def get_family(name: str) -> Family:
    """Return the family `name`, which is one of `FAMILY_NAMES`."""
    return importlib.import_module(f"{__name__}.{name}").FAMILY
