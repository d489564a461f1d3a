"""Accumulating a model's evidence over a track, and deciding the track's protocol."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from hfjax.core.types import NOISE, UNKNOWN, Candidate
from hfjax.estimation.definitions import MIN_SCORE, score_class
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.signatures import list_protocols
from hfjax.inference.recogniser import Classifier, check_streamable
from hfjax.wideband.baseband import Excerpt
from hfjax.wideband.naming.windows import (
    WindowRenderer,
    choose_window_starts,
    count_window_samples,
)

CANDIDATE_COUNT = 3
ALE_PROTOCOL = "ale2g"
_MIN_EXCERPT_S = 4.0
_SNR_BANDWIDTH_HZ = 3000.0
# The budget of one excerpt. Its remaining windows are skipped after one that is this sure.
_CLASSIFIED_FRACTION, _MAX_WINDOW_COUNT, _SURE_PROBABILITY = 0.7, 6, 0.85
_SETTLED_WINDOW_COUNT, _SETTLED_PROBABILITY = 3, 0.9
# A weak signal's measurements lose this fraction of their weight against a name.
_WEAK_SNRS_DB, _WEAK_DISCOUNT = (5.0, 10.0), 0.9
# The estimators mistake a modulation more often than a sure model does, unlike a baud or a shift.
_MIN_MODULATION_SCORE, _WRONG_BAUD_SCORE = -2.5, -8.0
# No score raises a less likely protocol above `unknown`, so its definition is not even read.
_MIN_SCORED_PROBABILITY = 0.001
_MAX_NOISE_PROBABILITY, _MAX_STRONG_NOISE_PROBABILITY = 0.8, 0.3
_MIN_PROTOCOL_PROBABILITY = 0.3
# What `unknown` has at least, so that it prevails where the measurements reject the model's name.
_MIN_UNKNOWN_PROBABILITY = 0.03
# Noise alone gives a protocol up to this fraction of the probability of `noise`.
_NOISE_RESPONSE = 0.08
_UNKNOWN_DISCOUNT_EXPONENT = 3
# Factors for a mode that has failed a test, and for any other protocol than a proven one.
_EXCLUDED_MODE_FACTOR, _PROOF_FACTOR = 0.02, 1e-12
# Mean probabilities are raised to this power of the window count, up to a limit: the windows of
# one signal are far from independent.
_SHARPENING_EXPONENT, _MAX_SHARPENING = 0.25, 2.0


@dataclass(frozen=True)
class Decision:
    """A track's name. The fields are those of `SignalRecord`, and "noise" means no signal."""

    protocol: str
    mode: str | None
    confidence: float
    candidates: tuple[Candidate, ...]


@dataclass
class Evidence:
    """The sums over one track's classified windows.

    Attributes:
        weak_count: How many of them were too weak to measure, with fractions for those between.
    """

    window_count: int = 0
    probability_sum: Float[np.ndarray, " classes"] | float = 0.0
    weak_count: float = 0.0

    def add_windows(self, other: "Evidence") -> None:
        """Add the windows of `other`."""
        self.window_count += other.window_count
        self.weak_count += other.weak_count
        self.probability_sum = self.probability_sum + other.probability_sum


class Namer:
    """Names tracks with one model.

    Attributes:
        excerpt_s: The best length of an excerpt.

    Raises:
        UserError: The model was trained on aligned windows, or has no noise class.
    """

    def __init__(self, runtime: Classifier) -> None:
        card = runtime.card
        check_streamable(card)
        self._runtime, self._card = runtime, card
        self._window_s = card.window / card.rate_hz
        self.excerpt_s = max(_MIN_EXCERPT_S, self._window_s)
        self._protocols = list(dict.fromkeys(card.protocols))
        self._membership = np.equal.outer(card.protocols, self._protocols).astype(float)
        self._is_defined = np.equal.outer(card.protocols, list_protocols()).any(1)
        self._is_unknown = np.equal(card.protocols, UNKNOWN)
        self._is_signal = np.not_equal(card.protocols, NOISE)

    @functools.cached_property
    def _renderer(self) -> WindowRenderer:
        """Created on first use, since `classify` renders no windows."""
        return WindowRenderer(self._card)

    def add_excerpts(self, pairs: Sequence[tuple[Evidence, Excerpt]]) -> None:
        """Classify windows of each excerpt, batched across tracks, and add them to its evidence."""
        pending = []
        for evidence, excerpt in pairs:
            samples = excerpt.baseband.samples
            length = count_window_samples(self._card, excerpt.baseband.rate_hz)
            count = min(int(_CLASSIFIED_FRACTION * len(samples) / length), _MAX_WINDOW_COUNT)
            count = 1 if self.is_settled(evidence) else max(count, 1)
            starts = choose_window_starts(samples, length, count)
            pending.append((evidence, excerpt, starts.tolist()))
        while pending:
            windows = [
                self._renderer.render_window(item, starts.pop()) for _, item, starts in pending
            ]
            rows = np.exp(self._runtime.log_probabilities(np.stack(windows)), dtype=float)
            for (evidence, excerpt, starts), row in zip(pending, rows, strict=True):
                evidence.add_windows(Evidence(1, row, _rate_weakness(excerpt)))
                if (row * self._is_signal @ self._membership).max() > _SURE_PROBABILITY:
                    starts.clear()
            pending = [(evidence, item, starts) for evidence, item, starts in pending if starts]

    def is_settled(self, evidence: Evidence) -> bool:
        """Return whether more windows are unlikely to change the decision."""
        return (
            evidence.window_count >= _SETTLED_WINDOW_COUNT
            and self.decide_name(evidence).confidence >= _SETTLED_PROBABILITY
        )

    def decide_name(
        self,
        evidence: Evidence,
        measurements: Measurements | None = None,
        *,
        is_ale_decoded: bool = False,
        excluded_modes: Collection[str] = (),
        may_be_noise: bool = True,
    ) -> Decision:
        """Return the name that `evidence` gives a track, which is "noise" if it has no windows.

        Args:
            evidence: The track's windows.
            measurements: The track's parameters, which each mode's definition must fit. Their
                `sync_protocol` decides the protocol, unless the model prefers a taught class.
            is_ale_decoded: Whether 2G ALE words were decoded, which decides the protocol.
            excluded_modes: Modes that have failed a test, such as a search for their sync.
            may_be_noise: False if the detector has shown that the track is a signal.
        """
        weights = evidence.probability_sum * self._is_signal / max(evidence.window_count, 1)
        signal_probability = float(weights.sum())
        if is_ale_decoded and ALE_PROTOCOL in self._protocols:
            return self._decide_proven(weights, ALE_PROTOCOL)
        # A taught class may be built on a modem of the catalogue.
        is_user_class = weights @ (~self._is_defined & ~self._is_unknown) > signal_probability / 2
        if measurements and measurements.sync_protocol in self._protocols and not is_user_class:
            return self._decide_proven(weights, measurements.sync_protocol)
        is_keyed = measurements is not None and measurements.baud is not None
        if not signal_probability or (may_be_noise and self._is_noise(evidence, weights, is_keyed)):
            return Decision(NOISE, None, 1 - signal_probability, ())

        weights = weights / signal_probability
        # In a weak signal the model falls back on its prior, in which `unknown` is the commonest.
        weights[self._is_unknown] *= signal_probability**_UNKNOWN_DISCOUNT_EXPONENT
        if self._is_unknown.any():
            floor = max(_MIN_UNKNOWN_PROBABILITY, _NOISE_RESPONSE * (1 / signal_probability - 1))
            deficit = max(floor - weights @ self._is_unknown, 0)
            weights += deficit * self._is_unknown / self._is_unknown.sum()
        if measurements:
            scores = self._score_classes(measurements, weights)
            weight = 1 - _WEAK_DISCOUNT * evidence.weak_count / evidence.window_count
            weights *= np.exp(np.maximum(scores, weight * scores))
        if excluded_modes:
            weights[[name in excluded_modes for name in self._card.classes]] *= (
                _EXCLUDED_MODE_FACTOR
            )
        return self._create_decision(self._sharpen_weights(weights, evidence.window_count))

    def _decide_proven(self, weights: Float[np.ndarray, " classes"], protocol: str) -> Decision:
        is_proven = np.equal(self._card.protocols, protocol)
        weights = (weights + 1e-6) * np.where(is_proven, 1, _PROOF_FACTOR)
        return self._create_decision(weights / weights.sum())

    def _is_noise(
        self, evidence: Evidence, signal_means: Float[np.ndarray, " classes"], is_keyed: bool
    ) -> bool:
        noise_probability = 1 - float(signal_means.sum())
        if is_keyed or evidence.weak_count > evidence.window_count / 2:
            return noise_probability > _MAX_NOISE_PROBABILITY
        # Far above the floor, a real signal is not this much like noise.
        best_probability = float((signal_means @ self._membership).max())
        return noise_probability > max(_MAX_STRONG_NOISE_PROBABILITY, 2 * best_probability)

    def _score_classes(
        self, measurements: Measurements, weights: Float[np.ndarray, " classes"]
    ) -> Float[np.ndarray, " classes"]:
        scores = np.where(self._is_defined & bool(measurements.modulation), MIN_SCORE, 0.0)
        protocol_weights = self._membership @ (weights @ self._membership)
        for index in np.flatnonzero(protocol_weights > _MIN_SCORED_PROBABILITY):
            scores[index] = _score_name(
                measurements, self._card.protocols[index], self._card.classes[index]
            )
        return scores

    def _sharpen_weights(
        self, weights: Float[np.ndarray, " classes"], window_count: int
    ) -> Float[np.ndarray, " classes"]:
        """Return class probabilities that favour the likelier protocols, as evidence grows."""
        exponent = min(window_count**_SHARPENING_EXPONENT, _MAX_SHARPENING)
        weights = weights / weights.sum()
        weights *= (self._membership @ (weights @ self._membership)) ** (exponent - 1)
        return weights / weights.sum()

    def _create_decision(self, class_probabilities: Float[np.ndarray, " classes"]) -> Decision:
        probabilities = class_probabilities @ self._membership
        order = [i for i in np.argsort(-probabilities) if self._protocols[i] != NOISE]
        candidates = tuple(
            Candidate(self._protocols[index], min(float(probabilities[index]), 1.0))
            for index in order[:CANDIDATE_COUNT]
        )
        protocol, confidence = candidates[0]
        if confidence < _MIN_PROTOCOL_PROBABILITY and self._is_unknown.any():
            return Decision(
                UNKNOWN, None, float(class_probabilities @ self._is_unknown), candidates
            )
        mode = self._card.choose_mode(protocol, class_probabilities)
        return Decision(protocol, mode, confidence, candidates)


@functools.lru_cache(8192)
def _score_name(measurements: Measurements, protocol: str, class_name: str) -> float:
    """Return `score_class`, limited where only the modulation is against the name."""
    score = score_class(measurements, protocol, class_name)
    if score >= _MIN_MODULATION_SCORE or (measurements.baud and score <= _WRONG_BAUD_SCORE):
        return score
    modulation = Measurements(modulation=measurements.modulation)
    return _MIN_MODULATION_SCORE if score_class(modulation, protocol, class_name) < 0 else score


def _rate_weakness(excerpt: Excerpt) -> float:
    """Return 1 if the estimators often err at the excerpt's in-band SNR, down to 0 if rarely."""
    snr_db = excerpt.snr_db + 10 * math.log10(_SNR_BANDWIDTH_HZ / max(excerpt.bandwidth_hz, 1.0))
    return float(np.interp(snr_db, _WEAK_SNRS_DB, (1, 0)))
