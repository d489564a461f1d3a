"""What a run consists of: its config, its stored data and the model that it starts from."""

import functools
import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hfjax.config.experiment import Experiment
from hfjax.core.errors import UserError
from hfjax.data.batch import Task
from hfjax.data.label_map import LabelMap, list_missing_classes
from hfjax.data.stored.dataset import IndexRange, StoredDataset
from hfjax.evaluation.leakage import SeenData
from hfjax.models.model_file import ADDED_CLASSES, Model
from hfjax.models.network import Network, get_network
from hfjax.models.registry import get_version_1_preprocessing
from hfjax.training.sources import BatchSource
from hfjax.workflows.factories import build_source

_MAX_LISTED_NAMES = 8


def _format_names(names: tuple[str, ...]) -> str:
    remainder = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (
        f" and {remainder} more" if remainder > 0 else ""
    )


@dataclass(frozen=True, eq=False)
class RunSpec:
    """A run. `stored` already has the labels of the network's classes."""

    config: Experiment
    stored: StoredDataset | None = None
    parent: Model | None = None
    inherited_classes: tuple[str, ...] = ()
    """The parent's classes that the data lacks. They are the network's last."""
    uses_version_1_fingerprint: bool = False
    """The run continues one that identifies its data by `stored.version_1_fingerprint`."""
    uses_version_1_preprocessing: bool = False
    """The run continues one in which plug-in networks were given unscaled windows."""

    @functools.cached_property
    def parts(self) -> tuple[Network, BatchSource]:
        """The network and its source of batches."""
        if self.uses_version_1_preprocessing:
            preprocessing = get_version_1_preprocessing(self.config.network)
        else:
            preprocessing = "unit-power"
        network = get_network(self.config.network, self.task, preprocessing)
        return network, build_source(self.config, self.stored)

    @property
    def has_plugin_network(self) -> bool:
        """Whether any network of the run is one that version 1 did not preprocess for."""
        networks = (point.network for _, point in self.config.grid_points())
        return "none" in map(get_version_1_preprocessing, networks)

    @property
    def task(self) -> Task:
        """The network's input format and classes."""
        if self.stored:
            return self.stored.task
        task = self.config.data.task
        return task.model_copy(update={"classes": task.classes + self.inherited_classes})

    @property
    def has_synthetic_data(self) -> bool:
        """Whether training uses the config's `data` section."""
        return not self.stored or self.config.training.synthetic_share > 0

    @property
    def only_protocols(self) -> bool:
        """Whether some labels name no mode, so that only protocols can be scored."""
        label_map = LabelMap(self.task.classes)
        return bool(self.stored and label_map.has_protocol_labels(self.stored.label))

    @property
    def aligned(self) -> bool:
        """Whether some class is known only by the starts of its transmissions."""
        is_synthetic_aligned = self.has_synthetic_data and self.config.data.start == "aligned"
        return is_synthetic_aligned or bool(self.stored and self.stored.aligned)

    @property
    def recipe(self) -> dict[str, Any]:
        """The run's identity: all that decides its result."""
        unused = {"parallel"} if self.has_synthetic_data else {"parallel", "data"}
        recipe = self.config.model_dump(mode="json", exclude=unused)
        if self.stored and self.uses_version_1_fingerprint:
            recipe["stored_data"] = self.stored.version_1_fingerprint
        elif self.stored:
            recipe["stored_data"] = self.stored.fingerprint
        if self.parent:
            weights = np.concatenate(self.parent.weights)
            recipe["started_from"] = hashlib.sha256(weights.tobytes()).hexdigest()
        return recipe

    @functools.cached_property
    def model_recipe(self) -> dict[str, Any]:
        """The recipe, with what a model's user must know of the data that it was trained on."""
        seen = SeenData.from_recipe(self.parent.recipe) if self.parent else SeenData()
        recipe = self.recipe
        if self.parent and ADDED_CLASSES in self.parent.recipe:
            recipe[ADDED_CLASSES] = self.parent.recipe[ADDED_CLASSES]
        if not self.stored:
            return recipe | seen.to_recipe()
        seen |= SeenData.from_dataset(self.stored)
        return recipe | {"aligned": self.aligned} | seen.to_recipe()

    @property
    def warnings(self) -> list[str]:
        """What limits the meaning of the run's scores."""
        warnings = self._list_parent_warnings(self.parent) if self.parent else []
        if not self.stored:
            return warnings
        warnings += self.stored.warnings
        names = LabelMap(self.task.classes).label_names
        if len(labels := np.unique(self.stored.label)) == 1:
            warnings.append(
                f"Only {names[labels[0]]} is scored, so the accuracy is its recall, and says "
                "nothing of false alarms. Add recordings of other classes to measure those."
            )
        if self.stored.recording is not None:
            pairs = np.unique([self.stored.label, self.stored.recording], axis=1)
            single = [names[label] for label in np.flatnonzero(np.bincount(pairs[0]) == 1)]
            if single:
                warnings.append(
                    f"No fold both trains and is scored on recordings of {', '.join(single)}: a "
                    "class needs two recordings for that."
                )
        return warnings

    def _list_parent_warnings(self, parent: Model) -> list[str]:
        if dropped := list_missing_classes(parent.classes, self.task.classes):
            return [f"The preset lacks {_format_names(dropped)}, so the model no longer has them."]
        if self.inherited_classes:
            names = _format_names(self.inherited_classes)
            return [f"There were no windows of {names} to train on. Check them on a recording."]
        return []

    def check_inputs(self) -> None:
        """Raise `UserError` for a run that is impossible or unfair, before anything is written."""
        if len(self.task.classes) < 2:
            raise UserError(
                f"training needs two classes or more, and the data has only {self.task.classes[0]}"
            )
        if self.parent:
            self._check_unseen_by(self.parent)
        for _, point in self.config.grid_points():
            if self.parent and point.network != self.parent.network.config:
                raise UserError("`start_from` fixes the network; remove it, or the network keys")
            _ = (replace(self, config=point) if self.config.grid else self).parts

    def _check_unseen_by(self, parent: Model) -> None:
        """Every window is scored by some fold, so the parent must have seen none of them."""
        seen, training = SeenData.from_recipe(parent.recipe), self.config.training
        if self.stored:
            is_seen = seen.match_windows(self.stored)
            hint = "pass only new data, or start from a model that has not seen it"
        elif training.endless:  # Its test streams are never trained on.
            return
        else:
            is_seen = seen.match_range(IndexRange(self.config.seed, 0, training.windows))
            hint = "set another seed"
        if is_seen.any():
            raise UserError(
                f"the `start_from` model was trained on {is_seen.sum():,} of these "
                f"{len(is_seen):,} windows, so the run's scores would be too high; {hint}"
            )
