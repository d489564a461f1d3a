"""A progress bar on standard error, with the rate and the time left."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

type ProgressCallback = Callable[[int, int, str], None]
"""Takes the windows done, the windows in total, and a short note."""

_LOG_INTERVAL_S = 15.0
_STREAM_DELAY_S = 1.0


@contextmanager
def show_progress(title: str, show: bool, unit: str = "windows") -> Iterator[ProgressCallback]:
    """Yield a callback that, if `show` is set, draws a bar on a terminal or writes to a log."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True, quiet=not show, markup=False, highlight=False, soft_wrap=True)
    columns = TextColumn(title, markup=False), BarColumn(20), TaskProgressColumn()
    status = TextColumn("{task.description}", markup=False)
    baseline: tuple[float, int] | None = None
    log_time = time.monotonic()

    def report_progress(done_count: int, total_count: int, note: str) -> None:
        nonlocal baseline, log_time
        now = time.monotonic()
        # The clock starts at the first report, so compiling and resumed work do not count.
        start_time, start_count = baseline = baseline or (now, done_count)
        if done_count > start_count and now > start_time:
            rate = (done_count - start_count) / (now - start_time)
            remaining = timedelta(seconds=round((total_count - done_count) / rate))
            note = f"{rate:,.{int(rate < 10)}f} {unit}/s  up to {remaining} left  {note}"
        bar.update(task, completed=done_count, total=total_count, description=note)
        if not console.is_terminal and now - log_time > _LOG_INTERVAL_S:
            log_time = now
            console.print(f"{title} {done_count / total_count:4.0%}  {note}")

    with Progress(*columns, status, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("compiling", total=None)
        yield report_progress


@contextmanager
def show_stream_progress(
    title: str, get_duration_s: Callable[[], float | None], show: bool
) -> Iterator[Callable[[float, str], None]]:
    """Yield a callback that takes the seconds of a recording that are done, and a short note.

    If `show` is set and standard error is a terminal, a bar appears after a second, and is erased
    at the end. `title` must have no control characters.
    """
    is_shown = show and sys.stderr is not None and sys.stderr.isatty()
    start_time = time.monotonic()
    bar = None

    def report_progress(done_s: float, note: str) -> None:
        nonlocal bar
        elapsed_s = time.monotonic() - start_time
        if not is_shown or elapsed_s < _STREAM_DELAY_S:
            return
        if bar is None:
            from rich import progress
            from rich.console import Console

            bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(20),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("{task.fields[note]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            bar.add_task(title, total=get_duration_s(), completed=round(done_s), note="")
            stack.enter_context(bar)
        note = f"{done_s:,.0f} s at {done_s / elapsed_s:.1f}x real time  {note}"
        bar.update(bar.task_ids[0], completed=done_s, note=note)

    with ExitStack() as stack:
        yield report_progress
