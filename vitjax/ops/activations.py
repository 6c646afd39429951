"""Activations by name. Papers use three different functions under the name GELU."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def gelu(x: Array) -> Array:
    """The exact form, as in PyTorch. `jax.nn.gelu` goes through erfc, which is slower."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_tanh": jax.nn.gelu,
    "gelu_sigmoid": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "relu": jax.nn.relu,
}
