"""A clip: one signal's narrow IQ as a SigMF pair, whose label a user may confirm.

The signal is at 0 Hz, at the lowest rate from 3 kHz that holds it, and `hfjax:offset_hz` puts it in
mid-channel for `classify`. After a kill, the annotation has no `core:sample_count`. `hfjax:clip` is
"confirmed", or the SHA-256 of the file's name and the other metadata: the quota deletes only a clip
that matches it.
"""

import hashlib
import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.core.types import Sampling
from hfjax.inference.annotations import create_signal_annotation
from hfjax.live.events import SignalEvent, StreamInfo, parse_unix_s
from hfjax.recordings import sigmf_files
from hfjax.recordings.sigmf_files import DATA, META, Metadata
from hfjax.recordings.tuning import format_utc
from hfjax.recordings.writer import write_metadata
from hfjax.wideband.baseband import Baseband

CONFIRMED_DIRECTORY = "confirmed"
CLIP_KEY = "hfjax:clip"
_AUDIO_CENTRE_HZ = 1500.0


def has_same_band(baseband: Baseband, other: Baseband) -> bool:
    """Return whether one of a signal's basebands continues the other, and does not restart it."""
    return (baseband.centre_hz, baseband.rate_hz) == (other.centre_hz, other.rate_hz)


def format_clip_name(event: SignalEvent) -> str:
    """Return a name that sorts by time, such as 20270108T013000Z_7102.50kHz_ale2g_17.sigmf-meta."""
    record = event.record
    start = datetime.fromtimestamp(parse_unix_s(record.utc), UTC)
    frequency_hz = record.centre_hz if record.freq_hz is None else record.freq_hz
    protocol = re.sub(r"[^\w-]", "-", record.protocol, flags=re.ASCII)[:40]
    name = f"{start:%Y%m%dT%H%M%SZ}_{frequency_hz / 1e3:.2f}kHz_{protocol}_{event.signal_id}{META}"
    return f"simulated_{name}" if event.is_simulated else name


def create_clip_metadata(
    name: str, info: StreamInfo, event: SignalEvent, first: Baseband, end_s: float | None
) -> Metadata:
    """Return the metadata of the clip `name`, whose samples start with `first`.

    `end_s` is the end of its samples. While that is None, the annotation covers all that follow.
    """
    record = event.record
    origin_hz = -first.centre_hz if record.freq_hz is None else record.freq_hz - record.centre_hz
    start = datetime.fromtimestamp(parse_unix_s(record.utc) + first.start_s - record.start_s, UTC)
    start_s = max(record.start_s, first.start_s)
    stop_s = record.end_s if end_s is None else min(record.end_s, end_s)
    visible = replace(record, start_s=start_s, end_s=max(start_s, stop_s))
    annotation = create_signal_annotation(visible, first.rate_hz, first.start_s, origin_hz)
    if end_s is None:
        del annotation["core:sample_count"]
    fields = {
        "core:description": "A simulated signal" if info.is_simulated else "A received signal",
        "core:hw": info.description,
        "hfjax:tags": {"simulated": "true"} if info.is_simulated else {},
    }
    # The dial puts the signal in mid-channel, for `classify`.
    sampling = Sampling(first.rate_hz, iq=True, offset_hz=-_AUDIO_CENTRE_HZ)
    metadata = sigmf_files.create_metadata(sampling, fields)
    metadata["annotations"] = [annotation]
    (capture,) = metadata["captures"]
    capture["core:datetime"] = format_utc(start)
    if record.freq_hz is not None:
        capture["core:frequency"] = info.to_freq_hz(first.centre_hz)
    metadata["global"][CLIP_KEY] = _compute_digest(name, metadata)
    return metadata


def read_unmodified_clip(path: Path) -> Metadata | None:
    """Return the metadata at `path` if hfjax wrote it under that name and nobody has changed it."""
    try:
        metadata = sigmf_files.read_metadata(path)
    except (UserError, OSError):
        return None
    digest = metadata["global"].pop(CLIP_KEY, None)
    return metadata if digest == _compute_digest(path.name, metadata) else None


def locate_clip(path: Path) -> Path | None:
    """Return where the clip that was saved as `path` is now, or None if it is gone."""
    candidates = path, path.parent / CONFIRMED_DIRECTORY / path.name
    return next((item for item in candidates if item.suffix == META and item.is_file()), None)


def confirm(clip: str | Path, label: str | None = None) -> Path:
    """Make a clip's label a true one, and move the clip into `confirmed` in its directory.

    That directory is then a data set for `train` and `evaluate`, and no quota applies to it.

    Args:
        clip: Either file of a pair that `listen(clips=...)` saved, confirmed already or not.
        label: The true protocol, mode or new class. By default the predicted protocol.

    Returns:
        The new path of the `.sigmf-meta`.

    Raises:
        UserError: `clip` is not a clip, `label` is blank, or `confirmed` has a clip of that name.
    """
    if label is not None and not label.strip():
        raise UserError("`label` is blank; pass a protocol, a mode or a new class's name")
    path = Path(clip)
    if path.suffix not in (META, DATA) or not path.is_file():
        raise UserError(f"{path} is not a clip; name its {META} file")
    path, data_path = sigmf_files.find_member(path, META), sigmf_files.find_member(path, DATA)
    metadata = sigmf_files.read_metadata(path)
    match metadata:
        case {"global": dict(fields), "annotations": [dict(annotation)]} if CLIP_KEY in fields:
            fields[CLIP_KEY] = "confirmed"
        case _:
            raise UserError(f"{path} is not a clip with one annotation, as `clips` saves")
    if read_unmodified_clip(path):  # The user has checked the protocol in its name, not the mode.
        annotation["core:label"] = annotation["hfjax:protocol"]
    annotation.pop("core:generator", None)
    if label is not None:
        annotation["core:label"] = label.strip()
    is_moved = path.resolve().parent.name != CONFIRMED_DIRECTORY
    directory = path.parent / CONFIRMED_DIRECTORY if is_moved else path.parent
    moves = {member: directory / member.name for member in (data_path, path)}
    if is_moved and any(target.exists() for target in moves.values()):
        raise UserError(f"{moves[path]} already exists; rename one of the two clips")
    directory.mkdir(exist_ok=True)
    write_metadata(path, metadata)  # Before the move, so that no monitor evicts half of the pair.
    for member, target in moves.items():
        member.replace(target)
    return moves[path]


def _compute_digest(name: str, metadata: Metadata) -> str:
    content = name.encode(errors="replace") + sigmf_files.encode_metadata(metadata)
    return hashlib.sha256(content).hexdigest()
