"""`vitjax plan`'s estimate of a step's scratch memory, beside what XLA's CPU compiler assigns.

    python -m scripts.check_memory_estimate [EXPERIMENT ...]

Both are for float32 on one device. An accelerator's compiler fuses and pads differently.
"""

import sys

import jax

import vitjax
from vitjax.api.experiments import configure
from vitjax.api.runs import prepare
from vitjax.launch.planning import counters, extreme_examples, with_rows
from vitjax.models.registry import find_model

BATCHES = {"vit:base_16": 64, "swin:tiny": 64, "resnet:50": 64, "detr:r50": 4}


def main() -> None:
    for name in sys.argv[1:] or BATCHES:
        size = BATCHES.get(name, 32)
        changes = {"batch_size": size, "dtype": "float32", "accumulate": 1}
        memory = vitjax.plan(name, "h100-1", overrides=changes).memory
        experiment = configure(name, overrides=changes)
        data = find_model(experiment.model["name"])[1].load("task").stand_in()
        trainer, _ = prepare(experiment, [data])
        batch = with_rows(extreme_examples(trainer)[1], size)
        with jax.set_mesh(trainer.mesh):
            lowered = trainer.step.jitted.lower(trainer.shapes, batch, *counters(trainer))
        assigned = lowered.compile().memory_analysis().temp_size_in_bytes
        estimate = memory.activations + memory.gradients
        print(
            f"{name}, batch {size}: estimated {estimate / 2**30:.2f} GiB, "
            f"assigned {assigned / 2**30:.2f} GiB, ratio {estimate / assigned:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
