"""Sweeps, and what Slurm and Kubernetes are given."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
import yaml

import vitjax
from tests.launch.conftest import AWKWARD
from tests.training.runs import TOY, rows, saved_steps, wait_for

OPTIONS = (
    "--data=gs://d/" + AWKWARD,
    "--workdir=gs://bucket/job",
    "--config.task.classes=$$" + AWKWARD + "\n{x}",
)
ARGUMENTS = ["train", "vit:smoke", *OPTIONS, "--distributed"]


def test_a_sweep_has_a_workdir_for_each_combination(launch, capsys):
    sweep = ("--sweep", "seed", "0", "1", "--sweep", "task.classes", "a/b", "a b")
    launch("local", "vit:smoke", "--workdir=w", *sweep, "--processes=3", "--dry-run")
    lines = [shlex.split(line) for line in capsys.readouterr().out.splitlines() if line != "wait"]
    assert len(lines) == 4 * 3
    runs = {(line[-5], *line[-4:-2]) for line in lines}
    assert len({workdir for workdir, *_ in runs}) == 4
    assert all(re.fullmatch(r"--workdir=w/seed=\d,task.classes=a_b-\w{6}", run[0]) for run in runs)
    assert {run[1:] for run in runs} == {
        (f"--config.seed={seed}", f"--config.task.classes={c}")
        for seed in "01"
        for c in ("a/b", "a b")
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sweep", "seed"], "needs different values"),
        (["--sweep", "seed", "1", "2", "--config.seed=3"], "given twice"),
        (["--sweep", "seed", *range(1001)], "the most is 1,000"),
        (["--time=5"], "leaves no time"),
        (["--eval"], "needs --data"),
        (["--eval", "--workdir=w"], "not for --eval"),
        (["--batch-size=8"], "use --config.batch_size"),
        (["--sbatch=--qos=a\nreboot"], "not an option for sbatch"),
    ],
)
def test_bad_options_are_named(options, message, launch):
    with pytest.raises(vitjax.UserError, match=message):
        launch("slurm", "vit:smoke", "--dry-run", *options)


@pytest.fixture
def batch_job(launch, program, tmp_path, capsys):
    """The script that sbatch is given, running under stand-ins for Slurm's commands."""
    program("sbatch", "cat > job.sh; echo '7;cluster'")
    program("scancel", 'echo scancel "$@" >> calls; kill $(cat step)')
    program("scontrol", 'echo scontrol "$@" >> calls')
    program(
        "srun",
        """trap 'sleep 0.2; touch saved; exit $(cat status)' TERM
        printf '%s\\0' "$@" > arguments; echo $$ > step; while :; do sleep 0.02; done""",
    )
    options = ("slurm", "vit:smoke", *OPTIONS, "--nodes=2", "--gpus-per-node=4", "--time=1:00:00")
    launch(*options)
    launch(*options, "--dry-run")
    assert capsys.readouterr().out == (tmp_path / "job.sh").read_text()
    process = subprocess.Popen(["bash", "job.sh"], env=os.environ | {"SLURM_JOB_ID": "7"})
    wait_for((tmp_path / "step").exists, process)
    return process


@pytest.mark.parametrize(("status", "requeued"), [(130, True), (0, False), (1, False)])
def test_near_its_time_limit_a_slurm_job_saves_and_queues_again(
    status, requeued, batch_job, tmp_path
):
    (tmp_path / "status").write_text(str(status))
    batch_job.send_signal(signal.SIGUSR1)
    assert batch_job.wait(10) == status
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls == ["scancel --signal=TERM 7", *["scontrol requeue 7"] * requeued]
    assert (tmp_path / "arguments").read_text().split("\0")[2:-1] == [
        sys.executable,
        "-m",
        "vitjax",
        *ARGUMENTS,
    ]
    assert "#SBATCH --ntasks-per-node=4\n" in (tmp_path / "job.sh").read_text()


def test_a_slurm_job_that_crashes_queues_again(batch_job, tmp_path):
    (tmp_path / "status").write_text("70")
    os.kill(int((tmp_path / "step").read_text()), signal.SIGTERM)
    assert batch_job.wait(10) == 70
    assert (tmp_path / "calls").read_text() == "scontrol requeue 7\n"


def test_a_cancelled_slurm_job_saves_and_stays_cancelled(batch_job, tmp_path):
    (tmp_path / "status").write_text("130")
    batch_job.terminate()
    os.kill(int((tmp_path / "step").read_text()), signal.SIGTERM)
    assert batch_job.wait(10) == 130
    assert (tmp_path / "saved").exists()
    assert not (tmp_path / "calls").exists()


@pytest.mark.acceptance
@pytest.mark.skipif(
    not (shutil.which("sbatch") and os.environ.get("VITJAX_TEST_SLURM")),
    reason="set VITJAX_TEST_SLURM=1 where a Slurm on this machine may be used",
)
def test_a_real_slurm_requeues_a_run_until_it_is_done(launch, tmp_path):
    run, steps = tmp_path / AWKWARD.replace("\\", ""), 2500
    launch(
        *("slurm", TOY, "--name=toy", f"--workdir={run}", "--time=2", "--warning=40"),
        *(
            f"--config.steps={steps}",
            "--config.checkpoint_every=100000",
            "--config.eval_every=1000",
        ),
        "--sbatch=--ntasks-per-node=2",
    )

    def log():
        return "".join(path.read_text() for path in tmp_path.glob("toy-*.out"))

    while "The run is in" not in log():
        assert subprocess.check_output(["squeue", "--noheader", "--name=toy"]), log()
        time.sleep(2)
    print(log())
    assert saved_steps(run)[-1] == steps
    assert (
        re.findall(r"Saved step (\d+)", log())
        == re.findall(r"Resuming from step (\d+)", log())
        != []
    )
    assert [row["step"] for row in rows(run)] == list(range(1, steps + 1))


def manifests(launch, capsys, *options):
    launch("kubernetes", "vit:smoke", *OPTIONS, "--image=registry/x:1", "--dry-run", *options)
    return list(yaml.safe_load_all(capsys.readouterr().out))


def parts(jobset):
    (replicated,) = jobset["spec"]["replicatedJobs"]
    job = replicated["template"]["spec"]
    pod = job["template"]["spec"]
    return replicated, job, pod, pod["containers"][0]


def test_a_tpu_jobset_has_a_job_for_each_slice_and_a_pod_for_each_host(launch, capsys):
    (jobset,) = manifests(launch, capsys, "--topology=v5p-32", "--slices=2", "--spot")
    replicated, job, pod, container = parts(jobset)
    assert (replicated["replicas"], job["parallelism"], job["completions"]) == (2, 4, 4)
    assert pod["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v5p-slice",
        "cloud.google.com/gke-tpu-topology": "2x2x4",
        "cloud.google.com/gke-spot": "true",
    }
    assert container["resources"] == {"limits": {"google.com/tpu": 4}}
    # What the kubelet does to each argument.
    expand = re.compile(r"\$(\$)|\$\(.*?\)")
    assert [expand.sub(r"\1", argument) for argument in container["args"]] == ARGUMENTS


def test_gpu_pods_are_told_where_their_first_one_is(launch, capsys):
    jobsets = manifests(launch, capsys, "--topology=h100-32", "--sweep", "seed", 1, 2)
    assert [jobset["metadata"]["name"] for jobset in jobsets] == ["job-1", "job-2"]
    _, job, _, container = parts(jobsets[1])
    env = {entry["name"]: entry.get("value") for entry in container["env"]}
    assert (job["parallelism"], env["VITJAX_HOSTS"]) == (4, "4")
    assert env["JAX_COORDINATOR_ADDRESS"].startswith("job-2-host-0-0.job-2:")
    assert container["resources"] == {"limits": {"nvidia.com/gpu": 8}}


def test_the_image_is_built_from_the_current_code_before_the_jobset_is_made(
    launch, program, tmp_path
):
    program("docker", 'echo docker $1 >> calls; [ $1 = push ] || cp -r "${@: -1}" context')
    program("kubectl", "echo kubectl $1 >> calls")
    options = (
        "kubernetes",
        "vit:smoke",
        "--image=x",
        "--topology=h100-8",
        "--workdir=/mnt/disk/run",
    )
    with pytest.raises(vitjax.UserError, match="would be lost"):
        launch(*options)
    launch(*options, "--claim=disk")
    assert (tmp_path / "calls").read_text() == "docker build\ndocker push\nkubectl create\n"
    launch(*options, "--claim=disk", "--save=saved")
    for name in ("Dockerfile", "jobset.yaml", "code/requirements.txt", "code/experiments/vit.py"):
        assert (tmp_path / "saved" / name).read_text() == (tmp_path / "context" / name).read_text()
    assert "jax[cuda13]==" in (tmp_path / "saved/code/requirements.txt").read_text()
    launch(*options, "--claim=disk", "--save=other", "--pip=einops")
    images = [
        parts(yaml.safe_load((tmp_path / n / "jobset.yaml").read_text()))[3]["image"]
        for n in ("saved", "other")
    ]
    assert images[0] != images[1]
