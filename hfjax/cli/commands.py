"""The commands. Each loads the library only when it runs."""

import importlib
import runpy
from pathlib import Path
from typing import Annotated

import typer

import hfjax
from hfjax.cli import bench, experiments, export, listen, options, printing, recognise, teach, view
from hfjax.cli.options import Json, Overwrite, Preset, Set
from hfjax.cli.strict_group import StrictGroup
from hfjax.core.errors import UserError

app = typer.Typer(
    cls=StrictGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def _load_plugins(
    plugin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Register your own components first: a .toml protocol, .py file or module.",
        ),
    ] = None,
) -> None:
    """Recognise shortwave radio protocols: synthesise, train, classify and listen."""
    for name in plugin or ():
        if name.lower().endswith(".toml"):
            hfjax.register_protocol(name)
            continue
        if name.endswith(".py"):
            runpy.run_path(name)
            continue
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise UserError(
                f"--plugin {name}: {error}; install it or name a .py or .toml file"
            ) from None


@app.command("list")
def list_names(as_json: Json = False) -> None:
    """List the protocols, presets, models and other names."""
    if as_json:
        return printing.print_json(hfjax.names())
    from hfjax.reporting.protocols import tabulate_protocols

    printing.print_table(tabulate_protocols(hfjax.list_protocols()))
    for kind, names in hfjax.names().items():
        if kind != "protocols":
            print(f"\n{kind}: {', '.join(names)}")


@app.command()
def generate(
    preset: Preset,
    out: Annotated[
        Path, typer.Option(help="A directory, an .npz file of windows, or a .sigmf-meta scene.")
    ],
    count: Annotated[
        int | None, typer.Option(help="The number of windows or scenes.  [default: 1 scene]")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="[default: the config's]")] = None,
    overrides: Set = None,
    overwrite: Overwrite = False,
    distributed: options.Distributed = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Write a data set. Run it again to resume."""
    is_primary = options.initialise_distributed(distributed, coordinator, processes, process_id)
    from hfjax.config.loader import has_scenes

    is_scene = has_scenes(preset)
    if count is None and not is_scene:
        raise UserError("pass `count`, the number of windows")
    count = 1 if count is None else count
    with printing.handle_interrupt():
        hfjax.generate(
            preset, count, out, seed=seed, overrides=overrides or (), overwrite=overwrite
        )
    if is_primary:
        unit = f"scene{'s' * (count > 1)}" if is_scene else "windows"
        printing.print_line(f"Wrote {count:,} {unit} to {out}")


@app.command()
def synth(
    mode: Annotated[str, typer.Argument(help="A mode from hfjax list.")],
    out: Annotated[Path, typer.Argument(help=".wav for audio; .sigmf-meta or .sigmf for IQ.")],
    seconds: Annotated[float | None, typer.Option(help="[default: one transmission]")] = None,
    snr_db: Annotated[float | None, typer.Option(help="In 3 kHz.  [default: no noise]")] = None,
    channel: Annotated[str | None, typer.Option(help="A channel, preset or config file.")] = None,
    rate: Annotated[float, typer.Option(help="The sample rate in Hz.")] = 8000,
    offset_hz: Annotated[float, typer.Option(help="For IQ: dial minus centre frequency.")] = 0,
    seed: int = 0,
    overrides: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a playable transmission."""
    description = hfjax.synth(
        mode,
        out,
        seconds=seconds,
        snr_db=snr_db,
        channel=channel,
        rate_hz=rate,
        offset_hz=offset_hz,
        seed=seed,
        overrides=overrides or (),
        overwrite=overwrite,
    )
    printing.print_line(f"Wrote {out}: {description}")


@app.command()
def gallery(
    out: Annotated[str, typer.Argument(help="The directory for the images and their page.")],
    mode: Annotated[
        list[str] | None, typer.Option(help="A mode or protocol to draw.  [default: all]")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw each mode's waveform, spectrum and spectrogram."""
    printing.print_line(f"Wrote {hfjax.gallery(out, modes=mode or (), overwrite=overwrite)}")


for group in recognise, listen, view, teach, experiments, export:
    app.add_typer(group.app)
app.add_typer(bench.app, name="bench")
