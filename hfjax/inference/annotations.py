"""Writing segments and signal records as SigMF annotations."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hfjax.core.errors import UserError
from hfjax.core.types import Segment, SignalRecord
from hfjax.recordings import sigmf_files
from hfjax.recordings.down_converter import CHANNEL_HZ
from hfjax.recordings.reader import Recording
from hfjax.recordings.sigmf_files import DATA, GENERATOR, SCAN_GENERATOR, Metadata
from hfjax.recordings.sigmf_reader import list_tunings
from hfjax.recordings.tuning import find_tuning, format_utc
from hfjax.recordings.writer import write_metadata

type Annotation = dict[str, Any]

_MEASUREMENTS = (
    *("snr_db", "modulation", "baud", "shift_hz", "tone_count", "tone_spacing_hz", "period_s"),
    *("inverted", "addresses"),
)


def check_annotation_path(path: Path, recording: Recording) -> None:
    """Raise `UserError` if writing `path` would destroy the metadata of other samples."""
    if not path.exists() or (recording.metadata_path and path.samefile(recording.metadata_path)):
        return
    has_data = sigmf_files.find_sibling(path, DATA) is not None
    try:
        dataset_name = sigmf_files.get_dataset_name(sigmf_files.read_metadata(path))
    except UserError:
        dataset_name = None
    if has_data or (dataset_name and (path.parent / dataset_name).exists()):
        raise UserError(
            f"{path} is the metadata of another recording than {recording.name}; "
            "pass another path as `sigmf`"
        )


def write_annotations(path: Path, recording: Recording, segments: Sequence[Segment]) -> None:
    """Write the recording's SigMF metadata to `path`, with `segments` as annotations.

    Earlier predictions of `classify` are replaced, and all else is kept. A recording with no
    metadata gets a file marked `core:metadata_only`. Raises `UserError` if its annotations are
    invalid.
    """
    sampling = recording.sampling

    def annotate_segment(segment: Segment, origin_hz: float, first_index: int) -> Annotation:
        annotation = _create_annotation(segment, sampling.rate_hz, 0.0, first_index)
        annotation["core:generator"] = GENERATOR
        if segment.offset_hz is None:
            return annotation
        # The metadata does not store this offset, so a confirmed label needs the channel's edges.
        sign = -1 if sampling.lsb else 1
        edges_hz = (origin_hz + segment.offset_hz + sign * edge_hz for edge_hz in CHANNEL_HZ)
        return annotation | _describe_edges(*sorted(edges_hz))

    _replace_annotations(path, recording, GENERATOR, segments, annotate_segment, {})


def write_signal_annotations(
    path: Path, recording: Recording, records: Sequence[SignalRecord], as_labels: bool = False
) -> None:
    """Like `write_annotations`, for `scan`. With `as_labels`, they are written as true labels."""

    def annotate_signal(record: SignalRecord, origin_hz: float, first_index: int) -> Annotation:
        rate_hz = recording.sampling.rate_hz
        annotation = create_signal_annotation(record, rate_hz, 0.0, origin_hz, first_index)
        if as_labels:
            del annotation["core:generator"]
        return annotation

    fields = {sigmf_files.FULLY_LABELLED: True} if as_labels else {}
    _replace_annotations(path, recording, SCAN_GENERATOR, records, annotate_signal, fields)


def create_signal_annotation(
    record: SignalRecord,
    rate_hz: float,
    start_s: float = 0.0,
    origin_hz: float = 0.0,
    first_index: int = 0,
) -> Annotation:
    """Return `record` as an annotation with frequency edges, marked as a prediction.

    Args:
        record: The signal.
        rate_hz: The sample rate of the annotated file.
        start_s: The time of that file's first sample, as `record` counts it.
        origin_hz: The frequency, on the file's `core:frequency` axis, of a `centre_hz` of 0.
        first_index: The file's `core:offset`.
    """
    annotation = _create_annotation(record, rate_hz, start_s, first_index)
    centre_hz, half_width_hz = origin_hz + record.centre_hz, record.bandwidth_hz / 2
    annotation |= _describe_edges(centre_hz - half_width_hz, centre_hz + half_width_hz)
    annotation["core:generator"] = SCAN_GENERATOR
    values = {f"hfjax:{name}": getattr(record, name) for name in _MEASUREMENTS}
    return annotation | {key: value for key, value in values.items() if value is not None}


def _replace_annotations[Record: (Segment, SignalRecord)](
    path: Path,
    recording: Recording,
    generator: str,
    records: Sequence[Record],
    annotate: Callable[[Record, float, int], Annotation],
    global_fields: Mapping[str, object],
) -> None:
    """`annotate` takes a record, its capture's `core:frequency` or 0, and `core:offset`."""
    metadata, rate_hz = _load_metadata(recording, generator), recording.sampling.rate_hz
    metadata["global"].update(global_fields)
    tunings = list_tunings(metadata, rate_hz)
    try:
        first_index = int(metadata["global"].get("core:offset", 0))
        annotations = [
            annotation
            for annotation in metadata.get("annotations", [])
            if annotation.get("core:generator") != generator
        ]
        for record in records:
            tuning = find_tuning(tunings, (record.start_s + record.end_s) / 2, rate_hz)
            annotations.append(annotate(record, tuning.freq_hz or 0.0, first_index))
        annotations.sort(key=lambda annotation: int(annotation.get("core:sample_start", 0)))
    except (TypeError, ValueError):
        raise UserError(
            f"{recording.name}: an annotation has an invalid core:sample_start"
        ) from None
    write_metadata(path, metadata | {"annotations": annotations})


def _load_metadata(recording: Recording, generator: str) -> Metadata:
    # A name that is not UTF-8 has surrogates, which other JSON parsers reject.
    name = Path(recording.name).name.encode(errors="replace").decode()
    fields = {"core:metadata_only": True, "core:description": f"Signals in {name}"}
    created = sigmf_files.create_metadata(recording.sampling, fields)
    (capture,), tuning = created["captures"], recording.get_tuning()
    # SigMF has no mirrored axis, so the edges in a mirrored recording stay relative.
    if tuning.freq_hz is not None and not recording.is_mirrored:
        capture["core:frequency"] = tuning.freq_hz
    if tuning.time is not None:
        capture["core:datetime"] = format_utc(tuning.time)
    if recording.metadata_path is None:
        return created
    metadata = sigmf_files.read_metadata(recording.metadata_path)
    stored = metadata["global"]
    if stored.get("core:metadata_only"):
        # The recording may have been read with other arguments than last time.
        stored.pop("hfjax:lsb", None)
        keys = "core:datatype", "core:sample_rate", "hfjax:offset_hz", "hfjax:lsb"
        stored |= {key: value for key, value in created["global"].items() if key in keys}
        # The edges of annotations that are kept depend on the stored frequency.
        if not recording.annotations and recording.generators <= {generator}:
            match metadata.get("captures"):
                case [dict(stored_capture)]:
                    stored_capture.pop("core:frequency", None)
                    stored_capture.update(capture | stored_capture)
    extensions = stored.setdefault("core:extensions", [])
    if isinstance(extensions, list) and sigmf_files.EXTENSION not in extensions:
        extensions.append(sigmf_files.EXTENSION)
    return metadata


def _create_annotation(
    record: Segment | SignalRecord, rate_hz: float, start_s: float, first_index: int
) -> Annotation:
    start, end = (
        first_index + max(round((time_s - start_s) * rate_hz), 0)
        for time_s in (record.start_s, record.end_s)
    )
    return sigmf_files.create_annotation(record.mode or record.protocol, start, end) | {
        "hfjax:protocol": record.protocol,
        "hfjax:confidence": record.confidence,
    }


def _describe_edges(low_hz: float, high_hz: float) -> Annotation:
    return {"core:freq_lower_edge": round(low_hz, 2), "core:freq_upper_edge": round(high_hz, 2)}
