"""The commands for a live source and for its clips."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import hfjax
from hfjax.cli.options import Overwrite
from hfjax.cli.printing import print_line
from hfjax.cli.recognise import Channel, Format, Iq, Model, Offset
from hfjax.core.errors import UserError
from hfjax.web import DEFAULT_PORT

app = typer.Typer()


class _ListenCommand(TyperCommand):
    """Typer has no option whose value is optional, so a bare --web is given its default here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        completed = [
            f"--web={DEFAULT_PORT}" if argument == "--web" and following[:2] == "--" else argument
            for argument, following in zip(args, [*args[1:], "--"], strict=False)
        ]
        return super().parse_args(ctx, completed)


@app.command(cls=_ListenCommand)
def listen(
    source: Annotated[
        str, typer.Option(help="uhd, rtl_tcp, audio, - for standard input, or simulated.")
    ],
    model: Model = "field",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    scan: Annotated[
        bool,
        typer.Option("--scan", help="Follow every signal in the band. The next five imply it."),
    ] = False,
    events: Annotated[
        bool, typer.Option("--events", help="Print each signal's start too, not only its end.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PROTOCOL,...", help="Print and clip these protocols or modes alone."),
    ] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append every signal to an SQLite log.")
    ] = None,
    clips: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each signal as narrow SigMF.")
    ] = None,
    web: Annotated[
        int | None,
        typer.Option(
            metavar="[PORT]", help=f"Serve a live waterfall.  [default port: {DEFAULT_PORT}]"
        ),
    ] = None,
    web_host: Annotated[
        str | None, typer.Option(help="Any other address needs a token.  [default: 127.0.0.1]")
    ] = None,
    clip_quota_mb: Annotated[
        float | None,
        typer.Option(help="Above this, the oldest unconfirmed clips go.  [default: 1000]"),
    ] = None,
    clip_seconds: Annotated[
        float | None, typer.Option(help="How much of a long signal to save.  [default: 120]")
    ] = None,
    freq: Annotated[float | None, typer.Option(help="The dial frequency in Hz.")] = None,
    rate: Annotated[
        float | None, typer.Option(help="In Hz.  [default: 250e3 for a radio; else the source's]")
    ] = None,
    offset_hz: Offset = None,
    lsb: Annotated[
        bool, typer.Option("--lsb", help="Take IQ's lower sideband; with --scan, audio is from it.")
    ] = False,
    upconverter: Annotated[
        float | None, typer.Option(help="uhd, rtl_tcp: the Hz that it adds.")
    ] = None,
    gain: Annotated[
        float | None,
        typer.Option(help="In dB.  [default: uhd 60% of the range; rtl_tcp automatic]"),
    ] = None,
    agc: Annotated[bool, typer.Option("--agc", help="uhd: automatic gain.")] = False,
    antenna: Annotated[str | None, typer.Option(help="uhd: RX2 or TX/RX on a B210.")] = None,
    args: Annotated[
        str | None, typer.Option(help="uhd: the device.  [default: type=b200,num_recv_frames=512]")
    ] = None,
    address: Annotated[
        str | None, typer.Option(help="rtl_tcp: the server.  [default: 127.0.0.1:1234]")
    ] = None,
    direct_sampling: Annotated[
        bool, typer.Option("--direct-sampling", help="rtl_tcp: receive HF on the Q input.")
    ] = False,
    device: Annotated[str | None, typer.Option(help="audio: the input's name or number.")] = None,
    iq: Iq = False,
    audio_channel: Channel = None,
    format: Format = None,
    seconds: Annotated[float | None, typer.Option(help="Stop after this long.")] = None,
    record: Annotated[Path | None, typer.Option(help="Save the samples: a .sigmf-meta.")] = None,
    label: Annotated[str | None, typer.Option(help="The recording's true label.")] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Such as distance=5m.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Say what is on a radio, a sound card or a pipe now. Ctrl-C stops."""
    from hfjax.cli.live import run_live_view
    from hfjax.live.listener import Listener

    listener = hfjax.listen(
        source,
        model,
        freq_hz=freq,
        rate_hz=rate,
        offset_hz=offset_hz,
        lsb=lsb,
        upconverter_hz=upconverter,
        gain_db=gain,
        agc=agc,
        antenna=antenna,
        args=args,
        address=address,
        direct_sampling=direct_sampling,
        device=device,
        iq=iq,
        audio_channel=audio_channel,
        format=format,
        seconds=seconds,
        record=record,
        label=label,
        tags=_parse_tags(tag or []),
        overwrite=overwrite,
        scan=scan,
        events=events,
        only=None if only is None else ",".join(only),
        log=log,
        clips=clips,
        clip_quota_mb=clip_quota_mb,
        clip_seconds=clip_seconds,
        web=False if web is None else web,
        web_host=web_host,
    )
    if isinstance(listener, Listener):
        run_live_view(listener, as_json)
    else:
        from hfjax.cli.monitor_view import run_monitor_view

        run_monitor_view(listener, as_json)


@app.command()
def confirm(
    clips: Annotated[list[Path], typer.Argument(help="The .sigmf-meta of each clip.")],
    label: Annotated[
        str | None, typer.Option(help="The true label.  [default: the predicted protocol]")
    ] = None,
) -> None:
    """Confirm clips' labels for training. They move into confirmed/."""
    # A wildcard matches both files of a pair.
    for clip in {path.with_suffix(""): path for path in clips}.values():
        print_line(f"Confirmed {hfjax.confirm(clip, label)}")


def _parse_tags(arguments: list[str]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for argument in arguments:
        name, separator, value = argument.partition("=")
        if not name or not separator:
            raise UserError(f"--tag {argument!r} must be KEY=VALUE, such as distance=5m")
        if tags.setdefault(name, value) != value:
            raise UserError(f"--tag {name!r} has two values; pass one")
    return tags
