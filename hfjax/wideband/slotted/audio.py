"""Checking a segment of audio against the slotted modes' sync sequences."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from hfjax.core import fft
from hfjax.core.types import SignalRecord
from hfjax.wideband.baseband import Baseband
from hfjax.wideband.slotted.block_search import find_transmissions
from hfjax.wideband.slotted.modes import PROTOCOLS, load_syncs
from hfjax.wideband.slotted.records import create_record

MAX_AUDIO_S = 120.0
_BAND_HZ = 100.0, 3900.0
# Only this much on each side of the strongest frequency is searched.
_HALF_WIDTH_HZ, _PEAK_WIDTH_HZ = 200.0, 6.0


def identify_slotted_signal(
    audio: Float[np.ndarray, " n"], rate_hz: float, protocols: Collection[str] = PROTOCOLS
) -> SignalRecord | None:
    """Return the strongest slotted transmission around the strongest frequency of `audio`.

    Args:
        audio: Finite real samples, of which the first `MAX_AUDIO_S` are read. A match needs about
            7 s of FT8 or JS8, 15 s of JT65, 22 s of WSPR, and half a transmission of the others.
        rate_hz: The sample rate.
        protocols: The protocols to consider.

    Returns:
        Its record, timed from the first sample, or None if no sync sequence matches.
    """
    audio = audio[: round(MAX_AUDIO_S * rate_hz)]
    low_hz, high_hz = _BAND_HZ[0], min(_BAND_HZ[1], rate_hz / 2)
    if len(audio) < rate_hz or not audio.any():
        return None
    size = fft.next_fast_len(len(audio), real=True)
    bin_hz = rate_hz / size
    first_bin = round(low_hz / bin_hz)
    spectrum = fft.rfft((audio / np.abs(audio).max()).astype(np.float32), size, norm="forward")
    spectrum = spectrum[first_bin : round(high_hz / bin_hz)]

    peak_width = round(_PEAK_WIDTH_HZ / bin_hz)
    power = np.add.reduceat(np.abs(spectrum) ** 2, np.arange(0, len(spectrum), peak_width))
    peak_hz = (first_bin + (power.argmax() + 0.5) * peak_width) * bin_hz
    baseband_size = fft.next_fast_len(len(spectrum), real=True)
    samples = fft.ifft(fft.ifftshift(np.pad(spectrum, (0, baseband_size - len(spectrum)))))
    baseband = Baseband(
        samples[: baseband_size * len(audio) // size],
        rate_hz=baseband_size * bin_hz,
        start_s=0.0,
        centre_hz=(first_bin + baseband_size // 2) * bin_hz,
        passband_hz=baseband_size * bin_hz,
    )
    syncs = [sync for sync in load_syncs() if sync.protocol in protocols]
    band_hz = peak_hz - _HALF_WIDTH_HZ, peak_hz + _HALF_WIDTH_HZ
    found = find_transmissions(baseband, syncs, band_hz)
    strongest = max(found, key=lambda transmission: transmission.power, default=None)
    return create_record(strongest, baseband.end_s) if strongest else None
