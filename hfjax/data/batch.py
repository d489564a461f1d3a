"""Labelled windows, and what they mean."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Inexact, Int
from pydantic import Field, field_validator

from hfjax.core.base_config import BaseConfig
from hfjax.core.types import Sampling

MAX_CLASSES = 1025  # 1024 modes and noise


class Batch(NamedTuple):
    """Windows, as JAX or NumPy arrays. `drawn` holds the channel's parameters for each."""

    samples: Inexact[ArrayLike, "batch window"]
    label: Int[ArrayLike, " batch"]
    snr_db: Float[ArrayLike, " batch"]
    drawn: Mapping[str, ArrayLike]


class Task(BaseConfig):
    """A network's classes and input format. `window` is a length in samples."""

    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    window: int = Field(ge=1)
    rate_hz: float = Field(gt=0)
    iq: bool = False
    offset_hz: float = 0.0
    snr_bandwidth_hz: float | None = None

    @field_validator("classes")
    @classmethod
    def _check_distinct(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(classes)) < len(classes):
            raise ValueError("a class is named twice")
        return classes

    @property
    def sampling(self) -> Sampling:
        """The sample format."""
        return Sampling(self.rate_hz, self.iq, self.offset_hz)

    @property
    def dtype(self) -> np.dtype:
        """complex64 for IQ, and float32 for audio."""
        return np.dtype(np.complex64 if self.iq else np.float32)

    @property
    def window_bytes(self) -> int:
        """The size of one window."""
        return self.window * self.dtype.itemsize

    @property
    def snr_definition(self) -> str:
        """What SNR means for this data, as a phrase."""
        if self.snr_bandwidth_hz is None:
            return "as labelled in the data set, which states no bandwidth"
        return (
            f"mean signal power while transmitting over noise power in {self.snr_bandwidth_hz:g} Hz"
        )
