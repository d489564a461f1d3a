"""The command line: parse, call the library, print."""

import argparse
import atexit
import gc
import sys

from hfjax.cli.commands import app
from hfjax.cli.errors import print_error
from hfjax.core.errors import UserError


def main() -> None:
    """Run the command in `sys.argv`. Invalid input exits with one line and status 2."""
    # Importing and tracing create millions of long-lived objects. With the default settings,
    # garbage collection over them takes a sixth of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(_move_plugins_first(sys.argv[1:]), prog_name="hfjax")
    except UserError as error:
        _exit_with_error(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        _exit_with_error(UserError(message))


def _move_plugins_first(arguments: list[str]) -> list[str]:
    """`--plugin` belongs to the program, but is also accepted after the command."""
    parser = argparse.ArgumentParser("hfjax", add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", action="append", default=[])
    options, other_arguments = parser.parse_known_args(arguments)
    return [*(f"--plugin={name}" for name in options.plugin), *other_arguments]


def _exit_with_error(error: UserError) -> None:
    print_error(error)
    sys.exit(2)
