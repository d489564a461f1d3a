"""Training in a directory: resuming, checkpoints, event logs, progress and Ctrl-C."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hfjax.core.progress import ProgressCallback
from hfjax.training.checkpoints import Checkpoints
from hfjax.training.events import EventLog
from hfjax.training.trainer import RunState, Trainer

CHECKPOINT_INTERVAL_S = 20.0


@contextmanager
def _defer_interrupt(cancelled: threading.Event) -> Iterator[None]:
    """Make the first Ctrl-C set `cancelled`, since it could otherwise land on a donated state."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def handle_interrupt(*_: object) -> None:
        cancelled.set()
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _format_status(run: RunState) -> str:
    latest = [history.epochs[-1].validation_accuracy for history in run.histories if history.epochs]
    epoch_count = max(len(history.epochs) for history in run.histories)
    return f"epoch {epoch_count}: {np.mean(latest):.1%}" if latest else ""


def train_with_checkpoints(
    trainer: Trainer,
    initial: RunState,
    directory: Path,
    report: ProgressCallback,
    cancelled: threading.Event,
) -> tuple[RunState, float]:
    """Train from the latest checkpoint in `directory`, or else from `initial`, to the end.

    Returns the final state and the seconds spent on it over all attempts. On Ctrl-C, or once
    `cancelled` is set, it writes a checkpoint and raises `KeyboardInterrupt`.
    """
    checkpoints = Checkpoints(directory / "checkpoints")
    events = EventLog(directory / "tensorboard")
    run, previous_s = checkpoints.restore_latest(initial)
    start_time = time.monotonic() - previous_s
    run = trainer.upload_run(run)
    trainer.compile_programs(run)
    states, save_time = trainer.train_folds(run), time.monotonic()
    try:
        with _defer_interrupt(cancelled):
            for run in states:
                events.update(run.histories)
                report(*trainer.count_windows(run), _format_status(run))
                is_due = time.monotonic() - save_time > CHECKPOINT_INTERVAL_S
                is_cancelled = cancelled.is_set()
                if is_due or is_cancelled or not run.active_folds:
                    checkpoints.save(run, time.monotonic() - start_time)
                    save_time = time.monotonic()
                if is_cancelled:
                    break
    finally:
        checkpoints.wait_for_write()
    if cancelled.is_set():
        raise KeyboardInterrupt
    events.update(run.histories)
    return run, time.monotonic() - start_time
