"""Named collections that users can add to."""

from typing import NoReturn

from hfjax.core.errors import UserError, format_choices

PLUGIN_NAMES: set[str] = set()
"""The names that users have added to any registry."""


class Registry[Entry](dict[str, Entry]):
    """A dictionary whose error for an unknown name lists the known ones."""

    def __init__(self, kind: str, entries: dict[str, Entry]) -> None:
        super().__init__(entries)
        self.kind = kind

    def __missing__(self, name: str) -> NoReturn:
        raise UserError(f"unknown {self.kind} {name!r}; {format_choices(str(name), self)}")

    def validate_name(self, name: str) -> str:
        """Return `name`, or raise `UserError` if it is not registered."""
        return name if name in self else self.__missing__(name)

    def register(self, name: str, entry: Entry) -> None:
        """Add `entry`. Raises `UserError` if `name` is taken, since stored runs refer to names."""
        if name in self:
            raise UserError(f"the {self.kind} {name!r} already exists; choose another name")
        self[name] = entry
        PLUGIN_NAMES.add(name)


def has_plugin_name(value: object) -> bool:
    """Whether the `repr` of `value`, such as a config, quotes the name of a user's component."""
    text = repr(value) if PLUGIN_NAMES else ""
    return any(repr(name) in text for name in PLUGIN_NAMES)
