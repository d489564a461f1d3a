"""Continuing a version-1 run, whose fingerprint of stored data does not cover every window, and
whose plug-in network was given unscaled input.

That fingerprint omits labels' times, channels and tuning, and all but 256 windows of a data set.
Such a run resumes if it was trained on `generate`'s output, or if the files that hold the omitted
values are unchanged and no label has frequency edges. It keeps the DC and hum in its windows.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfjax.backend.distributed import run_on_primary
from hfjax.core.errors import UserError
from hfjax.core.headers import parse_versioned
from hfjax.workflows import run_directory
from hfjax.workflows.run_spec import RunSpec


def match_existing_run(spec: RunSpec, directory: Path) -> RunSpec:
    """Return `spec`, with the version-1 behaviour that the run in `directory` depends on.

    Raises `UserError` if that run has the version-1 fingerprint, but may have been trained on
    other windows.
    """
    if spec.stored and run_on_primary(lambda: _check_version_1_run(spec, directory)):
        stored = spec.stored.restore_version_1_samples()
        spec = replace(spec, stored=stored, uses_version_1_fingerprint=True)
    return replace(
        spec,
        uses_version_1_preprocessing=spec.has_plugin_network
        and run_on_primary(lambda: _has_unscaled_results(directory)),
    )


def _read_header(directory: Path) -> dict[str, Any]:
    path = directory / run_directory.HEADER
    if not path.is_file():
        return {}
    return parse_versioned(path.read_bytes(), path, run_directory.FORMAT, run_directory.VERSION)


def _has_unscaled_results(directory: Path) -> bool:
    """A run that saved nothing starts again, with scaling."""
    header = _read_header(directory)
    if not header or "preprocessing" in header:
        return False
    return any(path.is_file() for path in directory.glob("*/**/*"))


def _check_version_1_run(spec: RunSpec, directory: Path) -> bool:
    if not spec.stored:
        return False
    fingerprint = _read_header(directory).get("config", {}).get("stored_data")
    if fingerprint is None or fingerprint != spec.stored.version_1_fingerprint:
        return False
    if cause := _find_change(spec, directory):
        raise UserError(
            f"{directory} is a version-1 run, which may have been trained on other windows: "
            f"{cause}; its models still load, but training needs another `out`"
        )
    return True


def _find_change(spec: RunSpec, directory: Path) -> str | None:
    """What may differ from the start of the run, among the inputs that its fingerprint omits."""
    assert spec.stored
    if spec.stored.version_1_inputs is None:
        return "it ignored the labels' frequency edges"
    # The header is written once. A rename changes a file's ctime, and not its mtime.
    start_time = (directory / run_directory.HEADER).stat().st_mtime_ns
    for path in spec.stored.version_1_inputs:
        if max(path.stat().st_mtime_ns, path.stat().st_ctime_ns) > start_time:
            return f"{path} has changed since it started"
    config_path = directory / "config.json"
    if spec.stored.provenance and config_path.exists():
        label = json.loads(config_path.read_bytes())["data"]["label"]
        if label != spec.config.data.label:
            return f"its data.label was {label}"
    return None
