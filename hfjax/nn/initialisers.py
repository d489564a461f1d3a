"""Initial weights, of shape (outputs, inputs, *kernel)."""

import math
from collections.abc import Callable

from flax import nnx

from hfjax.dsp import random

Initialiser = Callable[[nnx.Rngs, tuple[int, ...]], nnx.Param]


def draw_uniform_weights(
    rngs: nnx.Rngs, shape: tuple[int, ...], fan_in: int | None = None
) -> nnx.Param:
    """Draw uniformly within 1 / sqrt(`fan_in`), which defaults to the inputs of one output."""
    variates = random.draw_uniform(rngs.params(), math.prod(shape)).reshape(shape)
    return nnx.Param((2 * variates - 1) / math.sqrt(fan_in or math.prod(shape[1:])))


def draw_glorot_weights(rngs: nnx.Rngs, shape: tuple[int, ...]) -> nnx.Param:
    """Draw as Keras and MATLAB do by default, in which the published networks were trained."""
    fan_sum = (shape[0] + shape[1]) * math.prod(shape[2:])
    return nnx.Param(draw_uniform_weights(rngs, shape, fan_sum)[...] * math.sqrt(6))
