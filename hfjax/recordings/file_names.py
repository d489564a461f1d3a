"""What a file's name says about its samples."""

import re
from datetime import UTC, datetime
from pathlib import Path

from hfjax.recordings import pcm, sigmf_files
from hfjax.recordings.tuning import Tuning

SOUND_SUFFIXES = (
    *(".wav", ".rf64", ".w64", ".au", ".snd", ".aif", ".aiff", ".aifc", ".caf", ".flac"),
    *(".ogg", ".oga", ".opus", ".mp3", ".m4a", ".mp4", ".aac", ".webm", ".mka", ".wma"),
    *(".amr", ".3gp"),
)
_FORMATS_BY_SUFFIX = {f".{name}": name for name in pcm.RAW_FORMATS} | {
    ".fc32": "cf32",
    ".cfile": "cf32",
}
DATA_SUFFIXES = (*SOUND_SUFFIXES, *_FORMATS_BY_SUFFIX, ".raw", ".iq")
SUFFIXES = (*DATA_SUFFIXES, sigmf_files.META, *sigmf_files.ARCHIVES)
"""The endings of recordings' names, with each SigMF pair counted once."""

# SDR# and KiwiSDR end IQ names in _IQ, and HDSDR in _RF or _IF. SDR++ starts them with baseband.
_IQ_STEM = re.compile(r"(_IQ|Hz_[RI]F)$|^baseband_\d+Hz_", re.IGNORECASE)
_AUDIO_STEM = re.compile(r"_AF$", re.IGNORECASE)
# Such as gqrx_20260101_120000_7040000_192000_fc.raw: the centre, the rate, and float complex.
_GQRX_NAME = re.compile(r"_\d+_(\d{4,9})_fc\.raw$", re.IGNORECASE)

# A frequency counts only where a recorder puts it: "rtty_170Hz" and "test-44100Hz" name none.
_UTC = r"(?<!\d)(?P<time>\d{4}-?\d\d-?\d\d[T_]\d\d[-_:]?\d\d[-_:]?\d\d)Z"
_NUMBER = r"(?P<freq>\d{1,11}(?:[._]\d{1,6})?)"
_TUNING_STEMS = [
    (re.compile(pattern, re.IGNORECASE), unit_hz)
    for pattern, unit_hz in [
        # SDR#, HDSDR, SDRuno and WebSDR
        (rf"{_UTC}_{_NUMBER}Hz", 1),
        (rf"{_UTC}_{_NUMBER}kHz", 1e3),
        (rf"{_UTC}_{_NUMBER}MHz", 1e6),
        # KiwiSDR's page, and kiwirecorder. In other modes the audio is not a shifted spectrum.
        (rf"{_UTC}_(?P<freq>\d{{1,5}}[._]\d\d)_(?:iq|[ul]s[bn])(?![a-z])", 1e3),
        (rf"^{_UTC}_(?P<freq>\d{{4,9}})_(?:.*_)?(?:iq|[ul]s[bn])(?![a-z])", 1),
        (_UTC, 1),
        (r"^gqrx_(?P<time>\d{8}_\d{6})_(?P<freq>\d{1,11})(?!\d)", 1),
        # SDR++, whose times are local
        (r"^(?:baseband|audio)_(?P<freq>\d{1,11})Hz_", 1),
        # WSJT-X
        (r"^(?P<time>\d{6}_\d{4}(?:\d\d)?)$", 1),
    ]
]
_LSB_STEM = re.compile(r"(?<![a-z])ls[bn](?![a-z])", re.IGNORECASE)
_TIME_FORMATS = {10: "%y%m%d%H%M", 12: "%y%m%d%H%M%S", 14: "%Y%m%d%H%M%S"}


def has_iq_name(path: Path) -> bool:
    """Return whether an SDR program gives names like this to IQ."""
    return bool(_IQ_STEM.search(path.stem))


def has_audio_name(path: Path) -> bool:
    """Return whether an SDR program gives names like this to demodulated audio."""
    return bool(_AUDIO_STEM.search(path.stem))


def parse_raw_name(path: Path) -> tuple[str | None, float | None]:
    """Return the raw format and the sample rate in Hz that the name states, or None for each."""
    if match := _GQRX_NAME.search(path.name):
        return "cf32", float(match[1])
    return _FORMATS_BY_SUFFIX.get(path.suffix.lower()), None


def parse_tuning(path: Path) -> tuple[Tuning, bool]:
    """Return the frequency and the time that a recorder's name states, and whether it says LSB."""
    is_lsb = bool(_LSB_STEM.search(path.stem))
    for pattern, unit_hz in _TUNING_STEMS:
        if match := pattern.search(path.stem):
            fields = match.groupdict()
            freq_hz = round(float(fields.get("freq", "0").replace("_", ".")) * unit_hz, 3)
            return Tuning(freq_hz or None, _parse_time(fields.get("time", ""))), is_lsb
    return Tuning(), is_lsb


def _parse_time(text: str) -> datetime | None:
    digits = re.sub(r"\D", "", text)
    try:
        return datetime.strptime(digits, _TIME_FORMATS[len(digits)]).replace(tzinfo=UTC)
    except (KeyError, ValueError):
        return None
