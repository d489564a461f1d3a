"""Training on recordings, fine-tuning, scoring by tag, and comparing runs."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import hfjax
from hfjax import UserError
from hfjax.cli.commands import app
from hfjax.data.label_map import LabelMap
from hfjax.evaluation.misclassified import read_examples
from hfjax.models.model_file import Model
from hfjax.models.network import Network
from hfjax.models.output_layer import OutputLayer, get_output_layer, replace_output_layer
from hfjax.training.transfer import restore_classes, transfer_weights
from hfjax.workflows.models import SHIPPED
from hfjax.workflows.run_inputs import make_run_spec

PARENT_OVERRIDES = {
    "data": {"modes": ["tone", "ale3g-bw0", "ale3g-bw1"], "start": "random", "snr_db": 20},
    "training": {"folds": 1, "endless": True, "epochs": 4},
    "network": {"widths": [12, 12], "kernels": [3]},
}
TONES_HZ = {"drone": 470, "whistle": 3400}


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """Five recordings each of two tones that no model knows, and of 3G ALE labelled by protocol."""
    directory, rng = tmp_path_factory.mktemp("captures"), np.random.default_rng(0)
    data = PARENT_OVERRIDES["data"] | {"modes": ["ale3g-bw0"], "window": 1920}
    bursts = np.asarray(hfjax.dataset({"data": data}).windows(0, 5).samples)
    rows = ["file,protocol,distance,site"]
    for name in *TONES_HZ, "ale3g":
        for index in range(5):
            tone = np.sin(2 * np.pi * TONES_HZ.get(name, 0) / 8000 * np.arange(1920) + index)
            signal = (tone if name in TONES_HZ else bursts[index]) + rng.normal(0, 0.05, 1920)
            soundfile.write(directory / f"{name}{index}.wav", signal / 5, 8000)
            rows.append(f"{name}{index}.wav,{name},{2 if index else 10} m,roof")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


@pytest.fixture(scope="module")
def parent(small_config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parent")
    hfjax.train(small_config, directory, overrides=PARENT_OVERRIDES)
    return directory


@pytest.fixture(scope="module")
def tuned(parent, captures, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tuned")
    options = {"training": {"folds": 2, "epochs": 20, "learning_rate": 0.03}}
    return directory, hfjax.train(
        out=directory, data=captures, start_from=parent, overrides=options
    )


def test_fine_tuning_learns_new_classes_and_keeps_old(tuned, parent):
    directory, metrics = tuned
    model = hfjax.load(directory)
    assert model.classes == (*hfjax.load(parent).classes, "drone", "whistle")
    assert metrics["scored_by"] == "protocol" and metrics["windows"] == 15 * 30
    assert metrics["accuracy"] > 0.9 and metrics["accuracy_by_snr"] == {}
    assert metrics["warnings"] == [] and model.recipe["aligned"] is False
    # No recording holds a tone, so only the synthetic fraction can have kept it.
    assert hfjax.evaluate(model, windows=300)["f1_by_class"]["tone"] > 0.9


def test_fine_tuning_scores_old_protocols_before_and_after(tuned, parent):
    retention, expected = tuned[1]["retention"], hfjax.evaluate(parent, windows=2048)
    assert retention["accuracy_before"] == pytest.approx(expected["by_protocol"]["accuracy"])
    assert retention["accuracy_after"] > 0.9 and list(retention["by_protocol"]) == ["tone", "ale3g"]


def test_overridden_modes_add_to_parent_classes():
    model = hfjax.load("field")
    spec = make_run_spec(None, {"data.modes": ["psk8", "rtty"]}, None, model)
    assert set(spec.task.classes) == {*model.classes, "psk8"} and not spec.inherited_classes
    assert spec.config.data.shares["rtty"] > 8 and spec.config.training.freeze_norms


def test_class_without_windows_is_inherited_unless_preset_drops_it(tuned, small_config):
    model = hfjax.load(tuned[0])
    spec = make_run_spec(None, (), None, model)
    assert spec.task.classes == model.classes and "drone, whistle" in spec.warnings[0]
    preset = small_config | {"data": model.recipe["data"]}
    assert "no longer has" in make_run_spec(preset, (), None, model).warnings[0]

    # Every row moves by 1, which changes nothing, and training then suppresses one class.
    layer = get_output_layer(model)
    moved = OutputLayer(layer.weight + 1, layer.bias + 1 - 50 * np.equal(model.classes, "drone"))
    weights = replace_output_layer(model, model.classes, moved).weights
    restored = restore_classes(model, model.network, weights, ["drone"])
    actual = get_output_layer(dataclasses.replace(model, weights=restored))
    np.testing.assert_allclose(actual.bias, layer.bias + 1, atol=1e-5)


def test_splits_never_divide_recording(small_config, captures):
    spec = make_run_spec(small_config, {"training.batch_size": 10}, captures, None)
    source, samples = spec.parts[1], spec.stored.read(np.arange(len(spec.stored))).samples
    recording = {window.tobytes(): row // 30 for row, window in enumerate(samples)}
    for fold in range(3):
        indices = []
        for split in "train", "validation", "test":
            batch = source.get_inputs(fold, split, 0, source.count_windows(fold, split))
            indices += {recording[window.tobytes()] for window in batch.samples}
        assert sorted(indices) == list(range(15))


def test_transfer_weights_keeps_logits_under_other_classes(parent):
    model = hfjax.load(parent)
    task = model.task.model_copy(update={"classes": ("ale3g-bw1", "new", "tone")})
    network = Network(model.network.config, task)
    initial = jax.device_get(jax.jit(network.initialise)(jax.random.key(1)))
    child = Model(network, transfer_weights(model, network, initial), {}, {})
    samples = np.random.default_rng(0).normal(size=(4, 64))
    actual, expected = (np.log(item.probabilities(samples)) for item in (child, model))
    np.testing.assert_allclose(
        actual[:, 0] - actual[:, 2], expected[:, 2] - expected[:, 0], atol=1e-4
    )


def test_evaluate_groups_accuracy_by_tag(tuned, captures, tmp_path):
    directory = shutil.copytree(captures, tmp_path / "captures")
    # The one far recording of item tone is given the other's label.
    table = (directory / "labels.csv").read_text()
    table = table.replace("drone,10", "WHISTLE,10").replace("whistle,10", "drone,10")
    (directory / "labels.csv").write_text(table)
    # Without its recipe, the model does not know that it was trained on these recordings.
    model_path = tmp_path / "model.hfjax"
    dataclasses.replace(hfjax.load(tuned[0]), recipe={}).save(model_path)
    metrics = hfjax.evaluate(model_path, data=directory)
    near, far = metrics["accuracy_by_tag"]["distance"].values()
    assert (near["recordings"], near["windows"], far["windows"]) == (12, 360, 90)
    assert near["accuracy"] > 0.9 and far["accuracy"] == pytest.approx(1 / 3, abs=0.05)

    command = ["evaluate", str(model_path), "--data", str(directory), "--by", "Site,distance"]
    printed = CliRunner().invoke(app, command, catch_exceptions=False).stdout
    assert f"roof, 10 m {far['accuracy']:.1%} 90 3" in " ".join(printed.split())
    with pytest.raises(UserError, match="did you mean 'distance'"):
        hfjax.evaluate(model_path, data=directory, by="distnce")


def test_evaluate_accepts_any_mode_for_protocol_label(parent, captures, tmp_path):
    shutil.copytree(captures, tmp_path / "ale3g", ignore=shutil.ignore_patterns("[hwl]*"))
    model = hfjax.load(parent)
    audio = np.concatenate([soundfile.read(path)[0] for path in tmp_path.glob("*/*.wav")])
    probabilities = model.probabilities(audio.reshape(-1, 64))
    metrics = hfjax.evaluate(model, data=tmp_path)
    assert metrics["accuracy"] == np.mean(probabilities[:, 1:].sum(1) > probabilities[:, 0]) > 0.9
    assert metrics["classes"] == list(LabelMap(model.classes).protocols)
    with pytest.raises(UserError, match="no class 'drone'"):
        hfjax.evaluate(model, data=captures)


def test_fine_tuning_on_one_class_is_not_at_chance(parent, captures, tmp_path):
    shutil.copytree(captures, tmp_path / "data" / "drone", ignore=shutil.ignore_patterns("[awl]*"))
    options = {"training": {"folds": 1, "epochs": 20, "learning_rate": 0.03}}
    metrics = hfjax.train(
        out=tmp_path / "run", data=tmp_path / "data", start_from=parent, overrides=options
    )
    assert metrics["accuracy"] == 1 and metrics["folds"][0]["status"] != "at chance"
    (warning,) = metrics["warnings"]
    assert warning.startswith("Only drone is scored")


@pytest.mark.parametrize("start", ["aligned", "random"])
def test_model_recipe_records_alignment(fixtures, small_config, tmp_path, start):
    with np.load(fixtures / "data-v1" / "shard-000000.npz") as shard:
        header = json.loads(str(shard["header"]))
        header["config"]["start"] = start
        np.savez(tmp_path / "set.npz", **{**shard, "header": json.dumps(header)})
    recipe = make_run_spec(small_config, (), tmp_path / "set.npz", None).model_recipe
    assert recipe["aligned"] is (start == "aligned")


@pytest.mark.parametrize(
    ("has_parent", "overrides", "message"),
    [
        (False, {"training.folds": 16}, "15 recordings are too few for 16 folds"),
        (False, {"training.synthetic_share": 0.5}, "set data.start = random"),
        (True, {"network.gru_hidden": 9}, "`start_from` fixes the network"),
        (True, {"training.synthetic_share": 0.5, "data.window": 128}, "the model needs 64"),
    ],
)
def test_train_rejects_impossible_run(
    small_config, parent, captures, tmp_path, has_parent, overrides, message
):
    options = {
        "data": captures,
        "start_from": parent if has_parent else None,
        "overrides": overrides,
    }
    with pytest.raises(UserError, match=message):
        hfjax.train(small_config, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_compare_accepts_version_1_run_and_any_name(parent, tuned, fixtures, tmp_path):
    old = shutil.copytree(fixtures / "run-v1", tmp_path / r"<b>$\old{$")
    result = hfjax.compare([parent, old, tuned[0]], tmp_path / "page.html")
    for record, directory in zip(result["runs"], [parent, old, tuned[0]], strict=True):
        metrics, timing = (
            json.loads((directory / f"{n}.json").read_text()) for n in ("metrics", "timing")
        )
        assert record["accuracy_by_snr"] == metrics["accuracy_by_snr"]
        assert record["parameters"] == metrics["folds"][0]["parameters"]
        assert record["training_s"] == timing["training_s"] and record["latency_ms"] > 0
    assert sum("other data" in warning for warning in result["warnings"]) == 2
    page = (tmp_path / "page.html").read_text()
    assert "<b>" not in page and "data:image/png" in page
    with pytest.raises(UserError, match="already exists"):
        hfjax.compare([parent], tmp_path / "page.html")
    with pytest.raises(UserError, match="did you mean 'blind'"):
        hfjax.compare([parent, "blnd"])


def test_compare_scores_shipped_model_beside_run(parent, monkeypatch):
    monkeypatch.setitem(SHIPPED, parent.name, parent / "models" / "fold-0.hfjax")
    result = hfjax.compare([parent, parent.name], windows=300)
    run, shipped = result["runs"]
    assert (run["run"], shipped["run"]) == (parent.name, f"{parent.name} (shipped)")
    assert shipped["accuracy"] == hfjax.evaluate(parent, windows=300)["accuracy"]
    assert shipped["training_s"] is None and not result["warnings"]


def test_stored_examples_are_model_errors(parent):
    model, examples = hfjax.load(parent), read_examples(parent / "misclassified.npz")
    assert examples and "Misclassified examples" in (parent / "report.html").read_text()
    for example in examples:
        assert model.predict(example.samples) == example.predicted != example.expected
        assert model.probabilities(example.samples).max() == pytest.approx(example.confidence, 1e-3)


def test_train_reports_finished_version_1_run(fixtures, tmp_path):
    directory = shutil.copytree(fixtures / "run-v1", tmp_path / "run")
    command = ["train", str(directory / "config.json"), "--out", str(directory)]
    printed = CliRunner().invoke(app, command, catch_exceptions=False).stdout
    assert "Mean F1" in printed and "not measured" in (directory / "report.html").read_text()
