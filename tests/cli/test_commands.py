import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import sigmf
import soundfile

import hfjax
from hfjax.cli import main
from hfjax.cli.commands import app
from hfjax.models.network import get_network


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["hfjax", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output.err if status else output.out

    return run_command


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "hfjax", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "train" in result.stdout and "typer" in loaded
    assert not loaded & {"jax", "numpy", "pydantic"}


def test_list_prints_names(run_command):
    names = json.loads(run_command("list --json"))
    assert {"modes", "channels", "networks", "presets", "models"} <= set(names)
    assert "ale3g-bw5" in names["modes"] and len(names["channels"]) == 15


def test_synth_writes_one_burst_or_fills_duration(run_command):
    run_command("synth ale3g-bw4 one.wav --rate 48000")
    one, rate_hz = soundfile.read("one.wav")
    assert (len(one), rate_hz) == (0.64 * 48_000, 48_000) and 0.8 < abs(one).max() < 1
    run_command("synth ale3g-bw0 many.wav --seconds 3")
    many = soundfile.read("many.wav")[0]
    assert len(many) == 24_000 and np.std(np.std(many.reshape(-1, 400), axis=1)) < 0.02
    assert np.allclose(many[100:2000], many[5007:6907], atol=1e-3)
    assert not np.allclose(many[3000:4800], many[7907:9707], atol=0.1)


@pytest.mark.parametrize("name", ["tone.sigmf-meta", "tone.sigmf"])
def test_synth_writes_sigmf_with_requested_snr(run_command, name):
    run_command(f"synth tone {name} --rate 12000 --seconds 10 --snr-db 5 --offset-hz -1000")
    recording = sigmf.fromfile(name)
    power = abs(np.fft.fft(recording.read_samples())) ** 2
    assert recording.sample_rate == 12_000 and power.argmax() == 8000
    assert 10 * np.log10(4 * power.max() / (power.sum() - power.max())) == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("synth ale2 out.wav", "did you mean 'ale2g'"),
        ("synth ale2g out.mp3", "must end in .wav"),
        ("synth ale2g out.wav --rate 4000", "at least 5500 Hz"),
        ("synth ale2g out.wav --seconds 1e9", "--seconds must"),
        ("synth ale2g out.wav --channel poor", "unknown channel"),
        ("synth ale2g mine.wav", "already exists"),
        ("generate quick --count 0 --out x.npz", "count must"),
        ("evaluate nothing", "no model, file or run"),
        ("evaluate likelihood --preset blind", "paper setting only"),
        ("train quick --data missing.npz", "does not exist"),
        ("train quick --out mine.wav", "is a file"),
        ("export . --out model.hfjax", "not a run"),
        ("classify mine.wav --offset-hz 1 --offset-hz=2", "--offset-hz is given 2 times"),
        ("bench train --seconds 1 --seconds 2", "--seconds is given 2 times"),
        ("train quick --out a --json --out b", "--out is given 2 times"),
        ("train quick --set seed=1 --set seed=2", "--set sets seed, and then"),
        ("generate quick --count 9 --out x.npz --set training.epochs=1", "has no effect"),
        ("generate quick --count 9 --out x.npz --seed 1 --set seed=2", "seed has no effect"),
        ("synth ale2g out.wav --set data.window=64", "data.window has no effect"),
        ("reproduce --set training.test_windows=9", "has no effect"),
    ],
)
def test_invalid_arguments_exit_with_status_2(run_command, tmp_path, line, message):
    (tmp_path / "mine.wav").write_text("mine")
    error = run_command(line, status=2)
    assert message in error and error.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_commands_chain_from_generate_to_bench(run_command, small_config, tmp_path):
    (tmp_path / "small_config.json").write_text(hfjax.load_config(small_config).model_dump_json())
    run_command("generate small_config.json --count 600 --out unseen --seed 8")
    assert "runs/small_config/report.html" in run_command("train small_config.json")
    run_command("export runs/small_config --out small_config.hfjax")
    metrics = json.loads(run_command("evaluate small_config.hfjax --data unseen --json"))
    assert metrics["windows"] == 600 and metrics["accuracy_by_snr"]["10"] > 0.9
    assert (
        json.loads(run_command("bench train small_config.json --seconds 0.2 --json"))["folds"] == 3
    )
    (row,) = json.loads(run_command("bench synth --only ale3g-bw5 --seconds 0.05 --json"))["rows"]
    assert row["name"] == "mode ale3g-bw5" and row["windows_per_s"] > 0


def test_plugin_option_after_command_sets_protocol(small_config, tmp_path):
    data = {"modes": ["mine"], "noise_class": True, "start": "random"}
    (tmp_path / "mine.json").write_text(
        json.dumps(small_config | {"data": small_config["data"] | data})
    )
    (tmp_path / "parts.py").write_text(
        "import dataclasses, hfjax, hfjax.waveforms as known\n"
        "mine = dataclasses.replace(known.MODES['tone'], protocol='my-modem')\n"
        "hfjax.register_waveform('mine', mine)"
    )
    soundfile.write(tmp_path / "a.wav", 0.5 * hfjax.transmission("tone", seconds=0.2), 8000)

    def read_last_record(line):
        command = [sys.executable, "-m", "hfjax", *line.split(), "--json"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
        return json.loads(result.stdout.splitlines()[-1])

    assert read_last_record("train mine.json --plugin parts.py")["accuracy_by_snr"]["10"] > 0.9
    # The first of these leaves a graph in the cache, which the second must not take.
    assert read_last_record("classify a.wav --model runs/mine")["protocol"] == "mine"
    assert (
        read_last_record("--plugin parts.py classify a.wav --model runs/mine")["protocol"]
        == "my-modem"
    )


def test_evaluate_escapes_labels_tags_and_file_names(run_command, fixtures, tmp_path, capsys):
    model = hfjax.load(fixtures / "model-v1.hfjax")
    task = model.task.model_copy(update={"classes": ("tone", "unknown")})
    network = get_network(model.network.config, task)
    dataclasses.replace(model, network=network).save(tmp_path / "model.hfjax")
    for name in "x.wav", "unlisted\x1b[2J.wav":
        soundfile.write(tmp_path / name, np.sin(np.arange(640)) / 2, 8000)
    (tmp_path / "labels.csv").write_text(
        "file,label,site\nx.wav,a\x1b[31m,[red]\x1b]0;title\x07\u202e\x9b", encoding="utf-8"
    )
    app(["evaluate", "model.hfjax", "--data", "."], standalone_mode=False)
    output = capsys.readouterr()
    assert (output.out + output.err).replace("\n", "").isprintable()
    assert r"[red]\x1b]0;title\x07\u202e\x9b" in output.out
    assert r"a\x1b[31m" in output.err and r"unlisted\x1b[2J" in output.err
