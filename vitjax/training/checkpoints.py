"""Asynchronous Orbax checkpoints: the latest and the best."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers

from vitjax.errors import UserError, unknown
from vitjax.training.step import State

type Which = Literal["latest", "best"]


@dataclasses.dataclass
class Progress:
    """The part of a run's state that lives on the host. The data's position is just `step`.

    Attributes:
      best: the best value of the task's metric so far, reached at `best_step`.
      waiting: by network, evaluations since the best or since its rate last decayed.
      plateaus: by network, how often its rate has decayed.
      metrics: the last evaluation.
    """

    step: int = 0
    best: float | None = None
    best_step: int | None = None
    waiting: dict[str, int] = dataclasses.field(default_factory=dict)
    plateaus: dict[str, int] = dataclasses.field(default_factory=dict)
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)


def _items(state: State) -> dict[str, Any]:
    """One item for each tree, so that loading weights reads nothing else."""
    items = {f"variables.{name}": tree for name, tree in state.variables.items() if tree}
    average = {} if state.average is None else {"average": state.average}
    return items | average | {"optimizers": state.optimizers}


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        keep = [
            checkpoint_managers.LatestN(1),
            checkpoint_managers.BestN(
                get_metric_fn=lambda metrics: metrics["improved_at"],
                n=1,
                keep_checkpoints_without_metrics=False,
            ),
        ]
        options = ocp.CheckpointManagerOptions(
            preservation_policy=checkpoint_managers.AnyPreservationPolicy(keep),
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager((workdir / "checkpoints").resolve(), options=options)

    def save(self, state: State, progress: Progress) -> None:
        """Returns once the arrays are off the devices. The files are written in the background."""
        if progress.step == self._manager.latest_step():
            return
        items = {name: ocp.args.StandardSave(tree) for name, tree in _items(state).items()}
        args = ocp.args.Composite(**items, progress=ocp.args.JsonSave(dataclasses.asdict(progress)))
        metrics = {"improved_at": progress.step if progress.best_step == progress.step else -1}
        self._manager.save(progress.step, args=args, metrics=metrics, force=True)

    def restore(self, shapes: State) -> tuple[State, Progress] | None:
        """The latest checkpoint, laid out as `shapes` says, whatever devices wrote it."""
        if (step := self._manager.latest_step()) is None:
            return None
        items = {name: ocp.args.StandardRestore(tree) for name, tree in _items(shapes).items()}
        args = ocp.args.Composite(**items, progress=ocp.args.JsonRestore())
        saved = self._manager.restore(step, args=args)
        variables = {name: saved.get(f"variables.{name}", {}) for name in shapes.variables}
        state = State(variables, saved["optimizers"], saved.get("average"))
        return state, Progress(**saved["progress"])

    def close(self) -> None:
        self._manager.close()


def read_weights(workdir: Path, which: Which) -> dict[str, Any]:
    """The model's variables, or their moving average if the run kept one, as NumPy arrays."""
    if which not in ("latest", "best"):
        raise unknown("checkpoint", which, ["latest", "best"])
    folder = (workdir / "checkpoints").resolve()
    step = max(ocp.utils.checkpoint_steps(folder), default=None) if folder.is_dir() else None
    if step is None:
        raise UserError(f"{workdir} has no checkpoint yet.")
    if which == "best":
        with ocp.Checkpointer(ocp.JsonCheckpointHandler()) as reader:
            step = reader.restore(folder / str(step) / "progress")["best_step"]
        if step is None:
            raise UserError(f"{workdir} has no best checkpoint, since it has had no evaluation.")
    item = folder / str(step) / "average"
    item = item if item.exists() else item.with_name("variables.model")
    with ocp.PyTreeCheckpointer() as reader:
        tree = reader.metadata(item).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        return reader.restore(item, restore_args=as_numpy)
