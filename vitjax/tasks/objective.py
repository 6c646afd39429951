"""How a task says what to minimise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
from jax import Array
from jax.typing import ArrayLike


class Term(NamedTuple):
    """One part of a loss, worth `weight * total / over` over the global batch.

    Sums and counts, not means, so that accumulated gradients equal the whole batch's. A weight of
    0 only logs the term.
    """

    total: Array
    over: ArrayLike
    weight: ArrayLike = 1.0


class Scope:
    """The networks, randomness and step that a loss or a decoder may use.

    Attributes:
      variables: by network. Applying one with `train=True` updates its mutable collections here,
        as a forward pass does in PyTorch, and the trainer keeps the result.
    """

    def __init__(
        self,
        modules: Mapping[str, nn.Module],
        variables: Mapping[str, Any],
        key: Array,
        step: ArrayLike = 0,
    ) -> None:
        self.modules, self.variables, self.step = modules, dict(variables), step
        self._key, self._draws = key, 0

    def key(self) -> Array:
        """A new random key."""
        self._draws += 1
        return jax.random.fold_in(self._key, self._draws)

    def apply(self, network: str, *args: Any, update: bool = True, **kwargs: Any) -> Any:
        """Calls a network. Pass `update=False` inside `jax.grad`, as for a gradient penalty."""
        variables, train = self.variables[network], kwargs.get("train", False)
        output, changed = self.modules[network].apply(
            variables,
            *args,
            rngs={"dropout": self.key()},
            mutable=[name for name in variables if train and name != "params"],
            **kwargs,
        )
        if update:
            self.variables[network] = {**variables, **changed}
        return output


@dataclass(frozen=True)
class Objective:
    """A loss and the one network that it trains. A network that none trains is frozen.

    Each step runs the task's objectives in order on the same batch, each seeing the others' updates.

    Attributes:
      loss: gives named terms. It holds no collectives: it is written for the global batch.
      repeats: updates in each step.
      every: update only on every so many steps.
    """

    loss: Callable[[Scope, dict[str, Any]], Mapping[str, Term]]
    network: str = "model"
    repeats: int = 1
    every: int = 1
