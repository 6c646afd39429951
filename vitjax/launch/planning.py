"""What a run would need on devices that are not here, from shapes alone."""

import copy
import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vitjax.errors import UserError
from vitjax.hardware import Topology
from vitjax.launch.memory import peak_bytes
from vitjax.ops.cost import flops, needed
from vitjax.training import sharding
from vitjax.training.batches import TrainingBatches
from vitjax.training.loop import Trainer
from vitjax.training.optimizer import flat
from vitjax.training.settings import MeshShape

_MARK = 1009
"""A prime. In a step traced with a multiple of so many rows, it tells what grows with the batch."""
_HEADROOM = 0.9
"""The rest is for the program, the compiler's padding, and collectives."""
_SAMPLED_EXAMPLES = 2048


@dataclasses.dataclass(frozen=True)
class Memory:
    """Bytes on each device. The first three are exact, and the others are estimates.

    Attributes:
      parameters: every network's variables.
      weight_copies: parameters that are gathered, or cast to the computing type, for a step.
    """

    parameters: int
    optimizer: int
    average: int
    gradients: int
    weight_copies: int
    activations: int

    @property
    def total(self) -> int:
        return sum(dataclasses.astuple(self))


@dataclasses.dataclass(frozen=True)
class Plan:
    """`flops` are those of one step's matrix products, over all devices, at the smallest bucket.

    Attributes:
      replicated: the bytes of each of the model's parameters that every device holds whole.
      suggestion: config values with which it would fit, if it does not and there are any.
      most_flops: at the largest.
      least_seconds: the whole run at the devices' peak rate.
    """

    model: str
    topology: str
    mesh: dict[str, int]
    accumulate: int
    batch_size: int
    examples: int
    steps: int
    memory: Memory
    usable_memory: int
    fits: bool
    suggestion: dict[str, Any] | None
    replicated: dict[str, int]
    flops: int
    most_flops: int
    least_seconds: float


def make_plan(trainer: Trainer, topology: Topology) -> Plan:
    """For a trainer on the topology's `imagined_mesh`. Its step is lowered for those devices."""
    e, chip = trainer.experiment, topology.chip
    assert e.steps is not None
    smallest, largest = extreme_examples(trainer)
    most = _lowered_flops(trainer, topology, largest)
    alike = jax.tree.map(np.shape, smallest) == jax.tree.map(np.shape, largest)
    work = most if alike else _lowered_flops(trainer, topology, smallest)
    usable = int(chip.usable_memory * _HEADROOM)
    sizer = _Sizer(trainer, topology, _bytes_per_example(trainer, topology, largest))
    memory = sizer.memory(e.mesh, trainer.stepper.pieces)
    params = flat(trainer.shapes.variables["model"]["params"])
    return Plan(
        model=e.model["name"],
        topology=str(topology),
        mesh=dict(trainer.mesh.shape),
        accumulate=trainer.stepper.pieces,
        batch_size=e.batch_size,
        examples=sum(map(len, trainer.sources)),
        steps=e.steps,
        memory=memory,
        usable_memory=usable,
        fits=memory.total <= usable,
        suggestion=None if memory.total <= usable else sizer.suggestion(usable),
        replicated={n: _held(x) for n, x in params.items() if _held(x) == _whole(x)},
        flops=work,
        most_flops=most,
        least_seconds=e.steps * work / (topology.devices * chip.flops),
    )


def _lowered_flops(trainer: Trainer, topology: Topology, example: Any) -> int:
    size, place = trainer.experiment.batch_size, sharding.batch_sharding(trainer.mesh)
    with jax.sharding.use_abstract_mesh(trainer.mesh):  # type: ignore[arg-type]
        batch = with_rows(example, size, place)
        traced = trainer.step.jitted.trace(trainer.shapes, batch, *counters(trainer))
        traced.lower(lowering_platforms=(topology.chip.platform,))
    return flops(traced.jaxpr.jaxpr)


def extreme_examples(trainer: Trainer) -> tuple[Any, Any]:
    """An example of the smallest bucket that the first steps use, and one of the largest."""
    size = _SAMPLED_EXAMPLES // 64  # Small batches reach the same buckets, and are dealt sooner.
    experiment = dataclasses.replace(trainer.experiment, batch_size=size)
    batches = TrainingBatches(trainer.task, experiment, trainer.sources)
    steps = sorted(range(batches.window), key=lambda step: math.prod(batches.bucket(step)))
    return batches.read(steps[0], [0])[0], batches.read(steps[-1], [0])[0]


def with_rows(example: Any, rows: int, place: Any = None) -> Any:
    def batched(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((rows, *np.shape(x)), jnp.result_type(x), sharding=place)

    return jax.tree.map(batched, example)


def counters(trainer: Trainer) -> tuple[Any, ...]:
    return np.int32(0), dict.fromkeys(trainer.shapes.optimizers, np.int32(0))


def _bytes_per_example(trainer: Trainer, topology: Topology, example: Any) -> float:
    rows, stepper = _MARK * trainer.experiment.batch_size, copy.copy(trainer.stepper)
    stepper.experiment, stepper.pieces = dataclasses.replace(stepper.experiment, batch_size=rows), 1
    state = jax.tree.map(lambda x: x.update(sharding=None), trainer.shapes)
    alone = sharding.imagined_mesh(MeshShape(), Topology(topology.chip, 1))
    # So many rows would need 64-bit indices, but this step is never run.
    with jax.sharding.use_abstract_mesh(alone), warnings.catch_warnings(action="ignore"):
        traced = jax.make_jaxpr(stepper)(state, with_rows(example, rows), *counters(trainer))

    def size(value: Any) -> int:
        return _whole(value) if getattr(value, "size", 1) % _MARK == 0 else 0

    # The device holds the next batch or two as well.
    inputs = 3 * sum(np.asarray(x).nbytes for x in jax.tree.leaves(example))
    return peak_bytes(needed(traced.jaxpr), size) / rows + inputs


def _whole(x: Any) -> int:
    return x.size * x.dtype.itemsize


def _held(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


@dataclasses.dataclass
class _Sizer:
    """The memory under any mesh and accumulation. `tensor` is not credited with activations."""

    trainer: Trainer
    topology: Topology
    per_example: float

    def memory(self, shape: MeshShape, pieces: int) -> Memory:
        e, mesh = self.trainer.experiment, sharding.imagined_mesh(shape, self.topology)
        places = sharding.state_shardings(self.trainer.shapes, mesh)  # type: ignore[arg-type]
        state = jax.tree.map(lambda x, s: x.update(sharding=s), self.trainer.shapes, places)
        gradients = max(
            _held(updater.trainable(flat(state.variables[name]["params"])))
            for name, updater in self.trainer.stepper.updaters.items()
        )
        copied = e.dtype != "float32" or shape.fsdp > 1
        weights = sum(x.size for x in jax.tree.leaves(state.variables)) // shape.tensor
        rows = e.batch_size // (self.topology.devices // shape.tensor) // pieces
        return Memory(
            parameters=_held(state.variables),
            optimizer=_held(state.optimizers),
            average=_held(state.average),
            gradients=gradients * min(pieces, 2),
            weight_copies=copied * weights * jnp.dtype(e.dtype).itemsize,
            activations=math.ceil(rows * self.per_example),
        )

    def suggestion(self, usable: int) -> dict[str, Any] | None:
        """The least splitting that fits. Live batch norm would notice more accumulation."""
        e, stepper = self.trainer.experiment, self.trainer.stepper
        shards = self.topology.devices // e.mesh.tensor
        counts = _divisors(e.batch_size // shards) if stepper.stateless else [stepper.pieces]
        choices = itertools.product(_divisors(shards), counts)
        for fsdp, pieces in sorted(choices, key=lambda both: (math.prod(both), both)):
            try:
                if self.memory(MeshShape(fsdp, e.mesh.tensor), pieces).total <= usable:
                    return {"mesh.fsdp": fsdp, "accumulate": pieces}
            except UserError:  # That mesh would not fit in a slice.
                continue
        return None


def _divisors(number: int) -> Iterator[int]:
    return (n for n in range(1, number + 1) if number % n == 0)
