"""The streaming pipeline under `classify` and `listen`: blocks of samples in, events out."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace

from hfjax.core.types import Sampling, Segment
from hfjax.inference.recogniser import Classifier, Recogniser, ScoredSegment, check_streamable
from hfjax.recordings.blocks import Block, ChannelBlock, convert_blocks, prefetch_blocks
from hfjax.recordings.down_converter import DownConverter


@dataclass(frozen=True)
class Gap:
    """Samples are missing. The times are equal if the stream does not count them."""

    start_s: float
    end_s: float


@dataclass(frozen=True)
class Decision:
    """The segment in progress, after a window whose last block arrived at `arrival_s`."""

    current: Segment
    arrival_s: float


type Event = ScoredSegment | Gap | Decision | ChannelBlock
"""A `ScoredSegment` has ended. A `ChannelBlock` is the model's input, for meters and plots."""


class Pipeline:
    """Tunes a stream to the model's channel and classifies it. No filter or window spans a gap.

    Args:
        runtime: The model.
        sampling: The format of the input blocks.
        name: The `file` of each segment.

    Raises:
        UserError: The model cannot classify a stream, or the channel is outside the input's band.
    """

    def __init__(self, runtime: Classifier, sampling: Sampling, name: str) -> None:
        check_streamable(runtime.card)
        self._runtime, self._sampling, self._name = runtime, sampling, name
        self._spike_hz = -sampling.usb_offset_hz if sampling.iq else None
        self.delay_s = DownConverter(sampling, runtime.card.sampling).delay_s
        """The filters' delay."""

    def process_blocks(self, blocks: Iterable[Block], is_live: bool = True) -> Generator[Event]:
        """Yield the events of one stream, each as soon as its input has been read.

        Unless `is_live`, there are no `Decision`s, and a thread reads and tunes the next block
        while the network runs.
        """
        channel = convert_blocks(blocks, self._sampling, self._runtime.card.sampling)
        recogniser = Recogniser(self._runtime, self._spike_hz)
        gap_start_s = None
        for block in channel if is_live else prefetch_blocks(channel):
            if gap_start_s is not None:
                yield Gap(gap_start_s, block.run_start_s)
                recogniser, gap_start_s = Recogniser(self._runtime, self._spike_hz), None
            previous_hop_count = recogniser.hop_count
            segments = recogniser.feed_scored(block.samples)
            has_new_hop = recogniser.hop_count > previous_hop_count
            if block.is_run_end:
                segments += recogniser.finish_scored()
                gap_start_s = block.input_end_s
            elif is_live and has_new_hop and (current := recogniser.current):
                yield Decision(self._convert_to_stream_time(current, block), block.arrival_s)
            yield block
            for scored in segments:
                yield replace(scored, segment=self._convert_to_stream_time(scored.segment, block))

    def _convert_to_stream_time(self, segment: Segment, block: ChannelBlock) -> Segment:
        start_s = block.run_start_s + segment.start_s
        # Resampling rounds a run's length up.
        end_s = min(block.run_start_s + segment.end_s, block.input_end_s)
        return replace(
            segment,
            file=self._name,
            start_s=round(start_s, 6),
            end_s=round(end_s, 6),
            confidence=round(segment.confidence, 4),
        )
