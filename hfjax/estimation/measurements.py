"""The result of the estimators, and the consensus of several results.

Upper-sideband audio is upright. So a signal is not `inverted` if start-stop FSK has its stop bits
on the upper tone, SITOR has four of seven bits there, or speech has its power at the low end.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

Modulation = Literal["carrier", "ook", "fsk", "mfsk", "psk", "multicarrier", "sweep"]

# Two excerpts agree on a value within these relative and absolute tolerances.
_TOLERANCES = {
    "baud": (0.01, 0.0),
    "shift_hz": (0.05, 0.0),
    "tone_spacing_hz": (0.05, 0.0),
    "period_s": (0.01, 0.0),
    "centre_hz": (0.0, 10.0),
    "bandwidth_hz": (0.5, 0.0),
}


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """The parameters of one signal. None means that a value is not significant.

    Attributes:
        modulation: "psk" is any linear modulation of one carrier, and "multicarrier" includes OFDM.
        baud: Symbols a second. For Morse, dots a second.
        shift_hz: The distance between the two tones of binary FSK.
        tone_count: The number of tones or carriers, from the lowest in use to the highest.
        tone_spacing_hz: The distance between adjacent tones or carriers.
        period_s: The frame, line, pulse repetition or ARQ period.
        inverted: Whether the spectrum is mirrored.
        centre_hz: The carrier, or the midpoint of the outer tones, from the input's 0 Hz.
        bandwidth_hz: The width of the band that was analysed.
        duty_cycle: The fraction of `period_s` with full power, if that is a period of bursts.
        unbroken_s: The longest time for which FSK keeps its clock, without a gap.
        is_start_stop: Whether FSK has asynchronous character framing.
        envelope_ripple: The line at the baud in the power of MFSK or PSK, over the mean power.
        sync_protocol: The serial-tone modem whose known symbols the signal holds.
    """

    modulation: Modulation | None = None
    baud: float | None = None
    shift_hz: float | None = None
    tone_count: int | None = None
    tone_spacing_hz: float | None = None
    period_s: float | None = None
    inverted: bool | None = None
    centre_hz: float | None = None
    bandwidth_hz: float | None = None
    duty_cycle: float | None = None
    unbroken_s: float | None = None
    is_start_stop: bool | None = None
    envelope_ripple: float | None = None
    sync_protocol: str | None = None


def merge_measurements(excerpts: Sequence[Measurements]) -> Measurements:
    """Return the consensus of `excerpts` of one signal, which share their 0 Hz.

    Only excerpts with the majority's modulation count. A field is the median of the values that
    agree, if they are over half of those measured, and otherwise None.
    """
    modulation = _find_consensus("modulation", excerpts)
    members = [excerpt for excerpt in excerpts if excerpt.modulation in (modulation, None)]
    return Measurements(
        **{field.name: _find_consensus(field.name, members) for field in fields(Measurements)}
    )


def _find_consensus(name: str, excerpts: Sequence[Measurements]) -> Any:
    values = [value for excerpt in excerpts if (value := getattr(excerpt, name)) is not None]
    if not values:
        return None
    if name in ("duty_cycle", "unbroken_s", "envelope_ripple"):
        return statistics.median(values)
    # A value that a majority agrees with is the median.
    median = statistics.median_low(values)
    if name not in _TOLERANCES:
        return median if 2 * values.count(median) > len(values) else None
    relative, absolute = _TOLERANCES[name]
    close = [
        value for value in values if math.isclose(value, median, rel_tol=relative, abs_tol=absolute)
    ]
    return statistics.median(close) if 2 * len(close) > len(values) else None
