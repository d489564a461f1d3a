"""Deciding whether a file's channels are audio or I and Q."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from jaxtyping import Float, Float32

from hfjax.core.errors import UserError
from hfjax.recordings import pcm
from hfjax.recordings.container import Container
from hfjax.recordings.resampler import Samples

type ChannelSelector = Callable[[pcm.Frames], Samples]

_PROBE_FRAME_COUNT = 1 << 22
# I and Q have equal power and no correlation, unless the signal is symmetric about 0 Hz.
_MAX_SILENT_POWER_RATIO, _MIN_CORRELATION = 0.01, 0.9
_MIN_RECEIVER_POWER_RATIO = 0.5


def detect_channel_layout(
    container: Container, rate_hz: float, iq: bool, audio_channel: int | None, is_tuned: bool
) -> tuple[bool, ChannelSelector]:
    """Return whether the signal is IQ, and the function that takes it from frames.

    Args:
        container: The samples. The first are read if the format and the arguments do not decide.
        rate_hz: Their rate, for error messages.
        iq: The caller states that the channels are I and Q.
        audio_channel: The channel to take, counting from 1; or the receiver, if there are several.
        is_tuned: The caller passed an offset or a sideband, which only IQ has.

    Raises:
        UserError: The arguments contradict the file, or the layout is ambiguous.
    """
    channel_count = container.channel_count
    if container.iq and channel_count > 2:
        pair_index = _choose_receiver(container, rate_hz, audio_channel)
        return True, partial(pcm.select_iq, pair_index=pair_index)
    if audio_channel is not None:
        if iq or container.iq:
            raise UserError("the samples are IQ, and `audio_channel` applies to audio; omit it")
        _check_channel_number(audio_channel, channel_count)
        return False, lambda frames: frames[:, audio_channel - 1]
    if iq and channel_count != 2:
        raise UserError(f"IQ needs 2 channels, and there are {channel_count}; omit `iq`")
    # A marker outranks the correlation, which AM at 0 Hz shares with audio. Audio that is copied
    # to both channels has the same upper sideband either way.
    if channel_count == 2 and (iq or container.iq or container.has_iq_marker):
        return True, pcm.select_iq
    if channel_count == 1:
        return False, lambda frames: frames[:, 0]
    weights = _find_audio_weights(
        _measure_covariance(container.read_frames(), channel_count, rate_hz)
    )
    if weights is not None:
        return False, lambda frames: frames @ weights
    if channel_count == 2 and is_tuned:
        return True, pcm.select_iq
    iq_hint = "`iq` for I and Q, or " if channel_count == 2 else ""
    raise UserError(
        f"the {channel_count} channels differ, and their layout is not stored; "
        f"pass {iq_hint}`audio_channel` for audio (1 is left)"
    )


def _check_channel_number(audio_channel: int, channel_count: int) -> None:
    if not 1 <= audio_channel <= channel_count:
        raise UserError(f"`audio_channel` must be from 1 to {channel_count}, not {audio_channel}")


def _choose_receiver(container: Container, rate_hz: float, audio_channel: int | None) -> int:
    """Return the index of the requested IQ pair, or else the first within 3 dB of the strongest."""
    if audio_channel is not None:
        _check_channel_number(audio_channel, container.channel_count // 2)
        return audio_channel - 1
    covariance = _measure_covariance(container.read_frames(), container.channel_count, rate_hz)
    power = np.diag(covariance).reshape(-1, 2).sum(1)
    return int(np.argmax(power >= _MIN_RECEIVER_POWER_RATIO * power.max()))


def _measure_covariance(
    blocks: Iterable[pcm.Frames], channel_count: int, rate_hz: float
) -> Float[np.ndarray, "channels channels"]:
    """Return the unnormalised covariance of the first frames that are not digital silence."""
    covariance = np.zeros((channel_count, channel_count))
    frame_count = active_count = 0
    for frames in blocks:
        pcm.check_finite(frames, frame_count, rate_hz)
        centred = np.array(frames.T, np.float64, order="C")
        centred -= centred.mean(1, keepdims=True)
        covariance += centred @ centred.T
        frame_count += len(frames)
        if centred.any():
            active_count += len(frames)
        if active_count >= _PROBE_FRAME_COUNT:
            break
    return covariance


def _find_audio_weights(
    covariance: Float[np.ndarray, "channels channels"],
) -> Float32[np.ndarray, " channels"] | None:
    """Return the downmix weights if each channel is silent or a copy of the loudest, else None."""
    power = np.diag(covariance)
    cross_power = covariance[power.argmax()]
    is_silent = power <= _MAX_SILENT_POWER_RATIO * power.max()
    is_copy = cross_power**2 >= _MIN_CORRELATION**2 * power * power.max()
    if not (is_silent | is_copy).all():
        return None
    # A silent channel is kept, since the signal may move there. An inverted one is negated.
    return np.where(is_silent | (cross_power > 0), 1, -1).astype(np.float32) / len(power)
