"""A convolution and the steps that follow it as one JAX primitive, so that a CPU can do them in one pass.

Its operands are NHWC maps, a kernel of their dtype, and a term for each step but the ReLU.
Its derivatives are convolutions again.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxstyle.ops.blocks import depth_to_space
from jaxstyle.ops.cpu import onednn, rewrites
from jaxstyle.ops.cpu.gradients import compute_bias_gradient, kernel_gradient_p
from jaxstyle.ops.cpu.onednn import ADD, BIAS, RELU
from jaxstyle.ops.filters import pad_sides

Steps = tuple[str, ...]
convolution_p = Primitive("jaxstyle_convolution")
# Winograd's fewer products beat oneDNN in float32 from this many channels, and this many products in a layer.
_WINOGRAD_MIN_CHANNELS, _WINOGRAD_MIN_PRODUCTS = 64, 10**8

# Per axis, how three taps make the two 2-tap kernels that give the odd and the even pixels of a map twice the size.
UPSAMPLING_TAPS = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]])  # over pixels that were doubled
_TRANSPOSED_STRIDE_TAPS = np.array([[[0, 0, 1], [1, 0, 0]], [[0, 0, 0], [0, 1, 0]]])  # the transpose of stride 2


def fold_kernel(kernel: Array, taps: np.ndarray) -> Array:
    """A 2x2 kernel with four times the outputs. `depth_to_space` of its result has one extra pixel all round."""
    both_axes = np.einsum("pai,qbj->abpqij", taps, taps).reshape(16, 9).astype(np.float32)
    phases = jnp.matmul(both_axes, kernel.reshape(9, -1).astype(jnp.float32), precision="highest")
    return (
        phases.reshape(2, 2, 4, *kernel.shape[2:])
        .swapaxes(2, 3)
        .reshape(2, 2, kernel.shape[2], -1)
        .astype(kernel.dtype)
    )


def convolve_unfused(
    convolve: Callable[..., Array], x: Array, kernel: Array, *terms: Array, steps: Steps, stride: int, padding: int
) -> Array:
    """The primitive's definition."""
    y, rest = convolve(x, kernel, stride, padding), iter(terms)
    for step in steps:
        y = jax.nn.relu(y) if step == RELU else y + jax.lax.broadcast_to_rank(next(rest), 4).astype(y.dtype)
    return y


@convolution_p.def_abstract_eval
def _infer_output_type(
    x: ShapedArray, kernel: ShapedArray, *terms: ShapedArray, steps: Steps, stride: int, padding: int
) -> ShapedArray:
    height, width = ((x.shape[1 + i] + 2 * padding - kernel.shape[i]) // stride + 1 for i in (0, 1))
    return x.update(shape=(x.shape[0], height, width, kernel.shape[3]), weak_type=False)


def _convolve_by_winograd(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    convolve_rows = functools.partial(onednn.convolve, steps=(), stride=1, padding=0)
    return rewrites.convolve_winograd(
        pad_sides(x, (0, 0), (padding, padding)), kernel, padding, convolve_rows, grouped=True
    )


def _lower(context: Any, *operands: object, **parameters: Any) -> Any:
    x, kernel, *_ = context.avals_in
    is_float32, product_count = x.dtype == jnp.float32, x.size // x.shape[-1] * kernel.size
    is_wide = min(kernel.shape[2:]) >= _WINOGRAD_MIN_CHANNELS and product_count >= _WINOGRAD_MIN_PRODUCTS
    run: Callable[..., Array] = onednn.convolve
    if not onednn.is_usable(context):
        run = functools.partial(
            convolve_unfused, rewrites.convolve_fastest if is_float32 else rewrites.convolve_directly
        )
    elif is_float32 and is_wide and kernel.shape[0] > 1 and parameters["stride"] == 1:
        run = functools.partial(convolve_unfused, _convolve_by_winograd)
    with jax.disable_jit():  # which traces faster
        return mlir.lower_fun(run, multiple_results=False)(context, *operands, **parameters)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, steps: Steps, **parameters: int) -> tuple[Array, Array]:
    if steps[-2:] == (RELU, ADD):  # the ReLU's derivative needs its own output
        y, dy = _jvp(primals[:-1], tangents[:-1], steps=steps[:-1], **parameters)
        return y + primals[-1], dy + ad.instantiate_zeros(tangents[-1])
    y = convolution_p.bind(*primals, steps=steps, **parameters)
    (x, kernel, *_), count = primals, 3 if BIAS in steps else 2
    dx, weights, added = tangents[0], tangents[1:count], tangents[count:]
    parts = [term for term in added if type(term) is not ad.Zero]
    if type(dx) is not ad.Zero:
        parts.append(convolution_p.bind(dx, kernel, steps=(), **parameters))
    if any(type(weight) is not ad.Zero for weight in weights):
        parts.append(convolution_p.bind(x, *map(ad.instantiate_zeros, weights), steps=steps[: count - 2], **parameters))
    dy = functools.reduce(operator.add, parts) if parts else jnp.zeros_like(y)
    return y, jnp.where(y > 0, dy, 0) if RELU in steps else dy


def _compute_input_gradient(grad: Array, kernel: Array, shape: tuple[int, ...], stride: int, padding: int) -> Array:
    if not rewrites.is_depthwise(shape, kernel.shape):
        kernel = kernel.swapaxes(2, 3)
    if stride == 1:
        return convolution_p.bind(grad, kernel[::-1, ::-1], steps=(), stride=1, padding=len(kernel) - 1 - padding)
    phases = convolution_p.bind(grad, fold_kernel(kernel, _TRANSPOSED_STRIDE_TAPS), steps=(), stride=1, padding=1)
    return depth_to_space(phases)[:, padding : padding + shape[1], padding : padding + shape[2]]


def _transpose(grad: Any, x: Any, kernel: Any, *bias: Any, steps: Steps, **parameters: int) -> list[Array | None]:
    grad, requested = ad.instantiate_zeros(grad), ad.is_undefined_primal
    return [
        _compute_input_gradient(grad, kernel, x.aval.shape, **parameters) if requested(x) else None,
        kernel_gradient_p.bind(x, grad, shape=kernel.aval.shape, **parameters) if requested(kernel) else None,
        *(compute_bias_gradient(grad).astype(term.aval.dtype) if requested(term) else None for term in bias),
    ]


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, steps: Steps, **parameters: Any
) -> tuple[Array, int]:
    weights = range(1, 3 if BIAS in steps else 2)
    if any(axes[index] is not None for index in weights):
        return jax.vmap(
            functools.partial(convolve_unfused, rewrites.convolve_directly, steps=steps, **parameters), tuple(axes)
        )(*operands), 0
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    merged = [
        x if index in weights else jax.lax.collapse(batching.bdim_at_front(x, axis, size), 0, 2)
        for index, (x, axis) in enumerate(zip(operands, axes, strict=True))
    ]
    y = convolution_p.bind(*merged, steps=steps, **parameters)
    return y.reshape(size, -1, *y.shape[1:]), 0


convolution_p.def_impl(functools.partial(convolve_unfused, rewrites.convolve_directly))
mlir.register_lowering(convolution_p, mlir.lower_fun(convolution_p.impl, multiple_results=False))
mlir.register_lowering(convolution_p, _lower, platform="cpu")
ad.primitive_jvps[convolution_p] = _jvp
ad.primitive_transposes[convolution_p] = _transpose
batching.primitive_batchers[convolution_p] = _batch
