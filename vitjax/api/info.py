"""A model's size and cost, counted, beside what has been published about it."""

import dataclasses
import math
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from vitjax.api.registry import create_model, find_model


def model_info(name: str, /, **options: Any) -> dict[str, Any]:
    """`macs` counts the multiply-adds of products and convolutions for one example."""
    name, system, variant = find_model(name)
    task_type = system.load("task")
    network = task_type(create_model(name, **options), task_type.Settings()).networks()["model"]
    shapes = network.shapes()
    # Capturing attention maps turns off the shortcuts, and so counts the model as its paper does.
    forward = jax.make_jaxpr(lambda *a: network.module.apply(*a, mutable="intermediates"))
    return {
        "name": name,
        "system": system.name,
        "task": system.task_name,
        "params": sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])),
        "macs": count_macs(forward(shapes, *network.inputs).jaxpr),
        "input_size": list(network.inputs[0].shape[1:]),
        "paper": system.paper,
        "level": system.level,
        "published": {
            "params": variant.params,
            "macs": variant.macs,
            "source": variant.source,
            "scores": [dataclasses.asdict(score) for score in variant.scores],
        },
    }


def count_macs(jaxpr: Jaxpr) -> int:
    total = 0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            shapes = [getattr(v.aval, "shape", ()) for v in (*equation.invars, *equation.outvars)]
            left, right, output = shapes
            if name == "dot_general":
                depth = math.prod(left[axis] for axis in params["dimension_numbers"][0][0])
            else:
                depth = math.prod(right) // right[params["dimension_numbers"].rhs_spec[0]]
            total += math.prod(output) * depth
        total += params.get("length", 1) * sum(map(count_macs, jaxprs_in_params(params)))
    return total
