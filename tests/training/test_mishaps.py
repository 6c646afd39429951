"""Kills, full disks and damaged files cost a run no more than its last few steps."""

import json
import os
import resource
import shutil
import signal
import time

import jax
import numpy as np
import psutil
import pytest

import vitjax
from tests.training import toys
from tests.training.runs import TOY, assert_same, rows, saved_steps, wait_for
from vitjax import hardware
from vitjax.errors import may_pass
from vitjax.locks import hold
from vitjax.training import checkpoints


@pytest.mark.parametrize(
    ("kills", "launcher"),
    [
        pytest.param(2, ("train",), marks=pytest.mark.slow),
        pytest.param(20, ("train",), marks=pytest.mark.acceptance),
        pytest.param(20, ("launch", "local"), marks=pytest.mark.acceptance),
    ],
)
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(
    kills, launcher, command, tmp_path
):
    """Every other kill comes while a checkpoint is being written."""
    run, rng, torn = tmp_path / "killed", np.random.default_rng(0), 0
    experiment = ("swin:smoke", "--config.ema=0.9") if kills > 2 else (TOY,)
    options = (*launcher, *experiment, f"--config.steps={kills * 40}", "--config.log_every=1")
    options += ("--config.checkpoint_every=10", "--config.eval_every=30", "--workdir")

    for kill in range(kills):
        stale, before = set(run.glob("events.*")), saved_steps(run)
        process = command(*options, run, wait=False)
        wait_for(lambda stale=stale: set(run.glob("events.*")) - stale, process)
        if kill % 4 == 3:  # Before the first step is done.
            time.sleep(rng.uniform(0, 1))
        else:
            wait_for(lambda before=before: saved_steps(run) != before, process)
            if kill % 2 == 0:
                wait_for(lambda: list(run.glob("checkpoints/*tmp*")), process)
            time.sleep(rng.uniform(0, 0.3 if kill % 2 else 0.02))
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        torn += any(run.glob("checkpoints/*tmp*"))
    command(*options, run)
    command(*options, tmp_path / "unbroken")
    print(f"{torn} of {kills} kills left a checkpoint half written.")
    assert torn >= kills // 4
    assert [row["step"] for row in rows(run)] == list(range(1, kills * 40 + 1))
    assert rows(run) == rows(tmp_path / "unbroken")
    for which in ("latest", "best"):
        assert_same(
            *(vitjax.load(w, checkpoint=which).variables for w in (run, tmp_path / "unbroken"))
        )


def data_files(workdir, step):
    return sorted(workdir.glob(f"checkpoints/{step}/variables.model/**/d/*"))


def truncate(workdir, step):
    for file in data_files(workdir, step):
        file.write_bytes(file.read_bytes()[:10])


def swap(workdir, step):
    """Files that Orbax finds nothing wrong with."""
    shutil.rmtree(item := workdir / f"checkpoints/{step}/variables.model")
    shutil.copytree(workdir / f"checkpoints/{step - 10}/variables.model", item)


DAMAGE = {
    "cut short": truncate,
    "other numbers": swap,
    "no optimiser": lambda w, step: shutil.rmtree(w / f"checkpoints/{step}/optimizers"),
    "no progress": lambda w, step: (w / f"checkpoints/{step}/progress/metadata").write_text(""),
}


def test_a_damaged_newest_checkpoint_is_set_aside_and_the_run_goes_back(tmp_path, caplog):
    config = toys.config("toy", steps=30)
    whole = vitjax.train(config, tmp_path / "whole")
    for name in DAMAGE:
        run = shutil.copytree(tmp_path / "whole", tmp_path / name)
        DAMAGE[name](run, 30)
        caplog.clear()
        assert_same(vitjax.train(config, run).variables, whole.variables)
        assert f"{run}/checkpoints/30" in caplog.text
        assert (run / "damaged-checkpoint-30").is_dir()
        assert rows(run) == rows(tmp_path / "whole")

    for step in (steps := saved_steps(run)):
        truncate(run, step)
    with pytest.raises(vitjax.UserError, match=r"checkpoints/30.*no older one"):
        vitjax.train(config, run)
    assert saved_steps(run) == steps


def test_an_outage_is_taken_neither_for_damage_nor_for_an_empty_workdir(tmp_path, monkeypatch):
    def unreachable(*_):
        raise ConnectionResetError

    config = toys.config("toy", steps=12)
    vitjax.train(config, tmp_path)
    for name, stand_in in [("read_json", unreachable), ("saved_steps", lambda _: [])]:
        with monkeypatch.context() as patch, pytest.raises(vitjax.UserError) as caught:
            patch.setattr(checkpoints, name, stand_in)
            vitjax.train(config, tmp_path)
        assert may_pass(caught.value)
        assert (saved_steps(tmp_path), len(rows(tmp_path))) == ([10, 12], 12)


def test_sigterm_does_not_wait_for_an_evaluation_which_is_made_up_later(tmp_path, monkeypatch):
    config = toys.config("toy", steps=10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(toys.Toy, "begin", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
        vitjax.train(config, tmp_path)
    assert saved_steps(tmp_path) == [10]
    assert "eval/accuracy" not in rows(tmp_path)[-1]
    vitjax.train(config, tmp_path)
    assert [
        row["step"] for row in rows(tmp_path) if "eval/accuracy" in row and "train/loss" in row
    ] == [10]


@pytest.mark.slow
def test_sigterm_to_the_loaders_processes_too_still_saves(command, tmp_path):
    options = ("--config.workers=1", "--config.steps=100000", "--config.checkpoint_every=200")
    options += ("--config.eval_every=100000",)
    process = command("train", TOY, "--workdir", tmp_path, *options, wait=False)
    wait_for(lambda: saved_steps(tmp_path), process)
    workers = psutil.Process(process.pid).children()
    for worker in workers:
        worker.terminate()
    wait_for(lambda: len(saved_steps(tmp_path)) > 1, process)
    process.terminate()
    assert "Saved step" in process.communicate(timeout=60)[1]
    assert not psutil.wait_procs(workers, 10)[1] or all(
        w.status() == "zombie" for w in workers if w.is_running()
    )


def test_no_changed_bit_gives_other_weights(tmp_path):
    whole = vitjax.train(toys.config("toy", steps=2), tmp_path, overrides={"model.outputs": 512})
    file = max(data_files(tmp_path, 2), key=lambda path: path.stat().st_size)
    content, messages = file.read_bytes(), []
    for place in np.random.default_rng(0).integers(len(content), size=8):
        file.write_bytes(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])
        try:
            assert_same(vitjax.load(tmp_path).variables, whole.variables)
        except vitjax.UserError as error:
            messages.append(str(error))
    assert any("checkpoints/2 is damaged" in message for message in messages)


@pytest.mark.slow
@pytest.mark.parametrize(("log_every", "message"), [(10**6, "Cannot save a checkpoint"), (1, "")])
def test_when_files_cannot_grow_the_run_says_so_and_resumes_later(
    log_every, message, command, tmp_path
):
    """A limit on the size of files stands in for a full disk."""
    options = ("train", TOY, "--workdir", tmp_path, "--config.eval_every=1000000")
    process = command(
        *options, "--config.steps=100000", f"--config.log_every={log_every}", wait=False
    )
    wait_for(lambda: saved_steps(tmp_path), process)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (300, 300))
    errors = process.communicate(timeout=100)[1]
    assert process.returncode == 1
    assert "Traceback" not in errors
    assert message in errors.splitlines()[-1]
    assert "File too large" in errors.splitlines()[-1]
    step = saved_steps(tmp_path)[-1]
    vitjax.train(TOY, tmp_path, overrides={"steps": step + 1})
    assert saved_steps(tmp_path)[-2:] == [step, step + 1]


def test_a_second_run_is_kept_out_of_a_live_workdir(tmp_path):
    vitjax.train(toys.config("toy", steps=2), tmp_path)
    before = (tmp_path / "config.json").read_text()
    with hold(tmp_path), pytest.raises(vitjax.UserError, match="Another run is using"):
        vitjax.train(toys.config("toy", steps=4), tmp_path)
    assert ((tmp_path / "config.json").read_text(), saved_steps(tmp_path)) == (before, [2])


def test_known_devices_log_their_utilisation_and_a_profile_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "CHIPS", [hardware.Chip("cpu", ("cpu",), 1, 1e9, "")])
    vitjax.train(toys.config("toy", steps=12, accumulate=2), tmp_path, profile=True)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    # Both layers forward and for their weights, and the second one for its input.
    per_example = 2 * (2 * (2 * 16 + 16 * 3) + 16 * 3)
    expected = last["speed/examples_per_second"] * per_example / 8e9
    assert last["speed/flop_utilisation"] == pytest.approx(expected)
    (trace,) = tmp_path.glob("plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    assert [dict(e.stats)["step_num"] for e in events if e.name == "train"] == [5, 6, 7, 8, 9]
