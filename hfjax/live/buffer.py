"""The bounded buffer between the capture thread and the pipeline."""

from collections import deque
from threading import Condition

from hfjax.live.source import Counts
from hfjax.recordings.blocks import Block


class Buffer:
    """Stores `capacity` samples. When it is full, a writer that supports backpressure waits;
    otherwise the oldest blocks are dropped, and counted in `counts`: as few as will do, or all but
    the newest if it `drops_backlog`."""

    def __init__(
        self,
        capacity: int,
        supports_backpressure: bool,
        counts: Counts,
        drops_backlog: bool = False,
    ) -> None:
        self._capacity, self._counts = capacity, counts
        self._retained_count = 0 if drops_backlog else capacity
        self._supports_backpressure = supports_backpressure
        self._blocks: deque[Block] = deque()
        self._sample_count = 0
        self._is_closed = False
        self._changed = Condition()

    def put_block(self, block: Block) -> None:
        """Append `block`, unless the buffer is closed."""
        with self._changed:
            if self._supports_backpressure:
                self._changed.wait_for(
                    lambda: self._sample_count < self._capacity or self._is_closed
                )
            if self._is_closed:
                return
            self._blocks.append(block)
            self._sample_count += len(block.samples)
            if not self._supports_backpressure and self._sample_count > self._capacity:
                while self._sample_count > self._retained_count and len(self._blocks) > 1:
                    self._counts.dropped += len(self._pop_block().samples)
            self._changed.notify_all()

    def take_blocks(self, max_sample_count: int, timeout_s: float) -> list[Block] | None:
        """Remove the oldest contiguous blocks, until they reach `max_sample_count`.

        Returns no blocks after `timeout_s`, and None once the buffer is closed and empty.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._blocks or self._is_closed, timeout_s)
            if not self._blocks:
                return None if self._is_closed else []
            blocks = [self._pop_block()]
            while (
                self._blocks
                and self._blocks[0].is_contiguous_with(blocks[-1])
                and blocks[-1].end - blocks[0].index < max_sample_count
            ):
                blocks.append(self._pop_block())
            self._changed.notify_all()
            return blocks

    def close(self) -> None:
        """Accept no more blocks. Those already buffered can still be taken."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _pop_block(self) -> Block:
        self._sample_count -= len(self._blocks[0].samples)
        return self._blocks.popleft()
