"""The one trainer, on systems that it has never heard of."""

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import vitjax
from tests.training import toys
from tests.training.runs import assert_same, rows, saved_steps
from vitjax.api.runs import prepare
from vitjax.records import structure
from vitjax.training.evaluation import Evaluator
from vitjax.training.settings import Experiment, MeshShape
from vitjax.training.sharding import make_mesh


def assert_resumes_exactly(config, folder):
    """Returns the unbroken run's model."""
    unbroken = vitjax.train(config, folder / "unbroken")
    toys.FAIL_AFTER.append(27 * config.batch_size)
    with pytest.raises(toys.PowerCut):
        vitjax.train(config, folder / "broken")
    assert 0 < saved_steps(folder / "broken")[-1] < rows(folder / "broken")[-1]["step"]
    toys.FAIL_AFTER.clear()
    with (folder / "broken/metrics.jsonl").open("a") as file:
        file.write('{"step": 99, "train/lo')
    resumed = vitjax.train(config, folder / "broken")
    assert rows(folder / "broken") == rows(folder / "unbroken")
    assert saved_steps(folder / "broken") == saved_steps(folder / "unbroken")
    assert_same(
        *(vitjax.load(folder / run, checkpoint="best").variables for run in ("broken", "unbroken"))
    )
    assert_same(resumed.variables, unbroken.variables)
    assert_same(vitjax.load(folder / "broken").variables, unbroken.variables)
    return unbroken


def test_a_gan_trains_and_resumes_exactly(tmp_path):
    config = toys.config(
        "toy_gan", steps=400, ema=0.9, accumulate=2, checkpoint_every=25, eval_every=100
    )
    config.optimizer.update(betas=(0.0, 0.9), patience=0, decay=0.5, lr=0.02)
    with config.networks.unlocked():
        config.networks.critic = {"optimizer": {"algorithm": "sgd", "lr": 0.025, "momentum": 0.5}}
    net = assert_resumes_exactly(config, tmp_path)
    log = rows(tmp_path / "unbroken")
    assert (log[0]["train/lr"], log[0]["train/critic/lr"]) == pytest.approx((0.02, 0.025))
    assert log[-1]["eval/gap"] < 0.3 < 2 < np.linalg.norm(toys.Gan.target)
    assert not np.allclose(net.variables["batch_stats"]["norm"]["mean"], 0)


def test_a_second_stage_starts_from_the_first_and_resumes_exactly(tmp_path):
    first = vitjax.train(toys.config("toy"), tmp_path / "first")
    config = toys.config("toy_second", init=str(tmp_path / "first"))
    with pytest.raises(
        vitjax.UserError, match=r"missing: .*bits/kernel[\s\S]*unexpected: head/bias"
    ):
        vitjax.train(config, tmp_path / "unbroken")

    config.fresh = ("^(head|bits)/", "^codes$")
    with config.optimizer.groups.unlocked():
        config.optimizer.groups.body = {"match": "^body/", "frozen": True}
    config.optimizer.weight_decay = 0.1
    second = assert_resumes_exactly(config, tmp_path)
    body, data = jax.device_get(first.variables["params"]["body"]), toys.Points("train", 200)
    assert_same(second.variables["params"]["body"], body)
    votes = np.eye(3)[data.labels].T @ np.sign(data.points @ body["kernel"] + body["bias"])
    np.testing.assert_array_equal(second.variables["codebook"]["codes"], np.where(votes > 0, 1, -1))
    assert rows(tmp_path / "unbroken")[-1]["eval/accuracy"] > 0.95


def test_a_student_learns_from_a_frozen_teacher_alone(tmp_path):
    vitjax.train(toys.config("toy"), tmp_path / "teacher")
    config = toys.config("toy_student", seed=5)
    with config.networks.unlocked():
        config.networks.teacher = {"init": str(tmp_path / "teacher")}
    assert vitjax.train(config, tmp_path / "student").evaluate("points")["accuracy"] > 0.95


def test_accumulated_gradients_equal_the_whole_batchs(tmp_path):
    for pieces in (1, 4):
        config = toys.config("toy", steps=6, accumulate=pieces)
        vitjax.train(config, tmp_path / str(pieces), overrides={"model.dropout": 0.3})
    for whole, accumulated in zip(rows(tmp_path / "1"), rows(tmp_path / "4"), strict=True):
        assert accumulated == pytest.approx(whole, rel=1e-5)


def test_the_moving_average_follows_its_rule_and_groups_scale_the_rate():
    config = toys.config("toy", ema=0.9)
    config.optimizer.update(schedule="constant")
    with config.optimizer.groups.unlocked():
        config.optimizer.groups.slow = {"match": "^body/", "lr_scale": 0.1}
        config.optimizer.groups.other = {"match": "^head/bias", "algorithm": "sgd", "lr_scale": 0.0}
    trainer, _ = prepare(structure(config.to_dict(), Experiment))
    state = trainer.initial_state({})
    before = jax.tree.map(np.array, state.variables["model"]["params"])
    state, _ = trainer.step(state, next(trainer.batches(range(1))), 0, {"model": 0})
    moves = jax.tree.map(np.subtract, state.variables["model"]["params"], before)
    # Adam's first step is the rate itself.
    np.testing.assert_allclose(np.abs(moves["head"]["kernel"]), 0.03, rtol=1e-3)
    np.testing.assert_allclose(np.abs(moves["body"]["kernel"]), 0.003, rtol=1e-3)
    assert not moves["head"]["bias"].any()
    average = state.for_evaluation["model"]["params"]["head"]["kernel"]
    np.testing.assert_allclose(
        average, before["head"]["kernel"] + 0.1 * moves["head"]["kernel"], atol=1e-6
    )


def test_the_rate_decays_on_a_plateau_and_the_best_checkpoint_is_kept(tmp_path):
    config = toys.config("toy", steps=60)
    config.optimizer.update(schedule="constant", patience=1, decay=0.5)
    last = vitjax.train(config, tmp_path)
    log = rows(tmp_path)
    assert [row["eval/accuracy"] for row in log[9::10]] == [1.0] * 6
    assert [row["train/lr"] / 0.03 for row in log[::10]] == pytest.approx([1, 1, 1, 0.5, 0.5, 0.25])
    assert saved_steps(tmp_path) == [10, 50, 60]
    best = vitjax.load(tmp_path, checkpoint="best")
    config.steps = 10
    assert_same(best.variables, vitjax.train(config, tmp_path / "short").variables)
    assert_same(vitjax.load(tmp_path).variables, last.variables)

    data, scalars = next(tmp_path.glob("events.out.tfevents.*")).read_bytes(), {}
    while data:  # Each record is a length, a checksum, the event and another checksum.
        length = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        scalars |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
    assert scalars[60, "train/loss"] == pytest.approx(log[-1]["train/loss"])


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    config = toys.config("toy", log_every=1000)
    config.task.poison_at = 20
    with pytest.raises(vitjax.UserError, match="diverged at step 20"):
        vitjax.train(config, tmp_path)
    assert saved_steps(tmp_path) == [10]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(vitjax.load(tmp_path).variables))


def test_a_short_run_keeps_a_short_warm_up(tmp_path):
    config = toys.config("toy", epochs=2, steps=20)
    vitjax.train(config, tmp_path, overrides={"optimizer.warmup": 5})
    assert [row["train/lr"] for row in rows(tmp_path)[:3]] == pytest.approx([0, 0.015, 0.03])


def test_another_experiment_is_refused_and_nothing_is_touched(tmp_path):
    def contents():
        return {p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file() and p.name != ".lock"}

    vitjax.train(toys.config("toy", steps=4), tmp_path)
    before = contents()
    for changes, message in [
        ({"steps": 4, "seed": 1}, "seed was 0, now 1"),
        ({"steps": 3}, "steps was 4"),
    ]:
        with pytest.raises(vitjax.UserError, match=f"different experiment: {message}"):
            vitjax.train(toys.config("toy", **changes), tmp_path)
    with pytest.raises(vitjax.UserError, match="holds other files"):
        vitjax.train(toys.config("toy"), tmp_path / "checkpoints")
    assert contents() == before

    longer = toys.config("toy", steps=6, log_every=2)
    longer.mesh.fsdp = 2
    vitjax.train(longer, tmp_path)
    assert [row["step"] for row in rows(tmp_path)] == [1, 2, 3, 4, 6]


@pytest.mark.parametrize("batch_size", [8, 50, 400])
def test_every_example_is_evaluated_once(batch_size):
    task = toys.Toy(toys.Net(), toys.Toy.Settings())
    variables = {"model": task.networks()["model"].init(jax.random.key(0))}
    evaluator = Evaluator(task, make_mesh(MeshShape()), batch_size)
    metrics = evaluator.evaluate(variables, toys.Points("val", 129))
    assert (metrics["examples"], metrics["mean_index"]) == (129, 64)


def test_evaluation_carries_state_along_each_video():
    lengths = np.array([5, 1, 9, 2, 2, 7, 3, 1, 4, 6, 2])

    class Videos(toys.Points):
        def sequences(self):
            return lengths

    class RunningSum(toys.Toy):
        def begin(self, scope, batch):
            return {"sum": 0 * batch["point"]}

        def advance(self, scope, batch, state):
            return state["sum"] + batch["point"], {"sum": state["sum"] + batch["point"]}

        def measure(self, outputs, batch):
            return {"sums": outputs}

        def summarize(self, measures, source):
            videos = np.split(source.points, np.cumsum(lengths)[:-1])
            expected = np.concatenate([video.cumsum(0) for video in videos])
            return {"error": np.abs(measures["sums"] - expected).max()}

    evaluator = Evaluator(RunningSum(toys.Net(), None), make_mesh(MeshShape(tensor=4)), 4)
    assert evaluator.evaluate({}, Videos("val", lengths.sum()))["error"] < 1e-5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"optimizer.lrr": 1}, "Did you mean 'optimizer.lr'"),
        ({"model.ouputs": 1}, "Did you mean 'model.outputs'"),
        ({"optimizer.schedule": "cosin"}, "cosine.*config.optimizer.schedule"),
        ({"steps": "many"}, "config.steps"),
        ({"steps": 2.5}, "config.steps"),
        ({"optimizer.nesterov": "no"}, "config.optimizer.nesterov"),
        ({"model.outputs": 2.0}, "outputs takes int"),
        ({"optimizer.betas": (0.9, 0.9, 0.9)}, "expected 2 values"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 12}, "multiple of the 8 devices"),
        ({"mesh.fsdp": 3}, "does not divide the number of devices"),
        ({"optimizer.groups.slow.match": "^bdy"}, "matches no parameter"),
        ({"optimizer.groups.slow.match": "("}, "not a regular expression"),
    ],
)
def test_a_bad_setting_is_named_before_anything_is_written(overrides, message, tmp_path):
    with pytest.raises(vitjax.UserError, match=message):
        vitjax.train(toys.config("toy"), tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()
