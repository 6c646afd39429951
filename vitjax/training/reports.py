"""metrics.jsonl, TensorBoard events, curves.png and the profile."""

import contextlib
import json
import math
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from vitjax.errors import UserError, may_pass
from vitjax.locks import check_held
from vitjax.paths import is_remote, replacing, upload, write_text

_REDRAW_SECONDS = 120
_UPLOAD_SECONDS = 30


class Reports(contextlib.AbstractContextManager["Reports"]):
    """Opens at a step. Lines past it, from a run that died after its checkpoint, are dropped.

    A bucket cannot be appended to, so there the files are kept on the disk and uploaded whole.
    """

    def __init__(self, workdir: Path, step: int) -> None:
        self._workdir, self._uploaded = workdir, dict[Path, int]()
        self._rows = [row for row in _read_rows(workdir / "metrics.jsonl") if row["step"] <= step]
        self._scratch = tempfile.TemporaryDirectory() if is_remote(workdir) else None
        self._folder = Path(self._scratch.name) if self._scratch else workdir.absolute()
        self._path, self._profiling = self._folder / "metrics.jsonl", False
        self._rewrite()
        # The writer without a thread, so that a full disk is an error here and not a hang.
        self._board = EventsWriter(str(self._folder / "events"))
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))
        self._drawn = self._flushed = time.monotonic()

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self._rows and self._rows[-1]["step"] == step:  # An evaluation that was owed.
            self._rows[-1] |= values
            self._rewrite()
        else:
            self._rows.append({"step": step, **values})
            self._torn = True
            with self._path.open("a") as file:
                file.write(json.dumps(self._rows[-1]) + "\n")
            self._torn = False
        for name, value in values.items():
            self._event(step, summary=scalar(name, value))
        if time.monotonic() - self._drawn > _REDRAW_SECONDS:
            self._draw()
        if time.monotonic() - self._flushed > _UPLOAD_SECONDS:
            try:
                self.flush()
            except Exception as error:
                if not may_pass(error):
                    raise

    def flush(self) -> None:
        """Makes what has been written last, as it must before a checkpoint does."""
        self._flushed = time.monotonic()
        check_held(self._workdir)
        if self._torn:
            self._rewrite()
        self._board.flush()
        with self._path.open("rb") as file:
            os.fsync(file)
        for path in self._folder.rglob("*") if self._scratch else ():
            if path.is_file() and self._uploaded.get(path) != (changed := path.stat().st_mtime_ns):
                upload(path, self._workdir / path.relative_to(self._folder))
                self._uploaded[path] = changed

    def profile(self, on: bool) -> None:
        if on and not self._profiling:
            jax.profiler.start_trace(self._folder)
        elif self._profiling and not on:
            jax.profiler.stop_trace()
        self._profiling = on

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # A disk that is too full for the picture must not hide why the run stopped.
        with (
            contextlib.suppress(Exception) if failure else contextlib.nullcontext(),
            self._scratch or contextlib.nullcontext(),
            contextlib.closing(self._board),
        ):
            self.profile(False)
            self._draw()
            self.flush()

    def _rewrite(self) -> None:
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in self._rows))
        self._torn = False

    def _event(self, step: int, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))

    def _draw(self) -> None:
        from matplotlib.figure import Figure

        self._drawn = time.monotonic()
        names = dict.fromkeys(name for row in self._rows for name in row)
        # A loss of one term would otherwise be drawn twice.
        curves: dict[tuple[tuple[int, float], ...], str] = {}
        for name in sorted(
            names, key=lambda n: (not n.endswith("/loss"), not n.startswith("eval"))
        ):
            if name not in ("step", "eval/examples"):
                points = tuple((row["step"], row[name]) for row in self._rows if name in row)
                curves.setdefault(points, name)
        if not curves:
            return
        columns = min(len(curves), 3)
        rows = math.ceil(len(curves) / columns)
        figure = Figure((3.8 * columns, 2.8 * rows), dpi=100, layout="constrained")
        for i, (points, name) in enumerate(curves.items(), 1):
            axes = figure.add_subplot(rows, columns, i, xlabel="step")
            axes.plot(*zip(*points), marker="." if len(points) < 50 else None)
            axes.set_title(f"{name}: {points[-1][1]:.4g}", fontsize=11)
            axes.grid(alpha=0.3)
        with replacing(self._folder / "curves.png") as draft:
            figure.savefig(draft, format="png")


def _read_rows(path: Path) -> list[dict[str, Any]]:
    # What follows the last newline is nothing, or a line that was cut short.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise UserError(f"A line of {path} is not JSON ({error}); mend or remove it.") from error
