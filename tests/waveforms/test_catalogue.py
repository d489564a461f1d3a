"""What every HF mode must do."""

import functools

import jax
import numpy as np
import pytest
from scipy import signal

from hfjax.dsp.random import draw_word
from hfjax.dsp.window import Window
from hfjax.waveforms import MODES, list_hf_modes
from hfjax.waveforms.mode_group import choose_start, group_modes

# test_families.py covers the modes that have a family.
DISTINCT = [mode for mode in list_hf_modes() if MODES[mode].family is None]
REAL = [mode for mode in DISTINCT if MODES[mode].protocol != "unknown"]
# The highest density from 100 Hz outside the stated band, in dB from the peak. FSK is unfiltered.
LEAKAGE_DB = {
    "clover2000": -50, "ale2g": -25, "ale3g": -38, "tone": -90, "psk8": -38, "cw": -35,
}  # fmt: skip
KEYS = jax.random.split(jax.random.key(5), 8)


@functools.cache
def synthesise_transmissions(mode, rate_hz=8000):
    """Eight transmissions, with a tenth of a second before and after."""
    waveform = MODES[mode]
    pad = rate_hz // 10
    window = Window(-pad, round((waveform.duration_s or 4) * rate_hz) + 2 * pad, rate_hz)
    return np.asarray(jax.jit(jax.vmap(lambda key: waveform.signal(key, window)))(KEYS))


@pytest.mark.parametrize("mode", REAL)
def test_mode_has_unit_power_and_is_zero_outside_burst(mode):
    transmitted = synthesise_transmissions(mode)
    has_gaps = mode in ("cw", "ale2g-traffic")
    average = functools.partial(np.percentile, q=75) if has_gaps else np.mean
    assert average(abs(transmitted[:, 800:-800]) ** 2) == pytest.approx(1, abs=0.025)
    if MODES[mode].duration_s:
        assert not transmitted[:, :770].any() and not transmitted[:, -770:].any()


@pytest.mark.parametrize("mode", REAL)
def test_mode_meets_spectral_mask(mode):
    frequency_hz, density = signal.welch(
        synthesise_transmissions(mode),
        8000,
        "blackmanharris",
        1024,
        detrend=False,
        return_onesided=False,
    )
    low, high = MODES[mode].band_hz
    density = density.mean(0) / density.mean(0).sum()
    assert density[(frequency_hz >= low) & (frequency_hz <= high)].sum() > 0.995
    outside = (frequency_hz < low - 100) | (frequency_hz > high + 100)
    assert 10 * np.log10(density[outside].max() / density.max()) < LEAKAGE_DB[MODES[mode].protocol]


@pytest.mark.parametrize("mode", DISTINCT)
def test_window_is_slice_of_transmission(mode):
    waveform = MODES[mode]
    transmitted = synthesise_transmissions(mode)
    starts = np.random.default_rng(0).integers(-800, transmitted.shape[1] - 1800, len(KEYS))
    starts[:2] = -800, transmitted.shape[1] - 1800

    @jax.jit
    @jax.vmap
    def synthesise_windows(key, start):
        return [waveform.signal(key, Window(first, 1000, 8000)) for first in (start, 0)]

    traced, aligned = synthesise_windows(KEYS, starts)
    expected = [
        row[800 + start : 1800 + start] for row, start in zip(transmitted, starts, strict=True)
    ]
    np.testing.assert_allclose(traced, expected, atol=1e-5)
    np.testing.assert_allclose(aligned, transmitted[:, 800:1800], atol=1e-5)


@pytest.mark.parametrize("mode", ["clover-16p4a", "ale2g", "ale3g-bw0"])
def test_signal_is_independent_of_sample_rate(mode):
    np.testing.assert_allclose(
        synthesise_transmissions(mode, 24_000)[:, ::3], synthesise_transmissions(mode), atol=1e-4
    )


def test_choose_start_keeps_short_burst_inside_window():
    (group,) = group_modes(["ale3g-bw0"])
    keys = jax.random.split(jax.random.key(0), 500)
    sample_count = group.draw_transmission(0, keys[0], 8000).sample_count
    starts = jax.vmap(lambda key: choose_start(draw_word(key), sample_count, 8000))(keys)
    assert 4906 - 8000 <= starts.min() < -3000 and -100 < starts.max() <= 0


@pytest.mark.parametrize("mode", sorted(set(DISTINCT) - set(REAL)))
def test_open_set_transmissions_are_distinct_with_about_unit_power(mode):
    transmitted = synthesise_transmissions(mode)
    assert 0.4 < np.mean(abs(transmitted[:, 800:-800]) ** 2) < 1.1
    assert (
        len({tuple(row.argsort()[-5:]) for row in signal.welch(transmitted.real, nperseg=2048)[1]})
        == 8
    )
