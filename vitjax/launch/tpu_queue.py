"""A job's queued resources, through gcloud.

A preempted one cannot be started again, so the next takes the next number: NAME, NAME-r2, NAME-r3.
"""

import json
import logging
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from vitjax.errors import UserError
from vitjax.launch import tpu_worker
from vitjax.launch.job import call

_SAVING_SECONDS = 300
_EVERY_WORKER = ("--node=all", "--worker=all")

logger = logging.getLogger(__name__)


class Resource(NamedTuple):
    number: int
    name: str
    state: str
    about: dict[str, Any]

    @property
    def deleted(self) -> bool:
        """A user's deletion passes through the same states as a preemption."""
        by_user = self.about["state"].get("stateInitiator") == "USER"
        return self.state == "DELETING" or (by_user and self.state.startswith("SUSPEND"))


@dataclass(frozen=True)
class Queue:
    """The queued resources of one name. `zone` and `project` default to gcloud's own."""

    name: str
    zone: str | None = None
    project: str | None = None
    dry_run: bool = False

    def gcloud(self, *arguments: str, capture: bool = True) -> str:
        place = [f"--{k}={v}" for k, v in [("zone", self.zone), ("project", self.project)] if v]
        command = ["gcloud", "compute", "tpus", "queued-resources", *arguments, *place, "--quiet"]
        if self.dry_run:
            print(shlex.join(command))
            return ""
        return call(command, capture=capture, complaint="Could not prepare all")

    def ssh(self, resource: str, command: str) -> str:
        return self.gcloud("ssh", resource, *_EVERY_WORKER, f"--command={command}")

    def copy(self, resource: str, file: Path) -> None:
        """To every worker's home folder."""
        self.gcloud("scp", str(file), f"{resource}:{file.name}", *_EVERY_WORKER)

    def remove(self, resource: str) -> None:
        self.gcloud("delete", resource, "--force", capture=False)

    def resources(self) -> list[Resource]:
        """Oldest first. A dry run supposes that there is one."""
        listed, found = self.gcloud("list", "--format=json"), []
        for about in json.loads(listed or "[]"):
            name = about["name"].rpartition("/")[2]
            if ours := re.fullmatch(rf"{re.escape(self.name)}(?:-r(\d+))?", name):
                found.append(Resource(int(ours[1] or 1), name, about["state"]["state"], about))
        return [Resource(1, self.name, "ACTIVE", {})] if self.dry_run else sorted(found)

    def _known(self) -> list[Resource]:
        if not (resources := self.resources()):
            raise UserError(f"There is no queued resource called {self.name}.")
        return resources

    def _active(self) -> str:
        if (newest := self._known()[-1]).state != "ACTIVE":
            raise UserError(f"{newest.name} has no workers: it is {newest.state}.")
        return newest.name

    def workers(self, resource: str) -> list[tpu_worker.Status]:
        return tpu_worker.read_statuses(self.ssh(resource, tpu_worker.STATUS))

    def status(self) -> None:
        for resource in self._known():
            workers = self.workers(resource.name) if resource.state == "ACTIVE" else []
            if not self.dry_run:
                print(f"{resource.name}: {resource.state}")
            for host, state, _ in workers:
                print(f"  {host}: {'exited with ' * state.isdecimal()}{state}")

    def logs(self, lines: int = 50, follow: bool = False) -> None:
        """From every worker, since JAX's lead host need not be gcloud's first."""
        command = f"--command={tpu_worker.logs(lines, follow)}"
        self.gcloud("ssh", self._active(), *_EVERY_WORKER, command, capture=False)

    def stop(self) -> None:
        """The job saves and stops. The slice stays."""
        self.ssh(name := self._active(), tpu_worker.stop(_SAVING_SECONDS, by_user=True))
        if not self.dry_run:
            self.remind(name)

    def delete(self) -> None:
        """Every queued resource of this name, and so its machines. A running job saves first."""
        for resource in self._known():
            if resource.state == "ACTIVE":
                try:
                    self.ssh(resource.name, tpu_worker.stop(_SAVING_SECONDS, by_user=True))
                except UserError as error:
                    logger.warning("Its job could not be asked to save. %s", error)
            self.remove(resource.name)

    def remind(self, resource: str) -> None:
        logger.info(
            f"{resource} is still there, and billed, until "
            f"`vitjax launch tpu delete --name {self.name}`."
        )
