"""Every mode of the protocol definitions, measured from its samples."""

import functools
import zlib

import jax
import numpy as np
import pytest
from scipy import fft

from hfjax.dsp.window import Window
from hfjax.waveforms import MODES
from hfjax.waveforms.families.table import build_tables
from tests.waveforms.modem_measurements import MODEM_CHECKS, measure_line_hz

CHUNK_SAMPLES = 1 << 16
MAX_SECONDS, MIN_SYMBOLS = 24, 60
DEFINED_MODES = [mode for mode in MODES if MODES[mode].family]


def get_rate_hz(mode):
    low_hz, high_hz = MODES[mode].band_hz
    return 8000.0 if high_hz - low_hz <= 8000 else 192_000.0


@functools.cache
def compile_kernels(rate_hz):
    """Map each mode that is tested at `rate_hz` to a function of a key and a start."""
    kernels = {}
    modes = {mode: MODES[mode] for mode in DEFINED_MODES if get_rate_hz(mode) == rate_hz}
    for table in build_tables(modes):

        @jax.jit
        def synthesise(mode_index, key, start, table=table):
            parameters = table.sample_parameters(mode_index, key)
            window = Window(start, CHUNK_SAMPLES, rate_hz)
            return parameters.transmission, table.modulate(parameters, key, window)

        for mode_index, mode in enumerate(table.mode_names):
            kernels[mode] = functools.partial(synthesise, mode_index)
    return kernels


def measure_bandwidth_hz(samples, rate_hz):
    """The edges of the band that holds 99% of the power."""
    power = np.cumsum(fft.fftshift(abs(fft.fft(samples)) ** 2), dtype=float)
    return (np.searchsorted(power / power[-1], [0.005, 0.995]) / len(power) - 0.5) * rate_hz


def measure_keyed_power(samples, rate_hz, parameters):
    """The mean power while the stronger station transmits."""
    power, period = abs(samples) ** 2, rate_hz / parameters.baud
    centres = ((np.arange(int(len(power) / period + 0.01)) + 0.5) * period).astype(int)
    # The largest value in each symbol, since two tones at once beat.
    peaks = np.maximum.reduceat(power, centres - int(period / 8))
    if parameters.tone_count == 1:
        peaks = power[centres]
    is_strong = peaks > (0.8 if parameters.tone_count == 1 else 0.4) * peaks.max()
    is_between = np.repeat(is_strong[1:] & is_strong[:-1], np.diff(centres))
    selected = power[centres[0] : centres[-1]][is_between]
    return selected[selected > 0].mean()


def check_keyed_signal(samples, rate_hz, parameters, variants):
    """The baud, tones and cycle of FSK, MFSK and PSK, against the definition."""
    baud, tone_count = float(parameters.baud), round(float(parameters.tone_count))
    assert any(
        low * 0.9999 <= baud <= high * 1.0001 for variant in variants for low, high in variant.baud
    )
    is_chord = getattr(variants[0], "chords", "none") != "none"
    power, period = abs(samples) ** 2, rate_hz / baud
    steps = samples[1:] * samples[:-1].conj()
    is_on = abs(steps) > 0.5
    if is_chord or tone_count == 1:
        transitions = power
    else:
        transitions = abs(np.diff(np.angle(steps))) * (is_on[1:] & is_on[:-1])
    symbol_count = len(samples) / period
    if symbol_count > 10:
        # With 1.5 stop bits, the transitions lie on a grid of half symbols.
        errors = [
            abs(measure_line_hz(transitions, rate_hz, harmonic * baud) / (harmonic * baud) - 1)
            for harmonic in (1, 2)
        ]
        assert min(errors) < max(2e-4, 0.1 / symbol_count)

    if parameters.period_s:
        cycle_hz = 1 / float(parameters.period_s)
        measured_hz = measure_line_hz(power, rate_hz, cycle_hz)
        assert measured_hz == pytest.approx(cycle_hz, rel=0.003)

    centres = ((np.arange(int(symbol_count)) + 0.5) * period).astype(int)
    if tone_count == 1:
        products = samples[centres[1:]] * samples[centres[:-1]].conj()
        turns = np.angle(products[abs(products) > 0.5]) / (2 * np.pi)
        # The smallest order that fits. The other station of a link may be off frequency.
        errors = {n: np.percentile(abs(turns * n - (turns * n).round()), 80) for n in (2, 4, 8)}
        order = min(order for order, error in errors.items() if error < 0.1)
        assert order in {variant.order for variant in variants}
    elif is_chord:
        spacing_hz = float(parameters.tone_spacing_hz)
        tones_hz = np.array(variants[0].tones_hz or np.arange(tone_count) * spacing_hz)
        time_s = np.arange(int(period)) / rate_hz
        basis = np.exp(2j * np.pi * np.outer(time_s, tones_hz - tones_hz[[0, -1]].mean()))
        for start in centres[:2] - int(period) // 2:
            pulse = samples[start : start + int(period)]
            energies = np.sort(abs(pulse @ basis.conj()) ** 2) / (
                len(pulse) * np.vdot(pulse, pulse)
            )
            assert energies[-2:].real.sum() > 0.6
    else:
        # At the centres of half symbols, since they are the ticks of start-stop FSK.
        candidates = (centres, centres[:-1] + int(period / 4))
        errors = []
        for indices in candidates:
            tones = np.angle(steps[indices][abs(steps[indices]) > 0.9]) * rate_hz / (2 * np.pi)
            tones = tones / parameters.tone_spacing_hz + (tone_count - 1) / 2
            errors.append(np.percentile(abs(tones - tones.round()), 60))
            assert -0.5 < np.percentile(tones, 1) < np.percentile(tones, 99) < tone_count - 0.5
            assert np.ptp(tones) > 0.7 * (tone_count - 1)
        assert min(errors) < (0.1 if parameters.period_s else 0.03)


@pytest.mark.parametrize("mode", DEFINED_MODES)
def test_mode_matches_its_parameters(mode):
    waveform, rate_hz = MODES[mode], get_rate_hz(mode)
    synthesise = compile_kernels(rate_hz)[mode]
    key = jax.random.key(zlib.crc32(mode.encode()))
    parameters, first_chunk = jax.device_get(synthesise(key, -1000))
    assert 0 < parameters.duration_s <= waveform.duration_s * 1.0001
    seconds = max(MAX_SECONDS * 8000 / rate_hz, MIN_SYMBOLS / (parameters.baud or np.inf))
    sample_count = int(min(parameters.duration_s, seconds) * rate_hz)
    chunks = [synthesise(key, start)[1] for start in range(0, sample_count, CHUNK_SAMPLES)]
    samples = np.concatenate(chunks)[:sample_count]

    assert np.isfinite(samples).all() and not first_chunk[:1000].any()
    np.testing.assert_allclose(first_chunk[1000:], chunks[0][:-1000], atol=5e-3)
    end = np.asarray(synthesise(key, int(parameters.duration_s * rate_hz) + 2)[1])
    assert not end.any()

    is_keyed = waveform.family.name in ("fsk", "mfsk", "psk")
    low_hz, high_hz = measure_bandwidth_hz(samples, rate_hz)
    assert waveform.band_hz[0] < parameters.centre_hz + low_hz
    assert parameters.centre_hz + high_hz < waveform.band_hz[1]
    if is_keyed:
        assert measure_keyed_power(samples, rate_hz, parameters) == pytest.approx(1, abs=0.12)
        lowest_ratio = 0 if waveform.protocol == "selcal" else 0.7
        assert lowest_ratio < (high_hz - low_hz) / parameters.bandwidth_hz < 1.6
        check_keyed_signal(samples, rate_hz, parameters, waveform.variants)
    else:
        check_signal, min_ratio, max_ratio = MODEM_CHECKS[waveform.family.name]
        assert min_ratio < (high_hz - low_hz) / parameters.bandwidth_hz < max_ratio
        check_signal(samples, rate_hz, parameters, waveform.variants)
