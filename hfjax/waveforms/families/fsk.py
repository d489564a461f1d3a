"""Two-tone FSK: start-stop, synchronous, ARQ and packet."""

from typing import Annotated

import numpy as np
from pydantic import Field

from hfjax.waveforms.families import keyed_kernel
from hfjax.waveforms.families.base import Family, Span, limit_span
from hfjax.waveforms.families.keyed_variant import (
    Distribution,
    KeyedVariant,
    Keying,
    PhaseModes,
    get_maximum,
    pack_options,
    pack_phase_modes,
)


class FskVariant(KeyedVariant):
    """Symbol 0 is the lower tone, and 1 the upper.

    Attributes:
        shift_hz: The difference between the tones.
        shift_tolerance: The largest relative error of the shift.
        phase: "continuous", or "oscillators" for two free-running ones that are crossfaded. A
            list is drawn from.
    """

    shift_hz: Distribution
    shift_tolerance: float = Field(0.0, ge=0, le=0.2)
    phase: PhaseModes = ("continuous",)
    smoothing: Annotated[Span, limit_span(0, 0.17)] = (0.0, 0.15)
    overlap: Annotated[Span, limit_span(0.001, 1)] = (0.25, 0.7)

    @property
    def symbol_count(self) -> int:
        return 2

    @property
    def max_bandwidth_hz(self) -> float:
        baud = get_maximum(self.baud)
        return get_maximum(self.shift_hz) * (1 + self.shift_tolerance) + min(
            4 * baud, 2 * baud + 400
        )

    def pack_keying(self) -> Keying:
        tones = np.array([-0.5, 0.5])
        return Keying(
            tones,
            tones,
            np.zeros(2),
            pack_phase_modes(self.phase),
            skirt_bauds=0.9,
            tone_count=2,
            spacing_hz=pack_options(self.shift_hz),
            spacing_tolerance=self.shift_tolerance,
        )


FAMILY = Family("fsk", FskVariant, keyed_kernel.sample_parameters, keyed_kernel.modulate)
