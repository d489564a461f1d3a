"""Folds are independent, and their results do not depend on the layout."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hfjax
from hfjax.backend.dispatch import use_policy
from hfjax.training.config import TrainingConfig
from hfjax.training.layout import choose_chunk_shape, choose_mesh_shape
from hfjax.training.splits import Splits, count_steps_per_epoch
from hfjax.workflows.factories import build_source

ENDLESS = {"training.endless": True}


def get_first_losses(run):
    return np.array([history.first_losses for history in run.histories])


@given(st.integers(2, 9), st.integers(300, 900), st.integers(0, 99))
def test_splits_are_disjoint_and_stratified(folds, count, seed):
    rng, config = np.random.default_rng(seed), TrainingConfig(folds=folds, batch_size=16)
    label, snr_db = rng.integers(3, size=count), rng.integers(4, size=count).astype(float)
    splits, cell = Splits(label, snr_db, config, seed), 4 * label + snr_db.astype(int)
    tests = [splits.get_indices(fold, "test") for fold in range(folds)]
    assert sorted(np.concatenate(tests)) == list(range(count))
    for fold, test in enumerate(tests):
        train, validation = (splits.get_indices(fold, name) for name in ("train", "validation"))
        assert sorted([*train, *validation, *test]) == list(range(count))
        assert abs(np.bincount(cell[test], minlength=12) - np.bincount(cell) / folds).max() < 1
        assert len(train) >= 16 * count_steps_per_epoch(count, config)


@given(st.integers(1, 70), st.integers(1, 10), st.sampled_from([2, 48, 128, 250]), st.booleans())
def test_mesh_shape_fits_and_shards_only_surplus_devices(devices, folds, batch_size, round_robin):
    groups, shards = choose_mesh_shape(devices, folds, batch_size, round_robin)
    assert groups * shards <= devices and groups <= folds and batch_size % shards == 0
    assert (groups, shards) == (devices, 1) or devices > folds
    assert groups * shards >= min(devices, folds)


def test_mesh_shape_uses_64_accelerators_for_five_folds():
    assert choose_mesh_shape(64, 5, 4096, round_robin=False, use_all=True) == (1, 64)
    assert choose_mesh_shape(10, 5, 128, round_robin=False) == (5, 2)
    with pytest.raises(hfjax.UserError, match="multiple of 7"):
        choose_mesh_shape(7, 5, 128, round_robin=False, use_all=True)


@given(st.integers(1, 5000), st.integers(1, 1024), st.integers(1, 64))
def test_chunk_shape_pads_by_less_than_a_block(steps_per_epoch, max_steps, max_block_steps):
    shape = choose_chunk_shape(steps_per_epoch, max_steps, max_block_steps)
    assert shape.steps_per_block <= max_block_steps
    assert shape.step_count - shape.steps_per_block < min(steps_per_epoch, max_steps)
    assert 2 * shape.step_count >= min(steps_per_epoch, max_steps)


@pytest.mark.optimised
def test_first_losses_agree_between_mappings_and_policies(create_trainer, accelerator_policy):
    training = {"epochs": 1, "windows": 3600, "folds": 3, "batch_size": 96}
    source = build_source(hfjax.load_config("paper-modulation", {"training": training}), None)

    def compute_first_losses(mapping, devices):
        overrides = {"training": training, "parallel": {"mapping": mapping, "devices": devices}}
        trainer = create_trainer("paper-modulation", overrides, source)
        assert trainer.layout.mesh.size == devices
        runs = trainer.train_folds(trainer.upload_run(trainer.initialise_folds(0)))
        return get_first_losses(next(run for run in runs if min(run.steps) >= 20))

    expected = compute_first_losses("turns", 2)
    assert expected.shape == (3, 20) and len(set(expected[:, 0])) == 3
    with use_policy(accelerator_policy):
        actual = compute_first_losses("vmap", 2)
    # The paths sum in different orders, and training amplifies that rounding.
    np.testing.assert_allclose(actual[:, :5], expected[:, :5], atol=1e-5, rtol=0)
    np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=0)


def test_streaming_fold_does_not_depend_on_other_folds_or_blocks(
    small_config, create_trainer, train_to_end, accelerator_policy
):
    alone = train_to_end(
        create_trainer(small_config, ENDLESS | {"training.folds": 1, "parallel.devices": 1})
    )
    # Blocks of 3 steps do not divide the epoch, so its last steps are padding.
    policy = dataclasses.replace(accelerator_policy, training_block_samples=3 * 3 * 32 * 64)
    with use_policy(dataclasses.replace(policy, max_chunk_steps=9)):
        trainer = create_trainer(small_config, ENDLESS | {"training.folds": 5})
        among = train_to_end(trainer)
    assert trainer.source.steps_per_epoch % trainer.layout.chunk.step_count
    assert trainer.layout.chunk.steps_per_block > 1
    assert np.asarray(among.states.step).tolist() == list(among.steps) == [66] * 5
    np.testing.assert_allclose(get_first_losses(alone)[0], get_first_losses(among)[0], atol=1e-4)
    assert dict(among.histories[0].epochs[1]) == pytest.approx(
        dict(alone.histories[0].epochs[1]), abs=2e-3
    )
    assert len(np.unique(among.best_weights.statistics, axis=0)) == 5
    assert min(history.epochs[-1].validation_accuracy for history in among.histories) > 0.7


def test_sharded_batch_matches_one_device(
    small_config, create_trainer, train_to_end, accelerator_policy
):
    one_fold = ENDLESS | {"training.folds": 1}
    expected = train_to_end(create_trainer(small_config, one_fold | {"parallel.devices": 1}))
    with use_policy(accelerator_policy):
        trainer = create_trainer(small_config, one_fold)
        actual = train_to_end(trainer)
    assert trainer.layout.shard_count == 2 and trainer.layout.chunk.steps_per_block > 1
    np.testing.assert_allclose(get_first_losses(actual), get_first_losses(expected), atol=1e-4)


def test_streaming_source_repeats_no_window(small_config):
    source = build_source(hfjax.load_config(small_config, ENDLESS), None)
    read = jax.jit(lambda inputs, offset: source.get_reader("train")((), inputs, offset, 32))
    starts = [("train", 0), ("train", 64), ("train", 2**32), ("validation", 0), ("test", 0)]
    windows = [
        read(source.get_inputs(fold, split, first, 64), offset).samples
        for fold in (0, 1)
        for split, first in starts
        for offset in (0, 32)
    ]
    assert len(np.unique(np.concatenate(windows), axis=0)) == 20 * 32


def test_scored_windows_do_not_affect_training_or_selection(
    small_config, create_trainer, train_to_end
):
    clean, poisoned = (build_source(hfjax.load_config(small_config), None) for _ in range(2))
    table, rows = poisoned.device_arrays, poisoned.splits.get_indices(0, "test")
    poisoned.device_arrays = table._replace(samples=table.samples.at[rows].set(np.nan))
    expected, actual = (
        train_to_end(create_trainer(small_config, source=source)) for source in (clean, poisoned)
    )
    assert actual.histories[0] == expected.histories[0]
    np.testing.assert_array_equal(
        actual.best_weights.parameters[0], expected.best_weights.parameters[0]
    )
    # The other folds do train on those windows, which shows that the NaNs have an effect.
    assert [history.status for history in actual.histories] == ["finished", "diverged", "diverged"]


def test_folds_stop_separately_and_keep_their_best_weights(
    small_config, create_trainer, train_to_end
):
    trainer = create_trainer(small_config, {"training.epochs": 60, "training.patience": 2})
    run = train_to_end(trainer)
    assert len({len(history.epochs) for history in run.histories}) > 1
    (outputs,) = trainer.evaluator.iterate_outputs(run.best_weights, "validation")
    for history, (label, _, log_probabilities, *_) in zip(run.histories, outputs, strict=True):
        assert history.status == "stopped early"
        assert history.best_epoch == len(history.epochs) - 3
        # What the device reduced, computed again from each window.
        best = history.epochs[history.best_epoch]
        loss = -log_probabilities[np.arange(len(label)), label].mean()
        assert best.validation_loss == pytest.approx(loss, rel=1e-5)
        assert best.validation_accuracy == (log_probabilities.argmax(1) == label).mean()


def test_table_limit_follows_device_memory(small_config, monkeypatch):
    config = hfjax.load_config(small_config)
    table_bytes = 1200 * 64 * 4
    monkeypatch.setattr("hfjax.training.sources.get_device_memory_bytes", lambda: 4 * table_bytes)
    assert build_source(config, None).steps_per_epoch == 22
    monkeypatch.setattr("hfjax.training.sources.get_device_memory_bytes", lambda: table_bytes)
    with pytest.raises(hfjax.UserError, match="at most 400 such windows"):
        build_source(config, None)
