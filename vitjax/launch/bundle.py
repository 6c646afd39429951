"""The code that other machines get: this vitjax as it is now, and the user's experiment."""

import hashlib
import importlib.metadata
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement

import vitjax
from vitjax.errors import UserError
from vitjax.hardware import Topology
from vitjax.launch.job import Job
from vitjax.paths import is_remote
from vitjax.training.sharding import check_batch, imagined_mesh

PROJECT = "project"
"""The folder, in a bundle, of the experiment's file and the Python files in and below its own."""
_MOST_FILES = 10_000


def write_bundle(folder: Path, job: Job, platform: str, more: Sequence[str]) -> None:
    """Run `python -m vitjax` in it, with its `requirements.txt` installed."""
    package = Path(vitjax.__file__).parent
    litter = shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, folder / "vitjax", ignore=litter)
    if not (package / "experiments").is_dir():  # A checkout has them beside the package.
        shutil.copytree(package.with_name("experiments"), folder / "experiments", ignore=litter)
    (folder / "requirements.txt").write_text("\n".join([*requirements(platform), *more, ""]))
    root = job.file.absolute().parent if job.file else None
    for count, file in enumerate(_python_files(root, folder) if root else (), 1):
        assert root
        if count > _MOST_FILES:
            raise UserError(
                f"{root} has over {_MOST_FILES:,} Python files. Give the experiment a "
                "folder of its own."
            )
        (target := folder / PROJECT / file.relative_to(root)).parent.mkdir(
            parents=True, exist_ok=True
        )
        shutil.copyfile(file, target)


def _python_files(root: Path, bundle: Path) -> Iterator[Path]:
    for parent, folders, files in root.walk():
        if "pyvenv.cfg" in files or "conda-meta" in folders or parent.samefile(bundle):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (parent / name for name in files if name.endswith(".py"))


def requirements(platform: str) -> list[str]:
    """vitjax's own, at the versions that are installed here."""
    pins = {}
    for wanted in map(Requirement, importlib.metadata.requires("vitjax") or ()):
        if wanted.marker is None or wanted.marker.evaluate({"extra": "tfds"}):
            found = next(iter(importlib.metadata.distributions(name=wanted.name)), None)
            extras = (
                {"tpu" if platform == "tpu" else "cuda13"}
                if wanted.name == "jax"
                else wanted.extras
            )
            if found:
                name = wanted.name + f"[{','.join(sorted(extras))}]" * bool(extras)
                pins[wanted.name] = f"{name}=={found.version}"
    return list(pins.values())


def shipped(job: Job, run: Sequence[str]) -> list[str]:
    """A run's arguments, as they must be inside the bundle."""
    command, subject, *rest = run
    if job.file:
        variant = subject.rpartition(".py")[2]
        subject = f"{PROJECT}/{job.file.name}{variant}"
    return [command, subject, *rest]


def check_job(job: Job, topology: Topology, mounts: Sequence[str]) -> None:
    """The workers see none of this machine's files, and lose their own when they are preempted."""
    for experiment in job.experiments:
        check_batch(experiment, imagined_mesh(experiment.mesh, topology))
    for location in (*job.outputs, *job.inputs):
        if is_remote(location) or any(map(Path(location).is_relative_to, mounts)):
            continue
        if location in job.outputs:
            places = " or ".join(["gs://", *mounts])
            raise UserError(
                f"{location} would be lost with the workers. Give a folder under {places}."
            )
        if os.path.exists(os.path.expanduser(location)):
            raise UserError(f"The workers cannot see {location}. Copy it to a gs:// bucket first.")


def digest(folder: Path) -> str:
    state = hashlib.sha256()
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        state.update(os.fsencode(file.relative_to(folder)) + file.read_bytes())
    return state.hexdigest()[:12]


def environment() -> dict[str, str]:
    """What a run's own arguments cannot say."""
    folder = os.environ.get("TFDS_DATA_DIR", "")
    return {"TFDS_DATA_DIR": folder} if is_remote(folder) else {}
