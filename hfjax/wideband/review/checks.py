"""Naming one transmission in audio from the model's probabilities, its sync and its parameters.

A sync sequence proves a name. Without one, the blind measurements weight each definition. A name
that they do not support must then pass the tests that its own definition allows.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from hfjax.core.types import NOISE, UNKNOWN
from hfjax.estimation.analysis import measure_audio
from hfjax.estimation.channel import extract_channel
from hfjax.estimation.definitions import CLOCK_TOLERANCE, score_class
from hfjax.estimation.hypotheses import lacks_symbol_clock, measure_outside_ratio
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.serial_sync import SYNC_GAPS_S, find_serial_sync, list_sync_protocols
from hfjax.estimation.signatures import list_class_signatures
from hfjax.inference.recogniser import HOPS_PER_WINDOW, Classifier
from hfjax.wideband.naming.namer import Decision, Evidence, Namer
from hfjax.wideband.slotted.modes import PROTOCOLS as SLOTTED_PROTOCOLS

_SURE_PROBABILITY = 0.95
# Sync sequences are searched for only if the model gives their protocols this much.
_MIN_SLOTTED_PROBABILITY, _MIN_SERIAL_PROBABILITY = 0.15, 0.01
_MAX_MEASURED_S, _MAX_SYNC_BLOCK_COUNT = 12.0, 5
_CHANNEL_CENTRE_HZ, _CHANNEL_WIDTH_HZ = 1800.0, 2400.0
# The measured signal must be the one that the model named, and not one of several.
_MIN_POWER_FRACTION = 0.5
# Several of these share a channel, and then measure as one wide signal of another modulation.
_CROWDED_PROTOCOLS, _MIN_CROWDED_WIDTH_HZ = ("cw", "psk", "rtty", *SLOTTED_PROTOCOLS), 300.0
# A signal that is plainly there needs this confidence for a name that no measurement supports.
_MIN_CONFIDENCE, _PLAIN_SIGNAL_PROBABILITY = 0.6, 0.75
# A protocol is tested against those of its modes that have this fraction of its probability.
_MIN_MODE_FRACTION, _MAX_TESTED_NAME_COUNT = 0.03, 2
# Interference and birdies give a signal of the right width up to 0.3.
_MAX_OUTSIDE_RATIO = 0.5
# The name of continuous FSK with no more specific one. ARQ bursts are shorter than this.
_GENERIC_FSK, _MIN_UNBROKEN_S = "fsk", 2.0
_MAINS_PERIODS_S, _MIN_NOISE_WIDTH_HZ = (1 / 50, 1 / 60, 1 / 100, 1 / 120), 2000.0


class TransmissionChecker:
    """Names transmissions with one model's classes."""

    def __init__(self, runtime: Classifier) -> None:
        self._card, self._namer = runtime.card, Namer(runtime)
        self._classes, self._protocols = np.array([self._card.classes, self._card.protocols])
        self._is_slotted = np.equal.outer(self._protocols, SLOTTED_PROTOCOLS).any(1)

    def decide_name(
        self,
        audio: Float[np.ndarray, " n"],
        probability_sum: Float[np.ndarray, " classes"],
        hop_count: int,
    ) -> Decision | None:
        """Return the name of `audio`, or None if the model is sure and the checks agree.

        Args:
            audio: One transmission, at the model's rate.
            probability_sum: The sum of the class probabilities of its hops that are not noise.
            hop_count: The number of those hops.
        """
        card, weights = self._card, probability_sum * (self._protocols != NOISE)
        is_plain = weights.sum() >= _PLAIN_SIGNAL_PROBABILITY * hop_count
        weights = weights / weights.sum()
        likeliest = card.protocols[weights.argmax()]
        is_sure = weights @ (self._protocols == likeliest) >= _SURE_PROBABILITY
        if weights @ self._is_slotted >= _MIN_SLOTTED_PROBABILITY:
            if is_sure:
                return None
            from hfjax.wideband.slotted.audio import identify_slotted_signal  # Rarely needed.

            if record := identify_slotted_signal(audio, card.rate_hz, card.protocols):
                mode = record.mode if record.mode in card.classes else None
                return Decision(record.protocol, mode, record.confidence, record.candidates)
        margin = max(len(audio) - round(_MAX_MEASURED_S * card.rate_hz), 0) // 2
        window_count = max(hop_count // HOPS_PER_WINDOW, 1)
        evidence = Evidence(window_count, probability_sum * window_count / hop_count)
        decision = self._check_names(
            audio[margin : len(audio) - margin], evidence, weights, is_plain
        )
        return None if is_sure and decision.protocol == likeliest else decision

    def _check_names(
        self,
        audio: Float[np.ndarray, " n"],
        evidence: Evidence,
        weights: Float[np.ndarray, " classes"],
        is_plain: bool,
    ) -> Decision:
        def decide_name(measurements: Measurements | None) -> Decision:
            return self._namer.decide_name(
                evidence, measurements, excluded_modes=excluded_modes, may_be_noise=False
            )

        proven_protocol, absent_modes = self._search_serial_sync(audio, weights)
        excluded_modes = absent_modes if is_plain else set()
        if proven_protocol:
            return decide_name(Measurements(sync_protocol=proven_protocol))
        measurements = measure_audio(audio, self._card.rate_hz, _MIN_POWER_FRACTION)
        if _may_be_several_signals(measurements, decide_name(None).protocol):
            measurements = Measurements()
        decision = decide_name(measurements)
        if not is_plain or UNKNOWN not in self._protocols:
            return decision
        for _ in range(_MAX_TESTED_NAME_COUNT):
            protocol, is_member = decision.protocol, self._protocols == decision.protocol
            modes = self._classes[is_member & (weights >= _MIN_MODE_FRACTION * weights @ is_member)]
            if any(score_class(measurements, protocol, mode) > 0 for mode in modes):
                return decision
            if not self._fails_tests(audio, protocol, modes.tolist()):
                break
            excluded_modes.update(self._classes[is_member])
            decision = decide_name(measurements)
        if decision.protocol != UNKNOWN and decision.confidence < _MIN_CONFIDENCE:
            decision = Decision(UNKNOWN, None, 1 - decision.confidence, decision.candidates)
        return self._name_unknown(decision, measurements)

    def _search_serial_sync(
        self, audio: Float[np.ndarray, " n"], weights: Float[np.ndarray, " classes"]
    ) -> tuple[str | None, set[str]]:
        """Return the protocol that a sequence in `audio` proves, and the modes not found."""
        protocols = {
            protocol
            for protocol in list_sync_protocols()
            if weights @ (self._protocols == protocol) >= _MIN_SERIAL_PROBABILITY
        }
        matches = find_serial_sync(
            audio, self._card.rate_hz, _CHANNEL_CENTRE_HZ, protocols, _MAX_SYNC_BLOCK_COUNT
        )
        protocols -= {match.protocol for match in matches}
        absent_modes = {
            mode
            for mode, protocol in zip(self._card.classes, self._card.protocols, strict=True)
            if protocol in protocols and len(audio) > SYNC_GAPS_S.get(mode, 0) * self._card.rate_hz
        }
        return next((match.protocol for match in matches if match.is_proof), None), absent_modes

    def _fails_tests(self, audio: Float[np.ndarray, " n"], protocol: str, modes: list[str]) -> bool:
        """Return whether `audio` is too wide for `modes`, or lacks their symbol clock."""
        signatures = {item for mode in modes for item in list_class_signatures(protocol, mode)}
        if not signatures or protocol in _CROWDED_PROTOCOLS:
            return False
        channel = extract_channel(audio, self._card.rate_hz, _CHANNEL_CENTRE_HZ, _CHANNEL_WIDTH_HZ)
        if channel is None:
            return False
        width_hz = min(max(signature.width_hz for signature in signatures), channel.rate_hz / 2)
        is_too_wide = measure_outside_ratio(channel, width_hz) > _MAX_OUTSIDE_RATIO
        return is_too_wide or lacks_symbol_clock(channel, signatures)

    def _name_unknown(self, decision: Decision, measured: Measurements) -> Decision:
        """Return `decision`, unless it is `unknown` for continuous FSK or for power-line noise."""
        if decision.protocol != UNKNOWN:
            return decision
        is_continuous = (measured.unbroken_s or 0) > _MIN_UNBROKEN_S and not measured.duty_cycle
        if measured.baud and is_continuous and _GENERIC_FSK in self._protocols:
            return replace(decision, protocol=_GENERIC_FSK)
        is_buzz = np.isclose(measured.period_s or 0, _MAINS_PERIODS_S, CLOCK_TOLERANCE).any()
        is_wide = (measured.bandwidth_hz or 0) > _MIN_NOISE_WIDTH_HZ
        if is_buzz and is_wide and measured.modulation is None:
            return replace(decision, protocol=NOISE)
        return decision


def _may_be_several_signals(measured: Measurements, protocol: str) -> bool:
    """Return whether several signals of `protocol` can explain why `measured` does not fit it."""
    is_wide = (measured.bandwidth_hz or 0) > _MIN_CROWDED_WIDTH_HZ
    return (
        protocol in _CROWDED_PROTOCOLS
        and (is_wide or measured.modulation == "multicarrier")
        and score_class(Measurements(modulation=measured.modulation), protocol, protocol) < 0
    )
