"""The geometry of shifted windows."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

MASKED = -100.0
"""What Swin adds to the score of two tokens that only the cyclic shift made neighbours."""


@dataclass(frozen=True)
class Windows:
    """A `height` x `width` map, padded to whole windows of `size`, rolled back by `shift`."""

    height: int
    width: int
    size: int
    shift: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.shift < self.size:
            raise ValueError(f"The shift must be in [0, {self.size}), not {self.shift}.")

    @property
    def rows(self) -> int:
        return -(-self.height // self.size)

    @property
    def columns(self) -> int:
        return -(-self.width // self.size)

    @property
    def count(self) -> int:
        return self.rows * self.columns

    @property
    def tokens(self) -> int:
        return self.size**2

    def partition(
        self, x: Float[Array, "batch height width channels"]
    ) -> Float[Array, "batch windows tokens channels"]:
        """Pads with zeros, rolls, and lists the tokens window by window."""
        batch, size, channels = len(x), self.size, x.shape[-1]
        x = jnp.pad(x, [(0, 0), (0, -self.height % size), (0, -self.width % size), (0, 0)])
        if self.shift:
            x = jnp.roll(x, (-self.shift, -self.shift), (1, 2))
        x = x.reshape(batch, self.rows, size, self.columns, size, channels).swapaxes(2, 3)
        return x.reshape(batch, self.count, self.tokens, channels)

    def merge(
        self, x: Float[Array, "batch windows tokens channels"]
    ) -> Float[Array, "batch height width channels"]:
        """Undoes `partition`."""
        batch, size, channels = len(x), self.size, x.shape[-1]
        x = x.reshape(batch, self.rows, self.columns, size, size, channels).swapaxes(2, 3)
        x = x.reshape(batch, self.rows * size, self.columns * size, channels)
        if self.shift:
            x = jnp.roll(x, (self.shift, self.shift), (1, 2))
        return x[:, : self.height, : self.width]

    def masks(self) -> np.ndarray:
        """The shift masks, (cases, tokens, tokens): inside, last column, last row, corner."""
        if not self.shift:
            return np.zeros((1, self.tokens, self.tokens), np.float32)
        wrapped = np.indices((self.size, self.size)).reshape(2, -1) >= self.size - self.shift
        by_row, by_column = wrapped[:, :, None] != wrapped[:, None, :]
        apart = np.stack([np.zeros_like(by_row), by_column, by_row, by_row | by_column])
        return np.where(apart, np.float32(MASKED), np.float32(0))

    def case(self, window: Array) -> Array | int:
        """Which of `masks` a window takes. `window` may count on through a batch of images."""
        if not self.shift:
            return 0
        window = window % self.count
        last_row = window >= self.count - self.columns
        last_column = window % self.columns == self.columns - 1
        return 2 * last_row.astype(jnp.int32) + last_column.astype(jnp.int32)

    def relative_bias(
        self, table: Float[Array, "offsets offsets heads"]
    ) -> Float[Array, "heads tokens tokens"]:
        """Looks up each pair of tokens by query minus key position, about the table's centre."""
        offsets = len(table)
        if offsets < 2 * self.size - 1:
            raise ValueError(f"A table of {offsets} offsets is too small for {self}.")
        # Two one-hot products instead of a gather, whose gradient would be a slow scatter.
        line = np.arange(self.size)
        pick = np.eye(offsets, dtype=np.float32)[line[:, None] - line + offsets // 2]
        bias = jnp.einsum("acy,bdx,yxh->habcd", pick, pick, table, precision="highest")
        return bias.reshape(-1, self.tokens, self.tokens)
