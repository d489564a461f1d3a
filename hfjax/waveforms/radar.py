"""Twenty-three phase-coded radar pulses, at baseband, of random width and delay.

A waveform's protocol is its code's name, which its ordinary and narrow forms share.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from hfjax.backend.dispatch import block_fusion
from hfjax.core.types import SignalParameters
from hfjax.dsp.codes import generate_lfsr_states
from hfjax.dsp.oscillator import make_phasor, to_phase
from hfjax.dsp.random import draw_uniform
from hfjax.dsp.window import Window
from hfjax.waveforms.waveform import ParametricSignal, Waveform

PERIOD_S = 10.24e-6
MAX_CHIP_S = 80e-9
MAX_PULSE_S = 8e-6
DELAY_S = 0.8e-6, 1.4e-6
WIDTH_FRACTIONS = {"": (7 / 8, 1.0), "-narrow": (4 / 8, 7 / 8)}
"""A pulse's width as a fraction of its code's maximum. The two ranges do not overlap."""

# For codes whose phase changes within a chip.
_STEPS_PER_CHIP = 64
_STATE_COUNT = 2
_SEGMENT_COUNT = 4
_TIME_BANDWIDTH = 16
_GROUP_COUNT = 8


class Code(NamedTuple):
    """Phases at equal steps through a pulse of `chip_count` chips."""

    chip_count: int
    turns: Float[np.ndarray, " steps"]


def _make_code(turns: Float[np.ndarray, "*n"]) -> Code:
    return Code(turns.size, turns.ravel() % 1)


def _parse_binary_code(signs: str) -> Code:
    return _make_code(np.array([0.0 if sign in "+1" else 0.5 for sign in signs]))


def _nest_codes(outer: Code, inner: Code) -> Code:
    return _make_code(outer.turns[:, None] + inner.turns)


def _make_m_sequence(stage_count: int, tap: int) -> Code:
    """The m-sequence b[n] = b[n - stage_count] xor b[n - tap], which starts with ones."""
    length = 2**stage_count - 1
    taps = 1 | (1 << (stage_count - tap))
    bits = generate_lfsr_states(length, taps, stage_count, length) & 1
    return _make_code(np.where(bits == 1, 0.0, 0.5))


def _parse_degrees(text: str) -> Code:
    return _make_code(np.array(text.split(), float) / 360)


def _make_polytime_code(
    chip_count: int, compute_turns: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Code:
    """Quantise `compute_turns(time in segments, segment)`. A chip is the shortest state."""
    step_count = chip_count * _STEPS_PER_CHIP
    time = _SEGMENT_COUNT * (np.arange(step_count) + 0.5) / step_count
    states = np.floor(_STATE_COUNT * compute_turns(time, np.floor(time)))
    return Code(chip_count, (states / _STATE_COUNT) % 1)


def _make_msk_code(bits: Code) -> Code:
    steps = np.repeat(0.25 - bits.turns, _STEPS_PER_CHIP) / _STEPS_PER_CHIP
    return Code(bits.chip_count, (np.cumsum(steps) - steps / 2) % 1)


def _make_polyphase_codes() -> dict[str, Code]:
    m = _GROUP_COUNT
    length = m**2
    group, chip = np.mgrid[1 : m + 1, 1 : m + 1]
    index = np.arange(length)
    return {
        "p1": _make_code(-(m - 2 * group + 1) * ((group - 1) * m + chip - 1) / (2 * m)),
        # With the other sign that is in the literature, P2 is almost P1 on a shifted carrier.
        "p2": _make_code(-(m + 1 - 2 * chip) * (m + 1 - 2 * group) / (4 * m)),
        "p3": _make_code(index**2 / (2 * length)),
        "p4": _make_code(index**2 / (2 * length) - index / 2),
    }


_BARKER = {
    len(signs): _parse_binary_code(signs)
    for signs in ("+-", "++-+", "+++--+-", "+++---+--+-", "+++++--++-+-+")
}
CODES = {
    **{f"barker{n}": _BARKER[n] for n in (7, 11, 13)},
    **{
        f"combined{outer * inner}": _nest_codes(_BARKER[outer], _BARKER[inner])
        for outer, inner in ((4, 4), (2, 11), (7, 7), (13, 13))
    },
    **{f"mls{2**m - 1}": _make_m_sequence(m, tap) for m, tap in ((4, 3), (5, 3), (6, 5))},
    "mps10": _parse_binary_code("0000011010"),
    "mps25": _parse_binary_code("1001001010100000011100111"),
    "mps48": _parse_binary_code("+++-+-+-+--+-+--+--++++----++--++-++--------++--"),
    "t1": _make_polytime_code(24, lambda time, j: (time - j) * j),
    "t2": _make_polytime_code(12, lambda time, j: (time - j) * (2 * j - _SEGMENT_COUNT + 1) / 2),
    "t3": _make_polytime_code(
        32, lambda time, _: _TIME_BANDWIDTH * (time / _SEGMENT_COUNT) ** 2 / 2
    ),
    "polybarker7": _parse_degrees("0 0 106 93 317 60 271"),
    "polybarker20": _parse_degrees(
        "0 0 337 315 261 321 35 111 39 185 255 17 183 18 283 94 172 13 285 156"
    ),
    **_make_polyphase_codes(),
    "msk63": _make_msk_code(_make_m_sequence(6, 5)),
}


class PulseParameters(NamedTuple):
    """`variates` are uniform, and select the pulse's width and delay within their ranges."""

    transmission: SignalParameters
    variates: Float[Array, " 2"]


def _make_waveform(name: str, width_fractions: tuple[float, float]) -> Waveform:
    code = CODES[name]
    full_width_s = min(code.chip_count * MAX_CHIP_S, MAX_PULSE_S)
    min_width_s, max_width_s = (fraction * full_width_s for fraction in width_fractions)

    def sample_parameters(key: PRNGKeyArray) -> PulseParameters:
        variates = draw_uniform(key, 2)
        chip_rate = code.chip_count / (min_width_s + (max_width_s - min_width_s) * variates[0])
        transmission = SignalParameters(0.0, chip_rate, math.inf, chip_rate, period_s=PERIOD_S)
        return PulseParameters(transmission, variates)

    def modulate_pulse(
        parameters: PulseParameters, key: PRNGKeyArray, window: Window
    ) -> Complex[Array, " n"]:
        low, high = np.transpose([(min_width_s, max_width_s), DELAY_S]) * window.rate_hz
        width, delay = block_fusion(low + (high - low) * parameters.variates)
        index_in_period = window.indices % max(round(PERIOD_S * window.rate_hz), 1)
        fraction = (index_in_period - delay) / width
        step_index = (fraction * len(code.turns)).astype(jnp.int32)
        phase = jnp.take(to_phase(jnp.float32(code.turns)), step_index, mode="clip")
        is_on = (fraction >= 0) & (fraction < 1)
        return make_phasor(block_fusion(phase), is_on.astype(jnp.float32))

    # The main lobe's upper half-power point lies within half the chip rate.
    half_width_hz = code.chip_count / min_width_s / 2
    signal = ParametricSignal(sample_parameters, modulate_pulse)
    return Waveform(name, (-half_width_hz, half_width_hz), signal, max_gap_s=PERIOD_S)


WAVEFORMS = {
    f"radar-{name}{suffix}": _make_waveform(name, width_fractions)
    for suffix, width_fractions in WIDTH_FRACTIONS.items()
    for name in CODES
}
