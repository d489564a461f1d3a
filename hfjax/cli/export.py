"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

import hfjax
from hfjax.cli.options import Model, Overwrite

app = typer.Typer()


@app.command()
def export(
    run: Model,
    out: Annotated[
        Path, typer.Option(help="A model file (.hfjax), ONNX (.onnx) or jax.export (.jax).")
    ],
    overwrite: Overwrite = False,
) -> None:
    """Write a run's best fold as one model file."""
    model = hfjax.export(run, out, overwrite=overwrite)
    fold = f", fold {model.scores['fold']}" if "fold" in model.scores else ""
    print(f"Wrote {out}: {model.network.config.name}{fold}, {out.stat().st_size:,} bytes")
