"""The time of day of each sample in a live stream."""

import bisect
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from hfjax.recordings.blocks import Block
from hfjax.recordings.tuning import format_utc

MAX_LAG_S = 1.0
"""A pipe whose samples are this far behind the computer's clock has paused."""
# A shorter read found its samples already in the pipe, so it says nothing of their age.
_MIN_WAIT_S = 0.05


class _Anchor(NamedTuple):
    """From `start_s` on, a time in the stream plus `origin_s` is a Unix time."""

    start_s: float
    origin_s: float


class StreamClock:
    """Maps stream time to UTC by the computer's clock.

    A device counts the samples that it loses, so its first block fixes the mapping. A pipe does
    not: if it `may_pause`, as a squelched receiver does, the mapping moves after each pause.
    """

    def __init__(self, rate_hz: float, may_pause: bool) -> None:
        self._rate_hz, self._may_pause = rate_hz, may_pause
        self._anchors: list[_Anchor] = []
        self._max_block_s = 0.0

    def observe_blocks(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield `blocks` as they arrive, with the first after each pause marked discontinuous."""
        request_s = time.time()
        for block in blocks:
            arrival_s = time.time()
            origin_s = arrival_s - block.end / self._rate_hz
            if not self._anchors:
                self._anchors.append(_Anchor(0.0, origin_s))
            elif self._may_pause and self._track_pause(block, origin_s, arrival_s - request_s):
                block = replace(block, is_discontinuous=True)
            self._max_block_s = max(self._max_block_s, len(block.samples) / self._rate_hz)
            yield block
            request_s = time.time()

    def format_utc(self, time_s: float) -> str:
        """Return the ISO 8601 time, to a millisecond, of `time_s` in a stream that has started."""
        anchors = self._anchors  # The capture thread may replace it.
        # Segment times are rounded to a microsecond.
        index = bisect.bisect_right(anchors, time_s + 1e-6, key=lambda anchor: anchor.start_s) - 1
        return format_utc(datetime.fromtimestamp(anchors[index].origin_s + time_s, UTC))

    def _track_pause(self, block: Block, origin_s: float, wait_s: float) -> bool:
        """Update the mapping from a block's arrival, and return whether a pause preceded it."""
        latest = self._anchors[-1]
        if origin_s > latest.origin_s + MAX_LAG_S and wait_s > _MIN_WAIT_S:
            self._anchors.append(_Anchor(block.index / self._rate_hz, origin_s))
            # A writer with a large buffer is silent for as long as that buffer lasts.
            return wait_s > MAX_LAG_S + self._max_block_s
        if origin_s < latest.origin_s and len(self._anchors) > 1:
            # The samples are catching up, so that much of the pause was only a delay.
            if origin_s > self._anchors[-2].origin_s:
                self._anchors[-1] = latest._replace(origin_s=origin_s)
            else:
                self._anchors = self._anchors[:-1]
        return False
