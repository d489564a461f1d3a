"""One modulator for every linear scheme: symbols weight a bank of pulses.

PSK has one pulse, and a multi-tone modem has one for each tone. So has FSK with an integer number
of cycles in a symbol, whose weights are one-hot.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Inexact, Int

from hfjax.backend.dispatch import block_fusion
from hfjax.core.arithmetic import ceil_div
from hfjax.dsp.dynamic_modulators import compute_fixed_point_time
from hfjax.dsp.filters import root_raised_cosine
from hfjax.dsp.oscillator import accumulate_phase, make_phasor
from hfjax.dsp.split_complex import map_real_imag
from hfjax.dsp.window import Window

Symbols = Callable[[Int[Array, " symbols"]], Inexact[Array, "symbols pulses"]]
"""The weights of consecutive symbols, given their indices, which may lie outside the burst."""
type _Term = tuple[Float[Array, "rows symbols pulses"], Float[np.ndarray, "support pulses frame"]]
"""Real weights, and the real taps that filter them."""

_VECTOR_LENGTH = 8
_MIN_FRAME_SAMPLES = 32
_MAX_FRAME_SYMBOLS = 64
_MAX_FRAME_SAMPLES = 1 << 17
_TABLE_PHASES = 1 << 14


@dataclass(frozen=True, eq=False)
class PulseBank:
    """Pulses at `baud`. `shape(t)` gives them at times t in symbols, for `first` <= t < `last`."""

    baud: float
    first: int
    last: int
    shape: Callable[[Float[np.ndarray, " t"]], Inexact[np.ndarray, "t pulses"]]

    def sample_pulses(self, time: Float[np.ndarray, "*t"]) -> Complex[np.ndarray, "*t pulses"]:
        """Return every pulse at `time` in symbols, and zero outside the support."""
        is_inside = (time >= self.first) & (time < self.last)
        values = self.shape(time.ravel()).reshape(*time.shape, -1)
        return np.where(is_inside[..., None], values, 0).astype(np.complex64)


def pulse_train(symbols: Symbols, bank: PulseBank, window: Window) -> Complex[Array, " n"]:
    """Return the sum over m and k of `symbols(m)[k] * pulse_k(t * baud - m)`.

    Args:
        symbols: The weight of each pulse, given consecutive symbol indices.
        bank: The pulses and their baud.
        window: The samples, at whose times t the sum is evaluated.
    """
    period = Fraction(str(window.rate_hz)) / Fraction(str(bank.baud))
    if period.denominator > _MAX_FRAME_SYMBOLS or period.numerator > _MAX_FRAME_SAMPLES:
        return _modulate_by_lookup(symbols, bank, window)
    frame_samples, frame_symbols = period.numerator, period.denominator
    is_short = frame_symbols == 1 and _VECTOR_LENGTH % frame_samples == 0
    if is_short and _compute_frame_taps(bank, frame_samples, 1).shape[1] == 1:
        return _modulate_frames(_filter_directly, symbols, bank, window, frame_samples, 1)
    period_count = ceil_div(_MIN_FRAME_SAMPLES, frame_samples)
    frame_shape = period_count * frame_samples, period_count * frame_symbols
    return _modulate_frames(_filter_by_matmul, symbols, bank, window, *frame_shape)


def _modulate_frames(
    apply_filter: Callable[[Sequence[_Term], int], Array],
    symbols: Symbols,
    bank: PulseBank,
    window: Window,
    frame_samples: int,
    frame_symbols: int,
) -> Complex[Array, " n"]:
    """`frame_symbols` symbols last exactly `frame_samples` samples, so frames share their taps."""
    first_frame = window.start // frame_samples
    offset = window.start % frame_samples
    max_offset = offset if isinstance(offset, int) else frame_samples - 1
    # Whole vectors of samples.
    frame_step = ceil_div(_VECTOR_LENGTH, frame_samples)
    frame_count = frame_step * ceil_div(window.count + max_offset, frame_step * frame_samples)
    taps = _compute_frame_taps(bank, frame_samples, frame_symbols)
    first_symbol = first_frame * frame_symbols + 1 - bank.last
    # A frame reads several consecutive rows of `frame_symbols` symbols.
    row_count = frame_count + ceil_div(len(taps), frame_symbols) - 1
    weights = symbols(first_symbol + jnp.arange(row_count * frame_symbols))

    def split_into_rows(part: Array) -> Array:
        return block_fusion(part).reshape(row_count, frame_symbols, -1)

    def sum_terms(*terms: _Term) -> Array:
        # Zero taps, as at baseband, are skipped.
        samples = apply_filter([term for term in terms if term[1].any()] or terms, frame_count)
        return lax.dynamic_slice_in_dim(samples, offset, window.count, allow_negative_indices=False)

    real = split_into_rows(weights.real)
    if not jnp.iscomplexobj(weights):
        return lax.complex(sum_terms((real, taps.real)), sum_terms((real, taps.imag)))
    imag = split_into_rows(weights.imag)
    return lax.complex(
        sum_terms((real, taps.real), (imag, -taps.imag)),
        sum_terms((real, taps.imag), (imag, taps.real)),
    )


def _filter_by_matmul(terms: Sequence[_Term], frame_count: int) -> Float[Array, " n"]:
    """Return the samples of `frame_count` frames, summed over `terms` in one matmul."""

    def split_into_frames(rows: Array, taps: np.ndarray) -> Array:
        # Static slices: a gather's result would need a transposed copy under `vmap`.
        offsets = range(0, len(taps), rows.shape[1])
        slices = [rows[k : k + frame_count, : len(taps) - at] for k, at in enumerate(offsets)]
        return block_fusion(jnp.concatenate(slices, axis=1))

    frames = jnp.concatenate([split_into_frames(*term) for term in terms], axis=1)
    matrix = np.concatenate([taps.reshape(-1, taps.shape[-1]) for _, taps in terms])
    return jnp.dot(frames.reshape(frame_count, -1), matrix, precision="highest").ravel()


def _filter_directly(terms: Sequence[_Term], frame_count: int) -> Float[Array, " n"]:
    """`_filter_by_matmul` for one pulse, and frames of one symbol that divide a vector.

    With each weight repeated for its samples, a tap is one multiply-add of consecutive values.
    A matmul would need frames of several symbols, whose matrix has many zeros.
    """
    products = []
    for rows, taps in terms:
        frame_samples = taps.shape[-1]
        repeated = block_fusion(jnp.broadcast_to(rows[:, 0], (len(rows), frame_samples))).ravel()
        for index, coefficients in enumerate(np.tile(taps[:, 0], _VECTOR_LENGTH // frame_samples)):
            values = repeated[index * frame_samples : (index + frame_count) * frame_samples]
            products.append(values.reshape(-1, _VECTOR_LENGTH) * coefficients)
    return block_fusion(functools.reduce(jnp.add, products)).ravel()


@functools.lru_cache(maxsize=32)
def _compute_frame_taps(
    bank: PulseBank, frame_samples: int, frame_symbols: int
) -> Complex[np.ndarray, "support pulses n"]:
    symbol_index = np.arange(1 - bank.last, frame_symbols - bank.first)
    time = np.arange(frame_samples) * frame_symbols / frame_samples
    return bank.sample_pulses(time - symbol_index[:, None]).transpose(0, 2, 1)


def _modulate_by_lookup(symbols: Symbols, bank: PulseBank, window: Window) -> Complex[Array, " n"]:
    """For rates with no short common period with the baud: look each pulse up in a fine table."""
    symbols_per_sample = bank.baud / window.rate_hz
    symbol_index, fraction = compute_fixed_point_time(window, bank.baud)
    phase_index = fraction // np.uint32(2**32 // _TABLE_PHASES)

    first_symbol = symbol_index[0] + 1 - bank.last
    symbol_count = int(window.count * symbols_per_sample) + 2 + bank.last - bank.first
    weights = symbols(first_symbol + jnp.arange(symbol_count))
    lags = np.arange(bank.first, bank.last)
    table = bank.sample_pulses(lags[:, None] + (np.arange(_TABLE_PHASES) + 0.5) / _TABLE_PHASES)

    def add_lag(total: Array, lag_and_pulses: tuple) -> tuple[Array, None]:
        lag, pulses = lag_and_pulses
        for k in range(weights.shape[1]):
            total += weights[symbol_index - lag - first_symbol, k] * pulses[phase_index, k]
        return total, None

    return lax.scan(add_lag, jnp.zeros(window.count, jnp.complex64), (lags, table))[0]


def psk(
    phases: Callable[[Int[Array, " m"]], Int[Array, " m"]],
    window: Window,
    *,
    order: int,
    baud: float,
    carrier_hz: float,
    roll_off: float,
    length: int | None = None,
) -> Complex[Array, " n"]:
    """Return root-raised-cosine PSK of unit power. Symbol m peaks at (m + 1/2) / `baud`.

    Args:
        phases: The constellation index, below `order`, given consecutive symbol indices.
        window: The samples to compute.
        order: The number of constellation points.
        baud: Symbols per second.
        carrier_hz: The carrier's frequency.
        roll_off: The pulse's excess bandwidth, above 0 and at most 1.
        length: The number of symbols, or None for an unbounded transmission.
    """

    def compute_weights(index: Int[Array, " m"]) -> Complex[Array, "m 1"]:
        is_on = (index >= 0) if length is None else (index >= 0) & (index < length)
        # The pulse includes the carrier, so each symbol takes the carrier's phase at its start.
        phase = accumulate_phase(1 / order, phases(index))
        phase += accumulate_phase(carrier_hz / baud, index)
        weights = make_phasor(phase, is_on.astype(jnp.float32))
        return map_real_imag(lambda part: part[:, None], weights)

    return pulse_train(compute_weights, _make_psk_bank(baud, carrier_hz, roll_off), window)


@functools.cache
def _make_psk_bank(baud: float, carrier_hz: float, roll_off: float) -> PulseBank:
    def compute_pulse(time: Float[np.ndarray, " t"]) -> Complex[np.ndarray, "t 1"]:
        carrier = np.exp(2j * np.pi * carrier_hz / baud * time)
        return (root_raised_cosine(time - 0.5, roll_off) * carrier)[:, None]

    # Smaller roll-offs ring for longer; this keeps the truncated tails near -50 dB.
    half_width = round(2.1 / roll_off)
    return PulseBank(baud, -half_width, half_width + 1, compute_pulse)
