"""Launching on Cloud TPU, against a stand-in gcloud that really runs the workers' commands."""

import json
import os
import shlex
import subprocess
import sys
import time
import types
from pathlib import Path

import portpicker
import pytest

import vitjax
from tests import bucket
from tests.launch.conftest import AWKWARD
from tests.training.runs import wait_for
from vitjax.launch import tpu

JOB = ("tpu", "vit:smoke", "--topology=v5e-8", "--workdir=gs://bucket/job", "--zone=z")
WORKER = """\
printf '%s\\0' "$@" > ~/arguments
echo started | tee -a ~/starts
action=$(sed -n "$(wc -l < ~/starts)p" $CLOUD/script-$VITJAX_HOST)
trap 'echo saved; exit 130' TERM
while [ "$action" = work ] && [ ! -e $CLOUD/finish ] && [ -d $CLOUD ]; do sleep 0.02; done
[ "$action" = work ] || exit ${action:-0}"""


@pytest.fixture
def cloud(tmp_path, program, monkeypatch):
    """`script` says what each worker's vitjax does at each start: exit so, or "work"."""
    (folder := tmp_path / "cloud").mkdir()
    monkeypatch.setenv("CLOUD", str(folder))
    program(
        "gcloud",
        shlex.join([sys.executable, "-I", str(Path(__file__).with_name("gcloud.py"))]) + ' "$@"',
    )
    program(
        "python3",
        f'mkdir -p venv/bin; cp {tmp_path}/bin/worker venv/bin/python; echo "$@" >> ~/installs',
    )
    program("worker", WORKER)
    program("hostname", "echo worker-$VITJAX_HOST")
    events = []

    def pause(_):
        """Each event waits until the job is running, and happens once."""
        if events and list(folder.glob("*/1/starts")) and events[0]():
            events.pop(0)
        time.sleep(0.03)

    def script(first, second=None):
        for worker, actions in enumerate([first, second or first]):
            (folder / f"script-{worker}").write_text("".join(f"{a}\n" for a in actions))

    def calls(verb):
        lines = map(json.loads, (folder / "calls").read_text().splitlines())
        return [line[4:] for line in lines if line[3] == verb]

    script([0])
    monkeypatch.setattr(tpu, "time", types.SimpleNamespace(sleep=pause))
    yield types.SimpleNamespace(folder=folder, script=script, calls=calls, events=events)
    (folder / "finish").touch()


def starts(cloud, name="job"):
    return [len((cloud.folder / name / w / "starts").read_text().split()) for w in "01"]


def preempt(cloud, name, initiator="SERVICE", hiccups=()):
    def event():
        (cloud.folder / name / "state").write_text(f"SUSPENDED {initiator}")
        for verb in hiccups:
            (cloud.folder / f"fail-{verb}").touch()
        for worker in "01":
            subprocess.run(
                [
                    "pkill",
                    "-KILL",
                    "-s",
                    (cloud.folder / name / worker / "vitjax/pid").read_text().strip(),
                ]
            )
        cloud.script([0])
        return True

    return event


def test_the_code_and_the_arguments_arrive_unchanged(launch, cloud, tmp_path):
    (project := tmp_path / f"my {AWKWARD}").mkdir()
    (project / "recipe's.py").write_text("from beside import get_config")
    (project / "beside.py").write_text(
        "import vitjax\ndef get_config(v=0): return vitjax.get_experiment('vit:smoke')"
    )
    (project / "secret.env").touch()
    options = (
        f"--workdir=gs://bucket/{AWKWARD}",
        f"--data=gs://d/{AWKWARD}",
        f"--config.task.classes={AWKWARD}",
    )
    launch(
        "tpu",
        f"{project}/recipe's.py:big",
        *options,
        "--name=job",
        "--topology=v5e-8",
        "--spot",
        "--pip=einops>=0.8",
    )
    assert cloud.calls("create") == [
        [
            *(
                "job",
                "--node-id=job",
                "--accelerator-type=v5litepod-8",
                "--runtime-version=v2-alpha-tpuv5-lite",
                "--spot",
                "--quiet",
            )
        ]
    ]
    assert not cloud.calls("delete")
    for home in (cloud.folder / "job/0", cloud.folder / "job/1"):
        arrived = (home / "arguments").read_text().split("\0")[3:-1]
        assert arrived == [
            "train",
            "project/recipe's.py:big",
            options[1],
            options[0],
            options[2],
            "--distributed",
        ]
        code = home / "vitjax/code"
        assert sorted(os.listdir(code / "project")) == ["beside.py", "recipe's.py"]
        wanted = (code / "requirements.txt").read_text().split()
        assert {"einops>=0.8"} < set(wanted)
        assert any(line.startswith("jax[tpu]==") for line in wanted)
    shipped = "import vitjax; print(vitjax.__file__, vitjax.list_experiments()[0])"
    assert subprocess.check_output([sys.executable, "-c", shipped], cwd=code, text=True).startswith(
        str(code)
    )


@pytest.mark.parametrize("delete", [False, True])
def test_after_preemption_it_asks_again_and_deletes_only_if_told_to(delete, launch, cloud):
    cloud.script(["work"])
    cloud.events.append(preempt(cloud, "job"))
    launch(*JOB, *["--delete"] * delete)
    assert [call[0] for call in cloud.calls("create")] == ["job", "job-r2"]
    assert [call[0] for call in cloud.calls("delete")] == ["job", "job-r2"] * delete
    assert delete or starts(cloud, "job-r2") == [1, 1]


def test_failures_of_gcloud_do_not_end_the_watch(launch, cloud):
    cloud.script(["work"])
    cloud.events.append(preempt(cloud, "job", hiccups=("list", "create", "scp")))
    launch(*JOB)
    assert starts(cloud, "job-r2") == [1, 1]


def test_a_slice_that_the_user_deletes_is_not_bought_again(launch, cloud):
    cloud.script(["work"])
    cloud.events.append(preempt(cloud, "job", "USER"))
    with pytest.raises(vitjax.UserError, match="job has been deleted"):
        launch(*JOB)
    assert len(cloud.calls("create")) == 1


def test_a_crash_starts_all_workers_again_but_not_for_ever(launch, cloud):
    cloud.script(["work", 0], [70, 0])
    launch(*JOB)
    assert starts(cloud) == [2, 2]
    cloud.script([70] * 9)
    with pytest.raises(vitjax.UserError, match="The job has failed"):
        launch(*JOB, "--restarts=1")
    assert starts(cloud) == [4, 4]
    assert len(cloud.calls("create")) == 1


def test_a_refused_run_is_not_tried_again_and_the_sweep_goes_on(launch, cloud):
    cloud.script([1, 0])
    with pytest.raises(vitjax.UserError, match="end of its logs:\nstarted"):
        launch(*JOB, "--sweep", "seed", 0, 1)
    assert starts(cloud) == [2, 2]


def test_status_logs_stop_and_delete(launch, cloud, capfd):
    cloud.script(["work"])
    launch(*JOB, "--detach")
    wait_for(lambda: len(list(cloud.folder.glob("job/*/starts"))) == 2)
    launch("tpu", "status", "--name=job")
    assert capfd.readouterr().out == "job: ACTIVE\n  worker-0: running\n  worker-1: running\n"
    with pytest.raises(vitjax.UserError, match="running another job"):
        launch(*JOB, "--config.seed=1")
    with pytest.raises(vitjax.UserError, match="is a v5litepod-8, not a v6e-8"):
        launch(*JOB, "--topology=v6e-8")
    # The same command takes up the watch, which ends when the user stops the job.
    cloud.events.append(lambda: launch("tpu", "stop", "--name=job") or True)
    launch(*JOB, "--delete")
    assert starts(cloud) == [1, 1]
    launch("tpu", "logs", "--name=job")
    assert capfd.readouterr().out.split().count("saved") == 2
    launch("tpu", "delete", "--name=job")
    with pytest.raises(vitjax.UserError, match="no queued resource called job"):
        launch("tpu", "status", "--name=job")


def test_a_request_that_fails_is_not_repeated(launch, cloud, monkeypatch):
    monkeypatch.setenv("GRANTED", "FAILED")
    with pytest.raises(vitjax.UserError, match="job was not granted"):
        launch(*JOB)
    assert len(cloud.calls("create")) == 1


def test_a_dry_run_prints_the_commands_of_a_real_one(launch, cloud, capsys):
    options = (*JOB, "--slices=2", "--sweep", "seed", "0", "1")
    launch(*options, "--dry-run")
    assert not (cloud.folder / "calls").exists()
    printed = shlex.split(capsys.readouterr().out, comments=True)
    launch(*options)
    assert starts(cloud) == [2, 2]
    assert "--node-count=2" in printed
    ran = {
        w for line in (cloud.folder / "calls").read_text().splitlines() for w in json.loads(line)
    }
    assert {w for w in ran ^ set(printed) if not w.startswith("/")} == {"gcloud"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workdir=runs/a"], "would be lost"),
        (["--data=bin"], "cannot see bin"),
        ([f"--data={Path(__file__).parent}"], "cannot see"),
        (["--topology=v5e-256"], "multiple of the 256 devices"),
        (["--topology=v5e-100"], "has a size of 1, 4, 8"),
        (["--topology=h100-8"], "not a TPU"),
        (["--config.optimizer.lrr=1"], "Did you mean"),
        (["--config.model.heads=0"], "heads"),
        (["--name=My Job"], "small letters"),
        (["--sweep", "steps", "1", "many"], "config.steps"),
    ],
)
def test_mistakes_are_found_before_anything_is_asked_for(options, message, launch, cloud):
    with pytest.raises(vitjax.UserError, match=message):
        launch(*JOB, *options)
    assert not (cloud.folder / "calls").exists()


@pytest.mark.acceptance
def test_the_shipped_code_trains_through_a_preemption(launch, cloud, program, command):
    address = f"127.0.0.1:{portpicker.pick_unused_port()}"
    with bucket.emulated() as env:
        hosts = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
        settings = env | hosts | {"VITJAX_HOSTS": "2", "JAX_NUM_CPU_DEVICES": "1"}
        python = shlex.join(["env", *(f"{k}={v}" for k, v in settings.items()), sys.executable])
        program("worker", f'echo started >> ~/starts; exec {python} "$@"')
        log, cut = cloud.folder / "job/0/vitjax/log", preempt(cloud, "job")
        cloud.events.append(lambda: "Step 100: examples" in log.read_text() and cut())
        launch(
            *JOB, "--config.steps=300", "--config.checkpoint_every=20", "--config.eval_every=100"
        )
        assert "Resuming from step" in (cloud.folder / "job-r2/0/vitjax/log").read_text()
        metrics = command("eval", "gs://bucket/job", "--data=sklearn:digits", "--json", env=env)
        assert json.loads(metrics)["top1"] > 0.5
