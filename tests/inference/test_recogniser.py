import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import hfjax


def generate_noise(length):
    return np.random.default_rng(0).standard_normal(length)


def recognise_blocks(runtime, blocks):
    recogniser = hfjax.Recogniser(runtime)
    return [*itertools.chain(*map(recogniser.feed, blocks)), *recogniser.finish()]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 16000), max_size=40))
def test_recogniser_is_independent_of_block_sizes(
    runtime, two_tone_audio, assert_expected_segments, offsets
):
    segments = recognise_blocks(runtime, np.split(two_tone_audio, sorted(offsets)))
    assert_expected_segments(segments)
    assert segments == recognise_blocks(runtime, [two_tone_audio])


@pytest.mark.parametrize("count", [1, 99, 100, 101, 799, 800, 5321])
def test_recogniser_covers_input_of_any_length(runtime, two_tone_audio, count):
    segments = recognise_blocks(runtime, [two_tone_audio[4000 : 4000 + count]])
    assert [0] + [x.end_s for x in segments] == [x.start_s for x in segments] + [count / 8000]


class StubRuntime:
    """Returns these probabilities, one row for segment window."""

    def __init__(self, card, rows):
        self.card, self._rows = card, iter(rows)

    def log_probabilities(self, windows):
        return np.log([next(self._rows) for _ in windows])


def test_recogniser_accumulates_evidence(runtime):
    """Each third window prefers the wrong protocol, which a vote by window would report."""
    rows = [[0.7, 0.2, 0.1], [0.2, 0.7, 0.1], [0.7, 0.2, 0.1]] * 10
    (segment,) = recognise_blocks(StubRuntime(runtime.card, rows), [generate_noise(30 * 200)])
    assert segment.protocol == "low" and segment.confidence == pytest.approx(1.6 / 3)


def test_recogniser_needs_two_confident_windows_for_a_burst(runtime):
    quiet, confident, uncertain = [0.01, 0.01, 0.98], [0.01, 0.98, 0.01], [0.1, 0.8, 0.1]
    rows = [quiet] * 10 + [confident] * 2 + [quiet] * 10 + [uncertain] + [quiet] * 7
    segments = recognise_blocks(StubRuntime(runtime.card, rows), [generate_noise(30 * 200)])
    assert [(x.protocol, x.end_s) for x in segments] == [
        ("noise", 0.25),
        ("high", 0.3),
        ("noise", 0.75),
    ]


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(999),
        np.ones(1),
        generate_noise(50),
        np.pad([1.0], 4000),
        np.full(4000, 0.3),
        np.pad(np.full(4000, -0.3), 4000),
    ],
    ids=["silence", "one sample", "6 ms", "click", "dc", "gated dc"],
)
def test_recogniser_returns_noise_for_input_with_no_signal(runtime, samples):
    stub = StubRuntime(runtime.card, itertools.repeat([0.9, 0.05, 0.05]))
    (segment,) = recognise_blocks(stub, [samples])
    assert segment.protocol == "noise"


class HopRuntime:
    """Applies `runtime` to each of the 4 hops of 200 samples in the middle of 1600."""

    def __init__(self, runtime):
        self._runtime = runtime
        self.card = dataclasses.replace(runtime.card, window=1600, hop_count=4, hop_samples=200)

    def hop_log_probabilities(self, windows):
        hops = sliding_window_view(windows[:, 100:-100], 800, axis=1)[:, ::200]
        return self._runtime.log_probabilities(np.concatenate(hops)).reshape(len(windows), 4, -1)


@pytest.mark.parametrize("block_count", [1, 7, 100])
def test_recogniser_reads_several_hops_per_window(
    runtime, two_tone_audio, assert_expected_segments, block_count
):
    segments = recognise_blocks(HopRuntime(runtime), np.array_split(two_tone_audio, block_count))
    assert_expected_segments(segments)
    expected = recognise_blocks(runtime, [two_tone_audio])
    assert [x.end_s for x in segments] == [x.end_s for x in expected]


def test_current_segment_includes_hops_whose_window_is_incomplete(runtime, two_tone_audio):
    recogniser = hfjax.Recogniser(HopRuntime(runtime))
    segments = recogniser.feed(two_tone_audio[:8700])
    assert (recogniser.current.protocol, recogniser.current.end_s) == ("high", 8600 / 8000)
    segments += recogniser.feed(two_tone_audio[8700:]) + recogniser.finish()
    assert segments == recognise_blocks(HopRuntime(runtime), [two_tone_audio])


@pytest.mark.parametrize(
    ("row", "expected"),
    [([0.28, 0.27, 0.27, 0.17, 0.01], "unknown"), ([0.6, 0.17, 0.17, 0.05, 0.01], "a")],
)
def test_recogniser_returns_unknown_if_no_protocol_stands_out(runtime, row, expected):
    classes = "a", "b", "c", "unknown", "noise"
    card = dataclasses.replace(runtime.card, classes=classes, protocols=classes)
    (segment,) = recognise_blocks(StubRuntime(card, itertools.repeat(row)), [generate_noise(6000)])
    assert segment.protocol == expected
