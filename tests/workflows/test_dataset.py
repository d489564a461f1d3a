"""Indexing a synthetic data set."""

import multiprocessing
import pickle

import grain
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hfjax


@pytest.fixture(scope="module")
def data(small_config):
    return hfjax.dataset(small_config)


@pytest.mark.parametrize("convert", [int, np.int64, np.uint64, np.array])
def test_batch_step_above_32_bits_does_not_wrap(data, convert):
    actual = data.batch(convert(2**32), np.int32(4)).samples
    np.testing.assert_allclose(actual, data.windows(2**34, 4).samples, atol=1e-5)
    assert not np.allclose(actual, data.batch(0, 4).samples)


@pytest.mark.parametrize("step", [-1, np.int64(-1), np.int64(2**62), jnp.int32(-1)])
def test_batch_rejects_step_out_of_range(data, step):
    with pytest.raises(hfjax.UserError, match="numbered from 0"):
        data.batch(step, 4)


def test_batch_accepts_traced_step(data):
    actual = jax.jit(lambda step: data.batch(step, 4).samples)(3)
    np.testing.assert_allclose(actual, data.windows(12, 4).samples, atol=1e-5)


@pytest.fixture(scope="module")
def finite(small_config):
    return hfjax.dataset(small_config, count=10)


def test_finite_dataset_is_sequence_of_same_windows(data, finite):
    expected = data.windows(0, 4)
    copied = pickle.loads(pickle.dumps(finite))
    (actual, *_) = batches = list(grain.MapDataset.source(copied).batch(4))
    np.testing.assert_allclose(actual.samples, expected.samples, atol=1e-5)
    assert actual.label.tolist() == expected.label.tolist() and len(batches) == 3
    assert len(finite) == len(list(finite)) == 10 and repr(copied) == repr(finite)
    np.testing.assert_array_equal(finite[-1].samples, data[np.uint8(9)].samples)
    with pytest.raises(hfjax.UserError, match="from 0 to 9"):
        finite.windows(8, 4)
    with pytest.raises(TypeError, match="pass `count`"):
        len(data)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_worker_indexes_without_deadlock(finite):
    expected, context = finite[3].samples, multiprocessing.get_context("fork")
    results = context.Queue()

    def read_window():
        with pytest.raises(hfjax.UserError, match="forked"):
            finite.windows(0, 4)
        results.put(finite[3].samples)

    worker = context.Process(target=read_window, daemon=True)
    worker.start()
    np.testing.assert_array_equal(results.get(timeout=120), expected)
    worker.join()
