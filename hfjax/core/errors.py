"""The error for invalid input."""

import difflib
import re
from collections.abc import Iterable, Mapping

_PARAMETER = re.compile(r"`(\w+)`")


class UserError(ValueError):
    """Invalid input. The message is one line: the cause, then a hint.

    A message names a Python parameter in backticks, as in "pass `rate_hz`". The command line shows
    the matching flag in its place.
    """

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters that the message names."""
        return tuple(_PARAMETER.findall(str(self)))

    def format_message(self, names: Mapping[str, str]) -> str:
        """Return the message, with each parameter in `names` replaced by its value there."""
        return _PARAMETER.sub(lambda match: names.get(match[1], match[0]), str(self))


def format_choices(value: str, allowed: Iterable[str]) -> str:
    """Return a hint that lists `allowed`, led by the spelling nearest to `value`."""
    allowed = list(allowed)
    nearest = difflib.get_close_matches(value.lower(), allowed, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return f"{hint}Allowed: {', '.join(allowed) or 'nothing'}"
