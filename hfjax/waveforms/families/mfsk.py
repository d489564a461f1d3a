"""Multiple and incremental frequency-shift keying, with one tone or two in each symbol."""

import itertools
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

from hfjax.core.errors import UserError
from hfjax.waveforms.families import keyed_kernel
from hfjax.waveforms.families.base import Family
from hfjax.waveforms.families.keyed_variant import (
    Distribution,
    KeyedVariant,
    Keying,
    PhaseModes,
    get_maximum,
    pack_options,
    pack_phase_modes,
)
from hfjax.waveforms.families.patterns import SILENCE

_MAX_CHORD_TONES = 48


class MfskVariant(KeyedVariant):
    """Symbol k is tone k, counted from the lowest.

    Attributes:
        tone_count: The number of tones.
        spacing_bauds: The tone spacing, as a multiple of the baud.
        spacing_hz: If given, the tone spacing in place of `spacing_bauds`.
        tones_hz: If given, the frequencies of unevenly spaced tones, in ascending order. Their
            middle is moved to `centre_hz`.
        phase: "continuous"; "oscillators" for a free-running one for each tone; or "quadrature"
            for a quarter-turn step of random sign into each random symbol. A list is drawn from.
        repeat_tone: The tone that replaces a random symbol equal to its predecessor.
        chords: Whether a symbol selects a pair of tones: "distinct", or "any" to include a tone
            paired with itself. Each symbol is then a pulse whose ramps last `overlap`.
        gap: The silent fraction of a chord's symbol period.
    """

    tone_count: int = Field(ge=2, le=256)
    spacing_bauds: float = Field(1.0, gt=0, le=1000)
    spacing_hz: Distribution | None = None
    tones_hz: tuple[Annotated[float, Field(ge=0, le=50_000)], ...] | None = None
    phase: PhaseModes = ("continuous",)
    repeat_tone: int | None = Field(None, ge=0)
    chords: Literal["none", "distinct", "any"] = "none"
    gap: float = Field(0.0, ge=0, le=0.9)

    @model_validator(mode="after")
    def _check_tones(self) -> "MfskVariant":
        if self.tones_hz is not None and len(self.tones_hz) != self.tone_count:
            raise UserError(f"tones_hz must list tone_count = {self.tone_count} frequencies")
        if self.tones_hz and any(low >= high for low, high in itertools.pairwise(self.tones_hz)):
            raise UserError("tones_hz must be in ascending order")
        if (self.repeat_tone or 0) >= self.tone_count:
            raise UserError(f"repeat_tone must be below tone_count = {self.tone_count}")
        if self.chords == "none" and self.gap:
            raise UserError('gap needs chords = "distinct" or "any"')
        if self.chords != "none" and self.tone_count > _MAX_CHORD_TONES:
            raise UserError(f"chords allows a tone_count of at most {_MAX_CHORD_TONES}")
        if self.chords != "none" and 2 * self.overlap[1] + self.gap > 1:
            raise UserError("with chords, 2 * overlap + gap must be at most 1")
        return self

    @property
    def symbol_count(self) -> int:
        count = self.tone_count
        pair_count = count * (count - 1) // 2
        return {"none": count, "distinct": pair_count, "any": pair_count + count}[self.chords]

    @property
    def max_bandwidth_hz(self) -> float:
        baud = get_maximum(self.baud)
        spacing_hz = get_maximum(self.spacing_hz) if self.spacing_hz else self.spacing_bauds * baud
        span_hz = (
            float(np.ptp(self.tones_hz)) if self.tones_hz else (self.tone_count - 1) * spacing_hz
        )
        return span_hz + 4 * baud + min(span_hz / 8, 60.0)

    @property
    def max_gap_s(self) -> float:
        return super().max_gap_s + self.gap / min(self.baud)[0]

    def pack_keying(self) -> Keying:
        tones = np.array(self.tones_hz or range(self.tone_count), float)
        tones -= (tones[0] + tones[-1]) / 2
        lower = upper = np.arange(self.tone_count)
        if self.chords != "none":
            lower, upper = np.triu_indices(self.tone_count, int(self.chords == "distinct"))
        spacing_hz = ((1.0, 1.0),) if self.tones_hz else self.spacing_hz
        return Keying(
            tones[lower],
            tones[upper],
            np.zeros(len(lower)),
            pack_phase_modes(self.phase if self.chords == "none" else ("oscillators",)),
            skirt_bauds=1.0,
            tone_count=self.tone_count,
            spacing_hz=pack_options(spacing_hz or ((0.0, 0.0),)),
            spacing_bauds=0.0 if spacing_hz else self.spacing_bauds,
            is_chord=self.chords != "none",
            gap=self.gap,
            repeat_symbol=SILENCE if self.repeat_tone is None else self.repeat_tone,
        )


FAMILY = Family("mfsk", MfskVariant, keyed_kernel.sample_parameters, keyed_kernel.modulate)
