"""What inference must know of a model, in a form that needs no JAX."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Inexact

from hfjax.core.types import NOISE, UNKNOWN, Sampling

Preprocessing = Literal["unit-power", "none"]
"""How windows are scaled. Only plug-in networks from version-1 files have "none"."""
_MIN_MODE_FRACTION = 0.8


@dataclass(frozen=True)
class ModelCard:
    """A model's input and output. The fields are the keys of `card` in an export's header.

    Attributes:
        classes: The class names, in the order of the output.
        protocols: Each class's protocol.
        window: Samples in one window.
        rate_hz: The sample rate.
        iq: Whether samples are complex.
        offset_hz: In IQ, the position of the dial frequency.
        aligned: Whether the model was trained only on the starts of transmissions.
        preprocessing: The scaling that the model applies to each window.
        hop_count: How many consecutive hops around a window's middle the model also classifies
            separately. It is 0 for most networks.
        hop_samples: The samples in each of those hops.
    """

    classes: tuple[str, ...]
    protocols: tuple[str, ...]
    window: int
    rate_hz: float
    iq: bool
    offset_hz: float
    aligned: bool
    preprocessing: Preprocessing = "unit-power"
    hop_count: int = 0
    hop_samples: int = 0

    @property
    def sampling(self) -> Sampling:
        """The format of the model's input."""
        return Sampling(self.rate_hz, self.iq, self.offset_hz)

    @property
    def dtype(self) -> np.dtype:
        """The type of sample that the model computes with."""
        return np.dtype(np.complex64 if self.iq else np.float32)

    def choose_mode(self, protocol: str, weights: Float[np.ndarray, " classes"]) -> str | None:
        """Return the mode that has over 80% of `protocol`'s total in `weights`, or else None.

        `noise` and `unknown` have no modes, nor has a model whose classes are protocols.
        """
        if self.classes == self.protocols or protocol in (NOISE, UNKNOWN):
            return None
        mode_weights = weights * [name == protocol for name in self.protocols]
        is_decided = mode_weights.max() > _MIN_MODE_FRACTION * mode_weights.sum()
        return self.classes[mode_weights.argmax()] if is_decided else None

    def generate_noise(self, count: int) -> Inexact[np.ndarray, "count window"]:
        """Return `count` seeded windows of Gaussian noise, to warm up, time or check a runtime."""
        shape = count, self.window * (1 + self.iq)
        return np.random.default_rng(0).standard_normal(shape, np.float32).view(self.dtype)
