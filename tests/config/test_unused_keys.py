"""A key that the user sets either has an effect or is rejected."""

import numpy as np
import pytest
import soundfile

import hfjax
from hfjax import UserError
from hfjax.workflows.run_inputs import make_run_spec


@pytest.fixture
def sources(fixtures, tmp_path):
    (tmp_path / "cw").mkdir()
    soundfile.write(tmp_path / "cw" / "x.wav", np.sin(np.arange(4000)) / 2, 8000)
    return {None: None, "shards": fixtures / "data-v1", "recordings": tmp_path}


@pytest.mark.parametrize(
    ("preset", "source", "override"),
    [
        ("quick", "shards", "data.window=500"),
        ("quick", "shards", "data.channel=ccir-poor"),
        ("quick", "shards", "data.channel.hum={}"),
        ("quick", "shards", "data.label=protocol"),
        ("quick", "shards", "data={snr_db: 0}"),
        ("quick", "shards", "training.windows=99"),
        ("quick", "shards", "training.steps_per_epoch=9"),
        ("quick", "shards", "training.endless=true"),
        ("quick", "shards", "training.snr_db=0"),
        ("quick", "recordings", "data.modes=[cw, rtty]"),
        ("quick", "recordings", "data.start=random"),
        ("quick", None, "training.windows=9000"),
        ("quick", None, "data.shares.rtty=2"),
        ("quick", None, "data.shares.ale3g=2"),
        ("blind", None, "data.label_span=0.1"),
        ("quick", None, "training.validation_share=0.2"),
        ("paper-modulation", None, "training.test_windows=99"),
        ("paper-modulation", None, "grid.training.steps_per_epoch=[1, 2]"),
        ("paper-grid", None, "network.kernels=[2]"),
    ],
)
def test_train_rejects_override_without_effect(sources, preset, source, override):
    with pytest.raises(UserError, match="has no effect"):
        make_run_spec(preset, override, sources[source], None)


@pytest.mark.parametrize(
    ("preset", "source", "overrides"),
    [
        ("blind", "shards", []),
        (
            "quick",
            "shards",
            ["data.window=64", "training.endless=false", "training.test_share=0.1"],
        ),
        ("quick", "recordings", ["data.window=500", "data.label=protocol"]),
        ("quick", "recordings", ["data.rate_hz=4000", "data.modes=[tone]"]),
        ("blind", "recordings", ["training.synthetic_share=0.5", "data.channel.hum={}"]),
        ("blind", None, ["data.label=protocol", "data.shares={ale3g: 2, noise: 2}"]),
        ("quick", None, ["training.endless=false", "training.windows=9000"]),
        ("paper-modulation", None, ["training.endless=true", "training.steps_per_epoch=9"]),
    ],
)
def test_train_accepts_override_with_effect(sources, preset, source, overrides):
    spec = make_run_spec(preset, overrides, sources[source], None)
    assert spec.config == hfjax.load_config(preset, overrides)


def test_train_rejects_config_that_sizes_only_unused_data(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('extends = "quick"\ntraining.windows = 9000')
    with pytest.raises(UserError, match=r"training\.windows has no effect while"):
        make_run_spec(path, (), None, None)
    assert make_run_spec(path, "training.endless=false", None, None).config.training.windows == 9000


@pytest.mark.parametrize("preset", ["quick", "paper-modulation"])
def test_train_accepts_resolved_config(tmp_path, preset):
    config = hfjax.load_config(preset)
    (tmp_path / "config.json").write_text(config.model_dump_json())
    assert make_run_spec(tmp_path / "config.json", (), None, None).config == config


@pytest.mark.parametrize(
    "arguments",
    [
        {"overrides": "seed=1"},
        {"overrides": "network.dropout=0"},
        {"data": "x.npz", "seed": 0},
        {"data": "x.npz", "windows": 5},
        {"data": "x.npz", "preset": "blind"},
    ],
)
def test_evaluate_rejects_argument_without_effect(arguments):
    with pytest.raises(UserError, match="has no effect"):
        hfjax.evaluate("blind", **arguments)
