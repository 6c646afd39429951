"""The shell commands that every worker of a TPU slice is sent, and what it answers.

A worker keeps one job in ~/vitjax: its `code`, `venv`, `log`, `job` (a digest of its commands) and,
once it has ended, `exit`. The job holds a lock on `lock` for as long as it lives.
"""

import hashlib
import re
import shlex
from typing import NamedTuple

from vitjax.launch import bundle
from vitjax.launch.job import Exit, Job

ARCHIVE = "vitjax-code.tar.gz"
_ENTER = "mkdir -p ~/vitjax && cd ~/vitjax"

INSTALL = f"""set -e; {_ENTER}
flock -n lock true || {{ echo 'A job is running here.' >&2; exit 1; }}
rm -rf code; mkdir code; tar -xzf ~/{ARCHIVE} -C code
python3 -m pip install --quiet --user uv
python3 -m uv venv --quiet --allow-existing --python 3.12 venv
python3 -m uv pip install --quiet --python venv --compile-bytecode -r code/requirements.txt"""

STATUS = f"""{_ENTER}
if flock -n lock true; then state=$(cat exit 2>/dev/null); else state=running; fi
echo "vitjax: $(hostname) ${{state:-idle}} $(cat job 2>/dev/null)\""""


class Status(NamedTuple):
    """`state` is "running", "idle", "stopped" by the user, or an exit status."""

    host: str
    state: str
    job: str


def read_statuses(output: str) -> list[Status]:
    return sorted(map(Status._make, re.findall(r"^vitjax: (\S+) (\w+) ?(\w*)", output, re.M)))


def _commands(job: Job) -> str:
    settings = [f"{name}={value}" for name, value in bundle.environment().items()]
    python = ["env", *settings, "../venv/bin/python", "-u", "-m", "vitjax"]
    return "\n".join(shlex.join(["run", *python, *bundle.shipped(job, r)]) for r in job.runs)


def digest(job: Job) -> str:
    return hashlib.sha256(_commands(job).encode()).hexdigest()[:12]


def start(job: Job) -> str:
    """gcloud repeats a command whose connection breaks, so a second start must do nothing."""
    # A sweep goes on past a run that is refused or diverges, and past nothing else.
    script = f"""echo $$ > pid; status=0
run() {{ (( status > {Exit.REFUSED} )) || {{ "$@" || status=$?; }}; }}
cd code
{_commands(job)}
cd ~/vitjax
if [ $status != 0 ] && [ -e stop ]; then status=stopped; fi; echo $status > exit"""
    return f"""{_ENTER} || exit 1
exec 9> lock; flock -w 2 9 || exit 0
rm -f exit stop; echo {digest(job)} > job
setsid nohup bash -c {shlex.quote(script)} >> log 2>&1 < /dev/null &"""


def stop(patience: int, by_user: bool) -> str:
    """Waits `patience` seconds for the job to save, and then kills it."""
    return f"""{_ENTER}; {"touch stop" if by_user else "true"}
flock -n lock true && exit 0
pkill -TERM -P "$(cat pid)"
flock -w {patience} lock true && exit 0
pkill -KILL -P "$(cat pid)"; flock -w 5 lock true || pkill -KILL -s "$(cat pid)"; true"""


def logs(lines: int, follow: bool = False) -> str:
    return f"tail -n {lines}{' -F' * follow} ~/vitjax/log"
