"""Timing that is fair to both sides of a comparison."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple


def alternate(
    sides: Mapping[str, Callable[[], object]], rounds: int, warm_up: int = 2
) -> dict[str, float]:
    """Median seconds of each side, after a warm-up. Sides take turns, so that drift hits all alike.

    Each callable must wait for its own result.
    """
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(warm_up + rounds):
        for name, run in sides.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[warm_up:]) for name, values in times.items()}


class Timing(NamedTuple):
    """`first` is the seconds to the first result, set-up included, and `peak` is in bytes."""

    seconds: float
    first: float
    peak: int


def apart(
    sides: Sequence[Callable[..., Any]], arguments: Any, rounds: int, warm_up: int = 1
) -> list[Timing]:
    """`alternate`, with a process for each side, so that its memory and its allocator are its own.

    A side takes the `arguments`, and returns what is to be timed.
    """
    context, asks, answers, pipes = multiprocessing.get_context("spawn"), {}, {}, []
    for side in sides:
        near, far = context.Pipe()
        context.Process(target=_serve, args=(far, side, *arguments), daemon=True).start()
        far.close()
        pipes.append(near)

        def ask(pipe: Connection = near, name: str = side.__name__) -> None:
            pipe.send(True)
            answers.setdefault(name, []).append(pipe.recv())

        asks[side.__name__] = ask
    medians = alternate(asks, rounds, warm_up)
    for pipe in pipes:
        pipe.send(False)
    return [Timing(medians[name], own[0][0], own[-1][1]) for name, own in answers.items()]


def _serve(pipe: Connection, side: Callable[..., Any], *arguments: Any) -> None:
    """Runs once each time that it is asked. Answers with the seconds, and its peak bytes so far."""
    start, run = time.perf_counter(), None
    while pipe.recv():
        run = run or side(*arguments)
        run()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        pipe.send((time.perf_counter() - start, peak))
