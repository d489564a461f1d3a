"""The figure and the page that compare several runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hfjax.data.batch import Task
from hfjax.evaluation.records import RunSummary
from hfjax.reporting import plots, tables
from hfjax.reporting.html import Section, render_page

_COLOURS = [colormaps["tab10"](index) for index in range(10)]
_LINE_STYLES = "-", "--", ":", "-."
_CURVES_HEIGHT_IN = 4.5


def plot_comparison(runs: Sequence[RunSummary], task: Task) -> Figure:
    """Plot accuracy against SNR, if any run knows its SNRs, above a bar chart of each cost."""
    bars_height_in = 0.8 + 0.25 * len(runs)
    colours = [_COLOURS[index % len(_COLOURS)] for index in range(len(runs))]
    if not any(run["accuracy_by_snr"] for run in runs):
        figure = Figure((10, bars_height_in), layout="constrained")
        _draw_costs(figure.subplots(1, len(tables.COSTS), sharey=True), runs, colours)
        return figure

    heights_in = [_CURVES_HEIGHT_IN, bars_height_in]
    figure = Figure((10, sum(heights_in)), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights_in).flat
    axes = top.subplots()
    for index, run in enumerate(runs):
        line_style = _LINE_STYLES[index // len(_COLOURS) % len(_LINE_STYLES)]
        label = plots.escape_label(run["run"])
        plots.draw_accuracy(axes, run, label, color=colours[index], ls=line_style, marker="o", ms=3)
    plots.format_accuracy_axes(axes, task)
    _draw_costs(bottom.subplots(1, len(tables.COSTS), sharey=True), runs, colours)
    return figure


def _draw_costs(
    panels: Sequence[Axes], runs: Sequence[Mapping[str, Any]], colours: Sequence[Any]
) -> None:
    for axes, (key, (heading, _)) in zip(panels, tables.COSTS.items(), strict=True):
        bars = axes.barh(range(len(runs)), [run[key] or 0 for run in runs], color=colours)
        axes.bar_label(bars, [tables.format_cost(run, key) for run in runs], padding=3, size=8)
        axes.set(title=heading, xticks=[])
        axes.margins(x=0.35)
    panels[0].set_yticks(range(len(runs)), [plots.escape_label(run["run"]) for run in runs], size=8)
    panels[0].invert_yaxis()


def render_comparison_page(runs: Sequence[RunSummary], task: Task, warnings: Sequence[str]) -> str:
    """Return the HTML page for `runs`. `task` supplies the definition of SNR."""
    text = (
        "Training time covers all of a run's folds, on the machine that trained it. Latency is the "
        "median for one window, measured for this page. A model that has no run is scored on new "
        "windows of its own data."
    )
    table = tables.format_comparison_table(runs)
    sections = [Section("Runs", text, table, plot_comparison(runs, task))]
    if any(run["accuracy_by_snr"] for run in runs):
        definition = f"SNR is {task.snr_definition}."
        sections.append(Section("Accuracy by SNR", definition, tables.format_snr_table(runs)))
    return render_page(f"{len(runs)} runs compared", warnings, sections)
