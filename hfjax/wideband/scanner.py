"""The streaming pipeline under `scan` and `listen --scan`: blocks of samples in, events out."""

import itertools
from collections.abc import Callable, Generator, Iterable

from threadpoolctl import threadpool_limits

from hfjax.core.types import Sampling
from hfjax.inference.pipeline import Gap
from hfjax.inference.recogniser import Classifier
from hfjax.recordings.blocks import Block, prefetch_blocks
from hfjax.wideband.events import ScanCounts, ScanEvent, SignalEnd, SignalStart
from hfjax.wideband.history import SpectrumHistory
from hfjax.wideband.identification import Identifier
from hfjax.wideband.run import RunScanner
from hfjax.wideband.slotted.search import SlottedSearch
from hfjax.wideband.taps import list_rows
from hfjax.wideband.transform import FrameGrid, Step, transform_blocks


class Scanner:
    """Finds, names and measures every signal in a stream. Nothing spans a gap.

    Args:
        runtime: The model.
        sampling: The format of the input blocks. Its dial offset and sideband are not used.
        name: The `file` of each record.
        row_s: The interval of `SpectrumRow`s, from 0.08 to 0.32 s, or None for no rows.
        has_updates: Whether to yield a `SignalUpdate` for each signal every 0.64 s.
        has_samples: Whether to yield `SignalSamples`.
        is_lagging: Polled every step. While it returns True, a signal is classified only once.

    Attributes:
        band_hz: The lowest and highest frequencies of the input.
        bin_hz: The resolution of the transform.
        counts: The totals so far.

    Raises:
        UserError: The model cannot classify a stream, or the rate is below 1 kHz.
    """

    def __init__(
        self,
        runtime: Classifier,
        sampling: Sampling,
        name: str,
        *,
        row_s: float | None = None,
        has_updates: bool = False,
        has_samples: bool = False,
        is_lagging: Callable[[], bool] | None = None,
    ) -> None:
        self._grid, self._protocols = FrameGrid(sampling), runtime.card.protocols
        self._identifier = Identifier(runtime, self._grid)
        self._name, self._row_s, self._is_lagging = name, row_s, is_lagging
        self._has_updates, self._has_samples = has_updates, has_samples
        self.band_hz, self.bin_hz = self._grid.band_hz, self._grid.bin_hz
        self.counts = ScanCounts()
        self._signal_ids = itertools.count(1)

    def process_blocks(self, blocks: Iterable[Block], is_live: bool = True) -> Generator[ScanEvent]:
        """Yield the events of one stream, which do not depend on its division into `blocks`.

        Unless `is_live`, a thread reads and transforms the next samples meanwhile.

        Raises:
            UserError: A sample is not finite.
        """
        steps = transform_blocks(blocks, self._grid)
        # The matrices are small, and BLAS's threads would spin on the cores that the model needs.
        with threadpool_limits(1, "blas"):
            yield from self._process_steps(steps if is_live else prefetch_blocks(steps))

    def _process_steps(self, steps: Iterable[Step]) -> Generator[ScanEvent]:
        gap_start_s = None
        active_count, record_count = self.counts.active_count, self.counts.record_count
        for step in steps:
            if step.first_frame == 0:
                if gap_start_s is not None:
                    yield Gap(gap_start_s, step.run_start_s)
                run = self._start_run(step.run_start_s)
            if self._row_s is not None:
                yield from list_rows(step, run.history, self._row_s)
            for event in run.process_step(
                step, self._is_lagging is not None and self._is_lagging()
            ):
                active_count += isinstance(event, SignalStart) - isinstance(event, SignalEnd)
                record_count += isinstance(event, SignalEnd) and not event.is_retracted
                yield event
            gap_start_s = step.end_s
            self.counts = ScanCounts(
                step.end_s,
                active_count,
                record_count,
                self._identifier.classified_count,
                self._identifier.thinned_count,
            )
            yield self.counts

    def _start_run(self, start_s: float) -> RunScanner:
        return RunScanner(
            SpectrumHistory(self._grid, start_s),
            self._identifier,
            SlottedSearch(self._protocols),
            self._signal_ids,
            self._name,
            self._has_updates,
            self._has_samples,
        )
