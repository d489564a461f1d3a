"""A version-1 capture: `listen --record` on a simulated B210 that lost 50 ms after 100 ms."""

import numpy as np
import pytest

from hfjax.core.types import Sampling
from hfjax.recordings.container import Annotation
from hfjax.recordings.reader import open_recording


def test_open_recording_reads_version_1_capture(fixtures):
    recording = open_recording(fixtures / "capture-v1" / "tone.sigmf-meta")
    assert recording.sampling == Sampling(64e3, iq=True, offset_hz=5e3, lsb=True)
    assert recording.tags == {"distance": "5m"}
    assert recording.annotations == (Annotation("tone", 0, 0.1), Annotation("tone", 0.1, 0.2))
    segments = {
        segment.start_s: np.concatenate(list(segment.blocks))
        for segment in recording.read_segments(Sampling(8000))
    }
    assert list(segments) == [0, 0.1]
    for audio in segments.values():
        assert len(audio) == 800
        assert np.abs(np.fft.rfft(audio)).argmax() * 10 == 1000
        assert audio[200:600].std() == pytest.approx(0.01 / np.sqrt(2), rel=0.01)


def test_read_segments_returns_lsb_capture_unmirrored(fixtures):
    recording = open_recording(fixtures / "capture-v1" / "tone.sigmf-meta")
    segments = recording.read_segments(recording.sampling)
    actual = np.concatenate([block for segment in segments for block in segment.blocks])
    expected = np.fromfile(fixtures / "capture-v1" / "tone.sigmf-data", "<c8")
    np.testing.assert_array_equal(actual, expected)
