"""Vision transformers in JAX and Flax.

Everything here is imported on first use, so that `import vitjax` costs nothing.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "UserError": "vitjax.errors",
    "System": "vitjax.models.system",
    "Variant": "vitjax.models.system",
    "create_model": "vitjax.models.registry",
    "list_models": "vitjax.models.registry",
    "register": "vitjax.models.registry",
    "model_info": "vitjax.api.info",
    "default_config": "vitjax.api.experiments",
    "get_experiment": "vitjax.api.experiments",
    "list_experiments": "vitjax.api.experiments",
    "load": "vitjax.api.loading",
    "train": "vitjax.api.runs",
    "join_hosts": "vitjax.training.hosts",
    "prepare_data": "vitjax.data.preparing",
    "plan": "vitjax.api.planning",
}
_SUBPACKAGES = ("ops", "layers")
__all__ = [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"vitjax.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'vitjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
