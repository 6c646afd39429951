"""Absolute position embeddings for a grid of tokens."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vitjax.errors import unknown
from vitjax.layers.initializers import SMALL_NORMAL
from vitjax.ops import resize

type Kind = Literal["none", "1d", "2d", "sincos"]
type ResizerName = Literal[
    "bilinear", "bilinear_corners", "bicubic", "bicubic_corners", "bicubic_antialias"
]
type Resizer = Callable[[Array, tuple[int, int]], Array]

RESIZERS: dict[ResizerName, Resizer] = {
    "bilinear": resize,
    "bilinear_corners": partial(resize, align_corners=True),
    "bicubic": partial(resize, method="bicubic"),
    "bicubic_corners": partial(resize, method="bicubic", align_corners=True),
    "bicubic_antialias": partial(resize, method="bicubic", antialias=True),
}
"""Each library takes a position table to another grid in its own way."""


class GridPositions(nn.Module):
    """Adds each token's position, at any grid size.

    Attributes:
      kind: "1d" learns a vector for each token, "2d" half a vector for each row and each column,
        and "sincos" is big_vision's fixed code.
      grid: the size at which tables are stored; other sizes are interpolated.
    """

    kind: Kind
    grid: tuple[int, int]
    resizer: ResizerName = "bilinear_corners"

    @nn.compact
    def __call__(self, x: Float[Array, "batch rows columns width"]) -> Array:
        _, rows, columns, width = x.shape

        def table(name: str, *shape: int) -> Array:
            stored = self.param(name, SMALL_NORMAL.kernel, shape)
            return RESIZERS[self.resizer](stored, (rows, columns))

        match self.kind:
            case "none":
                return x
            case "1d":
                positions = table("grid", *self.grid, width)
            case "2d":
                by_column = table("columns", 1, self.grid[1], width // 2)
                by_row = table("rows", self.grid[0], 1, width - width // 2)
                positions = jnp.concatenate([by_column, by_row], -1)
            case "sincos":
                positions = jnp.asarray(_sincos(rows, columns, width))
            case _:
                raise unknown("position embedding", self.kind, ["none", "1d", "2d", "sincos"])
        return x + positions.astype(x.dtype)


def _sincos(rows: int, columns: int, width: int) -> np.ndarray:
    y, x = np.indices((rows, columns))[..., None] * 1e-4 ** np.linspace(0, 1, width // 4)
    return np.concatenate([np.sin(x), np.cos(x), np.sin(y), np.cos(y)], -1).astype(np.float32)
