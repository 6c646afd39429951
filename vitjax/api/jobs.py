"""From a command's options to a job, checked here before any machine is paid for."""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from vitjax.api.experiments import configure, default_workdir, experiment_file, parse_values
from vitjax.errors import UserError
from vitjax.launch.job import Job
from vitjax.models.registry import create_model, find_model
from vitjax.records import structure

type Sweep = Sequence[Sequence[str]]
"""Each entry is a config key and its values. Every combination is a run."""

MOST_RUNS = 1000


def training_job(
    experiment: str,
    options: Mapping[str, str | bool | None],
    overrides: Mapping[str, str],
    sweep: Sweep = (),
    name: str | None = None,
) -> Job:
    """`options` are `vitjax train`'s, and `overrides` are as typed."""
    root = str(options.get("workdir") or default_workdir(experiment)).rstrip("/")
    data, init = (str(options[key]) if options.get(key) else None for key in ("data", "init"))
    runs, experiments = [], []
    for point in _points(sweep, overrides):
        configured = configure(experiment, data, init, parse_values({**overrides, **point}))
        fields = dict(configured.model)
        model, system, _ = find_model(fields.pop("name"))
        create_model(model, **fields)
        structure(configured.task, system.load("task").Settings, "config.task")
        configured.check_inputs()
        experiments.append(configured)
        workdir = f"{root}/{_label(point)}" if point else root
        runs.append(
            _arguments("train", experiment, {**options, "workdir": workdir}, {**overrides, **point})
        )
    name = name or _name(Path(root).name)
    inputs = tuple(place for e in experiments for place in (e.data, *e.more_data, e.init) if place)
    return Job(name, tuple(runs), experiment_file(experiment), inputs, (root,), tuple(experiments))


def evaluation_job(
    weights: str,
    options: Mapping[str, str | bool | None],
    overrides: Mapping[str, str],
    sweep: Sweep = (),
    name: str | None = None,
) -> Job:
    """`options` are `vitjax eval`'s."""
    if not options.get("data"):
        raise UserError("An evaluation needs --data.")
    points = _points(sweep, overrides)
    runs = tuple(_arguments("eval", weights, options, {**overrides, **point}) for point in points)
    outputs = (str(options["out"]),) if options.get("out") else ()
    name = name or _name(f"eval-{Path(weights).name}")
    return Job(name, runs, None, (weights, str(options["data"])), outputs)


def _points(sweep: Sweep, overrides: Mapping[str, str]) -> list[dict[str, str]]:
    axes: dict[str, Sequence[str]] = {}
    for key, *values in sweep:
        if not values or len(set(values)) < len(values):
            raise UserError(f"--sweep {key} needs different values, as in --sweep seed 0 1 2.")
        if key in axes or key in overrides:
            raise UserError(f"{key} is given twice.")
        axes[key] = values
    if (count := math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise UserError(f"The sweep has {count:,} runs, and the most is {MOST_RUNS:,}.")
    return [dict(zip(axes, values)) for values in itertools.product(*axes.values())]


def _arguments(
    command: str, subject: str, options: Mapping[str, object], overrides: Mapping[str, str]
) -> tuple[str, ...]:
    flags = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in options.items()
        if value is not None and value is not False
    ]
    changes = [f"--config.{key}={text}" for key, text in overrides.items()]
    return command, subject, *flags, *changes, "--distributed"


def _label(point: Mapping[str, str]) -> str:
    """A folder's name. Where that cannot spell out the values, a digest keeps runs apart."""
    text = ",".join(f"{key}={value}" for key, value in point.items())
    plain = re.sub(r"[^\w.,=+-]+", "_", text, flags=re.ASCII)[:120]
    return text if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _name(text: str) -> str:
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    return (plain if plain[:1].isalpha() else f"run-{plain}")[:40].rstrip("-")
