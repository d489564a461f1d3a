"""Reading a config: a preset, file or mapping, and what it extends."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from hfjax.config.overrides import (
    MAX_DEPTH,
    Overrides,
    Table,
    apply_overrides,
    check_depth,
    merge_tables,
)
from hfjax.core.base_config import BaseConfig, flatten_keys, parse_config
from hfjax.core.errors import UserError, format_choices
from hfjax.core.registry import Registry
from hfjax.data.config import DataConfig
from hfjax.data.synthetic.generator import MAX_SEED
from hfjax.data.synthetic.wideband_config import SceneConfig

MAX_CONFIG_BYTES = 1 << 20
_PRESET_DIRECTORY = Path(__file__).parent / "presets"
PRESETS = Registry("preset", {path.stem: path for path in sorted(_PRESET_DIRECTORY.glob("*.toml"))})
# tomllib takes quadratic time over a dotted key, so a long one is rejected before parsing.
_LONG_DOTTED_KEY = re.compile(rf"""(?:\.[ \t]*+[\w"'-]++[ \t]*+){{{MAX_DEPTH}}}""")


class DataExperiment(BaseConfig):
    """A config with only its data validated, for jobs that need not import Flax."""

    # Resolved on reading. It is a field so that a misspelling of it gets the correct hint.
    extends: None = Field(None, exclude=True)
    seed: int = Field(0, ge=0, le=MAX_SEED)
    data: DataConfig = Field(default_factory=DataConfig)
    network: Any = None
    training: Any = None
    parallel: Any = None
    grid: Any = None

    @model_validator(mode="before")
    @classmethod
    def _reject_scenes(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, dict) and "scene" in raw_value:
            raise UserError(
                "it defines wideband scenes, not windows; generate them, and train with `data`"
            )
        return raw_value


class SceneExperiment(BaseConfig):
    """A config of wideband scenes."""

    seed: int = Field(0, ge=0, le=MAX_SEED)
    scene: SceneConfig


Preset = str | Path | DataExperiment | Mapping[str, Any]
"""A preset's name, the path of a TOML or JSON file, a loaded config, or a mapping."""


def load_data_config(preset: Preset, overrides: Overrides = ()) -> DataExperiment:
    """Like `load_config`, but validate only `seed` and `data`."""
    return parse_config(DataExperiment, read_table(preset, overrides))


def has_scenes(preset: Preset) -> bool:
    """Return whether `preset` defines wideband scenes, and not windows."""
    return "scene" in read_table(preset)


def load_scene_config(preset: Preset, overrides: Overrides = ()) -> SceneExperiment:
    """Read and validate a config of wideband scenes. Raises `UserError` if it is invalid."""
    if not has_scenes(preset):
        raise UserError('the config has no scene section; use "wideband", or extend it')
    return parse_config(SceneExperiment, read_table(preset, overrides))


def read_table(preset: Preset, overrides: Overrides = ()) -> Table:
    """Return the merged, unvalidated table. Raises `UserError` if a source is unreadable."""
    if isinstance(preset, DataExperiment):
        table = preset.model_dump(mode="json")
    else:
        table = _merge_chain([table for _, table in _read_chain(preset)])
    table = apply_overrides(table, overrides)
    if isinstance(table.get("grid"), dict):
        # TOML reads a bare `network.kernels` as nested tables and a quoted one as one key.
        table["grid"] = flatten_keys(table["grid"])
    return table


def read_user_table(preset: Preset) -> Table:
    """Return only what the user's own files or mapping set, without the built-in presets."""
    chain = [] if isinstance(preset, DataExperiment) else _read_chain(preset)
    return _merge_chain([table for path, table in chain if path not in PRESETS.values()])


def _merge_chain(tables: list[Table]) -> Table:
    merged = tables[-1] if tables else {}
    for table in reversed(tables[:-1]):
        merged = merge_tables(merged, table)
    return merged


def _read_chain(preset: str | Path | Mapping[str, Any]) -> list[tuple[Path | None, Table]]:
    """The table of `preset`, then each that it extends, with their files."""
    chain: list[tuple[Path | None, Table]] = []
    name: object = preset
    if isinstance(preset, Mapping):
        check_depth(preset, "the config")
        chain.append((None, dict(preset)))
        name = chain[0][1].pop("extends", None)
    directory = Path()
    while name is not None:
        path = PRESETS.get(str(name), directory / str(name))
        if not path.is_file():
            choices = format_choices(str(name), PRESETS)
            raise UserError(f"{str(name)!r} is neither a preset nor a file; {choices}")
        if any(earlier and earlier.samefile(path) for earlier, _ in chain):
            raise UserError(f"{path} extends itself; remove one 'extends' key")
        if len(chain) >= MAX_DEPTH:
            raise UserError(f"{path} is extended over {MAX_DEPTH} levels deep; merge some files")
        table = _read_file(path)
        chain.append((path, table))
        name, directory = table.pop("extends", None), path.parent
    return chain


def _read_file(path: Path) -> Table:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(f"{path} is over 1 MB, the limit for a config")
    is_json = path.suffix.lower() == ".json"
    try:
        text = path.read_text("utf-8-sig")
        if _LONG_DOTTED_KEY.search(text):
            raise RecursionError
        table = json.loads(text, object_pairs_hook=_build_table) if is_json else tomllib.loads(text)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it again as UTF-8") from None
    except RecursionError:
        raise UserError(
            f"{path} is nested over {MAX_DEPTH} levels deep, the limit for a config"
        ) from None
    except ValueError as error:
        language = "JSON" if is_json else "TOML"
        line = _quote_line(text, error)
        raise UserError(f"{path} is not valid {language}: {error}{line}") from None
    if not table or not isinstance(table, dict):
        raise UserError(f'{path} sets nothing; start it with extends = "quick", for example')
    check_depth(table, str(path))
    return table


def _build_table(pairs: list[tuple[str, Any]]) -> Table:
    """Reject a repeated JSON key, as TOML does."""
    table: Table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r:.40} is repeated")
        table[key] = value
    return table


def _quote_line(text: str, error: Exception) -> str:
    """The line that a parser's error names, with look-alike characters escaped."""
    match = re.search(r"line (\d+),? column", str(error))
    if not match:
        return ""
    line = text.split("\n")[int(match[1]) - 1]
    return f", in {line.strip()!a:.80}"
