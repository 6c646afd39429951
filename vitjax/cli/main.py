"""Running a command, and turning a user's mistake into one message."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import Any

import vitjax
from vitjax.cli.parser import parse
from vitjax.errors import UserError, may_pass
from vitjax.launch.job import Exit

_PARTING_SECONDS = 20
"""How long a host that has failed waits for the others to leave the job with it."""


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(record.getMessage(), sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    logger, joined = logging.getLogger("vitjax"), False
    logger.handlers, logger.propagate = [_AboveTheBar()], False
    logger.setLevel(logging.INFO)
    _quieten_orbax()
    try:
        options = parse(arguments)
        if options.distributed:
            _join(logger)
            joined = True
        options.run(options)
        sys.stdout.flush()
        return Exit.DONE
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"vitjax: error: {error}", file=sys.stderr, flush=True)
        status = Exit.CRASHED if may_pass(error) else Exit.REFUSED
    except KeyboardInterrupt:
        status = Exit.STOPPED
    except Exception:
        if "--distributed" not in arguments:
            raise
        traceback.print_exc()  # Most often another host has gone, and a launcher should try again.
        status = Exit.CRASHED
    if joined:
        timer = threading.Timer(_PARTING_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()
    return status


def _quieten_orbax() -> None:
    """It raises when a save fails, but first each of its threads and callbacks reports it."""
    for library in ("absl", "asyncio"):
        logging.getLogger(library).addFilter(lambda record: record.levelno < logging.ERROR)

    def unraisable(event: Any) -> None:
        if str(event.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(event)

    sys.unraisablehook = unraisable


def _join(logger: logging.Logger) -> None:
    """Only the lead host reports."""
    from vitjax.training.hosts import is_lead

    vitjax.join_hosts()
    # The collectives' libraries greet on standard output, which must hold nothing but results.
    results, nothing = os.dup(sys.stdout.fileno()), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, sys.stdout.fileno())
    if is_lead():
        sys.stdout = os.fdopen(results, "w")
    else:
        logger.setLevel(logging.ERROR)
