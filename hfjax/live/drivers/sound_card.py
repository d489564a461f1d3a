"""A sound card, through PortAudio."""

import time
from collections.abc import Generator
from threading import Event
from typing import Any

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.live.source import BLOCK_S, Counts, Source
from hfjax.recordings import pcm
from hfjax.recordings.blocks import Block
from hfjax.recordings.container import resolve_rate
from hfjax.recordings.down_converter import check_sampling


def _import_sounddevice() -> Any:
    try:
        import sounddevice
    except OSError:
        raise UserError(
            "a sound card needs PortAudio; run: sudo apt install libportaudio2 "
            "(or conda install -c conda-forge portaudio)"
        ) from None
    return sounddevice


def open_sound_card(
    *,
    device: str | int | None = None,
    rate_hz: float | None = None,
    iq: bool = False,
    audio_channel: int | None = None,
    offset_hz: float = 0.0,
    lsb: bool = False,
    driver: Any = None,
) -> Source:
    """Open an input, with the arguments of `hfjax.listen`.

    Raises `UserError` if PortAudio is missing, or if the input does not exist or rejects them.
    """
    if audio_channel is not None and (iq or audio_channel < 1):
        raise UserError("`audio_channel` counts from 1, and cannot be combined with `iq`")
    driver = driver or _import_sounddevice()
    settings = {
        "device": int(device) if isinstance(device, str) and device.isdecimal() else device,
        "channels": 2 if iq else audio_channel or 1,
        "dtype": "float32",
    }
    try:
        properties = driver.query_devices(settings["device"], "input")
        rate_hz = resolve_rate(properties["default_samplerate"], rate_hz)
        sampling = check_sampling(Sampling(rate_hz, iq, offset_hz, lsb))
        driver.check_input_settings(samplerate=rate_hz, **settings)
    except UserError:
        raise
    except (ValueError, driver.PortAudioError) as error:
        raise UserError(
            f"the sound card cannot be used ({error}); "
            "python -m sounddevice lists the inputs for `device`"
        ) from None

    def read_blocks(counts: Counts, stop_event: Event) -> Generator[Block]:
        index, block_length = 0, round(BLOCK_S * rate_hz)
        try:
            with driver.InputStream(samplerate=rate_hz, **settings) as stream:
                read_s = time.monotonic()
                while not stop_event.is_set():
                    frames, has_overflowed = stream.read(block_length)
                    previous_read_s, read_s = read_s, time.monotonic()
                    if has_overflowed:
                        # PortAudio reports neither the loss's size, which the clock estimates,
                        # nor its position in this block, which is therefore discarded.
                        lost_count = max(len(frames), round((read_s - previous_read_s) * rate_hz))
                        counts.overflows += 1
                        counts.lost += lost_count
                        index += lost_count
                        continue
                    yield Block(pcm.select_iq(frames) if iq else frames[:, -1], index)
                    index += len(frames)
        except driver.PortAudioError as error:
            counts.disconnects += 1
            raise UserError(f"the sound card failed ({error}); check its cable") from None

    return Source("audio", properties["name"], sampling, read_blocks)
