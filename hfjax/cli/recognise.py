"""The commands that classify the signals in recordings."""

from pathlib import Path
from typing import Annotated

import typer

import hfjax
from hfjax.cli.errors import defer_errors
from hfjax.cli.options import Overwrite
from hfjax.cli.segments import print_json_lines, print_segments, print_signals

app = typer.Typer()

Model = Annotated[
    str, typer.Option(help="A shipped model's name, a model file or a run directory.")
]
JsonLines = Annotated[bool, typer.Option("--json", help="Print JSON Lines, one for each segment.")]
Format = Annotated[str | None, typer.Option(help="Of raw samples: cu8, cs8, cs16, cf32, s16, f32.")]
Offset = Annotated[float | None, typer.Option(help="For IQ: dial minus centre frequency.")]
Lsb = Annotated[bool, typer.Option("--lsb", help="For IQ: take the lower sideband.")]
Iq = Annotated[bool, typer.Option("--iq", help="The two channels are I and Q.")]
Channel = Annotated[
    int | None, typer.Option(help="The audio channel or SigMF receiver; 1 is left.")
]
Paths = Annotated[
    list[Path], typer.Argument(help="Sound files, SigMF, raw samples, or directories of them.")
]
FileRate = Annotated[float | None, typer.Option(help="In Hz.  [default: the file's]")]
FileFreq = Annotated[
    float | None,
    typer.Option(help="In Hz: the centre of IQ, or the dial of audio.  [default: the file's]"),
]
FreqOffset = Annotated[
    float | None, typer.Option(help="For IQ: --freq minus the centre frequency.")
]
AudioLsb = Annotated[bool, typer.Option("--lsb", help="With a known frequency: audio is LSB.")]
Mirrored = Annotated[
    bool, typer.Option("--mirrored", help="I and Q are swapped: frequencies run downwards.")
]
Sigmf = Annotated[
    Path | None, typer.Option(help="Write annotations: a .sigmf-meta, or a directory.")
]
Csv = Annotated[Path | None, typer.Option(help="Write all the results to a .csv file.")]


@app.command()
def classify(
    paths: Paths,
    model: Model = "field",
    as_json: JsonLines = False,
    format: Format = None,
    rate: FileRate = None,
    offset_hz: Offset = None,
    lsb: Lsb = False,
    iq: Iq = False,
    audio_channel: Channel = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw a labelled spectrogram: a .png, or a directory.")
    ] = None,
    sigmf: Sigmf = None,
    csv: Csv = None,
    overwrite: Overwrite = False,
) -> None:
    """Say what is in one channel of each recording, and when."""
    with defer_errors() as on_error:
        hfjax.classify(
            paths,
            model,
            format=format,
            rate_hz=rate,
            offset_hz=offset_hz,
            lsb=lsb,
            iq=iq,
            audio_channel=audio_channel,
            plot=plot,
            sigmf=sigmf,
            csv=csv,
            overwrite=overwrite,
            on_result=print_json_lines if as_json else print_segments,
            on_error=on_error,
        )


@app.command()
def scan(
    paths: Paths,
    model: Model = "field",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON Lines, one for each signal.")
    ] = False,
    freq: FileFreq = None,
    format: Format = None,
    rate: FileRate = None,
    offset_hz: FreqOffset = None,
    lsb: AudioLsb = False,
    mirrored: Mirrored = False,
    iq: Iq = False,
    audio_channel: Channel = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw a labelled waterfall: a .png, or a directory.")
    ] = None,
    sigmf: Sigmf = None,
    as_labels: Annotated[
        bool, typer.Option("--as-labels", help="With --sigmf: write true labels, for train --data.")
    ] = False,
    csv: Csv = None,
    overwrite: Overwrite = False,
) -> None:
    """Find, name and measure every signal in each recording."""
    with defer_errors() as on_error:
        hfjax.scan(
            paths,
            model,
            format=format,
            rate_hz=rate,
            freq_hz=freq,
            offset_hz=offset_hz,
            lsb=lsb,
            mirrored=mirrored,
            iq=iq,
            audio_channel=audio_channel,
            plot=plot,
            sigmf=sigmf,
            as_labels=as_labels,
            csv=csv,
            overwrite=overwrite,
            on_result=print_json_lines if as_json else print_signals,
            on_error=on_error,
        )
