"""The ResNet stem of the hybrid ViTs.

It is not the usual ResNet: kernels are standardised, the norm is a group norm, and padding is
TensorFlow's SAME.
"""

from functools import partial
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import ones, zeros

from vitjax import layers
from vitjax.layers.initializers import FLAX

type Numerics = Literal["authors", "timm"]
"""timm's port moves both epsilons."""


class StandardizedConv(layers.Conv):
    numerics: Numerics = "authors"

    def weights(self, x: Array, *window: int) -> tuple[Array, None]:
        kernel, _ = super().weights(x.astype(jnp.float32), *window)
        kernel -= kernel.mean((0, 1, 2))
        variance = jnp.square(kernel).mean((0, 1, 2))
        spread = jnp.sqrt(variance + 1e-8) if self.numerics == "timm" else jnp.sqrt(variance) + 1e-5
        return (kernel / spread).astype(x.dtype), None


class _ConvNorm(nn.Module):
    features: int
    size: int
    stride: int
    numerics: Numerics
    starts_at_zero: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = StandardizedConv(
            self.features,
            False,
            FLAX,
            self.size,
            self.stride,
            "same",
            1,
            self.numerics,
            name="conv",
        )(x)
        epsilon = 1e-5 if self.numerics == "timm" else 1e-6
        return layers.GroupNorm(epsilon, zeros if self.starts_at_zero else ones, name="norm")(x)


class _Bottleneck(nn.Module):
    width: int
    stride: int
    numerics: Numerics

    @nn.compact
    def __call__(self, x: Array) -> Array:
        conv = partial(_ConvNorm, numerics=self.numerics)
        y = nn.relu(conv(self.width, 1, 1, name="conv_0")(x))
        y = nn.relu(conv(self.width, 3, self.stride, name="conv_1")(y))
        y = conv(4 * self.width, 1, 1, starts_at_zero=True, name="conv_2")(y)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = conv(4 * self.width, 1, self.stride, name="shortcut")(x)
        return nn.relu(x + y)


class HybridStem(nn.Module):
    depths: tuple[int, ...]
    width: int
    numerics: Numerics

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu(_ConvNorm(self.width, 7, 2, self.numerics, name="root")(x))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        for stage, depth in enumerate(self.depths):
            for i in range(depth):
                stride, name = 2 if stage and not i else 1, f"stage_{stage}_block_{i}"
                x = _Bottleneck(self.width << stage, stride, self.numerics, name=name)(x)
        return x
