"""The commands that train and score."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

import hfjax
from hfjax.cli import options, printing
from hfjax.cli.options import Data, Json, Model, Overwrite, Set
from hfjax.core.errors import UserError

app = typer.Typer()


@app.command()
def train(
    preset: Annotated[
        str | None, typer.Argument(help="A preset's name, or a config file.  [default: quick]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run directory.  [default: runs/PRESET]")
    ] = None,
    data: Data = None,
    start_from: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune this model; needs no preset."),
    ] = None,
    overrides: Set = None,
    as_json: Json = False,
    distributed: options.Distributed = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Train all folds and write a report. Run it again to resume."""
    from hfjax.reporting.retention import render_retention
    from hfjax.workflows.run_directory import REPORT
    from hfjax.workflows.train import get_run_directory

    is_primary = options.initialise_distributed(distributed, coordinator, processes, process_id)
    out = out or get_run_directory(preset, start_from)
    with printing.handle_interrupt():
        metrics = hfjax.train(
            preset, out, data=data, start_from=start_from, overrides=overrides or ()
        )
    if is_primary:
        printing.print_metrics(metrics, as_json)
    if is_primary and not as_json:
        if "retention" in metrics:
            print(f"\n{render_retention(metrics['retention'])}\n")
        printing.print_line(f"Report: {out / REPORT}")


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(help="The directory for all six runs.")] = Path(
        "runs/reproduce"
    ),
    overrides: Set = None,
    as_json: Json = False,
) -> None:
    """Run the paper's three networks on both of its tasks."""
    from hfjax.reporting.paper import format_paper_table
    from hfjax.workflows.run_directory import REPORT

    with printing.handle_interrupt():
        results = hfjax.reproduce(out, overrides=overrides or ())
    if as_json:
        return printing.print_json(results)
    printing.print_table(format_paper_table(results))
    print()
    printing.print_line(f"Report: {out / REPORT}")


@app.command()
def evaluate(
    model: Model,
    preset: Annotated[
        str | None, typer.Option(help="Use this preset's data, not the model's.")
    ] = None,
    data: Data = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="TAG", help="Group accuracy by a tag, or by several: site,distance."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For synthetic windows.  [default: 0]")] = None,
    windows: Annotated[int | None, typer.Option(help="[default: 4800 for each SNR]")] = None,
    detection: Annotated[
        bool,
        typer.Option("--detection", help="Score scan's boxes. Implied by --preset wideband."),
    ] = False,
    scenes: Annotated[int | None, typer.Option(help="For detection.  [default: 20]")] = None,
    overrides: Set = None,
    as_json: Json = False,
) -> None:
    """Score a model on new or stored data. MODEL may be "likelihood", the bound."""
    from hfjax.config.loader import has_scenes
    from hfjax.reporting.tables import render_detection_metrics

    if detection or (preset and has_scenes(preset)):
        if by or windows is not None:
            raise UserError("`by` and `windows` have no effect on detection; `scenes` is its count")
        scores = hfjax.evaluate_detection(
            model, preset, data=data, seed=seed, scenes=scenes, overrides=overrides or ()
        )
        return printing.print_json(scores) if as_json else print(render_detection_metrics(scores))
    if scenes is not None:
        raise UserError("`scenes` applies to detection; pass `detection` too")
    metrics = hfjax.evaluate(
        model, preset, data=data, by=by or (), seed=seed, windows=windows, overrides=overrides or ()
    )
    printing.print_metrics(metrics, as_json)


@app.command()
def compare(
    runs: Annotated[
        list[str], typer.Argument(help="Run directories, shipped models or model files.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="An .html page, or a .png, .svg or .pdf.  [default: runs/compare-N.html]"
        ),
    ] = None,
    windows: Annotated[
        int | None, typer.Option(help="To score a model on.  [default: 10080]")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare runs and models by accuracy, size and speed."""
    from hfjax.reporting.tables import format_comparison_table

    if out is None and not as_json:
        pages = (Path(f"runs/compare-{index}.html") for index in itertools.count(1))
        out = next(page for page in pages if not page.exists())
    result = hfjax.compare(runs, out, windows=windows, overwrite=overwrite)
    printing.print_warnings(result["warnings"])
    if as_json:
        return printing.print_json(result)
    printing.print_table(format_comparison_table(result["runs"]))
    print()
    printing.print_line(f"Wrote {out}")
