"""Binary FSK: synchronous, start-stop, or in bursts."""

from dataclasses import replace

import numpy as np
from jaxtyping import Complex

from hfjax.estimation.channel import Channel
from hfjax.estimation.clock import (
    Clock,
    Edges,
    find_clock,
    find_edges,
    measure_max_chain_length,
    refine_unit,
)
from hfjax.estimation.framing import (
    StartStopFraming,
    find_start_stop_framing,
    is_constant_ratio_inverted,
)
from hfjax.estimation.measurements import Measurements
from hfjax.estimation.mfsk import measure_mfsk
from hfjax.estimation.primitives import (
    EPSILON,
    average_blocks,
    compute_prefix_sums,
    compute_quantile,
    mix_down,
)
from hfjax.estimation.tones import Tone, measure_tone

# The filter lengths that are tried, in cycles of the shift. A bit lasts the modulation index.
_FILTER_CYCLES = (0.4, 1.0, 2.5, 6.0, 15.0)
# The search for a clock reads at most this many samples: 10 s of a signal 950 Hz wide.
_SEARCH_LENGTH = 24576
_MIN_SIGNIFICANCE, _MIN_COHERENCE = 7.0, 0.2
_MIN_BAUD_COHERENCE, _MIN_FRAMED_COHERENCE = 0.35, 0.25
_TARGET_BAUD_ERROR, _MAX_BAUD_ERROR = 0.0002, 0.002
_SITOR_BAUD, _SITOR_SHIFT_HZ = 100.0, 170.0
# The largest scatter of a tone's frequency between runs, over the lesser of the baud and the shift.
_MAX_SCATTER = 0.09
# A weaker tone than this is the noise in the gaps of another signal.
_MIN_TONE_RATIO = 0.04


def measure_frequency_keying(channel: Channel) -> Measurements | None:
    """Return the measurements of `channel` if it is FSK or MFSK."""
    frequencies = _split_spectrum(channel)
    excerpt = _select_strongest_part(channel)
    clock, edges = _search_clock(excerpt, frequencies)
    if clock is None or edges is None:
        return measure_mfsk(channel)
    tones = _measure_tones(excerpt, frequencies, edges, clock)
    # The steps of MFSK between its lower and upper tones are on its clock too.
    return (tones and _measure_fsk(channel, tones, clock)) or measure_mfsk(channel, clock)


def _select_strongest_part(channel: Channel) -> Channel:
    """Return the `_SEARCH_LENGTH` samples of `channel` that have the most energy."""
    block_length = _SEARCH_LENGTH // 8
    if len(channel.samples) < _SEARCH_LENGTH + block_length:
        return channel
    energies = np.convolve(average_blocks(channel.power, block_length), np.ones(8), "valid")
    first = int(energies.argmax()) * block_length
    return replace(channel, samples=channel.samples[first : first + _SEARCH_LENGTH])


def _search_clock(
    channel: Channel, frequencies: tuple[float, float]
) -> tuple[Clock, Edges] | tuple[None, None]:
    """Return the most regular edges between `frequencies`, for any length of filter."""
    shift = frequencies[1] - frequencies[0]
    lengths = [
        cycles / shift for cycles in _FILTER_CYCLES if 30 * cycles < shift * len(channel.samples)
    ]
    sums = _accumulate_tones(channel, frequencies)
    best: tuple[Clock, Edges] | tuple[None, None] = None, None
    best_score = 0.0
    for length in lengths:
        edges = _demodulate_edges(sums, length, shift)
        clock = find_clock(edges)
        is_regular = (
            clock
            and clock.significance > 0.7 * _MIN_SIGNIFICANCE
            and clock.coherence > _MIN_COHERENCE
        )
        if clock and is_regular and (score := clock.significance * clock.coherence) > best_score:
            best, best_score = (clock, edges), score
        # Longer filters would span several symbols.
        if best[0] and length > 0.5 * best[0].symbol_length and best[0].coherence > 0.5:
            break
    return best


def _measure_fsk(channel: Channel, tones: tuple[Tone, Tone], clock: Clock) -> Measurements | None:
    if max(tone.scatter for tone in tones) * clock.symbol_length > 2 * _MAX_SCATTER:
        return None
    frequencies = tones[0].frequency, tones[1].frequency
    sums = _accumulate_tones(channel, frequencies)
    edges = _demodulate_edges(sums, 0.8 * clock.symbol_length, frequencies[1] - frequencies[0])
    refined = find_clock(edges)
    if (
        not refined
        or refined.significance < _MIN_SIGNIFICANCE
        or refined.coherence < _MIN_COHERENCE
    ):
        return None
    refined_tones = _measure_tones(channel, frequencies, edges, refined)
    if not (refined_tones and _is_binary(channel, refined_tones, refined)):
        return None
    return _describe_signal(channel, refined_tones, edges, refined)


def _split_spectrum(channel: Channel) -> tuple[float, float]:
    """Return the centroids of the two parts of the spectrum that Otsu's threshold separates."""
    weights = channel.signal_density.astype(float) + EPSILON
    masses, moments = np.cumsum(weights), np.cumsum(weights * channel.frequencies)
    lower_masses, upper_masses = masses[:-1], masses[-1] - masses[:-1] + EPSILON
    lower, upper = moments[:-1] / lower_masses, (moments[-1] - moments[:-1]) / upper_masses
    index = np.argmax(lower_masses * upper_masses * (upper - lower) ** 2)
    centroids = float(lower[index]), float(upper[index])
    # A wide shift has narrow tones, which noise would pull the centroids away from.
    peaked = weights**2
    parts = slice(0, index + 1), slice(index + 1, None)
    low, high = (
        float(np.average(channel.frequencies[part], weights=peaked[part])) for part in parts
    )
    return (low, high) if high - low > 0.8 * (centroids[1] - centroids[0]) else centroids


def _accumulate_tones(
    channel: Channel, frequencies: tuple[float, float]
) -> Complex[np.ndarray, "2 sums"]:
    return np.stack(
        [compute_prefix_sums(mix_down(channel.samples, frequency)) for frequency in frequencies]
    )


def _demodulate_edges(
    sums: Complex[np.ndarray, "2 sums"], filter_length: float, shift: float
) -> Edges:
    """Return the edges at which the upper tone's matched filter overtakes the lower's, or back."""
    length = max(round(filter_length), 2)
    stride = max(length // 6, 1)
    low, high = np.abs(sums[:, length::stride] - sums[:, :-length:stride])
    low_level, high_level = (compute_quantile(level, 0.92) + EPSILON for level in (low, high))
    # Selective fading gives the tones different levels, which only separating filters can measure.
    min_level = max(low_level, high_level) / (3 if length * shift > 0.8 else 1)
    low /= max(low_level, min_level)
    high /= max(high_level, min_level)
    difference = high - low
    hysteresis = 0.2 * compute_quantile(np.abs(difference), 0.8)
    edges = find_edges(difference, hysteresis, np.maximum(low, high) > 0.25)
    return edges._replace(times=edges.times * stride + (length - 1) / 2)


def _measure_tones(
    channel: Channel, frequencies: tuple[float, float], edges: Edges, clock: Clock
) -> tuple[Tone, Tone] | None:
    starts, symbol = edges.times[:-1], clock.symbol_length
    ends = np.minimum(edges.times[1:], starts + 4 * symbol)
    is_usable = edges.is_joined & (ends - starts > 0.7 * symbol)
    low, high = (
        measure_tone(channel, frequency, starts[mask] + 0.25 * symbol, ends[mask] - 0.25 * symbol)
        for frequency, is_high in zip(frequencies, (False, True), strict=True)
        for mask in [is_usable & (edges.is_rising[:-1] == is_high)]
    )
    return (low, high) if low and high else None


def _is_binary(channel: Channel, tones: tuple[Tone, Tone], clock: Clock) -> bool:
    """Return whether each level is one steady tone, unlike half of the tones of MFSK or PSK."""
    shift = tones[1].frequency - tones[0].frequency
    scatter = max(tone.scatter for tone in tones)
    noise_power = channel.estimate_noise_power()
    impurity = max((tone.residual - 1.3 * noise_power) / (tone.power + EPSILON) for tone in tones)
    index = shift * clock.symbol_length
    weaker, stronger = sorted(tone.power for tone in tones)
    is_in_passband = all(abs(tone.frequency) < 0.22 for tone in tones)
    if weaker < _MIN_TONE_RATIO * stronger or not is_in_passband:
        return False
    return (
        index > 0.4
        and scatter < _MAX_SCATTER * min(shift, 1 / clock.symbol_length)
        and impurity < 0.2
    )


def _fit_unit(edges: Edges, clock: Clock, framing: StartStopFraming | None) -> tuple[float, float]:
    """Return the step of the grid of `edges`, and its relative standard error."""
    unit, error = refine_unit(edges, clock.unit, edges.is_joined)
    if framing is None:
        return unit, error
    # Pauses and stop bits such as 1.42 put start edges off the grid, and then must not link chains.
    local_unit, local_error = refine_unit(edges, unit, edges.is_joined & ~framing.is_start[1:])
    lengths = np.diff(edges.times)[framing.is_start[1:]] / unit
    is_on_grid = np.cos(2 * np.pi * lengths).mean() > 0.5
    if is_on_grid and abs(unit / local_unit - 1) < 0.003 + 4 * local_error:
        return unit, error
    return local_unit, local_error


def _describe_signal(
    channel: Channel, tones: tuple[Tone, Tone], edges: Edges, clock: Clock
) -> Measurements:
    framing = find_start_stop_framing(edges, clock)
    unit, error = _fit_unit(edges, clock, framing)
    shift = tones[1].frequency - tones[0].frequency
    if error > _TARGET_BAUD_ERROR and shift * clock.symbol_length > 2:
        # At a high SNR, a filter shorter than the matched one times the edges better.
        sums = _accumulate_tones(channel, (tones[0].frequency, tones[1].frequency))
        sharp = _demodulate_edges(sums, max(1 / shift, 0.1 * clock.symbol_length), shift)
        fit = _fit_unit(sharp, clock, framing and find_start_stop_framing(sharp, clock))
        unit, error = fit if fit[1] < error else (unit, error)
    baud = channel.rate_hz / (unit * clock.units_per_symbol)
    low_hz, high_hz = (tone.frequency * channel.rate_hz for tone in tones)
    # Noise lets a harmonic of the character rate fit best, and then the characters do not frame.
    min_coherence = _MIN_FRAMED_COHERENCE if framing else _MIN_BAUD_COHERENCE
    is_baud_significant = error < _MAX_BAUD_ERROR and clock.coherence > min_coherence
    inverted = None
    if framing and framing.is_mark_high is not None:
        inverted = not framing.is_mark_high
    if abs(baud / _SITOR_BAUD - 1) < 0.01 and abs((high_hz - low_hz) / _SITOR_SHIFT_HZ - 1) < 0.25:
        inverted = is_constant_ratio_inverted(edges, clock) if inverted is None else inverted
    return Measurements(
        modulation="fsk",
        baud=baud if is_baud_significant else None,
        shift_hz=high_hz - low_hz,
        tone_count=2,
        centre_hz=(low_hz + high_hz) / 2,
        inverted=inverted,
        unbroken_s=measure_max_chain_length(edges, unit) / channel.rate_hz,
        is_start_stop=True if framing else None,
    )
