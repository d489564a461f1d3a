"""Labels with frequency edges: each window is tuned to its own signal."""

import json

import numpy as np
import pytest
import soundfile

from hfjax import UserError
from hfjax.data.batch import Task
from hfjax.data.stored.loader import open_data
from hfjax.recordings import pcm
from hfjax.training.config import TrainingConfig
from hfjax.training.splits import Splits

TASK = Task(classes=("a",), window=800, rate_hz=8000)
RATE_HZ, CENTRE_HZ = 48_000, 7_040_000


def make_tones(*frequencies_hz):
    time_s = np.arange(RATE_HZ // 2) / RATE_HZ
    return sum(np.exp(2j * np.pi * frequency * time_s) for frequency in frequencies_hz) / 4


def write_capture(directory, boxes, **fields):
    """Half a second of IQ, with a tone 50 Hz above the middle of each 400 Hz box."""
    make_tones(*(centre + 50 for centre in boxes.values())).astype("<c8").tofile(
        directory / "x.sigmf-data"
    )
    annotations = [
        {
            "core:label": label,
            "core:sample_start": 4800,
            "core:sample_count": 14_400,
            "core:freq_lower_edge": CENTRE_HZ + centre_hz - 200,
            "core:freq_upper_edge": CENTRE_HZ + centre_hz + 200,
        }
        for label, centre_hz in boxes.items()
    ]
    metadata = {
        "global": {"core:datatype": "cf32_le", "core:sample_rate": RATE_HZ} | fields,
        "captures": [{"core:sample_start": 0, "core:frequency": CENTRE_HZ}],
        "annotations": annotations,
    }
    (directory / "x.sigmf-meta").write_text(json.dumps(metadata))


def list_tones(stored):
    """Each window's class, and the frequencies in Hz within 20 dB of its peak."""
    batch = stored.read(np.arange(len(stored)))
    frequency_hz = np.fft.fftfreq(800, 1 / 8000).round()
    tones = []
    for window, label in zip(batch.samples, batch.label, strict=True):
        power = abs(np.fft.fft(window)) ** 2
        peaks = frequency_hz[power > power.max() / 100]
        tones.append((stored.task.classes[label], set(peaks if stored.task.iq else abs(peaks))))
    return tones


@pytest.mark.parametrize("chunk_bytes", [4000, 1 << 20])
def test_simultaneous_boxes_are_tuned_separately(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(pcm, "CHUNK_BYTES", chunk_bytes)
    # a and b are in each other's channel, and c is in the recording's own.
    write_capture(tmp_path, {"a": -9000, "b": -8400, "c": 1000})
    expected = [("a", {1550})] * 3 + [("b", {1550})] * 3 + [("c", {1050})] * 3
    assert list_tones(open_data(tmp_path, TASK)) == expected


def test_box_in_lower_sideband_is_mirrored(tmp_path):
    write_capture(tmp_path, {"a": 9000}, **{"hfjax:lsb": True})
    assert list_tones(open_data(tmp_path, TASK)) == [("a", {1450})] * 3


@pytest.mark.parametrize("offset_hz", [0.0, -1500.0])
def test_box_is_centred_for_iq_model(tmp_path, offset_hz):
    write_capture(tmp_path, {"a": -9000, "b": -8400})
    task = TASK.model_copy(update={"iq": True, "offset_hz": offset_hz})
    assert list_tones(open_data(tmp_path, task)) == [("a", {50})] * 3 + [("b", {50})] * 3


@pytest.mark.parametrize(
    ("boxes", "message"),
    [({"a": 9000, "b": 9100}, "labelled both 'a' and 'b'"), ({"a": 90_000}, "outside")],
)
def test_invalid_box_is_rejected(tmp_path, boxes, message):
    write_capture(tmp_path, boxes)
    with pytest.raises(UserError, match=message):
        open_data(tmp_path, TASK)


@pytest.mark.parametrize(
    ("headings", "low_row", "high_row"),
    [
        ("low_hz,high_hz", "900,1100", "9900,10100"),
        ("centre_hz,bandwidth_hz", "1000,200", "10000,200"),
    ],
)
def test_table_gives_boxes_in_wideband_audio(tmp_path, headings, low_row, high_row):
    soundfile.write(tmp_path / "x.wav", make_tones(1000, 10_000).real, RATE_HZ)
    text = f"file,label,end_s,{headings}\nx.wav,a,0.2,{low_row}\nx.wav,b,0.2,{high_row}"
    (tmp_path / "labels.csv").write_text(text)
    assert list_tones(open_data(tmp_path, TASK)) == [("a", {1000})] * 2 + [("b", {1500})] * 2


def test_table_gives_dial_offset_of_iq(tmp_path):
    soundfile.write(tmp_path / "x.wav", make_tones(6250).view(float).reshape(-1, 2), RATE_HZ)
    (tmp_path / "labels.csv").write_text("file,label\nx.wav,a")
    with pytest.raises(UserError, match="use a label table's columns") as error:
        open_data(tmp_path, TASK)
    assert error.value.parameters == ("data",)
    (tmp_path / "labels.csv").write_text("file,label,offset_hz\nx.wav,a,5000")
    assert list_tones(open_data(tmp_path, TASK)) == [("a", {1250})] * 5


def test_box_is_filtered_from_unlabelled_neighbour(tmp_path):
    write_capture(tmp_path, {"a": -9000})
    (make_tones(-8950) / 100 + make_tones(-8405)).astype("<c8").tofile(tmp_path / "x.sigmf-data")
    stored = open_data(tmp_path, TASK)
    assert list_tones(stored)[1] == ("a", {1550})
    assert np.mean(stored.read(np.array([1])).samples ** 2) == pytest.approx(400**-2, rel=0.01)


def test_table_with_only_centre_keeps_whole_channel(tmp_path):
    soundfile.write(tmp_path / "x.wav", make_tones(1000, 2000).real, RATE_HZ)
    (tmp_path / "labels.csv").write_text("file,label,end_s,centre_hz\nx.wav,a,0.1,1500")
    assert list_tones(open_data(tmp_path, TASK)) == [("a", {1000, 2000})]


@pytest.mark.parametrize(
    "rows",
    ["a,0,0.2,500,2500\nx.wav,b,0,0.2,950,1050", "a,0,0.21,950,1050\nx.wav,b,0.2,0.4,950,1050"],
)
def test_nested_or_consecutive_boxes_may_differ_in_label(tmp_path, rows):
    soundfile.write(tmp_path / "x.wav", make_tones(1000).real, RATE_HZ)
    (tmp_path / "labels.csv").write_text(f"file,label,start_s,end_s,low_hz,high_hz\nx.wav,{rows}")
    assert list_tones(open_data(tmp_path, TASK)) == [("a", {1000})] * 2 + [("b", {1000})] * 2


def test_recordings_of_several_classes_can_be_split():
    """Each of six recordings has all six classes, and most windows of a different one."""
    recording = np.repeat(np.arange(6), 7)
    label = np.column_stack([np.tile(np.arange(6), (6, 1)), np.arange(6)]).ravel()
    splits = Splits(label, np.zeros(42), TrainingConfig(folds=2, batch_size=7), 0, recording)
    parts = [
        set(recording[splits.get_indices(0, name)]) for name in ("train", "validation", "test")
    ]
    assert list(map(len, parts)) == [2, 1, 3] and len(set.union(*parts)) == 6
