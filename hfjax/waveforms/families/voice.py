"""Speech on either sideband or on AM."""

from typing import Annotated, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray
from pydantic import model_validator

from hfjax.core.errors import UserError
from hfjax.core.types import SignalParameters
from hfjax.dsp.dynamic_modulators import shift_frequency
from hfjax.dsp.random_stream import RandomStream
from hfjax.dsp.window import Window
from hfjax.waveforms.families.base import Family, Span, Variant, limit_span
from hfjax.waveforms.families.schedule import scale_to_span
from hfjax.waveforms.payloads import speech


class VoiceRow(NamedTuple):
    centre_hz: ArrayLike
    bandwidth_hz: ArrayLike
    carrier_hz: ArrayLike
    audio_band_hz: ArrayLike
    sideband_sign: ArrayLike
    depth_span: ArrayLike


class VoiceVariant(Variant):
    """A speech-like source. `centre_hz` is the middle of the band that it occupies.

    Attributes:
        sideband: "upper" or "lower" with no carrier, or "both" with one.
        audio_band_hz: The band of the speech.
        depth: For AM, the speech's RMS value relative to the carrier.
    """

    sideband: Literal["upper", "lower", "both"] = "upper"
    audio_band_hz: Annotated[Span, limit_span(0, 3400)] = speech.BAND_HZ
    depth: Annotated[Span, limit_span(0, 1)] = (0.12, 0.3)

    @model_validator(mode="after")
    def _check_band(self) -> "VoiceVariant":
        if self.audio_band_hz[1] - self.audio_band_hz[0] < 500:
            raise UserError("audio_band_hz: write [low, high], at least 500 Hz apart")
        return self

    @property
    def max_bandwidth_hz(self) -> float:
        low_hz, high_hz = self.audio_band_hz
        return 2 * high_hz if self.sideband == "both" else high_hz - low_hz

    @property
    def max_gap_s(self) -> float:
        return 0.0

    @property
    def max_duration_s(self) -> float:
        return speech.DURATION_S

    def pack_row(self) -> VoiceRow:
        sign = {"upper": 1.0, "lower": -1.0, "both": 0.0}[self.sideband]
        return VoiceRow(
            self.centre_hz,
            self.max_bandwidth_hz,
            -sign * sum(self.audio_band_hz) / 2,
            np.array(self.audio_band_hz, float),
            sign,
            np.array(self.depth, float),
        )


class VoiceParameters(NamedTuple):
    transmission: SignalParameters
    row: VoiceRow
    depth: Float[Array, "*batch"]


def sample_parameters(row: VoiceRow, key: PRNGKeyArray) -> VoiceParameters:
    """Draw the modulation depth."""
    transmission = SignalParameters(row.centre_hz, row.bandwidth_hz, speech.DURATION_S)
    depth = scale_to_span(row.depth_span, RandomStream(key).draw_uniform())
    return VoiceParameters(transmission, row, depth)


def modulate(
    parameters: VoiceParameters, key: PRNGKeyArray, window: Window
) -> Complex[Array, " n"]:
    """Return the baseband signal."""
    row, depth = parameters.row, parameters.depth
    low_hz, high_hz = jnp.asarray(row.audio_band_hz)
    audio = speech.synthesise_speech(key, window, (low_hz, high_hz))
    envelope = (1 + depth * 2**0.5 * audio.real) * lax.rsqrt(1 + depth**2)
    real = jnp.where(row.sideband_sign == 0, envelope, audio.real)
    return shift_frequency(
        lax.complex(real, row.sideband_sign * audio.imag), row.carrier_hz, window
    )


FAMILY = Family("voice", VoiceVariant, sample_parameters, modulate)
