"""The down-converter against the tones that theory gives, and against soxr."""

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings.down_converter import DownConverter

AUDIO, LSB_IQ = Sampling(8000), Sampling(6000, True, 1500, lsb=True)


def generate_tone(sampling, audio_hz, seconds=0.2):
    """Unit power, at an audio frequency."""
    time_s = np.arange(round(seconds * sampling.rate_hz)) / sampling.rate_hz
    if not sampling.iq:
        return (2**0.5 * np.cos(2 * np.pi * audio_hz * time_s)).astype(np.float32)
    frequency_hz = sampling.offset_hz + (-audio_hz if sampling.lsb else audio_hz)
    return np.exp(2j * np.pi * frequency_hz * time_s).astype(np.complex64)


def convert_blocks(source, target, blocks):
    converter = DownConverter(source, target)
    return np.concatenate([*map(converter.feed, blocks), converter.finish()])


def measure_level_db(samples):
    """Away from the ends, where the filters ring."""
    return 10 * np.log10(
        np.mean(np.abs(samples[len(samples) // 5 : -len(samples) // 5]) ** 2) + 1e-30
    )


@st.composite
def draw_sampling(draw):
    rate_hz = draw(st.sampled_from([8000, 11025, 16000, 48000, 250e3]) | st.floats(7e3, 3e5))
    if not draw(st.booleans()):
        return Sampling(rate_hz)
    max_offset_hz = rate_hz / 2 - 3300
    return Sampling(
        rate_hz, True, draw(st.floats(-max_offset_hz, max_offset_hz)), draw(st.booleans())
    )


@given(
    draw_sampling(),
    st.sampled_from([AUDIO, Sampling(6000, True, -1500), Sampling(12000), LSB_IQ]),
    st.floats(300, 3000),
)
def test_down_converter_preserves_frequency_phase_and_power(source, target, audio_hz):
    samples = generate_tone(source, audio_hz)
    actual, expected = convert_blocks(source, target, [samples]), generate_tone(target, audio_hz)
    assert len(actual) == np.ceil(len(samples) * target.rate_hz / source.rate_hz)
    assert actual.dtype == expected.dtype
    assert measure_level_db(actual[: len(expected)] - expected[: len(actual)]) < -80


@given(draw_sampling(), st.lists(st.integers(0, 3000), max_size=30))
def test_down_converter_is_independent_of_block_sizes(source, offsets):
    samples = generate_tone(source, 1234.5, 0.1) + generate_tone(source, 345, 0.1)
    actual = convert_blocks(source, AUDIO, np.split(samples, sorted(offsets)))
    np.testing.assert_allclose(actual, convert_blocks(source, AUDIO, [samples]), atol=2e-5)


@pytest.mark.parametrize("rate_hz", [12001, 48000, 250e3, 5e6])
def test_down_converter_rejects_out_of_channel_by_90_db(rate_hz):
    source = Sampling(rate_hz, True, 1000)
    # The dial itself, the other sideband, the next channel, and what folds at each stage.
    folded_hz = rate_hz / max(1, rate_hz // 16000)
    aliases = [1500 + sign * step for step in (8000, 16000, folded_hz) for sign in (1, -1)]
    random_hz = np.random.default_rng(0).uniform(-rate_hz / 2, rate_hz / 2, 8)
    for audio_hz in [0, -300, -1500, 3300, 3750, 4500, *aliases, *random_hz]:
        if abs(audio_hz + 1000) < rate_hz / 2 and not 0 < audio_hz < 3300:
            assert (
                measure_level_db(
                    convert_blocks(source, AUDIO, [generate_tone(source, audio_hz, 0.1)])
                )
                < -90
            ), audio_hz


@pytest.mark.parametrize("rate_hz", [6000, 11025, 44100, 192000])
def test_down_converter_matches_soxr_on_audio(rate_hz):
    noise = np.random.default_rng(1).standard_normal(2500)
    samples = soxr.resample(noise, 5000, rate_hz, "VHQ").astype(np.float32)
    expected = soxr.resample(samples, rate_hz, 8000, "VHQ")
    assert (
        measure_level_db(
            convert_blocks(Sampling(rate_hz), AUDIO, [samples])[: len(expected)] - expected
        )
        < -80
    )


def test_down_converter_output_has_stated_delay():
    converter, count = DownConverter(Sampling(250e3, True), AUDIO), 0
    for block in range(1, 50):
        count += len(converter.feed(np.ones(777, np.complex64)))
        expected_count = max(0, (block * 777 / 250e3 - converter.delay_s) * 8000)
        assert abs(count - expected_count) <= 1.5
    assert converter.delay_s < 0.015


def test_down_converter_rejects_channel_outside_capture():
    with pytest.raises(UserError, match="outside the \\+-24000 Hz"):
        DownConverter(Sampling(48000, True, 7.1e6), AUDIO)
