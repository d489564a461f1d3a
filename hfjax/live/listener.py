"""The capture loop: a live source's blocks into the pipeline, and its segments out."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from hfjax.core.types import Segment
from hfjax.inference.pipeline import Decision, Gap, Pipeline
from hfjax.inference.recogniser import Classifier, ScoredSegment
from hfjax.live.capture_thread import BUFFER_S, CaptureThread
from hfjax.live.level_meter import LevelMeter
from hfjax.live.recorder import SigmfRecorder
from hfjax.live.source import Counts, Source
from hfjax.recordings.blocks import Block, ChannelBlock


@dataclass
class Status:
    """`level_db` is the channel's power relative to full scale. `current` is the segment in
    progress, which later samples may change."""

    counts: Counts = field(default_factory=Counts)
    time_s: float = 0.0
    level_db: float = -math.inf
    current: Segment | None = None


class Listener:
    """Iterate over it for each segment as it ends. The stream starts with the iteration.

    If the source or the recording fails, the iteration yields the open segments and then raises
    `UserError` or `OSError`.

    Attributes:
        status: The counts, the level and the segment in progress, updated as samples arrive.
        on_gap: Called with the start and the end of each gap, in seconds.
        on_decision: Called with the seconds from the arrival of a window's last block to the
            update of `status.current`.
        delay_s: The filters' delay.
    """

    def __init__(
        self,
        source: Source,
        runtime: Classifier,
        *,
        freq_hz: float | None = None,
        seconds: float | None = None,
        recorder: SigmfRecorder | None = None,
        buffer_s: float = BUFFER_S,
    ) -> None:
        self.source, self.freq_hz, self.status = source, freq_hz, Status()
        self.on_gap: Callable[[float, float], None] = lambda start_s, end_s: None
        self.on_decision: Callable[[float], None] = lambda latency_s: None
        self._pipeline = Pipeline(runtime, source.sampling, source.name)
        self.delay_s = self._pipeline.delay_s
        self._capture = CaptureThread(source, self.status.counts, seconds, buffer_s)
        self._meter = LevelMeter(runtime.card.rate_hz)
        self._recorder = recorder
        if recorder:
            recorder.describe_stream(source.sampling, self._capture.clock, freq_hz)
        # A runtime's first call is slow, and would overflow the buffer.
        runtime.log_probabilities(runtime.card.generate_noise(1))
        self._segments = self._generate_segments()

    def __iter__(self) -> Iterator[Segment]:
        return self._segments

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._segments.close()
        self._release_resources()

    def stop(self) -> None:
        """End the iteration after the open segments. Any thread or signal handler may call it."""
        self._capture.request_stop()

    def _generate_segments(self) -> Generator[Segment]:
        try:
            for event in self._pipeline.process_blocks(self._read_blocks()):
                match event:
                    case ScoredSegment(segment):
                        yield self._add_live_fields(segment)
                    case Decision(current, arrival_s):
                        self.status.current = self._add_live_fields(current)
                        self.on_decision(time.perf_counter() - arrival_s)
                    case Gap(start_s, end_s):
                        self.status.counts.gaps += 1
                        self.on_gap(start_s, end_s)
                    case ChannelBlock(is_run_end=True):
                        self.status.current = None
                    case ChannelBlock(samples):
                        self._meter.update(samples)
                        self.status.level_db = self._meter.level_db
        finally:
            self._release_resources()
        if self._capture.error:
            raise self._capture.error

    def _read_blocks(self) -> Iterator[Block]:
        for block in self._capture.read_blocks(self._recorder):
            self.status.counts.heard += len(block.samples)
            self.status.time_s = block.end / self.source.sampling.rate_hz
            yield block

    def _add_live_fields(self, segment: Segment) -> Segment:
        utc = self._capture.clock.format_utc(segment.start_s)
        return replace(segment, utc=utc, freq_hz=self.freq_hz)

    def _release_resources(self) -> None:
        self._capture.close()
        if self._recorder:
            self._recorder.close()
