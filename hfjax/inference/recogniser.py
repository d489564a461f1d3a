"""From a stream of samples to segments of one protocol each.

Overlapping windows each classify the hops at their middle. A hidden Markov model over protocols
smooths them, and commits each hop a fixed number of hops later. The result does not depend on how
the stream is divided into blocks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, cast

import numpy as np
from jaxtyping import Bool, Float, Inexact
from numpy.lib.stride_tricks import sliding_window_view

from hfjax.core.arithmetic import ceil_div
from hfjax.core.errors import UserError
from hfjax.core.types import NOISE, UNKNOWN, Segment
from hfjax.inference.model_card import ModelCard
from hfjax.inference.runtime import Runtime
from hfjax.recordings.spurs import remove_spurs

HOPS_PER_WINDOW = 4
LAG_HOPS = 8

# Transition probabilities for one hop. A burst of two hops outweighs its start and its stop.
_START_OR_STOP_PROBABILITY, _CHANGE_PROBABILITY = 0.05, 0.0005
# Added to each emission probability, which bounds one window's likelihood ratio at about 1000.
_EMISSION_FLOOR = 1e-3
# `unknown` gets at least this fraction of a signal's probability, which a protocol must exceed.
_MIN_UNKNOWN_FRACTION = 0.3
_MAX_BATCH_SAMPLES = 1 << 21
# A window is noise unless it exceeds this fraction of its peak for this long, without its spurs.
# The network would otherwise classify a click, or the rounding error that a spur leaves.
_MIN_ACTIVE_AMPLITUDE, _MIN_ACTIVE_S = 1e-3, 0.1


class Classifier(Protocol):
    """What the recogniser needs of a runtime, with `hop_log_probabilities` if its card has hops."""

    @property
    def card(self) -> ModelCard: ...

    def log_probabilities(
        self, windows: Inexact[np.ndarray, "n window"]
    ) -> Float[np.ndarray, "n classes"]: ...


@dataclass(frozen=True)
class ScoredSegment:
    """A segment, with the sum of the class probabilities of its `hop_count` hops."""

    segment: Segment
    probability_sum: Float[np.ndarray, " classes"] = field(repr=False)
    hop_count: int


@dataclass(frozen=True)
class _Hop:
    class_probabilities: Float[np.ndarray, " classes"]
    emission: Float[np.ndarray, " protocols"]


@dataclass(frozen=True)
class _SegmentAccumulator:
    """Consecutive hops of one protocol, with the sum of their class probabilities."""

    protocol_index: int
    first_hop: int
    probability_sum: Float[np.ndarray, " classes"] = field(repr=False)
    hop_count: int = 1


def check_streamable(card: ModelCard) -> None:
    """Raise `UserError` for a model that would be confidently wrong on a continuous recording."""
    hint = "use the shipped field model, or train the field or blind preset"
    if card.aligned:
        raise UserError(f"this model was trained only on the starts of transmissions; {hint}")
    if NOISE not in card.protocols:
        raise UserError(f"this model has no noise class, so it would mislabel noise; {hint}")


class Recogniser:
    """Classifies samples in the model's format. Its segments cover the stream with no gap.

    Args:
        runtime: The model, as `hfjax.serve` returns it.
        spike_hz: The audio frequency of the receiver's DC spike, if the audio came from IQ.

    Raises:
        UserError: The model was trained on aligned windows, or has no noise class.
    """

    def __init__(self, runtime: Classifier, spike_hz: float | None = None) -> None:
        card = runtime.card
        check_streamable(card)
        self._runtime, self._card, self._spike_hz = runtime, card, spike_hz
        self.hop = card.hop_samples or max(1, card.window // HOPS_PER_WINDOW)
        self._window_step = self.hop * (card.hop_count or 1)
        self._protocols = list(dict.fromkeys(card.protocols))
        self._membership = np.equal.outer(card.protocols, self._protocols).astype(float)
        is_noise = np.equal(self._protocols, NOISE)
        self._transition_matrix = np.where(
            is_noise[:, None] | is_noise, _START_OR_STOP_PROBABILITY, _CHANGE_PROBABILITY
        )
        np.fill_diagonal(self._transition_matrix, 1)

        # The padding centres the first window on the first hops.
        self._buffered = np.zeros((card.window - self._window_step) // 2, card.dtype)
        self._sample_count = self._committed_count = 0
        self._pending_hops: list[_Hop] = []
        self._prior = np.ones(len(self._protocols))
        self._accumulator: _SegmentAccumulator | None = None

    @property
    def hop_count(self) -> int:
        """The number of hops that `current` covers."""
        if self._card.hop_count:
            return self._sample_count // self.hop
        return self._classified_count

    @property
    def _classified_count(self) -> int:
        return self._committed_count + len(self._pending_hops)

    @property
    def current(self) -> Segment | None:
        """The segment in progress. Later samples may change it.

        A model with several hops a window would lag by seconds, so reading this runs it on the
        latest samples, as if the stream had ended.
        """
        accumulator, prior = self._accumulator, self._prior
        hops = self._pending_hops + self._classify_tail(self.hop_count)
        messages = self._compute_backward_messages(hops)
        for hop_index, (hop, message) in enumerate(
            zip(hops, messages, strict=True), self._committed_count
        ):
            protocol_index = int((prior * message).argmax())
            accumulator = _accumulate_hop(accumulator, protocol_index, hop_index, hop)
            prior = self._advance_prior(prior, hop)
        return self._create_segment(accumulator).segment if accumulator else None

    def feed(self, samples: Inexact[np.ndarray, " n"]) -> list[Segment]:
        """Take the next `samples`, and return the segments that have ended.

        Raises `UserError` if a sample is not finite.
        """
        return [scored.segment for scored in self.feed_scored(samples)]

    def finish(self) -> list[Segment]:
        """End the stream, and return the remaining segments."""
        return [scored.segment for scored in self.finish_scored()]

    def feed_scored(self, samples: Inexact[np.ndarray, " n"]) -> list[ScoredSegment]:
        """`feed`, with each segment's class probabilities."""
        self._sample_count += len(samples)
        buffered = np.concatenate([self._buffered, samples], dtype=self._buffered.dtype)
        window_count = max((len(buffered) - self._card.window) // self._window_step + 1, 0)
        self._buffered = buffered[window_count * self._window_step :].copy()
        return self._append_hops(self._classify_windows(buffered, window_count))

    def finish_scored(self) -> list[ScoredSegment]:
        """`finish`, with each segment's class probabilities."""
        # A partial hop of under half the length joins the hop before it.
        expected_count = max(round(self._sample_count / self.hop), min(self._sample_count, 1))
        segments = self._append_hops(self._classify_tail(expected_count))
        while self._pending_hops:
            segments += self._commit_hop()
        if self._accumulator:
            segments.append(self._create_segment(self._accumulator, self._sample_count))
        self._accumulator = None
        return segments

    def _classify_tail(self, total_count: int) -> list[_Hop]:
        """Return the hops up to `total_count` whose windows are incomplete, padded with zeros."""
        missing_count = total_count - self._classified_count
        if missing_count <= 0:
            return []
        window_count = ceil_div(missing_count * self.hop, self._window_step)
        length = (window_count - 1) * self._window_step + self._card.window
        padded = np.pad(self._buffered, (0, max(length - len(self._buffered), 0)))
        return list(self._classify_windows(padded, window_count))[:missing_count]

    def _append_hops(self, hops: Iterable[_Hop]) -> list[ScoredSegment]:
        segments = []
        for hop in hops:
            self._pending_hops.append(hop)
            if len(self._pending_hops) > LAG_HOPS:
                segments += self._commit_hop()
        return segments

    def _classify_windows(
        self, samples: Inexact[np.ndarray, " n"], window_count: int
    ) -> Iterator[_Hop]:
        """Yield the hops of the first `window_count` windows of `samples`."""
        batch_size = max(1, _MAX_BATCH_SAMPLES // self._card.window)
        for start in range(0, window_count, batch_size):
            windows = sliding_window_view(samples, self._card.window)[:: self._window_step]
            batch = windows[start : min(start + batch_size, window_count)]
            for probabilities in self._classify_hops(batch):
                yield _Hop(probabilities, self._compute_emission(probabilities))

    def _compute_emission(
        self, class_probabilities: Float[np.ndarray, " classes"]
    ) -> Float[np.ndarray, " protocols"]:
        emission = class_probabilities @ self._membership
        if UNKNOWN in self._protocols:
            signal_probability = 1 - emission[self._protocols.index(NOISE)]
            index = self._protocols.index(UNKNOWN)
            emission[index] = max(emission[index], _MIN_UNKNOWN_FRACTION * signal_probability)
        return emission + _EMISSION_FLOOR

    def _classify_hops(
        self, windows: Inexact[np.ndarray, "n window"]
    ) -> Float[np.ndarray, "hops classes"]:
        """Return one row of class probabilities for each hop that `windows` cover."""
        prepared, is_active = self._prepare_windows(windows)
        if self._card.hop_count:
            log_probabilities = cast(Runtime, self._runtime).hop_log_probabilities(prepared)
        else:
            log_probabilities = self._runtime.log_probabilities(prepared)[:, None]
        is_noise = np.arange(len(self._card.classes)) == self._card.protocols.index(NOISE)
        probabilities = np.exp(log_probabilities, dtype=float)
        return np.concatenate(np.where(is_active[:, None, None], probabilities, is_noise))

    def _prepare_windows(
        self, windows: Inexact[np.ndarray, "n window"]
    ) -> tuple[Inexact[np.ndarray, "n window"], Bool[np.ndarray, " n"]]:
        """Return the network's input, and whether each window has enough signal to classify."""
        card = self._card
        peaks = np.abs(windows).max(1, keepdims=True)
        if not np.isfinite(peaks).all():
            raise UserError("the samples include NaN or infinite values; remove them")
        prepared = windows / np.maximum(peaks, np.finfo(np.float32).tiny)
        if not card.iq:
            for window in prepared:
                window[:] = remove_spurs(window, card.rate_hz, self._spike_hz)
        active_counts = np.count_nonzero(np.abs(prepared) > _MIN_ACTIVE_AMPLITUDE, axis=1)
        return prepared, active_counts >= min(_MIN_ACTIVE_S * card.rate_hz, card.window / 4)

    def _compute_backward_messages(self, hops: list[_Hop]) -> list[Float[np.ndarray, " protocols"]]:
        """Return, for each of `hops`, each protocol's likelihood of it and the later hops."""
        messages: list[np.ndarray] = []
        for hop in reversed(hops):
            future = self._transition_matrix @ messages[-1] if messages else 1
            messages.append(hop.emission * future)
        return messages[::-1]

    def _advance_prior(
        self, prior: Float[np.ndarray, " protocols"], hop: _Hop
    ) -> Float[np.ndarray, " protocols"]:
        posterior = prior * hop.emission
        return self._transition_matrix @ posterior / posterior.sum()

    def _commit_hop(self) -> list[ScoredSegment]:
        """Decide the oldest pending hop, and return the segment that it ends, if any."""
        message = self._compute_backward_messages(self._pending_hops)[0]
        protocol_index = int((self._prior * message).argmax())
        hop, previous = self._pending_hops.pop(0), self._accumulator
        self._prior = self._advance_prior(self._prior, hop)
        self._accumulator = _accumulate_hop(previous, protocol_index, self._committed_count, hop)
        self._committed_count += 1
        if previous and previous.protocol_index != protocol_index:
            return [self._create_segment(previous)]
        return []

    def _create_segment(
        self, accumulator: _SegmentAccumulator, end: int | None = None
    ) -> ScoredSegment:
        card, protocol = self._card, self._protocols[accumulator.protocol_index]
        protocol_sum = accumulator.probability_sum @ self._membership[:, accumulator.protocol_index]
        start = accumulator.first_hop * self.hop
        segment = Segment(
            start_s=start / card.rate_hz,
            end_s=(end or start + accumulator.hop_count * self.hop) / card.rate_hz,
            protocol=protocol,
            mode=card.choose_mode(protocol, accumulator.probability_sum),
            confidence=min(float(protocol_sum) / accumulator.hop_count, 1.0),
        )
        return ScoredSegment(segment, accumulator.probability_sum, accumulator.hop_count)


def _accumulate_hop(
    accumulator: _SegmentAccumulator | None, protocol_index: int, hop_index: int, hop: _Hop
) -> _SegmentAccumulator:
    """Return `accumulator` extended by `hop`, or a new one if the protocol has changed."""
    if accumulator is None or accumulator.protocol_index != protocol_index:
        return _SegmentAccumulator(protocol_index, hop_index, hop.class_probabilities)
    probability_sum = accumulator.probability_sum + hop.class_probabilities
    return _SegmentAccumulator(
        protocol_index, accumulator.first_hop, probability_sum, accumulator.hop_count + 1
    )
