"""`vitjax launch`: each target's options, and what it is given."""

import argparse
import dataclasses
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vitjax.cli.options import TOPOLOGY, add_training_options
from vitjax.errors import UserError

_TPU_VERBS = ("status", "logs", "stop", "delete")
_TRAINING, _EVALUATION = (
    ("workdir", "init", "profile"),
    ("model", "checkpoint", "batch_size", "out", "json"),
)


def add_targets(launch: argparse.ArgumentParser) -> None:
    targets = launch.add_subparsers(title="targets", metavar="TARGET", required=True)

    def target(name: str, run: Any, summary: str, subject: str = "") -> Callable[..., Any]:
        sub = targets.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=run)
        sub.epilog = "Change any key with --config.KEY=VALUE."
        add_training_options(sub, f"; with --eval, the weights{subject}")
        sub.add_argument("--dry-run", action="store_true", help="print what would run")
        sub.add_argument("--name", help="of the job; by default the workdir's")
        sub.add_argument(
            "--sweep",
            metavar=("KEY", "VALUE"),
            nargs="+",
            action="append",
            default=[],
            help="a run for each value, inside the workdir; repeat it for every combination",
        )
        scoring = sub.add_argument_group("evaluating, with the options of `vitjax eval`")
        scoring.add_argument("--eval", action="store_true", help="score weights on --data")
        scoring.add_argument("--model", metavar="NAME")
        scoring.add_argument("--checkpoint", choices=["latest", "best"])
        scoring.add_argument("--batch-size", metavar="N", type=int)
        scoring.add_argument("--out", metavar="DIR")
        scoring.add_argument("--json", action="store_true")
        return sub.add_argument_group(name).add_argument

    number: dict[str, Any] = {"metavar": "N", "type": int}
    several: dict[str, Any] = {"action": "append", "default": []}

    def in_the_cloud(add: Callable[..., Any], restarts: int) -> None:
        add("--topology", help=TOPOLOGY)
        add("--slices", default=1, help="of TPUs, joined by the data-centre network", **number)
        add("--spot", action="store_true", help="cheaper machines, which may be preempted")
        add("--pip", dest="packages", metavar="REQUIREMENT", help="install this too", **several)
        add("--restarts", default=restarts, help="default: %(default)s", **number)

    add = target("local", _local, "Several processes on this machine.")
    add("--processes", default=2, help="default: 2", **number)
    add("--devices", default=1, help="GPUs or simulated CPU devices for each; default: 1", **number)

    add = target("tpu", _tpu, "A Cloud TPU slice.", f"; or {', '.join(_TPU_VERBS)}, with --name")
    in_the_cloud(add, restarts=3)
    add("--zone", help="default: gcloud's")
    add("--project", help="default: gcloud's")
    add("--runtime", metavar="VERSION", help="default: the one for JAX on these chips")
    add("--gcloud", dest="more", metavar="OPTION", help="as in --gcloud=--reserved", **several)
    add("--mounted", metavar="DIR", help="a file system that all workers have", **several)
    add("--detach", action="store_true", help="return once it runs; nothing then relaunches it")
    add("--delete", action="store_true", help="delete the slice when it is preempted or done")
    add("--lines", default=50, help="for logs", **number)
    add("--follow", action="store_true", help="for logs")

    add = target("slurm", _slurm, "A Slurm job that queues itself again.")
    add("--nodes", default=1, **number)
    add("--gpus-per-node", default=0, help="each gets a task", **number)
    add("--cpus-per-task", **number)
    add("--time", help="for each turn, as sbatch takes it")
    add("--partition")
    add("--account")
    add("--warning", default=300, help="seconds before the time is up at which to save", **number)
    add("--restarts", default=20, help="turns after which a crash is final", **number)
    add("--sbatch", dest="more", metavar="OPTION", help="as in --sbatch=--qos=high", **several)

    add = target("kubernetes", _kubernetes, "A JobSet on GKE.")
    in_the_cloud(add, restarts=50)
    add("--image", required=True, help="to build, push and run; its tag gets a digest")
    add("--no-build", action="store_true", help="the image is there already")
    add("--save", metavar="DIR", type=Path, help="only write the manifest, Dockerfile and code")
    add("--namespace")
    add("--service-account", metavar="NAME", help="one that may use the buckets")
    add("--queue", metavar="NAME", help="a Kueue local queue")
    add("--claim", dest="claims", metavar="NAME", help="a volume to mount at /mnt/NAME", **several)


def _job(options: Namespace) -> Any:
    from vitjax.api.jobs import evaluation_job, training_job

    own, other = (_EVALUATION, _TRAINING) if options.eval else (_TRAINING, _EVALUATION)
    for key in (key for key in other if getattr(options, key)):
        purpose = "not for --eval" if options.eval else "only for --eval"
        hint = " To train, use --config.batch_size." * (key == "batch_size")
        raise UserError(f"--{key.replace('_', '-')} is {purpose}.{hint}")
    given = {key: getattr(options, key) for key in ("data", *own)}
    make = evaluation_job if options.eval else training_job
    return make(options.experiment, given, options.overrides, options.sweep, options.name)


def _filled(record: Any, options: Namespace) -> Any:
    """A target's settings, whose fields are named as its options are."""
    from vitjax.hardware import Topology

    values = {field.name: getattr(options, field.name) for field in dataclasses.fields(record)}
    if "topology" in values:
        if not options.topology:
            raise UserError(f"Give a --topology, {TOPOLOGY}.")
        values["topology"] = Topology.parse(options.topology, options.slices)
    return record(**values)


def _local(options: Namespace) -> None:
    from vitjax.launch import local

    local.launch(_job(options), options.processes, options.devices, options.dry_run)


def _slurm(options: Namespace) -> None:
    from vitjax.launch import slurm

    slurm.launch(_job(options), _filled(slurm.Allocation, options), options.dry_run)


def _kubernetes(options: Namespace) -> None:
    from vitjax.launch import kubernetes

    cluster = _filled(kubernetes.Cluster, options)
    kubernetes.launch(_job(options), cluster, not options.no_build, options.save, options.dry_run)


def _tpu(options: Namespace) -> None:
    from vitjax.launch import tpu
    from vitjax.launch.tpu_queue import Queue

    queue, verb = _filled(Queue, options), options.experiment
    if verb not in _TPU_VERBS:
        request, job = _filled(tpu.Request, options), _job(options)
        tpu.launch(job, dataclasses.replace(queue, name=job.name), request)
    elif not options.name:
        raise UserError(f"`{verb}` needs the job's --name.")
    elif verb == "logs":
        queue.logs(options.lines, options.follow)
    else:
        getattr(queue, verb)()
