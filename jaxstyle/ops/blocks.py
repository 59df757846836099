"""Blocks of 2x2 pixels: as channels, and pooled. Export and cropping know the jitted functions by their names."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.ops.backend import is_plain
from jaxstyle.ops.filters import pad_sides
from jaxstyle.ops.fusion import computed_once


@jax.jit
def space_to_depth(x: Array) -> Array:
    """2x2 blocks become channels, in the order (dy, dx, channel)."""
    *batch, height, width, channels = x.shape
    x = x.reshape(*batch, height // 2, 2, width // 2, 2 * channels).swapaxes(-3, -2)
    return x.reshape(*batch, height // 2, width // 2, 4 * channels)


@jax.jit
def depth_to_space(x: Array) -> Array:
    *batch, height, width, channels = x.shape
    x = x.reshape(*batch, height, width, 2, channels // 2).swapaxes(-3, -2)
    return x.reshape(*batch, 2 * height, 2 * width, channels // 4)


@jax.jit(static_argnames="ceil")
def max_pool(x: Array, *, ceil: bool = False) -> Array:
    """2x2 max pooling. An odd last row or column is dropped, or with `ceil` pooled alone."""
    if ceil:
        x = pad_sides(x, (0, x.shape[-3] % 2), (0, x.shape[-2] % 2), "edge")
    x = x[..., : x.shape[-3] // 2 * 2, : x.shape[-2] // 2 * 2, :]
    if not is_plain():
        return _max_pool(x)
    return _reduce_blocks(x, -np.inf, jax.lax.max)


def _reduce_blocks(x: Array, initial: float, reduce: Callable[[Array, Array], Array]) -> Array:
    window = (1,) * (x.ndim - 3) + (2, 2, 1)
    return jax.lax.reduce_window(x, initial, reduce, window, window, "VALID")


@jax.jit
def repeat_2x(x: Array) -> Array:
    return x.repeat(2, -3).repeat(2, -2)


def _split_blocks(x: Array) -> Array:
    return x.reshape(*x.shape[:-3], x.shape[-3] // 2, 2, x.shape[-2] // 2, 2, x.shape[-1])


def _list_corners(blocks: Array) -> list[Array]:
    return [blocks[..., i, :, j, :] for i, j in np.ndindex(2, 2)]


@jax.custom_jvp
def _max_pool(x: Array) -> Array:
    return functools.reduce(jnp.maximum, _list_corners(_split_blocks(x)))


@_max_pool.defjvp
def _max_pool_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Its transpose is one fused pass, where the derived gradient scatters four times. Ties share the gradient."""
    pooled = _max_pool(*primals)
    is_max = (_split_blocks(*primals) == pooled[..., None, :, None, :]).astype(pooled.dtype)
    return pooled, (is_max * _split_blocks(*tangents)).sum((-4, -2)) / sum(_list_corners(is_max))


@jax.custom_vjp
def l2_pool(x: Array) -> Array:
    """The root of each 2x2 block's mean square. It is close to max pooling, but its gradient reaches every cell."""
    if is_plain():
        return jnp.sqrt(_reduce_blocks(x**2, 0.0, jax.lax.add) / 4 + 1e-6)
    return jnp.sqrt(functools.reduce(jnp.add, (corner**2 for corner in _list_corners(_split_blocks(x)))) / 4 + 1e-6)


def _l2_pool_backward(x: Array, gradient: Array) -> tuple[Array]:
    scale = computed_once(gradient / (4 * l2_pool(x)))
    if is_plain():
        return (x * repeat_2x(scale),)
    return ((_split_blocks(x) * scale[..., None, :, None, :]).reshape(x.shape),)


l2_pool.defvjp(lambda x: (l2_pool(x), x), _l2_pool_backward)
