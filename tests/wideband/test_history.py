"""The wideband transform, and the samples that are rebuilt from it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings.blocks import Block
from hfjax.wideband import history as history_module
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.transform import FrameGrid, create_transform, transform_blocks
from tests.fixtures.emitters import Scene


def fill_history(samples, rate_hz, bands=()):
    grid = FrameGrid(Sampling(rate_hz, np.iscomplexobj(samples)))
    history = SpectrumHistory(grid, 0.0)
    for step in transform_blocks([Block(samples, 0)], grid):
        history.append_step(step, bands)
    return history


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    rate_hz=st.sampled_from([8000, 11025, 12001, 44100]),
    iq=st.booleans(),
    centre_hz=st.floats(600, 3000),
    offset_hz=st.floats(-80, 80),
    sample_count=st.integers(45_000, 50_000),
)
def test_extract_baseband_rebuilds_tone(rate_hz, iq, centre_hz, offset_hz, sample_count):
    tone = np.exp(2j * np.pi * (centre_hz + offset_hz) / rate_hz * np.arange(sample_count))
    samples = tone.astype(np.complex64) if iq else (np.sqrt(2) * tone.real).astype(np.float32)
    history = fill_history(samples, rate_hz)
    assert history.end_s == pytest.approx(sample_count / rate_hz)

    parts = [history.extract_baseband(centre_hz, 400, *span) for span in [(0.2, 0.53), (0.53, 0.9)]]
    assert parts[0].end_s == pytest.approx(parts[1].start_s)
    actual, first = np.concatenate([part.samples for part in parts]), parts[0]
    times_s = first.start_s + np.arange(len(actual)) / first.rate_hz
    expected = np.exp(2j * np.pi * (centre_hz + offset_hz - first.centre_hz) * times_s)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_extract_baseband_rejects_neighbour():
    tone = np.exp(2j * np.pi * 1153 / 8000 * np.arange(16_000)).astype(np.complex64)
    samples = fill_history(tone, 8000).extract_baseband(1000, 60, 0.3, 1.7).samples
    assert 10 * np.log10(np.mean(np.abs(samples) ** 2)) < -75


@pytest.mark.parametrize("iq", [False, True])
def test_transform_gives_power_per_hz(iq):
    scene = Scene(4, iq=iq)
    steps = transform_blocks([Block(scene.samples, 0)], FrameGrid(Sampling(8000, iq)))
    density = np.concatenate([step.power for step in steps]).mean()
    assert density == pytest.approx(1 / 3000, rel=0.03)


def test_history_retains_only_bands_in_use_beyond_memory_limit(monkeypatch):
    samples = Scene(5).samples
    expected = fill_history(samples, 8000).extract_baseband(1000, 100, 0, 5).samples
    monkeypatch.setattr(history_module, "_MAX_FULL_BYTES", 0)
    history = fill_history(samples, 8000, bands=[(780, 820)])
    np.testing.assert_array_equal(history.extract_baseband(1000, 100, 0, 5).samples, expected)
    assert not history.extract_baseband(-1000, 100, 0, 2).samples.any()


@pytest.mark.parametrize("iq", [False, True])
def test_jax_transform_equals_numpy(iq):
    grid = FrameGrid(Sampling(8000, iq))
    hops = Scene(0.4, iq=iq).samples.reshape(5, grid.hop)
    results = [create_transform(grid, uses_jax)(hops, hops.mean()) for uses_jax in (True, False)]
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def test_transform_rejects_nan():
    samples = Scene(1).samples
    samples[5000] = np.nan
    with pytest.raises(UserError, match="NaN"):
        fill_history(samples, 8000)
