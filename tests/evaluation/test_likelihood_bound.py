import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import hfjax
from hfjax.data.config import DataConfig
from hfjax.evaluation import likelihood_bound
from hfjax.waveforms import clover


@pytest.mark.parametrize("noise_weight", [1, 4])
def test_bound_for_known_signal_matches_matched_filter(noise_weight):
    data = {"modes": ["ale3g-bw3"], "noise_class": True, "snr_db": -24, "snr_bandwidth_hz": 4000}
    data["shares"] = {"noise": noise_weight}
    metrics = hfjax.evaluate("likelihood", {"data": data}, windows=12_800)
    distance = np.sqrt(1000 * 10**-2.4)
    threshold = distance / 2 + np.log(noise_weight) / distance
    recalls = stats.norm.cdf([distance - threshold, threshold])
    expected = np.average(recalls, weights=[1, noise_weight])
    assert metrics["accuracy"] == pytest.approx(expected, abs=0.012)


def test_bound_models_centred_placement():
    modes = ["ale3g-bw0", "ale3g-bw1", "ale2g", "clover-qpsm"]
    data = {"modes": modes, "noise_class": True, "placement": "centred", "snr_db": 10}
    assert hfjax.evaluate("likelihood", {"data": data}, windows=250)["accuracy"] == 1


@pytest.mark.parametrize("override", ["data.placement=anywhere", "data.snr_offset_db.ale2g=3"])
def test_bound_rejects_what_it_does_not_model(override):
    with pytest.raises(hfjax.UserError, match="paper setting only"):
        hfjax.evaluate("likelihood", overrides=override)


@pytest.mark.parametrize("variance", [0.1, 2.0])
def test_clover_likelihood_matches_sum_over_payloads(variance):
    pulses = 2**0.5 * clover.PULSES.sample_pulses(np.arange(112) / 128)[:, :7]
    signals = (np.array(list(itertools.product([1, 1j, -1, -1j], repeat=7))) @ pulses.T).real
    received = signals[::2048] + np.sqrt(variance) * np.random.default_rng(0).normal(size=(8, 112))
    expected = special.logsumexp(
        (received @ signals.T - (signals**2).sum(1) / 2) / variance, 1, 1 / len(signals)
    )
    likelihood = jax.jit(likelihood_bound.build_likelihood("clover-qpsm", DataConfig(window=112)))
    np.testing.assert_allclose(
        likelihood(jnp.array(received), jnp.full(8, variance)), expected, atol=0.4
    )
