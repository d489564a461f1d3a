"""The radio frequency and the time of day of a recording's samples."""

import bisect
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import attrgetter

_GPS_EPOCH = datetime(1980, 1, 6, tzinfo=UTC)
_GPS_LEAP_SECONDS = 18  # Since 2017.
_WEEK_S = 7 * 24 * 3600
_KIWI_NO_FIX = 254
_AUXI_YEARS = range(1980, 2200)


@dataclass(frozen=True)
class Tuning:
    """What is known of the samples from index `start` on. None means unknown.

    Attributes:
        freq_hz: The radio frequency of 0 Hz: the centre of IQ, or the dial of audio.
        time: When sample `start` was received.
    """

    freq_hz: float | None = None
    time: datetime | None = None
    start: int = 0


def find_tuning(tunings: Sequence[Tuning], time_s: float, rate_hz: float) -> Tuning:
    """Return the tuning of the sample at `time_s`, given a recording's `tunings` in order."""
    start = round(time_s * rate_hz)
    tuning = tunings[max(bisect.bisect_right(tunings, start, key=attrgetter("start")) - 1, 0)]
    try:
        time = tuning.time and tuning.time + timedelta(seconds=time_s - tuning.start / rate_hz)
    except OverflowError:
        time = None
    return Tuning(tuning.freq_hz, time, start)


def format_utc(time: datetime) -> str:
    """Return `time` as UTC in ISO 8601, to a millisecond."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_auxi(payload: bytes) -> Tuning:
    """Parse a WAV `auxi` chunk: the start and the end as Windows times, then the frequency."""
    year, month, day, *clock, millisecond, freq_hz = struct.unpack_from("<2H2x5H16xI", payload)
    if year and year not in _AUXI_YEARS:  # Some programs put XML in the chunk instead.
        return Tuning()
    hour, minute, second = clock
    try:
        time = datetime(year, month, day, hour, minute, second, 1000 * millisecond, UTC)
    except ValueError:
        time = None
    return Tuning(float(freq_hz) or None, time)


def parse_kiwi_time(payload: bytes, approximate_time: datetime) -> datetime | None:
    """Parse a WAV `kiwi` chunk's GPS time of week, in the week nearest to `approximate_time`.

    Returns None if the receiver had no GPS fix.
    """
    fix_age, seconds, nanoseconds = struct.unpack_from("<BxII", payload)
    if fix_age >= _KIWI_NO_FIX or not (seconds or nanoseconds) or seconds >= _WEEK_S:
        return None
    approximate_s = (approximate_time - _GPS_EPOCH).total_seconds()
    error_s = math.remainder(
        seconds + nanoseconds / 1e9 - _GPS_LEAP_SECONDS - approximate_s % _WEEK_S, _WEEK_S
    )
    try:
        return approximate_time + timedelta(seconds=error_s)
    except OverflowError:
        return None
