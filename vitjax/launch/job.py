"""What is launched, and the running of other programs that all targets share."""

import enum
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vitjax.errors import UserError


class Exit(enum.IntEnum):
    """How a host's `vitjax` ends, from which a launcher tells whether to start it again."""

    DONE = 0
    REFUSED = 1
    """A mistake or a divergence, which another try would repeat."""
    CRASHED = 70
    """Or an outage."""
    STOPPED = 130
    """Asked to stop, and saved."""


@dataclass(frozen=True)
class Job:
    """One `vitjax` command, or a sweep's several.

    Attributes:
      name: one that every scheduler takes.
      runs: each command's arguments. The second is the experiment or the weights.
      file: the experiment, if it is the user's own file.
      inputs, outputs: the locations that it reads and writes.
      experiments: what each run trains.
    """

    name: str
    runs: tuple[tuple[str, ...], ...]
    file: Path | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    experiments: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", self.name):
            raise UserError(
                f"The name {self.name!r} must be up to 40 small letters, digits and hyphens, and "
                "start with a letter."
            )

    def named_runs(self) -> list[tuple[str, tuple[str, ...]]]:
        several = len(self.runs) > 1
        return [(self.name + f"-{n}" * several, run) for n, run in enumerate(self.runs, 1)]


def call(
    command: Sequence[str],
    given: str | None = None,
    capture: bool = False,
    complaint: str | None = None,
) -> str:
    """Runs a program, with `given` as its input. With `capture`, it returns what that prints.

    Args:
      complaint: words that mean failure, from a program that exits with 0 all the same.
    """
    pipe = subprocess.PIPE if capture else None
    try:
        done = subprocess.run(
            command, input=given or "", stdout=pipe, stderr=pipe, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise UserError(f"This needs {command[0]}, which is not on the PATH.") from None
    if done.returncode or (capture and complaint and complaint in done.stderr):
        said = f":\n{done.stderr.strip()[-1500:]}" if capture else "."
        raise UserError(f"`{shlex.join(command[:5])} ...` failed{said}")
    return done.stdout or ""
