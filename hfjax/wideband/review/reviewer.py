"""Grouping a recording's segments into transmissions, and checking the name of each.

A window is too short for slow modes and for exact bauds, but a transmission is not.
"""

import functools
from collections import deque
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from hfjax.core.types import NOISE, Segment
from hfjax.inference.pipeline import Event, Gap
from hfjax.inference.recogniser import Classifier, ScoredSegment
from hfjax.recordings.blocks import ChannelBlock

if TYPE_CHECKING:
    from hfjax.wideband.review.checks import TransmissionChecker

# WSPR's 111 s fit.
MAX_AUDIO_S = 120.0
# A segment is reported about 3 s after it ends.
_HISTORY_S = MAX_AUDIO_S + 10
_MAX_PAUSE_S, _MIN_DURATION_S = 4.0, 0.6
# The Bhattacharyya coefficient of two segments' protocol probabilities, if they are one signal.
_MIN_SIMILARITY = 0.5
# A segment starts on a hop, which may be after its preamble.
_LEAD_S = 0.3


@dataclass
class _Transmission:
    """Consecutive segments of one signal, and the pauses within and after it."""

    probability_sum: Float[np.ndarray, " classes"]
    hop_count: int = 0
    segments: list[Segment] = field(default_factory=list)
    audio: list[Float[np.ndarray, " _n"]] = field(default_factory=list)


class SegmentReviewer:
    """Takes a pipeline's events, and returns its segments once their transmission has ended."""

    def __init__(self, runtime: Classifier) -> None:
        self._runtime, self._card = runtime, runtime.card
        protocols = [name for name in dict.fromkeys(self._card.protocols) if name != NOISE]
        self._membership = np.equal.outer(self._card.protocols, protocols)
        self._blocks: deque[tuple[int, np.ndarray]] = deque()
        self._run_start_s, self._sample_count = 0.0, 0
        self._transmission: _Transmission | None = None

    @functools.cached_property
    def _checker(self) -> "TransmissionChecker":
        from hfjax.wideband.review.checks import TransmissionChecker  # Noise needs no checks.

        return TransmissionChecker(self._runtime)

    def process_event(self, event: Event) -> list[Segment]:
        """Take the next `event`, and return the segments that are now final."""
        match event:
            case ChannelBlock():
                self._append_block(event)
            case Gap():
                self._blocks.clear()
                self._sample_count = 0
                return self.end_transmission()
            case ScoredSegment(segment):
                # The checks read real audio.
                return [segment] if self._card.iq else self._append_segment(event)
        return []

    def end_transmission(self) -> list[Segment]:
        """End the open transmission, and return its segments."""
        transmission, self._transmission = self._transmission, None
        if transmission is None:
            return []
        segments = transmission.segments
        count = len(segments) - (segments[-1].protocol == NOISE)
        if segments[count - 1].end_s - segments[0].start_s < _MIN_DURATION_S:
            return segments
        audio = np.concatenate(transmission.audio[:count])
        decision = self._checker.decide_name(
            audio, transmission.probability_sum, transmission.hop_count
        )
        if decision is None:
            return segments
        protocol, mode, confidence = decision.protocol, decision.mode, round(decision.confidence, 4)
        renamed: list[Segment] = []
        for segment in segments:
            is_pause = segment.protocol == NOISE
            if renamed and renamed[-1].protocol == (NOISE if is_pause else protocol):
                renamed[-1] = replace(renamed[-1], end_s=segment.end_s)
            elif is_pause:
                renamed.append(segment)
            else:
                renamed.append(
                    replace(segment, protocol=protocol, mode=mode, confidence=confidence)
                )
        return renamed

    def _append_block(self, block: ChannelBlock) -> None:
        self._run_start_s = block.run_start_s
        oldest_index = self._sample_count - _HISTORY_S * self._card.rate_hz
        while self._blocks and self._blocks[0][0] + len(self._blocks[0][1]) < oldest_index:
            self._blocks.popleft()
        self._blocks.append((self._sample_count, block.samples))
        self._sample_count += len(block.samples)

    def _read_audio(self, segment: Segment, lead_s: float) -> Float[np.ndarray, " n"]:
        """Return the samples of `segment` and the `lead_s` before it, or the last `MAX_AUDIO_S`."""
        start_s = max(segment.start_s - lead_s, segment.end_s - MAX_AUDIO_S)
        start, end = (
            round((time_s - self._run_start_s) * self._card.rate_hz)
            for time_s in (start_s, segment.end_s)
        )
        return np.concatenate(
            [block[max(start - first, 0) : max(end - first, 0)] for first, block in self._blocks]
        )

    def _append_segment(self, scored: ScoredSegment) -> list[Segment]:
        segment = scored.segment
        finished = [] if self._continues_transmission(scored) else self.end_transmission()
        if segment.protocol != NOISE:
            self._transmission = self._transmission or _Transmission(0 * scored.probability_sum)
            self._transmission.probability_sum += scored.probability_sum
            self._transmission.hop_count += scored.hop_count
        if self._transmission is None:
            return [*finished, segment]
        lead_s = 0.0 if self._transmission.segments else _LEAD_S
        self._transmission.segments.append(segment)
        self._transmission.audio.append(self._read_audio(segment, lead_s))
        return finished

    def _continues_transmission(self, scored: ScoredSegment) -> bool:
        transmission, segment = self._transmission, scored.segment
        if transmission is None or segment.end_s - transmission.segments[0].start_s > MAX_AUDIO_S:
            return False
        if segment.protocol == NOISE:
            return segment.end_s - segment.start_s <= _MAX_PAUSE_S
        old, new = (part.probability_sum @ self._membership for part in (transmission, scored))
        return np.sqrt(old * new).sum() >= _MIN_SIMILARITY * np.sqrt(old.sum() * new.sum())
