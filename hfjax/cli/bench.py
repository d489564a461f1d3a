"""The `bench` commands."""

from typing import Annotated

import typer

import hfjax
from hfjax.cli import printing
from hfjax.cli.options import Json, Preset, Seconds, Set

app = typer.Typer(no_args_is_help=True, help="Measure speed on this machine.")


@app.command("train")
def bench_train(
    preset: Preset = "paper-modulation",
    seconds: Seconds = 10,
    overrides: Set = None,
    as_json: Json = False,
) -> None:
    """Windows trained a second over all folds, synthesis included."""
    result = hfjax.bench_train(preset, overrides=overrides or (), seconds=seconds)
    if as_json:
        return printing.print_json(result)
    printing.print_table(item for item in result.items() if not item[0].endswith("_s"))
    print(printing.format_rate(result).strip())


@app.command("synth")
def bench_synth(
    only: Annotated[str, typer.Option(help="Keep the rows whose name contains this text.")] = "",
    seconds: Seconds = 0.4,
    overrides: Set = None,
    as_json: Json = False,
) -> None:
    """Windows synthesised a second, for each modulation family, channel and impairment."""
    from hfjax.workflows.bench import describe_hardware

    rows = hfjax.bench_synth(only=only, overrides=overrides or (), seconds=seconds)
    if as_json:
        return printing.print_json(describe_hardware() | {"rows": list(rows)})
    for row in rows:
        print(f"{row['name']:32}{printing.format_rate(row)}", flush=True)


@app.command("latency")
def bench_latency(
    model: Annotated[
        list[str] | None,
        typer.Option(help="A model to time; repeat it.  [default: paper-modulation and field]"),
    ] = None,
    rate: Annotated[float, typer.Option(help="The simulated radio's samples a second.")] = 250e3,
    seconds: Annotated[float, typer.Option(help="How long to listen with each model.")] = 10,
    as_json: Json = False,
) -> None:
    """The time to a decision: for the network, from a radio's last block, and to a start event."""
    names = model or ["paper-modulation", "field"]
    rows = [hfjax.bench_latency(name, rate_hz=rate, seconds=seconds) for name in names]
    if as_json:
        return printing.print_json({"rows": rows})
    for row in rows:
        print(f"{row['model']}, on {row['engine']}")
        latencies = {"Network alone": row["network"], "Last block to decision": row["loop"]}
        if (event := row["event"]) and event["count"]:
            latencies["Signal's start to its event"] = event
        printing.print_table(
            [("", "p50 (ms)", "p99 (ms)", "max (ms)", "count")]
            + [
                (
                    name,
                    *(f"{times[f'{statistic}_ms']:.3f}" for statistic in ("p50", "p99", "max")),
                    times["count"],
                )
                for name, times in latencies.items()
            ]
        )
        if event:
            print(
                f"Of {event['count'] + event['missed']} FSK signals at {event['snr_db']:g} dB, "
                f"{event['missed']} had no event; {event['thinned']} classifications were skipped "
                f"and {event['dropped']} samples dropped."
            )
        print(
            f"Window {row['window_ms']:g} ms, block {row['block_ms']:g} ms, filter delay "
            f"{row['filter_delay_ms']:.1f} ms, at {row['rate_hz']:,.0f} samples/s with "
            f"{row['dropped']} dropped.\nIn batches: {row['windows_per_s']:,.0f} windows/s.\n"
        )
