"""From an experiment and a topology to a plan."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from vitjax.api.experiments import configure
from vitjax.api.runs import prepare
from vitjax.errors import UserError
from vitjax.hardware import Topology
from vitjax.launch.planning import Plan, make_plan
from vitjax.models.registry import find_model, option_names
from vitjax.paths import Location
from vitjax.training.sharding import imagined_mesh


def plan(
    experiment: Any,
    topology: str,
    *,
    slices: int = 1,
    examples: int | None = None,
    data: Location | None = None,
    init: Location | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Plan:
    """The memory, work and least time of `vitjax.train` on other devices. Nothing is allocated.

    Args:
      topology: such as "v5e-256" or "h100-16".
      examples: without `data`, the size of a stand-in for it; by default ImageNet's or COCO's.
    """
    hardware = Topology.parse(topology, slices)
    configured = configure(experiment, data, init, overrides)
    if examples is not None and (examples < 1 or configured.data):
        raise UserError("examples must be at least 1, and is only for an experiment without data.")
    name = configured.model["name"]
    system = find_model(name)[1]
    # Only a bare system name needs the weights, which then decide the variant.
    initial = configured.init if name == system.name else None
    configured = dataclasses.replace(configured, init=initial, needs_init=False)
    sources = [] if configured.data else [system.load("task").stand_in(examples)]
    mesh = imagined_mesh(configured.mesh, hardware)

    def planned(**options: Any) -> Plan:
        changed = dataclasses.replace(configured, model=configured.model | options)
        with jax.sharding.use_abstract_mesh(mesh):
            trainer, _ = prepare(changed, sources, mesh=mesh)
        return make_plan(trainer, hardware)

    result = planned()
    can_remat = "remat" in option_names(system) and not configured.model.get("remat")
    if not result.fits and not result.suggestion and can_remat:
        leaner = planned(remat=True)
        if leaner.fits or leaner.suggestion:
            suggestion = {"model.remat": True, **(leaner.suggestion or {})}
            return dataclasses.replace(result, suggestion=suggestion)
    return result
