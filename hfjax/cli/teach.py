"""The `teach` command."""

from pathlib import Path
from typing import Annotated

import typer

import hfjax
from hfjax.cli import printing, recognise
from hfjax.cli.options import Json, Overwrite

app = typer.Typer()


@app.command()
def teach(
    name: Annotated[str, typer.Argument(help="The new protocol's name.")],
    files: Annotated[
        list[Path], typer.Argument(help="Recordings of about 10 s, or .toml protocol definitions.")
    ],
    out: Annotated[Path, typer.Option(help="The model file to write: a .hfjax.")],
    model: Annotated[str, typer.Option(help="The model to add to.")] = "field",
    as_json: Json = False,
    format: recognise.Format = None,
    rate: Annotated[float | None, typer.Option(help="In Hz.  [default: the file's]")] = None,
    offset_hz: recognise.Offset = None,
    lsb: recognise.Lsb = False,
    iq: recognise.Iq = False,
    audio_channel: recognise.Channel = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a model that also knows the signal in a clip."""
    from hfjax.reporting.retention import render_teaching_report

    report = hfjax.teach(
        name,
        files,
        out,
        model,
        format=format,
        rate_hz=rate,
        offset_hz=offset_hz,
        lsb=lsb,
        iq=iq,
        audio_channel=audio_channel,
        overwrite=overwrite,
    )
    printing.print_warnings(report["warnings"])
    if as_json:
        return printing.print_json(report)
    print(render_teaching_report(report), end="\n\n")
    printing.print_line(f"Wrote {out}. Pass it as --model to classify, scan or listen.")
