"""The parts of `scipy.fft` that signal analysis uses, without the cost of importing it.

That import takes longer than classifying a short recording. SciPy's transforms are up to twice
as fast as NumPy's, so they are used once another module has imported them, as the scanner does.
Results agree to rounding, and single precision stays single.
"""

import bisect
import functools
import sys
from typing import Literal

import numpy as np
from numpy.fft import fftshift, ifftshift

__all__ = ["fft", "fftshift", "ifft", "ifftshift", "irfft", "next_fast_len", "rfft"]

Norm = Literal["backward", "ortho", "forward"]


class _Transform:
    """The transform `name`, with the arguments of `scipy.fft`'s function of that name."""

    def __init__(self, name: str) -> None:
        self._name, self._is_inverse = name, name.startswith("i")

    def __call__(
        self,
        x: np.ndarray,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = "backward",
        overwrite_x: bool = False,
    ) -> np.ndarray:
        if transform := getattr(sys.modules.get("scipy.fft"), self._name, None):
            return transform(x, n, axis, norm, overwrite_x)
        transform = getattr(np.fft, self._name)
        if norm != ("forward" if self._is_inverse else "backward"):
            return transform(x, n, axis, norm)
        # NumPy computes an unscaled transform in double precision, which is several times slower.
        result = transform(x, n, axis, "backward" if self._is_inverse else "forward")
        result *= n or max(x.shape[axis], result.shape[axis])
        return result


fft, ifft, rfft, irfft = map(_Transform, ["fft", "ifft", "rfft", "irfft"])


def next_fast_len(target: int, real: bool = False) -> int:
    """Return the least length from `target` with no prime factor above 11, or 5 if `real`."""
    lengths = _list_smooth_numbers(int(target).bit_length(), real)
    return lengths[bisect.bisect_left(lengths, target)]


@functools.cache
def _list_smooth_numbers(bit_count: int, real: bool) -> list[int]:
    """Return the fast lengths up to `2**bit_count`, in ascending order."""
    numbers = [1]
    for prime in (2, 3, 5) if real else (2, 3, 5, 7, 11):
        for number in numbers:  # The loop also visits the products that it appends.
            if number * prime <= 1 << bit_count:
                numbers.append(number * prime)
    return sorted(numbers)
