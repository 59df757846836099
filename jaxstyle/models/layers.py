"""The layers that the networks share. Each computes in the dtype of its input."""

import functools
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxstyle.ops.backend import is_cropping
from jaxstyle.ops.convolution import convolve, convolve_separable, convolve_upsampled
from jaxstyle.ops.filters import pad_sides


def he_kernel(rngs: nnx.Rngs | None, shape: tuple[int, ...], gain: float = 1.0) -> nnx.Param:
    """Without `rngs`, only a placeholder for weights that are about to be loaded."""
    if rngs is None:
        return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))
    return nnx.Param(jax.random.normal(rngs.params(), shape) * gain * math.sqrt(2 / math.prod(shape[:-1])))


def zero_bias(rngs: nnx.Rngs | None, channels: int) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct((channels,), jnp.float32) if rngs is None else jnp.zeros(channels))


class Conv(nnx.Module):
    """A convolution that keeps the size (or halves it at stride 2), optionally after 2x upsampling."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rngs: nnx.Rngs | None,
        *,
        size: int = 3,
        stride: int = 1,
        upsample: bool = False,
        reflect: bool = False,
        gain: float = 1.0,
    ) -> None:
        self.kernel = he_kernel(rngs, (size, size, inputs, outputs), gain)
        self.bias = zero_bias(rngs, outputs)
        self.stride, self.upsample, self.reflect = stride, upsample, reflect

    def __call__(self, x: Array, *, relu: bool = False) -> Array:
        """With `relu` the ReLU takes no pass of its own."""
        if reflect := self.reflect and not is_cropping():
            # Reflecting an upsampled map repeats the edge of the small one.
            x = pad_sides(x, (1, 1), (1, 1), "edge" if self.upsample else "reflect")
        run = convolve_upsampled if self.upsample else functools.partial(convolve, stride=self.stride)
        x = run(x, self.kernel.get_value(), bias=self.bias.get_value(), relu=relu)
        if reflect:
            crop = 2 if self.upsample else 1
            x = x[..., crop:-crop, crop:-crop, :]
        return x


class Residual(nnx.Module):
    def __init__(self, channels: int, rngs: nnx.Rngs | None) -> None:
        self.conv1 = Conv(channels, channels, rngs)
        self.conv2 = Conv(channels, channels, rngs, gain=0.3)

    def __call__(self, x: Array) -> Array:
        kernel, bias = self.conv2.kernel.get_value(), self.conv2.bias.get_value()
        return convolve(self.conv1(x, relu=True), kernel, bias=bias, add=x, relu=True)


class Separable(nnx.Module):
    """A residual depthwise-separable convolution."""

    def __init__(self, channels: int, rngs: nnx.Rngs | None) -> None:
        self.depthwise = he_kernel(rngs, (3, 3, 1, channels))
        self.pointwise = he_kernel(rngs, (1, 1, channels, channels), 0.4)
        self.bias = zero_bias(rngs, channels)

    def __call__(self, x: Array) -> Array:
        return convolve_separable(x, self.depthwise.get_value(), self.pointwise.get_value(), self.bias.get_value())


def to_image(x: Array) -> Array:
    """From an output layer's scale to [0, 1], in float32, where half a grey level is still resolved."""
    return x.astype(jnp.float32) / 4 + 0.5
