"""A job as Slurm batch jobs, which save before their time is up and then queue again."""

import logging
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from vitjax.errors import UserError
from vitjax.launch.job import Exit, Job, call

_SCRIPT = """\
#!/bin/bash
{directives}

# Before the time limit, have every task save and stop.
trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# On preemption or scancel, Slurm tells the tasks itself. Outlive them, so that they can save.
trap 'cancelled=1' TERM

# The tasks end together, unless one has died.
srun --kill-on-bad-exit=0 --wait=60 {command} &
step=$!
# A signal ends a wait early.
while kill -0 $step 2>/dev/null; do wait $step; done
wait $step
status=$?

if (( status > {refused} && !cancelled )) &&
    (( out_of_time || (status != {stopped} && SLURM_RESTART_COUNT < {restarts}) )); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allocation:
    """A task for each GPU, as JAX expects under Slurm; without GPUs, one for each node.

    Attributes:
      warning: the seconds before the time limit at which to save.
      restarts: a crash is requeued only until the job has had so many turns.
      more: further options for sbatch, such as "--qos=high".
    """

    nodes: int = 1
    gpus_per_node: int = 0
    cpus_per_task: int | None = None
    time: str | None = None
    partition: str | None = None
    account: str | None = None
    warning: int = 300
    restarts: int = 20
    more: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.nodes < 1 or self.gpus_per_node < 0 or not 0 <= self.warning <= 65535:
            raise UserError(
                "nodes must be at least 1, gpus-per-node at least 0, and warning from 0 to 65535."
            )
        # Slurm may send its warning up to a minute early.
        if self.time and 0 < _seconds(self.time) <= self.warning + 60:
            raise UserError(
                f"--time {self.time} leaves no time before a --warning of {self.warning}."
            )

    def options(self, name: str) -> list[str]:
        values = {
            "job-name": name,
            "nodes": self.nodes,
            "ntasks-per-node": self.gpus_per_node or 1,
            "gpus-per-node": self.gpus_per_node,
            "cpus-per-task": self.cpus_per_task,
            "time": self.time,
            "partition": self.partition,
            "account": self.account,
            "output": "%x-%j.out",
            "open-mode": "append",
            "signal": f"B:USR1@{self.warning}",
        }
        return [
            *(f"--{key}={value}" for key, value in values.items() if value),
            "--requeue",
            *self.more,
        ]


def _seconds(limit: str) -> int:
    """Of sbatch's M, M:S, H:M:S, D-H, D-H:M or D-H:M:S; otherwise 0."""
    numbers, has_days = list(map(int, re.findall(r"\d+", limit))), "-" in limit
    units = (86400, 3600, 60, 1)[0 if has_days else 1 if len(numbers) == 3 else 2 :]
    return sum(number * unit for number, unit in zip(numbers, units))


def script(name: str, run: Sequence[str], allocation: Allocation) -> str:
    options = allocation.options(name)
    for option in options:
        if not option.startswith("-") or not option.isprintable():
            raise UserError(f"{option!r} is not an option for sbatch, such as --qos=high.")
    # Since Slurm 22.05, srun does not inherit this from sbatch.
    cpus = [f"--cpus-per-task={allocation.cpus_per_task}"] if allocation.cpus_per_task else []
    return _SCRIPT.format(
        directives="\n".join(f"#SBATCH {shlex.quote(option)}" for option in options),
        command=shlex.join([*cpus, sys.executable, "-m", "vitjax", *run]),
        stopped=Exit.STOPPED,
        restarts=allocation.restarts,
        refused=Exit.REFUSED,
    )


def launch(job: Job, allocation: Allocation, dry_run: bool = False) -> None:
    """The nodes use this Python and this folder, so they must share this file system."""
    for name, run in job.named_runs():
        text = script(name, run, allocation)
        if dry_run:
            print(text, end="")
            continue
        number = call(["sbatch", "--parsable"], text, capture=True).strip().partition(";")[0]
        logger.info(
            f"Submitted job {number}. Its log is {name}-{number}.out, and `scancel {number}` saves "
            "and stops it."
        )
