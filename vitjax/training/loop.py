"""The training loop: start or resume, step, log, evaluate, save."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from vitjax.data.loader import batches
from vitjax.data.sampling import training_plan
from vitjax.data.source import Source
from vitjax.errors import UserError
from vitjax.tasks import Batch, Task
from vitjax.training import sharding
from vitjax.training.checkpoints import Checkpoints, Progress
from vitjax.training.evaluation import Evaluator
from vitjax.training.progress_bar import ProgressBar
from vitjax.training.reports import Reports
from vitjax.training.settings import Experiment
from vitjax.training.signals import stop_requests
from vitjax.training.step import Logs, State, Stepper, Variables

_REDRAW_SECONDS = 120

logger = logging.getLogger(__name__)


class Trainer:
    """One run. `experiment` has its `steps` and `eval_every` resolved."""

    def __init__(
        self, task: Task, experiment: Experiment, sources: Sequence[Source], held_out: Source | None
    ) -> None:
        self.task, self.experiment, self.sources, self.held_out = (
            task,
            experiment,
            sources,
            held_out,
        )
        self.mesh = sharding.make_mesh(experiment.mesh)
        shards = sharding.batch_shards(self.mesh)
        if experiment.batch_size % (shards * (experiment.accumulate or 1)):
            raise UserError(
                f"batch_size={experiment.batch_size} must be a multiple of the {shards} devices "
                f"that share a batch, times accumulate={experiment.accumulate or 1}."
            )
        self.stepper = Stepper(task, experiment)
        shapes = jax.eval_shape(self.stepper.start, self.stepper.shapes)
        self.shardings = sharding.state_shardings(shapes, self.mesh)
        self.shapes = jax.tree.map(lambda x, s: x.update(sharding=s), shapes, self.shardings)
        self.step = jax.jit(
            self.stepper,
            donate_argnums=0,
            out_shardings=(self.shardings, sharding.replicated(self.mesh)),
        )
        size = experiment.batch_size // self.stepper.pieces
        self.evaluator = Evaluator(task, self.mesh, size, experiment.workers)

    def initial_state(self, given: dict[str, Variables]) -> State:
        """The state, created already sharded. Only what `given` lacks is drawn at random."""
        loaded = traverse_util.flatten_dict(given)
        complete = loaded.keys() == traverse_util.flatten_dict(self.stepper.shapes).keys()
        places = traverse_util.flatten_dict(self.shardings.variables)

        def fill(loaded: dict[tuple[str, ...], Any]) -> dict[str, Variables]:
            fresh = {} if complete else traverse_util.flatten_dict(self.stepper.fresh_variables())
            return {n: {} for n in self.stepper.networks} | traverse_util.unflatten_dict(
                fresh | loaded
            )

        loaded = jax.device_put(loaded, {path: places[path] for path in loaded})
        variables = jax.jit(fill, out_shardings=self.shardings.variables)(loaded)
        if type(self.task).survey is not Task.survey:
            totals = self.evaluator.survey(variables, self.sources)
            variables = self.task.settle(variables, totals)
        return jax.jit(self.stepper.start, out_shardings=self.shardings)(variables)

    def batches(self, steps: range) -> Generator[Batch]:
        e, task, sources = self.experiment, self.task, self.sources
        plan = training_plan(sources, e.batch_size, e.seed, e.data_weights, e.repeats)

        def read(step: int, rows: range) -> list[Batch]:
            examples = []
            for row in rows:
                source, index = plan(step, row)
                rng = np.random.default_rng([e.seed, step, row])
                example = task.training_example(sources[source][index], rng)
                examples.append({**example, "index": index})
            return examples

        rows = sharding.local_rows(self.mesh, e.batch_size)
        for batch in batches(read, steps, rows, e.workers):
            yield sharding.to_devices(batch, self.mesh, e.batch_size)

    def run(
        self, workdir: Path, given: Callable[[], dict[str, Variables]]
    ) -> tuple[State, Progress]:
        """Trains to the end, from the latest checkpoint or else from the `given` weights."""
        with contextlib.ExitStack() as stack:
            checkpoints = stack.enter_context(contextlib.closing(Checkpoints(workdir)))
            restored = checkpoints.restore(self.shapes)
            state, progress = restored or (self.initial_state(given()), Progress())
            if restored:
                finished = progress.step == self.experiment.steps
                logger.info(
                    "%s step %d.",
                    "Already finished at" if finished else "Resuming from",
                    progress.step,
                )
            reports = stack.enter_context(contextlib.closing(Reports(workdir, progress.step)))
            stack.callback(reports.draw)
            stack.enter_context(jax.set_mesh(self.mesh))
            return self._loop(state, progress, checkpoints, reports), progress

    def _loop(
        self, state: State, progress: Progress, checkpoints: Checkpoints, reports: Reports
    ) -> State:
        e = self.experiment
        assert e.steps is not None and e.eval_every is not None
        bar, drawn = ProgressBar(progress.step, e.steps, e.batch_size), time.monotonic()

        def due(every: int) -> bool:
            return progress.step % every == 0 or progress.step == e.steps

        pending: tuple[int, Logs] | None = None
        stream = self.batches(range(progress.step, e.steps))
        with contextlib.closing(bar), contextlib.closing(stream), stop_requests() as stop:
            for batch in stream:
                plateaus = {n: np.int32(progress.plateaus.get(n, 0)) for n in state.optimizers}
                state, logs = self.step(state, batch, np.int32(progress.step), plateaus)
                progress.step += 1
                # Reading the step before keeps the device busy, and the host one step ahead.
                if pending:
                    _finite(*pending)
                pending = (progress.step, logs)
                bar.advance()

                row: dict[str, float] = {}
                evaluates = due(e.eval_every) and self.held_out is not None
                if due(e.log_every):
                    row = {f"train/{name}": value for name, value in _finite(*pending).items()}
                    row["speed/examples_per_second"] = bar.report(row.get("train/loss"))
                if evaluates:
                    _finite(*pending)
                    with bar.paused():
                        row |= self._evaluate(state, progress)
                if row:
                    reports.write(progress.step, row)
                stopping = stop.is_set() and progress.step < e.steps
                if due(e.checkpoint_every) or progress.best_step == progress.step or stopping:
                    _finite(*pending)
                    checkpoints.save(state, progress)
                if stopping:
                    logger.info("Saved step %d. The same command resumes the run.", progress.step)
                    raise KeyboardInterrupt
                if row and time.monotonic() - drawn > _REDRAW_SECONDS:
                    reports.draw()
                    drawn = time.monotonic()
        return state

    def _evaluate(self, state: State, progress: Progress) -> dict[str, float]:
        assert self.held_out is not None
        try:
            progress.metrics = self.evaluator.evaluate(state.for_evaluation, self.held_out)
        except UserError as error:
            raise UserError(f"Evaluation at step {progress.step} failed. {error}") from error
        value, sign = progress.metrics[self.task.metric], 1 if self.task.higher_is_better else -1
        improved = progress.best is None or sign * value > sign * progress.best
        if improved:
            progress.best, progress.best_step = value, progress.step
        for network in state.optimizers:
            waited = 0 if improved else progress.waiting.get(network, 0) + 1
            patience = self.stepper.optimizer(network).patience
            if patience is not None and waited > patience:
                progress.plateaus[network], waited = progress.plateaus.get(network, 0) + 1, 0
            progress.waiting[network] = waited
        summary = ", ".join(f"{name} {value:.6g}" for name, value in progress.metrics.items())
        logger.info("Step %d: %s", progress.step, summary)
        return {f"eval/{name}": value for name, value in progress.metrics.items()}


def _finite(step: int, logs: Logs) -> dict[str, float]:
    values = {name: float(value) for name, value in jax.device_get(logs).items()}
    for name, value in values.items():
        if not math.isfinite(value):
            raise UserError(
                f"Training diverged at step {step}: {name} is {value}. Nothing from that step on "
                "was saved, so the latest checkpoint is the last good one."
            )
    return values
