"""The web page, on a recording or a signal log."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from hfjax.core.errors import UserError
from hfjax.inference.recogniser import Classifier
from hfjax.live.log_reader import is_signal_log
from hfjax.recordings.reader import open_recording
from hfjax.web import DEFAULT_HOST, DEFAULT_PORT
from hfjax.workflows.classify import DEFAULT_MODEL, load_streaming_runtime

if TYPE_CHECKING:
    from hfjax.web.server import WebServer

# Above this rate, shorter rows would fill the waterfall's finest level within minutes.
_MAX_FINE_RATE_HZ = 500e3


def view(
    path: str | Path,
    model: str | Path | Classifier = DEFAULT_MODEL,
    *,
    port: int = DEFAULT_PORT,
    host: str = DEFAULT_HOST,
    format: str | None = None,
    rate_hz: float | None = None,
    freq_hz: float | None = None,
    offset_hz: float | None = None,
    lsb: bool = False,
    mirrored: bool = False,
    iq: bool = False,
    audio_channel: int | None = None,
) -> "WebServer":
    """Start serving the page, and return at once. A recording is scanned in the background.

    Args:
        path: A recording that `scan` reads, or a log from `listen`, which may still be written.
        model: For a recording, as in `scan`.
        port: 0 takes any free port.
        host: The address to bind. Any but a loopback address puts a token in the `url`.
        format: Of raw samples: cu8, cs8, cs16 or cf32 for IQ, and s16 or f32 for audio.
        rate_hz: The sample rate. It overrides the file's.
        freq_hz: The centre frequency of IQ, or the dial frequency of audio.
        offset_hz: For IQ, `freq_hz` minus the centre frequency.
        lsb: The audio is from the lower sideband.
        mirrored: I and Q are swapped, or a converter inverts the band.
        iq: The two channels are I and Q.
        audio_channel: The channel that has the audio, where 1 is left; or the SigMF receiver.

    Returns:
        The server. Open its `url`, and call `close` or use it in a `with` statement.

    Raises:
        UserError: The file or the model cannot be used, or the address cannot be bound.
    """
    from hfjax.web.log_session import LogSession
    from hfjax.web.recording_session import RecordingSession
    from hfjax.web.server import WebServer
    from hfjax.wideband.scanner import Scanner

    options: dict[str, Any] = {
        "format": format,
        "rate_hz": rate_hz,
        "freq_hz": freq_hz,
        "offset_hz": offset_hz,
        "lsb": lsb,
        "mirrored": mirrored,
        "iq": iq,
        "audio_channel": audio_channel,
    }
    if is_signal_log(Path(path)):
        for name, value in options.items():
            if value is not None and value is not False:
                raise UserError(f"{path} is a log, and `{name}` applies to recordings; omit it")
        return WebServer(LogSession(Path(path)), port=port, host=host)
    recording = open_recording(path, **options)
    row_s = 0.08 if recording.sampling.rate_hz <= _MAX_FINE_RATE_HZ else 0.16
    runtime = load_streaming_runtime(model)
    scanner = Scanner(runtime, recording.sampling, recording.name, row_s=row_s)
    events = scanner.process_blocks(recording.read_blocks(), is_live=False)
    return WebServer(RecordingSession(recording, events), port=port, host=host)
