import pytest

import hfjax
from hfjax import UserError
from hfjax.config.loader import has_scenes, load_scene_config


@pytest.mark.parametrize("preset", hfjax.names()["presets"])
def test_load_config_round_trips_preset(preset):
    load_config = load_scene_config if has_scenes(preset) else hfjax.load_config
    config = load_config(preset)
    assert load_config(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainig.epochs=3", "unknown key 'trainig'; did you mean 'training'"),
        ("training.epoch=3", "training: unknown key 'epoch'; did you mean 'epochs'"),
        ("training.folds=0", "training.folds: .* greater than or equal to 1"),
        ("training.learning_rate=nan", "training.learning_rate: .* finite"),
        ("training.learning_rate=0,01", "training.learning_rate: .* number"),
        ("training.schedule=linear", "'constant', 'cosine' or 'step'"),
        ("training.windows=100", "use more windows"),
        ("training.windows=1000000000", "training.windows: at most"),
        ("data.modes=[ale2g, ale4g]", r"data.modes.1: unknown mode 'ale4g'"),
        ("data.modes=[ale2g]", "two classes or more"),
        ("data.snr_db=2:10", "data.snr_db.0: .* number"),
        ("data.rate_hz=6000", "at least 6840 Hz"),
        ("data.snr_db.step=1e-9", "data.snr_db: .* 1 to 256"),
        ("data.channel=ccir-bad", "unknown channel"),
        ("data.channel.tuning.error_hz=[5, -5]", r"data.channel.tuning.error_hz: .*\[low, high\]"),
        ("network.name=alexnet", "Allowed: cnn"),
        ("network.gru_steps=5", "network.gru_steps must divide"),
        ("grid.data.window=[10, 20]", "cannot vary 'data.window'"),
        ("grid.network.dropout=[0.1, 2]", "network.dropout: .* less than"),
        ("epochs", "a.b=value"),
    ],
)
def test_train_rejects_invalid_override_before_writing(override, message, tmp_path):
    with pytest.raises(UserError, match=message):
        hfjax.train("paper-modulation", tmp_path / "run", overrides=[override])
    assert not (tmp_path / "run").exists()


def test_load_config_extends_file_with_bom_and_crlf(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "blind"\nseed = 4\nnetwork.width = 8\n')
    text = 'extends = "base.toml"\r\n[training]\r\nlearning_rate = 3e-4  # café\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    overrides = ["network.name=cnn", "data.channel.tuning=null", "training.weight_decay=1e-2"]
    config = hfjax.load_config(tmp_path / "mine.toml", overrides)
    assert (config.seed, config.training.learning_rate, config.training.weight_decay) == (
        4,
        3e-4,
        0.01,
    )
    assert config.network.name == "cnn" and list(config.data.channel) == ["fading"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed = 1\nseed = 2\n", "not valid TOML.*line 2"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
        (b'extends = "bad.toml"', "extends itself"),
        (b"", "sets nothing"),
        (b"#" * 2_000_000, "over 1 MB"),
        (b"a = " + b"[" * 5000, "nested over 32|not valid TOML"),
        (b"a = " + b"[" * 40 + b"]" * 40, "nested over 32"),
        (b"a." * 400_000 + b"a = 1", "nested over 32"),
    ],
    ids=["twice", "utf-16", "cycle", "empty", "huge", "unclosed", "deep-list", "deep-key"],
)
def test_load_config_reports_unreadable_file(content, message, tmp_path):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        hfjax.load_config(tmp_path / "bad.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extend = "quick"', "did you mean 'extends'"),
        ('extends = "QUICK"', "did you mean 'quick'"),
        ("seed = 1\nextends = \u201cquick\u201d", r"line 2.* in 'extends = \\u201cquick"),
        ('data.modes = "ale2g"', "data.modes: write a list"),
        ('data.channel.fading = "ccir-poor"', "data.channel.fading: write a table"),
        ("data.snr_db = true", "data.snr_db: write a number, not true"),
        ("training.folds = true", "training.folds: write a number"),
    ],
)
def test_load_config_reports_mistyped_value(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    with pytest.raises(hfjax.UserError, match=message):
        hfjax.load_config(tmp_path / "mine.toml")


def test_load_config_rejects_repeated_json_key(tmp_path):
    (tmp_path / "mine.json").write_text('{"seed": 1, "seed": 2}')
    with pytest.raises(UserError, match="'seed' is repeated"):
        hfjax.load_config(tmp_path / "mine.json")


def test_load_config_rejects_long_chain_of_files(tmp_path):
    for index in range(40):
        (tmp_path / f"{index}.toml").write_text(f'extends = "{index + 1}.toml"')
    with pytest.raises(UserError, match="over 32 levels"):
        hfjax.load_config(tmp_path / "0.toml")


@pytest.mark.parametrize(
    "override",
    [
        "seed=" + "[" * 50_000 + "]" * 50_000,
        "seed=" + "{a: " * 2000 + "1" + "}" * 2000,
        "a." * 50_000 + "a=1",
    ],
    ids=["list", "table", "key"],
)
def test_load_config_rejects_deeply_nested_override(override):
    with pytest.raises(UserError, match="nested over 32") as error:
        hfjax.load_config("quick", override)
    assert len(str(error.value)) < 200


def test_load_config_rejects_cyclic_mapping_and_yaml_alias():
    table = {}
    table["data"] = table
    with pytest.raises(UserError, match="nested over 32"):
        hfjax.load_config(table)
    with pytest.raises(UserError, match="cannot read"):
        hfjax.load_config("quick", "seed=[&a [1, 1], *a]")


@pytest.mark.parametrize(
    "overrides",
    [
        ["seed=1", "seed=2"],
        ["network.dropout=0.1", "network.name=cnn"],
        ["data.channel.hum.level_db=-10", "data.channel=ccir-poor"],
        {"training.epochs": 1, "training": {"epochs": 2}},
    ],
)
def test_load_config_rejects_discarded_override(overrides):
    with pytest.raises(UserError, match="replaces or discards it"):
        hfjax.load_config("quick", overrides)


def test_load_config_extends_named_channel_and_network():
    overrides = ["data.channel=ccir-poor", "data.channel.hum={}", "network=cnn", "network.rows=10"]
    config = hfjax.load_config("quick", overrides)
    assert list(config.data.channel) == ["fading", "hum"]
    assert (config.network.name, config.network.rows) == ("cnn", 10)
