"""Following every signal in a live source's whole width, unattended."""

import logging
import math
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Self, cast

from hfjax.core.errors import UserError
from hfjax.core.types import SignalRecord
from hfjax.inference.recogniser import Classifier
from hfjax.live.broadcast import Subscription
from hfjax.live.capture_thread import RECEIVE_TIMEOUT_S, CaptureThread
from hfjax.live.clip_format import locate_clip
from hfjax.live.clip_writer import ClipWriter
from hfjax.live.events import MonitorStatus, SignalEvent, State, StreamInfo, format_counts
from hfjax.live.log_writer import LogWriter
from hfjax.live.recorder import SigmfRecorder
from hfjax.live.signal_router import SignalRouter
from hfjax.live.source import Counts, Source
from hfjax.recordings.blocks import Block
from hfjax.wideband import events as scan
from hfjax.wideband.baseband import Baseband
from hfjax.wideband.scanner import Scanner

BUFFER_S = 8.0
"""Longer than `Listener`'s, since many signals may need classifying at once."""
MAX_PENDING_EVENTS = 20_000
_OUTAGE_S, _POLL_INTERVAL_S, _NOTICE_INTERVAL_S = 1.0, 0.1, 60.0
_MAX_CLIP_PATHS = 10_000


class Monitor[Item: (SignalRecord, SignalEvent)]:
    """Iterate over it for each signal's record as it ends, or with `has_events` for its "start"
    and "end" events. The stream starts with the iteration.

    The scan has a thread of its own, so a slow loop body delays neither the log nor the clips.
    If the source fails, the iteration ends the open signals and then raises `UserError` or
    `OSError`. It raises `UserError` too if the log is still unwritable at the end. The arguments
    are those of `hfjax.listen`, opened. Any thread may use the attributes and other methods.

    Attributes:
        info: The stream.
        on_notice: Called by the iteration with one line about each gap, outage or fault. By
            default it logs a warning.
        clips: The clips' writer, if any.
        url: The web page's address, if it is served.
        resources: What is closed after the stream, the log and the clips.
    """

    def __init__(
        self,
        source: Source,
        runtime: Classifier,
        *,
        model_name: str = "",
        freq_hz: float | None = None,
        lsb: bool = False,
        seconds: float | None = None,
        has_events: bool = False,
        has_viewers: bool = False,
        only: Collection[str] = (),
        recorder: SigmfRecorder | None = None,
        log: LogWriter | None = None,
        clips: ClipWriter | None = None,
    ) -> None:
        self.info = _describe_stream(source, freq_hz, lsb, model_name)
        self.on_notice: Callable[[str], None] = logging.getLogger("hfjax").warning
        self.url: str | None = None
        self.resources = ExitStack()
        self.has_events, self.log_path = has_events, log.path if log else None
        self._source, self._recorder, self._log, self.clips = source, recorder, log, clips
        self._counts = Counts()
        # After each gap every signal is classified anew, so many short gaps would never catch up.
        self._capture = CaptureThread(source, self._counts, seconds, BUFFER_S, drops_backlog=True)
        self._scanner = Scanner(
            runtime,
            source.sampling,
            source.name,
            row_s=(0.16 if self.info.rate_hz > 500e3 else 0.08) if has_viewers else None,
            has_updates=True,
            has_samples=has_viewers or clips is not None,
            is_lagging=self._capture.is_lagging,
        )
        self._router = SignalRouter(
            self.info,
            source.spur_hz,
            self._capture.clock.format_utc,
            self._queue_message,
            only,
            log,
            clips,
        )
        # A runtime's first call is slow, and would delay the first events.
        runtime.log_probabilities(runtime.card.generate_noise(1))
        if recorder:
            sampling = replace(source.sampling, lsb=lsb and source.sampling.iq)
            recorder.describe_stream(sampling, self._capture.clock, freq_hz)
        if clips:
            clips.on_saved = self._remember_clip
            clips.start_stream(self.info)
        if log:
            log.start_stream(self.info)
        self._state: State = "starting"
        self._error: Exception | None = None
        self._clip_paths: dict[int, Path] = {}
        self._reported = MonitorStatus()
        self._thinning_notice_s = -math.inf
        self._outbox, self._unread_count = SimpleQueue[SignalEvent | str](), 0
        self._is_closing = False
        self._thread = Thread(target=self._run_stream, name="hfjax scan", daemon=True)
        self._events = self._generate_events()

    def __iter__(self) -> Iterator[Item]:
        items = self._events if self.has_events else (event.record for event in self._events)
        return cast(Iterator[Item], items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()
        if self._thread.ident is None:
            self._release_resources()

    @property
    def status(self) -> MonitorStatus:
        """A snapshot of the state, the counts and the present faults."""
        scanned, log, clips = self._scanner.counts, self._log, self.clips
        counts = asdict(self._counts) | {
            "signals": self._router.ended_count,
            "classified": scanned.classified_count,
            "thinned": scanned.thinned_count,
            "unread": self._unread_count,
        }
        if log:
            counts |= {"log_errors": log.error_count, "unlogged": log.unlogged_count}
        if clips:
            counts |= {
                "clips_failed": clips.failed_count,
                "clips_evicted": clips.quota.evicted_count,
            }
        problems = self._error, log and log.problem, clips and clips.problem
        return MonitorStatus(
            state=self._state,
            time_s=scanned.end_s,
            utc=self._capture.clock.format_utc(scanned.end_s) if self._counts.heard else None,
            counts=counts,
            open_count=self._router.open_count,
            problems=tuple(str(problem) for problem in problems if problem),
        )

    def stop(self) -> None:
        """End the iteration after the open signals. A signal handler may call it."""
        self._capture.request_stop()

    def iterate_events(self) -> Iterator[SignalEvent]:
        """As iterating over the monitor, but each record comes inside its "end" event."""
        return self._events

    def create_subscription(self) -> Subscription:
        """Return a queue of every signal's events, and with `has_viewers` of the waterfall."""
        return self._router.broadcast.create_subscription()

    def list_signals(self, is_open_only: bool = False) -> list[SignalEvent]:
        """Return the latest event of each of the last 2000 signals, then of each open one."""
        return self._router.broadcast.list_signals(is_open_only)

    def read_baseband(self, signal_id: int) -> Baseband | None:
        """With `has_viewers`, return the last 10 s of a recent signal."""
        return self._router.samples.read_baseband(signal_id)

    def find_clip(self, signal_id: int) -> Path | None:
        """Return the `.sigmf-meta` of a recent signal's clip, if it has one."""
        path = self._clip_paths.get(signal_id)
        return locate_clip(path) if path else None

    def _generate_events(self) -> Generator[SignalEvent]:
        self._thread.start()
        try:
            while self._thread.is_alive() or not self._outbox.empty():
                with suppress(Empty):
                    message = self._outbox.get(timeout=_POLL_INTERVAL_S)
                    if isinstance(message, str):
                        self.on_notice(message)
                    else:
                        yield message
        finally:
            self._is_closing = True
            self.stop()
            self._thread.join()
        if self._error:
            raise self._error

    def _queue_message(self, message: SignalEvent | str) -> None:
        if isinstance(message, SignalEvent) and not self.has_events:
            is_record = message.kind == "end" and self._router.matches_filter(message)
            if not is_record:
                return
        while self._outbox.qsize() >= MAX_PENDING_EVENTS:
            if self._is_closing or not self._source.supports_backpressure:
                self._unread_count += isinstance(message, SignalEvent)
                return
            time.sleep(_POLL_INTERVAL_S)
        self._outbox.put(message)

    def _run_stream(self) -> None:
        try:
            for event in self._scanner.process_blocks(self._read_blocks()):
                match event:
                    case scan.SignalEvent():
                        self._router.route_event(event)
                    case scan.SignalSamples():
                        self._router.route_samples(event)
                    case scan.SpectrumRow():
                        self._router.broadcast.publish_message(event)
                    case scan.ScanCounts():
                        self._report_status()
            self._error = self._capture.error
        except Exception as error:  # The iteration raises it again.
            self._error = error
            self._router.end_open_signals()
        finally:
            self._release_resources()

    def _read_blocks(self) -> Iterator[Block]:
        previous: Block | None = None
        has_open_run = False
        for block in self._capture.poll_blocks(self._recorder):
            if block is None:
                if self._source.reconnects and self._capture.idle_s > _OUTAGE_S:
                    self._state = "reconnecting"
                if previous and has_open_run and self._capture.idle_s > RECEIVE_TIMEOUT_S:
                    # Otherwise the signals would stay open for as long as the source is silent.
                    has_open_run = False
                    yield Block(previous.samples[:0], previous.end, is_discontinuous=True)
                self._report_status()
                continue
            self._state = "running"
            self._counts.heard += len(block.samples)
            if previous and not block.is_contiguous_with(previous):
                self._report_gap(previous.end, block.index)
            previous, has_open_run = block, True
            yield block

    def _report_gap(self, start_index: int, end_index: int) -> None:
        self._counts.gaps += 1
        utc = self._capture.clock.format_utc(start_index / self.info.rate_hz)
        duration_s = (end_index - start_index) / self.info.rate_hz
        gap = f"gap of {duration_s:.3g} s at {utc}" if duration_s else f"pause until {utc}"
        self._queue_message(f"{gap}; so far {format_counts(self.status.counts)}")

    def _report_status(self) -> None:
        """Log the status, and describe what has gone wrong or recovered since the last one."""
        previous, status = self._reported, self.status
        self._reported = status
        if self._log:
            self._log.set_status(status)
        for problem in status.problems:
            if problem not in previous.problems:
                self._queue_message(f"{problem}; the capture goes on")
        if previous.problems and not status.problems:
            self._queue_message("writing to disk has resumed")
        if status.state == "reconnecting" != previous.state:
            self._queue_message("the source has stopped sending; reconnecting")
        is_thinning = status.counts["thinned"] > previous.counts.get("thinned", 0)
        if is_thinning and status.time_s > self._thinning_notice_s + _NOTICE_INTERVAL_S:
            self._thinning_notice_s = status.time_s
            self._queue_message(f"hfjax is behind the source ({format_counts(status.counts)})")

    def _remember_clip(self, signal_id: int, path: Path) -> None:
        self._clip_paths[signal_id] = path
        if len(self._clip_paths) > _MAX_CLIP_PATHS:
            del self._clip_paths[next(iter(self._clip_paths))]
        if self._log:
            self._log.set_clip(signal_id, path)

    def _release_resources(self) -> None:
        with self.resources:
            self._capture.close()
            try:
                if self._recorder:
                    self._recorder.close()
            except OSError as error:
                self._error = self._error or error
            if self.clips:
                self.clips.close()
            self._state = "failed" if self._error else "stopped"
            if self._log:
                self._log.set_status(self.status)
                self._log.close()
                if self._log.problem and not self._error:
                    self._error = UserError(f"{self._log.problem}; its last signals are missing")


def _describe_stream(
    source: Source, dial_hz: float | None, lsb: bool, model_name: str
) -> StreamInfo:
    sampling = source.sampling
    band_hz = (-sampling.rate_hz / 2 if sampling.iq else 0.0, sampling.rate_hz / 2)
    return StreamInfo(
        source=source.name,
        description=source.description,
        is_simulated=source.is_simulated,
        rate_hz=sampling.rate_hz,
        iq=sampling.iq,
        band_hz=band_hz,
        passband_hz=source.passband_hz or band_hz,
        centre_freq_hz=None if dial_hz is None else dial_hz - sampling.offset_hz,
        model=model_name,
        is_mirrored=lsb and not sampling.iq and dial_hz is not None,
    )
