"""The `training` and `parallel` sections of a config."""

import math
from fractions import Fraction
from typing import Literal, Self

import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from pydantic import Field, model_validator

from hfjax.core.base_config import BaseConfig
from hfjax.core.errors import UserError
from hfjax.data.config import SnrGrid

# A single fold has no others to train on, so it holds out what one of five would.
_PARTS_FOR_ONE_FOLD = 5
Precision = Literal["float32", "tensorfloat32", "bfloat16"]


class TrainingConfig(BaseConfig):
    folds: int = Field(5, ge=1, le=1000)
    endless: bool = False

    # A fixed or stored data set
    windows: int = Field(45_000, ge=1)
    test_share: float | None = Field(None, ge=0.001, le=0.9)
    validation_share: float = Field(0.1, gt=0, le=0.5)

    synthetic_share: float = Field(0.0, ge=0, lt=1)

    # Unbounded data (`endless`)
    steps_per_epoch: int = Field(250, ge=1)
    validation_windows: int = Field(2520, ge=1, le=10**8)
    test_windows: int = Field(10_080, ge=1, le=10**8)
    snr_db: SnrGrid | None = None

    # Training and validation keep to these SNRs; scoring does not.
    min_snr_db: float | None = None
    max_snr_db: float | None = None

    epochs: int = Field(100, ge=1)
    patience: int = Field(10, ge=1)
    batch_size: int = Field(128, ge=2, le=1 << 16)
    optimiser: Literal["adam", "sgd", "muon"] = "adam"
    momentum: float = Field(0.0, ge=0, lt=1)
    learning_rate: float = Field(1e-3, gt=0)
    schedule: Literal["constant", "cosine", "step"] = "constant"
    weight_decay: float = Field(0.0, ge=0)
    precision: Precision = "float32"
    freeze_norms: bool = False

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.snr_db and not self.endless:
            raise UserError(
                "snr_db sets the SNRs of endless training; set endless = true or drop it"
            )
        if self.epochs * self.steps_per_epoch >= 2**31:
            raise UserError("epochs times steps_per_epoch must stay below 2^31")
        if self.momentum and self.optimiser != "sgd":
            raise UserError('momentum is for SGD; set optimiser = "sgd" or drop it')
        if self.folds * self.test_fraction > 1:
            raise UserError(
                f"{self.folds} folds cannot each be scored on a separate {self.test_share:g} of "
                "the windows; set folds = 1 for a plain hold-out, or lower test_share"
            )
        return self

    @property
    def test_fraction(self) -> Fraction:
        """The fraction of a fixed data set on which each fold is scored."""
        if self.test_share:
            return Fraction(self.test_share).limit_denominator(1000)
        return Fraction(1, self.folds if self.folds > 1 else _PARTS_FOR_ONE_FOLD)

    @property
    def filters_snr(self) -> bool:
        return self.min_snr_db is not None or self.max_snr_db is not None

    def get_snr_mask(self, snr_db: Float[ArrayLike, " n"]) -> Bool[np.ndarray, " n"]:
        """Return which SNRs pass the filter; NaN does. Raises `UserError` if none does."""
        low = -math.inf if self.min_snr_db is None else self.min_snr_db
        high = math.inf if self.max_snr_db is None else self.max_snr_db
        # Stored SNRs are float32, so 0.1 dB must be compared as one.
        snr_db = np.asarray(snr_db, np.float32)
        is_allowed = ~((snr_db < low) | (snr_db > high))
        if not is_allowed.any():
            raise UserError(
                f"the data has SNRs of {snr_db.min():g} to {snr_db.max():g} dB and none from "
                f"{low:g} to {high:g}; change training.min_snr_db or training.max_snr_db"
            )
        return is_allowed


class ParallelConfig(BaseConfig):
    """How folds are mapped to devices. It changes a run's speed and rounding, not its meaning."""

    mapping: Literal["auto", "turns", "vmap"] = "auto"
    devices: int | None = Field(None, ge=1)
