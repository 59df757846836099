"""Convolutions of `(..., H, W, C)` maps, in the maps' dtype. Kernels are `(h, w, in, out)`."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxstyle.ops.backend import is_cropping, is_plain, is_tuned_for_cpu
from jaxstyle.ops.blocks import depth_to_space
from jaxstyle.ops.cpu import onednn, rewrites
from jaxstyle.ops.cpu.onednn import ADD, BIAS, RELU
from jaxstyle.ops.cpu.primitive import UPSAMPLING_TAPS, Steps, convolution_p, convolve_unfused, fold_kernel


def is_bfloat16_faster() -> bool:
    """Whether a CPU convolves faster in bfloat16 than in float32."""
    return is_tuned_for_cpu() and onednn.is_available("bfloat16")


@functools.partial(jax.jit, static_argnames=("stride", "relu"), inline=jax.Inline.JAX_EARLY)
def convolve(
    x: Array,
    kernel: Array,
    stride: int = 1,
    *,
    bias: Array | None = None,
    add: Array | None = None,
    relu: bool = False,
    then_add: Array | None = None,
) -> Array:
    """`relu(x * kernel + bias + add) + then_add`, each step being optional.

    `*` is cross-correlation, with one pixel of zeros around `x` unless the kernel is 1x1. A `(3, 3, 1, C)` kernel is
    depthwise. A stride is 1, or 2 for a full 3x3 kernel.
    """

    def flatten_batch(maps: Array) -> Array:
        return maps.reshape(-1, *maps.shape[-3:]).astype(x.dtype)

    add, then_add = jax.tree.map(flatten_batch, (add, then_add))
    given = [(BIAS, bias), (ADD, add), (RELU, None), (ADD, then_add)]
    steps = tuple(step for step, term in given if term is not None or (step == RELU and relu))
    terms = [term for _, term in given if term is not None]
    padding = int(len(kernel) > 1)
    y = convolve_in_steps(flatten_batch(x), kernel.astype(x.dtype), *terms, steps=steps, stride=stride, padding=padding)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def convolve_in_steps(x: Array, kernel: Array, *terms: Array, steps: Steps, stride: int, padding: int) -> Array:
    """`convolution_p`, in the form that suits the device."""
    if is_cropping() or (is_tuned_for_cpu() and x.dtype in (jnp.float32, jnp.bfloat16)):
        run = convolution_p.bind
    else:
        shifted = rewrites.is_depthwise(x.shape, kernel.shape) and not is_plain()
        run = functools.partial(
            convolve_unfused, rewrites.convolve_depthwise if shifted else rewrites.convolve_directly
        )
    return run(x, kernel, *terms, steps=steps, stride=stride, padding=padding)


def convolve_upsampled(x: Array, kernel: Array, *, bias: Array | None = None, relu: bool = False) -> Array:
    """`convolve` of `x` enlarged twice by repetition, as one 2x2 convolution at the low resolution."""
    phases = convolve(
        x, fold_kernel(kernel, UPSAMPLING_TAPS), bias=None if bias is None else jnp.tile(bias, 4), relu=relu
    )
    return depth_to_space(phases)[..., 1:-1, 1:-1, :]


def convolve_separable(x: Array, depthwise: Array, pointwise: Array, bias: Array) -> Array:
    """`x + relu(x * depthwise * pointwise + bias)`."""
    return convolve(convolve(x, depthwise), pointwise, bias=bias, relu=True, then_add=x)
