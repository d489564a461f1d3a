"""Hellschreiber: glyphs scanned in columns of 14 half-dots, on on-off keying or FSK."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray
from pydantic import Field

from hfjax.core.types import SignalParameters
from hfjax.dsp.dynamic_modulators import compute_symbol_time, cosine_step, take_clipped
from hfjax.dsp.oscillator import make_phasor, to_phase
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.window import Window
from hfjax.waveforms.families.base import Family, Span, Variant, limit_span
from hfjax.waveforms.families.schedule import MAX_DURATION_S, scale_to_span
from hfjax.waveforms.payloads import text

_COLUMN_DOTS, _GLYPH_COLUMNS = 14, 7
_GLYPH_DOTS = _COLUMN_DOTS * _GLYPH_COLUMNS
_TEXT_LENGTH = 256
# A font of 5 by 5 dots, in the order of `text.ALPHABET`. Each base-32 digit is a column, with the
# bottom dot in its lowest bit.
_FONT = (
    "00000 vlllh ggvgg fkkkf ehhhe 0hvh0 v842v 9llli vkkm9 v444v v1111 vhhhe ehhhh u111u v848v "
    "vkkkg vkkk8 ehlln v242v g878g vllla o616o v4ah0 ha4ah 211hu ehlid hjlph "
    "ejlpe 09v10 9jll9 hllla 6aiv2 tllli elll2 gjkog allla 8llle"
)


def _make_glyphs() -> Float[np.ndarray, "characters dots"]:
    columns = np.array([[int(digit, 32) for digit in f"0{glyph}0"] for glyph in _FONT.split()])
    # A column is scanned upwards, with a blank dot at each end.
    dots = ((2 * columns[..., None]) >> (np.arange(_COLUMN_DOTS) // 2)) & 1
    return dots.reshape(len(columns), _GLYPH_DOTS).astype(np.float32)


_GLYPHS = _make_glyphs()


class HellschreiberRow(NamedTuple):
    centre_hz: ArrayLike
    bandwidth_hz: ArrayLike
    duration_s: ArrayLike
    column_rate_hz: ArrayLike
    shift_hz: ArrayLike
    edge_span: ArrayLike


class HellschreiberVariant(Variant):
    """Random text. With on-off keying, the power is 1 on a dot.

    Attributes:
        column_rate_hz: Columns a second.
        shift_hz: The FSK shift, or 0 for on-off keying.
        edge: The rise time of on-off keying, in half-dots.
        duration_s: The length of a transmission.
    """

    column_rate_hz: float = Field(ge=0.5, le=160)
    shift_hz: float = Field(0.0, ge=0, le=2000)
    edge: Annotated[Span, limit_span(0.01, 1)] = (0.3, 1)
    duration_s: float = Field(30.0, gt=0, le=MAX_DURATION_S)

    @property
    def max_bandwidth_hz(self) -> float:
        return self.shift_hz + self.column_rate_hz * _COLUMN_DOTS * (1 if self.shift_hz else 2.2)

    @property
    def max_duration_s(self) -> float:
        return self.duration_s

    def pack_row(self) -> HellschreiberRow:
        return HellschreiberRow(
            self.centre_hz,
            0.65 * self.max_bandwidth_hz,
            self.duration_s,
            self.column_rate_hz,
            self.shift_hz,
            np.array(self.edge, float),
        )


class HellschreiberParameters(NamedTuple):
    transmission: SignalParameters
    edge: Float[Array, "*batch"]


def sample_parameters(row: HellschreiberRow, key: PRNGKeyArray) -> HellschreiberParameters:
    """Draw the rise time."""
    transmission = SignalParameters(
        row.centre_hz,
        row.bandwidth_hz,
        row.duration_s,
        baud=row.column_rate_hz * _COLUMN_DOTS / 2,
        shift_hz=row.shift_hz,
        period_s=1 / row.column_rate_hz,
    )
    edge = scale_to_span(row.edge_span, RandomStream(key).draw_uniform())
    return HellschreiberParameters(transmission, edge)


def modulate(
    parameters: HellschreiberParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the baseband signal. The text repeats after 256 characters."""
    rng, dot_rate_hz = RandomStream(key), 2 * parameters.transmission.baud
    glyphs = jnp.take(_GLYPHS, text.draw_characters(rng, _TEXT_LENGTH), axis=0, mode="clip")
    # Some fonts are bold, with each stroke one half-dot longer.
    dots = glyphs.ravel()
    dots = jnp.maximum(dots, jnp.roll(dots, 1) * rng.draw_bernoulli(0.4))
    dot_index, fraction = compute_symbol_time(window, dot_rate_hz)
    repetition, dot_index = jnp.divmod(dot_index, len(dots))
    current, previous = take_clipped(dots, dot_index), take_clipped(dots, dot_index - 1)
    envelope = previous + (current - previous) * cosine_step(fraction / parameters.edge - 0.5)

    turns = parameters.transmission.shift_hz / dot_rate_hz * (0.5 - dots)
    phases = jnp.cumsum(to_phase(turns))
    phase = take_clipped(phases, dot_index) + phases[-1] * repetition.astype(jnp.uint32)
    phase += to_phase(take_clipped(turns, dot_index) * (fraction - 1))
    return make_phasor(phase, jnp.where(parameters.transmission.shift_hz > 0, 1, envelope))


FAMILY = Family("hellschreiber", HellschreiberVariant, sample_parameters, modulate)
