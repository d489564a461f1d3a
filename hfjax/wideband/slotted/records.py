"""The record of a slotted transmission."""

import math

from hfjax.core.types import UNKNOWN, Candidate, SignalRecord
from hfjax.wideband.slotted.modes import load_syncs
from hfjax.wideband.slotted.verification import MIN_SIGNIFICANCE, Transmission

# The assumed fraction of false matches among those that only just reach `MIN_SIGNIFICANCE`.
_FALSE_FRACTION = 0.01


def create_record(transmission: Transmission, stream_end_s: float) -> SignalRecord:
    """Return the record of `transmission`. Its baud and tones are those of the matched mode."""
    sync, layout = transmission.sync, transmission.layout
    excess = max(transmission.significance - MIN_SIGNIFICANCE, 0)
    confidence = round(1 - _FALSE_FRACTION * math.exp(-excess), 4)
    others = (other for other in load_syncs() if other.protocol != sync.protocol)
    nearest = min(others, key=lambda other: abs(other.baud - sync.baud))
    return SignalRecord(
        start_s=round(max(float(transmission.start_s), 0.0), 3),
        end_s=round(min(float(transmission.end_s), stream_end_s), 3),
        protocol=sync.protocol,
        mode=layout.mode,
        confidence=confidence,
        centre_hz=round(float(transmission.centre_hz), 1),
        bandwidth_hz=round(transmission.bandwidth_hz, 1),
        snr_db=round(transmission.snr_db, 1),
        candidates=(
            Candidate(sync.protocol, confidence),
            Candidate(UNKNOWN, round(1 - confidence, 4)),
            Candidate(nearest.protocol, 0.0),
        ),
        modulation="mfsk",
        baud=sync.baud,
        tone_count=int(sync.is_allowed.any(0).sum()),
        tone_spacing_hz=abs(layout.spacing_hz),
        inverted=layout.spacing_hz < 0,
    )
