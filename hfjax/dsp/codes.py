"""Error-correcting codes, shift registers and Walsh functions. Bits run most significant first."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int

from hfjax.backend.dispatch import block_fusion


def pack_bits(bits: Int[Array, "*n width"]) -> Int[Array, "*n"]:
    """Return the integers whose bits lie along the last axis of `bits`."""
    return functools.reduce(lambda high, low: (high << 1) | low, jnp.unstack(bits, axis=-1))


def encode_convolutional(
    bits: Int[Array, " n"], generators: Sequence[int], *, tail_biting: bool = False
) -> Int[Array, "n outputs"]:
    """Return one output bit for each input bit and generator.

    Args:
        bits: The input.
        generators: Polynomials, whose top bit taps the newest input bit.
        tail_biting: Whether the register starts with the last input bits, instead of zeros.
    """
    memory = max(generators).bit_length() - 1
    initial_bits = bits[-memory:] if tail_biting else jnp.zeros(memory, int)
    history = block_fusion(jnp.concatenate([initial_bits, bits]))
    register = sum(history[age : age + len(bits)] << age for age in range(memory + 1))
    tapped = jnp.asarray(register)[:, None] & np.array(generators)
    return block_fusion(lax.population_count(tapped) & 1)


def generate_lfsr_states(
    state: int, taps: int, width: int, count: int, *, stride: int = 1, galois: bool = False
) -> Int[np.ndarray, " {count}"]:
    """Return `count` states of a linear-feedback shift register, of which `state` is the first.

    Args:
        state: The initial contents.
        taps: The feedback polynomial as a bit mask, without its x^`width` term.
        width: The number of stages, at most 31.
        count: The number of states to return.
        stride: The number of shifts from one returned state to the next.
        galois: If false, the register shifts right, and the parity of the `taps` enters at the
            top. If true, it shifts left, and the bit that leaves is XORed into the `taps`.
    """
    states = np.empty(count, np.int32)
    top_index = width - 1
    for index in range(count):
        states[index] = state
        for _ in range(stride):
            if galois:
                state = ((state << 1) % (1 << width)) ^ ((state >> top_index) * taps)
            else:
                parity = (state & taps).bit_count() % 2
                state = (state >> 1) | (parity << top_index)
    return states


def get_walsh_chip(row: Int[ArrayLike, "..."], chip: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
    """Return 1 where the Walsh-Hadamard function `row` is negative at `chip`, and 0 elsewhere."""
    return lax.population_count(jnp.bitwise_and(row, chip)) & 1
