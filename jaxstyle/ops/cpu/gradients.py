"""The gradients of a convolution's weights on a CPU, summed in float32. `x` and `grad` are NHWC."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxstyle.ops.cpu import onednn
from jaxstyle.ops.cpu.rewrites import convolve_directly, extract_tap_windows, is_depthwise
from jaxstyle.ops.filters import pad_sides

kernel_gradient_p = Primitive("jaxstyle_kernel_gradient")
_RGB = 3


def _compute_depthwise_gradient(x: Array, grad: Array) -> Array:
    """One pass down the rows, which stay in the cache, where nine whole products would not."""
    width, channels = x.shape[-2:]
    rows = pad_sides(x, (1, 1), (1, 1)).reshape(-1, (width + 2) * channels)
    grads = pad_sides(grad, (0, 2), (0, 0)).reshape(-1, width * channels)

    def add_row(row: Array, totals: list[Array]) -> list[Array]:
        near, own = jax.lax.dynamic_slice_in_dim(rows, row, 3), jax.lax.dynamic_slice_in_dim(grads, row, 1)
        return [total + near[:, tap * channels :][:, : own.size] * own for tap, total in enumerate(totals)]

    totals = jax.lax.fori_loop(0, len(rows) - 2, add_row, [jnp.zeros((3, width * channels), x.dtype)] * 3)
    return jnp.stack(totals, 1).reshape(3, 3, width, channels).sum(2, keepdims=True)


def _compute_by_autodiff(x: Array, grad: Array, shape: tuple[int, ...], stride: int, padding: int) -> Array:
    return jax.vjp(lambda kernel: convolve_directly(x, kernel, stride, padding), jnp.zeros(shape, x.dtype))[1](grad)[0]


def _compute_by_matmuls(x: Array, grad: Array, shape: tuple[int, ...], stride: int, padding: int) -> Array:
    """XLA's own runs at a quarter of the speed of these matrix products, unless the input is an image."""
    x, grad = x.astype(jnp.float32), grad.astype(jnp.float32)
    taps, _, inputs, _ = shape
    if inputs <= _RGB:
        return _compute_by_autodiff(x, grad, shape, stride, padding)
    batch, height = grad.shape[:2]
    windows = extract_tap_windows(pad_sides(x, (padding, padding), (padding, padding)), taps, stride)
    # Short products in a batch use every core; one long product does not.
    chunks = batch * next(n for n in range(max(height // 8, 1), 0, -1) if height % n == 0)
    grad = grad.reshape(chunks, -1, grad.shape[-1]).swapaxes(1, 2)
    products = [(grad @ window.reshape(chunks, -1, x.shape[-1])).sum(0).T for window in windows]
    return jnp.stack(products).reshape(shape)


def compute_bias_gradient(grad: Array) -> Array:
    return grad.sum((0, 1, 2), jnp.float32)


def _compute_fastest(
    dense: Callable[..., Array], x: Array, grad: Array, shape: tuple[int, ...], stride: int, padding: int
) -> Array:
    taps, _, inputs, outputs = shape
    if is_depthwise(x.shape, shape):
        sums = _compute_depthwise_gradient(x.astype(jnp.float32), grad.astype(jnp.float32))
    elif outputs <= _RGB < inputs and stride == 1:  # the transposed convolution has an image as its input
        sums = dense(grad, x, (taps, taps, outputs, inputs), 1, taps - 1 - padding)[::-1, ::-1].swapaxes(2, 3)
    else:
        sums = dense(x, grad, shape, stride, padding)
    return sums.astype(x.dtype)


def _lower(context: mlir.LoweringRuleContext, *operands: object, **parameters: Any) -> Any:
    dense = onednn.compute_kernel_gradient if onednn.is_usable(context) else _compute_by_matmuls
    return mlir.lower_fun(partial(_compute_fastest, dense), multiple_results=False)(context, *operands, **parameters)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **parameters: Any) -> tuple[Array, Array]:
    return jax.jvp(
        partial(_compute_by_autodiff, **parameters), tuple(primals), tuple(map(ad.instantiate_zeros, tangents))
    )


def _batch(operands: Sequence[Array], axes: Sequence[int | None], **parameters: Any) -> tuple[Array, int]:
    return jax.vmap(partial(_compute_by_autodiff, **parameters), tuple(axes))(*operands), 0


kernel_gradient_p.def_impl(_compute_by_autodiff)
kernel_gradient_p.def_abstract_eval(lambda x, grad, *, shape, **parameters: x.update(shape=shape, weak_type=False))
mlir.register_lowering(kernel_gradient_p, mlir.lower_fun(_compute_by_autodiff, multiple_results=False))
mlir.register_lowering(kernel_gradient_p, _lower, platform="cpu")
ad.primitive_jvps[kernel_gradient_p] = _jvp
batching.primitive_batchers[kernel_gradient_p] = _batch
