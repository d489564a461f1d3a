import collections
import gc
import json
import operator
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hfjax
from hfjax.data.config import DataConfig
from hfjax.data.synthetic import schedule, stages
from hfjax.data.synthetic.generator import Synthesiser, derive_window_keys, make_stream_id
from hfjax.dsp import uint64

SMALL = {"data.modes": ["clover-qpsm", "ale2g", "ale3g-bw4"]}
PROTOCOLS = DataConfig(label="protocol")
SOURCES = schedule.list_sources(PROTOCOLS)
plan_100_windows = jax.jit(lambda first: schedule.plan_batch(PROTOCOLS, SOURCES, first, 100))


@pytest.fixture(scope="module")
def blind():
    return hfjax.dataset("blind", seed=3, overrides=SMALL)


def assert_batches_close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-5), a, b)


def test_window_is_independent_of_batch_size(blind):
    expected = blind.windows(0, 700)
    assert_batches_close(blind.windows(13, 7), jax.tree.map(lambda x: x[13:20], expected))
    joined = jax.tree.map(lambda *xs: np.concatenate(xs), *blind.batches(50, count=690, first=10))
    assert_batches_close(joined, jax.tree.map(lambda x: x[10:], expected))


def test_window_is_independent_of_device_count(blind, tmp_path):
    program = (
        "import hfjax, jax, json, sys; assert jax.device_count() == 3; "
        "hfjax.generate('blind', 2000, sys.argv[1], seed=3, overrides=json.loads(sys.argv[2]))"
    )
    command = [sys.executable, "-c", program, tmp_path / "three.npz", json.dumps(SMALL)]
    subprocess.run(command, check=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"})
    assert_batches_close(
        np.load(tmp_path / "three.npz")["samples"][1500:1507], blind.windows(1500, 7).samples
    )


def test_long_windows_from_stages_and_threads_match_one_program(monkeypatch):
    monkeypatch.setattr(stages, "_MAX_GROUPS_PER_STAGE", 1)
    config = DataConfig(modes=("tone", "psk8"), noise_class=True, window=2048, start="random")
    synthesiser, stream_id = Synthesiser(config), make_stream_id(3)
    collected = synthesiser.collect_windows(stream_id, 5, 6 * 128 + 9)
    assert len(collected.samples) == 6 * 128 + 9
    assert gc.isenabled()
    for offset in range(0, 6 * 128 + 9, 100):
        expected = synthesiser.on_one_device(stream_id, uint64.split_integer(5 + offset), 8)
        select_rows = operator.itemgetter(slice(offset, offset + 8))
        assert_batches_close(jax.tree.map(select_rows, collected), expected)


def test_traced_step_matches_windows_beyond_32_bits(blind):
    step = 2**31 - 1
    scanned = jax.lax.map(lambda step: blind.batch(step, 7), jnp.array([0, step]))
    assert_batches_close(jax.tree.map(lambda x: x[1], scanned), blind.windows(7 * step, 7))
    assert not np.allclose(scanned.samples[1], blind.windows(7 * step % 2**32, 7).samples)


def test_window_keys_are_unique_across_streams_and_32_bit_carry():
    keys = [
        jax.random.key_data(
            derive_window_keys(make_stream_id(0, stream), uint64.split_integer(first), 2000)
        )
        for stream in (0, 1, 2, 65_535)
        for first in (0, 2**32 - 1000, 2**33, 2**48 - 2000)
    ]
    assert len(np.unique(np.concatenate(keys), axis=0)) == 16 * 2000


def test_windows_differ_between_hosts_and_seeds(small_config):
    datasets = [
        hfjax.dataset(small_config, seed, host=host) for seed, host in [(0, 0), (0, 1), (1, 0)]
    ]
    assert len(np.unique([dataset.windows(0, 4).samples[:, 0] for dataset in datasets])) == 12


@given(st.integers(0, 2**48 - 100))
def test_plan_batch_assigns_windows_to_their_mode_groups(first):
    layout = plan_100_windows(uint64.split_integer(first))
    modes = [source.group.mode_names[0] for source in SOURCES]
    row_modes = np.repeat(modes, [len(windows) for windows in layout.source_windows])
    classes = list(PROTOCOLS.modes_by_class.values())
    expected = [classes[i % 3][i // 3 % len(classes[i % 3])] for i in range(first, first + 100)]
    assert row_modes[layout.row].tolist() == expected
    assert np.concatenate(layout.source_windows)[layout.row].tolist() == list(range(100))
    assert len(row_modes) <= 100 + len(SOURCES)
    assert abs(layout.snr_db.mean()) < 3


@pytest.mark.parametrize("label", ["mode", "protocol"])
def test_plan_batch_balances_class_and_snr(label):
    config = DataConfig(label=label)
    sources = schedule.list_sources(config)
    layout = jax.jit(
        lambda: schedule.plan_batch(config, sources, uint64.split_integer(0), 45_000)
    )()
    assert len(set(np.bincount(layout.label))) == 1
    cells = collections.Counter(zip(layout.label.tolist(), layout.snr_db.tolist(), strict=True))
    assert len(cells) == 21 * len(config.task.classes)
    assert max(cells.values()) - min(cells.values()) <= (1 if label == "mode" else 6)


def test_random_start_keeps_window_inside_burst():
    data = {"modes": ["ale3g-bw0", "ale2g"], "start": "random", "snr_db": 200, "noise_class": True}
    batch = hfjax.dataset({"data": data}).windows(0, 3000)
    power = np.mean(np.reshape(batch.samples, (-1, 10, 100)) ** 2, axis=2)
    assert power[batch.label < 2].min() > 0.6 and power[batch.label == 2].max() < 1e-15
    starts = batch.drawn["start"][batch.label == 0]
    assert starts.min() < 50 and starts.max() > 3850
