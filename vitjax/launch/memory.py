"""An estimate of the memory that a traced function needs at its peak, without compiling it.

It follows the program in order, as a compiler might: a cheap op is fused into whatever uses it, and
keeps its inputs alive instead of taking room, unless they are larger than its result.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "shard_map"}
_VIEWS = {"reshape", "squeeze", "stop_gradient", "copy", "name", "sharding_constraint"}
_STORING = (
    *("dot_general", "conv_general", "scatter", "sort", "top_k", "cum", "pallas_call"),
    *("reduce_window", "select_and_scatter", "optimization_barrier", "scan", "while", "cond"),
)
"""Ops that need their operands in memory. Reductions can compute theirs as they go."""


@dataclass(eq=False)
class _Buffer:
    size: int
    first: int
    last: int


@dataclass
class _Value:
    """`stored` in its one buffer, or else computed from `buffers` when it is needed."""

    size: int
    buffers: frozenset[_Buffer] = frozenset()
    stored: bool = True


def peak_bytes(jaxpr: Jaxpr, size: Callable[[Any], int]) -> int:
    """Without its inputs. `size` gives the bytes to count for an abstract value."""
    walk = _Walk(size)
    for value in walk.run(jaxpr, [_Value(size(var.aval)) for var in jaxpr.invars]):
        walk.use(value, store=True)
    changes: Counter[int] = Counter()
    for buffer in walk.buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    return max(accumulate(changes[time] for time in sorted(changes)), default=0)


class _Walk:
    def __init__(self, size: Callable[[Any], int]) -> None:
        self.size, self.time, self.buffers = size, 0, list[_Buffer]()

    def run(self, jaxpr: Jaxpr, inputs: Iterable[_Value]) -> list[_Value]:
        known = dict(zip(jaxpr.invars, inputs, strict=True))

        def read(atoms: Iterable[Any]) -> list[_Value]:
            return [known.get(a, _Value(0)) if isinstance(a, Var) else _Value(0) for a in atoms]

        for equation in jaxpr.eqns:
            known |= zip(equation.outvars, self._apply(equation, read(equation.invars)))
        return read(jaxpr.outvars)

    def use(self, value: _Value, store: bool) -> None:
        for buffer in value.buffers:
            buffer.last = self.time
        if store and not value.stored:
            value.buffers, value.stored = self._new(value.size).buffers, True

    def _new(self, size: int) -> _Value:
        self.buffers.append(buffer := _Buffer(size, self.time, self.time))
        return _Value(size, frozenset([buffer] if size else []))

    def _apply(self, equation: JaxprEqn, inputs: list[_Value]) -> list[_Value]:
        name, inner = equation.primitive.name, list(jaxprs_in_params(equation.params))
        if name in _CALLS:
            return self.run(inner[0], inputs)
        if name in _VIEWS:
            return inputs
        self.time += 1
        sizes, storing = [self.size(v.aval) for v in equation.outvars], name.startswith(_STORING)
        behind = frozenset[_Buffer]().union(*(value.buffers for value in inputs))
        if not storing and sum(buffer.size for buffer in behind) <= sum(sizes):
            return [_Value(size, behind, stored=False) for size in sizes]
        for value in inputs:
            self.use(value, storing)
        if name in ("scan", "while", "cond"):
            self._new(max(peak_bytes(body, self.size) for body in inner))
        return [self._new(size) for size in sizes]
