"""One update: frozen batch norm, and Muon."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hfjax.backend.dispatch import CPU_POLICY, use_policy
from hfjax.data.batch import Task
from hfjax.models.msc_gru.spectrogram_network import MscGruFieldConfig
from hfjax.models.network import Network
from hfjax.training.optimiser import Hyperparameters, OptimiserSpec
from hfjax.training.step import create_train_state, train_step

WINDOW = 32


@pytest.fixture(scope="module")
def network():
    resolution = {"size": 16, "hop": 8, "blocks": [[4, 2, 2, 2, 2]]}
    config = {"name": "msc-gru-field", "resolutions": [resolution], "steps": 2, "width": 8}
    config |= {"attention": 2, "gru_hidden": 2}
    task = Task(classes=("a", "b", "c"), window=WINDOW, rate_hz=8000, iq=False)
    return Network(MscGruFieldConfig(**config), task)


def test_frozen_norms_give_the_inference_gradient_in_tiles(network):
    rng, optimiser = np.random.default_rng(0), optax.sgd(1.0)
    samples, label = rng.standard_normal((12, WINDOW), np.float32), rng.integers(3, size=12)
    state = jax.jit(functools.partial(create_train_state, network, optimiser))(jax.random.key(0))
    step = functools.partial(train_step, network, optimiser, "float32", freeze_norms=True)
    with use_policy(replace(CPU_POLICY, gradient_tile_samples=4 * WINDOW)):
        updated, loss = jax.jit(step)(state, samples, label)

    def compute_inference_loss(parameters):
        logits = network.logits(state.weights._replace(parameters=parameters), jnp.array(samples))
        return optax.softmax_cross_entropy_with_integer_labels(logits, label).mean()

    before = state.weights.parameters
    expected_loss, gradient = jax.jit(jax.value_and_grad(compute_inference_loss))(before)
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-5)
    np.testing.assert_allclose(before - updated.weights.parameters, gradient, atol=1e-5)
    np.testing.assert_array_equal(updated.weights.statistics, state.weights.statistics)


def test_muon_update_matches_polar_factor_of_gradient(network):
    optimiser = OptimiserSpec("muon", 0, "constant", 0).build_transformation(
        Hyperparameters(1.0, 0.0), network
    )
    gradient = np.random.default_rng(0).standard_normal(network.parameter_count + 1, np.float32)
    update, _ = jax.jit(lambda x: optimiser.update(x, optimiser.init(x), x))(gradient)
    gradients, updates = (network.parameters.split_vector(x) for x in (gradient, update))
    index = network.parameters.names.index("hidden/weight")
    left, _, right = np.linalg.svd(gradients[index], full_matrices=False)
    assert np.corrcoef(-updates[index].ravel(), (left @ right).ravel())[0, 1] > 0.97
    assert updates[index].std() == pytest.approx(0.2, rel=0.2)
