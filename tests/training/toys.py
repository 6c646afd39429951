"""Small systems, made only of the public interface, that use each of the trainer's features."""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import vitjax
from vitjax import layers
from vitjax.data.source import Source
from vitjax.tasks import Network, Objective, Task, Term

CENTRES = np.array([[2.0, 1.0], [-2.0, 1.0], [0.0, -2.0]], np.float32)
POINT = (jax.ShapeDtypeStruct((1, 2), "float32"),)
FAIL_AFTER = []
"""Put a count of training examples here, and reading the next one raises `PowerCut`."""


class PowerCut(Exception):
    pass


class Points(Source):
    """Three clusters in the plane."""

    def __init__(self, split, count):
        rng = np.random.default_rng(split == "train")
        self.labels = np.arange(count, dtype=np.int32) % 3
        self.points = (CENTRES[self.labels] + 0.3 * rng.normal(size=(count, 2))).astype(np.float32)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return {"point": self.points[index], "label": self.labels[index]}


class Net(nn.Module):
    outputs: int = 3
    batch_norm: bool = False
    dropout: float = 0.0
    coded: bool = False

    @nn.compact
    def __call__(self, x, train=False):
        x = layers.Linear(16, name="body")(x)
        if self.batch_norm:
            x = layers.BatchNorm(name="norm")(x, train=train)
        features = nn.Dropout(self.dropout)(jnp.tanh(x), not train)
        if not self.coded:
            return layers.Linear(self.outputs, name="head")(features)
        codes = self.variable("codebook", "codes", jnp.zeros, (self.outputs, 16))
        return features, layers.Linear(16, name="bits")(features), codes.value


class Toy(Task):
    """A classifier whose loss counts only some rows, so that pieces of a batch differ in weight."""

    @dataclasses.dataclass(frozen=True)
    class Settings:
        poison_at: int = -1

    metric = "accuracy"

    @classmethod
    def open(cls, location, split, settings):
        return Points(split, 200 if split == "train" else 129)

    def example(self, raw):
        return raw

    def training_example(self, raw, rng):
        if FAIL_AFTER:
            FAIL_AFTER[0] -= 1
            if FAIL_AFTER[0] < 0:
                raise PowerCut
        return {
            **raw,
            "point": raw["point"] + np.float32(0.05) * rng.standard_normal(2, np.float32),
        }

    def networks(self):
        return {"model": Network(self.model, POINT)}

    def objectives(self):
        return [Objective(self.loss)]

    def loss(self, scope, batch):
        logits = scope.apply("model", batch["point"], train=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
        some = batch["index"] % 4 > 0
        poison = jnp.where(scope.step + 1 == self.settings.poison_at, jnp.nan, 1)
        return {
            "classes": Term((losses * some).sum() * poison, some.sum()),
            "size": Term(jnp.square(logits).sum(), logits.size, 0.01),
            "nothing": Term(0 * logits.sum(), 0),
        }

    def infer(self, scope, batch):
        return scope.apply("model", batch["point"]).argmax(-1)

    def measure(self, outputs, batch):
        return {"accuracy": outputs == batch["label"], "mean_index": batch["index"]}


class Gan(Toy):
    """Wasserstein with a gradient penalty: two critic updates a step, a generator update in two."""

    metric, higher_is_better = "gap", False
    target: ClassVar = CENTRES[0]

    def networks(self):
        return {"model": Network(self.model, POINT), "critic": Network(Net(1), POINT)}

    def objectives(self):
        return [Objective(self.criticise, "critic", repeats=2), Objective(self.generate, every=2)]

    def fake(self, scope, batch, train):
        noise = jax.random.normal(scope.key(), batch["point"].shape)
        return scope.apply("model", noise, train=train)

    def criticise(self, scope, batch):
        real = batch["point"] - jnp.asarray(CENTRES)[batch["label"]] + self.target
        fake = self.fake(scope, batch, train=True)
        between = fake + jax.random.uniform(scope.key(), (len(real), 1)) * (real - fake)
        slopes = jax.grad(lambda x: scope.apply("critic", x, update=False).sum())(between)
        penalty = jnp.square(nn.relu(jnp.linalg.norm(slopes, axis=1) - 1))
        margin = scope.apply("critic", fake) - scope.apply("critic", real)
        return {
            "margin": Term(margin.sum(), len(real)),
            "penalty": Term(penalty.sum(), len(real), 10),
        }

    def generate(self, scope, batch):
        scores = scope.apply("critic", self.fake(scope, batch, train=True))
        return {"adversarial": Term(-scores.sum(), len(scores))}

    def infer(self, scope, batch):
        return self.fake(scope, batch, train=False)

    def measure(self, outputs, batch):
        return {"points": outputs}

    def summarize(self, measures, source):
        return {"gap": float(np.linalg.norm(measures["points"].mean(0) - self.target))}


class SecondStage(Toy):
    """Each class votes for a code with the first stage's features; a new head learns the codes."""

    def survey(self, scope, batch):
        features, _, _ = scope.apply("model", batch["point"])
        return (jax.nn.one_hot(batch["label"], 3) * batch["real"][:, None]).T @ jnp.sign(features)

    def settle(self, variables, totals):
        return {
            "model": {**variables["model"], "codebook": {"codes": jnp.where(totals > 0, 1.0, -1.0)}}
        }

    def loss(self, scope, batch):
        _, bits, codes = scope.apply("model", batch["point"], train=True)
        return {"hinge": Term(nn.relu(1 - bits * codes[batch["label"]]).sum(), bits.size)}

    def infer(self, scope, batch):
        _, bits, codes = scope.apply("model", batch["point"])
        return (jnp.sign(bits) @ codes.T).argmax(-1)


class Distillation(Toy):
    def networks(self):
        return {"model": Network(self.model, POINT), "teacher": Network(Net(), POINT)}

    def loss(self, scope, batch):
        gap = scope.apply("model", batch["point"], train=True) - scope.apply(
            "teacher", batch["point"]
        )
        return {"imitation": Term(jnp.square(gap).sum(), gap.size)}


SYSTEMS = [
    vitjax.System(name, Net, {"small": vitjax.Variant(options)}, task)
    for name, task, options in [
        ("toy", Toy, {}),
        ("toy_gan", Gan, {"outputs": 2, "batch_norm": True, "dropout": 0.1}),
        ("toy_second", SecondStage, {"coded": True}),
        ("toy_student", Distillation, {}),
    ]
]


def config(system, **changes):
    result = vitjax.default_config(system)
    result.update(
        data="points", steps=40, batch_size=32, log_every=1, eval_every=10, checkpoint_every=10
    )
    result.optimizer.lr = 0.03
    result.update(changes)
    return result
