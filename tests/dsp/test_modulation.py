import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.signal import max_len_seq
from scipy.signal.windows import chebwin

from hfjax.dsp import codes, filters
from hfjax.dsp.golay import encode_golay
from hfjax.dsp.modulator import psk
from hfjax.dsp.window import Window


def test_golay_code_has_known_weight_distribution():
    weights = np.bitwise_count(np.asarray(encode_golay(jnp.arange(4096))))
    assert (
        dict(enumerate(np.bincount(weights))).items()
        >= {0: 1, 8: 759, 12: 2576, 16: 759, 24: 1}.items()
    )


@given(st.lists(st.integers(0, 1), min_size=20, max_size=20), st.booleans())
def test_convolutional_code_matches_a_shift_register(bits, tail_biting):
    register = 0
    expected = []
    for bit in (bits[-6:] if tail_biting else []) + bits:
        register = (register >> 1) | (bit << 6)
        expected.append([(register & taps).bit_count() % 2 for taps in (0o133, 0o171)])
    coded = codes.encode_convolutional(jnp.array(bits), (0o133, 0o171), tail_biting=tail_biting)
    assert coded.tolist() == expected[-20:]


def test_walsh_chips_match_test_vectors():
    for row, chips in (5, "0404404004044040"), (14, "0044440044000044"):
        assert "".join(map(str, 4 * codes.get_walsh_chip(row, np.arange(16)))) == chips


@pytest.mark.parametrize("roll_off", [0.2, 0.25, 0.35, 1.0])
def test_root_raised_cosine_pair_meets_nyquist_criterion(roll_off):
    pulse = filters.root_raised_cosine(np.arange(-800, 801) / 8, roll_off)
    at_symbols = np.convolve(pulse, pulse, "same")[::8] / 8
    np.testing.assert_allclose(at_symbols, np.arange(-100, 101) == 0, atol=1e-3)


def test_chebyshev_window_matches_scipy():
    np.testing.assert_allclose(filters.chebyshev_window(128, 60), chebwin(128, 60), atol=1e-9)


@pytest.mark.parametrize(
    ("rate_hz", "start"),
    [*itertools.product([8000, 44100, 12001.135], [-37, 1_000_003]), (9600, -37)],
)
def test_psk_matches_definition_at_any_rate_and_start(rate_hz, start):
    def modulate(start):
        window = Window(start, 300, rate_hz)
        return psk(lambda m: m % 11 % 8, window, order=8, baud=2400, carrier_hz=1800, roll_off=0.35)

    time = (start + np.arange(300)) / rate_hz
    m = np.arange(max(int(time[0] * 2400) - 10, 0), int(time[-1] * 2400) + 10)
    lag = time[:, None] * 2400 - m - 0.5
    pulses = filters.root_raised_cosine(lag, 0.35) * (abs(lag) < 6.5)
    expected = pulses @ np.exp(2j * np.pi * (m % 11 % 8) / 8) * np.exp(2j * np.pi * 1800 * time)
    np.testing.assert_allclose(jax.jit(modulate)(start), expected, atol=6e-3)
    np.testing.assert_allclose(jax.jit(lambda: modulate(start))(), expected, atol=6e-3)


@given(st.integers(1, 511), st.integers(1, 8))
def test_fibonacci_lfsr_matches_scipy(state, stride):
    initial_bits = (state >> np.arange(9)) & 1
    expected, _ = max_len_seq(9, initial_bits, length=100 * stride, taps=[4])
    actual = codes.generate_lfsr_states(state, 0x011, 9, 100, stride=stride) & 1
    np.testing.assert_array_equal(actual, expected[::stride])


def test_galois_lfsr_generates_powers_of_x():
    # GF(16) with the polynomial x^4 + x + 1.
    expected = [1, 2, 4, 8, 3, 6, 12, 11, 5, 10, 7, 14, 15, 13, 9, 1]
    assert codes.generate_lfsr_states(1, 0b0011, 4, 16, galois=True).tolist() == expected


@pytest.mark.parametrize("to_array", [np.asarray, jnp.asarray])
def test_gaussian_ramp_excess_matches_filtered_ramp(to_array):
    time = np.arange(-1000, 1001) / 100
    ramp = np.maximum(time, 0)
    expected = (gaussian_filter1d(ramp, 100, truncate=6) - ramp)[700:1300]
    actual = filters.compute_gaussian_ramp_excess(to_array(abs(time[700:1300])))
    np.testing.assert_allclose(actual, expected, atol=1e-5)
