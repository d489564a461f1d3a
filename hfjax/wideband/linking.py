"""Joining tracks whose envelopes show that one transmitter makes them.

The tones of FSK take turns, so their total power is steadier than their separate powers. Harmonics
and sidebands rise and fall together. Each bin of the envelopes' spectra is normalised, so that
fading and a shared symbol rate, which fill few bins, decide nothing.
"""

from collections.abc import Sequence

import numpy as np
import scipy.fft
from jaxtyping import Complex64

from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.track import Track

_MAX_ENVELOPE_HZ = (6.0, 20.0, 60.0)
_MIN_ENVELOPE_HZ, _MIN_PASSBAND_HZ = 0.7, 45.0
_MIN_BIN_COUNT = 4
# An envelope whose ends differ by more is keyed. In a short span, that step is needed as evidence.
_END_S, _MIN_FADED_FRACTION, _MAX_KEYED_SPAN_S = 0.2, 0.1, 4.5
_MIN_LOG_RATIO, _MIN_CUT_LOG_RATIO = 11.0, 6.5
# The variance of the tones' total power, over the sum of their variances.
_MAX_VARIANCE_RATIO = 0.75
_MAX_CUT_COHERENCE, _MIN_PAIR_COHERENCE = -0.3, 0.55
_MAX_TONE_COUNT = 32


def find_linked_ranges(
    tracks: Sequence[Track], history: SpectrumHistory, start_s: float, end_s: float, is_faint: bool
) -> list[tuple[int, int]]:
    """Return the first and last indices of each range of `tracks` that is one signal.

    Args:
        tracks: Neighbours, in ascending frequency.
        history: Their samples.
        start_s: The start of the span to compare.
        end_s: Its end.
        is_faint: Whether all are too weak to drive a receiver's gain, which would make independent
            signals alternate. Any significant alternation then links a pair.
    """
    # Whole hops have the same duration at every rate.
    hop_s = history.grid.hop_s
    first_frame = max(history.to_frame(start_s), history.first_frame)
    last_frame = int((min(end_s, history.end_s) - history.run_start_s) / hop_s + 1e-6)
    duration_s = (last_frame - first_frame) * hop_s
    if duration_s * _MAX_ENVELOPE_HZ[1] < 2 * _MIN_BIN_COUNT:
        return []
    times_s = history.to_time(first_frame), history.to_time(last_frame)
    spectra = np.array([_compute_envelope_spectrum(track, history, *times_s) for track in tracks])
    first_bin = max(int(_MIN_ENVELOPE_HZ * duration_s), 1)
    spectra = spectra[:, first_bin:]
    spectra /= max(float(np.abs(spectra).max()), np.finfo(float).tiny)
    bin_counts = np.array([int(limit * duration_s) - first_bin for limit in _MAX_ENVELOPE_HZ])
    bin_counts = bin_counts[bin_counts >= _MIN_BIN_COUNT]

    ranges = _find_alternating_ranges(spectra, bin_counts)
    # Signals that merely start or stop together are not linked.
    is_on = [
        track.frame_span[0] <= first_frame and track.last_frame >= last_frame for track in tracks
    ]
    coherence = _compute_coherence(spectra[:-1], spectra[1:], bin_counts)
    are_both_on = np.logical_and(is_on[:-1], is_on[1:])[:, None]
    is_related = (are_both_on & (coherence > _MIN_PAIR_COHERENCE)) | (is_faint & (coherence < 0))
    is_linked = is_related & (bin_counts * coherence**2 > _MIN_LOG_RATIO)
    return ranges + [(index, index + 1) for index in np.flatnonzero(is_linked.any(1)).tolist()]


def _compute_envelope_spectrum(
    track: Track, history: SpectrumHistory, start_s: float, end_s: float
) -> Complex64[np.ndarray, " bins"]:
    grid, peak = history.grid, track.peak
    passband_hz = max(peak.width * grid.bin_hz, _MIN_PASSBAND_HZ)
    min_rate_hz = 3 * _MAX_ENVELOPE_HZ[-1]
    baseband = history.extract_baseband(
        grid.to_hz(peak.centre), passband_hz, start_s, end_s, min_rate_hz
    )
    power = np.abs(baseband.samples) ** 2
    # Fading makes the ends differ. That step would give every bin of every signal the same phase.
    count = min(round(_END_S * baseband.rate_hz), len(power) // 4)
    first, last = power[:count].mean(), power[-count:].mean()
    is_keyed = min(first, last) < _MIN_FADED_FRACTION * max(first, last)
    if not is_keyed or end_s - start_s > _MAX_KEYED_SPAN_S:
        power -= np.linspace(first, last, len(power), dtype=np.float32)
    spectrum = scipy.fft.rfft(power, norm="forward")
    return spectrum[: int(_MAX_ENVELOPE_HZ[-1] * (end_s - start_s)) + 1].astype(complex)


def _average_bins(values: np.ndarray, bin_counts: np.ndarray) -> np.ndarray:
    """Return the mean of the first `bin_counts` values along the last axis."""
    return values.cumsum(-1)[..., bin_counts - 1] / bin_counts


def _compute_coherence(first: np.ndarray, second: np.ndarray, bin_counts: np.ndarray) -> np.ndarray:
    """The mean cosine of the phase differences, whose variance is 1 / (2 bins) by chance."""
    cross = first * second.conj()
    return _average_bins(cross.real / (np.abs(cross) + np.finfo(float).tiny), bin_counts)


def _find_alternating_ranges(spectra: np.ndarray, bin_counts: np.ndarray) -> list[tuple[int, int]]:
    ranges = []
    total, total_power = spectra, np.abs(spectra) ** 2
    power = total_power
    for count in range(2, min(len(spectra), _MAX_TONE_COUNT) + 1):
        total = total[:-1] + spectra[count - 1 :]
        total_power = total_power[:-1] + power[count - 1 :]
        epsilon = np.finfo(float).tiny
        ratio = _average_bins((np.abs(total) ** 2 + epsilon) / (total_power + epsilon), bin_counts)
        # By chance, each bin's ratio has mean 1 and variance (count - 1) / (count + 1) at most.
        log_ratio = bin_counts * (1 - ratio) ** 2 * (count + 1) / (count - 1) / 2
        is_steady = (ratio < _MAX_VARIANCE_RATIO) & (log_ratio > _MIN_LOG_RATIO)
        for first in np.flatnonzero(is_steady.any(1)).tolist():
            # Two whole signals are steady too, but independent across the cut between them.
            lower = spectra[first : first + count - 1].cumsum(0)
            coherence = _compute_coherence(lower, total[first] - lower, bin_counts)
            limit = np.minimum(_MAX_CUT_COHERENCE, -np.sqrt(_MIN_CUT_LOG_RATIO / bin_counts))
            if (is_steady[first] & (coherence < limit).all(0)).any():
                ranges.append((first, first + count - 1))
    return ranges
