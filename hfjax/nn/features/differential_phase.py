"""Features of a complex signal that no carrier phase changes."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hfjax.backend.dispatch import block_fusion

# Added to the power, so that the phase of a weak sample counts for little.
_POWER_FLOOR = 0.01


def compute_differential_phase(
    planes: Float[Array, "2 scales steps b"], lags: tuple[int, ...]
) -> Float[Array, "features steps b"]:
    """Return the envelope and, for each of `lags` (in steps), four functions of the phase step.

    These are its cosine and sine, and the cosines of 2 and 4 times it, which fold BPSK's and
    QPSK's steps onto one point. `planes` holds the real and imaginary parts.
    """
    power = planes[0] * planes[0] + planes[1] * planes[1] + _POWER_FLOOR
    phasor = block_fusion(planes * lax.rsqrt(power))
    features = [jnp.sqrt(power)]
    for lag in lags:
        delayed = jnp.pad(phasor, ((0, 0), (0, 0), (lag, 0), (0, 0)))[:, :, : planes.shape[2]]
        real = block_fusion(phasor[0] * delayed[0] + phasor[1] * delayed[1])
        imag = block_fusion(phasor[1] * delayed[0] - phasor[0] * delayed[1])
        doubled = real * real - imag * imag
        features += [real, imag, doubled, doubled * doubled - 4 * (real * imag) ** 2]
    return block_fusion(jnp.concatenate(features))
