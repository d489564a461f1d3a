"""Counter-based random numbers, so that a window draws only the values that it depends on."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Int, Integer, PRNGKeyArray, UInt32
from numpy.polynomial import Chebyshev, Polynomial

from hfjax.backend.dispatch import block_fusion, get_policy
from hfjax.core.arithmetic import ceil_div
from hfjax.dsp.oscillator import make_phasor

Counter = Integer[ArrayLike, "..."]

# Separates these counters from the ones that `jax.random` uses with the same key.
DEFAULT_DOMAIN = np.uint32(0x68666A78)
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
# The 16-bit values in a 256-bit vector.
_UINT16_VECTOR_LENGTH = 16
_MIN_INTERLEAVED_COUNT = 256
_MANTISSA_BITS = 23
_SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
# ln(1 + x) / x to 1e-7, from the constant term up.
_LOG_COEFFICIENTS = (
    Chebyshev.interpolate(lambda x: np.log1p(x) / x, 8, [0.5**0.5 - 1, 2**0.5 - 1])
    .convert(kind=Polynomial)
    .coef.tolist()
)


@functools.partial(jax.jit, static_argnums=2)
def _apply_rounds(a: Array, b: Array, rotations: tuple[int, ...]) -> tuple[Array, Array]:
    for rotation in rotations:
        a += b
        b = ((b << rotation) | (b >> (32 - rotation))) ^ a
    return a, b


@jax.jit
def _apply_threefry(key: PRNGKeyArray, high: Counter, low: Counter) -> tuple[Array, Array]:
    """Threefry-2x32, unrolled. JAX's CPU version stores every round, and is four times slower."""
    # Without the code that produced its key, a kernel often equals another, and XLA reuses it.
    first, second = block_fusion(jax.random.key_data(key))
    subkeys = first, second, first ^ second ^ np.uint32(0x1BD11BDA)
    a = first + jnp.uint32(high)
    b = second + jnp.uint32(low)
    for group in range(5):
        a, b = _apply_rounds(a, b, _ROTATIONS[group % 2])
        a += subkeys[(group + 1) % 3]
        b += subkeys[(group + 2) % 3] + (group + 1)
    return a, b


@jax.jit
def select_words(
    key: PRNGKeyArray, high: Counter, low: Counter, is_second: Bool[ArrayLike, "..."]
) -> UInt32[Array, "..."]:
    """Return the first or the second of each counter's words, as `words_at` defines them.

    Compile time grows with the copies of Threefry in a program. This needs one for any number of
    counters, where reading both results of `words_at` needs two.
    """
    first, second = _apply_threefry(key, high, low)
    return block_fusion(jnp.where(is_second, second, first))


def wrap_key_words(words: UInt32[Array, "*n 2"]) -> Array:
    """Return the Threefry key of each pair of `words`, whatever JAX's default PRNG is."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def make_key(high: Counter, low: Counter) -> Array:
    """Return the Threefry key of two 32-bit words."""
    return wrap_key_words(block_fusion(jnp.stack([jnp.uint32(high), jnp.uint32(low)], axis=-1)))


def words_at(
    key: PRNGKeyArray, position: Counter, high: Counter = DEFAULT_DOMAIN
) -> tuple[Array, Array]:
    """Return two random uint32 arrays of the shape of `position`.

    Threefry is a bijection, so no pair of words repeats under one key.

    Args:
        key: A Threefry key.
        position: The low word of each counter, such as a symbol index.
        high: The high word, which separates independent uses of `key`.
    """
    first, second = _apply_threefry(key, high, position)
    return block_fusion(first), block_fusion(second)


def derive_keys(key: PRNGKeyArray, position: Counter, high: Counter = DEFAULT_DOMAIN) -> Array:
    """Return a distinct key for each `position`. The arguments are those of `words_at`."""
    counters = (jnp.uint32(word)[..., None] for word in (high, position))
    return wrap_key_words(select_words(key, *counters, np.array([False, True])))


def draw_bits(key: PRNGKeyArray, count: int) -> Int[Array, " {count}"]:
    """Draw `count` uniform bits."""
    words, _ = words_at(key, np.arange(ceil_div(count, 32)))
    bits = (words[:, None] >> np.arange(32, dtype=np.uint32)) & 1
    return block_fusion(bits.astype(jnp.int32)).ravel()[:count]


def draw_uniform(key: PRNGKeyArray, count: int) -> Float[Array, " {count}"]:
    """Draw `count` values that are uniform in [0, 1). Value i does not depend on `count`."""
    return convert_to_uniform(words_at(key, np.arange(count))[0])


@jax.jit
def convert_to_uniform(words: UInt32[Array, "*n"]) -> Float[Array, "*n"]:
    """Map random `words` to values that are uniform in [0, 1)."""
    return (words >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


@jax.jit
def convert_to_exponential(words: UInt32[Array, "*n"]) -> Float[Array, "*n"]:
    """Map random `words` to -ln(u), for u = (words // 2 + 1/2) / 2^31, which has a mean of 1.

    `jnp.log` spends as long again on a division and on arguments that cannot occur here.
    """
    scaled = (words >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5
    # `scaled` is (1 + x) * 2^exponent, with 1 + x from sqrt(1/2) to sqrt(2).
    bits = lax.bitcast_convert_type(scaled, jnp.int32) - _SQRT_HALF_BITS
    exponent = bits >> _MANTISSA_BITS
    mantissa_bits = (bits & (1 << _MANTISSA_BITS) - 1) + _SQRT_HALF_BITS
    x = lax.bitcast_convert_type(mantissa_bits, jnp.float32) - 1
    # Estrin's scheme, whose chain of dependent operations is shorter than Horner's.
    terms, power = _LOG_COEFFICIENTS, x
    while len(terms) > 1:
        pairs = itertools.batched(terms, 2)
        terms, power = [p[0] + p[1] * power if len(p) > 1 else p[0] for p in pairs], power * power
    return (31 - exponent).astype(jnp.float32) * math.log(2) - terms[0] * x


def draw_word(key: PRNGKeyArray) -> UInt32[Array, ""]:
    """Draw 32 bits, independently of this module's draws of arrays from `key`."""
    return words_at(key, np.uint32(2**32 - 1))[0]


def convert_to_index(word: UInt32[Array, ""], option_count: int | Int[Array, ""]) -> Int[Array, ""]:
    """Map a random `word` to an index below `option_count`."""
    return (word % jnp.uint32(option_count)).astype(jnp.int32)


def draw_index(key: PRNGKeyArray, option_count: int | Int[Array, ""]) -> Int[Array, ""]:
    """Draw an index below `option_count`, from the bits of `draw_word`."""
    return convert_to_index(draw_word(key), option_count)


def _draw_word_pairs(key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
    """Return `words_at(key, arange(count))`, for one elementwise loop to read.

    Threefry's rounds are one chain of dependent instructions, which leaves half of a CPU core
    idle. LLVM sizes a loop's vectors by the values that it stores, so a loop that stores 16-bit
    halves runs two chains at once.
    """
    if count < _MIN_INTERLEAVED_COUNT or not get_policy().blocks_fusion:
        return _apply_threefry(key, DEFAULT_DOMAIN, jnp.arange(count))
    padded_count = _UINT16_VECTOR_LENGTH * ceil_div(count, _UINT16_VECTOR_LENGTH)
    # `jnp.arange` would be hoisted out of an enclosing loop, and then loaded as 32-bit values.
    words = _apply_threefry(key, DEFAULT_DOMAIN, lax.iota(jnp.uint32, padded_count))
    halves = _store_in_one_loop(
        [(word >> shift).astype(jnp.uint16) for word in words for shift in (0, 16)]
    )
    a_low, a_high, b_low, b_high = (half[:count].astype(jnp.uint32) for half in halves)
    return a_low | a_high << 16, b_low | b_high << 16


def _store_in_one_loop(arrays: list[Array]) -> list[Array]:
    """Return integer `arrays` of one shape and dtype, all computed by one loop.

    A variadic reduction is the only kernel with several outputs that XLA emits for a CPU. This
    one is the OR of two copies of each array, which LLVM reduces to one.
    """
    copies = [lax.broadcast(array, [2]) for array in arrays]
    zeros = [array.dtype.type(0) for array in arrays]
    results = lax.reduce(copies, zeros, functools.partial(jax.tree.map, lax.bitwise_or), [0])
    return list(map(block_fusion, results))


def draw_complex_gaussian(
    key: PRNGKeyArray, count: int, *, is_fusible: bool = False
) -> Complex[Array, " {count}"]:
    """Draw `count` circular Gaussian samples of unit power, by the Box-Muller transform.

    That gives two normal variates for each Threefry block, where `jax.random.normal` gets one.
    With `is_fusible`, each loop that reads the samples computes them, which saves a pass over
    memory if there is only one.
    """
    radius_bits, phase = _draw_word_pairs(key, count)
    samples = make_phasor(phase, jnp.sqrt(convert_to_exponential(radius_bits)))
    # Stored interleaved, so that one loop computes both parts from one Threefry block.
    return samples if is_fusible else block_fusion(samples)


def draw_gaussian(key: PRNGKeyArray, count: int) -> Float[Array, " {count}"]:
    """Draw `count` real Gaussian samples of unit power."""
    pairs = draw_complex_gaussian(key, ceil_div(count, 2))
    halves = jnp.where(np.array([[True], [False]]), pairs.real, pairs.imag)
    return block_fusion(2**0.5 * halves).ravel()[:count]
