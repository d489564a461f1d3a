"""The command that shows a recording or a log in the browser."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import hfjax
from hfjax.cli.printing import print_line
from hfjax.cli.recognise import (
    AudioLsb,
    Channel,
    FileFreq,
    FileRate,
    Format,
    FreqOffset,
    Iq,
    Mirrored,
    Model,
)
from hfjax.web import DEFAULT_HOST, DEFAULT_PORT

app = typer.Typer()


@app.command()
def view(
    file: Annotated[Path, typer.Argument(help="A recording, or a log from listen --log.")],
    model: Model = "field",
    port: Annotated[int, typer.Option(help="0 takes any free port.")] = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(help="The address to bind. Any but loopback gets a token.")
    ] = DEFAULT_HOST,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
    freq: FileFreq = None,
    format: Format = None,
    rate: FileRate = None,
    offset_hz: FreqOffset = None,
    lsb: AudioLsb = False,
    mirrored: Mirrored = False,
    iq: Iq = False,
    audio_channel: Channel = None,
) -> None:
    """Explore a recording or a log in the browser. Ctrl-C stops."""
    server = hfjax.view(
        file,
        model,
        port=port,
        host=host,
        format=format,
        rate_hz=rate,
        freq_hz=freq,
        offset_hz=offset_hz,
        lsb=lsb,
        mirrored=mirrored,
        iq=iq,
        audio_channel=audio_channel,
    )
    with suppress(KeyboardInterrupt), server:
        print_line(f"{file} is at {server.url} until Ctrl-C")
        sys.stdout.flush()
        is_at_desktop = sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ
        # Other users could read a token in the browser's command line.
        if is_at_desktop and not no_open and "token=" not in server.url:
            typer.launch(server.url)
        server.wait_until_closed()
