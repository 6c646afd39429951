"""A model with its weights: what `vitjax.load` and `vitjax.train` return."""

import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax

from vitjax.errors import UserError
from vitjax.tasks import Result, Task

if TYPE_CHECKING:
    from vitjax.training.evaluation import Evaluator


class Pretrained:
    """Ready to predict and to evaluate.

    Attributes:
      model, variables: plain Flax objects.
      task: holds the labels and preprocessing, in `task.settings`.
    """

    def __init__(self, name: str, task: Task, variables: dict[str, Any]) -> None:
        self.name, self.task, self.variables = name, task, variables

    @property
    def model(self) -> nn.Module:
        return self.task.model

    def __repr__(self) -> str:
        count = sum(leaf.size for leaf in jax.tree.leaves(self.variables.get("params")))
        return f"<{self.name} with {count:,} parameters>"

    def predict(self, inputs: Any) -> list[Result]:
        """A result for each input, in order: paths, folders, PIL images or arrays, or just one."""
        inputs = inputs if isinstance(inputs, list | tuple | Iterator) else [inputs]
        items = [item for given in inputs for item in self.task.expand(given)]
        if not items:
            return []
        outputs = self._evaluator.outputs(self._placed(), items, self.task.read)
        return [self.task.result(item, row) for item, row in zip(items, outputs)]

    def evaluate(self, data: str | os.PathLike[str]) -> dict[str, float]:
        """The task's metrics on the held-out split, and the number of `examples`."""
        source = self.task.open(os.fspath(data), "val", self.task.settings)
        if source is None:
            raise UserError(f"{data} has no held-out split, such as a val folder.")
        return self._evaluator.evaluate(self._placed(), self.task.adopt(source))

    @functools.cached_property
    def _evaluator(self) -> "Evaluator":
        from vitjax.training.evaluation import Evaluator
        from vitjax.training.settings import MeshShape
        from vitjax.training.sharding import make_mesh

        return Evaluator(self.task, make_mesh(MeshShape()))

    def _placed(self) -> dict[str, Any]:
        everywhere = jax.NamedSharding(self._evaluator.mesh, jax.P())
        return {"model": jax.device_put(self.variables, everywhere)}
