"""Choosing between a wide track and the narrower ones on top of it.

A plateau with peaks is either one signal with pilots or ripple, or a receiver's noise passband or
a strong signal's skirt under separate signals. Their energies and their names decide which.
"""

import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise

from hfjax.core.types import NOISE, UNKNOWN
from hfjax.wideband.peaks import MAX_CHANNEL_BINS
from hfjax.wideband.protocol_widths import get_width_range_hz
from hfjax.wideband.signal_state import Signal

NONSPECIFIC_PROTOCOLS = frozenset({NOISE, UNKNOWN, "carrier"})
_MIN_LAYER_2_WIDTH_HZ = 3500

# A plateau is only a skirt if this fraction of its energy is in one peak, or for layer 2 in all.
_MIN_SKIRT_FRACTION = 0.75
# A peak this narrow may be the carrier of AM, whose sidebands have little of the power.
_MAX_CARRIER_BINS = 6
_MIN_CONFIDENCE, _MIN_INTERFERER_CONFIDENCE = 0.5, 0.8
# A weaker peak on a plateau may be its ripple.
_MIN_PROMINENT_EXCESS = 1.5
_MAX_PASSBAND_BINS = 800
_MAX_INNER_COUNT = 16
_MIN_ONSET_OFFSET_S = 0.5
_MIN_FRAGMENT_BINS, _MAX_FRAGMENT_DELAY_S = 40, 3.0
# A signal with no name is a spur if it is this weak, and a neighbour is this much stronger.
_MAX_SPUR_SNR_DB, _MIN_SPUR_MARGIN_DB, _MAX_SPUR_OFFSET_BINS = -3.0, 20.0, 1200
_MIN_STRONG_SNR_DB, _MIN_SPUR_CONFIDENCE = 5.0, 0.7
# It is a sidelobe if it is this wide, and touches a neighbour that is this much stronger.
_MIN_SIDELOBE_BINS, _MAX_SIDELOBE_GAP_BINS, _MIN_SIDELOBE_MARGIN_DB = 16, 4, 10.0


def update_nests(signals: Sequence[Signal]) -> None:
    """Add to the `inner` of each of `signals` those that lie on it, and mark those with `outer`."""
    ordered = sorted(signals, key=lambda signal: signal.track.peak.centre)
    centres = [signal.track.peak.centre for signal in ordered]
    for outer in signals:
        peak = outer.track.peak
        if not peak.layer and not outer.has_wide_name:
            continue
        start = bisect.bisect(centres, peak.low - MAX_CHANNEL_BINS / 2)
        end = bisect.bisect(centres, peak.high + MAX_CHANNEL_BINS / 2)
        inner = [signal for signal in ordered[start:end] if _is_inside(signal, outer)]
        for signal in inner:
            signal.outer[peak.layer] = outer
        inner = [signal for signal in inner if signal.track.peak.layer < peak.layer]
        known = dict.fromkeys(s for s in (*outer.inner, *inner) if not s.track.merged_into)
        outer.inner = sorted(known, key=lambda signal: -signal.track.energy)[:_MAX_INNER_COUNT]


def is_skirt(signal: Signal) -> bool:
    """Return whether `signal` is only what surrounds its inner signals, and needs no name."""
    energies = [
        inner.track.energy for inner in signal.inner if inner.track.peak.width > _MAX_CARRIER_BINS
    ]
    energy = sum(energies) if signal.track.peak.layer > 1 else max(energies, default=0)
    return bool(energies) and energy > _MIN_SKIRT_FRACTION * signal.track.energy


def is_ripple(signal: Signal) -> bool:
    """Return whether `signal` is a faint peak on a wide signal, and needs no name."""
    return signal.track.peak.excess < _MIN_PROMINENT_EXCESS and any(
        outer.has_wide_name and not _is_background(outer) for outer in signal.outer.values()
    )


def is_redundant(signal: Signal) -> bool:
    """Return whether `signal` is part of a signal in another layer, or is the noise under one."""
    return _is_background(signal) or is_part_of_signal(signal)


def is_part_of_signal(signal: Signal) -> bool:
    """Return whether `signal` is a pilot or ripple of a signal in a higher layer."""
    return any(
        _is_part(signal, outer) and not _is_background(outer)
        for outer in signal.outer.values()
        if not outer.track.merged_into
    )


def is_wide_signal(signal: Signal) -> bool:
    """Return whether `signal` is a plateau that is sure to be one signal with a wide protocol."""
    return (
        signal.track.peak.layer == 1
        and signal.has_wide_name
        and _has_name(signal, _MIN_INTERFERER_CONFIDENCE)
        and not _is_background(signal)
    )


def find_spurs(signals: Sequence[Signal]) -> set[Signal]:
    """Return the weak, unnamed `signals` that are on only while a strong neighbour is."""
    strong = [
        s
        for s in signals
        if s.snr_db > _MIN_STRONG_SNR_DB and s.decision.protocol != NOISE and not _is_background(s)
    ]
    return {
        signal
        for signal in signals
        if not _has_name(signal, _MIN_SPUR_CONFIDENCE)
        and any(_is_spur(signal, other) for other in strong)
    }


def _is_spur(signal: Signal, strong: Signal) -> bool:
    peak, strong_peak = signal.track.peak, strong.track.peak
    margin_db = strong.snr_db - signal.snr_db
    if margin_db < _MIN_SIDELOBE_MARGIN_DB:
        return False
    gap = max(peak.low - strong_peak.high, strong_peak.low - peak.high)
    is_sidelobe = abs(gap) <= _MAX_SIDELOBE_GAP_BINS and peak.width >= _MIN_SIDELOBE_BINS
    is_product = (
        signal.snr_db < _MAX_SPUR_SNR_DB
        and margin_db > _MIN_SPUR_MARGIN_DB
        and gap < _MAX_SPUR_OFFSET_BINS
    )
    is_during = strong.start_s - 1 < signal.start_s and signal.end_s < strong.end_s + 2
    return is_during and (is_sidelobe or is_product)


def find_fragments(signals: Sequence[Signal]) -> Iterator[tuple[Signal, Signal]]:
    """Yield the neighbours that are one wide signal with a notch. `signals` are in track order."""
    named = [signal for signal in signals if signal.track.peak.width >= _MIN_FRAGMENT_BINS]
    for lower, upper in pairwise(named):
        if (
            lower.track.peak.layer == upper.track.peak.layer
            and upper.track.peak.high - lower.track.peak.low <= MAX_CHANNEL_BINS
            and abs(lower.start_s - upper.start_s) < _MAX_FRAGMENT_DELAY_S
            and (lower.has_wide_name or upper.has_wide_name)
            and all(s.has_wide_name or s.decision.protocol == UNKNOWN for s in (lower, upper))
            and abs(lower.snr_db - upper.snr_db) < _MIN_SPUR_MARGIN_DB
            and not (is_redundant(lower) or is_redundant(upper))
        ):
            yield lower, upper
    for lower, upper in pairwise(signals):
        if _is_outlying_carrier(lower, upper) or _is_outlying_carrier(upper, lower):
            yield lower, upper


def _is_outlying_carrier(signal: Signal, modem: Signal) -> bool:
    """Return whether `signal` has no name, and is on with a wide `modem` in the same channel."""
    peak, modem_peak = signal.track.peak, modem.track.peak
    return (
        modem.has_wide_name
        and peak.layer == modem_peak.layer
        and max(peak.high, modem_peak.high) - min(peak.low, modem_peak.low) <= MAX_CHANNEL_BINS
        and signal.is_classified
        and signal.is_simultaneous_with(modem)
        and not (_has_name(signal, _MIN_INTERFERER_CONFIDENCE) or is_redundant(modem))
    )


def find_interferers(signals: Sequence[Signal]) -> Iterator[tuple[Signal, Signal]]:
    """Yield each of `signals` with each narrow signal in its band that is not part of it."""
    for outer in signals:
        for inner in outer.inner if outer.track.peak.layer == 1 else ():
            if (
                inner.track.peak.excess > _MIN_PROMINENT_EXCESS
                and _has_name(inner, _MIN_INTERFERER_CONFIDENCE)
                and not inner.has_wide_name
                and not inner.track.has_ended
                and (
                    inner.decision.protocol == outer.decision.protocol or not _is_part(inner, outer)
                )
                and (abs(inner.start_s - outer.start_s) > _MIN_ONSET_OFFSET_S or is_skirt(outer))
            ):
                yield outer, inner


def _is_inside(signal: Signal, outer: Signal) -> bool:
    peak, outer_peak = signal.track.peak, outer.track.peak
    overlap = min(peak.high, outer_peak.high) - max(peak.low, outer_peak.low)
    # Part of a wide signal's band can be divided from the rest by a notch.
    is_fragment = (
        outer.has_wide_name
        and peak.width + outer_peak.width - overlap <= MAX_CHANNEL_BINS
        and peak.width >= _MIN_FRAGMENT_BINS
        and signal.track.energy < outer.track.energy
        and not _has_name(signal, _MIN_CONFIDENCE)
    )
    if peak.layer == outer_peak.layer:
        (low_hz, high_hz), (outer_low_hz, outer_high_hz) = signal.band_hz, outer.band_hz
        is_within = 2 * (high_hz - low_hz) < outer_high_hz - outer_low_hz
        is_within &= outer_low_hz < (low_hz + high_hz) / 2 < outer_high_hz and outer.has_wide_name
    else:
        is_within = peak.layer < outer_peak.layer and (
            2 * overlap >= min(peak.width, outer_peak.width) or is_fragment
        )
    return is_within and signal.start_s <= outer.end_s and outer.start_s <= signal.end_s


def _has_name(signal: Signal, min_confidence: float) -> bool:
    decision = signal.decision
    return decision.protocol not in NONSPECIFIC_PROTOCOLS and decision.confidence >= min_confidence


def _is_part(signal: Signal, outer: Signal) -> bool:
    protocol, outer_protocol = signal.decision.protocol, outer.decision.protocol
    is_faint = signal.track.peak.excess < _MIN_PROMINENT_EXCESS
    is_earlier = signal.start_s < outer.start_s - _MAX_FRAGMENT_DELAY_S
    if is_earlier and protocol != outer_protocol and _has_name(signal, _MIN_INTERFERER_CONFIDENCE):
        return False
    if outer_protocol in NONSPECIFIC_PROTOCOLS:
        min_confidence = _MIN_INTERFERER_CONFIDENCE if is_faint else _MIN_CONFIDENCE
        return outer_protocol != NOISE and not _has_name(signal, min_confidence)
    return (
        protocol == outer_protocol
        or not _has_name(signal, _MIN_INTERFERER_CONFIDENCE)
        or is_faint
        # A keyed pilot looks like Morse.
        or (outer.has_wide_name and signal.is_simultaneous_with(outer))
        or (signal.has_wide_name and outer.track.peak.layer <= 1)
    )


def _is_background(outer: Signal) -> bool:
    if not outer.inner:
        return False
    if not outer.is_classified or is_skirt(outer):
        return True
    peak, protocol = outer.track.peak, outer.decision.protocol

    def get_fraction(signals: list[Signal]) -> float:
        return sum(signal.track.energy for signal in signals) / max(outer.track.energy, 1e-300)

    prominent = [s for s in outer.inner if s.track.peak.excess > _MIN_PROMINENT_EXCESS]
    named = [signal for signal in prominent if _has_name(signal, _MIN_CONFIDENCE)]
    if protocol in NONSPECIFIC_PROTOCOLS:
        is_passband = peak.width <= _MAX_PASSBAND_BINS and (bool(named) or protocol != UNKNOWN)
        return is_passband or get_fraction(prominent) > 0.3
    same_name = [signal for signal in outer.inner if signal.decision.protocol == protocol]
    if peak.layer > 1 and get_width_range_hz(protocol)[0] < _MIN_LAYER_2_WIDTH_HZ:
        has_carrier = outer.inner[0].track.peak.width <= _MAX_CARRIER_BINS
        if not has_carrier and any(signal.track.peak.layer == 1 for signal in same_name):
            return True
    if outer.has_wide_name:
        return get_fraction([s for s in named if not s.has_wide_name]) > 0.6
    if get_fraction(prominent) > _MIN_SKIRT_FRACTION:
        return True
    if same_name and (prominent or len(outer.inner) < 3):
        # Either the top of the signal, or narrow signals that give their name to the passband.
        is_top = sum(signal.track.peak.width for signal in same_name) > peak.width / 2.5
        return not is_top or len(same_name) > 3
    return get_fraction(named) > 0.3
