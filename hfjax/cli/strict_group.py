"""Rejecting a repeated option, which Typer would resolve by ignoring all but its last value."""

import collections
from typing import Any

from typer.core import TyperGroup

from hfjax.core.errors import UserError


class StrictGroup(TyperGroup):
    """The root of the command line. It checks the options of the commands at every level."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        _check_repeated_options(command, ctx, arguments)
        return name, command, arguments


def _check_repeated_options(command: Any, parent: Any, arguments: list[str]) -> None:
    # Resilient parsing leaves every other error to the real parse.
    context = command.context_class(command, parent=parent, resilient_parsing=True)
    _, remaining, parameters = command.make_parser(context).parse_args(list(arguments))
    for parameter, count in collections.Counter(parameters).items():
        if count > 1 and not parameter.multiple:
            raise UserError(f"{parameter.opts[0]} is given {count} times; give it once")
    if isinstance(command, TyperGroup) and remaining and remaining[0] in command.commands:
        _check_repeated_options(command.commands[remaining[0]], context, remaining[1:])
