"""Interpreting SigMF metadata: the sample layout, discontinuities, annotations and tags."""

import bisect
import hashlib
import io
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, Any

from hfjax.core.errors import UserError
from hfjax.recordings import pcm, sigmf_files
from hfjax.recordings.container import Annotation, Container, add_random_access, resolve_rate
from hfjax.recordings.sigmf_files import DATA, META, VERSION, Metadata
from hfjax.recordings.tuning import Tuning

_MAX_CHANNEL_COUNT = 1024
# Timestamps come from a host's clock, which jitters, and drifts against the sample clock.
_MAX_JITTER_S, _MAX_DRIFT = 0.1, 2e-4


@dataclass(frozen=True)
class _Capture:
    """`start` counts from the data's first sample. `lost_count` is all that was lost before it."""

    start: int
    frequency_hz: float | None = None
    lost_count: int = 0
    time: datetime | None = None
    header_bytes: int = 0


def open_sigmf(path: Path, metadata: Metadata, rate_hz: float | None) -> Container:
    """Open the recording at `path`, which `metadata` describes. `rate_hz` overrides its rate.

    Raises `UserError` if a field is invalid or the data file is missing.
    """
    with _report_invalid_fields():
        fields = metadata["global"]
        if fields.get("hfjax:version", VERSION) > VERSION:
            raise UserError(
                f"the capture has format version {fields['hfjax:version']} and this release reads "
                f"up to {VERSION}; upgrade hfjax"
            )
        encoding = pcm.Encoding.from_datatype(fields["core:datatype"])
        channel_count = int(fields.get("core:num_channels", 1)) * encoding.channel_count
        if not 1 <= channel_count <= _MAX_CHANNEL_COUNT:
            raise ValueError("core:num_channels")
        rate_hz = resolve_rate(fields.get("core:sample_rate"), rate_hz)
        captures = _parse_captures(metadata)
        dataset_name = sigmf_files.get_dataset_name(metadata)
        trailing_bytes = _parse_byte_count(fields, "core:trailing_bytes")
        checksum = str(fields.get("core:sha512") or "").lower()

        def read_frames() -> Iterator[pcm.Frames]:
            frame_bytes = encoding.byte_count * channel_count
            with sigmf_files.open_member(path, DATA, dataset_name) as file:
                chunks = _read_data(file, captures, frame_bytes, trailing_bytes, checksum)
                yield from pcm.merge_blocks(pcm.decode_chunks(chunks, encoding, channel_count))

        container = Container(
            read_frames,
            channel_count,
            rate_hz,
            encoding.iq,
            offset_hz=float(fields["hfjax:offset_hz"]) if "hfjax:offset_hz" in fields else None,
            lsb=bool(fields.get("hfjax:lsb")),
            discontinuities=_find_discontinuities(captures, rate_hz),
            data_path=(data_path := sigmf_files.find_member(path, DATA, dataset_name)),
        )
        if not sigmf_files.is_archive(path) and not any(c.header_bytes for c in captures):
            data_end = max(data_path.stat().st_size - trailing_bytes, 0)
            container = add_random_access(container, data_path, encoding, 0, data_end)
    return attach_labels(container, sigmf_files.find_member(path, META), metadata, rate_hz)


def attach_labels(
    container: Container, metadata_path: Path, metadata: Metadata, rate_hz: float
) -> Container:
    """Return `container` with the tags, the tunings and the true labels of `metadata`.

    Raises `UserError` if a field is invalid.
    """
    with _report_invalid_fields():
        tags = metadata["global"].get("hfjax:tags", {})
        tunings = list_tunings(metadata, rate_hz)
        if len(tunings) == 1:
            stated, other = tunings[0], container.tunings[0]
            tunings = (Tuning(stated.freq_hz or other.freq_hz, stated.time or other.time),)
        return replace(
            container,
            tunings=tunings,
            annotations=tuple(_parse_annotations(metadata, rate_hz)),
            generators=frozenset(
                item["core:generator"]
                for item in metadata.get("annotations", [])
                if sigmf_files.is_generated(item)
            ),
            is_fully_labelled=metadata["global"].get(sigmf_files.FULLY_LABELLED) is True,
            tags={str(name): str(value) for name, value in tags.items()},
            metadata_path=metadata_path,
        )


def list_tunings(metadata: Metadata, rate_hz: float) -> tuple[Tuning, ...]:
    """Return each capture's tuning. One with no time of its own continues from the one before."""
    tunings: list[Tuning] = []
    with _report_invalid_fields():
        captures = _parse_captures(metadata)
        for previous, capture in zip([None, *captures], captures, strict=False):
            time = capture.time
            if time is None and previous and (previous_time := tunings[-1].time):
                count = capture.start + capture.lost_count - previous.start - previous.lost_count
                time = previous_time + timedelta(seconds=count / rate_hz)
            tunings.append(Tuning(capture.frequency_hz or None, time, capture.start))
    return tuple(tunings)


def list_labelled_annotations(metadata: Metadata) -> list[dict[str, Any]]:
    """Return the annotations that have a label and are not a model's predictions."""
    with _report_invalid_fields():
        return [
            annotation
            for annotation in metadata.get("annotations", [])
            if annotation.get("core:label") is not None and not sigmf_files.is_generated(annotation)
        ]


@contextmanager
def _report_invalid_fields() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise UserError(
            f"the metadata has a missing or invalid field ({error!s:.80}); repair the .sigmf-meta"
        ) from None


def _parse_byte_count(fields: dict[str, Any], key: str) -> int:
    byte_count = int(fields.get(key, 0))
    if byte_count < 0:
        raise ValueError(key)
    return byte_count


def _parse_number(fields: dict[str, Any], key: str) -> float | None:
    if fields.get(key) is None:
        return None
    if not math.isfinite(value := float(fields[key])):
        raise ValueError(key)
    return value


def _parse_time(text: object) -> datetime | None:
    """Return None for a timestamp that is absent or not ISO 8601, as some programs write."""
    try:
        time = datetime.fromisoformat(text) if isinstance(text, str) else None
    except ValueError:
        return None
    return time.replace(tzinfo=UTC) if time and time.tzinfo is None else time


def _parse_captures(metadata: Metadata) -> list[_Capture]:
    """Return at least one capture, in order."""
    first_index = int(metadata["global"].get("core:offset", 0))
    captures = []
    for fields in metadata.get("captures", []):
        start = int(fields.get("core:sample_start", 0))
        captures.append(
            _Capture(
                max(start - first_index, 0),
                _parse_number(fields, "core:frequency"),
                int(fields.get("core:global_index", start)) - start,
                _parse_time(fields.get("core:datetime")),
                _parse_byte_count(fields, "core:header_bytes"),
            )
        )
    return sorted(captures, key=lambda capture: capture.start) or [_Capture(0)]


def _find_discontinuities(captures: Sequence[_Capture], rate_hz: float) -> tuple[int, ...]:
    starts = set()
    last_timed = None
    for previous, capture in itertools.pairwise(captures):
        last_timed = previous if previous.time else last_timed
        if (
            capture.frequency_hz != previous.frequency_hz
            or capture.lost_count != previous.lost_count
            or (last_timed and _has_time_jump(last_timed, capture, rate_hz))
        ):
            starts.add(capture.start)
    return tuple(sorted(starts - {0}))


def _has_time_jump(earlier: _Capture, later: _Capture, rate_hz: float) -> bool:
    if earlier.time is None or later.time is None:
        return False
    expected_s = (later.start - earlier.start) / rate_hz
    actual_s = (later.time - earlier.time).total_seconds()
    rounding_s = 0 if earlier.time.microsecond or later.time.microsecond else 1
    return abs(actual_s - expected_s) > max(rounding_s, _MAX_JITTER_S) + _MAX_DRIFT * expected_s


def _parse_annotations(metadata: Metadata, rate_hz: float) -> Iterator[Annotation]:
    captures = _parse_captures(metadata)
    starts = [capture.start for capture in captures]
    first_index = int(metadata["global"].get("core:offset", 0))
    # The first capture at each new centre frequency.
    tunings = [next(run) for _, run in itertools.groupby(captures, lambda c: c.frequency_hz)]
    for fields in list_labelled_annotations(metadata):
        start = int(fields["core:sample_start"]) - first_index
        end: float
        if fields.get("core:sample_count") is not None:
            end = start + int(fields["core:sample_count"])
        else:
            next_index = bisect.bisect_right(starts, start)
            end = starts[next_index] if next_index < len(starts) else math.inf
        annotation = Annotation(str(fields["core:label"]), start / rate_hz, end / rate_hz)
        annotation = replace(annotation, snr_db=_parse_number(fields, "hfjax:snr_db"))
        low_hz = _parse_number(fields, "core:freq_lower_edge")
        high_hz = _parse_number(fields, "core:freq_upper_edge")
        if low_hz is None or high_hz is None:
            yield annotation
        else:
            box = replace(annotation, low_hz=min(low_hz, high_hz), high_hz=max(low_hz, high_hz))
            yield from _convert_box(box, tunings, rate_hz)


def _convert_box(box: Annotation, tunings: Sequence[_Capture], rate_hz: float) -> list[Annotation]:
    """Split `box` at each retune, with its edges relative to each part's centre frequency."""
    assert box.low_hz is not None and box.high_hz is not None
    low_hz, high_hz = box.low_hz, box.high_hz

    def get_start_s(capture: _Capture) -> float:
        return capture.start / rate_hz

    def is_in_band(centre_hz: float) -> bool:
        return low_hz - centre_hz < rate_hz / 2 and high_hz - centre_hz > -rate_hz / 2

    first = max(bisect.bisect_right(tunings, box.start_s, key=get_start_s) - 1, 0)
    stop = max(bisect.bisect_left(tunings, box.end_s, key=get_start_s), first + 1)
    times_s = [box.start_s, *map(get_start_s, tunings[first + 1 : stop]), box.end_s]
    centres_hz = [tuning.frequency_hz or 0.0 for tuning in tunings[first:stop]]
    parts = [
        Annotation(box.label, start_s, end_s, low_hz - centre_hz, high_hz - centre_hz, box.snr_db)
        for (start_s, end_s), centre_hz in zip(itertools.pairwise(times_s), centres_hz, strict=True)
        if is_in_band(centre_hz)
    ]
    if parts:
        return parts
    # Some programs write baseband edges although the centre frequency is known.
    centre_hz = 0.0 if is_in_band(0.0) else centres_hz[0]
    return [replace(box, low_hz=low_hz - centre_hz, high_hz=high_hz - centre_hz)]


def _read_data(
    file: IO[bytes],
    captures: Sequence[_Capture],
    frame_bytes: int,
    trailing_bytes: int,
    checksum: str,
) -> Iterator[bytes]:
    """Yield the samples' bytes without headers or trailer, and verify the file's SHA-512."""
    digest = hashlib.sha512()

    def read_hashed(byte_count: int) -> bytes:
        data = file.read(byte_count)
        if checksum:
            digest.update(data)
        return data

    data_end = math.inf
    if trailing_bytes:
        data_end = file.seek(0, io.SEEK_END) - trailing_bytes
        file.seek(0)
    frame_index = 0
    for capture in captures:
        if capture.header_bytes:
            byte_count = min((capture.start - frame_index) * frame_bytes, data_end - file.tell())
            yield from pcm.read_chunks(read_hashed, byte_count)
            deque(pcm.read_chunks(read_hashed, capture.header_bytes), maxlen=0)
            frame_index = capture.start
    yield from pcm.read_chunks(read_hashed, data_end - file.tell())
    deque(pcm.read_chunks(read_hashed), maxlen=0)
    if checksum and digest.hexdigest() != checksum:
        raise UserError("the samples are corrupt: they do not match core:sha512; copy them again")
