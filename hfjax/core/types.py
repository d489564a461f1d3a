"""Types that several packages share. This module imports no JAX."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from hfjax.core.errors import UserError

NOISE, UNKNOWN = "noise", "unknown"


@dataclass(frozen=True)
class Sampling:
    """The sample format: real audio, or IQ in which the dial frequency sits at `offset_hz`.

    In IQ, audio frequencies count upwards from the dial, or downwards if `lsb` is set.
    """

    rate_hz: float
    iq: bool = False
    offset_hz: float = 0.0
    lsb: bool = False

    @property
    def usb_offset_hz(self) -> float:
        """The dial's offset once a lower sideband has been mirrored."""
        return -self.offset_hz if self.lsb else self.offset_hz

    @property
    def band_hz(self) -> tuple[float, float]:
        """The lowest and highest audio frequencies that the samples can represent."""
        nyquist_hz = self.rate_hz / 2
        if self.iq:
            return -nyquist_hz - self.usb_offset_hz, nyquist_hz - self.usb_offset_hz
        return 0.0, nyquist_hz

    def check_band(self, name: str, band_hz: tuple[float, float]) -> None:
        """Raise `UserError` if the signal `name`, which occupies `band_hz`, would alias."""
        low_hz, high_hz = band_hz
        if low_hz < self.band_hz[0] or high_hz > self.band_hz[1]:
            min_rate_hz = 2 * max(abs(edge_hz + self.usb_offset_hz) for edge_hz in band_hz)
            needs_iq = low_hz < 0 and not self.iq
            hint = "use IQ" if needs_iq else f"use a rate of at least {min_rate_hz:g} Hz"
            raise UserError(
                f"{name} occupies {low_hz:g} to {high_hz:g} Hz, which a rate of "
                f"{self.rate_hz:g} Hz does not hold; {hint}"
            )


Quantity = Any
"""A float, or a NumPy or JAX array of them."""


class SignalParameters(NamedTuple):
    """The parameters of one transmission. 0 means not applicable."""

    centre_hz: Quantity
    """The audio frequency of the middle of the occupied band."""
    bandwidth_hz: Quantity
    duration_s: Quantity
    """Infinite for an unbounded transmission."""
    baud: Quantity = 0.0
    shift_hz: Quantity = 0.0
    """The distance between the two tones of binary FSK."""
    tone_count: Quantity = 0.0
    tone_spacing_hz: Quantity = 0.0
    period_s: Quantity = 0.0
    """The frame, pulse repetition or ARQ period."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    """A span of time with one protocol, as `classify`, `listen` and `Recogniser` return it.

    Attributes:
        file: The recording's path as passed, or the live source's name.
        start_s: The start, from the stream's first sample.
        end_s: The end, likewise.
        protocol: "noise" is an empty channel, and "unknown" a signal of no trained class.
        mode: None where the signal does not decide it.
        confidence: The mean probability that the segment's windows give its protocol.
        utc: From `listen`, the start by the computer's clock, in ISO 8601.
        freq_hz: From `listen`, the dial frequency if it is known.
        offset_hz: From `classify`, the offset that it chose for the strongest signal of wide IQ.
    """

    file: str = ""
    start_s: float
    end_s: float
    protocol: str
    mode: str | None
    confidence: float
    utc: str | None = None
    freq_hz: float | None = None
    offset_hz: float | None = None

    def to_dict(self) -> dict[str, str | float | None]:
        """Return the fields that `--json` prints, which omit the last three where unused."""
        fields = asdict(self)
        if self.offset_hz is None:
            del fields["offset_hz"]
        if self.utc is None:
            del fields["utc"], fields["freq_hz"]
        return fields


class Candidate(NamedTuple):
    """A protocol that a signal may have."""

    protocol: str
    probability: float


@dataclass(frozen=True, kw_only=True)
class SignalRecord:
    """One signal, as `scan` and `listen(scan=True)` return it. None means not measurable.

    Attributes:
        file: The recording's path as passed, or the live source's name.
        start_s: The start, from the stream's first sample.
        end_s: The end, likewise. A keyed, bursty or ARQ transmission is one record.
        protocol: "unknown" is a signal of no trained class.
        mode: None where the signal does not decide it.
        confidence: The probability of `protocol`.
        centre_hz: The middle of the band that holds 99% of the power, or midway between the tones
            of FSK. It counts from the capture's centre for IQ, and is an audio frequency for audio.
        bandwidth_hz: The width of that band.
        freq_hz: The absolute frequency of `centre_hz`, if the capture's is known.
        utc: The start in ISO 8601, if the capture's is known.
        snr_db: The power while transmitting, over the noise power in 3 kHz.
        candidates: The three likeliest protocols.
        modulation: The measured modulation, such as "fsk", "mfsk" or "psk".
        baud: Symbols a second.
        shift_hz: The distance between the two tones of binary FSK.
        tone_count: The number of tones or carriers.
        tone_spacing_hz: The distance between adjacent tones or carriers.
        period_s: The frame, pulse repetition or ARQ period.
        inverted: Whether the spectrum is mirrored.
        addresses: For 2G ALE, the stations under "to" and "from".
    """

    file: str = ""
    start_s: float
    end_s: float
    protocol: str
    mode: str | None = None
    confidence: float
    centre_hz: float
    bandwidth_hz: float
    freq_hz: float | None = None
    utc: str | None = None
    snr_db: float
    candidates: tuple[Candidate, ...] = ()
    modulation: str | None = None
    baud: float | None = None
    shift_hz: float | None = None
    tone_count: int | None = None
    tone_spacing_hz: float | None = None
    period_s: float | None = None
    inverted: bool | None = None
    addresses: dict[str, list[str]] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return asdict(self) | {"candidates": [candidate._asdict() for candidate in self.candidates]}
