"""The window attention op: argument checks, and the choice of implementation."""

from collections.abc import Callable

import jax
from jaxtyping import Array, Float

from vitjax.ops import dispatch
from vitjax.ops.window import fused, reference
from vitjax.ops.window.layout import Windows

VERIFIED: dict[str, Callable[[jax.ShapeDtypeStruct], bool]] = {}
"""By device kind, the `qkv` for which scripts/benchmark_window_attention.py found the kernel both
right and faster than XLA. "auto" takes the kernel there and nowhere else."""


def window_attention(
    qkv: Float[Array, "batch windows tokens 3 heads dim"],
    bias: Float[Array, "heads tokens tokens"],
    windows: Windows,
    *,
    scale: float | None = None,
    implementation: dispatch.Implementation = "auto",
) -> Float[Array, "batch windows tokens heads dim"]:
    """softmax(scale * q k^T + bias + shift mask) v, inside each window.

    Tokens come in the order of `windows.partition`. Partition before the projection to `qkv` and
    merge after the output projection: there the map is narrowest, and XLA can fuse the reordering
    into the norm and the residual sum.

    Args:
      qkv: queries, keys and values, packed as one projection gives them.
      bias: added to every window's scores; see `Windows.relative_bias`.
      windows: the map's size, the window size and the shift.
      scale: defaults to 1 / sqrt(dim).
      implementation: "auto", "xla" or "pallas".
    """
    if qkv.ndim != 6 or qkv.shape[1:4] != (windows.count, windows.tokens, 3):
        raise ValueError(
            f"qkv must be (batch, {windows.count}, {windows.tokens}, 3, heads, dim) for "
            f"{windows}, not {qkv.shape}."
        )
    heads, dim = qkv.shape[-2:]
    if bias.shape != (expected := (heads, windows.tokens, windows.tokens)):
        raise ValueError(f"bias must be {expected}, not {bias.shape}.")
    scale = dim**-0.5 if scale is None else scale
    problem = jax.ShapeDtypeStruct(qkv.shape, qkv.dtype)
    if dispatch.use_kernel(
        "window attention",
        implementation,
        lambda device: fused.obstacle(device, problem),
        VERIFIED,
        problem,
    ):
        platform = dispatch.target_device().platform
        return fused.window_attention(qkv, bias.astype("float32"), windows, scale, platform)
    return reference.window_attention(qkv, bias, windows, scale)
