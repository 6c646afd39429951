"""Linear maps and convolutions."""

import math

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from vitjax.layers.initializers import PYTORCH, Scheme
from vitjax.ops.patches import Padding, Pair, margins, pair, unfold


class Linear(nn.Module):
    features: int
    use_bias: bool = True
    scheme: Scheme = PYTORCH

    @nn.compact
    def weights(self, x: Array, *window: int) -> tuple[Array, Array | None]:
        """Kernel and bias for the input `x`, in its dtype."""
        shape = (*window, x.shape[-1])
        kernel = self.param("kernel", self.scheme.kernel, (*shape, self.features), "float32")
        if not self.use_bias:
            return kernel.astype(x.dtype), None
        bias = self.param("bias", self.scheme.bias(math.prod(shape)), (self.features,), "float32")
        return kernel.astype(x.dtype), bias.astype(x.dtype)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        kernel, bias = self.weights(x)
        # As a plain matrix product: XLA's gradient of the batched form transposes the activations.
        y = x.reshape(-1, x.shape[-1]) @ kernel
        return (y if bias is None else y + bias).reshape(*x.shape[:-1], self.features)


class Conv(Linear):
    """A 2-D convolution. See `ops.patches.margins` for the kinds of `padding`."""

    size: Pair = 1
    stride: Pair = 1
    padding: Padding = 0
    dilation: Pair = 1

    def __call__(
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns features"]:
        kernel, bias = self.weights(x, *pair(self.size))
        if pair(self.size) == pair(self.stride) and pair(self.dilation) == (1, 1):
            patches = unfold(x, self.size, self.stride, self.padding)
            kernel = kernel.reshape(-1, self.features)
            y = (patches.reshape(-1, len(kernel)) @ kernel).reshape(*patches.shape[:3], -1)
        else:
            y = jax.lax.conv_general_dilated(
                x,
                kernel,
                pair(self.stride),
                margins(x.shape[1:3], self.size, self.stride, self.padding, self.dilation),
                rhs_dilation=pair(self.dilation),
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
            )
        return y if bias is None else y + bias
