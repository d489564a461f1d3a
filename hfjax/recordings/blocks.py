"""Blocks of a stream that may have gaps, and their conversion to a model's sample format."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from hfjax.core.types import Sampling
from hfjax.recordings.down_converter import DownConverter
from hfjax.recordings.resampler import Samples

_MAX_DC_LEAKAGE = 3e-5  # The channel filter's 90 dB.


@dataclass(frozen=True)
class Block:
    """Consecutive samples of a file or a live source."""

    samples: Samples
    index: int
    """The number of samples since the start of the stream, including lost ones."""
    arrival_s: float = field(default_factory=time.perf_counter)
    is_discontinuous: bool = False
    """The block follows a retune or a pause, which `index` does not show."""

    @property
    def end(self) -> int:
        """The index after the last sample."""
        return self.index + len(self.samples)

    def is_contiguous_with(self, previous: "Block") -> bool:
        """Return whether this block follows `previous` with no gap."""
        return self.index == previous.end and not self.is_discontinuous


@dataclass(frozen=True)
class ChannelBlock:
    """Converted samples, perhaps none, from a run with no gap. Times are the stream's."""

    samples: Samples
    run_start_s: float
    input_end_s: float
    """The end of the input so far. The filters' delay keeps `samples` behind it."""
    arrival_s: float
    is_run_end: bool


def convert_blocks(
    blocks: Iterable[Block], source: Sampling, target: Sampling
) -> Iterator[ChannelBlock]:
    """Convert `blocks` from the `source` format to `target`, restarting the filters at each gap.

    Raises `UserError` if the channel is outside the source's band.
    """

    def wrap_samples(samples: Samples, block: Block, is_run_end: bool) -> ChannelBlock:
        times_s = run_start / source.rate_hz, block.end / source.rate_hz
        return ChannelBlock(samples, *times_s, block.arrival_s, is_run_end)

    converter = DownConverter(source, target)
    previous: Block | None = None
    for block in blocks:
        if previous is None:
            run_start = block.index
        elif not block.is_contiguous_with(previous):
            yield wrap_samples(converter.finish(), previous, is_run_end=True)
            converter, run_start = DownConverter(source, target), block.index
        samples = converter.feed(block.samples)
        if source.iq and not target.iq:
            samples = _zero_dc_leakage(samples, block)
        yield wrap_samples(samples, block, is_run_end=False)
        previous = block
    if previous is not None:
        yield wrap_samples(converter.finish(), previous, is_run_end=True)


def prefetch_blocks[Item](blocks: Iterator[Item], depth: int = 1) -> Iterator[Item]:
    """Yield `blocks`, with a thread producing up to `depth` more while the caller works on each."""
    executor = ThreadPoolExecutor(1)
    try:
        futures = deque(executor.submit(next, blocks, None) for _ in range(depth))
        while (block := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, blocks, None))
            yield block
    finally:
        executor.shutdown(cancel_futures=True)


def _zero_dc_leakage(samples: Samples, block: Block) -> Samples:
    """Constant IQ is digital silence, such as a squelched cu8 stream. A model ignores the level,
    and would classify the rounding error that the filters leave of it."""
    with np.errstate(over="ignore", invalid="ignore"):
        dc_level = abs(block.samples.sum()) / max(len(block.samples), 1)
    if not np.isfinite(dc_level):
        return samples
    return np.where(np.abs(samples) < _MAX_DC_LEAKAGE * dc_level, np.float32(0), samples)
