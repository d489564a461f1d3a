"""Arguments that several commands share."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import hfjax

Preset = Annotated[str, typer.Argument(help="A preset's name, or a config file.")]
Model = Annotated[str, typer.Argument(help="A shipped model, a model file or a run directory.")]
Data = Annotated[
    Path | None,
    typer.Option(help="Stored data: an .npz, shards, labelled recordings, RadioML or Panoradio."),
]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a config key.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON only.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing file.")]
Seconds = Annotated[float, typer.Option(help="How long to time each case.")]

Distributed = Annotated[
    bool, typer.Option("--distributed", help="Join the other tasks of a Slurm job or TPU pod.")
]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Or join process 0 at this address.")
]
Processes = Annotated[int | None, typer.Option(help="With --coordinator: how many there are.")]
ProcessId = Annotated[int | None, typer.Option(help="With --coordinator: this one, from 0.")]


def initialise_distributed(
    distributed: bool, coordinator: str | None, processes: int | None, process_id: int | None
) -> bool:
    """Join the other hosts if an option asks to. Return whether this is the primary process."""
    from hfjax.backend.distributed import is_primary

    if distributed or (coordinator, processes, process_id) != (None, None, None):
        # Gloo writes connection messages to standard output, which is for results alone.
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        hfjax.join_hosts(coordinator, processes, process_id)
    return is_primary()
