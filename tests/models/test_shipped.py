"""The shipped models on newly generated data. The floors leave room for sampling error."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest

import hfjax

pytestmark = pytest.mark.optimised

SNRS, WINDOWS_PER_SNR = [-16, -10, -8, -4, 10], 2340
# The bound takes far longer to score than a network.
BOUND_WINDOWS_PER_SNR = 780
FLOORS = {
    "best-protocol": {"-16": 0.9, "-10": 0.995},
    "best-modulation": {"-8": 0.8, "-4": 0.9, "10": 0.98},
    "paper-protocol": {"-10": 0.9, "10": 0.99},
    "paper-modulation": {"-8": 0.58, "10": 0.7},
    "blind": {"10": 0.63},
}


@functools.cache
def measure_accuracy(model, preset, windows_per_snr=WINDOWS_PER_SNR):
    options = {
        "seed": 2027,
        "windows": windows_per_snr * len(SNRS),
        "overrides": {"data.snr_db": SNRS},
    }
    return hfjax.evaluate(model, preset, **options)["accuracy_by_snr"]


@pytest.mark.parametrize("name", FLOORS)
def test_shipped_model_reaches_accuracy_floor(name):
    for snr, floor in FLOORS[name].items():
        assert measure_accuracy(name, name)[snr] >= floor


@pytest.mark.parametrize("name", hfjax.names()["models"])
def test_shipped_recipe_matches_preset(name):
    recipe = hfjax.load(name).recipe
    assert ("started_from" in recipe) == (name == "field")
    config = {key: recipe[key] for key in ("seed", "data", "network", "training")}
    assert hfjax.load_config(config) == hfjax.load_config({"field": "field-tuning"}.get(name, name))


@pytest.mark.parametrize("task", ["protocol", "modulation"])
def test_shipped_model_stays_below_likelihood_bound(task):
    """One that did would be exploiting a leak, or an artefact of the generator."""
    count = BOUND_WINDOWS_PER_SNR
    for snr, bound in measure_accuracy("likelihood", f"paper-{task}", count).items():
        error = np.sqrt(max(bound * (1 - bound), 1 / count) / count)
        for name in f"best-{task}", f"paper-{task}":
            assert measure_accuracy(name, name)[snr] <= bound + 3 * error


def test_concurrent_ffts_do_not_hang_when_jax_was_used_first():
    """They did on jax 0.11, with threaded FFTs and few cores."""
    program = (
        "import jax, numpy; jax.jit(abs)(1.0); import hfjax; model = hfjax.load('field');"
        "noise = numpy.random.default_rng(0).standard_normal((4, 10240));"
        "print(len({model.probabilities(noise).tobytes() for _ in range(100)}))"
    )
    environment = os.environ | {"XLA_FLAGS": ""}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=120)
    assert int(output) == 1
