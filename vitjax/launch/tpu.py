"""Starting a job on Cloud TPU, and starting it again.

All that is known of a job is asked of gcloud and the workers, so any machine can take up the watch.
"""

import json
import logging
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vitjax.errors import UserError
from vitjax.hardware import Topology
from vitjax.launch import bundle, tpu_worker
from vitjax.launch.job import Exit, Job
from vitjax.launch.tpu_queue import Queue, Resource

POLL_SECONDS = 30.0
_HOUR = 120
"""In polls."""
_MOST_SILENCES = 24 * _HOUR
"""Polls in a row that may go unanswered, as when a laptop loses its network."""
_MOST_INSTALLS = 10
_GONE = ("SUSPENDING", "SUSPENDED", "FAILED", "DELETING")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The slice to ask for, and what to do about it afterwards.

    Attributes:
      more: further options for `gcloud compute tpus queued-resources create`.
      packages: further requirements for the workers.
      mounted: folders that every worker has, and that outlast it.
      detach: return once the job has started, and so never start it again.
      delete: delete each queued resource when it is preempted, and the last when the job is done.
      restarts: how many crashes to start again after, without a quiet hour between them.
    """

    topology: Topology
    spot: bool = False
    runtime: str | None = None
    more: Sequence[str] = ()
    packages: Sequence[str] = ()
    mounted: Sequence[str] = ()
    detach: bool = False
    delete: bool = False
    restarts: int = 3

    @property
    def accelerator(self) -> str:
        chip = self.topology.chip
        return f"{chip.name.replace('v5e', 'v5litepod')}-{self.topology.chips * chip.cores}"


def launch(job: Job, queue: Queue, request: Request) -> None:
    if request.topology.chip.platform != "tpu":
        raise UserError(f"{request.topology} is not a TPU.")
    bundle.check_job(job, request.topology, request.mounted)
    with tempfile.TemporaryDirectory() as scratch:
        # Packed once, so that a run keeps its code through preemptions, whatever is edited here.
        bundle.write_bundle(code := Path(scratch, "code"), job, "tpu", request.packages)
        archive = Path(shutil.make_archive(str(code), "gztar", code)).rename(
            Path(scratch, tpu_worker.ARCHIVE)
        )
        watch = _Watch(job, queue, request, archive)
        if queue.dry_run:
            watch.rehearse()
            return
        try:
            watch.run()
        except KeyboardInterrupt:
            logger.info("The job is left as it is. The same command watches over it again.")
            raise


class _Watch:
    """Looks at the job again and again, and each time takes the one step that it needs."""

    def __init__(self, job: Job, queue: Queue, request: Request, archive: Path) -> None:
        self.job, self.queue, self.request, self.archive = job, queue, request, archive
        self.resource: str | None = None
        """The one that this watch has asked for or taken up."""
        self.started: str | None = None
        self.number = 1
        self.crashes, self.quiet, self.installs, self.said = 0, 0, 0, ""

    def rehearse(self) -> None:
        self.queue.resources()
        print("# Unless it is there already; and after a preemption, with the next number:")
        self._create(1)
        print("# Once it is ACTIVE:")
        self.queue.workers(self.queue.name)
        self._start(self.queue.name)
        if self.request.delete:
            print("# Once it is preempted, or the job is done:")
            self.queue.remove(self.queue.name)

    def run(self) -> None:
        silences = 0
        while True:
            try:
                if self._look():
                    return
                silences = 0
            except _Silence as silence:
                silences += 1
                if silences > (_MOST_SILENCES if self.resource or self.started else 0):
                    raise UserError(str(silence)) from None
                self._say(f"No answer; trying again. {silence}")
            time.sleep(POLL_SECONDS)

    def _look(self) -> bool:
        """Whether the watch is over."""
        resources = _asked(self.queue.resources)
        newest, ours = (resources or [None])[-1], [r for r in resources if r.name == self.resource]
        if self.resource and (not ours or ours[0].deleted):
            raise UserError(f"{self.resource} has been deleted.")
        if newest and newest.state == "FAILED" and self.resource == newest.name != self.started:
            raise UserError(f"{newest.name} was not granted: {json.dumps(newest.about['state'])}")
        if newest is None or newest.state in _GONE:
            self._replace(newest)
            return False
        self._check_type(newest)
        self.resource = newest.name
        if newest.state != "ACTIVE":
            self._say(f"{newest.name} is {newest.state}.")
            return False
        workers = _asked(self.queue.workers, newest.name)
        if not workers:
            raise _Silence(f"No worker of {newest.name} said how it is.")
        states, job = {w.state for w in workers}, tpu_worker.digest(self.job)
        if any(w.state == "running" and w.job != job for w in workers):
            raise UserError(
                f"{newest.name} is running another job. Stop it, or use another --name."
            )
        if self.started != newest.name and "running" not in states:
            return self._begin(newest.name)
        self.started = newest.name
        return self._judge(newest.name, states)

    def _judge(self, name: str, states: set[str]) -> bool:
        done, refused, stopped = (
            str(int(code)) for code in (Exit.DONE, Exit.REFUSED, Exit.STOPPED)
        )
        if "running" in states and states <= {"running", done}:
            self._say(f"The job is running on {name}.")
            self.quiet += 1
            self.crashes *= self.quiet < _HOUR
            return self.request.detach
        if states == {done} or "stopped" in states:
            logger.info("The job %s.", "is done" if states == {done} else "was stopped")
            if self.request.delete and states == {done}:
                self.queue.remove(name)
            else:
                self.queue.remind(name)
            return True
        # What is still running waits for a host that has gone.
        _asked(self.queue.ssh, name, tpu_worker.stop(60, by_user=False))
        self.quiet = 0
        self.crashes += not states & {stopped, "idle"}
        if refused in states or self.crashes > self.request.restarts:
            self.queue.remind(name)
            lines = dict.fromkeys(self.queue.ssh(name, tpu_worker.logs(15)).splitlines())
            raise UserError("The job has failed. The end of its logs:\n" + "\n".join(lines))
        logger.info("The job was interrupted, and starts again from its checkpoint.")
        _asked(self.queue.ssh, name, tpu_worker.start(self.job))
        return False

    def _begin(self, name: str) -> bool:
        logger.info("Installing on %s.", name)
        try:
            self._start(name)
        except UserError as error:
            if any(r.name == name and r.state in _GONE for r in _asked(self.queue.resources)):
                return False
            self.installs += 1
            if self.started and self.installs < _MOST_INSTALLS:  # The same code has run before.
                raise _Silence(str(error)) from error
            self.queue.remind(name)
            raise
        self.started, self.installs = name, 0
        logger.info(
            f"Started. `vitjax launch tpu logs --name {self.queue.name}` shows how it goes."
        )
        return self.request.detach

    def _start(self, name: str) -> None:
        self.queue.copy(name, self.archive)
        self.queue.ssh(name, tpu_worker.INSTALL)
        self.queue.ssh(name, tpu_worker.start(self.job))

    def _replace(self, gone: Resource | None) -> None:
        self.resource, self.number = None, max(self.number, gone.number + 1 if gone else 1)
        if gone and not gone.deleted:
            if self.request.delete:
                _asked(self.queue.remove, gone.name)
            quota = " It counts against your quota until it is deleted." * (not self.request.delete)
            self._say(f"{gone.name} is {gone.state}.{quota}")
        self.resource = _asked(self._create, self.number)

    def _create(self, number: int) -> str:
        request, name = self.request, self.queue.name + f"-r{number}" * (number > 1)
        slices = request.topology.slices
        self.queue.gcloud(
            *("create", name, f"--node-id={name}" if slices == 1 else f"--node-count={slices}"),
            f"--accelerator-type={request.accelerator}",
            f"--runtime-version={request.runtime or request.topology.chip.runtime}",
            *["--spot"] * request.spot,
            *request.more,
            capture=False,
        )
        return name

    def _check_type(self, resource: Resource) -> None:
        nodes = resource.about.get("tpu", {}).get("nodeSpec", [])
        counts = (node.get("multisliceParams", {}).get("nodeCount", 1) for node in nodes)
        if nodes and (count := sum(counts)) != (wanted := self.request.topology.slices):
            raise UserError(
                f"{resource.name} has {count} slices, not {wanted}. Use another --name."
            )
        for found in {node.get("node", {}).get("acceleratorType") for node in nodes} - {None}:
            if found != self.request.accelerator:
                raise UserError(
                    f"{resource.name} is a {found}, not a {self.request.accelerator}. "
                    "Use another --name."
                )

    def _say(self, news: str) -> None:
        if news != self.said:
            logger.info("%s", news)
        self.said = news


class _Silence(Exception):
    """A question went unanswered, as it does while a slice is being preempted."""


def _asked(question: Any, *arguments: Any) -> Any:
    try:
        return question(*arguments)
    except UserError as error:
        raise _Silence(str(error)) from error
