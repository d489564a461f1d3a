"""SigMF as other programs write it. The sigmf package writes and reads the references."""

import hashlib
import json
import math
import tarfile

import numpy as np
import pytest
import sigmf
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings import pcm, writer
from hfjax.recordings.container import Annotation
from hfjax.recordings.reader import open_recording, select_recordings
from tests.recordings.builders import IQ, LEFT, read_samples, write_sigmf


def measure_segments(path):
    recording = open_recording(path)
    segments = recording.read_segments(recording.sampling)
    return [sum(map(len, segment.blocks)) for segment in segments]


@pytest.mark.parametrize(
    "datatype", ["cu8", "ci8", "ci16_le", "ci16_be", "cu16_le", "ci32_le", "ri16_le", "ru8"]
)
def test_read_sigmf_and_raw_match_sigmf_package(datatype, tmp_path):
    path = write_sigmf(tmp_path / "a", np.random.default_rng(1).bytes(9600), datatype=datatype)
    expected = sigmf.fromfile(path).read_samples()
    np.testing.assert_allclose(read_samples(path), expected, atol=1e-6)
    for format in {name for name, value in pcm.RAW_FORMATS.items() if value == datatype} - {"cu8"}:
        actual = read_samples(path.with_suffix(".sigmf-data"), format=format, rate_hz=8000)
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("suffix", [".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip"])
def test_read_sigmf_archive(suffix, tmp_path):
    recording = sigmf.fromfile(write_sigmf(tmp_path / "a", IQ.tobytes()))
    recording.tofile(path := tmp_path / f"b{suffix}")
    np.testing.assert_array_equal(read_samples(path), IQ)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match="corrupt"):
        read_samples(path)


def test_open_sigmf_rejects_archive_of_two_recordings(tmp_path):
    with tarfile.open(path := tmp_path / "both.sigmf", "w") as archive:
        for name in "ab":
            archive.add(write_sigmf(tmp_path / name, IQ.tobytes()), f"{name}.sigmf-meta")
    with pytest.raises(UserError, match=r"has 2 \.sigmf-meta files"):
        open_recording(path)


@pytest.mark.parametrize("name", ["a.sigmf-meta", "a.sigmf"])
def test_write_signal_is_read_by_sigmf_package(name, tmp_path):
    writer.write_signal(path := tmp_path / name, IQ, 8000, "tone", "A test", offset_hz=-500)
    (recording := sigmf.fromfile(path)).validate()
    np.testing.assert_allclose(recording.read_samples(), 0.9 * IQ / np.abs(IQ).max(), atol=1e-6)
    reopened = open_recording(path)
    assert reopened.sampling == Sampling(8000, True, -500)
    assert reopened.annotations == (Annotation("tone", 0, 0.375),)


@pytest.mark.parametrize("change_case", [str.upper, str.title])
def test_read_sigmf_ignores_suffix_case(change_case, tmp_path):
    write_sigmf(tmp_path / "a[1]", IQ.tobytes())
    paths = [p.rename(p.with_suffix(change_case(p.suffix))) for p in sorted(tmp_path.iterdir())]
    assert select_recordings(paths) == paths[1:]
    with tarfile.open(archive_path := tmp_path / "B.SIGMF", "w") as archive:
        for path in paths:
            archive.add(path, path.name)
    for path in *paths, archive_path:
        np.testing.assert_array_equal(read_samples(path), IQ)


def test_read_sigmf_dataset_with_header_and_trailing_bytes(tmp_path):
    data = b"\xff" * 5 + IQ[:1000].tobytes() + b"\xff" * 3 + IQ[1000:].tobytes() + b"\xff" * 17
    (data_path := tmp_path / "a.iq").write_bytes(data)
    captures = [{"sample_start": 0, "header_bytes": 5}, {"sample_start": 1000, "header_bytes": 3}]
    fields = {"dataset": "a.iq", "trailing_bytes": 17, "sha512": hashlib.sha512(data).hexdigest()}
    metadata_path = write_sigmf(tmp_path / "a", None, captures, **fields)
    for path in metadata_path, data_path:
        np.testing.assert_array_equal(read_samples(path), IQ)
        assert open_recording(path).data_path == data_path
    assert select_recordings([data_path, metadata_path]) == [metadata_path]


@pytest.mark.parametrize(
    ("gains", "audio_channel", "expected_index"),
    [((1, 1.2), None, 0), ((1, 0.1), None, 0), ((0.1, 1), None, 1), ((1, 0.1), 2, 1)],
)
def test_read_sigmf_selects_receiver(gains, audio_channel, expected_index, tmp_path):
    receivers = (np.c_[IQ, IQ[::-1]] * gains).astype(np.complex64)
    path = write_sigmf(tmp_path / "a", receivers.tobytes(), num_channels=2)
    actual = read_samples(path, audio_channel=audio_channel)
    np.testing.assert_array_equal(actual, receivers[:, expected_index])


def test_open_sigmf_reads_labels_tags_offset_and_gaps(tmp_path):
    starts = [(0, 0), (1000, 1000), (2000, 2500)]
    path = write_sigmf(
        tmp_path / "a",
        IQ.tobytes(),
        [{"sample_start": start, "global_index": index} for start, index in starts],
        [{"sample_start": 800, "sample_count": 1600, "label": "ale2g"}],
        **{"hfjax:tags": {"site": "indoor"}, "hfjax:offset_hz": -500},
    )
    recording = open_recording(path)
    assert recording.annotations == (Annotation("ale2g", 0.1, 0.3),)
    assert (recording.tags, recording.sampling) == ({"site": "indoor"}, Sampling(8000, True, -500))
    lengths = {s.start_s: sum(map(len, s.blocks)) for s in recording.read_segments(Sampling(4000))}
    assert lengths == {0: 1000, 0.25: 500}
    assert open_recording(path, offset_hz=0).sampling.offset_hz == 0


@pytest.mark.parametrize(
    ("times", "expected_lengths"),
    [
        (["12:00:00.000Z", "12:00:00.125Z", "12:00:00.250Z"], [3000]),
        (["12:00:00.010Z", "12:00:00.160Z", "13:00:00.255+01:00"], [3000]),
        (["12:00:00Z", "12:00:01Z", "12:00:01"], [3000]),
        (["12:00:00Z", "noon", None], [3000]),
        (["12:00:00Z", "13:00:00Z", "13:00:00Z"], [1000, 2000]),
        (["12:00:00.000Z", "12:00:00.125Z", "12:00:00.625123456Z"], [2000, 1000]),
        (["12:00:00Z", None, "11:00:00Z"], [2000, 1000]),
    ],
)
def test_read_segments_splits_at_datetime_jump(times, expected_lengths, tmp_path):
    captures = [
        {"sample_start": 1000 * index, "datetime": time and f"2026-01-01T{time}"}
        for index, time in enumerate(times)
    ]
    assert measure_segments(write_sigmf(tmp_path / "a", IQ.tobytes(), captures)) == expected_lengths


RETUNE = [{"sample_start": 0, "frequency": 7e6}, {"sample_start": 2000, "frequency": 7.001e6}]


def test_annotation_without_count_ends_with_its_capture(tmp_path):
    annotations = [{"sample_start": start, "label": "a"} for start in (800, 2000)]
    path = write_sigmf(tmp_path / "a", IQ.tobytes(), RETUNE, annotations)
    expected = Annotation("a", 0.1, 0.25), Annotation("a", 0.25, math.inf)
    assert open_recording(path).annotations == expected


@pytest.mark.parametrize(
    ("captures", "edges_hz", "expected"),
    [
        (RETUNE[:1], (7e6 - 2200, 7e6 - 1800), [(0, 0.375, -2200, -1800)]),
        (RETUNE[:1], (-2200, -1800), [(0, 0.375, -2200, -1800)]),
        ([], (300, 100), [(0, 0.375, 100, 300)]),
        (RETUNE[:1], (8e6, 8.1e6), [(0, 0.375, 1e6, 1.1e6)]),
        (RETUNE, (7e6, 7e6 + 100), [(0, 0.25, 0, 100), (0.25, 0.375, -1000, -900)]),
        (RETUNE, (7e6 - 3900, 7e6 - 3800), [(0, 0.25, -3900, -3800)]),
        (RETUNE, (7e6, None), [(0, 0.375)]),
    ],
)
def test_annotation_edges_are_relative_to_capture_centre(captures, edges_hz, expected, tmp_path):
    annotation = {"sample_start": 0, "sample_count": 3000, "label": "a"}
    annotation |= {"freq_lower_edge": edges_hz[0], "freq_upper_edge": edges_hz[1]}
    path = write_sigmf(tmp_path / "a", IQ.tobytes(), captures, [annotation])
    assert list(open_recording(path).annotations) == [Annotation("a", *row) for row in expected]


def test_metadata_only_file_labels_the_sound_file_beside_it(tmp_path):
    soundfile.write(sound_path := tmp_path / "a.wav", LEFT, 8000, "FLOAT")
    confirmed = {"sample_start": 0, "sample_count": 800, "label": "rtty"}
    predicted = confirmed | {"label": "cw", "generator": "hfjax classify"}
    path = write_sigmf(sound_path, None, [], [confirmed, predicted], metadata_only=True)
    orphan = write_sigmf(tmp_path / "b", None, [], [predicted], metadata_only=True)
    assert select_recordings([path, sound_path, orphan, tmp_path / "notes.txt"]) == [sound_path]
    for source in path, sound_path:
        assert open_recording(source).annotations == (Annotation("rtty", 0, 0.1),)
        np.testing.assert_array_equal(read_samples(source), LEFT)
    with pytest.raises(UserError, match="metadata only"):
        open_recording(orphan)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sha512": "0" * 128}, "corrupt"),
        ({"hfjax:version": 2}, "upgrade"),
        ({"sample_rate": []}, "invalid field"),
        ({"dataset": "../a.sigmf-data"}, "beside the metadata"),
        ({"trailing_bytes": -1}, "core:trailing_bytes"),
    ],
)
def test_read_sigmf_rejects_invalid_field(fields, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        read_samples(write_sigmf(tmp_path / "a", IQ.tobytes(), **fields))


JSON_VALUES = st.one_of(
    st.sampled_from([None, True, 0, -1, 2, 2**63, 10**400, 1e308, "inf", "nan", "a\nb", "", {}]),
    st.sampled_from(["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59Z", [], [1], [{}], {"a": 1}]),
    st.integers(-10, 100),
    st.floats(),
    st.text(max_size=5),
)
FIELDS = {
    "global": "datatype sample_rate num_channels offset dataset trailing_bytes sha512 "
    "metadata_only hfjax:version hfjax:offset_hz hfjax:lsb hfjax:tags",
    "captures": "sample_start frequency global_index datetime header_bytes",
    "annotations": "sample_start sample_count label generator freq_lower_edge freq_upper_edge",
    "root": "global captures annotations",
}
FIELD_PATHS = [(section, key) for section, keys in FIELDS.items() for key in keys.split()]


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(FIELD_PATHS), JSON_VALUES, min_size=1, max_size=3))
def test_read_sigmf_returns_samples_or_one_line_error(tmp_path_factory, changes):
    captures = [
        {"sample_start": start, "frequency": 1e6, "datetime": "2026-01-01T00:00:00Z"}
        for start in (0, 20)
    ]
    box = {"sample_start": 5, "label": "a", "freq_lower_edge": 1e6, "freq_upper_edge": 1.001e6}
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    path = write_sigmf(path, IQ[:50].tobytes(), captures, [box])
    metadata = json.loads(path.read_text())
    sections = {name: metadata[name][-1] for name in ("captures", "annotations")}
    sections |= {"global": metadata["global"], "root": metadata}
    for (section, key), value in changes.items():
        sections[section][key if ":" in key or section == "root" else f"core:{key}"] = value
    path.write_text(json.dumps(metadata))
    select_recordings([path])
    try:
        assert np.isfinite(read_samples(path)).all()
    except UserError as error:
        assert str(error).startswith(str(path)) and len(str(error).splitlines()) == 1
