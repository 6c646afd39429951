"""Speed and time left: a bar on a terminal or in a notebook, and plain lines in a log file."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator

from tqdm.auto import tqdm

_SECONDS_BETWEEN_LINES = 10

logger = logging.getLogger(__name__)


class ProgressBar:
    def __init__(self, step: int, steps: int, batch_size: int, shown: bool) -> None:
        self._step, self._steps, self._batch_size = step, steps, batch_size
        self._bar = tqdm(
            total=steps,
            initial=step,
            disable=not (shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)),
            bar_format="step {n}/{total} |{bar}| {elapsed} gone, {remaining} left{postfix}",
        )
        self._since, self._timed_from, self._first = time.monotonic(), step, step + 1
        self._ticked, self._printed = self._since, -float("inf")

    def advance(self) -> None:
        if self._step == self._first:  # The first step compiles; it is timed only if alone.
            self._since, self._timed_from = self._ticked, self._step
        self._step += 1
        self._ticked = time.monotonic()
        self._bar.update()

    def report(self, loss: float | None, busy: float | None) -> dict[str, float]:
        """Shows and returns the speed since the last report.

        Args:
          busy: the seconds that its steps would have taken at the devices' peak rate, on average.
        """
        now = time.monotonic()
        pace = (now - self._since) / (self._step - self._timed_from)
        self._since, self._timed_from = now, self._step
        text = f"{self._batch_size / pace:.1f} examples/s"
        text += "" if busy is None else f", {busy / pace:.0%} of peak FLOPs"
        text += "" if loss is None else f", loss {loss:.4g}"
        self._bar.set_postfix_str(text, refresh=False)
        if self._bar.disable and now - self._printed > _SECONDS_BETWEEN_LINES:
            left = tqdm.format_interval(pace * (self._steps - self._step))
            logger.info("Step %d/%d: %s, %s left", self._step, self._steps, text, left)
            self._printed = now
        speed = {"speed/examples_per_second": self._batch_size / pace}
        return speed if busy is None else speed | {"speed/flop_utilisation": busy / pace}

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._since += time.monotonic() - start

    def close(self) -> None:
        self._bar.close()
