"""Scaled dot-product attention in XLA, with the softmax in float32."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def attention_weights(
    query: Float[Array, "*batch queries heads dim"],
    key: Float[Array, "*batch keys heads dim"],
    *,
    bias: Float[Array, "..."] | None = None,
    mask: Bool[Array, "..."] | None = None,
    scale: float | None = None,
) -> Float[Array, "*batch heads queries keys"]:
    """The attention map. `bias` and `mask` (True attends) broadcast against it.

    A row with every key masked comes out uniform, so outputs and gradients stay finite.
    """
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    query, key = (query * scale).swapaxes(-2, -3), key.swapaxes(-2, -3)
    scores = jnp.einsum("...qd,...kd->...qk", query, key, preferred_element_type=jnp.float32)
    if bias is not None:
        scores += bias
    if mask is not None:
        scores = jnp.where(mask, scores, jnp.finfo(jnp.float32).min)
    return softmax(scores)


def attend(
    weights: Float[Array, "*batch heads queries keys"], value: Float[Array, "*batch keys heads dim"]
) -> Float[Array, "*batch queries heads dim"]:
    """The values, averaged under an attention map."""
    return (weights.astype(value.dtype) @ value.swapaxes(-2, -3)).swapaxes(-2, -3)


def attention(
    query: Float[Array, "*batch queries heads dim"],
    key: Float[Array, "*batch keys heads dim"],
    value: Float[Array, "*batch keys heads dim"],
    *,
    bias: Float[Array, "..."] | None = None,
    mask: Bool[Array, "..."] | None = None,
    scale: float | None = None,
) -> Float[Array, "*batch queries heads dim"]:
    return attend(attention_weights(query, key, bias=bias, mask=mask, scale=scale), value)


@jax.custom_jvp
def softmax(scores: Array) -> Array:
    """Softmax over the last axis whose backward pass keeps only the result."""
    return jax.nn.softmax(scores)


@softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    weights, (change,) = softmax(*primals), tangents
    return weights, weights * (change - (weights * change).sum(-1, keepdims=True))
