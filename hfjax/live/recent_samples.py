"""The latest samples of each signal: for its audio, and for a clip that is selected late."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np

from hfjax.live.clip_format import has_same_band
from hfjax.wideband.baseband import Baseband

RETAINED_S, AUDIO_S = 15.0, 10.0
MAX_ENDED_BYTES = 1 << 24


class RecentSamples:
    """One thread adds samples. Any may read them, since each value is replaced and not changed."""

    def __init__(self) -> None:
        self._parts: dict[int, tuple[Baseband, ...]] = {}
        self._ended_bytes = OrderedDict[int, int]()

    def add_samples(self, signal_id: int, baseband: Baseband) -> None:
        """Append `baseband`, and drop what is over `RETAINED_S` older or in another band."""
        parts = self.get_parts(signal_id)
        min_end_s = baseband.end_s - RETAINED_S
        retained = (
            part for part in parts if part.end_s > min_end_s and has_same_band(part, baseband)
        )
        self._parts[signal_id] = *retained, baseband

    def get_parts(self, signal_id: int) -> tuple[Baseband, ...]:
        """Return a signal's consecutive basebands."""
        return self._parts.get(signal_id, ())

    def end_signal(self, signal_id: int, end_s: float | None) -> None:
        """Keep the audio before `end_s`, in place of the oldest signals'. None keeps nothing."""
        baseband = None if end_s is None else self.read_baseband(signal_id, end_s + 0.5)
        if baseband is None:
            self._parts.pop(signal_id, None)
            return
        self._parts[signal_id] = (baseband,)
        self._ended_bytes[signal_id] = baseband.samples.nbytes
        while sum(self._ended_bytes.values()) > MAX_ENDED_BYTES:
            del self._parts[self._ended_bytes.popitem(last=False)[0]]

    def read_baseband(self, signal_id: int, end_s: float = np.inf) -> Baseband | None:
        """Return the last `AUDIO_S` of a signal before `end_s`, if any of it is retained."""
        if not (parts := self.get_parts(signal_id)):
            return None
        first = parts[0]
        stop = round((min(end_s, parts[-1].end_s) - first.start_s) * first.rate_hz)
        if stop <= 0:
            return None
        start = max(0, stop - round(AUDIO_S * first.rate_hz))
        samples = np.concatenate([part.samples for part in parts])[start:stop].copy()
        return replace(first, samples=samples, start_s=first.start_s + start / first.rate_hz)
