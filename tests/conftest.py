import gc
import os
from pathlib import Path

import hypothesis
import pytest
from jaxtyping import install_import_hook

# Before JAX starts: two devices on any machine, and a cache that is not the user's.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
# Most of the suite's time is compiling. See also `pytest_runtest_setup`.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 --xla_disable_hlo_passes=reshape-mover"
)
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".xla_cache")

import jax

from hfjax.backend.configure import configure_jax

configure_jax()
# Shape annotations are checked on every call.
install_import_hook(
    ["hfjax.dsp", "hfjax.waveforms", "hfjax.channel", "hfjax.nn", "hfjax.models"],
    "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))",
)
hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")
# Tracing allocates millions of objects that stay alive.
gc.set_threshold(50_000, 5, 5)
# Their files are short, so running them last lets the workers finish together.
LAST_DIRECTORIES = "estimation", "live", "recordings", "web", "wideband"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name in LAST_DIRECTORIES)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Skip LLVM's optimiser unless the test is marked `optimised`, in its subprocesses too."""
    is_disabled = item.get_closest_marker("optimised") is None
    jax.config.update("jax_disable_most_optimizations", is_disabled)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_disabled)


@pytest.fixture
def recordings():
    directory = Path(__file__).parents[2] / "shared" / "recordings"
    if not directory.exists():
        pytest.skip("the shared recordings are not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def small_config():
    """An experiment that compiles in seconds and learns in a few dozen steps."""
    return {
        "data": {"modes": ["tone", "psk8"], "window": 64, "snr_db": [-10, 0, 10]},
        "network": {
            "name": "msc-gru",
            "rows": 8,
            "kernels": [2],
            "widths": [4, 4],
            "gru_hidden": 4,
        },
        "training": {
            "folds": 3,
            "windows": 1200,
            "batch_size": 32,
            "epochs": 3,
            "learning_rate": 0.02,
            "steps_per_epoch": 22,
            "validation_windows": 120,
            "test_windows": 300,
        },
    }


@pytest.fixture
def empty_report(monkeypatch):
    """A run's figures take over a second to render, which a test of something else can skip."""
    monkeypatch.setattr("hfjax.workflows.train.render_run_report", lambda *_, **__: "")


@pytest.fixture
def fixtures():
    """One small file of each released format version. They are never regenerated."""
    return Path(__file__).parent / "fixtures"
