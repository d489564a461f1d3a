"""Library errors in the command line's terms."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hfjax.core.errors import UserError
from hfjax.reporting.text import escape_control_characters

_RENAMED_FLAGS = {
    "freq_hz": "--freq",
    "gain_db": "--gain",
    "modes": "--mode",
    "overrides": "--set",
    "rate_hz": "--rate",
    "start_from": "--from",
    "tags": "--tag",
    "upconverter_hz": "--upconverter",
}


def print_error(error: UserError) -> None:
    """Print `error` on one line of standard error, with flags in place of Python parameters."""
    flags = {name: f"--{name.replace('_', '-')}" for name in error.parameters} | _RENAMED_FLAGS
    message = " ".join(error.format_message(flags).split())
    print("hfjax:", escape_control_characters(message), file=sys.stderr)


@contextmanager
def defer_errors() -> Iterator[Callable[[UserError], None]]:
    """Yield a function that prints an error. If it was called, exit with status 2 at the end."""
    has_failed = False

    def report_error(error: UserError) -> None:
        nonlocal has_failed
        has_failed = True
        print_error(error)

    yield report_error
    if has_failed:
        sys.exit(2)
