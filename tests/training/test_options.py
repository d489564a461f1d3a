"""Hold-out, SGD, precision, the SNR filter, and splits by recording."""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hfjax
from hfjax import UserError
from hfjax.training.config import TrainingConfig
from hfjax.training.optimiser import Hyperparameters, OptimiserSpec
from hfjax.training.splits import SPLITS, Splits
from hfjax.workflows.factories import build_source


@given(st.sampled_from([(1, 0.5), (2, 0.5), (1, 0.1), (3, 0.3), (1, 0.85)]), st.integers(400, 900))
def test_hold_out_takes_its_fraction_of_every_class(folds_and_fraction, count):
    folds, fraction = folds_and_fraction
    config = TrainingConfig(folds=folds, test_share=fraction, batch_size=2)
    label = np.random.default_rng(count).integers(4, size=count)
    splits = Splits(label, np.zeros(count), config, 0)
    parts = [[splits.get_indices(fold, split) for split in SPLITS] for fold in range(folds)]
    for train, validation, test in parts:
        assert sorted([*train, *validation, *test]) == list(range(count))
        assert abs(np.bincount(label[test]) - fraction * np.bincount(label)).max() <= 1
    assert np.bincount(np.concatenate([test for _, _, test in parts])).max() == 1
    assert min(len(train) for train, _, _ in parts) // 2 - splits.count_steps_per_epoch() in (0, 1)


@given(st.integers(1, 5), st.integers(5, 30), st.integers(0, 99))
def test_recording_never_straddles_a_split(folds, class_size, seed):
    rng = np.random.default_rng(seed)
    recording = rng.permutation(
        np.repeat(np.arange(3 * class_size), rng.integers(3, 40, 3 * class_size))
    )
    label = recording % 3
    # Some recordings also hold a window of another class.
    label[np.unique(recording, return_index=True)[1][::2]] = 0
    config = TrainingConfig(folds=folds, batch_size=2)
    splits = Splits(label, np.full(len(label), np.nan), config, seed, 7 * recording)
    for fold in range(folds):
        rows = [splits.get_indices(fold, split) for split in SPLITS]
        assert sorted(np.concatenate(rows)) == list(range(len(label)))
        assert sum(len(set(recording[part])) for part in rows) == 3 * class_size
        assert all(set(label[part]) == {0, 1, 2} for part in rows)
        assert len(rows[0]) >= 2 * splits.count_steps_per_epoch() > 0


@pytest.mark.parametrize("endless", [False, True])
def test_snr_filter_applies_to_training_and_validation_only(small_config, endless):
    # A tone's fraction of the power confirms class_size window's SNR label.
    options = {"data.modes": ["tone"], "data.snr_db": [-20, 30, 40], "training.endless": endless}
    source = build_source(
        hfjax.load_config(small_config, options | {"training.min_snr_db": 30}), None
    )
    batches = {
        split: jax.jit(source.get_reader(split), static_argnums=3)(
            source.device_arrays, source.get_inputs(0, split, 0, 400), 0, 400
        )
        for split in SPLITS
    }
    snrs = {split: set(batch.snr_db.tolist()) for split, batch in batches.items()}
    assert snrs == {"train": {30, 40}, "validation": {30, 40}, "test": {-20, 30, 40}}
    samples = batches["train"].samples
    spectrum = np.sort(abs(np.fft.rfft(samples * np.hanning(64))) ** 2)
    assert (spectrum[:, -4:].sum(1) > 0.95 * spectrum.sum(1)).all()


def test_sgd_follows_its_equations():
    config = TrainingConfig(
        optimiser="sgd",
        momentum=0.9,
        learning_rate=0.1,
        weight_decay=0.5,
        schedule="step",
        epochs=2,
    )
    optimiser, actual = (
        OptimiserSpec.from_config(config, 3).build_transformation(
            Hyperparameters.from_config(config), None
        ),
        np.float32([1, -2]),
    )
    state, expected, velocity = optimiser.init(actual), actual.copy(), 0
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(6, 2))):
        update, state = optimiser.update(gradient, state, actual)
        actual = optax.apply_updates(actual, update)
        velocity = 0.9 * velocity + gradient + 0.5 * expected
        expected = expected - (0.1 if step < 3 else 0.01) * velocity
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_hold_out_run_learns_with_sgd(small_config, tmp_path):
    options = {"folds": 1, "test_share": 0.5, "optimiser": "sgd", "learning_rate": 0.3}
    options |= {"min_snr_db": 0, "epochs": 10}
    metrics = hfjax.train(small_config, tmp_path, overrides={"training": options})
    assert metrics["windows"] == 600 and metrics["accuracy_by_snr"]["10"] > 0.9
    assert "-10" in metrics["accuracy_by_snr"]


@pytest.mark.usefixtures("empty_report")
def test_bfloat16_learns_as_float32_does(small_config, tmp_path):
    rounded, exact = (
        hfjax.train(small_config, tmp_path / name, overrides={"training.precision": name})
        for name in ("bfloat16", "float32")
    )
    first_losses = [run["folds"][0]["first_losses"][0] for run in (rounded, exact)]
    assert 0 < abs(np.subtract(*first_losses)) < 0.02
    assert rounded["accuracy"] > max(exact["accuracy"] - 0.05, 0.7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_share": 0.5}, "set folds = 1"),
        ({"momentum": 0.9}, "momentum is for SGD"),
        ({"min_snr_db": 11, "endless": True}, "-10 to 10 dB and none from 11"),
    ],
)
def test_impossible_options_are_rejected(small_config, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        hfjax.train(small_config, tmp_path / "run", overrides={"training": options})
    assert not (tmp_path / "run").exists()
