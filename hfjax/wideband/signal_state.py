"""What is known of one track: its name, its measurements and its record."""

import math

import numpy as np

from hfjax.core.types import NOISE, SignalRecord
from hfjax.estimation.ale_decoder import AleDecoder
from hfjax.estimation.measurements import Measurements, merge_measurements
from hfjax.wideband.baseband import Baseband, Excerpt
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.keying import correlate_envelope, measure_keying, measure_narrow_band
from hfjax.wideband.naming.namer import Decision, Evidence
from hfjax.wideband.protocol_widths import get_width_range_hz
from hfjax.wideband.track import Track, find_occupied_band

SNR_BANDWIDTH_HZ = 3000

_MARGIN_HZ, _MARGIN_FRACTION = 25.0, 0.15
_MAX_PASSBAND_HZ, _MIN_WIDE_HZ = 150e3, 950.0
# The Hann frames widen a narrower signal by more than a tenth.
_MAX_NARROW_BINS = 6
_MAX_KEYED_DUTY_CYCLE, _MIN_MORSE_DUTY_CYCLE = 0.9, 0.33
_MIN_ALE_WORD_COUNT, _MIN_CONFIDENCE = 2, 0.6
_MAX_SIMULTANEOUS_OFFSET_S = 0.3


class Signal:
    """Times are in seconds from the stream's first sample.

    Attributes:
        band_hz: The edges of 99% of the power.
        snr_db: The power while transmitting, over the noise power in 3 kHz.
        free_bins: The bins between the neighbouring tracks.
        inner: The strongest signals of lower layers that have been within this one.
        outer: By layer, the signal that this one is within.
        classified_s: The end of the last excerpt that was classified or skipped.
        detected_s: When its track was opened.
        classified_width: The bins of the first excerpt in `evidence`.
        noise_excerpt_count: How many excerpts since the last of the signal were noise.
        is_announced: Whether its start has been yielded.
    """

    def __init__(self, track: Track, history: SpectrumHistory) -> None:
        self.track, self._history, self._grid = track, history, history.grid
        self.start_s = self.end_s = history.end_s
        self.band_hz, self.snr_db = (0.0, 0.0), -math.inf
        self.free_bins = (0, self._grid.bin_count)
        self.inner: list[Signal] = []
        self.outer: dict[int, Signal] = {}
        self.decision = Decision(NOISE, None, 0.0, ())
        self.classified_s = self.decoded_s = -math.inf
        self.detected_s = history.end_s
        self.noise_excerpt_count = 0
        self.ale_decoder: AleDecoder | None = None
        self.signal_id, self.is_announced = track.track_id, False
        self.restart_identification()

    def restart_identification(self) -> None:
        """Discard what has been learnt from samples of a narrower band."""
        self.evidence, self.is_settled = Evidence(), False
        self.classified_width = self.track.peak.width
        self.measurement_list: list[Measurements] = []
        self.measurements, self.measured_age_s = Measurements(), 0.0
        self._energy = self._on_s = self._observed_s = self._narrow_span_s = 0.0
        self._correlations, self._has_unresolved_keying = np.zeros(2), False
        self._narrow_band_hz: tuple[float, float] | None = None

    @property
    def is_classified(self) -> bool:
        """Whether the model has read any of the signal."""
        return self.evidence.window_count > 0

    @property
    def has_wide_name(self) -> bool:
        """Whether its protocol is wider than a peak of layer 0, so that such a peak is a part.

        If the definitions leave that open, it is whether this signal is that wide, and does not
        owe its name to a narrow one within it.
        """
        protocol = self.decision.protocol
        min_width_hz, max_width_hz = get_width_range_hz(protocol)
        if not min_width_hz < _MIN_WIDE_HZ < max_width_hz:
            return min_width_hz >= _MIN_WIDE_HZ
        return _is_wide(self) and not any(
            inner.decision.protocol == protocol and not _is_wide(inner) for inner in self.inner[:1]
        )

    @property
    def change_s(self) -> float | None:
        """The time from which this may be a different signal, until the model has tested that."""
        change = self.track.changes.pending
        return self._history.to_time(change.frame) if change else None

    @property
    def has_resumed(self) -> bool:
        """Whether the change at `change_s` is the end of a pause."""
        change = self.track.changes.pending
        return change is not None and change.pause_frames > 0

    @property
    def is_ale_decoded(self) -> bool:
        """Whether enough 2G ALE words have been decoded to prove the protocol."""
        return self.ale_decoder is not None and self.ale_decoder.word_count >= _MIN_ALE_WORD_COUNT

    @property
    def is_keyed(self) -> bool:
        """Whether the signal is off for part of the time between its start and its end."""
        return 0 < self._on_s < _MAX_KEYED_DUTY_CYCLE * self._observed_s and self._energy > 0

    def is_simultaneous_with(self, other: "Signal") -> bool:
        """Return whether both start and end together, other than just at the stream's limits."""
        history = self._history
        offset_s = max(abs(self.start_s - other.start_s), abs(self.end_s - other.end_s))
        has_edge = self.start_s > history.run_start_s + 1 or self.end_s < history.end_s - 2
        return has_edge and offset_s < _MAX_SIMULTANEOUS_OFFSET_S

    def update_levels(self) -> None:
        """Set `band_hz` and `snr_db` from all that has been observed."""
        grid, track = self._grid, self.track
        low, high = track.measure_band()
        self.band_hz = grid.to_hz(low), grid.to_hz(high)
        if self._narrow_band_hz and high - low <= _MAX_NARROW_BINS:
            # A short excerpt may hold only some of a slow signal's tones.
            is_complete = self._narrow_span_s > min(self.end_s - self.start_s, 20) / 2.5
            self.band_hz = self._narrow_band_hz if is_complete else self.band_hz
        power = track.measure_mean_density_sum() * grid.bin_hz
        short, long = self._correlations
        is_morse = self.decision.protocol == "cw" and self.decision.confidence > _MIN_CONFIDENCE
        if is_morse and self._has_unresolved_keying and short > 0:
            power /= min(max(long / short, _MIN_MORSE_DUTY_CYCLE), 1)
        # The pauses of speech are part of its transmission, and a passband's excerpts have noise.
        elif self.is_keyed and self.decision.protocol != "voice" and not track.is_continuation:
            power = self._energy / self._on_s
        ratio = power / (track.noise_density * SNR_BANDWIDTH_HZ)
        self.snr_db = 10 * math.log10(ratio) if ratio > 0 else -math.inf

    def extract_excerpt(
        self, start_s: float, end_s: float, min_rate_hz: float = 0.0, measures_band: bool = False
    ) -> Excerpt:
        """Return the samples from `start_s` to `end_s`, as far as the history holds them.

        If `measures_band`, the excerpt's band is measured on those samples and not on the track.
        """
        grid, peak = self._grid, self.track.peak
        margin = _MARGIN_HZ / grid.bin_hz + _MARGIN_FRACTION * peak.width
        # The filter's transition takes three bins.
        low = min(max(peak.low - margin, self.free_bins[0] + 3), peak.low)
        high = max(min(peak.high + margin, self.free_bins[1] - 3), peak.high)
        centre_hz = grid.to_hz((low + high - 1) / 2)
        passband_hz = min((high - low) * grid.bin_hz, _MAX_PASSBAND_HZ)
        baseband = self._history.extract_baseband(
            centre_hz, passband_hz, start_s, end_s, min_rate_hz
        )
        # A signal that drifts has occupied more than its present band.
        band_hz = self._measure_band(start_s, end_s) if measures_band else self.band_hz
        low_hz = max(band_hz[0], centre_hz - passband_hz / 2)
        high_hz = min(band_hz[1], centre_hz + passband_hz / 2)
        if high_hz <= low_hz:
            low_hz, high_hz = centre_hz - passband_hz / 2, centre_hz + passband_hz / 2
        return Excerpt(
            baseband,
            (low_hz + high_hz) / 2,
            high_hz - low_hz,
            self.track.noise_density,
            max(self.snr_db, -60.0),
        )

    def _measure_band(self, start_s: float, end_s: float) -> tuple[float, float]:
        history, peak = self._history, self.track.peak
        first, end = (max(history.to_frame(s), history.first_frame) for s in (start_s, end_s))
        power = np.abs(history.read_spectra(peak.low, peak.high, first, end)) ** 2
        edges = find_occupied_band(power.sum(0) - len(power) * self.track.noise_density)
        low, high = edges or (0, peak.width)
        return self._grid.to_hz(peak.low + low - 0.5), self._grid.to_hz(peak.low + high - 0.5)

    def add_measurements(self, measurements: Measurements) -> None:
        """Merge the `measurements` of one excerpt with the earlier ones."""
        self.measurement_list.append(measurements)
        self.measurements = merge_measurements(self.measurement_list)

    def observe_keying(self, baseband: Baseband) -> None:
        """Refine the SNR with samples from between the signal's start and end."""
        span_s = baseband.end_s - baseband.start_s
        power, duty_cycle = measure_keying(baseband, self.track.noise_density)
        self._energy += span_s * power
        self._on_s += span_s * duty_cycle
        self._observed_s += span_s
        if self.decision.protocol == "cw" or not self.is_settled:
            self._correlations += correlate_envelope(baseband, self.track.noise_density)
            self._has_unresolved_keying |= duty_cycle == 1
        self.observe_narrow_band(baseband)

    def observe_narrow_band(self, baseband: Baseband) -> None:
        """Refine the band of a very narrow signal, if `baseband` is the longest so far."""
        span_s = baseband.end_s - baseband.start_s
        if self.track.peak.width <= 2 * _MAX_NARROW_BINS and span_s > self._narrow_span_s:
            self._narrow_span_s = span_s
            self._narrow_band_hz = measure_narrow_band(baseband, self.track.noise_density)
        self.update_levels()

    def create_record(self, name: str) -> SignalRecord:
        """Return the record so far, whose `file` is `name`."""
        (low_hz, high_hz), decision, measured = self.band_hz, self.decision, self.measurements
        decoder = self.ale_decoder if self.is_ale_decoded else None
        centre_hz = measured.centre_hz
        if centre_hz is None or abs(2 * centre_hz - low_hz - high_hz) > (high_hz - low_hz) / 2 + 6:
            centre_hz = (low_hz + high_hz) / 2
        return SignalRecord(
            file=name,
            start_s=round(self.start_s, 3),
            end_s=round(self.end_s, 3),
            protocol=decision.protocol,
            mode=decision.mode,
            confidence=round(decision.confidence, 4),
            centre_hz=round(float(centre_hz), 1),
            bandwidth_hz=round(high_hz - low_hz, 1),
            snr_db=round(max(self.snr_db, -60.0), 1),
            candidates=tuple(
                candidate._replace(probability=round(candidate.probability, 4))
                for candidate in decision.candidates
            ),
            modulation=measured.modulation,
            baud=_round_value(measured.baud, 3),
            shift_hz=_round_value(measured.shift_hz, 1),
            tone_count=measured.tone_count,
            tone_spacing_hz=_round_value(measured.tone_spacing_hz, 2),
            period_s=_round_value(measured.period_s, 5),
            inverted=decoder.inverted if decoder else measured.inverted,
            addresses=decoder.addresses if decoder else None,
        )


def _is_wide(signal: Signal) -> bool:
    return signal.band_hz[1] - signal.band_hz[0] >= _MIN_WIDE_HZ


def _round_value(value: float | None, digit_count: int) -> float | None:
    return None if value is None else round(float(value), digit_count)
