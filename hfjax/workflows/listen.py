"""Which protocols a live source is receiving: in one channel, or in its whole width."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from hfjax.core.errors import UserError
from hfjax.core.registry import Registry
from hfjax.core.types import SignalRecord
from hfjax.inference.recogniser import Classifier
from hfjax.live.drivers.pipe import open_pipe
from hfjax.live.drivers.rtl_tcp import open_rtl_tcp
from hfjax.live.drivers.simulated_uhd import SimulatedUhd
from hfjax.live.drivers.sound_card import open_sound_card
from hfjax.live.drivers.usrp import open_usrp
from hfjax.live.events import SignalEvent
from hfjax.live.listener import Listener
from hfjax.live.recorder import SigmfRecorder
from hfjax.live.source import Source
from hfjax.workflows.classify import DEFAULT_MODEL, load_streaming_runtime

if TYPE_CHECKING:
    from hfjax.live.monitor import Monitor

SIMULATED = "simulated"
_SIMULATED_UPCONVERTER_HZ = 125e6


def open_simulated_band(*, freq_hz: float, rate_hz: float = 192e3) -> Source:
    """Open a simulated B210 that receives a busy band in real time."""
    from hfjax.workflows.simulated_band import create_simulated_band

    source = open_usrp(
        freq_hz=freq_hz,
        upconverter_hz=_SIMULATED_UPCONVERTER_HZ,
        rate_hz=rate_hz,
        driver=SimulatedUhd(create_band=create_simulated_band),
    )
    return replace(source, name=SIMULATED, description="a simulated band, with no radio")


SOURCES = Registry[Callable[..., Source]](
    "source",
    {
        "uhd": open_usrp,
        "rtl_tcp": open_rtl_tcp,
        "audio": open_sound_card,
        "-": open_pipe,
        SIMULATED: open_simulated_band,
    },
)


class _SourceOptions(TypedDict, total=False):
    """With `_ScanOptions`, the keyword arguments of `listen`, for its overloads."""

    freq_hz: float | None
    rate_hz: float | None
    offset_hz: float | None
    lsb: bool
    upconverter_hz: float | None
    gain_db: float | None
    agc: bool
    antenna: str | None
    args: str | None
    address: str | None
    direct_sampling: bool
    device: str | int | None
    iq: bool
    audio_channel: int | None
    format: str | None
    seconds: float | None
    record: str | Path | None
    label: str | None
    tags: Mapping[str, object] | None
    overwrite: bool
    driver: object | None


class _ScanOptions(_SourceOptions, total=False):
    scan: bool
    only: str | Collection[str] | None
    log: str | Path | None
    clips: str | Path | None
    clip_quota_mb: float | None
    clip_seconds: float | None
    web: bool | int
    web_host: str | None


@overload
def listen(  # type: ignore[overload-overlap]
    source: str | IO[bytes], model: str | Path | Classifier = ..., **options: Unpack[_SourceOptions]
) -> Listener: ...
@overload
def listen(
    source: str | IO[bytes],
    model: str | Path | Classifier = ...,
    *,
    events: Literal[False] = ...,
    **options: Unpack[_ScanOptions],
) -> "Monitor[SignalRecord]": ...
@overload
def listen(
    source: str | IO[bytes],
    model: str | Path | Classifier = ...,
    *,
    events: Literal[True],
    **options: Unpack[_ScanOptions],
) -> "Monitor[SignalEvent]": ...
@overload
def listen(
    source: str | IO[bytes],
    model: str | Path | Classifier = ...,
    *,
    events: bool,
    **options: Unpack[_ScanOptions],
) -> "Listener | Monitor[Any]": ...
def listen(
    source: str | IO[bytes],
    model: str | Path | Classifier = DEFAULT_MODEL,
    *,
    freq_hz: float | None = None,
    rate_hz: float | None = None,
    offset_hz: float | None = None,
    lsb: bool = False,
    upconverter_hz: float | None = None,
    gain_db: float | None = None,
    agc: bool = False,
    antenna: str | None = None,
    args: str | None = None,
    address: str | None = None,
    direct_sampling: bool = False,
    device: str | int | None = None,
    iq: bool = False,
    audio_channel: int | None = None,
    format: str | None = None,
    seconds: float | None = None,
    record: str | Path | None = None,
    label: str | None = None,
    tags: Mapping[str, object] | None = None,
    overwrite: bool = False,
    driver: object | None = None,
    scan: bool = False,
    events: bool = False,
    only: str | Collection[str] | None = None,
    log: str | Path | None = None,
    clips: str | Path | None = None,
    clip_quota_mb: float | None = None,
    clip_seconds: float | None = None,
    web: bool | int = False,
    web_host: str | None = None,
) -> "Listener | Monitor[Any]":
    """Open a live source. Iterate over the result for each `Segment` as it ends.

    With `scan`, it gives a `SignalRecord` for each signal in the source's whole width instead.
    `events`, `only`, `log`, `clips`, `web` and the simulated source each imply `scan`.

    Args:
        source: "uhd" for a USRP, "rtl_tcp" for an RTL-SDR's server, "audio" for a sound card, "-"
            for standard input, a binary stream, or "simulated" for a busy band with no radio.
        model: A shipped model's name, a model file, a run, or the result of `hfjax.serve`.
        freq_hz: The dial frequency. Only a radio is tuned to it.
        rate_hz: The sample rate: by default 250e3 for a radio, the sound card's, or a WAV header's.
        offset_hz: For IQ, the dial frequency minus the centre frequency.
        lsb: For IQ, take the lower sideband. With `scan`: audio is from the lower sideband.
        upconverter_hz: Radio: the frequency that an upconverter adds.
        gain_db: Radio: the gain; by default 60% of a USRP's range, and an RTL-SDR's automatic.
        agc: USRP: use automatic gain.
        antenna: USRP: the input, such as "RX2".
        args: USRP: UHD's device arguments.
        address: rtl_tcp: the server's HOST or HOST:PORT; by default 127.0.0.1:1234.
        direct_sampling: rtl_tcp: bypass the tuner, and receive HF on the converter's Q input.
        device: Sound card: the input's name or number.
        iq: Sound card or WAV on a pipe: the two channels are I and Q.
        audio_channel: Sound card or WAV on a pipe: the channel with the audio, where 1 is left.
        format: Pipe: cu8, cs8, cs16 or cf32 for raw IQ, and s16 or f32 for raw audio.
        seconds: Stop after this much of the stream.
        record: A .sigmf-meta file; the source's samples are saved beside it.
        label: The recording's true label.
        tags: Names and values to store in the recording.
        overwrite: Replace `record` if it exists.
        driver: A substitute for the `uhd` or `sounddevice` module, such as a simulator.
        scan: Follow every signal in the source's whole width.
        events: Give a `SignalEvent` at each signal's start and end, in place of its record.
        only: Protocols or modes, perhaps separated by commas. Only these are given and clipped.
        log: An SQLite file to append every signal to.
        clips: A directory to save each signal in, as narrow SigMF.
        clip_quota_mb: Above this, by default 1000, the oldest unconfirmed clips are deleted.
        clip_seconds: How much of a long signal is saved; by default 120.
        web: Serve the live page at the result's `url`: True, a port, or 0 for any free port.
        web_host: The address to serve it on; by default 127.0.0.1. Any other needs a token.

    Raises:
        UserError: An argument is invalid or does not apply to `source`, the source cannot be
            opened, or `record`, `log` or `clips` cannot be written.
    """
    for name, value in ("freq_hz", freq_hz), ("seconds", seconds):
        if value is not None and not 0 < value < math.inf:
            raise UserError(f"`{name}` must be above 0 and finite, not {value:g}")
    if record is None and (label is not None or tags):
        raise UserError("`label` and `tags` describe a recording; also pass `record`")
    if clips is None and (clip_quota_mb, clip_seconds) != (None, None):
        raise UserError("`clip_quota_mb` and `clip_seconds` limit clips; also pass `clips`")
    if web is False and web_host is not None:
        raise UserError("`web_host` is the page's address; also pass `web`")
    source_name = source if isinstance(source, str) else "-"
    if source_name == SIMULATED:
        scan, freq_hz, tags = True, freq_hz or 7.1e6, {**(tags or {}), SIMULATED: "true"}
    is_scan = scan or events or web is not False or (only, log, clips) != (None, None, None)
    options = {
        "stream": None if isinstance(source, str) else source,
        "freq_hz": freq_hz if source_name in ("uhd", "rtl_tcp", SIMULATED) else None,
        "rate_hz": rate_hz,
        "offset_hz": offset_hz,
        "lsb": lsb and not is_scan,  # A scan takes no channel out of IQ, and accepts audio too.
        "upconverter_hz": upconverter_hz,
        "gain_db": gain_db,
        "agc": agc,
        "antenna": antenna,
        "args": args,
        "address": address,
        "direct_sampling": direct_sampling,
        "device": device,
        "iq": iq,
        "audio_channel": audio_channel,
        "format": format,
        "driver": driver,
    }
    source_options = _select_options(source_name, options)
    with ExitStack() as on_error:
        recorder = None
        if record is not None:
            recorder = SigmfRecorder(Path(record), label, tags or {}, overwrite)
            on_error.callback(recorder.close)
        runtime = load_streaming_runtime(model)
        open_source = partial(SOURCES[source_name], **source_options)
        listener: Listener | Monitor[Any]
        if is_scan:
            from hfjax.workflows.monitor import open_monitor  # It imports SciPy.

            listener = open_monitor(
                open_source,
                runtime,
                only=only,
                log=log,
                clips=clips,
                clip_quota_mb=clip_quota_mb,
                clip_seconds=clip_seconds,
                web=web,
                web_host=web_host,
                model_name=str(model) if isinstance(model, str | Path) else "",
                freq_hz=freq_hz,
                lsb=lsb,
                seconds=seconds,
                has_events=events,
                recorder=recorder,
            )
        else:
            listener = Listener(
                open_source(), runtime, freq_hz=freq_hz, seconds=seconds, recorder=recorder
            )
        on_error.pop_all()
    return listener


def _select_options(source_name: str, options: Mapping[str, object]) -> dict[str, object]:
    """Return the options that are set. Raise `UserError` for one that the source does not take."""
    selected = {
        name: value for name, value in options.items() if value is not None and value is not False
    }
    parameters = inspect.signature(SOURCES[source_name]).parameters
    for name in selected:
        if name not in parameters:
            raise UserError(f"`{name}` does not apply to `source` {source_name}; omit it")
    return selected
