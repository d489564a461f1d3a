"""Timing a real monitor's start events against a simulated radio that runs in real time."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex64, Float

from hfjax.core.types import SignalRecord
from hfjax.data.synthetic.simulated_band import CLIP_RATE_HZ, Clip, SimulatedBand
from hfjax.inference.recogniser import Classifier
from hfjax.live.drivers.simulated_uhd import SimulatedUhd
from hfjax.live.drivers.usrp import open_usrp
from hfjax.live.monitor import Monitor

SNR_DB, SIGNAL_COUNT, SIGNAL_S = 10.0, 8, 3.0
_MIN_STREAM_S = 2 * SIGNAL_S
_MAX_CENTRE_ERROR_HZ = 100.0
# The tone count, the tone spacing in Hz and the baud of RTTY, NAVTEX, STANAG 4481 and 2G ALE.
_KEYINGS = (2, 170.0, 45.45), (2, 170.0, 100.0), (2, 850.0, 75.0), (8, 250.0, 125.0)


@dataclass(frozen=True)
class EventLatency:
    """Each latency runs from the digitising of a signal's first sample to the caller's receipt of
    its start event. `missed_count` signals had none."""

    latencies_s: Float[np.ndarray, " signals"]
    missed_count: int
    counts: dict[str, int]


def measure_event_latency(runtime: Classifier, seconds: float, rate_hz: float) -> EventLatency:
    """Scan for `seconds`, and at least 6, while random FSK signals at `SNR_DB` come and go."""
    seconds, bands = max(seconds, _MIN_STREAM_S), list[SimulatedBand]()

    def create_band(actual_rate_hz: float) -> SimulatedBand:
        clips = [create_fsk_clip(*keying) for keying in _KEYINGS]
        bands.append(SimulatedBand(clips, actual_rate_hz, SIGNAL_COUNT, snr_db=(SNR_DB, SNR_DB)))
        return bands[0]

    radio = SimulatedUhd(create_band=create_band)
    source = open_usrp(freq_hz=7.1e6, upconverter_hz=125e6, rate_hz=rate_hz, driver=radio)
    with Monitor(source, runtime, seconds=seconds, has_events=True) as monitor:
        events = monitor.iterate_events()
        receipts = [
            (time.perf_counter(), event.record) for event in events if event.kind == "start"
        ]
    origin_s = radio.opened[0].streamers[0].start_time_s
    latencies_s = np.array(
        [
            _find_first_receipt(truth, receipts) - origin_s - truth.start_s
            for truth in bands[0].take_records()
            if truth.end_s <= seconds
        ]
    )
    is_found = np.isfinite(latencies_s)
    return EventLatency(latencies_s[is_found], int((~is_found).sum()), monitor.status.counts)


def create_fsk_clip(tone_count: int, spacing_hz: float, baud: float) -> Clip:
    """Return `SIGNAL_S` of phase-continuous FSK with seeded random symbols."""
    symbol_indices = (np.arange(round(SIGNAL_S * CLIP_RATE_HZ)) * baud / CLIP_RATE_HZ).astype(int)
    symbols = np.random.default_rng(0).integers(tone_count, size=symbol_indices[-1] + 1)
    frequencies_hz = spacing_hz * (symbols[symbol_indices] - (tone_count - 1) / 2)
    phase = 2 * np.pi * np.cumsum(frequencies_hz) / CLIP_RATE_HZ
    samples: Complex64[np.ndarray, " n"] = np.exp(1j * phase).astype(np.complex64)
    record = SignalRecord(
        start_s=0.0,
        end_s=SIGNAL_S,
        protocol="fsk",
        confidence=1.0,
        centre_hz=0.0,
        bandwidth_hz=(tone_count - 1) * spacing_hz + 2 * baud,
        snr_db=SNR_DB,
    )
    return Clip(samples, record)


def is_same_signal(truth: SignalRecord, record: SignalRecord) -> bool:
    """Return whether `record` overlaps `truth` in time, and has its centre in `truth`'s band."""
    max_error_hz = max(truth.bandwidth_hz / 2, _MAX_CENTRE_ERROR_HZ)
    overlaps = record.start_s < truth.end_s and truth.start_s < record.end_s
    return overlaps and abs(record.centre_hz - truth.centre_hz) <= max_error_hz


def _find_first_receipt(
    truth: SignalRecord, receipts: Iterable[tuple[float, SignalRecord]]
) -> float:
    times_s = (time_s for time_s, record in receipts if is_same_signal(truth, record))
    return next(times_s, math.inf)
