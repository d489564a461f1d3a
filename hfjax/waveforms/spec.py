"""The schema and loader of protocol definitions: one TOML file for each protocol."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from pydantic import AfterValidator, Field

from hfjax.core.base_config import BaseConfig, parse_config
from hfjax.core.errors import UserError
from hfjax.core.protocol_files import PROTOCOL_DIRECTORY, merge_variant_keys

MAX_DEFINITION_BYTES = 1 << 20


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._+-]{0,63}", name):
        raise UserError(
            f"the name {name!r:.80} must be 1 to 64 lower-case letters, digits or . _ + -, "
            "and start with a letter or digit"
        )
    return name


Name = Annotated[str, AfterValidator(_check_name)]


class ProtocolDefinition(BaseConfig):
    """The contents of a definition file. The family's schema validates `defaults` and `modes`.

    Attributes:
        description: What the protocol is.
        source: Where its figures are from.
        conformance: "bit-exact"; "framing-exact" for exact modulation, timing and sync around a
            random payload; or "model".
        limits: What is not modelled.
        real_recording: Whether the generator was compared with a real recording.
        family: The modulation family of each mode that names no other.
        defaults: Variant keys for every mode of that family.
        modes: For each mode, variant keys, and optionally `family` and a list of `variants`.
    """

    description: str = Field(min_length=1)
    source: str = ""
    conformance: Literal["bit-exact", "framing-exact", "model"] = "model"
    limits: str = ""
    real_recording: bool = False
    family: str
    defaults: dict[str, Any] = Field(default_factory=dict)
    modes: dict[Name, dict[str, Any]] = Field(min_length=1, max_length=256)

    def get_family_name(self, mode: str) -> str:
        """Return the family of `mode`, which is a key of `modes`."""
        return str(self.modes[mode].get("family", self.family))

    def merge_variant_keys(self, mode: str) -> list[dict[str, Any]]:
        """Return the keys of each variant of `mode`: the defaults, the mode's, then its own."""
        return merge_variant_keys(vars(self), mode)


class ProtocolSummary(TypedDict):
    """A protocol's name, its modes and their families, and the rest of its definition's header."""

    protocol: str
    modes: list[str]
    families: list[str]
    description: str
    conformance: str
    real_recording: bool
    limits: str
    source: str


def load_definition(path: Path) -> tuple[str, ProtocolDefinition]:
    """Read a definition file, and return the protocol's name, which is the file's stem, with it.

    Raises:
        UserError: The file is not a valid definition.
        OSError: The file cannot be read.
    """
    with path.open("rb") as file:
        content = file.read(MAX_DEFINITION_BYTES + 1)
    try:
        if len(content) > MAX_DEFINITION_BYTES:
            raise UserError(f"a protocol definition is limited to {MAX_DEFINITION_BYTES} bytes")
        table = tomllib.loads(content.decode("utf-8-sig"))
        return _check_name(path.stem.lower()), parse_config(ProtocolDefinition, table)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, UserError) as error:
        raise UserError(f"{path}: {error}") from None


@functools.cache
def load_definitions() -> dict[str, ProtocolDefinition]:
    """Return the built-in definitions by protocol name, in alphabetical order."""
    paths = sorted(PROTOCOL_DIRECTORY.glob("*.toml"), key=lambda path: path.stem)
    return dict(map(load_definition, paths))
