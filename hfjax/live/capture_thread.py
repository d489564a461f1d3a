"""Reading a source on its own thread, so that the network's time loses no samples."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from threading import Event, Thread

import numpy as np

from hfjax.core.errors import UserError
from hfjax.live.buffer import Buffer
from hfjax.live.clock import StreamClock
from hfjax.live.recorder import SigmfRecorder
from hfjax.live.source import Counts, Source
from hfjax.recordings.blocks import Block

BUFFER_S = 2.0
RECEIVE_TIMEOUT_S = 5.0
"""A device that sends nothing for this long is disconnected."""
_MAX_BUFFERED_SAMPLES, _MAX_BLOCK_SAMPLES = 1 << 25, 1 << 18
MAX_LAG_S = 0.5
"""A consumer whose block has waited this long is behind."""
_POLL_INTERVAL_S, _JOIN_TIMEOUT_S = 0.1, 2.0


class CaptureThread:
    """Fills a buffer of `buffer_s` from `source`, for `seconds` or until the stream ends.

    `drops_backlog` is as in `Buffer`.

    Attributes:
        clock: The time of day of the samples read so far.
        error: What ended the stream, if it failed. The blocks before it are still delivered.
        idle_s: How long `read_blocks` has been waiting for a block.
    """

    def __init__(
        self,
        source: Source,
        counts: Counts,
        seconds: float | None,
        buffer_s: float,
        drops_backlog: bool = False,
    ) -> None:
        rate_hz = source.sampling.rate_hz
        self.clock = StreamClock(rate_hz, may_pause=source.supports_backpressure)
        self.error: Exception | None = None
        self.idle_s = 0.0
        self._source, self._counts = source, counts
        self._received_count = 0
        self._current_block: Block | None = None
        self._max_sample_count = math.inf if seconds is None else max(1, round(seconds * rate_hz))
        capacity = round(min(buffer_s * rate_hz, _MAX_BUFFERED_SAMPLES))
        self._buffer = Buffer(capacity, source.supports_backpressure, counts, drops_backlog)
        self._stop_event = Event()
        self._is_stop_requested = False
        self._thread = Thread(target=self._fill_buffer, name="hfjax capture", daemon=True)

    def read_blocks(self, recorder: SigmfRecorder | None = None) -> Iterator[Block]:
        """Start the thread, and yield what it has buffered as one block at a time.

        `recorder` saves each block after its consumer, so the disk adds nothing to the latency.
        """
        return (block for block in self.poll_blocks(recorder) if block is not None)

    def poll_blocks(self, recorder: SigmfRecorder | None) -> Iterator[Block | None]:
        """As `read_blocks`, but also yield None ten times a second while there is no block."""
        self._thread.start()
        may_be_idle = self._source.supports_backpressure or self._source.reconnects
        while (
            blocks := self._buffer.take_blocks(_MAX_BLOCK_SAMPLES, _POLL_INTERVAL_S)
        ) is not None:
            if blocks:
                self.idle_s = 0.0
                samples = np.concatenate([block.samples for block in blocks])
                self._current_block = replace(blocks[0], samples=samples)
            else:
                self.idle_s += _POLL_INTERVAL_S
                self._current_block = None
            yield self._current_block
            try:
                if recorder and self._current_block:
                    recorder.write_block(self._current_block)
            except OSError as error:
                self.error = error
                return
            if self.idle_s > RECEIVE_TIMEOUT_S and not may_be_idle:
                self._counts.disconnects += 1
                self.error = UserError(
                    f"the device sent nothing for {RECEIVE_TIMEOUT_S:g} s; check its cable"
                )
                return
            if self._is_stop_requested:
                self._stop_source()

    def is_lagging(self) -> bool:
        """Return whether the consumer lags the source in real time.

        A file on a pipe keeps the buffer full too, but its samples wait for less than they last.
        """
        if (block := self._current_block) is None:
            return False
        backlog_s = (self._received_count - block.index) / self._source.sampling.rate_hz
        min_lag_s = 0.8 * backlog_s if self._source.supports_backpressure else 0.0
        return time.perf_counter() - block.arrival_s > max(MAX_LAG_S, min_lag_s)

    def request_stop(self) -> None:
        """End `read_blocks` once the buffer is empty. It takes no lock, for a signal handler."""
        self._is_stop_requested = True

    def close(self) -> None:
        """Stop the source, and wait for a device to be released."""
        self._stop_source()
        # A thread that is blocked on a pipe cannot be woken, and has nothing to release.
        if self._thread.is_alive() and not self._source.supports_backpressure:
            self._thread.join(_JOIN_TIMEOUT_S)

    def _stop_source(self) -> None:
        self._stop_event.set()
        self._buffer.close()

    def _fill_buffer(self) -> None:
        try:
            with closing(self._source.read_blocks(self._counts, self._stop_event)) as blocks:
                for block in self.clock.observe_blocks(blocks):
                    if block.end > self._max_sample_count:
                        length = max(1, int(self._max_sample_count) - block.index)
                        block = replace(block, samples=block.samples[:length])
                    self._received_count = block.end
                    self._buffer.put_block(block)
                    if block.end >= self._max_sample_count:
                        break
        except Exception as error:  # The caller's thread raises it again.
            self.error = error
        finally:
            self._buffer.close()
