"""Stratified cross-validation and hold-out, by window or by recording."""

import functools
import math
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from hfjax.core.errors import UserError
from hfjax.training.config import TrainingConfig

type Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = "train", "validation", "test"


def count_steps_per_epoch(window_count: int, config: TrainingConfig) -> int:
    """Return the full batches in the smallest training split, when every window takes part.

    Raises `UserError` if a split would be too small.
    """
    remaining_count = window_count - math.ceil(window_count * config.test_fraction)
    validation_count = int(remaining_count * config.validation_share)
    test_count = int(window_count * config.test_fraction)
    sizes = remaining_count - validation_count, validation_count, test_count
    return _count_full_batches(window_count, sizes, config)


def _count_full_batches(window_count: int, sizes: tuple[int, ...], config: TrainingConfig) -> int:
    train_count, validation_count, test_count = sizes
    if not (validation_count and test_count and train_count >= config.batch_size):
        raise UserError(
            f"{window_count} windows leave {train_count} to train, {validation_count} to validate "
            f"and {test_count} to score one of {config.folds} folds; use more windows "
            "(training.windows), or lower training.batch_size or training.folds"
        )
    return train_count // config.batch_size


class Splits:
    """Fold k is scored on part k, and validated on a fraction of the other parts.

    The units that are partitioned are windows or, given each window's `recording`, recordings.
    """

    def __init__(
        self,
        label: Int[np.ndarray, " n"],
        snr_db: Float[np.ndarray, " n"],
        config: TrainingConfig,
        seed: int,
        recording: Int[np.ndarray, " n"] | None = None,
    ) -> None:
        self._config = config
        self._window_count = len(label)
        self._recording = recording
        self._snr_mask = config.get_snr_mask(snr_db) if config.filters_snr else None
        strata = [snr_db, label]
        if recording is not None:
            self._recording = np.unique(recording, return_inverse=True)[1]
            counts = np.zeros((self._recording.max() + 1, label.max() + 1), np.int32)
            np.add.at(counts, (self._recording, label), 1)
            strata = [counts.argmax(1)]
            self._has_several_classes = np.count_nonzero(counts, axis=1) > 1
        self._label = strata[-1]
        permutation = np.random.RandomState(seed).permutation(len(self._label))
        # Round-robin assignment over units sorted by (`label`, `snr_db`) stratifies the folds.
        self._sorted_units = np.lexsort((permutation, *strata))
        self.get_indices = functools.cache(self._compute_indices)
        """From a fold and a split to its windows' indices, in rising order."""

    def _compute_indices(self, fold: int, split: Split) -> Int[np.ndarray, " selected"]:
        numerator, denominator = self._config.test_fraction.as_integer_ratio()
        part = (np.arange(len(self._sorted_units)) * numerator % denominator) // numerator
        units = self._sorted_units[(part == fold) == (split == "test")]
        if split != "test":
            units = units[self._get_validation_mask(units, fold) == (split == "validation")]
        if self._recording is None:
            rows = np.sort(units)
        else:
            rows = np.flatnonzero(np.isin(self._recording, units))
        return rows if split == "test" or self._snr_mask is None else rows[self._snr_mask[rows]]

    def _get_validation_mask(
        self, units: Int[np.ndarray, " units"], fold: int
    ) -> Bool[np.ndarray, " units"]:
        fraction = self._config.validation_share
        if self._recording is None:
            return np.diff((np.arange(len(units) + 1) * fraction).astype(int)) > 0
        # Recordings are few, so every class that has two or more contributes at least one.
        _, first, label, count = np.unique(
            self._label[units], return_index=True, return_inverse=True, return_counts=True
        )
        validation_count = np.minimum(np.maximum(np.round(fraction * count), 1), count - 1)
        rank = (np.arange(len(units)) - first[label] + fold) % count[label]
        mask = rank < validation_count[label]
        # Recordings of a whole band share their classes, though each may have another as its main.
        mixed = np.flatnonzero(self._has_several_classes[units])
        if not mask.any() and len(mixed) > 1:
            mask[mixed[fold % len(mixed)]] = True
        return mask

    def count_steps_per_epoch(self) -> int:
        """Return the full batches in the smallest training split, or raise `UserError`."""
        config = self._config
        if self._recording is None and self._snr_mask is None:
            return count_steps_per_epoch(self._window_count, config)
        sizes = tuple(
            min(len(self.get_indices(fold, split)) for fold in range(config.folds))
            for split in SPLITS
        )
        if self._recording is not None and not all(sizes[1:]):
            raise UserError(
                f"{len(self._sorted_units)} recordings are too few for {config.folds} folds, since "
                "a recording is never split; give at least three of each class, and no more "
                "training.folds than recordings"
            )
        return _count_full_batches(self._window_count, sizes, config)
