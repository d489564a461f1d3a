"""Events and stream descriptions for the tests of the log and the clips."""

import time
from datetime import UTC, datetime

from hfjax.core.types import Candidate, SignalRecord
from hfjax.live.events import SignalEvent, StreamInfo

ORIGIN_UNIX_S = 1_800_000_000


def create_info(**changes):
    fields = {
        "source": "uhd",
        "description": "B210",
        "is_simulated": False,
        "rate_hz": 250e3,
        "iq": True,
        "band_hz": (-125e3, 125e3),
        "passband_hz": (-100e3, 100e3),
        "centre_freq_hz": 7.1e6,
        "model": "field",
    }
    return StreamInfo(**fields | changes)


def create_event(kind, signal_id, start_s=10.0, end_s=20.0, *, is_retracted=False, **changes):
    fields = {
        "protocol": "rtty",
        "confidence": 0.9,
        "centre_hz": 2000.0,
        "bandwidth_hz": 250.0,
        "freq_hz": 7.102e6,
        "utc": datetime.fromtimestamp(ORIGIN_UNIX_S + start_s, UTC).isoformat(),
        "snr_db": 12.0,
        "candidates": (Candidate("rtty", 0.9), Candidate("fsk", 0.1)),
    }
    record = SignalRecord(start_s=start_s, end_s=end_s, **fields | changes)
    return SignalEvent(kind, signal_id, record, is_retracted=is_retracted)


def wait_until(is_done, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not is_done():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)
