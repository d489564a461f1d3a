"""Teaching a class, on a two-feature network that converts quickly, and once on `field`."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
import soundfile
from flax import nnx
from scipy import signal
from typer.testing import CliRunner

import hfjax
from hfjax import UserError
from hfjax.cli.commands import app
from hfjax.core import registry
from hfjax.core.types import Sampling
from hfjax.data.config import DataConfig
from hfjax.evaluation.retention import compute_retention, list_retention_warnings
from hfjax.models.network import Network
from hfjax.models.output_layer import OutputLayer, compute_embeddings, get_output_layer
from hfjax.models.registry import NETWORKS
from hfjax.recordings.reader import open_recording
from hfjax.teaching import teacher
from hfjax.teaching.augmentation import augment_clip
from hfjax.teaching.clip import analyse_clip
from hfjax.teaching.fitting import fit_output_row
from hfjax.teaching.sources import read_clips, synthesise_clips
from hfjax.waveforms import MODES
from hfjax.workflows.models import SHIPPED_DIRECTORY
from hfjax.workflows.replay import read_replay_set, serve_embeddings

AUDIO = Sampling(8000.0)
TIME_S = np.arange(40_000) / 8000
DATA = {"modes": ["tone"], "noise_class": True, "window": 512, "start": "random", "snr_db": [5, 20]}


class MomentConfig(hfjax.NetworkConfig):
    is_squashed: bool = False

    def build(self, task, rngs):
        return MomentNetwork(self.is_squashed, task, rngs)


class MomentNetwork(nnx.Module):
    """Its embedding is the height of the spectrum's peak, and the kurtosis."""

    def __init__(self, is_squashed, task, rngs):
        self.is_squashed, self.output = is_squashed, nnx.Linear(2, len(task.classes), rngs=rngs)

    def __call__(self, samples):
        spectrum = jnp.fft.rfft(samples)
        peak = (spectrum.real**2 + spectrum.imag**2).max(1) / samples.shape[1]
        logits = self.output(jnp.log(jnp.stack([peak, (samples**4).mean(1)], 1) + 1e-3))
        return 9 * jnp.tanh(logits) if self.is_squashed else logits


def save_moment_model(path, is_squashed=False):
    config = MomentConfig(name="moments", is_squashed=is_squashed)
    network = Network(config, DataConfig.model_validate(DATA).task)
    arrays = {"output/kernel": np.array([[6, 0], [0, 0]]), "output/bias": np.array([-16, 0])}
    hfjax.Model(network, network.from_arrays(arrays), {"data": DATA}, {}).save(path)
    return path


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parent")
    hfjax.register_network("moments", MomentConfig)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hfjax.workflows.replay.get_cache_directory", lambda: directory)
        yield save_moment_model(directory / "parent.hfjax")
    del NETWORKS["moments"]
    registry.PLUGIN_NAMES.remove("moments")


def add_noise(samples, deviation, seed=0):
    return samples + np.random.default_rng(seed).normal(0, deviation, len(samples))


def make_pulses(centre_hz, duty_cycle=0.2):
    return np.cos(2 * np.pi * centre_hz * TIME_S) * (duty_cycle > TIME_S * 40 % 1)


def get_main_protocol(samples, model):
    segments = hfjax.classify(samples, model, rate_hz=8000)
    return max(segments, key=lambda segment: segment.end_s - segment.start_s).protocol


@pytest.fixture(scope="module")
def child(parent, tmp_path_factory):
    directory = tmp_path_factory.mktemp("child")
    soundfile.write(directory / "clip.wav", add_noise(make_pulses(900), 0.01) / 2, 8000)
    arguments = [directory / "clip.wav", "--out", directory / "a.hfjax", "--model", parent]
    result = CliRunner().invoke(app, ["teach", "Pulses", *map(str, arguments)])
    assert result.exit_code == 0, result.exception
    return directory / "a.hfjax", result.stdout


def test_child_model_finds_retuned_signal_and_keeps_old_classes(parent, child):
    path, printed = child
    runtime = hfjax.serve(path)
    assert get_main_protocol(add_noise(make_pulses(2400), 0.08), runtime) == "Pulses"
    assert (
        get_main_protocol(add_noise(make_pulses(2400, 1), 0.08), runtime) == MODES["tone"].protocol
    )
    assert get_main_protocol(add_noise(0 * TIME_S, 1), runtime) == "noise"
    assert "Collisions: none" in printed and "Before" in printed
    old, new = (get_output_layer(hfjax.load(model)) for model in (parent, path))
    np.testing.assert_array_equal(new.weight[:2], old.weight)
    with pytest.raises(UserError, match="trained on all"):
        (path.parent / "labels.csv").write_text("file,protocol\nclip.wav,Pulses")
        hfjax.evaluate(path, data=path.parent)


def test_teaching_adds_to_earlier_classes_and_names_collision(child, tmp_path):
    out = tmp_path / "b.hfjax"
    report = hfjax.teach("hum", make_pulses(1500, 1), out, child[0], rate_hz=8000)
    assert report["retention"]["collisions"] == {MODES["tone"].protocol: "hum"}
    assert report["warnings"][0].startswith("hum collides with")
    assert report["retention"]["by_protocol"]["Pulses"]["accuracy_after"] > 0.7
    row_count = len(hfjax.load(out).replay_set.label)
    hfjax.teach("pulses", make_pulses(700, 0.15), out, out, rate_hz=8000, overwrite=True)
    model = hfjax.load(out)
    assert model.classes == ("tone", "noise", "Pulses", "hum")
    assert len(model.replay_set.label) > row_count and model.recipe["added_classes"] == [
        "Pulses",
        "hum",
    ]


@pytest.mark.parametrize(
    ("name", "samples", "message"),
    [
        ("TONE", make_pulses(900), "was trained on 'tone'"),
        ("clip.wav", make_pulses(900), "is a file's name"),
        ("a\x1b[2J", make_pulses(900), "up to 64 letters"),
        ("new", make_pulses(900)[:800], "lasts 0.10 s"),
        ("new", 0 * TIME_S, "silent"),
        ("new", add_noise(0 * TIME_S, 1), "little but noise"),
    ],
)
def test_teach_rejects_invalid_input(parent, tmp_path, name, samples, message):
    with pytest.raises(UserError, match=message):
        hfjax.teach(name, samples, tmp_path / "a.hfjax", parent, rate_hz=8000)
    assert not list(tmp_path.iterdir())


def test_teach_rejects_nonlinear_output_and_existing_file(parent, tmp_path):
    squashed = save_moment_model(tmp_path / "squashed.hfjax", is_squashed=True)
    with pytest.raises(UserError, match="not the output of its last linear layer"):
        hfjax.teach("new", make_pulses(900), tmp_path / "a.hfjax", squashed, rate_hz=8000)
    with pytest.raises(UserError, match="already exists"):
        hfjax.teach("new", make_pulses(900), parent, parent, rate_hz=8000)


def test_default_model_learns_signal_outside_catalogue(monkeypatch):
    def make_fsk(centre_hz, seed):
        """Three tones 330 Hz apart, at 37 Bd."""
        tones = np.random.default_rng(seed).integers(-1, 2, 200)[(TIME_S * 37).astype(int)]
        return np.cos(2 * np.pi * np.cumsum(centre_hz + 330 * tones) / 8000)

    model = hfjax.load("field")
    replay_set = read_replay_set(SHIPPED_DIRECTORY / "field.replay", model)
    assert replay_set is not None, "field.replay is stale: run scripts/rebuild_models"
    monkeypatch.setattr(teacher, "_COPY_COUNT", 128)
    runtime, clip = serve_embeddings(model), analyse_clip(add_noise(make_fsk(900, 0), 0.05), AUDIO)
    child, report = teacher.Teacher(model, runtime, replay_set).teach_class("triple", [clip])
    retention = report["retention"]
    assert retention["accuracy_after"] > max(retention["accuracy_before"] - 0.01, 0.7)
    windows = add_noise(make_fsk(2300, 1), 0.5)[: model.task.window][None]
    logits = get_output_layer(child).compute_logits(compute_embeddings(runtime, windows))
    assert child.classes[logits.argmax()] == "triple"


def test_fitted_row_matches_gaussian_log_likelihood_ratio():
    """For unit Gaussians at 0 and m, the log odds are m x - m^2 / 2, plus the log prior ratio."""
    rng = np.random.default_rng(0)
    layer = OutputLayer(np.zeros((2, 1)), np.full(2, -np.log(2)))
    row, bias = fit_output_row(layer, rng.normal(2, 1, (20_000, 1)), rng.normal(0, 1, (20_000, 1)))
    np.testing.assert_allclose([row[0], bias], [2, -2 + np.log(1 / 2)], atol=0.1)


def test_augmented_copies_cover_passband_and_keep_tone_spacing():
    card = hfjax.serve("field").card
    clip = analyse_clip(make_pulses(1000, 1) + make_pulses(1400, 1) / 2, AUDIO)
    rng, strongest_hz, spacings_hz = np.random.default_rng(0), [], []
    for _ in range(40):
        frequencies_hz, power = signal.welch(augment_clip(clip, card, rng), 8000, nperseg=1024)
        peaks, properties = signal.find_peaks(power, height=0, distance=8)
        second_hz, first_hz = frequencies_hz[peaks[np.argsort(properties["peak_heights"])[-2:]]]
        strongest_hz.append(first_hz)
        spacings_hz.append(second_hz - first_hz)
    assert min(strongest_hz) < 700 and max(strongest_hz) > 2800
    assert np.mean(abs(np.abs(spacings_hz) - 400) < 12) > 0.9
    assert 0.2 < np.mean(np.less(spacings_hz, 0)) < 0.7


def test_clip_is_active_only_during_bursts():
    clip = analyse_clip(add_noise(make_pulses(1200, 1) * (TIME_S % 2.5 < 0.5), 0.1), AUDIO)
    assert 1150 < clip.band_hz[0] <= clip.band_hz[1] < 1250
    assert (clip.active_indices / 8000 % 2.5 < 0.55).all() and len(clip.active_indices) > 12
    # Real noise of variance 0.01 over 4 kHz, against a tone of power 0.5.
    assert clip.noise_density == pytest.approx(0.01 / 4000 / 0.5, rel=0.3)


def write_sigmf(path, annotations):
    """IQ with a tone at -3 kHz from 2 s on, and a stronger one at 1 kHz throughout."""
    tones = np.exp(2j * np.pi * np.outer([-3000, 1000], TIME_S))
    (tones[0] * (TIME_S > 2) + 3 * tones[1]).astype("<c8").tofile(path.with_suffix(".sigmf-data"))
    box = {"core:freq_lower_edge": 7e6 - 3050, "core:freq_upper_edge": 7e6 - 2950}
    metadata = {
        "global": {"core:datatype": "cf32_le", "core:sample_rate": 8000},
        "captures": [{"core:sample_start": 0, "core:frequency": 7e6}],
        "annotations": [{"core:sample_start": 16_000, **box, **fields} for fields in annotations],
    }
    path.write_text(json.dumps(metadata))
    return open_recording(path)


@pytest.mark.parametrize(
    "annotations",
    [
        [{"core:label": "unknown", "core:generator": "hfjax classify"}],
        [{"core:label": "NEW"}, {"core:label": "other", "core:sample_start": 0}],
    ],
)
def test_clip_is_annotated_band_and_time(tmp_path, annotations):
    (clip,) = read_clips(write_sigmf(tmp_path / "a.sigmf-meta", annotations), "new", AUDIO)
    peak_hz = abs(np.fft.fft(clip.samples)).argmax() * 8000 / len(clip.samples)
    assert len(clip.samples) == 24_000 and peak_hz == pytest.approx(np.mean(clip.band_hz), abs=1)


def test_clip_rejects_ambiguous_annotations(tmp_path):
    recording = write_sigmf(tmp_path / "a.sigmf-meta", [{"core:label": "a"}, {"core:label": "b"}])
    with pytest.raises(UserError, match="labelled a, b"):
        read_clips(recording, "new", AUDIO)


def test_definition_gives_clips_and_registers_nothing(tmp_path):
    header = 'description = "x"\nsource = "x"\nfamily = "fsk"\n'
    mode = "[modes.wide]\nbaud = 20\nshift_hz = 600\ncentre_hz = 1500\nbody = 'x'\n"
    (tmp_path / "wide.toml").write_text(header + mode)
    clips = synthesise_clips(tmp_path / "wide.toml", AUDIO)
    np.testing.assert_allclose(clips[0].band_hz, [1200, 1800], atol=60)
    assert "wide" not in MODES and not np.allclose(clips[0].samples, clips[1].samples)


def test_retention_warns_only_of_significant_fall():
    expected = np.repeat(["a", "b"], 50)
    slightly, badly = expected.astype("U3"), expected.astype("U3")
    slightly[:2], badly[:20] = "new", ["new"] * 15 + ["b"] * 5
    assert not list_retention_warnings(compute_retention(expected, expected, slightly, ["new"]))
    retention = compute_retention(expected, expected, badly, ["new"])
    assert retention["by_protocol"]["a"]["accuracy_after"] == 0.6
    assert list_retention_warnings(retention) == [
        "new collides with a, whose accuracy went from 100% to 60%.",
        "The old protocols' accuracy fell from 100.0% to 80.0%.",
    ]
