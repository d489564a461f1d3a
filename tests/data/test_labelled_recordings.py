"""Labelled recordings as a data set: tables, directories and SigMF annotations."""

import json
import os
import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from hfjax import UserError
from hfjax.data.batch import Task
from hfjax.data.stored import labelled_recordings
from hfjax.data.stored.loader import open_data
from hfjax.recordings import pcm
from hfjax.recordings.spurs import remove_spurs

TASK = Task(classes=("a", "b"), window=100, rate_hz=1000)


@pytest.fixture(scope="module", autouse=True)
def keep_dc():
    """A ramp's offset shows where each window came from."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labelled_recordings, "remove_spurs", lambda window, rate_hz: window)
        yield


def write_ramp(path, sample_count=150, offset=0):
    """Each sample is its index plus `offset` plus 1."""
    path.parent.mkdir(parents=True, exist_ok=True)
    ramp = 1 + offset + np.arange(sample_count, dtype=np.float32)
    with path.open("wb") as file:
        soundfile.write(file, ramp, 1000, "FLOAT", format="WAV")


def list_windows(stored):
    """Each window's class and first sample index."""
    batch = stored.read(np.arange(len(stored)))
    assert (np.diff(batch.samples) == 1).all()
    names = [stored.task.classes[label] for label in batch.label]
    return list(zip(names, (batch.samples[:, 0] - 1).astype(int).tolist(), strict=True))


def open_with_table(directory, text, name="labels.csv"):
    write_ramp(directory / "in" / "x.wav", 2000)
    (directory / name).write_bytes(text.encode())
    return open_data(directory, TASK)


def open_with_files(directory, names):
    for index, name in enumerate(names):
        write_ramp(directory / name, offset=index)
    return open_data(directory, TASK)


def list_labels(stored):
    """The class of each file, in the order that `open_with_files` was given them."""
    return [name for name, _ in sorted(list_windows(stored), key=lambda window: window[1])]


@given(st.lists(st.integers(0, 1500), min_size=1, max_size=8, unique=True), st.integers(9, 900))
def test_windows_tile_segments_for_any_block_size(tmp_path_factory, edges, block_size):
    edges = [*sorted(edges), 2000]
    segments = [("ab"[k % 2], edges[k], edges[k + 1]) for k in range(len(edges) - 1)]
    rows = "".join(f"in/x.wav,{a / 1000},{b / 1000},{name}\n" for name, a, b in reversed(segments))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pcm, "CHUNK_BYTES", 4 * block_size)
        stored = open_with_table(tmp_path_factory.mktemp("t"), "file,start_s,end_s,label\n" + rows)
    expected = [(name, start) for name, a, b in segments for start in range(a, b - 99, 100)]
    assert list_windows(stored) == expected


@pytest.mark.parametrize(
    "text",
    [
        "file,start_s,end_s,label,site\nin/x.wav,0.25,0.5,ft8,roof\nin/x.wav,1.8,,ft8,\n",
        "\ufeffMy log;;\r\n\r\nFile;Start (s);End (s);Protocol;Site;\r\n"
        "in\\x.wav;0,25;0,5;ft8;roof;\r\n;;;;\r\n in/x.wav ;1,8;; FT8\r\n",
        "site\tfile\tstart_s\tend_s\tprotocol\tmode\nroof\tin/x.wav\t.25\t.5\tft8\tUSB\n"
        "roof\tin/x.wav\t.25\t.5\tft8\n\t./in/x.wav\t1.8\t2.4\t\tft8",
    ],
    ids=["clean", "spreadsheet", "repeated-row"],
)
def test_table_is_read_in_any_dialect(tmp_path, text):
    stored = open_with_table(tmp_path, text)
    assert list_windows(stored) == [("ft8", 250), ("ft8", 350), ("ft8", 1800), ("ft8", 1900)]
    tags = [stored.provenance.tags[segment].get("site") for segment in stored.provenance.segment]
    assert tags == ["roof", "roof", None, None]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("Start (sec),End (sec)", "0.3,0.6"),
        ("start_sec,stop_sec", "0.3,0.6"),
        ("Begin Time (s),End Time (s)", "0.3,0.6"),
        ("startSeconds,endSeconds", "0.3,0.6"),
        ("from_s,to_s", "0.3,0.6"),
        ("t_start [ms],t_end [ms]", "300,600"),
        ("Start (min),End (min)", "0.005,0.01"),
        ("start_s,duration_s", "0.3,0.3"),
        ("start_s,end_s,duration_s", "0.3,0.6,2"),
        ("start_s,end_s,start_time,length", "0.3,0.6,14:00,2"),
        ("start_s,end_s,start_freq_hz,length_m", "0.3,0.6,5,20"),
    ],
)
def test_table_times_are_read_under_any_heading_with_unit(tmp_path, headings, cells):
    stored = open_with_table(tmp_path, f"file,label,{headings}\nin/x.wav,a,{cells}")
    assert list_windows(stored) == [("a", 300), ("a", 400), ("a", 500)]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("start,end", "0.3,0.6"),
        ("from,to", "0.3,0.6"),
        ("From,To", "0:01,0:02"),
        ("StartTime", "1 s"),
        ("start_s,duration", "0.3,0.3"),
        ("start_s,end", "0.3,0.6"),
        ("start_sample,end_sample", "300,600"),
        ("Beginn (s),Ende (s)", "0.3,0.6"),
        ("Offset (kHz)", "-5"),
    ],
)
def test_table_rejects_ambiguous_heading(tmp_path, headings, cells):
    with pytest.raises(UserError, match=r"line 2: the column .* is ambiguous"):
        open_with_table(tmp_path, f"file,label,{headings}\nin/x.wav,a,{cells}")


def test_table_matches_names_in_any_unicode_form(tmp_path):
    write_ramp(tmp_path / "caf\u00e9.wav")
    text = "file,label,end_s\ncafe\u0301.wav,\u00e9,\nin/x.wav,e\u0301\0,0.1"
    assert list_windows(open_with_table(tmp_path, text)) == [("\u00e9", 0)] * 2


def test_table_keeps_call_signs_and_file_details_as_tags(tmp_path):
    stored = open_with_table(tmp_path, "file,label,from,to,format\nin/x.wav,a,K1ABC,NET,wav")
    assert len(stored) == 20 and stored.provenance.tags[0]["from"] == "K1ABC"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,label\nin/x.wav,a", "no heading 'file'"),
        ("file,label\n", "lists no recordings"),
        ("file,label\nx.wav,a", "line 2: there is no file"),
        ("file,site\nin/x.wav,roof", "line 2 has no label"),
        ("file,start_s,start_ms,label\nin/x.wav,1,1,a", "in both start_s and start_ms"),
        ("file,start_s,label\nin/x.wav,0:01,a", "start_s is '0:01'"),
        ("file,start_s,label\nin/x.wav,0,5,a", "more cells than headings"),
        ("file,start_s,end_s,label\nin/x.wav,1,1,a", "is not a segment"),
        ("file,end_s,label\nin/x.wav,1500,a", "ends at 2.00 s, before 1500 s"),
        ("file,end_s,label\nin/x.wav,0.05,a", "record for longer"),
        ("file,snr_db,label\nin/x.wav,1e308,a", "write it in decibels"),
        ("file,audio_channel,label\nin/x.wav,1.4,a", "write an integer"),
        ("file,start_s,label\nin/x.wav,0,a\nin/x.wav,1,b", "line 3: .* both 'a' and 'b'"),
        ('file,label\nin/x.wav,"a\nin/x.wav,b\n', "close its quotation mark"),
    ],
)
def test_table_error_names_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        open_with_table(tmp_path, text)


HEADINGS = st.sampled_from(
    [
        *("start_s", "End (ms)", "duration_s", "from", "snr_db", "recording", "mode", "protocol"),
        *("offset_hz", "audio_channel", "iq", "lsb", "format", "rate_hz", "low_hz", "high_hz"),
        *("centre_hz", "bandwidth_hz", "site", ""),
    ]
)
CELLS = st.one_of(
    st.sampled_from(
        ["", "0", "1", "0.5", "300", "-1", "1e308", "nan", "1,234", "yes", "cs16", '"']
    ),
    st.text(max_size=6),
)


@st.composite
def label_tables(draw):
    headings = draw(st.lists(HEADINGS, max_size=3, unique=True))
    names = st.sampled_from(["in/x.wav"] * 6 + ["in", "labels.csv", "\0", "x" * 5000])
    row = st.tuples(names, st.sampled_from(["a", "a", "b", "\x1b[2J"]), *[CELLS] * len(headings))
    rows = [("file", "label", *headings), *draw(st.lists(row, min_size=1, max_size=3))]
    delimiter, newline = draw(st.sampled_from(",;\t|")), draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return newline.join(delimiter.join(cells) for cells in rows).encode()


@pytest.fixture(scope="module")
def fuzz_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")
    write_ramp(directory / "in" / "x.wav", 2000)
    return directory


@settings(max_examples=300)
@given(
    st.one_of(label_tables(), label_tables(), st.binary(max_size=40).map(b"file,label\n".__add__))
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_table_gives_windows_or_one_line_error(fuzz_directory, content):
    (fuzz_directory / "labels.csv").write_bytes(content)
    try:
        stored = open_data(fuzz_directory, TASK)
    except UserError as error:
        assert "\n" not in str(error)
    else:
        assert stored.read(np.arange(len(stored))).samples.shape == (len(stored), 100)
        assert len(stored) > 0


def test_directory_reads_tsv_and_nested_tables(tmp_path):
    stored = open_with_table(
        tmp_path / "day", "file\tlabel\tend_s\nin/x.wav\tcw\t0.1", "Labels.TSV"
    )
    assert list_windows(stored) == [("cw", 0)]
    write_ramp(tmp_path / "rtty" / "y.wav", offset=7)
    assert list_windows(open_data(tmp_path, TASK)) == [("cw", 0), ("rtty", 7)]
    (tmp_path / "day" / "labels.csv").write_text("file,label\nin/x.wav,a")
    with pytest.raises(UserError, match="both give labels"):
        open_data(tmp_path, TASK)


@pytest.mark.parametrize(
    "name", ["labels.xlsx", "labels.csv.txt", "Label.csv", "labels (1).csv", "annotations.csv"]
)
def test_directory_rejects_misnamed_label_table(tmp_path, name):
    with pytest.raises(UserError, match="seems to hold labels"):
        open_with_table(tmp_path, "file,label\nin/x.wav,cw", name)
    assert open_with_table(tmp_path, "file,label\nin/x.wav,cw").task.classes == ("cw",)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["monday/ale2g/x.wav", "tuesday/RTTY/x.wav"], ["ale2g", "RTTY"]),
        (["ale2g/monday/x.wav", "site/day/rtty/x.wav"], ["ale2g", "rtty"]),
        (["monday/ale2g/x.wav", "monday/mine/x.wav"], ["ale2g", "mine"]),
        (["cat/x.wav", "dog/monday/x.wav"], ["cat", "dog"]),
        (["ale3g/ale3g-bw0/x.wav", "monday/b/x.wav"], ["ale3g-bw0", "b"]),
    ],
)
def test_directory_label_is_known_name_at_any_depth(tmp_path, names, expected):
    assert list_labels(open_with_files(tmp_path, names)) == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["monday/cat/x.wav", "monday/dog/x.wav"], "any of the directories monday, cat"),
        (["usb/ale2g/x.wav"], "usb and ale2g name different classes"),
        (["monday/x.wav", "monday/ale2g/x.wav"], "monday contains the directories of classes"),
        (["loose.wav", "cw/x.wav"], r"loose\.wav has no label"),
        (["cw/x.wav", "cw/y.sigmf-data"], "has no .sigmf-meta"),
    ],
)
def test_directory_rejects_ambiguous_label(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        open_with_files(tmp_path, names)


def test_directory_drops_no_recording_silently(tmp_path):
    ramp = 1 + np.arange(150, dtype=np.float32)
    write_ramp(tmp_path / "cw" / "x.wav")
    soundfile.write(tmp_path / "cw" / "y.aiff", ramp + 1, 1000, "FLOAT")
    for name in "notes.txt", "z.sph":
        (tmp_path / "cw" / name).write_text("other")
    stored = open_data(tmp_path, TASK)
    assert list_windows(stored) == [("cw", 0), ("cw", 1)]
    assert "1 files are not named as recordings" in stored.warnings[0]

    (ramp + 2).tofile(tmp_path / "cw" / "raw.f32")
    with pytest.raises(UserError, match=r"raw\.f32.*label table's columns: rate_hz"):
        open_data(tmp_path, TASK)
    (tmp_path / "labels.csv").write_text("file,label,rate_hz\ncw/raw.f32,cw,1000")
    assert list_windows(open_data(tmp_path, TASK)) == [("cw", 2)]


def test_directory_with_names_that_are_not_utf_8(tmp_path):
    names = [os.fsdecode(b"caf\xe9/x.wav"), os.fsdecode(b"cw/\xff.wav")]
    try:
        (tmp_path / names[0]).parent.mkdir()
    except OSError:
        pytest.skip("this file system accepts UTF-8 names only")
    assert list_labels(open_with_files(tmp_path, names)) == ["caf\\udce9", "cw"]


def test_directory_ignores_predictions_beside_recording(tmp_path):
    write_ramp(tmp_path / "rtty" / "a.wav")
    fields = {"core:datatype": "rf32_le", "core:sample_rate": 1000, "core:metadata_only": True}
    prediction = {"core:sample_start": 0, "core:label": "cw", "core:generator": "hfjax classify"}
    metadata = {"global": fields, "captures": [], "annotations": [prediction]}
    (tmp_path / "rtty" / "a.sigmf-meta").write_text(json.dumps(metadata))
    stored = open_data(tmp_path, TASK)
    assert list_windows(stored) == [("rtty", 0)] and not stored.warnings


def test_copies_and_tagged_files_are_one_recording(tmp_path):
    for offset, name in enumerate(["a/1.wav", "a/2.wav", "a/2.rf64", "b/day/1.WAV"]):
        write_ramp(tmp_path / name, offset=offset)
    shutil.copy(tmp_path / "a/1.wav", tmp_path / "a/3 (copy).wav")
    (tmp_path / "a/._1.wav").write_text("macOS")
    soundfile.write(tmp_path / "b/muted.wav", np.zeros(300), 1000)
    stored = open_data(tmp_path, TASK)
    assert list_windows(stored) == [("a", 0), ("a", 2), ("a", 1), ("a", 0), ("b", 3)]
    assert stored.recording.tolist() == [0, 1, 1, 0, 2]
    assert "3 windows of digital silence" in stored.warnings[0] and "muted" in stored.warnings[1]
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-moved"))
    assert open_data(moved, TASK).fingerprint == stored.fingerprint

    (tmp_path / "labels.csv").write_text("file,label,recording\na/1.wav,a,r\nb/day/1.WAV,b,r")
    stored = open_data(tmp_path, TASK)
    assert stored.recording.tolist() == [0, 0] and "4 recordings are not in" in stored.warnings[0]


def test_lossless_copies_are_one_recording_under_any_name(tmp_path):
    noise = np.random.default_rng(0).integers(-999, 999, (2, 150), np.int16)
    for name, samples in ("flac/cw/x.flac", noise[0]), ("wav/cw/x.wav", noise[1]):
        (tmp_path / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / name, samples, 1000)
    soundfile.write(tmp_path / "wav/cw/y.wav", noise[0] / 32768, 1000, "FLOAT")
    assert open_data(tmp_path, TASK).recording.tolist() == [0, 1, 0]


def test_fingerprint_covers_every_column_that_selects_samples(tmp_path):
    soundfile.write(tmp_path / "x.wav", np.random.default_rng(0).normal(size=(8000, 2)) / 9, 8000)
    rows = ["0,0.2,1,,", "0.3,0.5,1,,", "0,0.2,2,,", "0,0.2,,0,no", "0,0.2,,9,no", "0,0.2,,0,yes"]
    fingerprints = set()
    for row in rows:
        text = f"file,label,start_s,end_s,audio_channel,offset_hz,lsb\nx.wav,a,{row}"
        (tmp_path / "labels.csv").write_text(text)
        stored = open_data(tmp_path, Task(classes=("a",), window=800, rate_hz=8000))
        assert len(stored) == 2
        fingerprints.add(stored.fingerprint)
    assert len(fingerprints) == len(rows)


def test_dc_is_removed_as_classify_does(tmp_path, monkeypatch):
    monkeypatch.setattr(labelled_recordings, "remove_spurs", remove_spurs)
    tone = 0.05 * np.cos(2 * np.pi * 0.25 * np.arange(100))
    soundfile.write(tmp_path / "x.wav", 0.5 + tone, 1000, "FLOAT")
    stored = open_with_table(tmp_path, "file,label\nx.wav,cw")
    np.testing.assert_allclose(stored.read(np.arange(1)).samples[0], tone, atol=0.005)


def write_sigmf(directory, captures, annotations, **fields):
    (1 + np.arange(700, dtype="<f4")).tofile(directory / "x.sigmf-data")
    fields |= {"core:datatype": "rf32_le", "core:sample_rate": 1000, "core:version": "1.2.0"}
    metadata = {"global": fields, "captures": captures, "annotations": annotations}
    (directory / "x.sigmf-meta").write_text(json.dumps(metadata))


@pytest.mark.parametrize(
    "second_capture", [{"core:global_index": 9000}, {"core:datetime": "2026-01-01T13:00:00Z"}]
)
def test_sigmf_window_never_spans_gap(tmp_path, second_capture):
    captures = [
        {"core:sample_start": 0, "core:datetime": "2026-01-01T12:00:00Z"},
        {"core:sample_start": 250} | second_capture,
    ]
    annotation = {"core:sample_start": 20, "core:sample_count": 680, "core:label": "cw"}
    write_sigmf(tmp_path, captures, [annotation], **{"hfjax:tags": {"Distance": 2, "snr_db": "-3"}})
    stored = open_data(tmp_path, TASK)
    assert list_windows(stored) == [("cw", start) for start in (20, 120, 250, 350, 450, 550)]
    assert stored.provenance.tags[0]["distance"] == "2" and set(stored.snr_db) == {-3}


def test_sigmf_open_annotation_ends_with_capture(tmp_path):
    captures = [
        {"core:sample_start": 0, "core:frequency": 7e6},
        {"core:sample_start": 250, "core:frequency": 10e6},
    ]
    write_sigmf(tmp_path, captures, [{"core:sample_start": 0, "core:label": "cw"}])
    assert list_windows(open_data(tmp_path, TASK)) == [("cw", 0), ("cw", 100)]
