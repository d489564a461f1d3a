"""What the server shows: a live source, a recording or a log, behind one interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from hfjax.web.audio import Audio
from hfjax.web.occupancy import Spans
from hfjax.web.signal_index import IndexedSignal, SignalIndex
from hfjax.web.waterfall import Waterfall


@dataclass(frozen=True, kw_only=True)
class SessionStatus:
    """The source, its state, and the page's axes.

    Attributes:
        state: "starting", "running", "reconnecting", "stopped" or "failed". A log is first
            "loading". A recording is "scanning", and then "finished" or "failed".
        problems: Current faults, in words.
        counts: The fault counters that are not 0, by their wording.
        band_hz: The limits of the frequency axis.
        origin_hz: The absolute frequency of 0 on that axis, if it is known.
        is_mirrored: Absolute frequency falls as the axis rises.
        observed_spans: When samples were examined, on the time axis.
        origin_unix_s: The Unix time of 0 on that axis, if it is known.
        progress: The fraction of a recording that has been scanned, if its length is known.
    """

    kind: Literal["live", "recording", "log"]
    name: str
    description: str = ""
    is_simulated: bool = False
    state: str
    problems: tuple[str, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)
    band_hz: tuple[float, float]
    origin_hz: float | None = None
    is_mirrored: bool = False
    observed_spans: Spans
    origin_unix_s: float | None = None
    progress: float | None = None


class Session(ABC):
    """A source's signals and waterfall. The server calls its methods from several threads."""

    poll_interval_s = 0.1

    def __init__(self, waterfall: Waterfall | None) -> None:
        self.index, self.waterfall = SignalIndex(), waterfall

    @abstractmethod
    def poll_source(self) -> None:
        """Bring `index` and `waterfall` up to date. It is called every `poll_interval_s`."""

    @abstractmethod
    def get_status(self) -> SessionStatus:
        """Return the current status, without waiting."""

    @abstractmethod
    def read_audio(self, signal: IndexedSignal) -> Audio:
        """Return the audio of `signal`. Raises `UserError` with the reason if there is none."""

    def close(self) -> None:
        """Release the session's resources."""
        self.index.close()
