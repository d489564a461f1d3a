"""Narrow PSK on one carrier, with cosine transitions."""

from typing import Annotated

import numpy as np
from pydantic import Field

from hfjax.waveforms.families import keyed_kernel
from hfjax.waveforms.families.base import Family, Span, limit_span
from hfjax.waveforms.families.keyed_variant import (
    KeyedVariant,
    Keying,
    get_maximum,
    pack_phase_modes,
)


class PskVariant(KeyedVariant):
    """Symbol k is a phase step of k / `order` turns, or that phase if not `differential`.

    Attributes:
        order: The number of phases.
    """

    order: int = Field(2, ge=2, le=64)
    differential: bool = True
    overlap: Annotated[Span, limit_span(0.25, 1)] = (1.0, 1.0)

    @property
    def symbol_count(self) -> int:
        return self.order

    @property
    def max_bandwidth_hz(self) -> float:
        return 2 * get_maximum(self.baud) / self.overlap[0]

    def pack_keying(self) -> Keying:
        tones = np.zeros(self.order)
        return Keying(
            tones,
            tones,
            np.arange(self.order) / self.order,
            pack_phase_modes(("continuous",)),
            skirt_bauds=1.42 / np.mean(self.overlap),
            tone_count=1,
        )


FAMILY = Family("psk", PskVariant, keyed_kernel.sample_parameters, keyed_kernel.modulate)
