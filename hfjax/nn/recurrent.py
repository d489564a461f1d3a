"""Recurrent layers over (features, steps, batch), from a state of zeros."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from hfjax.backend.dispatch import block_fusion
from hfjax.nn.composite import composite_op
from hfjax.nn.initialisers import draw_glorot_weights, draw_uniform_weights
from hfjax.nn.linear import Dense, GlorotDense, apply_linear


@composite_op
def run_gru(
    x: Float[Array, "inputs steps b"],
    weight: Float[Array, "gates inputs"],
    bias: Float[Array, " gates"],
    recurrent: Float[Array, "gates hidden"],
    candidate_bias: Float[Array, " hidden"],
) -> Float[Array, "hidden steps b"]:
    """Return every state of a GRU with PyTorch's equations and gate order.

    `weight` and `bias` act on the input and `recurrent` on the state. `candidate_bias` is added
    to the candidate's recurrent term before the reset gate scales it.
    """
    column_bias = candidate_bias[:, None]

    def run_step(state: Array, input_projection: Array) -> tuple[Array, Array]:
        reset, update, candidate = jnp.split(input_projection, 3)
        recurrent_reset, recurrent_update, recurrent_candidate = jnp.split(recurrent @ state, 3)
        reset = jax.nn.sigmoid(reset + recurrent_reset)
        candidate = jnp.tanh(candidate + reset * (recurrent_candidate + column_bias))
        state = candidate + jax.nn.sigmoid(update + recurrent_update) * (state - candidate)
        return state, state

    initial_state = jnp.zeros((len(candidate_bias), x.shape[-1]))
    _, states = lax.scan(run_step, initial_state, apply_linear(x, weight, bias).swapaxes(0, 1))
    return states.swapaxes(0, 1)


@composite_op
def run_bidirectional_gru(
    x: Float[Array, "inputs steps b"], forward: list[Array], backward: list[Array]
) -> Float[Array, "both steps b"]:
    """Concatenate `run_gru` of `x` and of its time reversal, given each direction's weights."""
    return jnp.concatenate([run_gru(x, *forward), run_gru(jnp.flip(x, 1), *backward)])


class _GruWeights(nnx.Module):
    def __init__(self, inputs: int, hidden: int, rngs: nnx.Rngs) -> None:
        self.from_input = Dense(inputs, 3 * hidden, rngs)
        self.recurrent = draw_uniform_weights(rngs, (3 * hidden, hidden))
        self.candidate_bias = nnx.Param(jnp.zeros(hidden))

    def get_arrays(self) -> list[Array]:
        weights = self.from_input.weight, self.from_input.bias, self.recurrent, self.candidate_bias
        return [weight[...] for weight in weights]


class BidirectionalGru(nnx.Module):
    """Returns each direction's states in the order computed, so step -1 has read all the input."""

    def __init__(self, inputs: int, hidden: int, rngs: nnx.Rngs) -> None:
        self.forward = _GruWeights(inputs, hidden, rngs)
        self.backward = _GruWeights(inputs, hidden, rngs)

    def __call__(self, x: Float[Array, "inputs steps b"]) -> Float[Array, "both steps b"]:
        return run_bidirectional_gru(x, self.forward.get_arrays(), self.backward.get_arrays())


class Lstm(nnx.Module):
    """An LSTM with one bias and PyTorch's gate order. It returns its last state."""

    def __init__(self, inputs: int, hidden: int, rngs: nnx.Rngs) -> None:
        self.from_input = GlorotDense(inputs, 4 * hidden, rngs)
        # The forget gate starts open, as in Keras.
        self.from_input.bias = nnx.Param(jnp.repeat(jnp.array([0.0, 1, 0, 0]), hidden))
        self.recurrent = draw_glorot_weights(rngs, (4 * hidden, hidden))

    def __call__(self, x: Float[Array, "inputs steps b"]) -> Float[Array, "hidden b"]:
        recurrent = self.recurrent[...]

        def run_step(
            carry: tuple[Array, Array], input_projection: Array
        ) -> tuple[tuple[Array, Array], None]:
            state, cell = carry
            gates = input_projection + recurrent @ state
            input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4)
            cell = jax.nn.sigmoid(forget_gate) * cell
            cell += jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
            return (jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell), None

        zeros = jnp.zeros((recurrent.shape[1], x.shape[-1]))
        input_projections = block_fusion(self.from_input(x).swapaxes(0, 1))
        (state, _), _ = lax.scan(run_step, (zeros, zeros), input_projections)
        return state
