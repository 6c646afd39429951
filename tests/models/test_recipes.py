"""The shipped experiments: each traces at full size, and follows its reference's recipe."""

import dataclasses

import jax
import numpy as np
import pytest

import vitjax
from tests.reference import fixture
from vitjax.api.runs import prepare
from vitjax.data.labelled import ImageArrays
from vitjax.records import flatten, frozen, structure
from vitjax.training.optimizer import flat, learning_rate
from vitjax.training.settings import Experiment

RECIPES = fixture.load("numbers/recipes")


class StandIn(ImageArrays):
    """As many examples as the real data set has."""

    def __init__(self, count):
        images = np.broadcast_to(fixture.photo(40, 60), (count, 40, 60, 3))
        super().__init__(images, np.broadcast_to(0, count), [f"class {i}" for i in range(1000)])


def trainer_for(name, examples=1_281_167):
    return prepare(
        structure(vitjax.get_experiment(name).to_dict(), Experiment), [StandIn(examples)]
    )[0]


def quick(names, chosen):
    return [pytest.param(n, marks=[] if n in chosen else [pytest.mark.slow]) for n in names]


@pytest.mark.parametrize("name", quick(RECIPES, ["swin:tiny", "vit:base_16_finetune", "resnet:50"]))
def test_schedule_groups_and_augmentation_are_the_references(name):
    recorded = RECIPES[name]
    trainer = trainer_for(name, recorded["examples"])
    experiment = trainer.experiment
    assert experiment.steps == recorded["steps"]
    steps, rates = np.array(recorded["rates"]).T
    ours = [learning_rate(experiment.optimizer, experiment, int(step)) for step in steps]
    np.testing.assert_allclose(ours, rates, rtol=1e-5, atol=1e-6 * rates.max())

    params = flat(trainer.stepper.shapes["model"]["params"])
    treatments = trainer.stepper.updaters["model"].treatments
    assert (
        sum(params[n].size for n, t in treatments.items() if t.weight_decay) == recorded["decayed"]
    )
    config = flatten(dataclasses.asdict(experiment))
    assert {k: config[k] for k in recorded["config"]} == {
        k: frozen(v) for k, v in recorded["config"].items()
    }
    assert {key: getattr(trainer.task.model, key) for key in recorded["model"]} == recorded["model"]


@pytest.mark.parametrize("name", quick(vitjax.list_experiments(), ["swin:tiny"]))
def test_full_size_step_traces(name):
    trainer = trainer_for(name)
    example = trainer.task.training_example(trainer.sources[0][0], np.random.default_rng(0))
    size = trainer.experiment.batch_size
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), example)
    state, logs = jax.eval_shape(trainer.stepper, trainer.shapes, batch, 0, {"model": 0})
    assert jax.tree.all(
        jax.tree.map(lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype), state, trainer.shapes)
    )
    assert logs["loss"].shape == ()
