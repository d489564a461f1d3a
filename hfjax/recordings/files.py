"""Choosing the reader for a file, and pairing a data file with the SigMF metadata beside it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.recordings import file_names, joined_files, pcm, sigmf_files, sigmf_reader, wav
from hfjax.recordings.container import Container, add_random_access, resolve_rate
from hfjax.recordings.sigmf_files import DATA, META, Metadata
from hfjax.recordings.tuning import Tuning


def open_file(path: Path, format: str | None, rate_hz: float | None) -> Container:
    """Open a sound file, a SigMF recording or raw samples.

    Args:
        path: The file. Its content decides how it is read, and then its name.
        format: A key of `pcm.RAW_FORMATS`, for samples with no header.
        rate_hz: Overrides the stored rate, which places annotations in time.

    Raises:
        UserError: The file is empty, corrupt or in an unknown format.
        OSError: It cannot be read.
    """
    size = path.stat().st_size
    if not path.is_file():
        raise UserError("it is not a regular file; pipe a stream to hfjax listen")
    if not size:
        raise UserError("the file is empty; record it again")
    if not sigmf_files.is_sigmf(path) or (format and path.suffix.lower() == DATA):
        return _open_data_file(path, format, rate_hz)
    if format is not None:
        raise UserError("SigMF states its own datatype; omit `format`")
    metadata = sigmf_files.read_metadata(path)
    if _is_metadata_only(path, metadata):
        return open_file(_find_described_file(path), None, rate_hz)
    return sigmf_reader.open_sigmf(path, metadata, rate_hz)


def select_recordings(paths: Iterable[Path]) -> list[Path]:
    """Return the recordings among `paths`, in order, and each only once.

    A SigMF recording is represented by its metadata file. A metadata-only file, such as `classify`
    writes, is represented by the sound file beside it.
    """
    candidates = [path for path in paths if path.name.lower().endswith(file_names.SUFFIXES)]
    duplicates = set()
    for path in candidates:
        if path.suffix.lower() != META:
            continue
        try:
            metadata = sigmf_files.read_metadata(path)
            if not _is_metadata_only(path, metadata):
                duplicates.add(path.parent / (sigmf_files.get_dataset_name(metadata) or ""))
            elif _list_data_files(path) or not sigmf_reader.list_labelled_annotations(metadata):
                duplicates.add(path)
        except (UserError, OSError):  # Opening it reports the error.
            continue
    return [path for path in candidates if path not in duplicates]


def _is_metadata_only(path: Path, metadata: Metadata) -> bool:
    is_marked = metadata["global"].get("core:metadata_only") and not sigmf_files.is_archive(path)
    return bool(is_marked) and sigmf_files.find_sibling(path, DATA) is None


def _list_data_files(metadata_path: Path) -> list[Path]:
    siblings = (sigmf_files.find_sibling(metadata_path, s) for s in file_names.DATA_SUFFIXES)
    return [path for path in siblings if path]


def _find_described_file(metadata_path: Path) -> Path:
    paths = _list_data_files(metadata_path)
    if len(paths) != 1:
        raise UserError(
            f"it is metadata only, and {len(paths)} recordings beside it have its name; "
            "name the recording itself"
        )
    return paths[0]


def _read_sidecar(path: Path) -> tuple[Path, Metadata] | None:
    """Return the metadata beside a data file, unless it describes other samples or is invalid."""
    metadata_path = sigmf_files.find_sibling(path, META)
    if metadata_path is None:
        return None
    try:
        metadata = sigmf_files.read_metadata(metadata_path)
    except (UserError, OSError):
        return None
    names_file = metadata["global"].get("core:dataset") == path.name
    is_sidecar = names_file or _is_metadata_only(metadata_path, metadata)
    return (metadata_path, metadata) if is_sidecar else None


def _open_data_file(path: Path, format: str | None, rate_hz: float | None) -> Container:
    sidecar = _read_sidecar(path)
    with path.open("rb") as file:
        has_header = joined_files.has_signature(file.read(joined_files.SIGNATURE_BYTES))
    if sidecar and not has_header and not format and not _is_metadata_only(*sidecar):
        return sigmf_reader.open_sigmf(*sidecar, rate_hz)

    named_format, named_rate_hz = file_names.parse_raw_name(path)
    if not has_header and (raw_format := format or named_format):
        container = _open_raw(path, raw_format, named_rate_hz)
    else:
        container = _open_sound_file(path, format)
    container = _add_named_tuning(replace(container, data_path=path), path)
    if sidecar is None:
        return container
    # The sidecar remembers the options that its annotations were made with.
    fields = sidecar[1]["global"]
    if str(fields.get("core:datatype")).startswith("c"):
        container = replace(container, has_iq_marker=True)
    if container.rate_hz is None and isinstance(fields.get("core:sample_rate"), int | float):
        container = replace(container, rate_hz=fields["core:sample_rate"])
    rate_hz = resolve_rate(container.rate_hz, rate_hz)
    return sigmf_reader.attach_labels(container, *sidecar, rate_hz)


def _add_named_tuning(container: Container, path: Path) -> Container:
    """The name supplies the frequency and the time that the header lacks."""
    named, is_lsb = file_names.parse_tuning(path)
    (stored,) = container.tunings
    tuning = Tuning(stored.freq_hz or named.freq_hz, stored.time or named.time)
    return replace(container, tunings=(tuning,), is_mirrored=is_lsb)


def _open_sound_file(path: Path, format: str | None) -> Container:
    container = wav.open_wav(path, format)
    if container is None:
        if format is not None:
            raise UserError("the file has a header, and `format` is for raw samples; omit it")
        from hfjax.recordings.sound import open_sound  # PCM WAV need not wait for libsndfile.

        container = open_sound(path)
    has_iq_marker = container.has_iq_marker or file_names.has_iq_name(path)
    return replace(container, has_iq_marker=has_iq_marker and not file_names.has_audio_name(path))


def _open_raw(path: Path, format: str, rate_hz: float | None) -> Container:
    encoding = pcm.Encoding.from_format(format)

    def read_frames() -> Iterator[pcm.Frames]:
        with path.open("rb") as file:
            chunks = pcm.read_chunks(file.read)
            yield from pcm.decode_chunks(chunks, encoding, encoding.channel_count)

    container = Container(read_frames, encoding.channel_count, rate_hz, encoding.iq)
    return add_random_access(container, path, encoding, 0, path.stat().st_size)
