"""Rejecting config keys that cannot affect a job, so that none is ignored silently."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from hfjax.config.loader import Preset, read_table, read_user_table
from hfjax.config.overrides import Overrides, list_overrides
from hfjax.core.errors import UserError, format_choices
from hfjax.data.config import DataConfig

if TYPE_CHECKING:
    from hfjax.config.experiment import Experiment

_SPLIT_KEYS = "test_share", "validation_share"
_FIXED_KEYS = "windows", *_SPLIT_KEYS
_STREAMING_KEYS = "steps_per_epoch", "validation_windows", "test_windows"


def _is_within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def check_override_sections(overrides: Overrides, sections: tuple[str, ...], job: str) -> None:
    """Raise `UserError` for an override outside `sections`, the dotted keys that `job` reads."""
    for key, value in list_overrides(overrides):
        if value != {} and not any(_is_within(key, section) for section in sections):
            raise UserError(
                f"`overrides`: {key} has no effect on {job}, which reads only "
                f"{' and '.join(sections)}; remove it"
            )


def check_data_overrides(data: DataConfig, overrides: Overrides) -> None:
    """Raise `UserError` for an override of a key that the rest of `data` makes irrelevant."""
    names = {*data.group_modes_by("mode"), *data.group_modes_by("protocol")}
    weighted = data.group_modes_by("protocol" if data.balance == "protocol" else data.label)
    used_names: dict[str, Collection[str]] = {
        "data.shares": weighted,
        "data.crowds": data.modes,
        "data.snr_offset_db": names,
    }
    for key, _ in list_overrides(overrides):
        table, _, name = key.rpartition(".")
        if table in used_names and name not in used_names[table]:
            choices = format_choices(name, sorted(used_names[table]))
            raise UserError(f"`overrides`: {key} has no effect on this data; {choices}")
        if key == "data.label_span" and data.start != "sliding":
            raise UserError(f'`overrides`: {key} has no effect unless data.start is "sliding"')


def _find_unused_keys(config: "Experiment", has_stored_data: bool) -> dict[str, str]:
    """Map each dotted key or section that training would ignore to the reason."""
    training = config.training
    names: tuple[str, ...]
    if has_stored_data:
        names = "windows", *_STREAMING_KEYS
        reason = "with `data`, which decides the windows"
    elif training.endless:
        names, reason = _FIXED_KEYS, "while training.endless is true"
    else:
        names, reason = _STREAMING_KEYS, "while training.endless is false"
    unused = {f"training.{name}": reason for name in names}
    if has_stored_data and not training.synthetic_share:
        unused |= dict.fromkeys(["training.snr_db", "training.endless", "data"], reason)
    return unused


def check_training_overrides(
    config: "Experiment",
    overrides: Overrides,
    has_stored_data: bool = False,
    used_keys: tuple[str, ...] = (),
) -> None:
    """Raise `UserError` for an override or a grid key that cannot affect training.

    Args:
        config: The config, with `overrides` applied.
        overrides: What the user passed.
        has_stored_data: Whether training reads stored data.
        used_keys: Dotted keys that the stored data makes use of, or agrees with.
    """
    check_data_overrides(config.data, overrides)
    unused = _find_unused_keys(config, has_stored_data)
    for key in config.grid.keys() & unused.keys():
        raise UserError(f"grid: {key} has no effect {unused[key]}; remove it")
    unused |= dict.fromkeys(config.grid, "while the grid varies it")
    for key, value in list_overrides(overrides):
        # Turning off a feature that is already unused states the truth.
        is_disabling = (key, value) in [("training.endless", False), ("training.snr_db", None)]
        if is_disabling or any(_is_within(key, used_key) for used_key in used_keys):
            continue
        for section in (section for section in unused if _is_within(key, section)):
            raise UserError(f"`overrides`: {key} has no effect {unused[section]}; remove it")


def check_config_file(config: "Experiment", preset: Preset) -> None:
    """Raise `UserError` if the user's own config sizes only a kind of data that it does not use.

    Such a config might extend an endless preset and set `training.windows`. One that sizes both
    kinds, as a run's `config.json` does, is valid, and so is one that an override switches.
    """
    user_keys = read_user_table(preset).get("training")
    is_streaming = config.training.endless
    if not isinstance(user_keys, dict):
        return
    is_switched = bool(read_table(preset)["training"].get("endless")) != is_streaming
    if is_switched or user_keys.keys() & (_STREAMING_KEYS if is_streaming else _FIXED_KEYS):
        return
    unused = _find_unused_keys(config, has_stored_data=False)
    for key in (f"training.{name}" for name in user_keys if f"training.{name}" in unused):
        raise UserError(f"{key} has no effect {unused[key]}; remove it, or change training.endless")
