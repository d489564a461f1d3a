"""An unbounded stream of a busy band, made from narrowband clips. This module imports no JAX.

Each clip's spectrum is added to the band's, and one inverse FFT a block (overlap-save) interpolates
and shifts them all. The cost is therefore nearly independent of the number of signals.
"""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
from jaxtyping import Complex, Complex64, Int

from hfjax.core.errors import UserError
from hfjax.core.types import SignalRecord

CLIP_RATE_HZ = 8000
MIN_RATE_HZ = 2 * CLIP_RATE_HZ
# A transform is 10 units long, and the unit at each end is discarded.
_UNIT_COUNT, _HOP_UNIT_COUNT, _CLIP_UNIT = 10, 8, 80
_CLIP_FFT_SIZE, _CLIP_HOP = _UNIT_COUNT * _CLIP_UNIT, _HOP_UNIT_COUNT * _CLIP_UNIT
_TAPER_HZ = 1000.0
_NOISE_OFFSET_COUNT = 1 << 20
_USABLE_FRACTION, _SNR_BANDWIDTH_HZ = 0.8, 3000.0
# Transmissions this close in both frequency and time could be taken for one.
_GUARD_HZ, _GUARD_S = 200.0, 6.0
_PAUSE_S, _SLOT_DELAY_S, _RETRY_S, _FREQUENCY_ATTEMPTS = (0.2, 2.0), 0.5, 1.0, 32
_FADING_PERIOD_S = 4.0, 15.0
_MAX_PENDING_RECORDS = 10_000


@dataclass(frozen=True)
class Clip:
    """One transmission, or part of a longer one.

    Attributes:
        samples: At `CLIP_RATE_HZ`, centred on 0 Hz, with unit power while on.
        record: Its protocol, bandwidth and parameters. Times, centre and SNR are ignored.
        max_repeat_count: It is played from 1 to this many times, end to end.
        slot_s: If set, it starts 0.5 s after a multiple of this stream time, as FT8 does.
    """

    samples: Complex64[np.ndarray, " n"]
    record: SignalRecord
    max_repeat_count: int = 1
    slot_s: float | None = None


@dataclass(frozen=True)
class _Transmission:
    """`start`, `stop` and `fading_period` count samples at `CLIP_RATE_HZ`."""

    clip: Clip
    start: int
    stop: int
    centre_bin: int
    gain: float
    fading_period: float

    def read_samples(
        self, indices: Int[np.ndarray, " n"], fading_depth: float
    ) -> Complex[np.ndarray, " n"]:
        """Return the samples at `indices` of the stream. Fading keeps the mean power."""
        offsets = indices - self.start
        fading = 1 + fading_depth * np.sin(2 * np.pi / self.fading_period * offsets)
        gain = self.gain / math.sqrt(1 + fading_depth**2 / 2)
        return gain * fading * self.clip.samples[offsets % len(self.clip.samples)]


class SimulatedBand:
    """IQ in which signals come and go, in white noise. The samples depend only on the arguments.

    Args:
        clips: What is transmitted. Each transmission draws one at random.
        rate_hz: The sample rate. Signals lie within 0.4 times this of the centre.
        signal_count: About this many are on at a time, if the band has room.
        seed: Draws the noise and the schedule.
        snr_db: The range of SNRs in 3 kHz.
        noise_dbfs: The noise power in the whole band.
        fading_depth: Each amplitude varies sinusoidally, over seconds, by this fraction.

    Raises:
        UserError: `rate_hz` is below 16 kHz, or `signal_count` or `seed` is negative.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        rate_hz: float,
        signal_count: int,
        seed: int = 0,
        snr_db: tuple[float, float] = (8.0, 25.0),
        noise_dbfs: float = -35.0,
        fading_depth: float = 0.0,
    ) -> None:
        if not rate_hz >= MIN_RATE_HZ:
            raise UserError(f"a simulated band needs a `rate_hz` of {MIN_RATE_HZ} or more")
        if signal_count < 0 or seed < 0:
            raise UserError("a simulated band's signal count and seed cannot be negative")
        self.rate_hz = rate_hz
        self._clips, self._seed, self._snr_db = clips, seed, snr_db
        self._fading_depth = fading_depth
        self._unit = round(rate_hz * _CLIP_UNIT / CLIP_RATE_HZ)
        self._fft_size, self._hop = _UNIT_COUNT * self._unit, _HOP_UNIT_COUNT * self._unit
        self._bin_hz = rate_hz / self._fft_size
        # This differs from `CLIP_RATE_HZ` only if `rate_hz` is no multiple of 100 Hz.
        self._clip_rate_hz = self._bin_hz * _CLIP_FFT_SIZE
        self._noise_density = 10 ** (noise_dbfs / 10) / rate_hz
        self._rng = np.random.default_rng(seed)
        noise = self._rng.standard_normal(2 * (self._fft_size + _NOISE_OFFSET_COUNT), np.float32)
        self._noise = noise.view(np.complex64) * math.sqrt(self._noise_density * self._bin_hz / 2)
        edge_hz = CLIP_RATE_HZ / 2 - abs(np.fft.fftfreq(_CLIP_FFT_SIZE, 1 / CLIP_RATE_HZ))
        self._taper = np.float32(np.sin(np.pi / 2 * np.minimum(edge_hz / _TAPER_HZ, 1)) ** 2)

        self._transmissions: list[_Transmission] = []
        self._records: deque[SignalRecord] = deque(maxlen=_MAX_PENDING_RECORDS)
        self._due_times_s: list[float] = []
        for _ in range(signal_count):
            self._schedule_transmission(None)
        self._index, self._block_index, self._block = 0, -1, np.zeros(0, np.complex64)

    def read_samples(self, count: int) -> Complex64[np.ndarray, " {count}"]:
        """Return the next `count` samples."""
        samples = np.empty(count, np.complex64)
        filled_count = 0
        while filled_count < count:
            block_index, offset = divmod(self._index, self._hop)
            if block_index != self._block_index:
                self._block_index, self._block = block_index, self._synthesise_block(block_index)
            part = self._block[offset : offset + count - filled_count]
            samples[filled_count : filled_count + len(part)] = part
            filled_count += len(part)
            self._index += len(part)
        return samples

    def skip_samples(self, count: int) -> None:
        """Discard the next `count` samples, without computing them."""
        self._index += count

    def take_records(self) -> list[SignalRecord]:
        """Return the true record of each transmission that was scheduled since the last call.

        One is scheduled before it starts. Only the latest 10,000 are kept.
        """
        return [self._records.popleft() for _ in range(len(self._records))]

    def _schedule_transmission(self, time_s: float | None) -> None:
        """Add one that starts at `time_s`, or with None, one that is on when the stream starts."""
        rng, rate_hz = self._rng, self._clip_rate_hz
        clip = self._clips[int(rng.integers(len(self._clips)))]
        length = len(clip.samples) * int(rng.integers(clip.max_repeat_count) + 1)
        if clip.slot_s:
            start_s = math.ceil((time_s or 0) / clip.slot_s) * clip.slot_s + _SLOT_DELAY_S
        elif time_s is None:
            # A transmission that cannot repeat is a burst, which should be whole.
            start_s = rng.uniform(0, 3) if clip.max_repeat_count == 1 else -rng.uniform(0, 4)
        else:
            start_s = time_s
        start = round(start_s * rate_hz)
        centre_bin = self._draw_centre_bin(clip, start)
        if centre_bin is None:
            heapq.heappush(self._due_times_s, (time_s or 0) + _RETRY_S)
            return
        snr_db = round(rng.uniform(*self._snr_db), 1)
        gain = math.sqrt(10 ** (snr_db / 10) * self._noise_density * _SNR_BANDWIDTH_HZ)
        period = rng.uniform(*_FADING_PERIOD_S) * rate_hz
        self._transmissions.append(
            _Transmission(clip, start, start + length, centre_bin, gain, period)
        )
        end_s = (start + length) / rate_hz
        record = replace(clip.record, start_s=max(start, 0) / rate_hz, end_s=end_s, freq_hz=None)
        centre_hz = centre_bin * self._bin_hz
        if end_s > 0:
            self._records.append(replace(record, centre_hz=centre_hz, snr_db=snr_db))
        heapq.heappush(self._due_times_s, max(end_s, 0) + rng.uniform(*_PAUSE_S))

    def _draw_centre_bin(self, clip: Clip, start: int) -> int | None:
        """Return a frequency that is clear from sample `start` on, or None if none is found."""
        others = [t for t in self._transmissions if t.stop + _GUARD_S * CLIP_RATE_HZ > start]
        half_width_hz = clip.record.bandwidth_hz / 2
        centres_hz = np.array([other.centre_bin for other in others]) * self._bin_hz
        widths_hz = np.array([other.clip.record.bandwidth_hz for other in others])
        max_hz = min(_USABLE_FRACTION * self.rate_hz / 2, (self.rate_hz - CLIP_RATE_HZ) / 2)
        max_bin = int(max(max_hz - half_width_hz, 0) / self._bin_hz)
        bins = self._rng.integers(-max_bin, max_bin + 1, _FREQUENCY_ATTEMPTS)
        distances_hz = np.abs(bins[:, None] * self._bin_hz - centres_hz)
        is_clear = (distances_hz > half_width_hz + widths_hz / 2 + _GUARD_HZ).all(1)
        return int(bins[is_clear][0]) if is_clear.any() else None

    def _synthesise_block(self, block_index: int) -> Complex64[np.ndarray, " hop"]:
        first = block_index * _CLIP_HOP - _CLIP_UNIT
        stop = first + _CLIP_FFT_SIZE
        while self._due_times_s and self._due_times_s[0] * self._clip_rate_hz <= stop + 1:
            time_s = heapq.heappop(self._due_times_s)
            min_stop = min(time_s * self._clip_rate_hz, first) - _GUARD_S * CLIP_RATE_HZ
            self._transmissions = [t for t in self._transmissions if t.stop >= min_stop]
            self._schedule_transmission(time_s)

        active = [t for t in self._transmissions if t.start < stop and t.stop > first]
        frames = np.zeros((len(active), _CLIP_FFT_SIZE), np.complex64)
        for frame, item in zip(frames, active, strict=True):
            indices = np.arange(max(first, item.start), min(stop, item.stop))
            # The phase keeps the carrier continuous from one block to the next.
            turns = item.centre_bin * first % _CLIP_FFT_SIZE / _CLIP_FFT_SIZE
            samples = item.read_samples(indices, self._fading_depth)
            frame[indices - first] = samples * np.exp(2j * np.pi * turns)
        spectra = scipy.fft.fftshift(scipy.fft.fft(frames, norm="forward") * self._taper, 1)

        # A new offset gives every bin a new value, so the noise table leaves no fixed pattern.
        offset = np.random.default_rng([self._seed, block_index, 1]).integers(_NOISE_OFFSET_COUNT)
        band = self._noise[offset : offset + self._fft_size].copy()
        for spectrum, item in zip(spectra, active, strict=True):
            band[item.centre_bin + np.arange(-_CLIP_FFT_SIZE // 2, _CLIP_FFT_SIZE // 2)] += spectrum
        return scipy.fft.ifft(band, norm="forward", overwrite_x=True)[self._unit : -self._unit]
