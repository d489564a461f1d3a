"""Adding a class to a model, from recordings or protocol definitions."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Num
from scipy import special

from hfjax.core.errors import UserError
from hfjax.core.files import lock_output_file
from hfjax.core.progress import show_progress
from hfjax.core.types import NOISE
from hfjax.data.batch import MAX_CLASSES
from hfjax.data.label_map import LabelMap, canonicalise_name, get_name_key
from hfjax.data.stored.labelled_recordings import hash_recording
from hfjax.evaluation.leakage import SeenData
from hfjax.evaluation.records import TeachingReport
from hfjax.inference.recogniser import Classifier, Recogniser, check_streamable
from hfjax.inference.runtime import Runtime
from hfjax.models.model_file import ADDED_CLASSES, Model
from hfjax.models.output_layer import compute_embeddings, get_output_layer
from hfjax.recordings.reader import SUFFIXES, open_recording
from hfjax.teaching.clip import FRAME_S, Clip
from hfjax.teaching.sources import read_clips, synthesise_clips
from hfjax.teaching.teacher import Teacher
from hfjax.workflows.classify import DEFAULT_MODEL
from hfjax.workflows.models import load
from hfjax.workflows.replay import load_replay_set, serve_embeddings
from hfjax.workflows.run_directory import MODEL_SUFFIX
from hfjax.workflows.serve import serve

Source = str | Path | Num[np.ndarray, "n *channels"]

_DEFINITION_SUFFIX = ".toml"
_NAME_PATTERN = re.compile(r"[^\W_][\w.+-]{0,63}")
_CHECK_WINDOW_COUNT, _CHECK_TOLERANCE = 2, 0.02
_MAX_CHECKED_S, _MIN_SIGNAL_FRACTION = 60, 0.25


def teach(
    name: str,
    sources: Source | Sequence[Source],
    out: str | Path,
    model: str | Path = DEFAULT_MODEL,
    *,
    format: str | None = None,
    rate_hz: float | None = None,
    offset_hz: float | None = None,
    lsb: bool = False,
    iq: bool = False,
    audio_channel: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> TeachingReport:
    """Write a model that also knows the signal in `sources`, and return its scores.

    Args:
        name: The new protocol's name. A name that `model` was taught before gains the examples.
        sources: Recordings or arrays, as for `classify`, in which this is the only signal or is
            annotated; or `.toml` protocol definitions. About 10 s is enough.
        out: The `.hfjax` file to write.
        model: The model to start from: a shipped model's name, a model file or a run directory.
        format, rate_hz, offset_hz, lsb, iq, audio_channel: As for `classify`, for each recording.
        overwrite: Whether `out` may be replaced. It may then be `model` itself.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: `name` is invalid or is a class that `model` was trained on; a source is
            unreadable or has no signal; `model` cannot be taught; or `out` cannot be written.
    """
    out = Path(out)
    listed = [sources] if isinstance(sources, str | Path | np.ndarray) else list(sources)
    if not listed:
        raise UserError("there is nothing to teach from; name a recording or a definition")
    if out.suffix.lower() != MODEL_SUFFIX:
        raise UserError(f"`out` must end in {MODEL_SUFFIX}, which {str(out)!r} does not")
    with lock_output_file(out, overwrite):
        parent = load(model)
        check_streamable(parent.card)
        name, parent_runtime = _resolve_name(name, parent), serve(model)
        clips: list[Clip] = []
        seen = SeenData.from_recipe(parent.recipe)
        for source in listed:
            if isinstance(source, str | Path) and str(source).lower().endswith(_DEFINITION_SUFFIX):
                clips += synthesise_clips(Path(source), parent.card.sampling)
                continue
            recording = open_recording(
                source,
                format=format,
                rate_hz=rate_hz,
                offset_hz=offset_hz,
                lsb=lsb,
                iq=iq,
                audio_channel=audio_channel,
            )
            recorded = read_clips(recording, name, parent.card.sampling)
            _check_has_signal(recorded, parent_runtime, recording.name)
            clips += recorded
            if recording.data_path:
                seen |= SeenData(frozenset(hash_recording(recording, recording.data_path)))

        runtime = serve_embeddings(parent)
        _check_linear_output(parent, parent_runtime, runtime)
        teacher = Teacher(parent, runtime, load_replay_set(parent, runtime, progress))
        with show_progress("teach", progress) as report:
            child, scores = teacher.teach_class(name, clips, report)
        dataclasses.replace(child, recipe=child.recipe | seen.to_recipe()).save(out)
    serve(out)  # This caches its graph, so that its first use is as quick as any other.
    return scores


def _resolve_name(name: str, model: Model) -> str:
    """Return the class that `name` is a spelling of, if it is new or was taught before."""
    if name.lower().endswith((*SUFFIXES, _DEFINITION_SUFFIX)):
        raise UserError(f"{name!r} is a file's name; give the new protocol's name before the files")
    if not _NAME_PATTERN.fullmatch(name):
        raise UserError(
            f"the name {name!r} must be up to 64 letters, digits and . _ + -, and start with a "
            "letter or digit"
        )
    for added in model.recipe.get(ADDED_CLASSES, ()):
        if get_name_key(added) == get_name_key(name) and added in model.classes:
            return added
    if len(model.classes) == MAX_CLASSES:
        raise UserError(f"the model already has {MAX_CLASSES} classes, which is the limit")
    name = canonicalise_name(name)
    if LabelMap(model.classes).resolve_classes(name):
        raise UserError(
            f"the model was trained on {name!r}; choose another name, or fine-tune it on "
            "recordings of that class"
        )
    return name


def _check_has_signal(clips: Sequence[Clip], runtime: Classifier, source_name: str) -> None:
    """A class taught from noise would be reported on every empty channel."""
    card = runtime.card
    for clip in clips:
        start = clip.active_indices[0]
        samples = clip.samples[start : start + round(_MAX_CHECKED_S * card.rate_hz)]
        recogniser = Recogniser(runtime)
        segments = recogniser.feed(samples if card.iq else samples.real) + recogniser.finish()
        signal_s = sum(item.end_s - item.start_s for item in segments if item.protocol != NOISE)
        active_s = FRAME_S * np.count_nonzero(clip.active_indices < start + len(samples))
        if signal_s >= _MIN_SIGNAL_FRACTION * active_s:
            return
    raise UserError(
        f"{source_name}: the model finds little but noise in it; use a stronger recording, and "
        "for IQ check `offset_hz` and `lsb`"
    )


def _check_linear_output(model: Model, runtime: Runtime, embedding_runtime: Runtime) -> None:
    """A plug-in network may apply any function to its last layer's output."""
    windows = model.card.generate_noise(_CHECK_WINDOW_COUNT)
    logits = get_output_layer(model).compute_logits(compute_embeddings(embedding_runtime, windows))
    actual, expected = special.log_softmax(logits, axis=1), runtime.log_probabilities(windows)
    if not np.allclose(actual, expected, rtol=_CHECK_TOLERANCE, atol=_CHECK_TOLERANCE):
        raise UserError(
            f"the logits of the network {model.network.config.name!r} are not the output of its "
            "last linear layer, so no class can be added to it; train it on the new class instead"
        )
