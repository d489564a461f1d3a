"""The paper's experiment: three networks on two tasks, with the likelihood bound."""

import sys
from pathlib import Path

import numpy as np

from hfjax.backend.configure import configure_jax
from hfjax.config.experiment import Experiment, load_config
from hfjax.config.overrides import Overrides
from hfjax.config.unused_keys import check_training_overrides
from hfjax.core.errors import UserError
from hfjax.core.files import write_json, write_text
from hfjax.core.headers import lock_output_directory
from hfjax.evaluation import likelihood_bound
from hfjax.evaluation.records import Metrics
from hfjax.reporting import paper
from hfjax.reporting.activations import plot_activations
from hfjax.reporting.html import Section
from hfjax.workflows.dataset import Dataset
from hfjax.workflows.models import load
from hfjax.workflows.run_directory import METRICS, REPORT
from hfjax.workflows.run_spec import RunSpec
from hfjax.workflows.train import train

FORMAT, VERSION = "hfjax-reproduction", 1
_HEADER = "reproduction.json"
_MAIN_TASK, _MAIN_NETWORK = "paper-modulation", "msc-gru"


def reproduce(
    out: str | Path = "runs/reproduce", *, overrides: Overrides = (), progress: bool = True
) -> dict[str, dict[str, Metrics]]:
    """Train or resume the paper's six runs, and write their report.

    Args:
        out: The directory for all six.
        overrides: Changes to every run's config.
        progress: Whether to show progress on standard error.

    Returns:
        Metrics by task, then by network or "likelihood".

    Raises:
        UserError: An override is invalid, or `out` is locked or holds something else.
    """
    configure_jax()
    directory = Path(out)
    configs = {
        task: {name: _load_run_config(task, name, overrides) for name in paper.NETWORKS}
        for task in paper.TASKS
    }
    main_configs = {task: by_network[_MAIN_NETWORK] for task, by_network in configs.items()}
    recipes = {task: main_configs[task].model_dump(exclude={"parallel"}) for task in configs}
    header = {"format": FORMAT, "version": VERSION}
    results: dict[str, dict[str, Metrics]] = {task: {} for task in configs}
    with lock_output_directory(
        directory, _HEADER, header | recipes, dict.fromkeys(recipes, Experiment)
    ):
        for task, by_network in configs.items():
            for name, config in by_network.items():
                if progress:
                    print(f"{task}: {name}", file=sys.stderr)
                results[task][name] = train(config, directory / task / name, progress=progress)
            if likelihood_bound.is_supported(config.data):
                results[task][paper.BOUND] = likelihood_bound.compute_likelihood_bound(
                    config.data, config.seed, config.training.windows
                )
        write_json(directory / METRICS, header | results)
        main_config = main_configs[_MAIN_TASK]
        page = paper.render_reproduction_page(
            results,
            {task: config.data.task for task, config in main_configs.items()},
            main_config.training,
            _plot_example(directory / _MAIN_TASK / _MAIN_NETWORK, main_config),
        )
        write_text(directory / REPORT, page)
    return results


def _load_run_config(task: str, network: str, overrides: Overrides) -> Experiment:
    config = load_config({"extends": task, "network": network}, overrides)
    if config.network.name != network:
        raise UserError("reproduce runs the paper's networks; remove network.name from `overrides`")
    check_training_overrides(config, overrides)
    RunSpec(config).check_inputs()
    return config


def _plot_example(run_directory: Path, config: Experiment) -> list[Section]:
    """The run's activations for one window at the highest SNR."""
    snr_db = max(config.data.snr_db)
    data = Dataset(config.data.model_copy(update={"snr_db": (snr_db,)}), config.seed)
    window = np.asarray(data.windows(0, 1).samples)[0]
    mode = config.data.modes[0]
    caption = f"A {mode} window at {snr_db:g} dB, in the 12-mode MSC-GRU's best fold."
    return plot_activations(load(run_directory), window, caption)
