import jax
import numpy as np
import pytest
from scipy.signal.windows import chebwin

from hfjax.dsp.window import Window
from hfjax.waveforms.clover import MODULATIONS

FRAME_COUNT = 250


def synthesise_with_payload(mode):
    modulation = MODULATIONS[mode]
    window = Window(0, 128 * FRAME_COUNT + 128, 8000)

    @jax.jit
    def synthesise(key):
        return modulation.synthesise_signal(key, window), *modulation.draw_payload(key, FRAME_COUNT)

    return jax.device_get(synthesise(jax.random.key(7)))


@pytest.mark.parametrize(
    ("mode", "phase_count", "level_count", "step_db"),
    [
        ("clover-bpsm", 2, 1, 8),
        ("clover-qpsm", 4, 1, 8),
        ("clover-8psm", 8, 1, 8),
        ("clover-8p2a", 8, 2, 8),
        ("clover-16p4a", 16, 4, 4),
    ],
)
def test_signal_demodulates_to_payload(mode, phase_count, level_count, step_db):
    analytic, expected_steps, expected_levels = synthesise_with_payload(mode)
    tone = np.arange(8)[:, None]
    samples = 128 * np.arange(FRAME_COUNT)[:, None, None] + 16 * tone + np.arange(128)
    mixed = analytic.real[samples] * np.exp(-2j * np.pi * (625 + 250 * tone) * samples / 8000)
    pulses = mixed @ chebwin(128, 60)

    steps = np.diff(np.angle(pulses), axis=0, prepend=0) * phase_count / (2 * np.pi)
    below_peak = 20 * np.log10(abs(pulses).max() / abs(pulses)) / step_db
    assert (np.round(steps) % phase_count == expected_steps).all()
    assert (np.round(below_peak) == expected_levels).all()
    assert (
        len(np.unique(expected_steps * level_count + expected_levels)) == phase_count * level_count
    )


def test_staggered_tones_have_crest_factor_near_7_db():
    envelope = abs(synthesise_with_payload("clover-qpsm")[0]) ** 2
    assert 10 * np.log10(envelope.max() / envelope.mean()) == pytest.approx(7.2, abs=0.4)
