"""Writing a signal as WAV audio or SigMF IQ."""

import hashlib
import io
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from jaxtyping import Inexact

from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file, write_atomically
from hfjax.core.types import Sampling
from hfjax.recordings import sigmf_files
from hfjax.recordings.sigmf_files import DATA, META, Metadata

_SIGMF_SUFFIXES = META, DATA, ".sigmf"
# Just under full scale, for a sound card's converter and a radio's.
_PEAK = 0.9


def is_iq_path(path: Path) -> bool:
    """Return whether `path` names SigMF and not WAV. Raises `UserError` if it names neither."""
    if path.suffix.lower() not in (".wav", *_SIGMF_SUFFIXES):
        raise UserError(f"{path} must end in .wav for audio, or .sigmf-meta or .sigmf for IQ")
    return path.suffix.lower() != ".wav"


def list_output_files(path: Path) -> list[Path]:
    """Return the files that writing `path` creates: for a SigMF pair, the data and the metadata."""
    if path.suffix.lower() in (".wav", ".sigmf"):
        return [path]
    return [path.with_suffix(DATA), path.with_suffix(META)]


@contextmanager
def lock_output_recording(path: Path, rate_hz: float, overwrite: bool) -> Iterator[None]:
    """Lock the files that writing `path` creates.

    Raises `UserError` if one exists and `overwrite` is false, if another job is writing one, or if
    WAV cannot store `rate_hz`.
    """
    if not is_iq_path(path) and rate_hz != round(rate_hz):
        raise UserError(
            f"WAV stores integer sample rates only, not {rate_hz}; round it or write SigMF"
        )
    with ExitStack() as locks:
        for output_path in list_output_files(path):
            locks.enter_context(lock_output_file(output_path, overwrite))
        yield


def write_metadata(path: Path, metadata: Metadata) -> None:
    """Replace the `.sigmf-meta` at `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(sigmf_files.encode_metadata(metadata))


def write_signal(
    path: Path,
    samples: Inexact[np.ndarray, " n"],
    rate_hz: float,
    label: str,
    description: str,
    offset_hz: float = 0.0,
) -> None:
    """Write `samples`, scaled to a peak of 0.9, as 16-bit WAV or as complex float32 SigMF.

    SigMF also stores `label` as an annotation, `description`, and the dial's `offset_hz`.
    """
    if not is_iq_path(path):
        _write_wav(path, _scale_to_peak(samples), rate_hz)
        return
    fields = {"core:description": description}
    metadata = sigmf_files.create_metadata(Sampling(rate_hz, True, offset_hz), fields)
    metadata["annotations"] = [sigmf_files.create_annotation(label, 0, len(samples))]
    write_sigmf(path, samples, metadata)


def write_sigmf(path: Path, samples: Inexact[np.ndarray, " n"], metadata: Metadata) -> None:
    """Write `samples`, scaled to a peak of 0.9, as a complex float32 SigMF pair or archive."""
    data = _scale_to_peak(samples).astype("<c8", copy=False).tobytes()
    checksum = {"core:sha512": hashlib.sha512(data).hexdigest()}
    metadata = metadata | {"global": metadata["global"] | checksum}
    if path.suffix.lower() == ".sigmf":
        _write_archive(path, {DATA: data, META: sigmf_files.encode_metadata(metadata)})
        return
    data_path, metadata_path = list_output_files(path)
    # Nested, so that a full disk replaces neither member of an existing pair.
    with write_atomically(data_path) as temporary_path:
        temporary_path.write_bytes(data)
        write_metadata(metadata_path, metadata)


def _scale_to_peak(samples: Inexact[np.ndarray, " n"]) -> Inexact[np.ndarray, " n"]:
    return samples * np.float32(_PEAK / max(np.abs(samples).max(), 1e-30))


def _write_wav(path: Path, samples: Inexact[np.ndarray, " n"], rate_hz: float) -> None:
    import soundfile

    # Through memory, since soundfile fails an assertion on a full disk.
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, round(rate_hz), "PCM_16", format="WAV")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def _write_archive(path: Path, contents_by_suffix: dict[str, bytes]) -> None:
    with write_atomically(path) as temporary_path, tarfile.open(temporary_path, "w") as archive:
        for suffix, content in contents_by_suffix.items():
            member = tarfile.TarInfo(f"{path.stem}/{path.stem}{suffix}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
