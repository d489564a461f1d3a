"""Clips from a recording, or synthesised from a protocol definition."""

import dataclasses
import math
from pathlib import Path

import jax
import numpy as np

from hfjax.core.errors import UserError
from hfjax.core.types import NOISE, Sampling
from hfjax.data.label_map import get_name_key
from hfjax.dsp.random import make_key
from hfjax.recordings import sigmf_files
from hfjax.recordings.blocks import convert_blocks
from hfjax.recordings.container import Annotation, Container
from hfjax.recordings.reader import Recording
from hfjax.recordings.sigmf_reader import attach_labels
from hfjax.recordings.spurs import remove_spurs
from hfjax.teaching.clip import MIN_DURATION_S, Band, Clip, analyse_clip, get_passband_hz
from hfjax.waveforms.catalogue import make_waveforms
from hfjax.waveforms.spec import load_definition

MAX_CLIP_S, MAX_ANNOTATIONS = 1800.0, 100
_SPUR_BLOCK_S = 2.0
_TRANSMISSION_S, _TRANSMISSION_COUNT = 12.0, 32


def read_clips(recording: Recording, name: str, target: Sampling) -> list[Clip]:
    """Return the signal in `recording`: its annotated parts if it has any, or else all of it.

    Args:
        recording: The example.
        name: The class to teach, which selects among annotations with different labels.
        target: The model's input format.

    Raises:
        UserError: If the annotations are ambiguous, or a part is silent, too short or too long.
    """
    annotations = _select_annotations(recording, name) or [Annotation(name, 0.0, math.inf)]
    if any(item.low_hz is None for item in annotations):
        recording.check_convertible(target)
    # Bursts that are too short to use alone do not invalidate the others.
    long = [item for item in annotations if item.end_s - item.start_s >= MIN_DURATION_S]
    return [_read_clip(recording, annotation, target) for annotation in long or annotations]


def _select_annotations(recording: Recording, name: str) -> list[Annotation]:
    annotations = recording.annotations or _read_saved_signal(recording)
    signals = [item for item in annotations if get_name_key(item.label) != NOISE]
    named = [item for item in signals if get_name_key(item.label) == get_name_key(name)]
    labels = sorted({item.label for item in annotations})
    if not named and len({item.label for item in signals}) != min(len(labels), 1):
        raise UserError(
            f"{recording.name}: its annotations are labelled {', '.join(labels)}; label the "
            f"signal to teach {name!r}"
        )
    if len(named or signals) > MAX_ANNOTATIONS:
        raise UserError(
            f"{recording.name}: it has over {MAX_ANNOTATIONS} annotations to teach from; keep "
            "fewer, or train on them"
        )
    return named or signals


def _read_saved_signal(recording: Recording) -> tuple[Annotation, ...]:
    """A clip from `listen` has one annotation: a prediction, which readers skip as a label."""
    if recording.metadata_path is None:
        return ()
    metadata = sigmf_files.read_metadata(recording.metadata_path)
    if len(annotations := metadata.get("annotations", [])) != 1:
        return ()
    unmarked = [{key: value for key, value in annotations[0].items() if key != "core:generator"}]
    empty, rate_hz = Container(lambda: iter(()), 1, None), recording.sampling.rate_hz
    metadata = metadata | {"annotations": unmarked}
    return attach_labels(empty, recording.metadata_path, metadata, rate_hz).annotations


def _tune_to_annotation(
    annotation: Annotation, source: Sampling, target: Sampling
) -> tuple[Sampling, Band | None]:
    """Return `source` with the annotation mid-channel, and the annotation's band in `target`."""
    if annotation.low_hz is None or annotation.high_hz is None:
        return source, None
    centre_hz = (annotation.low_hz + annotation.high_hz) / 2
    half_width_hz = (annotation.high_hz - annotation.low_hz) / 2
    if source.iq:
        audio_hz = sum(get_passband_hz(target)) / 2 - target.offset_hz
        dial_hz = centre_hz + (audio_hz if source.lsb else -audio_hz)
        source, centre_hz = dataclasses.replace(source, offset_hz=dial_hz), audio_hz
    centre_hz += target.offset_hz
    return source, (centre_hz - half_width_hz, centre_hz + half_width_hz)


def _read_clip(recording: Recording, annotation: Annotation, target: Sampling) -> Clip:
    source, band_hz = _tune_to_annotation(annotation, recording.sampling, target)
    start, end = annotation.start_s * target.rate_hz, annotation.end_s * target.rate_hz
    parts, position, run_start_s, sample_count = [], 0, 0.0, 0
    for block in convert_blocks(recording.read_blocks(), source, target):
        if block.run_start_s != run_start_s:
            run_start_s, position = block.run_start_s, round(block.run_start_s * target.rate_hz)
        first, stop = (int(np.clip(i - position, 0, len(block.samples))) for i in (start, end))
        parts.append(block.samples[first:stop].copy())
        position, sample_count = position + len(block.samples), sample_count + stop - first
        if sample_count > MAX_CLIP_S * target.rate_hz:
            raise UserError(
                f"{recording.name}: it lasts over {MAX_CLIP_S / 60:g} minutes; cut out a part "
                "that holds only the signal"
            )
        if position >= end:
            break
    samples = np.concatenate(parts)
    if not target.iq and sample_count:
        spike_hz = -source.usb_offset_hz if source.iq and band_hz is None else None
        blocks = np.array_split(samples, math.ceil(sample_count / target.rate_hz / _SPUR_BLOCK_S))
        samples = np.concatenate([remove_spurs(x, target.rate_hz, spike_hz) for x in blocks])
    try:
        return analyse_clip(samples, target, band_hz)
    except UserError as error:
        raise UserError(f"{recording.name}: {error}") from None


def synthesise_clips(path: Path, target: Sampling) -> list[Clip]:
    """Return clean transmissions of every mode in the definition file `path`.

    Nothing is registered, so the taught model will not need the file.
    Raises `UserError` if the definition is invalid, or a mode does not fit `target`.
    """
    protocol, definition = load_definition(path)
    sample_count = round(_TRANSMISSION_S * target.rate_hz)
    dial = np.exp(2j * np.pi * target.offset_hz / target.rate_hz * np.arange(sample_count))
    clips = []
    try:
        waveforms = make_waveforms(protocol, definition)
        if not waveforms:
            raise UserError("its modes are written in Python; teach from a recording of one")
        for mode, waveform in waveforms.items():
            target.check_band(mode, waveform.band_hz)
            synthesise = jax.jit(waveform.concatenate_bursts, static_argnums=(1, 2))
            for index in range(math.ceil(_TRANSMISSION_COUNT / len(waveforms))):
                samples = np.asarray(synthesise(make_key(0, index), sample_count, target.rate_hz))
                if samples.any():
                    clips.append(analyse_clip(samples * dial, target))
        if not clips:
            raise UserError(f"its transmissions are silent for their first {_TRANSMISSION_S:g} s")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return clips
