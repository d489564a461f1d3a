from tests.inference.conftest import assert_expected_segments, runtime, two_tone_audio

__all__ = ["assert_expected_segments", "runtime", "two_tone_audio"]
