"""A pulse's ambiguity function, in the forms that the radar networks read."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from hfjax.backend.dispatch import block_fusion
from hfjax.dsp import ambiguity
from hfjax.nn.layout import to_frame

_FLOOR = 0.01


def compute_ambiguity_images(
    samples: Inexact[Array, "b n"], sizes: tuple[int, ...]
) -> list[Float[Array, "_size _size b"]]:
    """Return the ambiguity function as a (Doppler, delay) image of each of `sizes`."""
    planes = to_frame(samples)[0]
    planes = jnp.pad(planes, ((0, 2 - len(planes)), (0, 0), (0, 0)))
    return [block_fusion(image) for image in ambiguity.compute_images(planes, sizes)]


def compute_ambiguity_features(
    samples: Inexact[Array, "b n"], size: int, bin_count: int, log_values: bool
) -> Float[Array, "features b"]:
    """Return the features of an image of `size`, on logarithmic axes of `bin_count` bins.

    With `log_values`, they are taken from the image's logarithm.
    """
    (image,) = compute_ambiguity_images(samples, (size,))
    image = jnp.log(image + _FLOOR) if log_values else image
    return block_fusion(ambiguity.compute_features(image, bin_count))


def compute_relative_power(images: list[Float[Array, "_size _size b"]]) -> Float[Array, "pixels b"]:
    """Return the squares of all pixels over their mean, less 1.

    The subtraction removes the noise floor, which would dominate the first training steps.
    """
    squares = jnp.concatenate([(x * x).reshape(-1, x.shape[-1]) for x in images])
    return block_fusion(squares / (squares.mean(0) + _FLOOR**2) - 1)
