"""Matches of a complex baseband with the sync sequences of the 2400 Bd serial-tone modems.

Unlike `sync_correlation`, this matches at one point a symbol, with no resampling. Trained weights
depend on the sequences, so they do not follow the protocol definitions.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Int

from hfjax.dsp.split_complex import abs_squared, map_real_imag, multiply_signals
from hfjax.nn.features.sync_correlation import list_known_sequences
from hfjax.waveforms import ale3g, ale3g_tables
from hfjax.waveforms.ale3g import BAUD

# A longer template would slip by a symbol under a sound card's clock error.
_MAX_TEMPLATE_SYMBOLS = 3072
_GUARD_START = "54744761060402346575472342754331420034414533222000556162164325275234042770426274"
_BW1_PN = "0603320572305103507703226606760751307773777146770637315010450440"


def _list_sequences() -> dict[int, list[Int[np.ndarray, " n"]]]:
    """The sequences, by the lag in symbols of their phase steps. Negative symbols are data."""
    (symbol_lag, framed), (walsh_lag, spread) = list_known_sequences(_MAX_TEMPLATE_SYMBOLS).items()
    # A real radio sends another guard, and other preambles for BW1 and BW3, than the paper's modes.
    bw0_preamble, _, _, *others = framed
    bw0_pn = ale3g_tables.BW0_BW1_PN
    guard = np.concatenate([list(map(int, _GUARD_START)), bw0_pn[64:112], bw0_pn[128:256]])
    bw2_retransmission = ale3g.generate_bw2_pn(_MAX_TEMPLATE_SYMBOLS, 1).copy()
    bw2_retransmission[64:][np.arange(_MAX_TEMPLATE_SYMBOLS - 64) % 48 < 32] = -1
    periods = list(map(int, _BW1_PN)), ale3g_tables.BW3_PN
    repeated = [np.resize(period, _MAX_TEMPLATE_SYMBOLS * 3 // 4) for period in periods]
    return {
        symbol_lag: [bw0_preamble, *others, guard, bw2_retransmission],
        walsh_lag: spread + repeated,
    }


@functools.cache
def _make_filters(symbol_count: int) -> dict[int, Complex[np.ndarray, "sequences symbols"]]:
    """The spectra of each sequence's phase steps, conjugated and from the lowest frequency up."""

    def make_filter(symbols: np.ndarray, lag: int) -> Complex[np.ndarray, " symbols"]:
        points = np.where(symbols < 0, 0, np.exp(0.25j * np.pi * symbols))[:symbol_count]
        steps = points[lag:] * points[:-lag].conj()
        # A steady tone has constant steps, and must not match.
        steps -= (steps != 0) * steps.sum() / np.count_nonzero(steps)
        spectrum = np.fft.fftshift(np.fft.fft(steps, symbol_count))
        return (spectrum.conj() / np.linalg.norm(steps)).astype(np.complex64)

    return {
        lag: np.stack([make_filter(symbols, lag) for symbols in sequences])
        for lag, sequences in _list_sequences().items()
    }


def compute_sync_peaks(baseband: Complex[Array, "b n"], rate_hz: float) -> Float[Array, "b k"]:
    """Return the logarithm of each sequence's correlation peak over that of noise.

    Phase steps are correlated, so tuning error has no effect. `rate_hz` must be at least `BAUD`.
    """
    half = int(baseband.shape[1] * BAUD / rate_hz) // 2
    products = []
    for lag, filters in _make_filters(2 * half).items():
        shift = functools.partial(jnp.roll, shift=round(lag * rate_hz / BAUD), axis=1)
        steps = jnp.fft.fft(multiply_signals(baseband, jnp.conj(map_real_imag(shift, baseband))))
        band = jnp.concatenate([steps[:, -half:], steps[:, :half]], axis=1)
        gain = lax.rsqrt(abs_squared(band).mean(1, keepdims=True) + 1e-12)
        band = map_real_imag(functools.partial(jnp.multiply, gain), band)
        products.append(multiply_signals(band[:, None], jnp.asarray(filters)))
    peaks = abs_squared(jnp.fft.ifft(jnp.concatenate(products, axis=1))).max(2)
    # Noise gives a correlation of mean power 1 / (2 * half), and peaks of about 8 times that.
    return jnp.log1p(peaks * (2 * half / 8))
