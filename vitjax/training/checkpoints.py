"""Asynchronous Orbax checkpoints: the latest two, and the best as of each."""

import contextlib
import dataclasses
import errno
import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint import checkpoint_managers

from vitjax.errors import Outage, UserError, may_pass, unknown
from vitjax.paths import read_json, resolved, unused_path, write_text
from vitjax.training import hosts
from vitjax.training.step import State
from vitjax.training.workdir import saved_steps

type Which = Literal["latest", "best"]

_PROGRESS = "progress/metadata"
"""Where Orbax puts the JSON item."""

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Progress:
    """The part of a run's state that lives on the host. The data's position is just `step`.

    Attributes:
      best: the best value of the task's metric so far, reached at `best_step`.
      waiting: by network, evaluations since the best or since its rate last decayed.
      plateaus: by network, how often its rate has decayed.
      metrics: the last evaluation, which was at `evaluated_step`.
      checksums: of a checkpoint's other items. Orbax does not notice changed bytes.
    """

    step: int = 0
    best: float | None = None
    best_step: int | None = None
    evaluated_step: int = 0
    waiting: dict[str, int] = dataclasses.field(default_factory=dict)
    plateaus: dict[str, int] = dataclasses.field(default_factory=dict)
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)


def _items(state: State) -> dict[str, Any]:
    """One item for each tree, so that loading weights reads nothing else."""
    items = {f"variables.{name}": tree for name, tree in state.variables.items() if tree}
    average = {} if state.average is None else {"average": state.average}
    return items | average | {"optimizers": state.optimizers}


def _checksum(tree: Any) -> int:
    """The sum of the bit patterns that this host holds, which no sharding changes."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        sharded = isinstance(leaf, jax.Array)
        for part in (
            [s.data for s in leaf.addressable_shards if not s.replica_id] if sharded else [leaf]
        ):
            bits = np.asarray(part).view(f"u{part.dtype.itemsize}")
            total += int(bits.sum(dtype=np.uint64))
    return total


def _checksums(state: State) -> dict[str, int]:
    parts = hosts.gather({name: _checksum(tree) for name, tree in _items(state).items()})
    return {name: sum(part[name] for part in parts) % 2**64 for name in parts[0]}


@dataclasses.dataclass
class _Keep(checkpoint_managers.PreservationPolicy):
    steps: Sequence[int | None] = ()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step in self.steps for checkpoint in checkpoints]


class Checkpoints:
    """Every host makes the same calls, and writes its own share of the arrays."""

    def __init__(self, workdir: Path) -> None:
        self._workdir, self._folder = workdir, resolved(workdir) / "checkpoints"
        self._keep, self.failed = _Keep(), False
        self._last: tuple[int, int | None] | tuple[()] = ()
        """The newest checkpoint's step, and its best step."""
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._keep, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, state: State, progress: Progress) -> None:
        """Returns once the arrays are off the devices. The files are written in the background."""
        self.wait()
        before, self._last = self._last, (progress.step, progress.best_step)
        if before[:1] == self._last[:1]:  # Only its evaluation can be new.
            file, fields = (
                self._folder / str(progress.step) / _PROGRESS,
                dataclasses.asdict(progress),
            )
            hosts.on_lead(lambda: write_text(file, json.dumps(fields)))
            return
        self._keep.steps, progress.checksums = (*before, *self._last), _checksums(state)
        items = {name: ocp.args.StandardSave(tree) for name, tree in _items(state).items()}
        args = ocp.args.Composite(**items, progress=ocp.args.JsonSave(dataclasses.asdict(progress)))
        with self._writing():
            self._manager.save(progress.step, args=args, force=True)

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    def check(self) -> None:
        """Raises if writing in the background has failed, so that no more steps are lost."""
        with self._writing():
            self._manager.check_for_errors()

    def restore(self, shapes: State) -> tuple[State, Progress] | None:
        """The newest whole checkpoint, laid out as `shapes` says, whatever devices wrote it.

        Damaged ones are moved aside, but only once an older one has been read.
        """
        steps, problems = hosts.on_lead(lambda: saved_steps(self._workdir)), {}
        for step in reversed(steps):
            try:
                state, progress = self._read(step, shapes)
            except UserError as error:
                if may_pass(error):
                    raise
                problems[step] = error
                continue
            if problems:
                hosts.on_lead(lambda: self._set_aside(problems))
                self._manager.reload()
            self._last = (progress.step, progress.best_step)
            return state, progress
        if problems:
            raise UserError(f"{problems[steps[-1]]} There is no older one that can be read.")
        if self._manager.all_steps():  # Starting afresh would delete them.
            raise Outage(f"Cannot tell which checkpoints of {self._folder} are whole.")
        return None

    def _read(self, step: int, shapes: State) -> tuple[State, Progress]:
        folder, found = self._folder / str(step), {}
        with hosts.together(), _reading(folder):
            progress = Progress(**read_json(folder / _PROGRESS))
        for name, tree in _items(shapes).items():
            # Without Orbax's own barrier, at which hosts would wait for one that has failed.
            with hosts.together(), _reading(folder):
                arguments = ocp.args.StandardRestore(tree)
                found[name] = ocp.StandardCheckpointHandler().restore(
                    epath.Path(folder / name), args=arguments
                )
        variables = {name: found.get(f"variables.{name}", {}) for name in shapes.variables}
        state = State(variables, found["optimizers"], found.get("average"))
        if progress.checksums and progress.checksums != _checksums(state):
            raise _changed(folder)
        return state, progress

    def _set_aside(self, problems: dict[int, UserError]) -> None:
        for step, problem in problems.items():
            aside = unused_path(self._workdir, f"damaged-checkpoint-{step}", "")
            (self._folder / str(step)).rename(aside)
            logger.warning("%s It is now in %s, and the run goes back.", problem, aside)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed, whole = True, saved_steps(self._workdir)
            rest = f" The same command resumes from step {whole[-1]}." if whole else ""
            raise UserError(
                f"Cannot save a checkpoint in {self._folder}: {_cause(error)}.{rest}"
            ) from error

    def close(self) -> None:
        with contextlib.suppress(Exception) if self.failed else self._writing():
            self._manager.close()


def read_weights(workdir: Path, which: Which) -> dict[str, Any]:
    """The model's variables, or their moving average if the run kept one, as NumPy arrays."""
    if which not in ("latest", "best"):
        raise unknown("checkpoint", which, ["latest", "best"])
    if not (steps := saved_steps(workdir)):
        raise UserError(f"{workdir} has no checkpoint yet.")
    folder = resolved(workdir) / "checkpoints" / str(steps[-1])
    if which == "best":
        with _reading(folder):
            step = read_json(folder / _PROGRESS)["best_step"]
        if step is None:
            raise UserError(f"{workdir} has no best checkpoint, since it has had no evaluation.")
        folder = folder.with_name(str(step))
    item = folder / ("average" if (folder / "average").exists() else "variables.model")
    with _reading(folder), ocp.PyTreeCheckpointer() as reader:
        tree = reader.handler.metadata(item).tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        weights = reader.restore(item, restore_args=as_numpy)
        expected = Progress(**read_json(folder / _PROGRESS)).checksums.get(item.name)
    if expected not in (None, _checksum(weights) % 2**64):
        raise _changed(folder)
    return weights


def _changed(folder: Path) -> UserError:
    return UserError(f"The checkpoint {folder} is damaged: its arrays are not those it was given.")


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise many kinds, and plain Exception too.
        raise UserError(f"Cannot read the checkpoint {folder}: {_cause(error)}.") from error


def _cause(error: BaseException) -> str:
    """TensorStore's messages hold the system's own words among pages of detail."""
    usual = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EIO)
    said = (words for words in map(os.strerror, usual) if words in str(error))
    return next(said, f"{error!s:.300}".rstrip(". \n"))
