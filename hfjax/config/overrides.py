"""Overrides, and how one config table is merged into another."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from hfjax.channel.chain import expand_channel_name
from hfjax.core.base_config import flatten_keys
from hfjax.core.errors import UserError

MAX_DEPTH = 32

Overrides = Mapping[str, Any] | Sequence[str]
"""Values or nested tables by dotted key, or one or more strings of the form `a.b=value`."""

Table = dict[str, Any]


def check_depth(value: object, source: str, max_depth: int = MAX_DEPTH) -> None:
    """Raise `UserError`, naming `source`, if tables and lists in `value` are nested too deeply."""
    if not isinstance(value, Mapping | list | tuple):
        return
    if max_depth <= 0:
        raise UserError(f"{source} is nested over {MAX_DEPTH} levels deep, the limit for a config")
    for item in value.values() if isinstance(value, Mapping) else value:
        check_depth(item, source, max_depth - 1)


def list_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    """Return each overridden value with its full dotted key, in order.

    An empty table counts as a value. Raises `UserError` for a malformed override.
    """
    return [leaf for key, value in _parse_overrides(overrides) for leaf in _walk_leaves(key, value)]


def apply_overrides(table: Table, overrides: Overrides) -> Table:
    """Return `table` with `overrides` merged into it, in order.

    Raises `UserError` if an override is malformed, or if a later one discards it.
    """
    changes = _parse_overrides(overrides)
    for key, value in changes:
        for name in reversed(key.split(".")):
            value = {name: value}
        table = merge_tables(table, value)
    final = dict(leaf for key, value in table.items() for leaf in _walk_leaves(key, value))
    for key, value in (leaf for change in changes for leaf in _walk_leaves(*change)):
        # A later override may extend a name or an empty table into a table.
        is_extended = any(final_key.startswith(f"{key}.") for final_key in final)
        is_present = key in final and (final[key] is value or final[key] == value)
        if not (is_present or is_extended or value == {}):
            raise UserError(
                f"`overrides` sets {key}, and then replaces or discards it; set each key once, and "
                "a name before the keys that belong to it"
            )
    return table


def merge_tables(base: Any, change: Any, key: str = "") -> Any:
    """Return `base`, the value at `key`, updated recursively by `change`."""
    if not isinstance(change, dict):
        return change
    if key == "channel":
        base = expand_channel_name(base)
    if key == "network":
        base = {"name": base} if isinstance(base, str) else base
        # One network's keys are invalid for another.
        if isinstance(base, dict) and "name" in base and change.get("name") != base["name"]:
            base = {} if "name" in change else base
    if key == "grid" and isinstance(base, dict):
        return flatten_keys(base) | flatten_keys(change)
    base = base if isinstance(base, dict) else {}
    return base | {name: merge_tables(base.get(name), item, name) for name, item in change.items()}


def _walk_leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _walk_leaves(f"{key}.{name}", item)
    else:
        yield key, value


def _parse_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        changes = [(str(key), value) for key, value in overrides.items()]
    else:
        changes = [*map(_parse_override, [overrides] if isinstance(overrides, str) else overrides)]
    for key, value in changes:
        check_depth([value], f"`overrides`: {key:.40}", MAX_DEPTH - key.count("."))
    return changes


def _parse_override(override: str) -> tuple[str, Any]:
    key, _, text = override.partition("=")
    try:
        if text.strip():
            _check_yaml(text, f"`overrides`: {key:.40}")
            return key.strip(), _parse_scalars(yaml.load(text, yaml.BaseLoader))
    except yaml.YAMLError:
        pass
    raise UserError(f"cannot read `overrides` {override!r:.80}; write a.b=value or a.b=[1, 2]")


def _check_yaml(text: str, source: str) -> None:
    """Reject what would exhaust the loader: deep nesting, and aliases, which multiply a value."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        check_depth([], source, MAX_DEPTH - depth)
        if isinstance(event, yaml.AliasEvent):
            raise yaml.YAMLError


def _parse_scalars(value: Any) -> Any:
    """Read bare words as JSON does. YAML's own rules would make 010 eight, and 2:10 into 130."""
    if isinstance(value, dict):
        return {key: _parse_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_parse_scalars, value))
    try:
        return json.loads(value)
    except (ValueError, TypeError, RecursionError):
        return value
