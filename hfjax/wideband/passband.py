"""Dividing the track of a receiver's passband, which never ends, into its transmissions."""

import numpy as np
from jaxtyping import Float

from hfjax.core.types import NOISE
from hfjax.wideband.naming.namer import Decision
from hfjax.wideband.nesting import NONSPECIFIC_PROTOCOLS, is_redundant
from hfjax.wideband.signal_state import Signal
from hfjax.wideband.transform import FrameGrid

_MIN_PASSBAND_HZ = 200
# Real noise has humps up to this excess.
_MAX_HUMP_EXCESS = 1.0
_MIN_STEP_RATIO, _MIN_STEP_FRAMES = 1.6, 4
_RECENT_FRAMES = 16
_MIN_SIGNAL_CONFIDENCE = 0.55
# With AGC the level does not step, and only a lasting change of name divides a track.
_MIN_BACKGROUND_S = 8.0


def may_be_noise(signal: Signal, grid: FrameGrid) -> bool:
    """Return whether `signal`, which is above the floor, may yet be noise."""
    peak = signal.track.peak
    is_hump = peak.width * grid.bin_hz >= _MIN_PASSBAND_HZ and peak.excess < _MAX_HUMP_EXCESS
    return is_hump or may_be_passband(signal, grid)


def may_be_passband(signal: Signal, grid: FrameGrid) -> bool:
    """Return whether `signal` has the shape of noise through a receiver's filter."""
    peak = signal.track.peak
    return (
        grid.may_have_passband
        and peak.width * grid.bin_hz >= _MIN_PASSBAND_HZ
        and peak.excess >= _MAX_HUMP_EXCESS
    )


def reject_noise(decision: Decision, signal: Signal, grid: FrameGrid) -> Decision:
    """Return `decision`, or noise if `signal` may be a passband and little speaks against that.

    A model cannot tell filtered noise from a modem that it does not know, and spreads its
    probability over both. A symbol rate, or a start above the noise, shows a signal.
    """
    is_noise = (
        may_be_passband(signal, grid)
        and signal.track.may_be_background
        and decision.confidence < _MIN_SIGNAL_CONFIDENCE
        and signal.measurements.modulation is None
        and signal.measurements.period_s is None
        and not signal.is_keyed
    )
    return Decision(NOISE, None, 1 - decision.confidence, ()) if is_noise else decision


def is_idle(signal: Signal) -> bool:
    """Return whether the passband `signal` has held no named transmission so far."""
    return signal.decision.protocol in NONSPECIFIC_PROTOCOLS or (
        not signal.has_wide_name and is_redundant(signal)
    )


def has_risen(signal: Signal) -> bool:
    """Return whether the level has stepped up within the last second or so."""
    levels = np.array(signal.track.levels)
    if len(levels) < 2 * _RECENT_FRAMES:
        return False
    recent = np.sort(levels[-_RECENT_FRAMES:])[-_MIN_STEP_FRAMES]
    return bool(recent > _MIN_STEP_RATIO * np.percentile(levels[:-_RECENT_FRAMES], 80))


def find_boundary(
    signal: Signal, latest_protocol: str, latest_frame: int
) -> tuple[int, float | None] | None:
    """Return the frame at which a transmission starts or stops in the passband `signal`, if any.

    Args:
        signal: The passband, whose decision does not include its latest excerpt.
        latest_protocol: The name of that excerpt alone.
        latest_frame: Its first frame.

    Returns:
        The first frame after the boundary, and the density of the noise if it is known.
    """
    track = signal.track
    first_frame = track.levels_end_frame - len(track.levels)
    levels = np.array(track.levels)[max(track.frame_span[0] - first_frame, 0) :]
    first_frame = track.levels_end_frame - len(levels)
    if len(levels) < 2 * _MIN_STEP_FRAMES or latest_protocol == signal.decision.protocol:
        signal.noise_excerpt_count = 0
        return None
    earlier = levels[: max(latest_frame - first_frame, _MIN_STEP_FRAMES)]
    if is_idle(signal):
        noise_level = float(np.median(earlier))
        if (index := _find_rise(levels, noise_level, len(earlier) - _RECENT_FRAMES)) is not None:
            return first_frame + index, noise_level
        is_new = latest_protocol not in NONSPECIFIC_PROTOCOLS
        is_old = signal.classified_s - signal.start_s > 1.5 * _MIN_BACKGROUND_S
        return (latest_frame, None) if is_new and is_old else None
    if latest_protocol not in NONSPECIFIC_PROTOCOLS:
        return None
    noise_level = float(np.median(levels[-_RECENT_FRAMES:]))
    if (index := _find_rise(levels[::-1], noise_level, 0)) is not None and index >= _RECENT_FRAMES:
        return track.levels_end_frame - index, None
    signal.noise_excerpt_count += latest_protocol == NOISE
    return (latest_frame, None) if signal.noise_excerpt_count > 1 else None


def _find_rise(levels: Float[np.ndarray, " frames"], noise_level: float, start: int) -> int | None:
    """Return the first index from `start` at which `levels` stay well above `noise_level`."""
    start = max(start, 0)
    is_high = levels[start:] > _MIN_STEP_RATIO * noise_level
    (indices,) = (
        np.convolve(is_high, np.ones(_MIN_STEP_FRAMES), "valid") == _MIN_STEP_FRAMES
    ).nonzero()
    return start + int(indices[0]) if len(indices) else None
