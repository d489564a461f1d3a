"""A grid search: one run for each point, side by side when there are idle devices."""

import queue
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from hfjax.backend.distributed import is_primary
from hfjax.backend.mesh import ASSIGNED_DEVICES, create_mesh
from hfjax.config.experiment import Experiment
from hfjax.core.files import write_atomically
from hfjax.core.progress import ProgressCallback
from hfjax.evaluation.records import RunMetrics
from hfjax.workflows.run import lock_run_directory, run_folds, save_metrics
from hfjax.workflows.run_directory import get_fold_model_path, get_validation_loss
from hfjax.workflows.run_spec import RunSpec


def run_grid(spec: RunSpec, directory: Path, report: ProgressCallback) -> RunMetrics:
    """Run every point of `spec`'s grid under `directory`, and return the selected folds' metrics.

    Each fold takes the point with its lowest validation loss. The mean over folds would include
    other folds' validation windows, on which this fold is scored.
    """
    settings, points = zip(*spec.config.grid_points(), strict=True)
    directories = [directory / f"point-{index:03d}" for index in range(len(points))]
    runs = _run_points(spec, points, directories, report)

    losses = np.array([[get_validation_loss(fold) for fold in run["folds"]] for run in runs])
    best_points = losses.argmin(0)
    for fold, best_point in enumerate(best_points if is_primary() else ()):
        with write_atomically(get_fold_model_path(directory, fold)) as temporary_path:
            shutil.copyfile(get_fold_model_path(directories[best_point], fold), temporary_path)
    grid = [
        {
            "folder": directories[point].name,
            "settings": settings[point],
            "validation_loss": float(losses[point].mean())
            if np.isfinite(losses[point]).all()
            else None,
            "chosen_by_folds": np.flatnonzero(best_points == point).tolist(),
        }
        for point in np.argsort(losses.mean(1), kind="stable")
    ]
    folds = [runs[best_point]["folds"][fold] for fold, best_point in enumerate(best_points)]
    return save_metrics(directory, folds, spec, grid=grid)


def _run_points(
    spec: RunSpec, points: tuple[Experiment, ...], directories: list[Path], report: ProgressCallback
) -> list[RunMetrics]:
    device_count = create_mesh(spec.config.parallel.devices).size
    worker_count = max(1, min(len(points), device_count // points[0].training.folds))
    # Hosts must launch their programs in one order, which threads would not keep.
    worker_count = worker_count if jax.process_count() == 1 else 1
    idle_devices: queue.SimpleQueue[slice] = queue.SimpleQueue()
    for worker in range(worker_count):
        idle_devices.put(slice(worker, device_count, worker_count))
    cancelled, counts = threading.Event(), {}

    def run_point(index: int) -> RunMetrics:
        def report_all(done: int, planned: int, note: str) -> None:
            counts[index] = done, planned
            started = np.array(list(counts.values()))
            total = started[:, 1].sum() + (len(points) - len(started)) * planned
            report(int(started[:, 0].sum()), int(total), f"point {index + 1}/{len(points)} {note}")

        ASSIGNED_DEVICES.set(idle_devices.get())
        try:
            point_spec = replace(spec, config=points[index])
            with lock_run_directory(directories[index], point_spec):
                return run_folds(point_spec, directories[index], report_all, cancelled)
        finally:
            idle_devices.put(ASSIGNED_DEVICES.get())

    with ThreadPoolExecutor(worker_count) as threads:
        try:
            return list(threads.map(run_point, range(len(points))))
        finally:
            cancelled.set()
