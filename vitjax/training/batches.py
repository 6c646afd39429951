"""A run's batches. Each is a pure function of the seed and the step. A host reads its part."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from vitjax.data.loader import batches
from vitjax.data.sampling import SizedBatches, training_plan
from vitjax.data.source import Extent, Source
from vitjax.tasks import Batch, Task
from vitjax.training import sharding
from vitjax.training.settings import Experiment

_SORTED_STEPS = 64
"""Steps whose examples are sorted by size together, if an epoch is that long."""


class TrainingBatches:
    def __init__(self, task: Task, experiment: Experiment, sources: Sequence[Source]) -> None:
        self._task, self._experiment, self._sources = task, experiment, sources
        size, seed = experiment.batch_size, experiment.seed
        self._plan = training_plan(sources, size, seed, experiment.data_weights, experiment.repeats)
        self.window = min(max(sum(map(len, sources)) // size, 1), _SORTED_STEPS)
        self._sized = SizedBatches(self._extent, task.bucket, size, self.window, seed)

    def bucket(self, step: int) -> Extent:
        return self._sized[step][1] if self._task.sized else ()

    def read(self, step: int, rows: Sequence[int]) -> list[Batch]:
        if not self._task.sized:
            return [self._example(step, row) for row in rows]
        slots, bucket = self._sized[step]
        return [self._task.pad(self._example(*slots[row]), bucket) for row in rows]

    def on_devices(self, steps: range, mesh: Mesh) -> Generator[Batch]:
        size, remote = self._experiment.batch_size, any(s.remote for s in self._sources)
        rows = sharding.local_rows(mesh, size)
        for batch in batches(self.read, steps, rows, self._experiment.workers, remote):
            yield sharding.to_devices(batch, mesh, size)

    def _drawn(self, step: int, row: int) -> tuple[int, Any, np.random.Generator]:
        source, index = self._plan(step, row)
        rng = np.random.default_rng([self._experiment.seed, step, row])
        return index, self._sources[source][index], rng

    def _extent(self, step: int, row: int) -> Extent:
        return self._task.extent(*self._drawn(step, row)[1:])

    def _example(self, step: int, row: int) -> Batch:
        index, raw, rng = self._drawn(step, row)
        return {**self._task.training_example(raw, rng), "index": index}
