"""Which examples make up each batch: a pure function of seed and step, worked out from metadata."""

import heapq
import sys
from collections.abc import Callable, Sequence
from typing import Any

import grain
import numpy as np

from vitjax.data.source import Source


def training_plan(
    sources: Sequence[Source],
    batch_size: int,
    seed: int,
    weights: Sequence[float] = (),
    repeats: int = 1,
) -> Callable[[int, int], tuple[int, int]]:
    """A function from a step and a row of its batch to a source and an index in it.

    Each source is reshuffled every epoch, and batches run on across the boundary, so no example is
    dropped. A batch comes from one shape bucket.

    Args:
      weights: each source's share of the examples; by default its size.
      repeats: how many times in a row an example comes, each time augmented anew.
    """
    weights = weights or [len(source) for source in sources]
    pools: dict[int, list[tuple[grain.MapDataset, float]]] = {}
    for number, (source, weight) in enumerate(zip(sources, weights, strict=True)):
        buckets = source.buckets()
        for bucket in np.unique(buckets).tolist():
            members = np.flatnonzero(buckets == bucket)
            pairs = np.stack([np.full_like(members, number), members], axis=1)
            order = int(np.random.SeedSequence([seed, number, bucket]).generate_state(1)[0])
            stream = grain.MapDataset.source(pairs).shuffle(order).repeat()
            if repeats > 1:
                stream = grain.MapDataset.mix([stream] * repeats)
            pools.setdefault(bucket, []).append((stream, weight * len(members) / len(source)))
    streams = {bucket: _mix(pool) for bucket, pool in pools.items()}
    turns = _mix(
        [
            (
                grain.MapDataset.range(sys.maxsize).map(lambda n, b=b: (b, n)),
                sum(w for _, w in pool),
            )
            for b, pool in sorted(pools.items())
        ]
    )

    def plan(step: int, row: int) -> tuple[int, int]:
        bucket, turn = turns[step]
        source, index = streams[bucket][turn * batch_size + row].tolist()
        return source, index

    return plan


def _mix(parts: Sequence[tuple[grain.MapDataset, float]]) -> Any:
    streams, weights = zip(*parts)
    return streams[0] if len(parts) == 1 else grain.MapDataset.mix(streams, weights)


def evaluation_plan(source: Source, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Every example once: (steps, batch) indices with -1 for padding, and where sequences start.

    A sequence stays in one column and in order, so that state can be carried along it.
    """
    lengths = source.sequences()
    starts = np.cumsum(lengths) - lengths
    free = [(0, column) for column in range(batch_size)]
    places = []
    for length in lengths.tolist():
        step, column = free[0]
        heapq.heapreplace(free, (step + length, column))
        places.append((step, column))
    indices = np.full((max(free)[0], batch_size), -1)
    for (step, column), start, length in zip(places, starts, lengths):
        indices[step : step + length, column] = np.arange(start, start + length)
    return indices, np.isin(indices, starts) | (indices < 0)
