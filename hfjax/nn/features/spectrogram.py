"""Spectrograms, and the modulation spectra derived from them."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from hfjax.backend.dispatch import block_fusion
from hfjax.core.arithmetic import ceil_div
from hfjax.dsp.split_complex import abs_squared, map_real_imag
from hfjax.dsp.stft import make_sine_window


def compute_spectrogram(
    samples: Inexact[Array, "b n"], size: int, hop: int, bin_count: int
) -> Float[Array, "b frames bins"]:
    """Return power relative to its mean, in Hann frames of `size` samples centred on each `hop`.

    Audio gives its lowest `bin_count` bins. IQ gives all `size`, from the lowest frequency.
    """
    frame_count = ceil_div(samples.shape[1], hop)
    hops_per_frame = ceil_div(size, hop)
    before = max(size - hop, 0) // 2
    after = (frame_count + hops_per_frame - 1) * hop - before - samples.shape[1]

    def extract_frames(x: Array) -> Array:
        hops = block_fusion(jnp.pad(x, ((0, 0), (before, after)))).reshape(len(x), -1, hop)
        shifted = [hops[:, first : first + frame_count] for first in range(hops_per_frame)]
        frames = block_fusion(jnp.concatenate(shifted, axis=2))
        return frames[..., :size] * make_sine_window(size) ** 2

    frames = map_real_imag(extract_frames, samples)
    if jnp.iscomplexobj(samples):
        power = jnp.fft.fftshift(abs_squared(jnp.fft.fft(frames)), axes=2)
    else:
        power = abs_squared(jnp.fft.rfft(frames))[..., :bin_count]
    power = block_fusion(power)
    return power / (power.mean((1, 2), keepdims=True) + 1e-20)


def compute_modulation_spectra(power: Float[Array, "b frames bins"]) -> Float[Array, "b lines"]:
    """Return two log spectra over time, in which a baud is a line wherever the signal is tuned.

    The first sums the spectra of each bin's magnitude. The second is that of the spectral flux.
    Each has `frames // 2` lines.
    """
    magnitude = block_fusion(jnp.sqrt(power).swapaxes(1, 2))
    flux = jnp.pad((jnp.diff(magnitude, axis=2) ** 2).sum(1), ((0, 0), (1, 0)))
    spectra = (
        block_fusion(abs_squared(jnp.fft.rfft(magnitude))).sum(1)[:, 1:],
        abs_squared(jnp.fft.rfft(flux))[:, 1:],
    )
    relative = [spectrum / (spectrum.mean(1, keepdims=True) + 1e-20) for spectrum in spectra]
    return jnp.concatenate([jnp.log(spectrum + 0.03) for spectrum in relative], axis=1)
