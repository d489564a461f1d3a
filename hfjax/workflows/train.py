"""Training an experiment and writing its report."""

from pathlib import Path

from hfjax.backend.configure import configure_jax
from hfjax.backend.distributed import is_primary
from hfjax.config.loader import Preset
from hfjax.config.overrides import Overrides
from hfjax.core.files import write_text
from hfjax.core.progress import show_progress
from hfjax.evaluation.misclassified import read_examples
from hfjax.evaluation.records import RunMetrics
from hfjax.models.model_file import Model
from hfjax.reporting.run_report import render_run_report
from hfjax.workflows.grid import run_grid
from hfjax.workflows.models import load
from hfjax.workflows.run import lock_run_directory, run_folds
from hfjax.workflows.run_directory import EXAMPLES, REPORT, get_default_directory
from hfjax.workflows.run_inputs import DEFAULT_PRESET, make_run_spec
from hfjax.workflows.run_migration import match_existing_run


def train(
    preset: Preset | None = None,
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    start_from: str | Path | Model | None = None,
    overrides: Overrides = (),
    progress: bool = True,
) -> RunMetrics:
    """Train every fold, or resume, and return the content of the run's `metrics.json`.

    Args:
        preset: A preset's name, a config file, a loaded config or a mapping. By default "quick",
            or with `start_from` the defaults for fine-tuning.
        out: The run directory. By default `runs/PRESET`, or `runs/MODEL-tuned`.
        data: Stored data or labelled recordings, to use in place of synthetic windows.
        start_from: A model to fine-tune. With no `preset`, all its classes are kept.
        overrides: Changes to the config, by dotted key.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: The config or data is invalid, an override has no effect, `start_from` was
            trained on the data, or `out` is locked or holds a different run.
    """
    configure_jax()
    parent = load(start_from) if isinstance(start_from, str | Path) else start_from
    directory = Path(out or get_run_directory(preset, start_from))
    spec = make_run_spec(preset, overrides, Path(data) if data else None, parent)
    spec = match_existing_run(spec, directory)
    spec.check_inputs()
    with lock_run_directory(directory, spec):
        with show_progress("train", progress and is_primary()) as report:
            metrics = (run_grid if spec.config.grid else run_folds)(spec, directory, report)
        if is_primary():
            # A grid lists its best point first.
            best_point = metrics["grid"][0]["folder"] if "grid" in metrics else ""
            examples = read_examples(directory / best_point / EXAMPLES)
            page = render_run_report(metrics, spec.task, spec.recipe, spec.aligned, examples)
            write_text(directory / REPORT, page)
    return metrics


def get_run_directory(preset: Preset | None, start_from: object) -> Path:
    """Return the default directory for `train` with these arguments."""
    if start_from is None:
        return get_default_directory(DEFAULT_PRESET if preset is None else preset)
    return Path(f"{get_default_directory(start_from)}-tuned")
