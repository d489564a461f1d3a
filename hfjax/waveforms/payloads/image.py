"""Invented pictures, from sparse charts through text to photographs, one line at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from hfjax.dsp.dynamic_modulators import take_clipped
from hfjax.dsp.filters import smooth_step
from hfjax.dsp.random import derive_keys, draw_uniform
from hfjax.dsp.random_stream import RandomStream

COLUMN_COUNT = 900
_LATTICE_SIZE = 32


def draw_chart_lines(
    key: PRNGKeyArray, line_indices: Int[Array, " lines"]
) -> Float[Array, "lines columns"]:
    """Return brightness from 0 to 1: runs of black, white and grey, with optional grain."""
    rng = RandomStream(key)
    white_run = rng.draw_log_uniform(4, 400)
    black_run = rng.draw_mixture(0.6, rng.draw_log_uniform(1.5, 6), rng.draw_log_uniform(4, 150))
    grey_probability = rng.draw_mixture(0.5, 0.0, rng.draw_uniform())
    grain = rng.draw_mixture(0.7, 0.0, rng.draw_uniform(0, 0.4))
    black = rng.draw_mixture(0.7, 0.0, rng.draw_uniform(0, 0.2))
    white = rng.draw_mixture(0.7, 1.0, rng.draw_uniform(0.8, 1))
    repeat_count, line_key = rng.draw_choice([1, 1, 2, 4, 16]), rng.next_key()

    def draw_line(line_index: Array) -> Array:
        variates = draw_uniform(derive_keys(line_key, line_index // repeat_count), 3 * COLUMN_COUNT)
        switch, grey, noise = variates.reshape(3, COLUMN_COUNT)
        to_black, to_white = switch < 1 / white_run, switch > 1 - 1 / (1 + black_run)
        level = jnp.where(noise < grey_probability, grey, jnp.where(to_black, black, white))
        run_start = lax.cummax(jnp.where(to_black | to_white, np.arange(COLUMN_COUNT), 0))
        return jnp.clip(take_clipped(level, run_start) + grain * (noise - 0.5), 0, 1)

    return jax.vmap(draw_line)(line_indices)


def draw_smooth_field(
    key: PRNGKeyArray, x: Float[ArrayLike, "..."], y: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """Return value noise from -1/2 to 1/2 at points in units of the picture's width and height.

    The picture is 1.5 to 30 lattice cells across, and rows of the lattice repeat after 32.
    """
    rng = RandomStream(key)
    lattice, cell_count = (
        rng.draw_uniform_array(_LATTICE_SIZE**2) - 0.5,
        rng.draw_log_uniform(1.5, 30),
    )
    column, x_fraction = jnp.divmod(x * cell_count, 1)
    row, y_fraction = jnp.divmod(y * cell_count, 1)
    index = (row * _LATTICE_SIZE + column).astype(jnp.int32)
    x_weight, y_weight = smooth_step(x_fraction - 0.5), smooth_step(y_fraction - 0.5)
    corners = [
        take_clipped(lattice, (index + step) % len(lattice))
        for step in (0, 1, _LATTICE_SIZE, _LATTICE_SIZE + 1)
    ]
    upper, lower = (left + (right - left) * x_weight for left, right in (corners[:2], corners[2:]))
    return upper + (lower - upper) * y_weight
