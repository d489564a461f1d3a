"""Linear modulation at a traced symbol rate: a matmul on a grid of its own, then interpolation.

The grid is synchronous with the symbols, so one basis matrix serves every block of symbols.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Inexact, Int

from hfjax.dsp.dynamic_modulators import Scalar, compute_symbol_time, take_clipped
from hfjax.dsp.split_complex import map_real_imag
from hfjax.dsp.window import Window


def interpolate_rows(
    grid: Inexact[Array, " points"],
    row_length: int,
    row_index: Int[Array, " n"],
    fraction: Float[Array, " n"],
) -> Inexact[Array, " n"]:
    """Evaluate `grid` at `(row_index + fraction) * row_length` by cubic Lagrange interpolation.

    The error is under -35 dB for content below 0.14 cycles a point, and falls 24 dB an octave.
    """
    position = fraction * row_length
    x = position - jnp.floor(position)
    index = row_index * row_length + position.astype(jnp.int32)
    outer, inner = x * (x - 1) / 6, (x + 1) * (x - 2) / 2
    weights = outer * (2 - x), inner * (x - 1), -inner * x, outer * (x + 1)

    def interpolate_part(values: Array) -> Array:
        terms = [
            weight * take_clipped(values, index + lag) for lag, weight in enumerate(weights, -1)
        ]
        return sum(terms[1:], terms[0])

    return map_real_imag(interpolate_part, grid)


def synthesise_blocks(
    compute_weights: Callable[[Int[Array, "blocks 1"]], Complex[Array, "blocks taps"]],
    basis: Inexact[Array, "taps points"],
    block_rate_hz: Scalar,
    max_block_rate_hz: float,
    window: Window,
) -> Complex[Array, " n"]:
    """Return the signal whose block `b` is `compute_weights(b) @ basis`.

    Args:
        compute_weights: Maps block indices, which may be negative, to the weight of each tap.
        basis: Each tap's waveform at equally spaced times in one block.
        block_rate_hz: Blocks a second. May be traced.
        max_block_rate_hz: A static upper bound of `block_rate_hz`.
        window: The samples to return.
    """
    block_index, fraction = compute_symbol_time(window, block_rate_hz)
    first_block = block_index[0] - 1
    block_count = int(window.count * max_block_rate_hz / window.rate_hz) + 4
    weights = compute_weights(first_block + jnp.arange(block_count)[:, None])
    if jnp.iscomplexobj(basis):
        grid = jnp.dot(weights, basis, precision="highest")
    else:
        grid = map_real_imag(lambda part: jnp.dot(part, basis, precision="highest"), weights)
    return interpolate_rows(grid.ravel(), basis.shape[1], block_index - first_block, fraction)
