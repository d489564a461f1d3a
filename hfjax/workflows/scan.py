"""Finding, naming and measuring every signal in a recording."""

from collections.abc import Callable
from pathlib import Path

from hfjax.core.errors import UserError
from hfjax.core.types import SignalRecord
from hfjax.inference.annotations import write_signal_annotations
from hfjax.inference.recogniser import Classifier
from hfjax.recordings.blocks import prefetch_blocks
from hfjax.recordings.reader import Recording, open_recording
from hfjax.reporting.record_csv import SIGNAL_COLUMNS
from hfjax.reporting.waterfall import Waterfall
from hfjax.wideband.events import ScanCounts, SignalEnd, SpectrumRow
from hfjax.wideband.scanner import Scanner
from hfjax.workflows.classify import DEFAULT_MODEL, load_streaming_runtime
from hfjax.workflows.recording_batch import (
    ErrorCallback,
    OutputPath,
    OutputPaths,
    Source,
    Sources,
    process_recordings,
    show_recording_progress,
)

_ROW_S = 0.08


def scan(
    source: Sources,
    model: str | Path | Classifier = DEFAULT_MODEL,
    *,
    format: str | None = None,
    rate_hz: float | None = None,
    freq_hz: float | None = None,
    offset_hz: float | None = None,
    lsb: bool = False,
    mirrored: bool = False,
    iq: bool = False,
    audio_channel: int | None = None,
    plot: OutputPath = None,
    sigmf: OutputPath = None,
    as_labels: bool = False,
    csv: OutputPath = None,
    overwrite: bool = False,
    progress: bool = True,
    on_result: Callable[[str, list[SignalRecord]], None] | None = None,
    on_error: ErrorCallback | None = None,
) -> list[SignalRecord]:
    """Return a record of each signal in audio or IQ of any width, by recording and frequency.

    Args:
        source, model, format, rate_hz, iq, audio_channel: As for `classify`.
        freq_hz: The dial frequency, which for IQ is the centre unless there is an offset. It
            overrides the file's.
        offset_hz: For IQ, `freq_hz` minus the centre frequency. It overrides the file's.
        lsb: Audio is from the lower sideband, so its signals lie below the dial frequency, which
            must be known.
        mirrored: I and Q are swapped, or a converter inverts the band. Only `freq_hz` changes.
        plot: A .png, .svg or .pdf file to write a waterfall with labelled boxes to.
        sigmf: A .sigmf-meta file to write the records to, as annotations with frequency edges.
        as_labels: Mark those annotations as true labels, which `train` reads, not as predictions.
        progress: Whether to show the progress of a long recording, if standard error is a terminal.
        csv, overwrite, on_result, on_error: As for `classify`.

    Raises:
        UserError: The recording or the model cannot be used, or an output cannot be written.
    """
    if as_labels and sigmf is None:
        raise UserError("`as_labels` applies to annotations; pass `sigmf` too")
    runtime = load_streaming_runtime(model)

    def scan_source(source: Source, paths: OutputPaths) -> list[SignalRecord]:
        recording = open_recording(
            source,
            format=format,
            rate_hz=rate_hz,
            freq_hz=freq_hz,
            offset_hz=offset_hz,
            lsb=lsb,
            mirrored=mirrored,
            iq=iq,
            audio_channel=audio_channel,
        )
        if as_labels and recording.annotations:
            raise UserError(f"{recording.name} already has true labels; omit `as_labels`")
        with paths.acquire_locks(recording, overwrite):
            waterfall = Waterfall() if paths.plot else None
            records = scan_recording(runtime, recording, waterfall, progress)
            if waterfall and paths.plot:
                waterfall.save(paths.plot, recording, records)
            if paths.sigmf:
                write_signal_annotations(paths.sigmf, recording, records, as_labels)
        return records

    return process_recordings(
        source,
        scan_source,
        SIGNAL_COLUMNS,
        plot=plot,
        sigmf=sigmf,
        csv=csv,
        overwrite=overwrite,
        on_result=on_result,
        on_error=on_error,
    )


def scan_recording(
    runtime: Classifier,
    recording: Recording,
    waterfall: Waterfall | None = None,
    progress: bool = False,
) -> list[SignalRecord]:
    """Return the records of an opened recording by frequency, and draw it on `waterfall`."""
    row_s = _ROW_S if waterfall else None
    scanner = Scanner(runtime, recording.sampling, recording.name, row_s=row_s)
    blocks = prefetch_blocks(recording.read_blocks())
    records = []
    with show_recording_progress(recording, progress) as report_progress:
        for event in scanner.process_blocks(blocks, is_live=False):
            if isinstance(event, SignalEnd) and not event.is_retracted:
                records.append(recording.locate_record(event.record))
            elif isinstance(event, ScanCounts):
                report_progress(event.end_s, f"{event.record_count + event.active_count} signals")
            elif waterfall and isinstance(event, SpectrumRow):
                waterfall.add_row(event)
    return sorted(records, key=lambda record: (record.freq_hz or record.centre_hz, record.start_s))
