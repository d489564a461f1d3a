"""The live view: segments on standard output, and level, gaps and faults on standard error."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hfjax.cli.segments import HEADING, format_json_line, format_row, format_time
from hfjax.core.types import Segment
from hfjax.live.events import format_counts
from hfjax.live.listener import Listener
from hfjax.reporting.text import escape_control_characters

_METER_CELLS, _METER_DB = 20, 100
_SIGHUP: signal.Signals | None = getattr(signal, "SIGHUP", None)  # Windows has none.


def run_live_view(listener: Listener, as_json: bool) -> None:
    """Print `listener`'s segments until its stream ends or a signal stops it."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(_describe_source(listener))
    listener.on_gap = lambda start_s, end_s: console.print(
        f"{_describe_gap(start_s, end_s)}; so far {_format_counters(listener)}"
    )
    view = Live(
        console=console,
        get_renderable=lambda: _render_status(listener),
        auto_refresh=console.is_terminal,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    if not as_json:
        print(f"{'UTC':<8}{HEADING}", flush=True)
    try:
        with stop_on_signals(listener.stop, console), listener, view:
            for segment in listener:
                print(format_json_line(segment) if as_json else _format_row(segment), flush=True)
    finally:
        duration_s = listener.status.counts.heard / listener.source.sampling.rate_hz
        console.print(f"Heard {format_time(duration_s)}; {_format_counters(listener)}")


@contextmanager
def stop_on_signals(stop: Callable[[], None], console: Console) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM calls `stop`, so that the loop can flush and close. A second
    acts as usual."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def handle_interrupt(*_: object) -> None:
        stop()
        restore_handlers()

    def handle_hangup(*_: object) -> None:
        stop()
        # A write to a closed terminal fails, and standard output may be a file that is still open.
        console.quiet = was_terminal

    was_terminal = console.is_terminal
    for number in handlers:
        signal.signal(number, handle_interrupt)
    # Under nohup it stays ignored. Each one is handled, since a shell repeats the kernel's.
    is_hangup_fatal = _SIGHUP is not None and signal.getsignal(_SIGHUP) == signal.SIG_DFL
    if _SIGHUP and is_hangup_fatal:
        signal.signal(_SIGHUP, handle_hangup)
    try:
        yield
    finally:
        restore_handlers()
        if _SIGHUP and is_hangup_fatal:
            signal.signal(_SIGHUP, signal.SIG_DFL)


def _describe_source(listener: Listener) -> str:
    source, sampling = listener.source, listener.source.sampling
    dial = f" on {listener.freq_hz / 1e3:.9g} kHz" if listener.freq_hz else ""
    kind = f"IQ, {'lower' if sampling.lsb else 'upper'} sideband" if sampling.iq else "audio"
    return escape_control_characters(
        f"Listening{dial}: {source.description}; {sampling.rate_hz:,.0f} samples/s of {kind}"
    )


def _describe_gap(start_s: float, end_s: float) -> str:
    if start_s == end_s:
        return f"pause at {format_time(start_s)}"
    return f"gap from {format_time(start_s)} to {format_time(end_s)}"


def _format_row(segment: Segment) -> str:
    assert segment.utc is not None
    return f"{datetime.fromisoformat(segment.utc):%H:%M:%S}{format_row(segment)}"


def _format_counters(listener: Listener) -> str:
    return format_counts(asdict(listener.status.counts))


def _render_status(listener: Listener) -> Text:
    status = listener.status
    cells = round(_METER_CELLS * min(max(1 + status.level_db / _METER_DB, 0), 1))
    meter = f"[{'#' * cells:<{_METER_CELLS}}] {status.level_db:.0f} dBFS"
    current = status.current
    return Text.assemble(
        (f"{'now':<8}{format_row(current) if current else ''}\n", "bold"),
        f"{format_time(status.time_s)}  {meter}  {_format_counters(listener)}",
    )
