"""The scan of `soak.py`: a busy band, with a log, clips, and the page in headless browsers."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import Any, NamedTuple

import numpy as np
import psutil

import hfjax
from hfjax.core.types import SignalRecord
from hfjax.data.synthetic.simulated_band import SimulatedBand
from hfjax.live.drivers.simulated_uhd import Fault, SimulatedUhd
from hfjax.live.event_latency import is_same_signal
from hfjax.live.events import format_counts
from hfjax.live.log_reader import LogReader
from hfjax.live.monitor import Monitor
from hfjax.workflows.simulated_band import create_simulated_band

CLIP_QUOTA_MB, MIN_RECALL = 200, 0.9
PREFETCH_S, BLOCK_S = 3.0, 0.1
REPORT_INTERVAL_S, PAGE_INTERVAL_S = 60, 10


class Sample(NamedTuple):
    resident_mb: float
    open_count: int


class PrefetchedBand:
    """Synthesises `band` ahead on its own thread, since a real radio costs its reader nothing."""

    def __init__(self, band: SimulatedBand) -> None:
        self._band, self._buffered = band, np.zeros(0, np.complex64)
        self._blocks = Queue[np.ndarray](round(PREFETCH_S / BLOCK_S))
        Thread(target=self._fill_queue, daemon=True).start()

    def read_samples(self, count: int) -> np.ndarray:
        while len(self._buffered) < count:
            self._buffered = np.concatenate([self._buffered, self._blocks.get()])
        samples, self._buffered = self._buffered[:count], self._buffered[count:]
        return samples

    def skip_samples(self, count: int) -> None:
        self.read_samples(count)

    def _fill_queue(self) -> None:
        while True:
            self._blocks.put(self._band.read_samples(round(BLOCK_S * self._band.rate_hz)))


@contextmanager
def open_pages(url: str, count: int) -> Iterator[tuple[list[Any], list[str]]]:
    """Yield a page in each of `count` browsers, and the list that their script errors go to."""
    from playwright.sync_api import sync_playwright

    if (executable := shutil.which("chromium")) is None:
        sys.exit("chromium is not on PATH; run: sudo apt install chromium")
    errors: list[str] = []
    with sync_playwright() as playwright:
        pages = [
            playwright.chromium.launch(
                executable_path=executable, args=["--disable-gpu"]
            ).new_page()
            for _ in range(count)
        ]
        for page in pages:
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.goto(url)
        yield pages, errors


def measure_children_mb() -> float:
    """The browsers' and their driver's memory, with shared pages counted once."""
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total / 1e6


def read_signal_count(page: Any) -> int:
    return int("".join(filter(str.isdigit, page.text_content("#signal-count").split()[0])))


def watch_monitor(
    monitor: Monitor[SignalRecord], pages: Sequence[Any]
) -> tuple[int, list[Sample], list[list[int]]]:
    """Run the stream. Return its record count, a sample a second, and the pages' signal counts."""
    samples: list[Sample] = []
    page_counts = []
    print(f"{'seconds':>8}{'hfjax MB':>10}{'browsers MB':>13}{'open':>6}{'ended':>8}  counts")
    with ThreadPoolExecutor(1) as executor:
        record_count = executor.submit(lambda: sum(1 for _ in monitor))
        try:
            while not record_count.done():
                status = monitor.status
                sample = Sample(psutil.Process().memory_info().rss / 1e6, status.open_count)
                if len(samples) % PAGE_INTERVAL_S == 0:
                    page_counts.append([read_signal_count(page) for page in pages])
                if len(samples) % REPORT_INTERVAL_S == 0:
                    print(
                        f"{status.time_s:8.0f}{sample.resident_mb:10.0f}{measure_children_mb():13.0f}"
                        f"{status.open_count:6}{status.counts['signals']:8}  "
                        f"{format_counts(status.counts)}",
                        flush=True,
                    )
                samples.append(sample)
                time.sleep(1)
        finally:
            monitor.stop()
    return record_count.result(), samples, page_counts


def measure_recall(truths: Sequence[SignalRecord], records: Sequence[SignalRecord]) -> float:
    centres_hz = np.array([record.centre_hz for record in records])
    found = [
        any(
            is_same_signal(truth, records[index])
            for index in np.flatnonzero(abs(centres_hz - truth.centre_hz) < 4000)
        )
        for truth in truths
    ]
    return float(np.mean(found))


def run_scan(
    options: Mapping[str, Any], faults: Sequence[Fault], signal_count: int, browser_count: int
) -> tuple[SimulatedUhd, dict[str, int], list[float], dict[str, bool], dict[str, Any]]:
    """Return the radio, the counts, each second's resident MB, further checks and figures."""
    band = create_simulated_band(options["rate_hz"], signal_count)
    radio = SimulatedUhd(faults=faults, create_band=lambda rate_hz: PrefetchedBand(band))
    with tempfile.TemporaryDirectory() as directory:
        log, clips = Path(directory, "soak.sqlite"), Path(directory, "clips")
        outputs = {"log": log, "clips": clips, "clip_quota_mb": CLIP_QUOTA_MB, "web": 0}
        with (
            hfjax.listen("uhd", driver=radio, **outputs, **options) as monitor,
            open_pages(monitor.url, browser_count) as (pages, page_errors),
        ):
            monitor.on_notice = lambda text: None
            record_count, samples, page_counts = watch_monitor(monitor, pages)
        logged = LogReader(log).read_signals()
        clips_mb = sum(path.stat().st_size for path in clips.iterdir()) / 1e6
    counts = monitor.status.counts
    truths = [truth for truth in band.take_records() if truth.end_s <= options["seconds"]]
    recall = measure_recall(truths, [signal.record for signal in logged])
    # Over each half minute, every page must have received new signals.
    are_pages_live = len(page_counts) > 3 and np.greater(page_counts[3:], page_counts[:-3]).all()
    checks = {
        "signals_found": recall >= MIN_RECALL,
        "every_record_logged": len(logged) == record_count == counts["signals"]
        and not any(signal.is_open for signal in logged),
        "no_failed_write": counts["log_errors"] == counts["clips_failed"] == 0,
        "clips_within_quota": 0 < clips_mb <= CLIP_QUOTA_MB,
        "pages_kept_up": bool(are_pages_live) and not page_errors,
    }
    figures = {
        "transmissions": len(truths),
        "recall": round(recall, 4),
        "median_open_count": float(np.median([sample.open_count for sample in samples])),
        "clips_mb": round(clips_mb, 1),
        "page_errors": page_errors[:5],
    }
    return radio, counts, [sample.resident_mb for sample in samples], checks, figures
