"""Which protocols a recording contains, and when."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from hfjax.core.types import NOISE, Segment
from hfjax.inference.annotations import write_annotations
from hfjax.inference.pipeline import Pipeline
from hfjax.inference.recogniser import Classifier, check_streamable
from hfjax.recordings.blocks import ChannelBlock, prefetch_blocks
from hfjax.recordings.down_converter import CHANNEL_HZ
from hfjax.recordings.reader import Recording, open_recording
from hfjax.reporting.record_csv import SEGMENT_COLUMNS
from hfjax.reporting.spectrogram import Spectrogram
from hfjax.wideband.review.reviewer import SegmentReviewer
from hfjax.workflows.recording_batch import (
    ErrorCallback,
    OutputPath,
    OutputPaths,
    Source,
    Sources,
    process_recordings,
    show_recording_progress,
)

DEFAULT_MODEL = "field"
_MAX_NARROW_RATE_HZ = 12000.0
# A shorter signal, such as a static crash, is the strongest only if there is no other.
_MIN_SIGNAL_S = 1.0
# The network runs this far ahead, so that it keeps the other cores busy during a review.
_PREFETCHED_EVENT_COUNT = 32


def load_streaming_runtime(model: str | Path | Classifier) -> Classifier:
    """Return `model` as a runtime. Raises `UserError` if it cannot classify a stream."""
    if isinstance(model, str | Path):
        from hfjax.workflows.serve import serve

        model = serve(model)
    check_streamable(model.card)
    return model


def classify(
    source: Sources,
    model: str | Path | Classifier = DEFAULT_MODEL,
    *,
    format: str | None = None,
    rate_hz: float | None = None,
    offset_hz: float | None = None,
    lsb: bool = False,
    iq: bool = False,
    audio_channel: int | None = None,
    plot: OutputPath = None,
    sigmf: OutputPath = None,
    csv: OutputPath = None,
    overwrite: bool = False,
    progress: bool = True,
    on_result: Callable[[str, list[Segment]], None] | None = None,
    on_error: ErrorCallback | None = None,
) -> list[Segment]:
    """Return the segments of a recording, which cover it with no gap.

    If IQ is wider than 12 kHz, has no offset and has only noise in the default channel, the
    strongest signal is classified instead, and each segment has the `offset_hz` that was used.

    Args:
        source: A sound file, SigMF, a raw file, or an array: real (samples,) or
            (samples, channels), or complex (samples,). Or a batch: a directory, which is
            searched recursively, or a list of paths.
        model: A shipped model's name, a model file, a run, or the result of `hfjax.serve`, which
            loads a model once for many recordings.
        format: Of raw samples: cu8, cs8, cs16 or cf32 for IQ, and s16 or f32 for audio.
        rate_hz: The sample rate. It overrides the file's, and an array needs it.
        offset_hz: For IQ, the dial frequency minus the centre frequency. It overrides the file's.
        lsb: For IQ, take the lower sideband.
        iq: The two channels are I and Q.
        audio_channel: The channel that has the audio, where 1 is left; or the receiver to take
            from SigMF with several complex channels.
        plot: A .png, .svg or .pdf file to write a labelled spectrogram to. For a batch, it may
            be a directory, as may `sigmf`.
        sigmf: A .sigmf-meta file to write the segments to, as annotations.
        csv: A .csv file to write all the results to.
        overwrite: Replace `plot`, `sigmf` and `csv` if they exist.
        progress: Whether to show the progress of a long recording, if standard error is a terminal.
        on_result: Called with each recording's name and results, as soon as it is done.
        on_error: Called with the error of each recording of a batch that fails; the batch goes on.
            By default the error becomes a warning.

    Raises:
        UserError: The recording or the model cannot be used, or an output cannot be written.
    """
    runtime = load_streaming_runtime(model)
    open_source = partial(
        open_recording, format=format, rate_hz=rate_hz, lsb=lsb, iq=iq, audio_channel=audio_channel
    )

    def classify_source(source: Source, paths: OutputPaths) -> list[Segment]:
        recording = open_source(source, offset_hz=offset_hz)
        recording.check_convertible(runtime.card.sampling)
        classify_channel = partial(_classify_channel, runtime, paths.plot is not None, progress)
        with paths.acquire_locks(recording, overwrite):
            segments, spectrogram = classify_channel(recording)
            is_empty = all(segment.protocol == NOISE for segment in segments)
            if is_empty and (found_hz := _find_offset(runtime, recording, progress)) is not None:
                segments, spectrogram = classify_channel(open_source(source, offset_hz=found_hz))
                segments = [replace(segment, offset_hz=found_hz) for segment in segments]
            if spectrogram and paths.plot:
                spectrogram.save(paths.plot, segments)
            if paths.sigmf:
                write_annotations(paths.sigmf, recording, segments)
        return segments

    return process_recordings(
        source,
        classify_source,
        SEGMENT_COLUMNS,
        plot=plot,
        sigmf=sigmf,
        csv=csv,
        overwrite=overwrite,
        on_result=on_result,
        on_error=on_error,
    )


def _classify_channel(
    runtime: Classifier, has_plot: bool, progress: bool, recording: Recording
) -> tuple[list[Segment], Spectrogram | None]:
    pipeline = Pipeline(runtime, recording.sampling, recording.name)
    spectrogram = Spectrogram(runtime.card.sampling) if has_plot else None
    reviewer, segments = SegmentReviewer(runtime), []
    with show_recording_progress(recording, progress) as report_progress:
        events = pipeline.process_blocks(recording.read_blocks(), is_live=False)
        for event in prefetch_blocks(events, _PREFETCHED_EVENT_COUNT):
            segments += reviewer.process_event(event)
            if isinstance(event, ChannelBlock):
                report_progress(event.input_end_s, "")
                if spectrogram:
                    spectrogram.feed(event.samples)
    return segments + reviewer.end_transmission(), spectrogram


def _find_offset(runtime: Classifier, recording: Recording, progress: bool) -> float | None:
    """Return the offset that centres the strongest signal of wide, untuned IQ, or else None."""
    sampling, target = recording.sampling, runtime.card.sampling
    if not sampling.iq or sampling.rate_hz <= _MAX_NARROW_RATE_HZ or recording.has_offset:
        return None
    from hfjax.workflows.scan import scan_recording  # Audio need not wait for SciPy.

    records = scan_recording(runtime, recording, progress=progress)
    if not records:
        return None
    strongest = max(
        records, key=lambda record: (record.end_s - record.start_s >= _MIN_SIGNAL_S, record.snr_db)
    )
    low_hz, high_hz = CHANNEL_HZ[0], min(CHANNEL_HZ[1], target.band_hz[1])
    audio_hz = sum(target.band_hz) / 2 if target.iq else (low_hz + high_hz) / 2
    return float(round(strongest.centre_hz + (audio_hz if sampling.lsb else -audio_hz)))
