"""The error for a user's mistake, and the wording that such errors share."""

import difflib
import errno
import math
import re
from collections.abc import Iterable

_OUTAGES = "UNAVAILABLE|DEADLINE_EXCEEDED|retry attempts failed|Retry policy exhausted|Timed out"


class UserError(ValueError):
    """A mistake in what was asked for. The command line prints it without a traceback."""


class NotFinite(UserError):
    """A model gave NaN or infinity, so its present state must not be saved."""


class Outage(UserError):
    """The network or the storage failed, and the same command may well work later."""


def may_pass(error: BaseException | None) -> bool:
    """Whether an outage is behind an error. The C++ libraries say so only in their messages."""
    if error is None:
        return False
    return (
        isinstance(error, Outage | ConnectionError | TimeoutError)
        or getattr(error, "errno", None) in (errno.EIO, errno.ESTALE)
        or type(error).__module__.startswith(("aiohttp", "gcsfs", "requests"))
        or (not isinstance(error, UserError | OSError) and bool(re.search(_OUTAGES, str(error))))
        or may_pass(error.__cause__)
    )


def check_range(record: object, low: float, high: float, *names: str) -> None:
    """Each named attribute is None, or a number or tuple of numbers from `low` to `high`."""
    for name in names:
        value = getattr(record, name, None)
        values = value if isinstance(value, tuple) else () if value is None else (value,)
        if not all(low <= number <= high for number in values):
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise UserError(f"{name} must be {bounds}, not {value}")


def listing(names: Iterable[object], limit: int = 8) -> str:
    """`a, b, c and 4 more`."""
    items = [str(name) for name in names]
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, suggesting the nearest."""
    choices = sorted(choices)
    near = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {listing(choices, 12)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
