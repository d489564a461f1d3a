"""What a `Scanner` yields. Times are in seconds from the stream's first sample."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from hfjax.core.types import SignalRecord
from hfjax.inference.pipeline import Gap
from hfjax.wideband.baseband import Baseband


@dataclass(frozen=True)
class SignalEvent:
    """The state of one signal.

    Attributes:
        signal_id: The same in all events of one signal, and unique within a `Scanner`.
        record: The record so far.
        arrival_s: The `Block.arrival_s` of the last block that was read.
    """

    signal_id: int
    record: SignalRecord
    arrival_s: float


@dataclass(frozen=True)
class SignalStart(SignalEvent):
    """A signal has been classified for the first time. One `SignalEnd` follows."""


@dataclass(frozen=True)
class SignalUpdate(SignalEvent):
    """A signal goes on. Any field of its record may have changed."""


@dataclass(frozen=True)
class SignalEnd(SignalEvent):
    """A signal has stopped, and `record` is final.

    Attributes:
        is_retracted: The signal proved to be noise or part of another, and has no record.
    """

    is_retracted: bool = False


@dataclass(frozen=True)
class SignalSamples:
    """The next samples of a signal, between its `SignalStart` and its `SignalEnd`.

    Each `baseband` continues the one before, unless its `centre_hz` or `rate_hz` differs: the
    signal has outgrown its band, and this one starts the samples again in a wider band.
    """

    signal_id: int
    baseband: Baseband


@dataclass(frozen=True)
class SpectrumRow:
    """One row of a waterfall. Bin `i` is centred on `low_hz + i * bin_hz`.

    Attributes:
        density: The mean power per Hz, where a full-scale complex tone has power 1.
    """

    start_s: float
    end_s: float
    low_hz: float
    bin_hz: float
    density: Float32[np.ndarray, " bins"]


@dataclass(frozen=True)
class ScanCounts:
    """Totals since the start of the stream.

    Attributes:
        end_s: The end of the samples that have been scanned.
        active_count: The signals that have started and not ended.
        record_count: The signals that have ended with a record.
        classified_count: The excerpts that have been classified.
        thinned_count: The excerpts that were skipped because the stream was behind.
    """

    end_s: float = 0.0
    active_count: int = 0
    record_count: int = 0
    classified_count: int = 0
    thinned_count: int = 0


type ScanEvent = (
    SignalStart | SignalUpdate | SignalEnd | SignalSamples | SpectrumRow | Gap | ScanCounts
)
