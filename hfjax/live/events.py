"""What a `Monitor` reports. Each value is immutable, so threads can share it."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal

from hfjax.core.types import SignalRecord

type State = Literal["starting", "running", "reconnecting", "stopped", "failed"]

COUNT_LABELS = {
    "gaps": "gaps",
    "lost": "samples lost at the device",
    "dropped": "samples dropped because hfjax fell behind",
    "overflows": "overflows",
    "out_of_sequence": "out of sequence",
    "timeouts": "timeouts",
    "bad_packets": "bad packets",
    "disconnects": "disconnects",
    "thinned": "classifications skipped to keep up",
    "unread": "events dropped because their reader fell behind",
    "log_errors": "failed writes to the log",
    "unlogged": "signals missing from the log",
    "clips_failed": "clips cut short or not saved",
    "clips_evicted": "old clips deleted for the quota",
}
"""The wording of each count that is 0 when all is well."""


def format_counts(counts: dict[str, int]) -> str:
    """Return the counts in `COUNT_LABELS` that are above 0, as one line."""
    items = [
        f"{label}: {counts[name]:,}" for name, label in COUNT_LABELS.items() if counts.get(name)
    ]
    return ", ".join(items) or "no drops"


def parse_unix_s(utc: str | None) -> float:
    """Return the Unix time of the `utc` of a live record or status, which is never None."""
    assert utc is not None
    return datetime.fromisoformat(utc).timestamp()


@dataclass(frozen=True)
class SignalEvent:
    """The state of one signal in a live stream.

    Attributes:
        kind: "start" at its first classification, "update" while it lasts, and "end" after it.
        signal_id: The same in all its events, and in the log.
        record: The record so far. It is final in the "end" event.
        is_simulated: The source is a simulator.
        is_retracted: In an "end" event: the signal proved to be noise or part of another.
        may_be_alias: It lies outside `StreamInfo.passband_hz`.
    """

    kind: Literal["start", "update", "end"]
    signal_id: int
    record: SignalRecord
    is_simulated: bool = False
    is_retracted: bool = False
    may_be_alias: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `--events --json` prints. A flag is present only when true."""
        flags = {
            "simulated": self.is_simulated,
            "retracted": self.is_retracted,
            "may_be_alias": self.may_be_alias,
        }
        return (
            {"event": self.kind, "id": self.signal_id}
            | self.record.to_dict()
            | {name: True for name, is_set in flags.items() if is_set}
        )


@dataclass(frozen=True, kw_only=True)
class StreamInfo:
    """A live stream. Bands are in Hz, on the axis of `SignalRecord.centre_hz`.

    Attributes:
        source: The source's name.
        description: The device and its settings.
        is_simulated: The source is a simulator.
        rate_hz: The sample rate.
        iq: Whether the samples are complex.
        band_hz: The band that the samples cover.
        passband_hz: The part of it that the radio's filters keep free of aliases.
        centre_freq_hz: The absolute frequency at which `centre_hz` is 0, if it is known.
        model: The model's name or path.
        is_mirrored: The samples are lower-sideband audio, so frequency falls as `centre_hz` rises.
    """

    source: str
    description: str
    is_simulated: bool
    rate_hz: float
    iq: bool
    band_hz: tuple[float, float]
    passband_hz: tuple[float, float]
    centre_freq_hz: float | None
    model: str
    is_mirrored: bool = False

    def to_freq_hz(self, centre_hz: float) -> float | None:
        """Return the absolute frequency of `centre_hz`, or None if it is not known."""
        if self.centre_freq_hz is None:
            return None
        return round(self.centre_freq_hz + (-centre_hz if self.is_mirrored else centre_hz), 2)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, for JSON."""
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class MonitorStatus:
    """A snapshot of a monitor.

    Attributes:
        state: The state of the stream.
        time_s: The end of the samples scanned, from the stream's first sample.
        utc: The same moment in ISO 8601, once samples have arrived.
        counts: The keys of `COUNT_LABELS`, with the samples `heard`, the `signals` that have ended
            and the excerpts `classified`.
        open_count: The signals in progress.
        problems: The present faults of the source, the log and the clips, one line each.
    """

    state: State = "starting"
    time_s: float = 0.0
    utc: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    open_count: int = 0
    problems: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, for JSON."""
        return asdict(self)
