"""Modes of one family are synthesised together, and give what each would alone."""

import collections

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hfjax.backend.dispatch import ACCELERATOR_POLICY, use_policy
from hfjax.data.config import DataConfig
from hfjax.data.synthetic import schedule
from hfjax.data.synthetic.generator import make_stream_id, synthesise_batch
from hfjax.dsp import uint64

CONFIG = DataConfig(
    modes=("ft8", "psk31", "psk63", "psk125", "rtty", "tone"),
    noise_class=True,
    window=2048,
    start="sliding",
    placement="anywhere",
    balance="protocol",
    shares={"psk": 2},
    crowds={"ft8": 5, "psk31": 2},
    near_misses=("rtty",),
    snr_db=60,
    snr_offset_db={"psk": -10, "psk63": -20},
)
SOURCES = schedule.list_sources(CONFIG)
plan_50_windows = jax.jit(lambda first: schedule.plan_batch(CONFIG, SOURCES, first, 50))


def test_family_modes_share_one_source():
    names = [source.group and set(source.group.mode_names) for source in SOURCES]
    assert sorted(names[:2], key=len) == [{"tone"}, {"ft8", "psk31", "psk63", "psk125", "rtty"}]
    assert names[2:] == [None]


@given(st.integers(0, 2**48 - 50))
def test_every_window_has_a_row_with_little_padding(first):
    layout = plan_50_windows(uint64.split_integer(first))
    rows = np.concatenate(layout.source_windows)
    assert rows[layout.row].tolist() == list(range(50))
    assert len(rows) <= 58


def test_protocol_balance_and_snr_offsets():
    layout = jax.jit(lambda: schedule.plan_batch(CONFIG, SOURCES, uint64.split_integer(0), 36))()
    names = np.array(CONFIG.task.classes)[layout.label]
    assert collections.Counter(zip(names.tolist(), layout.snr_db.tolist(), strict=True)) == {
        ("ft8", 60): 6,
        ("psk31", 50): 4,
        ("psk63", 40): 4,
        ("psk125", 50): 4,
        ("rtty", 60): 6,
        ("tone", 60): 6,
        ("noise", 60): 6,
    }


def test_batched_crowds_match_sequential_synthesis():
    def synthesise():
        arguments = CONFIG, make_stream_id(3), uint64.split_integer(5), 40
        return jax.jit(lambda: synthesise_batch(*arguments))()

    expected = synthesise()
    with use_policy(ACCELERATOR_POLICY):
        actual = synthesise()
    np.testing.assert_array_equal(actual.drawn["start"], expected.drawn["start"])
    np.testing.assert_allclose(actual.samples, expected.samples, atol=2e-2)
