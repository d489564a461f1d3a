"""Text with the statistics of a contact, and the variable-length codes that carry it."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from hfjax.dsp.dynamic_modulators import take_clipped
from hfjax.dsp.random_stream import RandomStream

LETTERS = " ETAOINSRHLDCUMFPGWYBVKXJQZ"
ALPHABET = LETTERS + "0123456789"
# Roughly the frequencies in English, with the digits of call signs and reports.
_LETTER_WEIGHTS = (
    34, 20, 15, 13, 12, 12, 12, 10, 10, 8, 7, 7, 6, 5, 4, 4, 3, 3, 3, 3, 3, 2, 3, 1, 1, 2, 1,
)  # fmt: skip
WEIGHTED_ALPHABET = np.repeat(np.arange(len(ALPHABET)), _LETTER_WEIGHTS + (2,) * 10)


def draw_characters(rng: RandomStream, count: int) -> Int[Array, " {count}"]:
    """Draw `count` indices into `ALPHABET`."""
    draws = rng.draw_uniform_array(count) * len(WEIGHTED_ALPHABET)
    return take_clipped(WEIGHTED_ALPHABET, draws.astype(jnp.int32))


def encode_variable_length(
    codes: list[str], text: Int[Array, " characters"], count: int
) -> Int[Array, " {count}"]:
    """Return the first `count` digits of the concatenated `codes[i]`, for each i in `text`.

    If the codes are shorter than `count`, the last digit repeats.
    """
    max_length = max(map(len, codes))
    table = np.array([[int(digit) for digit in code.ljust(max_length, code[-1])] for code in codes])
    lengths = take_clipped(np.array([len(code) for code in codes]), text)
    starts = jnp.cumsum(lengths) - lengths
    character_index = jnp.cumsum(jnp.zeros(count, jnp.int32).at[starts].add(1, mode="drop")) - 1
    offset = jnp.minimum(np.arange(count) - take_clipped(starts, character_index), max_length - 1)
    return take_clipped(table.ravel(), take_clipped(text, character_index) * max_length + offset)
