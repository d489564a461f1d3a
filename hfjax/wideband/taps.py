"""The streams that a scan offers beside its records: waterfall rows, and each signal's samples."""

from collections.abc import Iterator
from dataclasses import dataclass

from hfjax.wideband.events import SignalSamples, SpectrumRow
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.transform import STEP_FRAMES, Step

_LEAD_S = 2.0
_MIN_RATE_HZ = 3000.0
# A tap has room for a signal to grow by this factor, or to move as far.
_PASSBAND_FACTOR, _MIN_PASSBAND_HZ = 1.3, 100.0


def list_rows(step: Step, history: SpectrumHistory, row_s: float) -> Iterator[SpectrumRow]:
    """Yield the mean of the frames of `step` in each `row_s`, which is rounded to frames."""
    grid = history.grid
    row_frames = min(max(round(row_s / grid.hop_s), 1), STEP_FRAMES)
    first_frame = max(step.first_frame, 1)
    for start in range(0, len(step.power), row_frames):
        power = step.power[start : start + row_frames]
        start_s = history.to_time(first_frame + start - 0.5)
        end_s = start_s + len(power) * grid.hop_s
        yield SpectrumRow(start_s, end_s, grid.to_hz(0), grid.bin_hz, power.mean(0))


@dataclass
class SampleTap:
    """Reads one signal's samples in a band that stays fixed until the signal leaves it."""

    signal_id: int
    _centre_hz: float = 0.0
    _passband_hz: float = 0.0
    _end_s: float = 0.0

    def read_samples(
        self, history: SpectrumHistory, band_hz: tuple[float, float], start_s: float, end_s: float
    ) -> SignalSamples:
        """Return the samples since the last call, up to `end_s`.

        Args:
            history: Their source.
            band_hz: The edges of the signal's band.
            start_s: The signal's start. The first samples are from 2 s before it.
            end_s: The end of the samples.
        """
        centre_hz, width_hz = sum(band_hz) / 2, band_hz[1] - band_hz[0]
        if abs(centre_hz - self._centre_hz) + width_hz / 2 >= self._passband_hz / 2:
            self._centre_hz, self._end_s = centre_hz, start_s - _LEAD_S
            self._passband_hz = _PASSBAND_FACTOR * width_hz + _MIN_PASSBAND_HZ
        baseband = history.extract_baseband(
            self._centre_hz, self._passband_hz, self._end_s, end_s, _MIN_RATE_HZ
        )
        self._end_s = baseband.end_s
        return SignalSamples(self.signal_id, baseband)
