"""The error for a user's mistake, and the wording that such errors share."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in what was asked for. The command line prints it without a traceback."""


def listing(names: Iterable[object], limit: int = 8) -> str:
    """`a, b, c and 4 more`."""
    items = [str(name) for name in names]
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, suggesting the nearest."""
    choices = sorted(choices)
    near = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {listing(choices, 30)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
