"""The paper's published figures, beside the reproduced ones.

Cao, Zhu, Wang, Wang, Shi and Chu, PLoS ONE 20(6) e0326536. Its curves are not available as
numbers, so only the values that its text states are used.
"""

from collections.abc import Mapping, Sequence
from typing import cast

from hfjax.data.batch import Task
from hfjax.evaluation.records import Metrics, RunMetrics
from hfjax.reporting import plots
from hfjax.reporting.html import Section, render_page
from hfjax.reporting.run_report import ALIGNED_NOTE
from hfjax.reporting.tables import Rows, format_accuracy, format_threshold
from hfjax.training.config import TrainingConfig

NETWORKS = "cnn", "multiscale-cnn", "msc-gru"
BOUND = "likelihood"
TASKS = {"paper-protocol": "3 protocols", "paper-modulation": "12 modes"}
_FIRST_FIGURE = {"paper-protocol": 17, "paper-modulation": 21}
SNR_DB_AT_90 = {
    "paper-protocol": {"cnn": -6, "multiscale-cnn": -12, "msc-gru": -14},
    "paper-modulation": {"cnn": 6, "multiscale-cnn": 2, "msc-gru": 0},
}
# (SNR in dB, accuracy), as stated in the paper's text
STATED_POINTS = {
    ("paper-protocol", "cnn"): (-20, 0.80),
    ("paper-protocol", "multiscale-cnn"): (-10, 0.95),
    ("paper-protocol", "msc-gru"): (-10, 0.97),
    ("paper-modulation", "msc-gru"): (-8, 0.80),
}

Results = Mapping[str, Mapping[str, Metrics]]
"""Metrics by task, then by network or `BOUND`. A network's are `RunMetrics`."""


def format_paper_table(results: Results) -> Rows:
    """Return a table of the reproduced and the published figures."""
    rows: Rows = [
        ("Task", "Network", "Accuracy", "90% at", "Paper: 90% at", "Stated point", "Ours there")
    ]
    for task, by_network in results.items():
        for network, metrics in by_network.items():
            published_db = SNR_DB_AT_90[task].get(network)
            snr_db, stated_accuracy = STATED_POINTS.get((task, network), (None, 0))
            accuracy = metrics["accuracy_by_snr"].get(str(snr_db))
            rows.append(
                (
                    TASKS[task],
                    network,
                    format_accuracy(metrics, with_deviation="accuracy_std" in metrics),
                    format_threshold(metrics),
                    "" if published_db is None else f"{published_db} dB",
                    "" if snr_db is None else f"{stated_accuracy:.0%} at {snr_db} dB",
                    "" if accuracy is None else f"{accuracy:.1%}",
                )
            )
    return rows


def _describe_ranking(by_network: Mapping[str, Metrics]) -> str:
    ranking = sorted(NETWORKS, key=lambda network: -by_network[network]["accuracy"])
    verdict = "the same as" if ranking == list(reversed(NETWORKS)) else "not"
    return (
        f"By accuracy over all SNRs the order is {', '.join(ranking)}, which is {verdict} the "
        "paper's. Read it against the deviations in the table."
    )


def _build_task_section(preset: str, task: Task, by_network: Mapping[str, Metrics]) -> Section:
    """The paper's four figures for `preset`, one of `TASKS`, with its values as stars."""
    figure, (*panels, combined) = plots.create_figure(2, 2, 11, 8)
    first_figure = _FIRST_FIGURE[preset]
    for index, (network, axes) in enumerate(zip(NETWORKS, panels, strict=True)):
        plots.draw_folds(axes, cast(RunMetrics, by_network[network]))
        colour = plots.draw_accuracy(combined, by_network[network], network).get_color()
        points = [(SNR_DB_AT_90[preset][network], 0.9), STATED_POINTS.get((preset, network))]
        snr_db, percent = zip(*((x, 100 * y) for x, y in filter(None, points)), strict=True)
        axes.plot(snr_db, percent, "k*", ms=11, label="paper")
        combined.plot(snr_db, percent, "*", ms=11, color=colour, label=f"paper: {network}")
        axes.set_title(f"Figure {first_figure + index}: {network}")
    combined.set_title(f"Figure {first_figure + len(NETWORKS)}: all three")
    for axes in *panels, combined:
        plots.format_accuracy_axes(axes, task, by_network.get(BOUND))
    return Section(TASKS[preset], _describe_ranking(by_network), figure=figure)


def render_reproduction_page(
    results: Results,
    tasks: Mapping[str, Task],
    training: TrainingConfig,
    activations: Sequence[Section],
) -> str:
    """Return the report of `reproduce`. `tasks` is keyed as `TASKS` is."""
    text = (
        f"{training.windows:,} windows and {training.folds} folds. SNR is "
        f"{tasks['paper-modulation'].snr_definition}. Stars mark the values that the paper's text "
        "states. The dashed line is the likelihood classifier, which knows the generator. "
        f"{ALIGNED_NOTE}"
    )
    sections = [Section("Beside the paper", text, format_paper_table(results))]
    sections += [_build_task_section(name, tasks[name], results[name]) for name in results]
    warnings = [
        f"{network} on {TASKS[name]}: {warning}"
        for name, by_network in results.items()
        for network in NETWORKS
        for warning in cast(RunMetrics, by_network[network])["warnings"]
    ]
    return render_page("Reproduction of the MSC-GRU paper", warnings, [*sections, *activations])
