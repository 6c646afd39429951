"""Turns a plan into batches, through Grain."""

import os
import signal
from collections.abc import Callable, Generator, Sequence
from typing import Any

import grain
import jax
import numpy as np

from vitjax.errors import Outage, UserError, may_pass

type Example = dict[str, Any]

_CHUNK = 16
"""Examples in one unit of work: enough to pay for its hand-over, few enough to spread a batch."""
_REMOTE_READS = 64


def stack(examples: list[Example]) -> Example:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def _leave_signals_to_parent(worker: int, workers: int) -> None:
    """These reach every process, and the parent needs its workers until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def batches(
    read: Callable[[int, Sequence[int]], list[Example]],
    steps: range,
    rows: Sequence[int],
    workers: int = 0,
    remote: bool = False,
) -> Generator[Example]:
    """For each step, the stacked examples of this host's `rows` of the global batch.

    Args:
      read: gives the examples of some rows at a step, and depends on nothing else.
      workers: processes to read in. With none, threads do, one for each core.
      remote: whether reading mostly waits for a network, and so takes more threads.
    """
    chunks = [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]

    def work(number: int) -> Example | UserError:
        step, chunk = divmod(number, len(chunks))
        try:
            return stack(read(steps[step], chunks[chunk]))
        except UserError as error:  # Sent as a value: Grain would rewrap it with a traceback.
            return (Outage if may_pass(error) else UserError)(str(error))

    threads = 1 if workers else min(os.cpu_count() or 1, 16)
    if remote:
        threads = max(_REMOTE_READS // max(workers, 1), 8)
    ahead = max(2 * len(chunks) // max(workers, 1), threads)
    dataset = grain.MapDataset.range(len(steps) * len(chunks)).map(work)
    stream = dataset.to_iter_dataset(grain.ReadOptions(threads, ahead))
    if workers:
        stream = stream.mp_prefetch(grain.MultiprocessingOptions(workers), _leave_signals_to_parent)
    iterator = iter(stream)
    try:
        for _ in steps:
            parts = [next(iterator) for _ in chunks]
            for part in parts:
                if isinstance(part, UserError):
                    raise part
            yield jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    finally:
        iterator.close()
