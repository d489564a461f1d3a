"""What a file states about its samples, whatever its format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.recordings import pcm
from hfjax.recordings.down_converter import check_sampling
from hfjax.recordings.pcm import Frames
from hfjax.recordings.tuning import Tuning


@dataclass(frozen=True)
class Annotation:
    """A labelled part of a recording. `end_s` is infinite where it runs to the end.

    `low_hz` and `high_hz` are its frequency edges, relative to the capture's centre for IQ. Both
    or neither are None.
    """

    label: str
    start_s: float
    end_s: float
    low_hz: float | None = None
    high_hz: float | None = None
    snr_db: float | None = None


@dataclass(frozen=True)
class Container:
    """`read_frames` starts from the beginning at each call."""

    read_frames: Callable[[], Iterator[Frames]]
    channel_count: int
    rate_hz: float | None
    iq: bool = False
    """The format states that the channels are pairs of I and Q."""
    has_iq_marker: bool = False
    """The header or the name is one that SDR programs give to IQ."""
    offset_hz: float | None = None
    lsb: bool = False
    is_mirrored: bool = False
    """Radio frequencies run downwards. A file states this only of lower-sideband audio."""
    tunings: tuple[Tuning, ...] = (Tuning(),)
    """In order of their `start`."""
    count_frames: Callable[[], int | None] = lambda: None
    """Returns the length that the file's size or header gives, without decoding it."""
    read_frames_from: Callable[[int], Iterator[Frames]] | None = None
    """Starts from a frame index, if the format can seek."""
    discontinuities: tuple[int, ...] = ()
    """The indices, in order, of the frames that follow a gap or a retune."""
    annotations: tuple[Annotation, ...] = ()
    generators: frozenset[str] = frozenset()
    """The commands whose predictions the metadata holds. Those are not in `annotations`."""
    is_fully_labelled: bool = False
    tags: dict[str, str] = field(default_factory=dict)
    data_path: Path | None = None
    metadata_path: Path | None = None


def add_random_access(
    container: Container, path: Path, encoding: pcm.Encoding, data_start: int, data_end: int
) -> Container:
    """Return `container` with the length of, and a way to seek in, its contiguous PCM.

    That is the bytes of `path` from `data_start` to `data_end`.
    """
    frame_bytes = encoding.byte_count * container.channel_count

    def read_frames_from(index: int) -> Iterator[Frames]:
        with path.open("rb") as file:
            offset = file.seek(data_start + index * frame_bytes)
            chunks = pcm.read_chunks(file.read, data_end - offset)
            yield from pcm.decode_chunks(chunks, encoding, container.channel_count)

    frame_count = (data_end - data_start) // frame_bytes
    return replace(container, count_frames=lambda: frame_count, read_frames_from=read_frames_from)


def resolve_rate(stored_hz: float | None, requested_hz: float | None) -> float:
    """Return the requested sample rate, or else the stored one.

    Raises `UserError` if there is neither, or if the rate is out of range.
    """
    rate_hz = stored_hz if requested_hz is None else requested_hz
    if rate_hz is None:
        raise UserError("the sample rate is not stored; pass `rate_hz`")
    return check_sampling(Sampling(float(rate_hz))).rate_hz
