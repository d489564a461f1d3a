"""Scoring a model, or the likelihood classifier, on synthetic or stored data."""

from collections.abc import Sequence
from pathlib import Path

from hfjax.backend.configure import configure_jax
from hfjax.config.loader import Preset, has_scenes, load_data_config
from hfjax.config.overrides import Overrides
from hfjax.config.unused_keys import check_data_overrides, check_override_sections
from hfjax.core.errors import UserError
from hfjax.core.progress import show_progress
from hfjax.data.config import DataConfig
from hfjax.data.stored.loader import open_data
from hfjax.evaluation import scoring
from hfjax.evaluation.likelihood_bound import compute_likelihood_bound
from hfjax.evaluation.records import EvaluationMetrics
from hfjax.models.model_file import Model
from hfjax.workflows.detection import check_unused_with_data
from hfjax.workflows.models import SHIPPED, load
from hfjax.workflows.serve import serve

LIKELIHOOD = "likelihood"
MAX_WINDOWS = 10**8
_WINDOWS_PER_SNR = 4800
# A shipped model's ONNX graph scores this many in less time than compiling its network takes.
_MAX_SERVED_SAMPLES = 1 << 25


def evaluate(
    model: str | Path | Model,
    preset: Preset | None = None,
    *,
    data: str | Path | None = None,
    by: str | Sequence[str] = (),
    seed: int | None = None,
    windows: int | None = None,
    overrides: Overrides = (),
    progress: bool = True,
) -> EvaluationMetrics:
    """Score a model on windows that it was not trained on.

    Args:
        model: A shipped model's name, a model file, a run directory, a loaded model, or
            "likelihood" for the bound in the paper setting.
        preset: The config whose synthetic data to use. By default, the model's own.
        data: Stored data to use instead. Windows that the model was trained on are left out.
        by: With `data`, tags to group accuracy by, such as "distance" or "site,distance".
        seed: Of the synthetic windows; 0 by default. No seed gives windows that training uses.
        windows: The number of synthetic windows. By default, 4800 for each SNR.
        overrides: Changes to keys under the config's `data`.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: An argument is invalid or has no effect, the data does not fit the model, or
            the model was trained on all of it.
    """
    configure_jax()
    if preset and has_scenes(preset):
        raise UserError("`preset` defines wideband scenes; score them with evaluate_detection")
    if windows is not None and not 1 <= windows <= MAX_WINDOWS:
        raise UserError(f"`windows` must be from 1 to {MAX_WINDOWS}, not {windows}")
    if data:
        if model == LIKELIHOOD:
            raise UserError("the likelihood bound needs synthetic windows; remove `data`")
        check_unused_with_data(
            preset=preset, overrides=overrides or None, seed=seed, windows=windows
        )
    elif by:
        raise UserError("`by` groups stored data by its tags; pass `data` too")
    check_override_sections(overrides, ("data",), "evaluate")
    if model == LIKELIHOOD:
        config, window_count = _load_test_set(preset or "paper-modulation", overrides, windows)
        bound = compute_likelihood_bound(config, seed or 0, window_count)
        return scoring.describe_metrics(bound, config.task)

    shipped_path = SHIPPED[model] if isinstance(model, str) and model in SHIPPED else None
    if shipped_path and not shipped_path.with_suffix(".onnx").exists():
        shipped_path = None  # Converting a network takes longer than compiling it.
    model = model if isinstance(model, Model) else load(model)
    if data:
        stored = open_data(Path(data), model.task)
        with show_progress("evaluate", progress) as report:
            return scoring.score_stored(model, stored, [by] if isinstance(by, str) else by, report)
    if not preset and "data" not in model.recipe:
        raise UserError("this model was trained on stored data; pass `data` or `preset`")
    preset = preset or {"data": model.recipe["data"]}
    config, window_count = _load_test_set(preset, overrides, windows)
    is_small = window_count * config.window <= _MAX_SERVED_SAMPLES
    runtime = serve(shipped_path) if shipped_path and is_small else None
    with show_progress("evaluate", progress) as report:
        return scoring.score_synthetic(model, config, seed or 0, window_count, report, runtime)


def _load_test_set(
    preset: Preset, overrides: Overrides, window_count: int | None
) -> tuple[DataConfig, int]:
    config = load_data_config(preset, overrides).data
    check_data_overrides(config, overrides)
    return config, window_count or _WINDOWS_PER_SNR * len(config.snr_db)
