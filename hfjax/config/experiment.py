"""An experiment: which data, which network, and how to train."""

import itertools
import math
from typing import Annotated, Any

from pydantic import Field

from hfjax.config.loader import DataExperiment, Preset, read_table
from hfjax.config.overrides import Overrides
from hfjax.core.base_config import parse_config
from hfjax.core.errors import UserError, format_choices
from hfjax.models.registry import AnyNetwork
from hfjax.training.config import ParallelConfig, TrainingConfig

MAX_GRID_POINTS = 1000
# Points of a grid must share their folds, or their validation losses could not be compared.
_GRID_TRAINING_KEYS = (
    "learning_rate", "schedule", "weight_decay", "batch_size", "epochs", "patience",
    "steps_per_epoch", "snr_db", "optimiser", "momentum",
)  # fmt: skip


class Experiment(DataExperiment):
    """A fully validated config."""

    network: AnyNetwork = Field(default_factory=dict)  # type: ignore[assignment]
    training: TrainingConfig = Field(default_factory=TrainingConfig)
    parallel: ParallelConfig = Field(default_factory=ParallelConfig)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)

    def grid_points(self) -> list[tuple[dict[str, Any], "Experiment"]]:
        """Return each combination of grid values with its experiment, or raise `UserError`."""
        for key in self.grid:
            allowed = [f"training.{name}" for name in _GRID_TRAINING_KEYS]
            if not key.startswith("network.") and key not in allowed:
                raise UserError(
                    f"grid: cannot vary {key!r}; {format_choices(key, ['network.*', *allowed])}"
                )
        if math.prod(map(len, self.grid.values())) > MAX_GRID_POINTS:
            raise UserError(f"grid: at most {MAX_GRID_POINTS} points are allowed")
        base = self.model_copy(update={"grid": {}})
        combinations = itertools.product(*self.grid.values())
        points = [dict(zip(self.grid, values, strict=True)) for values in combinations]
        return [(point, load_config(base, point)) for point in points]


def load_config(preset: Preset = "quick", overrides: Overrides = ()) -> Experiment:
    """Read and validate a config.

    Args:
        preset: A preset's name, a TOML or JSON file, a loaded config or a mapping.
        overrides: Values by dotted key, or strings of the form `a.b=value`.

    Raises:
        UserError: A file is unreadable, or a key or value is invalid.
    """
    return parse_config(Experiment, read_table(preset, overrides))
