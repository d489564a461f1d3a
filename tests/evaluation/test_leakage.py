"""A model is never scored on what it was trained on."""

import dataclasses

import numpy as np
import pytest
import soundfile

import hfjax
from hfjax import UserError
from hfjax.data.stored import writer
from hfjax.data.stored.dataset import IndexRange
from hfjax.data.stored.shards import open_shards
from hfjax.evaluation import leakage
from hfjax.evaluation.leakage import SeenData
from hfjax.workflows.run_inputs import make_run_spec


@pytest.fixture
def model(fixtures):
    """Trained on windows 0 to 1200 of seed 0."""
    return hfjax.load(fixtures / "model-v1.hfjax")


@pytest.fixture
def with_training_data(model, small_config):
    """Gives `model` the recipe that a run on `data` would."""

    def with_training_data(data, parent=None):
        spec = make_run_spec(small_config, (), data, parent)
        return dataclasses.replace(model, recipe=spec.model_recipe)

    return with_training_data


def count_windows(model, data):
    metrics = hfjax.evaluate(model, data=data)
    return metrics["windows"], metrics["excluded_windows"]


def save_rows(path, rows):
    samples = np.random.default_rng(0).normal(size=(400, 64))[rows]
    columns = {"samples": samples, "label": rows % 2, "snr_db": np.zeros(len(rows))}
    np.savez(path, **columns, classes=["tone", "psk8"], rate_hz=8000)
    return path


def test_evaluate_excludes_fixed_training_set(model, small_config, tmp_path):
    hfjax.generate(small_config, 1500, tmp_path / "same.npz")
    metrics = hfjax.evaluate(model, data=tmp_path / "same.npz")
    assert (metrics["windows"], metrics["excluded_windows"]) == (300, 1200)
    assert "1,200 of 1,500 windows were left out" in metrics["warnings"][0]
    with np.load(tmp_path / "same.npz") as arrays:
        predicted = model.probabilities(arrays["samples"][1200:]).argmax(1)
        assert metrics["accuracy"] == np.mean(predicted == arrays["label"][1200:])
    hfjax.generate(small_config, 100, tmp_path / "other.npz", seed=1)
    assert count_windows(model, tmp_path / "other.npz") == (100, 0)


def test_evaluate_excludes_overlap_of_generated_sets(
    with_training_data, small_config, tmp_path, monkeypatch
):
    monkeypatch.setattr(writer, "SHARD_BYTES", 200 * 64 * 4)
    # Only the indices can show the overlap.
    monkeypatch.setattr(leakage, "MAX_WINDOW_HASHES", 0)
    for count in 300, 600:
        hfjax.generate(small_config, count, tmp_path / str(count), seed=4)
    assert count_windows(with_training_data(tmp_path / "300"), tmp_path / "600") == (300, 300)
    shard = tmp_path / "600" / "shard-000001.npz"
    assert count_windows(with_training_data(tmp_path / "300"), shard) == (100, 100)
    with pytest.raises(UserError, match="trained on all 300 windows"):
        hfjax.evaluate(with_training_data(tmp_path / "600"), data=tmp_path / "300")


def test_evaluate_excludes_shared_windows_of_user_npz(with_training_data, tmp_path):
    model = with_training_data(save_rows(tmp_path / "train.npz", np.arange(200)))
    assert count_windows(model, save_rows(tmp_path / "test.npz", np.arange(399, 149, -1))) == (
        200,
        50,
    )


def test_truncated_hashes_never_pass_seen_window(tmp_path, monkeypatch):
    monkeypatch.setattr(leakage, "MAX_WINDOW_HASHES", 50)
    seen = SeenData.from_dataset(open_shards(save_rows(tmp_path / "a.npz", np.arange(200))))
    is_seen = seen.match_windows(open_shards(save_rows(tmp_path / "b.npz", np.arange(400))))
    assert is_seen[:200].all() and 25 < (~is_seen).sum() < 75
    disjoint = open_shards(save_rows(tmp_path / "c.npz", np.arange(200, 400)))
    assert not seen.match_windows(disjoint).any()


def test_evaluate_excludes_recordings_and_lossless_copies(with_training_data, tmp_path):
    noise = np.random.default_rng(0).integers(-999, 999, (3, 640), np.int16)
    names = "old/tone/a.wav", "old/psk8/b.wav", "new/tone/copy.flac", "new/psk8/c.wav"
    for name, index in zip(names, [0, 1, 0, 2], strict=True):
        (tmp_path / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / name, noise[index], 8000)
    model = with_training_data(tmp_path / "old")
    metrics = hfjax.evaluate(model, data=tmp_path / "new")
    assert (metrics["windows"], metrics["excluded_windows"]) == (10, 10)
    assert list(metrics["accuracy_by_tag"]["label"]) == ["psk8"]
    with pytest.raises(UserError, match="trained on all 20 windows"):
        hfjax.evaluate(model, data=tmp_path / "old")


def test_version_1_model_rejects_its_stored_data(model, tmp_path):
    path = save_rows(tmp_path / "data.npz", np.arange(400))
    recipe = {"stored_data": open_shards(path).version_1_fingerprint}
    with pytest.raises(UserError, match="trained on all 400 windows"):
        hfjax.evaluate(dataclasses.replace(model, recipe=recipe), data=path)


@pytest.mark.parametrize(("name", "expected"), [("paper-modulation", 45_000), ("blind", 0)])
def test_shipped_model_knows_its_training_windows(name, expected):
    seen = SeenData.from_recipe(hfjax.load(name).recipe)
    assert seen.match_range(IndexRange(0, 0, 50_000)).sum() == expected


def test_fine_tuned_model_inherits_seen_data(with_training_data, model, small_config, tmp_path):
    tuned = with_training_data(save_rows(tmp_path / "data.npz", np.arange(200)), parent=model)
    hfjax.generate(small_config, 1500, tmp_path / "same.npz")
    assert count_windows(tuned, tmp_path / "same.npz") == (300, 1200)


def test_train_rejects_parent_that_saw_test_windows(
    with_training_data, model, small_config, tmp_path
):
    with pytest.raises(UserError, match=r"1,200 of these 1,200 windows.*another seed"):
        hfjax.train(small_config, tmp_path / "run", start_from=model)
    make_run_spec(small_config, {"seed": 1}, None, model).check_inputs()
    parent = with_training_data(save_rows(tmp_path / "old.npz", np.arange(200)))
    data = save_rows(tmp_path / "new.npz", np.arange(150, 400))
    with pytest.raises(UserError, match="50 of these 250 windows"):
        hfjax.train(out=tmp_path / "run", data=data, start_from=parent)
    assert not (tmp_path / "run").exists()
