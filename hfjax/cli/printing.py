"""Printing results as text or JSON. Users' text is escaped on its way to the terminal."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hfjax.evaluation.records import EvaluationMetrics, RunMetrics
from hfjax.reporting.text import escape_control_characters


def print_json(content: Any) -> None:
    """Print `content` as one line of JSON."""
    print(json.dumps(content))


def print_line(text: str) -> None:
    """Print one line that may hold users' text, such as a path."""
    print(escape_control_characters(text))


def print_metrics(metrics: RunMetrics | EvaluationMetrics, as_json: bool) -> None:
    """Print `metrics` on standard output, and its warnings on standard error."""
    from hfjax.reporting.tables import render_metrics

    print_warnings(metrics["warnings"])
    print(json.dumps(metrics) if as_json else render_metrics(metrics))


def print_warnings(warnings: Iterable[str]) -> None:
    """Print each warning on one line of standard error."""
    for warning in warnings:
        print("warning:", escape_control_characters(warning), file=sys.stderr)


def print_table(rows: Iterable[Iterable[object]]) -> None:
    """Print `rows` as left-aligned columns."""
    from hfjax.reporting.tables import render_table

    print(render_table(rows))


def format_rate(result: Mapping[str, Any]) -> str:
    """Return a benchmark's `windows_per_s` and `compile_s` as text."""
    return (
        f"{result['windows_per_s']:>11,.0f} windows/s, after {result['compile_s']:.1f} s compiling"
    )


@contextmanager
def handle_interrupt() -> Iterator[None]:
    """Turn Ctrl-C in a resumable command into a hint and exit status 130."""
    try:
        yield
    except KeyboardInterrupt:
        print("hfjax: stopped; run the same command to resume", file=sys.stderr)
        sys.exit(130)
