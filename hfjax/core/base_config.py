"""The base of every config section."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator

from hfjax.core.errors import UserError, format_choices


class BaseConfig(BaseModel):
    """Immutable, finite, and strict about the spelling of keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, validate_default=True)

    def __hash__(self) -> int:
        """By content, so that any section can be the cache key of a compiled program."""
        return hash(json.dumps(self.model_dump(mode="json"), sort_keys=True))

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any) -> Any:
        for key in raw_value if isinstance(raw_value, dict) else ():
            if key not in cls.model_fields:
                raise UserError(
                    f"unknown key {key!r}; {format_choices(str(key), cls.model_fields)}"
                )
        return raw_value

    @field_validator("*", mode="wrap")
    @classmethod
    def _reject_bool_as_number(cls, raw_value: Any, convert: Callable[[Any], Any]) -> Any:
        value = convert(raw_value)
        if isinstance(raw_value, bool) and not isinstance(value, bool):
            raise UserError(f"write a number, not {json.dumps(raw_value)}")
        return value


# pydantic names Python's types, and a config has TOML's.
_TOML_TYPE_HINTS = dict.fromkeys(
    ["tuple_type", "list_type"], "write a list in brackets, such as [a, b]"
)
_TOML_TYPE_HINTS |= dict.fromkeys(
    ["model_type", "dict_type"], "write a table, such as { key = value }"
)


class ConfigKeyError(UserError):
    """An invalid value at the key `path` of a config."""

    def __init__(self, path: tuple[str | int, ...], reason: str) -> None:
        super().__init__(f"{'.'.join(map(str, path)) or 'config'}: {reason}")
        self.path, self.reason = path, reason


def parse_config[Section: BaseConfig](
    section: type[Section], raw_value: Any, within: str | None = None
) -> Section:
    """Build `section` from `raw_value`.

    Raises `ConfigKeyError` with the first invalid key, prefixed by `within`, and what it allows.
    """
    try:
        return section.model_validate(raw_value)
    except ValidationError as error:
        first = error.errors()[0]
        path = (within, *first["loc"]) if within else first["loc"]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, ConfigKeyError):
            raise ConfigKeyError(path + cause.path, cause.reason) from None
        actual = "" if first["type"] == "missing" else f", got {first['input']!r:.80}"
        raise ConfigKeyError(
            path, str(cause or _TOML_TYPE_HINTS.get(first["type"], first["msg"]) + actual)
        ) from None


def flatten_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Return nested tables as one, with keys such as `training.folds`."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        inner = flatten_keys(value) if isinstance(value, dict) else None
        flat |= {name: value} if inner is None else {f"{name}.{k}": v for k, v in inner.items()}
    return flat
