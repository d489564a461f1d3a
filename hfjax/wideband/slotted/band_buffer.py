"""One band's samples, kept for longer than the wideband history holds them."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from hfjax.wideband.baseband import Baseband

# Samples are copied when the history will drop them within this time.
_GUARD_S = 1.0


class BasebandSource(Protocol):
    """What the search needs of a `SpectrumHistory`."""

    @property
    def start_s(self) -> float: ...

    @property
    def end_s(self) -> float: ...

    @property
    def band_hz(self) -> tuple[float, float]: ...

    def extract_baseband(
        self, centre_hz: float, passband_hz: float, start_s: float, end_s: float
    ) -> Baseband: ...


class BandBuffer:
    """Copies a band out of the history, as late as possible, from `start_s` on."""

    def __init__(self, start_s: float) -> None:
        self._start_s = start_s
        self._parts: list[Baseband] = []

    def retain_samples(
        self, history: BasebandSource, band_hz: tuple[float, float], start_s: float
    ) -> None:
        """Ensure that the samples of `band_hz` from `start_s` on outlast the history's."""
        while self._parts and self._parts[0].end_s < start_s:
            del self._parts[0]
        copied_s = self._parts[-1].end_s if self._parts else max(start_s, self._start_s)
        if history.start_s > 0 and copied_s < history.start_s + _GUARD_S:
            self._copy_latest(history, band_hz, copied_s)

    def read_baseband(
        self, history: BasebandSource, band_hz: tuple[float, float], start_s: float
    ) -> Baseband:
        """Return the samples of `band_hz` from `start_s`, or as early as they are held."""
        if start_s >= history.start_s or not self._parts:
            return _extract_band(history, band_hz, start_s)
        self._copy_latest(history, band_hz, start_s)
        first = self._parts[0]
        skipped_count = max(round((start_s - first.start_s) * first.rate_hz), 0)
        samples = np.concatenate([part.samples for part in self._parts])[skipped_count:]
        return replace(
            first, samples=samples, start_s=first.start_s + skipped_count / first.rate_hz
        )

    def _copy_latest(
        self, history: BasebandSource, band_hz: tuple[float, float], start_s: float
    ) -> None:
        last = self._parts[-1] if self._parts else None
        # A band that has moved or grown by a quarter of the passband starts again.
        if last and max(abs(edge - last.centre_hz) for edge in band_hz) < 0.75 * last.passband_hz:
            if last.end_s < history.end_s:
                self._parts.append(
                    history.extract_baseband(
                        last.centre_hz, last.passband_hz, last.end_s, history.end_s
                    )
                )
        else:
            self._parts = [_extract_band(history, band_hz, history.start_s if last else start_s)]


def _extract_band(
    history: BasebandSource, band_hz: tuple[float, float], start_s: float
) -> Baseband:
    low_hz, high_hz = max(band_hz[0], history.band_hz[0]), min(band_hz[1], history.band_hz[1])
    return history.extract_baseband(
        (low_hz + high_hz) / 2, high_hz - low_hz, max(start_s, history.start_s), history.end_s
    )
