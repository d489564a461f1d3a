"""Finding every slotted transmission in one block of samples."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from hfjax.wideband.baseband import Baseband
from hfjax.wideband.slotted.cancellation import cancel_transmission
from hfjax.wideband.slotted.coarse import SyncCandidate, find_candidates
from hfjax.wideband.slotted.modes import Sync
from hfjax.wideband.slotted.noise import estimate_crowded_densities, estimate_noise_density
from hfjax.wideband.slotted.spectrum import BlockSpectrum
from hfjax.wideband.slotted.verification import Transmission, verify_candidate

_SNR_BANDWIDTH_HZ = 3000.0
_PASS_COUNT = 3
_MIN_CROWD_COUNT = 6
# WSJT-X reports FT8 down to -24 dB in 2.5 kHz.
_MIN_CROWDED_SNR_DB = -24.8
_MIN_SYMBOL_COUNT = 12
# A pass ends after this many false candidates in a row, and one more for each 100 Hz.
_MIN_FAILURE_COUNT, _FAILURES_PER_HZ = 3, 0.01
# What cancellation leaves of a transmission is weaker than it by at least this factor.
_RESIDUAL_POWER_FRACTION = 0.1


def find_transmissions(
    baseband: Baseband, syncs: Iterable[Sync], band_hz: tuple[float, float]
) -> list[Transmission]:
    """Return the transmissions in `baseband`, also those that its start or end cuts short.

    Args:
        baseband: The block.
        syncs: The sequences to search for.
        band_hz: The input frequencies between which their tones must lie.
    """
    duration_s = baseband.end_s - baseband.start_s
    usable = [sync for sync in syncs if duration_s * sync.baud >= _MIN_SYMBOL_COUNT]
    if not usable:
        return []
    spectrum = BlockSpectrum(baseband)
    band_hz = max(band_hz[0], spectrum.band_hz[0]), min(band_hz[1], spectrum.band_hz[1])
    if band_hz[0] >= band_hz[1]:
        return []
    cancelled: list[Transmission] = []
    usable.sort(key=lambda sync: sync.baud)
    for _, group in itertools.groupby(usable, lambda sync: sync.baud):
        group_syncs = list(group)
        for _ in range(_PASS_COUNT):
            if not _run_pass(spectrum, group_syncs, band_hz, cancelled):
                break
    found: list[Transmission] = []
    for transmission in sorted(cancelled, key=lambda transmission: -transmission.power):
        if not any(is_duplicate(transmission, other) for other in found):
            found.append(transmission)
    centres_hz = [transmission.centre_hz for transmission in found]
    is_crowded = _count_simultaneous(found) >= _MIN_CROWD_COUNT
    powers = np.array([transmission.power for transmission in found])
    if is_crowded:
        # Cancellation has removed from `powers` the leakage that makes up most of this noise.
        densities = np.array(estimate_crowded_densities(baseband, centres_hz))
    else:
        densities = np.array([estimate_noise_density(spectrum, centre) for centre in centres_hz])
        symbol_noises = densities * [transmission.sync.baud for transmission in found]
        powers = np.maximum(powers - symbol_noises, symbol_noises / 2)
    snrs_db = (10 * np.log10(powers / densities / _SNR_BANDWIDTH_HZ)).tolist()
    return [
        replace(
            transmission,
            start_s=transmission.start_s + baseband.start_s,
            snr_db=snr_db,
            is_buried=is_crowded and snr_db < _MIN_CROWDED_SNR_DB,
        )
        for transmission, snr_db in zip(found, snrs_db, strict=True)
    ]


def _count_simultaneous(transmissions: Sequence[Transmission]) -> int:
    """Return the largest number of FT8's transmissions that are on air together."""
    spans_s = [(item.start_s, item.end_s) for item in transmissions if item.sync.protocol == "ft8"]
    return max(
        (sum(start <= time < end for start, end in spans_s) for time, _ in spans_s), default=0
    )


def _run_pass(
    spectrum: BlockSpectrum,
    syncs: Sequence[Sync],
    band_hz: tuple[float, float],
    cancelled: list[Transmission],
) -> bool:
    """Cancel transmissions, and append them to `cancelled`. Return whether there were any."""
    initial_count, failure_count = len(cancelled), 0
    max_failure_count = _MIN_FAILURE_COUNT + _FAILURES_PER_HZ * (band_hz[1] - band_hz[0])
    for candidate in find_candidates(spectrum, syncs, band_hz):
        if any(_is_same_sync(candidate, other) for other in cancelled):
            continue
        if transmission := verify_candidate(spectrum, candidate):
            cancel_transmission(spectrum, transmission)
            cancelled.append(transmission)
            failure_count = 0
        elif (failure_count := failure_count + 1) > max_failure_count:
            break
    return len(cancelled) > initial_count


def _is_same_sync(match: SyncCandidate | Transmission, other: Transmission) -> bool:
    """Return whether `match` is the sync of `other`, or its repeats at another delay."""
    sync = other.sync
    if match.sync is not sync or abs(match.base_hz - other.base_hz) > 0.6 * sync.baud:
        return False
    delay = abs(match.start_s - other.start_s) * sync.baud
    return delay < 1 or sync.symbol_count / 3 < delay < sync.symbol_count - 1


def is_duplicate(transmission: Transmission, other: Transmission) -> bool:
    """Return whether `transmission` is `other` again, part of it, or a spurious copy of it."""
    if transmission.start_s >= other.end_s or transmission.end_s <= other.start_s:
        return False
    if transmission.sync is not other.sync:
        is_inside = abs(transmission.centre_hz - other.centre_hz) < other.bandwidth_hz / 2
        return is_inside and transmission.significance < other.significance
    if _is_same_sync(transmission, other):
        return True
    baud = other.sync.baud
    distance_hz = abs(transmission.base_hz - other.base_hz) - abs(other.drift_hz) / 2
    is_residual = transmission.power < _RESIDUAL_POWER_FRACTION * other.power
    if abs(transmission.start_s - other.start_s) * baud >= 1:
        return is_residual and distance_hz < 0.6 * baud
    return distance_hz < 0.6 * baud or (is_residual and _is_copy(transmission, other))


def _is_copy(transmission: Transmission, other: Transmission) -> bool:
    """Return whether the two have the same data, as a transmitter's hum sidebands do."""
    tones = np.full(other.sync.symbol_count, -1)
    tones[other.symbol_indices] = other.tones
    return bool(np.mean(tones[transmission.symbol_indices] == transmission.tones) > 0.7)
