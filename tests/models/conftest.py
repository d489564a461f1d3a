import runpy

import numpy as np
import pytest

from hfjax.core import registry
from hfjax.models.registry import NETWORKS


@pytest.fixture
def version_1_plugin(fixtures):
    """Registers the network of `plugin-model-v1.hfjax` for one test."""
    runpy.run_path(str(fixtures / "plugin_v1.py"))
    yield
    del NETWORKS["raw-spectrum"]
    registry.PLUGIN_NAMES.remove("raw-spectrum")


@pytest.fixture
def tone():
    """One window of `model-v1.hfjax`'s class `tone`."""
    return np.cos(2 * np.pi * 1800 / 8000 * np.arange(64))[None].astype(np.float32)
