"""Programs are kept between calls, and never past a change that alters their result."""

import jax
import numpy as np
import pytest

import hfjax
from hfjax.waveforms import MODES


@pytest.fixture
def traces():
    events = []

    def record_event(event, duration, **_):
        if event.endswith("jaxpr_trace_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


def test_another_seed_and_snr_trace_nothing(traces):
    first = hfjax.transmission("tone", seconds=3.21, snr_db=0, seed=1)
    assert traces
    traces.clear()
    second = hfjax.transmission("tone", seconds=3.21, snr_db=10, seed=2)
    assert not traces
    # A signal of unit power, and noise over 4 kHz at an SNR in 3 kHz.
    assert [first.var(), second.var()] == pytest.approx([1 + 4 / 3, 1 + 0.4 / 3], rel=0.03)


@pytest.mark.usefixtures("empty_report")
def test_another_learning_rate_traces_nothing_and_takes_effect(small_config, tmp_path, traces):
    def train_first_steps(rate):
        training = {"epochs": 1, "learning_rate": rate, "schedule": "cosine"}
        metrics = hfjax.train(small_config, tmp_path / str(rate), overrides={"training": training})
        return metrics["folds"][0]["first_losses"]

    still = train_first_steps(1e-12)
    traces.clear()
    learning = train_first_steps(0.05)
    assert not traces
    assert still[0] == learning[0] and np.mean(learning[10:]) < 0.9 * np.mean(still[10:])


def test_plugin_waveform_may_change_between_calls(traces):
    tone, gain = MODES["tone"], 1
    waveform = hfjax.Waveform(
        "mine", tone.band_hz, lambda *arguments: gain * tone.signal(*arguments)
    )
    hfjax.register_waveform("mine", waveform)
    try:
        before, gain = hfjax.transmission("mine"), 2
        np.testing.assert_allclose(hfjax.transmission("mine"), 2 * before, atol=1e-6)
        # Programs that name no plugin are still cached.
        hfjax.transmission("tone", seconds=3.21, snr_db=0)
        traces.clear()
        hfjax.transmission("tone", seconds=3.21, snr_db=0)
        assert not traces
    finally:
        del MODES["mine"]
