"""Constellations of unit mean power, each tiled to 64 points so that they form one table."""

from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Int
from pydantic import AfterValidator

from hfjax.core.errors import UserError, format_choices
from hfjax.dsp.dynamic_modulators import take_clipped
from hfjax.dsp.split_complex import map_real_imag

POINT_COUNT = 64
_Points = Complex[np.ndarray, " _"]


def _make_rings(phase_count: int, ring_count: int = 1, step_db: float = 0.0) -> _Points:
    radii = 10 ** (-step_db * np.arange(ring_count) / 20)
    return np.outer(radii, np.exp(2j * np.pi * np.arange(phase_count) / phase_count)).ravel()


def _make_square(*levels: float) -> _Points:
    axis = np.concatenate([levels, np.negative(levels)])
    return (axis[:, None] + 1j * axis).ravel()


def _reflect_octant(*points: complex) -> _Points:
    quadrant = np.concatenate([points, 1j * np.conj(points)])
    return np.outer(_make_rings(4), quadrant).ravel()


_POINTS = {
    "bpsk": _make_rings(2),
    "qpsk": _make_rings(4),
    "8psk": _make_rings(8),
    "16psk": _make_rings(16),
    "16qam": _make_square(1, 3),
    "64qam": _make_square(1, 3, 5, 7),
    "32qam": np.concatenate([_make_square(1, 3), _reflect_octant(5 + 1j, 5 + 3j)]),
    # STANAG 4539 moves the corners of its QAM inwards.
    "16qam-round": np.concatenate([_make_rings(12), _make_square(0.2588)]),
    "32qam-round": np.concatenate(
        [_reflect_octant(0.8664 + 0.4994j, 0.9848 + 0.1734j), _make_square(0.1734, 0.5202)]
    ),
    "64qam-round": np.concatenate(
        [
            _make_rings(4),
            _reflect_octant(0.8229 + 0.5682j, 0.8211 + 0.153j, 0.9329 + 0.3601j),
            _make_square(0.1177, 0.3531, 0.5884),
        ]
    ),
    "8p2a-6db": _make_rings(8, 2, 6.0),
    "8p2a": _make_rings(8, 2, 8.0),
    "16p4a": _make_rings(16, 4, 4.0),
}
CONSTELLATION_NAMES = tuple(_POINTS)
_TABLE = np.concatenate(
    [
        np.resize(points / np.sqrt(np.mean(abs(points) ** 2)), POINT_COUNT)
        for points in _POINTS.values()
    ]
).astype(np.complex64)


def _check_name(name: str) -> str:
    if name not in _POINTS:
        raise UserError(f"unknown constellation {name!r}; {format_choices(name, _POINTS)}")
    return name


ConstellationName = Annotated[str, AfterValidator(_check_name)]


def map_to_points(
    constellation_index: Int[Array, "*n"], value: Int[Array, "*n"]
) -> Complex[Array, "*n"]:
    """Return point `value`, below 64, of a constellation given by its index in the names."""
    index = constellation_index * POINT_COUNT + value
    return map_real_imag(lambda part: take_clipped(part, index), jnp.asarray(_TABLE))
