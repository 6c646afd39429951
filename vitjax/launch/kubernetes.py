"""A job as JobSets on GKE's TPU or GPU nodes, with an image of the current code."""

import logging
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from vitjax.errors import UserError
from vitjax.hardware import Topology
from vitjax.launch import bundle
from vitjax.launch.job import Exit, Job, call
from vitjax.paths import inside

DOCKERFILE = """\
FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libgomp1 \\
    && rm -rf /var/lib/apt/lists/*
WORKDIR /code
COPY code/requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY code .
ENV PYTHONUNBUFFERED=1
ENTRYPOINT ["python", "-m", "vitjax"]
"""
_PORT, _GRACE_SECONDS = 8476, 300

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    """Where and how the pods run.

    Attributes:
      queue: a Kueue local queue.
      claims: persistent volume claims, each mounted at /mnt/<its name>.
      restarts: of all pods together, after a preemption or a crash.
      packages: further requirements for the image.
    """

    topology: Topology
    image: str
    namespace: str | None = None
    service_account: str | None = None
    queue: str | None = None
    claims: Sequence[str] = ()
    spot: bool = False
    restarts: int = 50
    packages: Sequence[str] = ()


def jobset(name: str, arguments: Sequence[str], cluster: Cluster) -> dict[str, Any]:
    """A Job for each slice, with a pod on each of its hosts."""
    topology, tpu = cluster.topology, cluster.topology.chip.platform == "tpu"
    hosts = topology.hosts_per_slice
    refused = {"containerName": "vitjax", "operator": "In", "values": [int(Exit.REFUSED)]}
    job = {
        "completionMode": "Indexed",
        "parallelism": hosts,
        "completions": hosts,
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": refused}]},
        "template": {"spec": _pod(name, arguments, cluster)},
    }
    # A slice of several hosts is one node pool, which its Job must have to itself.
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"}
    hopeless = {
        "name": "refused",
        "action": "FailJobSet",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": _given(
            name=name,
            namespace=cluster.namespace,
            labels=cluster.queue and {"kueue.x-k8s.io/queue-name": cluster.queue},
            annotations=tpu and topology.devices > topology.chips_per_host and exclusive,
        ),
        "spec": {
            "failurePolicy": {"maxRestarts": cluster.restarts, "rules": [hopeless]},
            "network": {"enableDNSHostnames": True},
            "replicatedJobs": [
                {"name": "host", "replicas": topology.slices, "template": {"spec": job}}
            ],
        },
    }


def _pod(name: str, arguments: Sequence[str], cluster: Cluster) -> dict[str, Any]:
    topology, tpu = cluster.topology, cluster.topology.chip.platform == "tpu"
    env: list[Any] = [{"name": k, "value": _literal(v)} for k, v in bundle.environment().items()]
    if tpu:  # GKE tells a TPU pod where the others are.
        resource, labels = (
            "google.com/tpu",
            {"tpu-accelerator": topology.chip.gke, "tpu-topology": topology.grid},
        )
    else:
        resource, labels = "nvidia.com/gpu", {"accelerator": topology.chip.gke}
        index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
        env += [
            {"name": "JAX_COORDINATOR_ADDRESS", "value": f"{name}-host-0-0.{name}:{_PORT}"},
            {"name": "VITJAX_HOSTS", "value": str(topology.hosts_per_slice)},
            {"name": "VITJAX_HOST", "valueFrom": {"fieldRef": {"fieldPath": index}}},
            # Where GKE mounts the driver.
            {"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"},
        ]
    labels |= {"spot": "true"} if cluster.spot else {}
    # NCCL and the loader's workers need more than a container's 64 MB of shared memory.
    volumes = {"/dev/shm": {"name": "shared-memory", "emptyDir": {"medium": "Memory"}}} | {
        f"/mnt/{claim}": {"name": f"claim-{n}", "persistentVolumeClaim": {"claimName": claim}}
        for n, claim in enumerate(cluster.claims)
    }
    container = {
        "name": "vitjax",
        "image": cluster.image,
        "command": ["python", "-m", "vitjax"],
        "args": list(map(_literal, arguments)),
        "env": env,
        "resources": {"limits": {resource: topology.chips_per_host}},
        "volumeMounts": [{"name": v["name"], "mountPath": path} for path, v in volumes.items()],
    }
    taints = [resource, *(["cloud.google.com/gke-spot"] if cluster.spot else [])]
    between_slices = topology.slices > 1
    return _given(
        restartPolicy="Never",
        terminationGracePeriodSeconds=_GRACE_SECONDS,
        serviceAccountName=cluster.service_account,
        hostNetwork=between_slices,
        dnsPolicy=between_slices and "ClusterFirstWithHostNet",
        nodeSelector={f"cloud.google.com/gke-{key}": value for key, value in labels.items()},
        tolerations=[{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in taints],
        containers=[container],
        volumes=list(volumes.values()),
    )


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) in arguments, and reads $$ as $."""
    return text.replace("$", "$$")


def launch(
    job: Job, cluster: Cluster, build: bool = True, save: Path | None = None, dry_run: bool = False
) -> None:
    """Builds and pushes the image, and creates the JobSets. With `save`, only writes the files."""
    bundle.check_job(job, cluster.topology, [f"/mnt/{claim}" for claim in cluster.claims])
    if save and inside(save):
        raise UserError(f"{save} is not empty; choose another folder.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = save if save and not dry_run else Path(scratch)
        bundle.write_bundle(folder / "code", job, cluster.topology.chip.platform, cluster.packages)
        (folder / "Dockerfile").write_text(DOCKERFILE)
        commands = [["kubectl", "create", f"--filename={folder}/jobset.yaml"]]
        if build:  # With a tag of its own, so that a restart never pulls a later launch's code.
            joint = "-" if ":" in cluster.image.rpartition("/")[2] else ":"
            cluster = replace(cluster, image=cluster.image + joint + bundle.digest(folder))
            commands[:0] = [
                [
                    "docker",
                    "build",
                    "--platform=linux/amd64",
                    f"--tag={cluster.image}",
                    str(folder),
                ],
                ["docker", "push", cluster.image],
            ]
        sets = [jobset(name, bundle.shipped(job, run), cluster) for name, run in job.named_runs()]
        manifest = yaml.safe_dump_all(sets, sort_keys=False, allow_unicode=True, width=1000)
        (folder / "jobset.yaml").write_text(manifest, encoding="utf-8")
        steps = "\n".join(map(shlex.join, commands))
        if dry_run:
            notes = f"{steps}\n\nDockerfile:\n{DOCKERFILE}\njobset.yaml:"
            print(
                *(f"# {line}".rstrip() for line in notes.splitlines()), manifest, sep="\n", end=""
            )
        elif save:
            logger.info("To launch it:\n%s", steps)
        else:
            for command in commands:
                call(command)
            name, space = (
                job.named_runs()[0][0],
                f" -n {cluster.namespace}" * bool(cluster.namespace),
            )
            logger.info(
                f"`kubectl logs -f job/{name}-host-0{space}` follows it, and "
                f"`kubectl delete jobset {name}{space}` saves and stops it."
            )
