import sys

import numpy as np
import pytest
import scipy.fft

from hfjax.core import fft


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize(("length", "axis"), [(None, -1), (None, 0), (9, -1), (32, 0)])
def test_numpy_transforms_match_scipy(name, norm, length, axis, monkeypatch):
    samples = np.random.default_rng(0).standard_normal((6, 30), np.float32)
    samples = samples if name == "rfft" else samples.view(np.complex64)
    expected = getattr(scipy.fft, name)(samples, length, axis, norm)
    monkeypatch.delitem(sys.modules, "scipy.fft")
    actual = getattr(fft, name)(samples, length, axis, norm)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("real", [False, True])
def test_fast_lengths_match_scipy(real):
    for target in [*range(1, 1100), 96_001, 2**24 - 1, 2**24 + 1]:
        assert fft.next_fast_len(target, real) == scipy.fft.next_fast_len(target, real)
