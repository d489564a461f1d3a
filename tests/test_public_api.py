"""The package's public names: their loading, their types and their errors."""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import hfjax

PACKAGE = Path(hfjax.__file__).parent

LOAD_EVERY_NAME = """
import os
before = dict(os.environ)
import hfjax
assert dict(os.environ) == before

import flax.nnx, jax
from jax._src import xla_bridge
before, settings = dict(os.environ), dict(jax.config.values)
for name in hfjax.__all__:
    getattr(hfjax, name)
hfjax.load_config("blind"), hfjax.names()
assert not xla_bridge.backends_are_initialized()
assert settings.items() <= jax.config.values.items()
assert os.environ.get("XLA_FLAGS") is None and "ORT_DISABLE_TELEMETRY" not in os.environ
assert not os.path.exists(os.environ["XDG_CACHE_HOME"] + "/hfjax")

from hfjax.core.machine import get_core_count
hfjax.dataset("blind")
assert jax.device_count() == get_core_count() and jax.config.values["jax_compilation_cache_dir"]
"""

# mypy must report exactly the lines that name an error code.
USER_SCRIPT = """
import hfjax

metrics: hfjax.RunMetrics = hfjax.train("quick", "runs/a", overrides={"seed": 1})
accuracy: float = metrics["accuracy"] + metrics["folds"][0]["accuracy_by_snr"]["0"]
excluded_count: int = hfjax.evaluate("blind", data="a.npz")["excluded_windows"]
latency_ms: float = hfjax.compare(["runs/a"])["runs"][0]["latency_ms"]
records: list[hfjax.Segment] = hfjax.classify("a.cs16", format="cs16", rate_hz=8000)
classes: tuple[str, ...] = hfjax.load("blind").classes
description: str = hfjax.synth("cw", "a.wav", snr_db=5)

hfjax.clasify("a.wav")  # attr-defined
metrics["acuracy"]  # typeddict-item
name: str = metrics["accuracy"]  # assignment
records[0].protocl  # attr-defined
hfjax.classify("a.wav", rate=8000)  # call-arg
hfjax.listen("-", gain=3)  # call-overload
[record.snr_db for record in hfjax.listen("-", log="a.db")]
[segment.snr_db for segment in hfjax.listen("-")]  # attr-defined
hfjax.synth("cw", "a.wav", snr_db="5")  # arg-type
"""


def test_loading_names_configures_nothing_until_workflow_runs(tmp_path):
    prefixes = "JAX_NUM", "JAX_COMPILATION", "XLA_", "ORT_"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(PACKAGE.parent)}
    subprocess.run([sys.executable, "-c", LOAD_EVERY_NAME], env=environment, check=True)


def test_type_checked_imports_match_lazy_names():
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    imported = {
        alias.asname: node.module.removeprefix("hfjax.")
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("hfjax.")
        for alias in node.names
    }
    assert imported == hfjax._MODULE_BY_NAME


def test_public_functions_name_every_parameter():
    functions = [getattr(hfjax, name) for name in hfjax.__all__]
    with_kwargs = [
        function.__name__
        for function in filter(inspect.isfunction, functions)
        if inspect.unwrap(function).__code__.co_flags & inspect.CO_VARKEYWORDS
    ]
    assert with_kwargs == []


def test_mypy_checks_user_script(tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    # Without other packages' types, this takes seconds instead of a minute.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file=", *options, "script.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(PACKAGE.parent), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    actual = re.findall(r"script\.py:(\d+): error: .*\[([\w-]+)\]", result.stdout)
    lines = enumerate(USER_SCRIPT.split("\n"), 1)
    expected = [(str(index), line.split("# ")[1]) for index, line in lines if "# " in line]
    # A call that matches no overload has two errors.
    assert list(dict.fromkeys(actual)) == expected, result.stdout + result.stderr


def list_string_literals(path):
    """All but docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node for node in nodes if isinstance(node, ast.Constant)]
    return [node for node in constants if isinstance(node.value, str) and node not in docstrings]


def test_library_messages_name_no_command_line_flag():
    """Outside `cli/`, a message names a Python parameter, which the command line translates."""
    flag = re.compile(r"(?<![\w-])--(?!xla_)[a-z][\w-]+")
    violations = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}: {match[0]}"
        for path in PACKAGE.rglob("*.py")
        if path.parent.name != "cli"
        for node in list_string_literals(path)
        for match in flag.finditer(node.value)
    ]
    assert violations == []
