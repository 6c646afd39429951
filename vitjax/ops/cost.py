"""What a traced function costs, counted from its matrix products and convolutions."""

import math
from typing import NamedTuple

from jax.extend.core import Jaxpr, jaxprs_in_params


class Cost(NamedTuple):
    """`outputs` counts the elements produced, which is about what a backward pass must keep."""

    macs: int
    outputs: int


def cost(jaxpr: Jaxpr) -> Cost:
    macs = outputs = 0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            shapes = [getattr(v.aval, "shape", ()) for v in (*equation.invars, *equation.outvars)]
            left, right, output = shapes
            if name == "dot_general":
                depth = math.prod(left[axis] for axis in params["dimension_numbers"][0][0])
            else:
                depth = math.prod(right) // right[params["dimension_numbers"].rhs_spec[0]]
            macs += math.prod(output) * depth
            outputs += math.prod(output)
        for inner in map(cost, jaxprs_in_params(params)):
            macs += params.get("length", 1) * inner.macs
            outputs += params.get("length", 1) * inner.outputs
    return Cost(macs, outputs)
