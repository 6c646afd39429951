"""One writer at a time for a folder. A writer that is killed does not keep the next one out."""

import contextlib
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from vitjax.errors import UserError
from vitjax.paths import is_remote, write_text

BEAT_SECONDS = 10.0
_MISSED_BEATS = 3
_LOST: set[Path] = set()

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def hold(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ".lock"
    try:
        with contextlib.ExitStack() as stack:
            if is_remote(path):
                stack.enter_context(_lease(path))
            else:
                stack.enter_context(filelock.FileLock(path).acquire(blocking=False))
            yield
    except filelock.Timeout:
        raise UserError(f"Another run is using {folder}.") from None


def check_held(folder: Path) -> None:
    """A holder that could not reach its bucket for a while may have been taken for dead."""
    if folder in _LOST:
        raise UserError(f"Another run has taken over {folder}.")


@contextlib.contextmanager
def _lease(path: Path) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps changing a file. No two clocks need agree."""

    def read() -> str | None:
        try:
            return path.read_text()
        except FileNotFoundError:
            return None

    if (found := read()) is not None:
        logger.info("Waiting to see whether the run that held %s is alive.", path.parent)
        for _ in range(_MISSED_BEATS):
            time.sleep(BEAT_SECONDS)
            if read() not in (found, None):
                raise filelock.Timeout(str(path))
    write_text(path, own := uuid.uuid4().hex)
    time.sleep(BEAT_SECONDS / 5)  # Of two that start at once, the later write wins.
    if read() != own:
        raise filelock.Timeout(str(path))
    done = threading.Event()
    _LOST.discard(path.parent)

    def beat() -> None:
        for count in itertools.count():
            if done.wait(BEAT_SECONDS):
                return
            with contextlib.suppress(Exception):  # The next beat may get through.
                if not (read() or own).startswith(own):
                    _LOST.add(path.parent)
                    return
                write_text(path, f"{own} {count}")

    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        if (read() or "").startswith(own):
            path.unlink(missing_ok=True)
