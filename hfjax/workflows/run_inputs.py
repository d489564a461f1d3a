"""Resolving the arguments of `train` into a `RunSpec`."""

from collections.abc import Sequence
from pathlib import Path

from hfjax.config.experiment import Experiment, load_config
from hfjax.config.loader import Preset
from hfjax.config.overrides import Overrides, list_overrides
from hfjax.config.unused_keys import check_config_file, check_training_overrides
from hfjax.core.errors import UserError
from hfjax.data.label_map import (
    LabelMap,
    canonicalise_name,
    get_protocol,
    list_missing_classes,
    select_training_classes,
)
from hfjax.data.stored.dataset import StoredDataset, check_input_compatible
from hfjax.data.stored.loader import open_data
from hfjax.models.model_file import Model
from hfjax.workflows.fine_tuning import load_tuning_config
from hfjax.workflows.run_spec import RunSpec

DEFAULT_PRESET = "quick"
_SAMPLING_KEYS = "rate_hz", "iq", "offset_hz"


def make_run_spec(
    preset: Preset | None, overrides: Overrides, data: Path | None, parent: Model | None
) -> RunSpec:
    """Load the config and open the data.

    Args:
        preset: The config. By default `DEFAULT_PRESET`, or the defaults for fine-tuning.
        overrides: Changes to it.
        data: Stored data to train on.
        parent: The model to fine-tune.

    Raises:
        UserError: An input is invalid, the inputs are incompatible, or a key has no effect.
    """
    if parent:
        config = load_tuning_config(preset, overrides, parent, data is not None)
    else:
        config = load_config(DEFAULT_PRESET if preset is None else preset, overrides)
    is_mixed = config.training.synthetic_share > 0
    if is_mixed and data is None:
        raise UserError("training.synthetic_share mixes with stored data; pass `data` or remove it")
    if parent and (is_mixed or data is None):
        check_input_compatible(config.data.task, "the config's data", parent.task, "the model")
    if data is None:
        check_training_overrides(config, overrides)
        if preset is not None:
            check_config_file(config, preset)
        return RunSpec(
            config, None, parent, _list_inherited_classes(config.data.task.classes, parent, preset)
        )

    stored = open_data(data, parent.task if parent else config.data.task)
    used_keys = _list_used_keys(config, overrides, stored)
    check_training_overrides(config, overrides, has_stored_data=True, used_keys=used_keys)
    if parent:
        check_input_compatible(stored.task, "the data", parent.task, "the model")
    elif is_mixed:
        mixing = "mixing with the config's data"
        check_input_compatible(stored.task, "the data", config.data.task, mixing)
    label_map = _select_classes(stored, config, parent)
    if label_map is None:
        return RunSpec(config, stored)
    inherited = _list_inherited_classes(label_map.names, parent, preset)
    return RunSpec(
        config, stored.map_labels(LabelMap(label_map.names + inherited)), parent, inherited
    )


def _list_inherited_classes(
    classes: Sequence[str], parent: Model | None, preset: Preset | None
) -> tuple[str, ...]:
    """Return the parent's classes that the data lacks, unless a `preset` defines the task."""
    return list_missing_classes(parent.classes, classes) if parent and preset is None else ()


def _list_used_keys(
    config: Experiment, overrides: Overrides, stored: StoredDataset
) -> tuple[str, ...]:
    """The keys of `data` that decide how `stored` is read, or that agree with it."""
    names = [
        name
        for name in ("window", *_SAMPLING_KEYS)
        if getattr(config.data, name) == getattr(stored.task, name)
    ]
    if stored.provenance:
        names.append("label")
        # The config is valid only with modes that fit the sample format.
        overridden = {key for key, _ in list_overrides(overrides)}
        if any(f"data.{name}" in overridden for name in _SAMPLING_KEYS):
            names.append("modes")
    return tuple(f"data.{name}" for name in names)


def _select_classes(
    stored: StoredDataset, config: Experiment, parent: Model | None
) -> LabelMap | None:
    """Return the classes that training has windows of, or None if they are those of `stored`."""
    is_mixed = config.training.synthetic_share > 0
    names = stored.task.classes
    if stored.provenance:
        if is_mixed and config.data.start == "aligned":
            raise UserError(
                "recordings start anywhere, and the synthetic windows to mix with them are "
                "aligned; use the field or blind preset, or set data.start = random"
            )
        if config.data.label == "protocol":
            names = tuple(get_protocol(canonicalise_name(name)) for name in names)
    elif not is_mixed and not parent:
        return None
    synthetic = config.data.task.classes if is_mixed else ()
    inherited = parent.classes if parent else ()
    return select_training_classes(names, synthetic, inherited)
