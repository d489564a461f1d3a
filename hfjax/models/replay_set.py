"""Embeddings of labelled windows, which stand in for a model's training data when it is taught.

A `.replay` file is an `.npz` of `codes`, `scale` and `label`, with `version` and `model`, a hash of
the weights and classes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_PREFIX = "replay-set/"
_MAX_CODE = 127


class ReplaySet(NamedTuple):
    """Each embedding is its row of `codes` times its `scale`. `label` indexes a model's classes."""

    codes: Int[np.ndarray, "n width"]
    scale: Float[np.ndarray, " n"]
    label: Int[np.ndarray, " n"]

    @classmethod
    def from_embeddings(
        cls, embeddings: Float[np.ndarray, "n width"], label: Int[np.ndarray, " n"]
    ) -> "ReplaySet":
        """Quantise `embeddings` to 8 bits."""
        scale = np.maximum(abs(embeddings).max(1), 1e-20).astype(np.float32) / _MAX_CODE
        codes = np.rint(embeddings / scale[:, None]).astype(np.int8)
        return cls(codes, scale, label.astype(np.int16))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], class_count: int) -> "ReplaySet | None":
        """Invert `to_arrays`, or return None if `arrays` has no replay set.

        Raises `KeyError` for a missing array, and `ValueError` for an invalid one.
        """
        if not any(name.startswith(_PREFIX) for name in arrays):
            return None
        codes, scale, label = (arrays[_PREFIX + name] for name in cls._fields)
        is_valid = (
            (codes.dtype, scale.dtype, label.dtype) == (np.int8, np.float32, np.int16)
            and codes.ndim == 2
            and scale.shape == label.shape == codes.shape[:1]
            and np.isfinite(scale).all()
            and ((label >= 0) & (label < class_count)).all()
        )
        if not is_valid:
            raise ValueError("the replay set has invalid types, shapes or labels")
        return cls(codes, scale, label)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields, under names that no layer's array can have."""
        return {_PREFIX + name: array for name, array in self._asdict().items()}

    @property
    def embeddings(self) -> Float[np.ndarray, "n width"]:
        """The embeddings, within 0.4% of each one's largest value."""
        return self.codes * self.scale[:, None]

    def append_rows(self, other: "ReplaySet") -> "ReplaySet":
        """Return these rows and then those of `other`."""
        return ReplaySet(*map(np.concatenate, zip(self, other, strict=True)))
