"""Sequential random draws from one key."""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from hfjax.dsp.random import (
    DEFAULT_DOMAIN,
    convert_to_uniform,
    derive_keys,
    draw_uniform,
    select_words,
    wrap_key_words,
)

# This many scalars and keys are drawn as one vector, which compiles and runs faster than one draw
# at a time.
_PREFETCHED_SCALARS, _PREFETCHED_KEYS = 32, 8
_KEY_DOMAIN = np.uint32(0xD1CE)
# The high counter word, the low one, and whether the result is the second word.
_PREFETCHED_COUNTERS = np.uint32(
    [(DEFAULT_DOMAIN, index, 0) for index in range(_PREFETCHED_SCALARS)]
    + [(_KEY_DOMAIN, index, word) for index in range(_PREFETCHED_KEYS) for word in (0, 1)]
).T


class RandomStream:
    """Each call is an independent draw. The same calls on the same key give the same draws.

    Scalars and keys have separate counters, so drawing one kind does not change the other.
    Arrays are drawn from keys.
    """

    def __init__(self, key: PRNGKeyArray) -> None:
        self._key = key
        high, low, word_index = _PREFETCHED_COUNTERS
        self._words = select_words(key, high, low, word_index > 0)
        self._scalar_indices = itertools.count()
        self._key_indices = itertools.count()

    def draw_uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> Float[Array, ""]:
        """Draw a scalar that is uniform in [`low`, `high`)."""
        index = next(self._scalar_indices)
        if index < _PREFETCHED_SCALARS:
            variate = convert_to_uniform(lax.index_in_dim(self._words, index, keepdims=False))
        else:
            variate = draw_uniform(self._key, index + 1)[index]
        return variate * jnp.subtract(high, low) + low

    def draw_log_uniform(self, low: float, high: float) -> Float[Array, ""]:
        """Draw a scalar in [`low`, `high`) whose logarithm is uniform."""
        return jnp.exp(self.draw_uniform(math.log(low), math.log(high)))

    def draw_bernoulli(self, probability: ArrayLike) -> Bool[Array, ""]:
        """Return true with the given `probability`."""
        return self.draw_uniform() < probability

    def draw_choice(self, options: Sequence) -> Array:
        """Draw one of `options`, which are numbers or rows. Repeat one to raise its probability."""
        index = (self.draw_uniform() * len(options)).astype(jnp.int32)
        return jnp.asarray(np.array(options))[index]

    def draw_mixture(self, probability: ArrayLike, first: ArrayLike, second: ArrayLike) -> Array:
        """Return `first` with the given `probability`, and otherwise `second`."""
        return jnp.where(self.draw_bernoulli(probability), first, second)

    def next_key(self) -> PRNGKeyArray:
        """Return a new independent key."""
        index = next(self._key_indices)
        if index >= _PREFETCHED_KEYS:
            return derive_keys(self._key, np.uint32(index), _KEY_DOMAIN)
        offset = _PREFETCHED_SCALARS + 2 * index
        return wrap_key_words(lax.slice_in_dim(self._words, offset, offset + 2))

    def draw_uniform_array(self, count: int) -> Float[Array, " {count}"]:
        """Draw `count` values that are uniform in [0, 1)."""
        return draw_uniform(self.next_key(), count)
