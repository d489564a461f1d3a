"""What the host knows of one fold, and the rules for stopping it."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from hfjax.core.base_config import BaseConfig
from hfjax.training.config import TrainingConfig

FIRST_LOSS_COUNT = 20


class Epoch(BaseConfig):
    train_loss: float
    validation_loss: float
    validation_accuracy: float


class History(BaseConfig):
    """The field names are checkpoint keys."""

    status: Literal["training", "finished", "stopped early", "diverged"] = "training"
    epochs: tuple[Epoch, ...] = ()
    first_losses: tuple[float, ...] = ()
    epoch_loss_sum: float = 0.0

    @property
    def best_epoch(self) -> int | None:
        """The index of the epoch with the lowest validation loss."""
        losses = [epoch.validation_loss for epoch in self.epochs]
        return int(np.argmin(losses)) if losses else None

    def record_chunk(self, loss_sum: float, first_losses: Sequence[float]) -> Self:
        """Return the history after a chunk of steps, given its summed and its first losses."""
        if not math.isfinite(loss_sum):
            return self.model_copy(update={"status": "diverged"})
        changes = {
            "first_losses": (*self.first_losses, *first_losses)[:FIRST_LOSS_COUNT],
            "epoch_loss_sum": self.epoch_loss_sum + loss_sum,
        }
        return self.model_copy(update=changes)

    def record_epoch(
        self, loss: float, accuracy: float, steps_per_epoch: int, config: TrainingConfig
    ) -> Self:
        """Return the history after an epoch with this validation `loss` and `accuracy`."""
        if not math.isfinite(loss):
            return self.model_copy(update={"status": "diverged"})
        epoch = Epoch(
            train_loss=self.epoch_loss_sum / steps_per_epoch,
            validation_loss=loss,
            validation_accuracy=accuracy,
        )
        history = self.model_copy(update={"epochs": (*self.epochs, epoch), "epoch_loss_sum": 0.0})
        if len(history.epochs) == config.epochs:
            return history.model_copy(update={"status": "finished"})
        if len(self.epochs) - (history.best_epoch or 0) >= config.patience:
            return history.model_copy(update={"status": "stopped early"})
        return history
