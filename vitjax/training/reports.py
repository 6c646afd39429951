"""metrics.jsonl, TensorBoard events and curves.png."""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from vitjax.records import write_text

_REDRAW_SECONDS = 120


class Reports:
    """Opens at a step. Lines past it, from a run that died after its checkpoint, are dropped."""

    def __init__(self, workdir: Path, step: int) -> None:
        self._path, self._picture = workdir / "metrics.jsonl", workdir / "curves.png"
        # What follows the last newline is nothing, or a line that was cut short.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        self._rows = [row for row in map(json.loads, filter(None, lines)) if row["step"] <= step]
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in self._rows))
        self._board = SummaryWriter(str(workdir), purge_step=step + 1)
        self._drawn = time.monotonic()

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if not values:
            return
        self._rows.append({"step": step, **values})
        with self._path.open("a") as file:
            file.write(json.dumps(self._rows[-1]) + "\n")
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        if time.monotonic() - self._drawn > _REDRAW_SECONDS:
            self.draw()

    def draw(self) -> None:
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
        figure.savefig(self._picture)

    def close(self) -> None:
        self._board.close()
