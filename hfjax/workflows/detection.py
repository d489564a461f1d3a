"""Scoring `scan` on synthetic scenes, or on recordings whose signals have true boxes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hfjax.config.loader import Preset
from hfjax.config.overrides import Overrides
from hfjax.core.errors import UserError
from hfjax.core.files import list_files
from hfjax.core.progress import show_progress
from hfjax.data.label_map import canonicalise_name, get_protocol
from hfjax.data.synthetic.generator import EVALUATION_STREAM
from hfjax.evaluation.detection import Box, DetectionScorer
from hfjax.evaluation.records import DetectionMetrics
from hfjax.inference.recogniser import Classifier
from hfjax.recordings.reader import Recording, open_recording, select_recordings
from hfjax.workflows.classify import load_streaming_runtime
from hfjax.workflows.scan import scan_recording
from hfjax.workflows.scenes import MAX_SCENE_COUNT, SceneDataset, scene_dataset

_DEFAULT_SCENE_COUNT = 20


def evaluate_detection(
    model: str | Path | Classifier = "field",
    preset: Preset | None = None,
    *,
    data: str | Path | None = None,
    seed: int | None = None,
    scenes: int | None = None,
    overrides: Overrides = (),
    progress: bool = True,
) -> DetectionMetrics:
    """Score the boxes and the protocols that `scan` gives with `model`.

    Args:
        model: As for `scan`.
        preset: The config of the synthetic scenes; "wideband" by default.
        data: A recording, or a directory of them, to use instead. Every signal must have a SigMF
            annotation with frequency edges.
        seed: Of the synthetic scenes; 0 by default. No seed gives scenes that `generate` writes.
        scenes: The number of synthetic scenes; 20 by default.
        overrides: Changes to keys under the config's `scene`.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: An argument is invalid or has no effect, or `data` has no boxes.
    """
    runtime = load_streaming_runtime(model)
    labelled: Iterator[tuple[Recording, list[Box]]]
    if data:
        check_unused_with_data(preset=preset, overrides=overrides or None, seed=seed, scenes=scenes)
        recordings = _open_annotated(Path(data))
        count, labelled = len(recordings), map(_list_true_boxes, recordings)
    else:
        count = _DEFAULT_SCENE_COUNT if scenes is None else scenes
        if not 1 <= count <= MAX_SCENE_COUNT:
            raise UserError(f"`scenes` must be from 1 to {MAX_SCENE_COUNT}, not {count}")
        dataset = scene_dataset(preset or "wideband", seed or 0, overrides=overrides)
        dataset = SceneDataset(dataset.config, dataset.seed, EVALUATION_STREAM)
        labelled = _synthesise_scenes(dataset, count)
    scorer = DetectionScorer()
    with show_progress("evaluate", progress, "scenes") as report:
        for index, (recording, truths) in enumerate(labelled):
            detections = list(map(Box.from_record, scan_recording(runtime, recording)))
            truths = [box._replace(end_s=min(box.end_s, recording.read_s)) for box in truths]
            scorer.add_scene(truths, detections)
            report(index + 1, count, "")
    return scorer.compute_metrics()


def check_unused_with_data(**arguments: object) -> None:
    """Raise `UserError` if one of `arguments`, which describe synthetic data, is not None."""
    for name in (name for name, value in arguments.items() if value is not None):
        raise UserError(f"`{name}` has no effect with `data`, which is scored as it is stored")


def _synthesise_scenes(dataset: SceneDataset, count: int) -> Iterator[tuple[Recording, list[Box]]]:
    for index in range(count):
        scene = dataset.synthesise_scene(index)
        recording = open_recording(np.asarray(scene.samples), rate_hz=dataset.config.rate_hz)
        yield recording, list(map(Box.from_record, dataset.list_records(scene)))


def _open_annotated(path: Path) -> Sequence[Recording]:
    paths = select_recordings(list_files(path)) if path.is_dir() else [path]
    recordings = list(map(open_recording, paths))
    for recording in recordings:
        if any(annotation.low_hz is None for annotation in recording.annotations):
            raise UserError(f"{recording.name}: a label has no frequency edges; add them")
        if not recording.annotations and not recording.is_fully_labelled:
            raise UserError(f"{recording.name} has no true labels in SigMF; annotate or move it")
    if not any(recording.annotations for recording in recordings):
        raise UserError(f"{path} has no labelled signal; `data` must be annotated SigMF")
    return recordings


def _list_true_boxes(recording: Recording) -> tuple[Recording, list[Box]]:
    boxes = []
    for item in recording.annotations:
        assert item.low_hz is not None and item.high_hz is not None
        protocol = get_protocol(canonicalise_name(item.label.strip()))
        edges = item.start_s, item.end_s, item.low_hz, item.high_hz
        boxes.append(Box(protocol, *edges, snr_db=item.snr_db))
    return recording, boxes
