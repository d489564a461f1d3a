"""TensorBoard events, one run for each fold, without TensorFlow."""

import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from hfjax.backend.distributed import is_primary
from hfjax.training.history import History


class EventLog:
    """Mirrors the folds' histories. It rewrites its files, so a resumed run repeats no epoch."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._written_counts: dict[int, int] = {}

    def update(self, histories: Sequence[History]) -> None:
        """Append the epochs of `histories` that are not yet written."""
        for fold, history in enumerate(histories if is_primary() else ()):
            written_count = self._written_counts.get(fold, 0)
            if written_count == len(history.epochs):
                continue
            path = self._directory / f"fold-{fold}" / "events.out.tfevents.hfjax"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab" if written_count else "wb") as file:
                for step, epoch in enumerate(history.epochs[written_count:], written_count + 1):
                    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in epoch]
                    event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
                    RecordWriter(file).write(event.SerializeToString())
            self._written_counts[fold] = len(history.epochs)
