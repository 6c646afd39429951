"""Real processes on loopback, as the hosts of one job."""

import json
import shutil
import signal
import types

import numpy as np
import psutil
import pytest

import vitjax
from tests import coco_files
from tests.training.runs import TOY, rows, saved_steps, wait_for
from vitjax.training import hosts, sharding
from vitjax.training.settings import MeshShape

TWO_BY_TWO = ("launch", "local", "--processes", 2, "--devices", 2)


def assert_close(workdir, other, rel=1e-4):
    for ours, theirs in zip(rows(workdir), rows(other), strict=True):
        assert ours == pytest.approx(theirs, rel=rel, abs=1e-7)


def children(launcher):
    found = psutil.Process(launcher.pid).children()
    return sorted(found, key=lambda child: child.environ()["VITJAX_HOST"])


@pytest.mark.parametrize(
    "system",
    [
        pytest.param("swin", marks=pytest.mark.slow),
        pytest.param("detr", marks=pytest.mark.acceptance),
    ],
)
def test_two_hosts_give_one_process_its_losses_and_metrics(system, command, tmp_path):
    options = ["--config.steps=4", "--config.log_every=1", "--config.batch_size=8"]
    data = "sklearn:digits"
    if system == "detr":  # Wide and tall images, so that the hosts must agree on buckets.
        data = coco_files.data_set(tmp_path / "data")
        options += ["--config.batch_size=4", "--config.task.preprocessing.longest=96"]
    options += [f"{system}:smoke", "--data", data, "--workdir"]
    command("train", *options, tmp_path / "one")
    command(*TWO_BY_TWO, *options, tmp_path / "two", "--config.mesh.fsdp=4")
    assert_close(tmp_path / "two", tmp_path / "one")
    assert len(list((tmp_path / "two").glob("events.*"))) == 1
    assert (tmp_path / "two/predictions.png").exists()
    if system == "detr":
        scoring = [tmp_path / "two", "--data", data, "--json", "--out"]
        alone = json.loads(command("eval", *scoring, tmp_path / "alone"))
        together = json.loads(command(*TWO_BY_TWO, "--eval", *scoring, tmp_path / "together"))
        assert together == pytest.approx(alone, abs=1e-6)
        (one,), (two,) = (list((tmp_path / name).iterdir()) for name in ("alone", "together"))
        for ours, theirs in zip(*(json.loads(f.read_text()) for f in (one, two)), strict=True):
            assert (ours["image_id"], ours["category_id"]) == (
                theirs["image_id"],
                theirs["category_id"],
            )
            assert ours["bbox"] == pytest.approx(theirs["bbox"], abs=0.01)


@pytest.mark.slow
def test_sigterm_to_one_host_saves_all_and_any_devices_go_on(command, tmp_path):
    run, reads = tmp_path / "run", tmp_path / "reads"
    endless = ("--config.checkpoint_every=1000", "--config.steps=100000")
    launcher = command(
        *TWO_BY_TWO, TOY, "--workdir", run, *endless, wait=False, env={"TOY_READS": str(reads)}
    )
    wait_for(lambda: saved_steps(run), launcher)
    children(launcher)[1].send_signal(signal.SIGTERM)
    errors = launcher.communicate(timeout=100)[1]
    step = saved_steps(run)[-1]
    assert launcher.returncode == 130
    assert errors.count(f"Saved step {step}.") == 1
    assert rows(run)[-1]["step"] == step
    # A host reads half of each batch, and a few batches ahead.
    for host in "01":
        assert (
            16 * step <= len(reads.with_suffix(f".{host}").read_text().split()) <= 16 * (step + 20)
        )

    eight = shutil.copytree(run, tmp_path / "eight")
    command("train", TOY, "--workdir", run, f"--config.steps={step + 20}")
    for workdir in (eight, tmp_path / "unbroken"):
        vitjax.train(TOY, workdir, overrides={"steps": step + 20})
    assert_close(run, tmp_path / "unbroken")
    assert_close(eight, tmp_path / "unbroken")
    assert (rows(run)[49]["eval/examples"], rows(run)[49]["eval/mean_index"]) == (129, 64)


@pytest.mark.slow
def test_a_bad_file_on_one_host_saves_and_stops_all(command, tmp_path):
    env = {"TOY_READS": str(tmp_path / "reads"), "TOY_BAD_HOST": "1"}
    errors = command(*TWO_BY_TWO, TOY, "--workdir", tmp_path / "run", fails=True, env=env)
    assert "On host 1: Cannot read the point" in errors
    assert 50 < saved_steps(tmp_path / "run")[-1] == rows(tmp_path / "run")[-1]["step"] < 80


@pytest.mark.slow
def test_a_log_that_the_lead_cannot_write_stops_all_with_its_cause(command, tmp_path):
    rarely = ("--config.checkpoint_every=1000000", "--config.eval_every=1000000")
    launcher = command(
        *TWO_BY_TWO, TOY, "--workdir", tmp_path, "--config.steps=100000", *rarely, wait=False
    )
    log = tmp_path / "metrics.jsonl"
    wait_for(lambda: log.exists() and log.stat().st_size > 1000, launcher)
    children(launcher)[0].rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))
    errors = launcher.communicate(timeout=60)[1]
    assert "On host 0: [Errno 27] File too large" in errors
    assert "Traceback" not in errors


@pytest.mark.slow
def test_when_one_process_dies_the_others_stop_and_the_command_fails(command, tmp_path):
    launcher = command(*TWO_BY_TWO, TOY, "--workdir", tmp_path, "--config.steps=100000", wait=False)
    wait_for(lambda: saved_steps(tmp_path), launcher)
    lead, other = children(launcher)
    other.kill()
    assert "Process 1 was killed by SIGKILL" in launcher.communicate(timeout=30)[1]
    assert launcher.returncode == 1
    assert not lead.is_running()


def test_hosts_that_differ_are_told_how(monkeypatch):
    monkeypatch.setattr(hosts.jax, "process_count", lambda: 2)
    with pytest.raises(vitjax.UserError, match="add --distributed"):
        hosts.check_alike({})
    monkeypatch.setattr(hosts.jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(hosts, "gather", lambda own: [own, own | {"task.objects": 9}])
    with pytest.raises(vitjax.UserError, match=r"Host 1 differs from host 0 in task\.objects"):
        hosts.check_alike({"task": {"objects": 8}, "seed": 0})


def test_a_host_that_finds_no_others_says_what_to_set(command):
    errors = command("doctor", "--distributed", fails=True, env={"VITJAX_HOSTS": "2"})
    assert "VITJAX_HOST" in errors


def slices_of(platform, shape):
    devices = [
        types.SimpleNamespace(id=n, slice_index=n % 4, platform=platform, device_kind="any")
        for n in range(32)
    ]
    return np.vectorize(lambda device: device.slice_index)(sharding.arrange(shape, devices))


def test_only_data_parallelism_crosses_slices():
    slices = slices_of("gpu", MeshShape(fsdp=2, tensor=2))
    assert (slices == np.repeat(np.arange(4), 2)[:, None, None]).all()
    with pytest.raises(vitjax.UserError, match="must fit in the 8 devices"):
        slices_of("tpu", MeshShape(fsdp=16))


def test_fsdp_may_span_hosts_of_gpus_but_tensor_may_not():
    slices = slices_of("gpu", MeshShape(fsdp=8, tensor=2))
    assert (slices == slices[..., :1]).all()
    assert [len(np.unique(group)) for group in slices] == [2, 2]
    with pytest.raises(vitjax.UserError, match="must fit"):
        slices_of("gpu", MeshShape(tensor=16))
