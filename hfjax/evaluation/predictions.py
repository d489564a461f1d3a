"""A classifier's predictions for labelled windows."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hfjax.backend.mesh import prefetch_one
from hfjax.data.batch import Batch
from hfjax.data.label_map import LabelMap
from hfjax.inference.runtime import Runtime


class _Labelled(Protocol):
    @property
    def label(self) -> Any: ...
    @property
    def snr_db(self) -> Any: ...


class Predictions(NamedTuple):
    """Each window's true label and predicted class."""

    label: Int[np.ndarray, " n"]
    snr_db: Float[np.ndarray, " n"]
    predicted: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"] | None = None
    """The probability of the predicted class."""
    by_protocol: Any = None
    """`Predictions` of protocols, each with the summed probability of its modes."""

    @classmethod
    def from_batches(
        cls, results: Iterable[tuple[_Labelled, Array | np.ndarray]], label_map: LabelMap
    ) -> "Predictions":
        """Gather predictions from pairs of a batch and its log probabilities.

        The log probabilities may have extra leading axes and padding rows, and may still be
        computing: the next pair is requested before each is read.
        """
        parts = []
        for batch, result in prefetch_one(results):
            label, snr_db = np.array(batch.label), np.array(batch.snr_db)
            log_probabilities = np.asarray(result).reshape(-1, result.shape[-1])[: len(label)]
            probabilities = np.exp(log_probabilities)
            summed = np.einsum("nc,pc->np", probabilities, label_map.modes)
            by_protocol = cls(label_map.protocol[label], snr_db, summed.argmax(1), summed.max(1))
            predicted = log_probabilities.argmax(1)
            parts.append(cls(label, snr_db, predicted, probabilities.max(1), by_protocol))
        return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)

    @property
    def is_correct(self) -> Bool[np.ndarray, " n"]:
        """Whether each prediction equals its label."""
        return self.predicted == self.label


def predict_batches(runtime: Runtime, batches: Iterable[Batch]) -> Predictions:
    """Classify `batches`, whose labels index the `LabelMap` of the runtime's classes.

    Batches of `runtime.batch_size` windows run fastest. Raises `UserError` as the runtime does.
    """
    pending = prefetch_one((batch, runtime.submit(batch.samples)) for batch in batches)
    results = ((batch, get_result()) for batch, get_result in pending)
    return Predictions.from_batches(results, LabelMap(runtime.card.classes))
