"""What the capture loop needs from a source of samples."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from threading import Event

from hfjax.core.types import Sampling
from hfjax.recordings.blocks import Block

BLOCK_S = 0.01
"""The duration that each read requests from a device."""
PASSBAND_FRACTION = 0.4
"""A radio's decimation filters reject aliases within this fraction of the rate from the centre."""


@dataclass
class Counts:
    """Each sample is processed (`heard`), lost before it reached hfjax, or dropped by hfjax.

    The other fields count events.
    """

    heard: int = 0
    lost: int = 0
    dropped: int = 0
    gaps: int = 0
    overflows: int = 0
    out_of_sequence: int = 0
    timeouts: int = 0
    bad_packets: int = 0
    disconnects: int = 0


@dataclass(frozen=True)
class Source:
    """An opened device or pipe.

    `read_blocks` runs on the capture thread until the event is set, and counts its own faults. A
    source that `supports_backpressure` is a pipe: it may pause, and its samples are never dropped.
    One that `reconnects` outlasts an outage, and counts a disconnect for each.

    `passband_hz` is the band that a radio's filters keep free of aliases, and `spur_hz` is its
    local oscillator's position, both from the centre.
    """

    name: str
    description: str
    sampling: Sampling
    read_blocks: Callable[[Counts, Event], Generator[Block]]
    supports_backpressure: bool = False
    reconnects: bool = False
    is_simulated: bool = False
    passband_hz: tuple[float, float] | None = None
    spur_hz: float | None = None
