"""Features that separate serial-tone modems with the same spectrum: autocorrelation, and
correlation with known sequences. Both are invariant to frequency offset."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from hfjax.dsp.split_complex import abs_squared, map_real_imag, multiply_signals
from hfjax.waveforms import ale3g, ale3g_tables, serial_sequences
from hfjax.waveforms.ale3g import BAUD, CARRIER_HZ

TOP_HZ = CARRIER_HZ + BAUD / 2
_UNKNOWN = -1
_WHITENING_BINS, _LAGS_PER_POOL = 64, 8
# A Walsh function recurs after this many chips, so steps this long do not depend on the data.
_WALSH_CHIPS = 16


def list_known_sequences(count: int) -> dict[int, list[Int[np.ndarray, " n"]]]:
    """Return the known sequences, keyed by the lag in symbols of their phase differences."""
    preambles = [ale3g.BURSTS[f"ale3g-bw{number}"].preamble for number in (0, 1, 3)]
    bw2_data = np.where(np.arange(2880) % 48 < 32, _UNKNOWN, ale3g.generate_bw2_pn(64 + 2880)[64:])
    return {
        1: [
            *preambles,
            np.concatenate([ale3g.BURSTS["ale3g-bw2"].preamble, bw2_data]),
            np.resize(
                np.where(
                    serial_sequences.STANAG4285_IS_DATA, _UNKNOWN, serial_sequences.STANAG4285_FRAME
                ),
                count,
            ),
            np.resize(serial_sequences.MIL110A_SCRAMBLER, count),
        ],
        _WALSH_CHIPS: [np.resize(ale3g_tables.BW0_BW1_PN, count), ale3g_tables.BW4_PN],
    }


@functools.cache
def _design_matched_filters(size: int) -> dict[int, Complex[np.ndarray, "sequences size"]]:
    """Matched filters for each sequence's phase steps, at two samples a symbol."""

    def design_filter(symbols: Int[np.ndarray, " n"], lag: int) -> Complex[np.ndarray, " size"]:
        points = np.where(symbols == _UNKNOWN, 0, np.exp(0.25j * np.pi * symbols))[: size // 2]
        steps = np.zeros(size, complex)
        steps[2 * lag : 2 * len(points) : 2] = points[lag:] * points[:-lag].conj()
        # A steady tone has a constant phase step, and must not match.
        steps -= steps.mean()
        return (np.fft.fft(steps).conj() / np.linalg.norm(steps)).astype(np.complex64)

    known = list_known_sequences(size // 2)
    return {lag: np.stack([design_filter(symbols, lag) for symbols in known[lag]]) for lag in known}


def _get_baseband_size(window: int, rate_hz: float) -> int:
    return round(window * 2 * BAUD / rate_hz)


def get_feature_counts(window: int, rate_hz: float) -> tuple[int, int]:
    """Return the lengths of the two features, for `window` samples at `rate_hz`."""
    size = _get_baseband_size(window, rate_hz)
    return sum(map(len, _design_matched_filters(size).values())), size // 2 // _LAGS_PER_POOL


def compute_sync_features(
    audio: Float[Array, "b n"], rate_hz: float
) -> tuple[Float[Array, "b sequences"], Float[Array, "b lags"]]:
    """Return each sequence's matched-filter peak and the pooled autocorrelation of `audio`, as
    logarithms relative to noise. `rate_hz` must exceed twice `TOP_HZ`."""
    batch, window = audio.shape
    size = _get_baseband_size(window, rate_hz)
    half = size // 4 // _WHITENING_BINS * _WHITENING_BINS
    centre = round(CARRIER_HZ * window / rate_hz)
    bands = jnp.fft.rfft(audio)[:, centre - half : centre + half].reshape(
        batch, -1, _WHITENING_BINS
    )
    # Whitening keeps a strong carrier, or a peak of the receiver's filter, from dominating.
    power = abs_squared(bands).mean(2, keepdims=True)
    gain = (power + 1e-3 * power.mean(1, keepdims=True) + 1e-20) ** -0.5
    band = map_real_imag(
        lambda x: jnp.pad((x * gain).reshape(batch, -1), ((0, 0), (0, size - 2 * half))), bands
    )
    # The band now sits off centre, which rotates every phase step equally.
    symbols = jnp.fft.ifft(band)
    density = abs_squared(band)

    def find_peaks(lag: int, templates: Complex[np.ndarray, "k size"]) -> Array:
        steps = multiply_signals(
            symbols, jnp.conj(map_real_imag(lambda x: jnp.roll(x, 2 * lag, 1), symbols))
        )
        match = jnp.fft.ifft(multiply_signals(jnp.fft.fft(steps)[:, None], jnp.asarray(templates)))
        return abs_squared(match).max(2) / (abs_squared(steps).mean(1, keepdims=True) + 1e-30)

    peaks = jnp.concatenate(
        [find_peaks(*item) for item in _design_matched_filters(size).items()], axis=1
    )
    pool_count = get_feature_counts(window, rate_hz)[1]
    autocorrelation = abs_squared(jnp.fft.rfft(density)[:, : pool_count * _LAGS_PER_POOL])
    autocorrelation = autocorrelation.reshape(batch, pool_count, -1).max(2) / (
        (density**2).sum(1, keepdims=True) + 1e-30
    )
    return jnp.log1p(peaks / 8), jnp.log1p(autocorrelation / 8)
