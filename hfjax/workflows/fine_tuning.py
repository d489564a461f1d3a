"""The default config for fine-tuning a model."""

from hfjax.config.experiment import Experiment, load_config
from hfjax.config.loader import Preset, read_table
from hfjax.config.overrides import Overrides, Table, list_overrides
from hfjax.core.errors import UserError
from hfjax.data.config import MAX_CLASS_WEIGHT
from hfjax.data.label_map import get_protocol
from hfjax.models.model_file import Model

# A small batch holds only some classes, and batch norm's statistics would tell the network which.
_TRAINING = {
    "epochs": 40,
    "batch_size": 32,
    "freeze_norms": True,
    "learning_rate": 3e-4,
    "schedule": "cosine",
}
_SYNTHETIC_FRACTION = 0.5
# The modes that an override names get about this weight together, where the parent's have 1.
_REQUESTED_WEIGHT = 0.25


def load_tuning_config(
    preset: Preset | None, overrides: Overrides, parent: Model, has_stored_data: bool
) -> Experiment:
    """Return a config with `parent`'s network, and the rest from `preset` or else the defaults.

    With no `preset`, an override of `data.modes` adds to the parent's modes.
    Raises `UserError` if nothing says what data to train on, or the config is invalid.
    """
    network = {"network": parent.network.config.model_dump(mode="json")}
    if preset is not None:
        return load_config(read_table(preset) | network, overrides)
    table = network | _build_default_table(parent, has_stored_data)
    config = load_config(table, overrides)
    keys = {key for key, _ in list_overrides(overrides)}
    if "data" not in table or "data.modes" not in keys:
        return config
    return _add_parent_modes(config, parent.recipe["data"]["modes"])


def _build_default_table(parent: Model, has_stored_data: bool) -> Table:
    if "data" not in parent.recipe:
        if not has_stored_data:
            raise UserError("this model was trained on stored data; pass `data` or a preset")
        return {"training": _TRAINING}
    # Without its synthetic data in each batch, a model forgets the classes that the new data lacks.
    is_mixed = has_stored_data and parent.recipe["data"]["start"] != "aligned"
    synthetic_fraction = _SYNTHETIC_FRACTION if is_mixed else 0.0
    training = _TRAINING | {"endless": True, "synthetic_share": synthetic_fraction}
    return {"data": parent.recipe["data"], "training": training}


def _add_parent_modes(config: Experiment, parent_modes: list[str]) -> Experiment:
    data = config.data
    if set(parent_modes) <= set(data.modes):
        return config
    is_by_protocol = "protocol" in (data.balance, data.label)
    requested, inherited = (
        set(map(get_protocol, modes) if is_by_protocol else modes)
        for modes in (data.modes, parent_modes)
    )
    inherited_weight = sum(data.shares.get(name, 1) for name in inherited)
    weight = min(round(_REQUESTED_WEIGHT * inherited_weight / len(requested)), MAX_CLASS_WEIGHT)
    shares = {name: weight for name in sorted(requested) if weight > data.shares.get(name, 1)}
    modes = list(dict.fromkeys([*parent_modes, *data.modes]))
    return load_config(config, {"data": {"modes": modes, "shares": dict(data.shares) | shares}})
