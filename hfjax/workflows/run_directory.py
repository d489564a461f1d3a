"""The layout of a run directory. This module imports no JAX."""

import math
from pathlib import Path
from typing import cast

from hfjax.core.headers import parse_versioned
from hfjax.evaluation.records import FoldMetrics, RunMetrics

FORMAT, METRICS_FORMAT, VERSION = "hfjax-run", "hfjax-metrics", 1
HEADER, METRICS, REPORT = "run.json", "metrics.json", "report.html"
EXAMPLES = "misclassified.npz"
MODEL_SUFFIX = ".hfjax"


def get_default_directory(preset: object) -> Path:
    """Return `runs/NAME` for a preset's name or path, and `runs/experiment` for anything else."""
    return Path("runs") / (Path(preset).stem if isinstance(preset, str | Path) else "experiment")


def get_fold_model_path(directory: Path, fold: int) -> Path:
    """Return the model file of fold `fold`, from 0, of the run in `directory`."""
    return directory / "models" / f"fold-{fold}{MODEL_SUFFIX}"


def read_metrics(directory: Path) -> RunMetrics | None:
    """Return the run's metrics, or None if it is unfinished. Raises `UserError` if corrupt."""
    path = directory / METRICS
    if not path.exists():
        return None
    return cast(RunMetrics, parse_versioned(path.read_bytes(), path, METRICS_FORMAT, VERSION))


def get_validation_loss(fold: FoldMetrics) -> float:
    """Return the loss by which folds and grid points are ranked: infinite after divergence."""
    return math.inf if fold["validation_loss"] is None else fold["validation_loss"]
