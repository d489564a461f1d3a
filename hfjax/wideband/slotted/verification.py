"""The second stage: refining a candidate, and testing that it is a transmission."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from hfjax.wideband.slotted.coarse import SyncCandidate
from hfjax.wideband.slotted.modes import Layout, Sync
from hfjax.wideband.slotted.spectrum import BlockSpectrum, SubBand, select_quantile

# Minus the logarithm of the false alarm probability of one start and frequency.
MIN_SIGNIFICANCE = 21.0
# A short sequence cannot reach that. It must nearly reach its own maximum, between clean symbols.
_MIN_SHORT_SIGNIFICANCE, _MIN_INFORMATION_FRACTION = 12.5, 0.7
_MAX_SECOND_TONE_FRACTION, _MAX_CLEAN_POWER_RATIO = 0.3, 2.0
_MIN_DATA_POWER_FRACTION, _MIN_PEAK_EXCESS, _MAX_REPEATED_FRACTION = 0.15, 0.04, 0.7
_MAX_PEAK_POWER_RATIO = 4.0
_MIN_SYNC_SYMBOL_COUNT, _PRESENCE_WEIGHT = 7, 0.2
_SAMPLES_PER_SYMBOL = 24
_TIME_OFFSETS_SYMBOLS = np.arange(-3, 4) / 12
_STEPS_PER_BAUD = 8
_OFFSET_STEPS = np.arange(-4, 5)
# A slow mode's frequency may move by this many steps from its middle to each end.
_DRIFT_STEPS, _MAX_DRIFTING_BAUD = np.array([0, -2, 2, -4, 4, -6, 6, -9, 9, -12, 12]), 3.0
_CHERNOFF_EXPONENTS = np.geomspace(0.5, 64, 15)[:, None, None]


@dataclass(frozen=True, eq=False)
class Transmission:
    """One transmission that a sync search has found.

    Attributes:
        start_s: The start of its first symbol, which may precede the block.
        base_hz: The frequency of tone 0, at the middle of the transmission.
        drift_hz: The change in frequency from its start to its end.
        significance: Minus the logarithm of the probability that an unrelated signal, or noise,
            matches the sync sequence as well at one start and frequency.
        power: The signal's power, plus that of the noise in a bandwidth of one baud.
        symbol_indices: The consecutive symbols that the block holds.
        tones: The strongest allowed tone of each of those symbols.
        snr_db: In 3 kHz.
        is_buried: It is too far below a crowded band's noise for its SNR to be measured.
    """

    sync: Sync
    layout: Layout
    start_s: float
    base_hz: float
    drift_hz: float
    significance: float
    power: float
    symbol_indices: Int[np.ndarray, " observed"]
    tones: Int[np.ndarray, " observed"]
    snr_db: float = 0.0
    is_buried: bool = False

    @property
    def end_s(self) -> float:
        return self.start_s + self.sync.duration_s

    @property
    def centre_hz(self) -> float:
        return self.base_hz + self.layout.spacing_hz * (self.sync.tone_count - 1) / 2

    @property
    def bandwidth_hz(self) -> float:
        return abs(self.layout.spacing_hz) * (self.sync.tone_count - 1) + self.sync.baud


@dataclass(frozen=True)
class _Match:
    """A transmission, with a score that also counts the symbols in which a signal is present."""

    transmission: Transmission
    score: float
    is_unambiguous: bool


@dataclass(frozen=True)
class _Alignment:
    start_s: float
    base_hz: float
    drift_hz: float
    amplitudes: Float[np.ndarray, "symbols letters"]


def verify_candidate(spectrum: BlockSpectrum, candidate: SyncCandidate) -> Transmission | None:
    """Return the transmission at `candidate`, timed from the block's start, if there is one.

    A sync that repeats also matches in part at other delays. The best of them is returned.
    """
    sync, first = candidate.sync, _verify_delay(spectrum, candidate)
    if not first or first.is_unambiguous:
        return first.transmission if first else None
    start_s, base_hz = first.transmission.start_s, first.transmission.base_hz
    others = [
        _verify_delay(spectrum, SyncCandidate(0.0, sync, start_s + delay / sync.baud, base_hz))
        for delay in sync.repeat_delays
    ]
    matches = [first, *(match for match in others if match)]
    return max(matches, key=lambda match: match.score).transmission


def _verify_delay(spectrum: BlockSpectrum, candidate: SyncCandidate) -> _Match | None:
    sync = candidate.sync
    starts_s = candidate.start_s + np.arange(sync.symbol_count) / sync.baud
    slack_s = 0.25 / sync.baud
    is_observed = (starts_s > -slack_s) & (starts_s + 1 / sync.baud < spectrum.duration_s + slack_s)
    is_known = is_observed[sync.symbol_indices]
    letters = sync.letter_indices[is_known]
    if len(letters) < _MIN_SYNC_SYMBOL_COUNT:
        return None
    alignment = _align_sync(spectrum, candidate, sync.symbol_indices[is_known], letters)
    significance, information = compute_significance(alignment.amplitudes, letters)
    is_significant = significance >= MIN_SIGNIFICANCE
    min_significance = max(_MIN_SHORT_SIGNIFICANCE, _MIN_INFORMATION_FRACTION * information)
    if not is_significant and significance < min_significance:
        return None

    symbol_indices = np.flatnonzero(is_observed)
    is_allowed = sync.is_allowed[symbol_indices]
    is_data = is_allowed.sum(1) > 1
    sync_power = _select_sync_amplitudes(alignment.amplitudes, letters) ** 2
    sync_level = float(select_quantile(sync_power, 0.5))
    if not is_data.any():
        return None
    powers = [
        _demodulate_symbols(spectrum, sync, layout, alignment, symbol_indices) * is_allowed
        for layout in sync.layouts
    ]
    fits = [np.minimum(power[is_data].max(1), sync_level).sum() for power in powers]
    power, layout = powers[np.argmax(fits)], sync.layouts[np.argmax(fits)]
    if not _has_data(power[is_data], sync_level, must_be_clean=not is_significant):
        return None
    # One coincidence makes a periodic signal match every repeat of a sync.
    if sync.repeat_delays and (
        not _is_peaked(power[is_data])
        or _is_periodic(power.argmax(1), is_data, sync.repeat_delays[0])
    ):
        return None
    # All the symbols sample the fading better than the sync's, if their strongest tones are right.
    is_strong = significance > _MIN_INFORMATION_FRACTION * information
    transmitted_power = power.max(1) if is_strong else sync_power
    power_limit = _MAX_PEAK_POWER_RATIO * select_quantile(sync_power, 0.75)
    transmission = Transmission(
        sync=sync,
        layout=layout,
        start_s=alignment.start_s,
        base_hz=alignment.base_hz,
        drift_hz=alignment.drift_hz,
        significance=significance,
        power=float(np.minimum(transmitted_power, power_limit).mean()),
        symbol_indices=symbol_indices,
        tones=power.argmax(1),
    )
    presence = np.minimum(power.max(1) / (sync_level + np.finfo(np.float32).tiny), 1) - 0.3
    is_unambiguous = bool(is_observed.all()) and significance > 0.8 * information
    return _Match(transmission, significance + _PRESENCE_WEIGHT * presence.sum(), is_unambiguous)


def compute_significance(
    amplitudes: Float[np.ndarray, "symbols letters"], letters: Int[np.ndarray, " symbols"]
) -> tuple[float, float]:
    """Return how unlikely the match of `amplitudes` with `letters` is, and its maximum, in nats.

    The first is a Chernoff bound on minus the log probability that letters drawn at random, with
    the same frequencies, match as well. It assumes nothing of the noise or of other signals.
    """
    frequencies = np.bincount(letters, minlength=2) / len(letters)
    limit = select_quantile(_select_sync_amplitudes(amplitudes, letters), 0.7)
    if not limit > 0:
        return 0.0, np.inf
    levels = np.zeros((len(letters), max(len(frequencies), amplitudes.shape[1])))
    levels[:, : amplitudes.shape[1]] = np.minimum(amplitudes / limit, 1)
    levels = (levels - levels.mean(0))[:, : len(frequencies)]
    levels -= levels[np.arange(len(letters)), letters][:, None]
    log_bounds = np.log(np.exp(_CHERNOFF_EXPONENTS * levels) @ frequencies).sum(1)
    return -float(log_bounds.min()), -float(np.log(frequencies[letters]).sum())


def _select_sync_amplitudes(
    amplitudes: Float[np.ndarray, "symbols letters"], letters: Int[np.ndarray, " symbols"]
) -> Float[np.ndarray, " selected"]:
    rows = np.flatnonzero(letters < amplitudes.shape[1])
    return amplitudes[rows, letters[rows]] if len(rows) else np.zeros(1)


def _align_sync(
    spectrum: BlockSpectrum,
    candidate: SyncCandidate,
    symbol_indices: Int[np.ndarray, " symbols"],
    letters: Int[np.ndarray, " symbols"],
) -> _Alignment:
    """Search the start, frequency and drift around `candidate` for the strongest sync tones."""
    sync, step_hz = candidate.sync, candidate.sync.baud / _STEPS_PER_BAUD
    band = spectrum.extract_band(
        candidate.base_hz + sync.letters_hz.mean(), _SAMPLES_PER_SYMBOL * sync.baud
    )
    drifts = _DRIFT_STEPS[: None if sync.baud < _MAX_DRIFTING_BAUD else 1]
    letter_steps = np.rint(sync.letters_hz / step_hz).astype(int)
    margin = _OFFSET_STEPS.max() + drifts.max()
    steps = np.arange(letter_steps.min() - margin, letter_steps.max() + margin + 1)
    starts_s = candidate.start_s + (_TIME_OFFSETS_SYMBOLS[:, None] + symbol_indices) / sync.baud
    amplitudes = _measure_tones(band, starts_s, sync.baud, candidate.base_hz + steps * step_hz)

    positions = symbol_indices / (sync.symbol_count - 1) * 2 - 1
    # Drift counts from the middle of the observed symbols, where the candidate's frequency holds.
    middle = positions.mean()
    ramps = np.rint(drifts[:, None] * np.clip(positions - middle, -1, 1)).astype(int)
    shifts = ramps[:, None] + _OFFSET_STEPS[:, None] - steps[0]
    rows = np.flatnonzero(letters < len(letter_steps))
    columns = shifts[:, :, rows] + letter_steps[letters[rows]].T[:, None, None]
    matched = amplitudes[:, rows, columns].max(1)
    # The square root keeps a stronger signal's tones from deciding.
    totals = np.sqrt(matched).sum(-1)
    time_index, drift_index, offset_index = np.unravel_index(totals.argmax(), totals.shape)
    columns = shifts[drift_index, offset_index][:, None, None] + letter_steps
    return _Alignment(
        float(candidate.start_s + _TIME_OFFSETS_SYMBOLS[time_index] / sync.baud),
        candidate.base_hz + (_OFFSET_STEPS[offset_index] - drifts[drift_index] * middle) * step_hz,
        float(2 * drifts[drift_index] * step_hz),
        amplitudes[time_index, np.arange(len(letters))[:, None, None], columns].max(2),
    )


def _measure_tones(
    band: SubBand,
    starts_s: Float[np.ndarray, "*frames"],
    baud: float,
    frequencies_hz: Float[np.ndarray, " tones"],
) -> Float[np.ndarray, "*frames tones"]:
    frames = band.cut_frames(starts_s, 1 / baud)
    length = frames.shape[-1]
    turns = np.outer(np.arange(length) / band.rate_hz, band.centre_hz - frequencies_hz)
    return np.abs(frames @ make_phasors(turns)) / length


def make_phasors(turns: Float[np.ndarray, "*shape"]) -> np.ndarray:
    """Return exp(2 pi i `turns`) as complex64."""
    angles = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    return np.stack([np.cos(angles), np.sin(angles)], -1).view(np.complex64)[..., 0]


def extract_layout_band(
    spectrum: BlockSpectrum, sync: Sync, layout: Layout, base_hz: float
) -> SubBand:
    """Return the band of all the tones of `layout`, whose tone 0 is at `base_hz`."""
    span_hz = layout.spacing_hz * (sync.tone_count - 1)
    rate_hz = max(_SAMPLES_PER_SYMBOL * sync.baud, 1.25 * abs(span_hz))
    return spectrum.extract_band(base_hz + span_hz / 2, rate_hz)


def _demodulate_symbols(
    spectrum: BlockSpectrum,
    sync: Sync,
    layout: Layout,
    alignment: _Alignment,
    symbol_indices: Int[np.ndarray, " symbols"],
) -> Float[np.ndarray, "symbols tones"]:
    """Return the power of each tone in each of the symbols."""
    band = extract_layout_band(spectrum, sync, layout, alignment.base_hz)
    if alignment.drift_hz:
        middle_s = alignment.start_s + sync.duration_s / 2
        times_s = np.arange(len(band.samples)) / band.rate_hz - middle_s
        chirp = make_phasors(-alignment.drift_hz / sync.duration_s / 2 * times_s**2)
        band = SubBand(band.samples * chirp, band.rate_hz, band.centre_hz)
    starts_s = alignment.start_s + symbol_indices / sync.baud
    tones_hz = alignment.base_hz + layout.spacing_hz * np.arange(sync.tone_count)
    return _measure_tones(band, starts_s, sync.baud, tones_hz) ** 2


def _has_data(
    power: Float[np.ndarray, "symbols tones"], sync_power: float, must_be_clean: bool
) -> bool:
    """Return whether the data symbols have a tone as strong as the sync's, or exactly one."""
    second, first = np.sort(power, 1)[:, -2:].T
    if not must_be_clean:
        return bool(select_quantile(first, 0.75) > _MIN_DATA_POWER_FRACTION * sync_power)
    data_power = select_quantile(first, 0.5)
    is_clean = second < _MAX_SECOND_TONE_FRACTION * first
    return bool(
        is_clean.mean() > 0.6
        and sync_power / _MAX_CLEAN_POWER_RATIO < data_power < sync_power * _MAX_CLEAN_POWER_RATIO
        and np.bincount(power.argmax(1)).max() < 0.6 * len(power)
    )


def _is_peaked(power: Float[np.ndarray, "symbols tones"]) -> bool:
    """Return whether the strongest tone has more of each symbol's power than it has in noise."""
    tone_count = power.shape[1]
    noise_fraction = np.sum(1 / np.arange(1, tone_count + 1)) / tone_count
    fractions = power.max(1) / (power.sum(1) + np.finfo(np.float32).tiny)
    return bool(fractions.mean() > noise_fraction + _MIN_PEAK_EXCESS)


def _is_periodic(
    tones: Int[np.ndarray, " symbols"], is_data: Bool[np.ndarray, " symbols"], delay: int
) -> bool:
    """Return whether most data symbols repeat after `delay` symbols."""
    is_repeated = (tones[delay:] == tones[:-delay])[is_data[delay:]]
    return len(is_repeated) >= _MIN_SYNC_SYMBOL_COUNT and bool(
        is_repeated.mean() > _MAX_REPEATED_FRACTION
    )
