import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32
from scipy import stats

from hfjax.dsp import oscillator, random, uint64
from hfjax.dsp.random_stream import RandomStream

words = st.integers(0, 2**32 - 1)


def as_int(value):
    return (int(value[0]) << 32) | int(value[1])


@given(words, words, words, st.integers(1, 2**24 - 1))
def test_uint64_arithmetic_matches_python(a, b, c, modulus):
    product = uint64.multiply_uint32(np.uint32(a), np.uint32(b))
    assert as_int(product) == a * b
    assert as_int(uint64.add_uint32(product, np.uint32(c))) == a * b + c
    assert uint64.compute_remainder(product, np.uint32(modulus)) == a * b % modulus


@given(words, words, words)
def test_words_at_matches_jax_threefry(seed, high, low):
    key = jax.random.key(np.uint32(seed))
    expected = threefry_2x32(tuple(jax.random.key_data(key)), np.array([high, low], np.uint32))
    assert list(random.words_at(key, np.uint32(low), np.uint32(high))) == list(expected)


def test_phasor_is_accurate_after_a_billion_samples():
    steps = 2**30 + np.arange(5000)
    tone = oscillator.make_phasor(oscillator.accumulate_phase(1801 / 8192, steps))
    np.testing.assert_allclose(tone, np.exp(2j * np.pi * (steps * 1801 % 8192) / 8192), atol=5e-7)


@pytest.mark.parametrize("turns", [-0.5, 0.5, -3.25, 0.0, 0.4999, 7.75])
def test_to_phase_wraps_array_turns(turns):
    phasor = oscillator.make_phasor(oscillator.to_phase(jnp.float32(turns)))
    np.testing.assert_allclose(phasor, np.exp(2j * np.pi * turns), atol=2e-6)


def test_sine_is_accurate_at_quadrant_boundaries():
    phase = (np.arange(4)[:, None] * 2**30 + np.arange(-2, 3)).astype(np.uint32)
    expected = np.sin(2 * np.pi * (phase / 2**32))
    np.testing.assert_allclose(oscillator.compute_sine(phase), expected, rtol=3e-7, atol=1e-15)


def test_exponential_variates_match_numpy_logarithm():
    small_words = np.geomspace(1, 2**32 - 1, 5000).astype(np.uint32)
    words = np.concatenate([small_words, ~small_words])
    uniform = (np.float32(words >> 1) + np.float32(0.5)).astype(float) / 2**31
    np.testing.assert_allclose(random.convert_to_exponential(words), -np.log(uniform), rtol=5e-7)


@pytest.mark.parametrize("count", [100, 1001])
def test_complex_noise_is_box_muller_of_jax_threefry(count):
    key = jax.random.key(5)
    counters = np.uint32([np.full(count, random.DEFAULT_DOMAIN), np.arange(count)])
    radius_words, phase = np.asarray(threefry_2x32(tuple(jax.random.key_data(key)), counters))
    radius = np.sqrt(-np.log((radius_words // 2 + 0.5) / 2**31))
    noise = jax.jit(random.draw_complex_gaussian, static_argnums=1)(key, count)
    np.testing.assert_allclose(noise, radius * np.exp(2j * np.pi * (phase / 2**32)), atol=5e-6)


def test_noise_is_gaussian_and_white():
    noise = np.asarray(random.draw_gaussian(jax.random.key(1), 1_000_001), float)
    assert stats.kstest(noise, "norm").pvalue > 0.01
    assert np.mean(abs(noise) > 4) == pytest.approx(2 * stats.norm.sf(4), rel=0.4)
    correlation = np.fft.irfft(abs(np.fft.rfft(noise, 2**21)) ** 2)[1 : len(noise)] / len(noise)
    assert abs(correlation).max() < 5.5 / np.sqrt(len(noise))


def test_complex_noise_is_circular():
    noise = np.asarray(random.draw_complex_gaussian(jax.random.key(2), 200_000))
    assert stats.kstest(abs(noise) ** 2, "expon").pvalue > 0.01
    assert abs(np.mean(noise**2)) < 0.01


def test_random_stream_draws_more_than_32_scalars():
    key = jax.random.key(3)
    rng = RandomStream(key)
    actual = [rng.draw_uniform() for _ in range(34)]
    np.testing.assert_array_equal(actual, random.draw_uniform(key, 34))
