"""Window attention in XLA: what CPUs run, and what the kernels are checked against."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from vitjax.ops.attention import attend, attention_weights
from vitjax.ops.window.layout import Windows


def window_weights(
    query: Float[Array, "batch windows tokens heads dim"],
    key: Float[Array, "batch windows tokens heads dim"],
    bias: Float[Array, "heads tokens tokens"],
    windows: Windows,
    scale: float | None = None,
) -> Float[Array, "batch windows heads tokens tokens"]:
    if windows.shift:
        bias = bias + jnp.asarray(windows.masks())[windows.case(jnp.arange(windows.count)), None]
    return attention_weights(query, key, bias=bias, scale=scale)


def window_attention(qkv: Array, bias: Array, windows: Windows, scale: float) -> Array:
    query, key, value = jnp.unstack(qkv, axis=3)
    return attend(window_weights(query, key, bias, windows, scale), value)
