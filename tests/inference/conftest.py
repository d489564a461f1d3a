from collections import deque

import numpy as np
import pytest

from hfjax.inference.model_card import ModelCard


class ToneRuntime:
    """Classifies a window by the tone with the largest fraction of its power, and stores it."""

    def __init__(self):
        classes = "low", "high", "noise"
        self.card = ModelCard(classes, classes, 800, 8000.0, False, 0.0, False)
        self.windows = deque(maxlen=2000)

    def log_probabilities(self, windows):
        self.windows.extend(windows)
        power = np.abs(np.fft.rfft(windows)) ** 2
        fractions = np.stack([power[:, bin - 3 : bin + 4].sum(1) for bin in (100, 200)], 1)
        fractions /= power.sum(1, keepdims=True) + 1e-30
        logits = 40 * np.pad(fractions, [(0, 0), (0, 1)], constant_values=0.3)
        return logits - np.logaddexp.reduce(logits, 1, keepdims=True)


@pytest.fixture
def runtime():
    return ToneRuntime()


@pytest.fixture
def two_tone_audio():
    """Two seconds of audio at 8 kHz: noise, a tone at 1 kHz, one at 2 kHz, and noise."""
    tones = np.sin(2 * np.pi * np.repeat([0, 1000, 2000, 0], 4000) * np.arange(16000) / 8000)
    return (0.01 * tones + np.random.default_rng(0).normal(0, 0.001, 16000)).astype(np.float32)


def assert_two_tone_segments(segments):
    assert [segment.protocol for segment in segments] == ["noise", "low", "high", "noise"]
    starts, ends = zip(*[(segment.start_s, segment.end_s) for segment in segments], strict=True)
    assert starts == (0, *ends[:-1]) and ends[-1] == 2
    np.testing.assert_allclose(starts, [0, 0.5, 1, 1.5], atol=0.06)


@pytest.fixture
def assert_expected_segments():
    return assert_two_tone_segments
