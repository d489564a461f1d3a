"""The view of a live scan: signals on standard output, and on standard error those on the air."""

import json
import sys
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hfjax.cli.live import stop_on_signals
from hfjax.live.events import SignalEvent, StreamInfo, format_counts
from hfjax.live.monitor import Monitor
from hfjax.reporting.signal_table import format_details, format_frequency
from hfjax.reporting.text import escape_control_characters, format_time

# Fixed widths, since a row is printed before the later ones are known.
_ROW = "{:<8}  {:<5} {:>14}  {:<11} {:>5} {:>6} {:>8} {:>10}  {}"
_HEADING = _ROW.format(
    "UTC", "", "frequency", "protocol", "conf.", "SNR", "width", "duration", "details"
)


def run_monitor_view(monitor: Monitor[Any], as_json: bool) -> None:
    """Print `monitor`'s records or events until its stream ends or a signal stops it."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    monitor.on_notice = lambda text: console.print(escape_control_characters(text), style="yellow")
    view = Live(
        console=console,
        get_renderable=lambda: _render_open_signals(monitor, console.height // 2),
        auto_refresh=console.is_terminal,
        refresh_per_second=2,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    try:
        with stop_on_signals(monitor.stop, console), monitor:
            for line in _describe_monitor(monitor):
                console.print(escape_control_characters(line))
            if not as_json:
                print(_HEADING, flush=True)
            with view:
                for event in monitor.iterate_events():
                    print(_format_event(event, monitor.has_events, as_json), flush=True)
    finally:
        status = monitor.status
        duration = format_time(status.counts["heard"] / monitor.info.rate_hz)
        kind = "simulated signals" if monitor.info.is_simulated else "signals"
        console.print(
            f"Scanned {duration}; {kind}: {status.counts['signals']:,}; "
            f"{format_counts(status.counts)}"
        )


def _describe_monitor(monitor: Monitor[Any]) -> list[str]:
    info = monitor.info
    lines = [
        f"{'SIMULATED. ' if info.is_simulated else ''}Scanning {_format_band(info, info.band_hz)}: "
        f"{info.description}; {info.rate_hz:,.0f} samples/s of {'IQ' if info.iq else 'audio'}"
    ]
    if info.passband_hz != info.band_hz:
        lines.append(f"A signal outside {_format_band(info, info.passband_hz)} may be an alias")
    if monitor.log_path:
        lines.append(f"Logging to {monitor.log_path}")
    if clips := monitor.clips:
        lines.append(
            f"Saving clips in {clips.directory}; above {clips.quota_mb:,g} MB the oldest "
            "unconfirmed ones are deleted"
        )
    if monitor.url:
        lines.append(f"Open {monitor.url}")
    return lines


def _format_band(info: StreamInfo, band_hz: tuple[float, float]) -> str:
    low_khz, high_khz = sorted((info.to_freq_hz(edge_hz) or edge_hz) / 1e3 for edge_hz in band_hz)
    return f"{low_khz:.9g} to {high_khz:.9g} kHz"


def _format_event(event: SignalEvent, has_events: bool, as_json: bool) -> str:
    if not as_json:
        return _format_row(event, event.kind if has_events else "")
    fields = event.to_dict()
    if not has_events:
        del fields["event"], fields["id"]
    return json.dumps(fields)


def _format_row(event: SignalEvent, kind: str) -> str:
    record = event.record
    assert record.utc is not None
    details = [
        "simulated" if event.is_simulated else "",
        "retracted" if event.is_retracted else "",
        "may be an alias" if event.may_be_alias else "",
        record.mode if record.mode != record.protocol else "",
        format_details(record),
    ]
    row = _ROW.format(
        f"{datetime.fromisoformat(record.utc):%H:%M:%S}",
        kind,
        format_frequency(record),
        record.protocol,
        f"{record.confidence:.0%}",
        f"{round(record.snr_db)} dB",
        f"{record.bandwidth_hz:.0f} Hz",
        "" if kind == "start" else format_time(record.end_s - record.start_s),
        ", ".join(filter(None, details)),
    )
    return escape_control_characters(row).rstrip()


def _render_open_signals(monitor: Monitor[Any], max_row_count: int) -> Text:
    """The strongest signals that fit, by frequency, above the state and the counts."""
    status, events = monitor.status, monitor.list_signals(is_open_only=True)
    strongest = sorted(events, key=lambda event: -event.record.snr_db)[:max_row_count]
    text = Text(no_wrap=True, overflow="ellipsis")
    for event in sorted(strongest, key=lambda event: event.record.centre_hz):
        text.append(_format_row(event, "now") + "\n", "cyan")
    shown = f" (the strongest {len(strongest)} shown)" if len(strongest) < len(events) else ""
    summary = [
        "SIMULATED" if monitor.info.is_simulated else "",
        format_time(status.time_s) if status.state == "running" else status.state,
        f"{len(events)} on the air{shown}",
        f"{status.counts['signals']:,} ended",
        format_counts(status.counts),
    ]
    text.append(" | ".join(filter(None, summary)), "bold")
    for problem in status.problems:
        text.append("\n" + escape_control_characters(problem), "bold red")
    if monitor.url:  # The line that announced it has scrolled away.
        text.append(f"\n{monitor.url}")
    return text
