"""Adam on an image pyramid, along the style's own colour axes. Images are `(3, H, W)`, with sides in multiples of 8."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.fusion import computed_once


class PyramidAdamState(NamedTuple):
    count: Array  # type: ignore[assignment]
    first_moments: list[Array]
    second_moments: list[Array]


def compute_color_axes(covariance: Array) -> Array:
    """Returns the principal axes of colours as columns, the weaker ones shorter. A grey style adds no colour."""
    variances, axes = jnp.linalg.eigh(covariance + 1e-6)  # a flat style gets the grey axis
    return axes * 1.7 * jnp.maximum(variances / variances.max() - 1e-5, 0) ** 0.4


def _shift_line(x: Array, offset: int, axis: int) -> Array:
    """Returns `x` moved by `offset` along `axis`, with zeros moving in."""
    return jax.lax.pad(x, 0.0, [(offset, -offset, 0) if index == axis else (0, 0, 0) for index in range(x.ndim)])


def downsample_2x(planes: Array) -> Array:
    """The transpose of `upsample_2x`."""
    for axis in (1, 2):
        even, odd = (jax.lax.slice_in_dim(planes, start, None, 2, axis) for start in (0, 1))
        planes = computed_once((3 * (even + odd) + _shift_line(odd, 1, axis) + _shift_line(even, -1, axis)) / 4)
    return planes


def upsample_2x(planes: Array) -> Array:
    """Bilinear enlargement, with zeros outside."""
    for axis in (2, 1):
        planes = computed_once(planes)
        phases = [(3 * planes + _shift_line(planes, offset, axis)) / 4 for offset in (1, -1)]
        planes = jax.lax.collapse(jnp.stack(phases, axis + 1), axis, axis + 2)
    return planes


def _mix_channels(matrix: Array, planes: Array) -> Array:
    return sum(matrix[:, index, None, None] * planes[index][None] for index in range(3))  # type: ignore[return-value]


def scale_by_pyramid_adam(
    color_axes: Array, gains: Sequence[ArrayLike], b1: ArrayLike = 0.55, b2: ArrayLike = 0.8, floor: ArrayLike = 0.25
) -> optax.GradientTransformation:
    """Adam in each band of a pyramid, so that broad shapes move as fast as fine detail.

    Args:
        color_axes: `(3, 3)`, whose columns are the directions in which colours move.
        gains: of the bands at 1, 1/2, 1/4... of the image's size. Each broadcasts with `(3, 1, 1)` colour axes.
        b1: the decay of the first moments; a few dozen steps leave no time for much momentum.
        b2: the decay of the second moments.
        floor: the weight of a band's mean second moment in each pixel's, which keeps a pixel with hardly any
            gradient from taking full steps.
    """

    def init(planes: Array) -> PyramidAdamState:
        shapes = [(3, planes.shape[1] >> index, planes.shape[2] >> index) for index in range(len(gains))]
        return PyramidAdamState(jnp.zeros((), jnp.int32), *([jnp.zeros(shape) for shape in shapes] for _ in range(2)))

    def update(gradient: Array, state: PyramidAdamState, params: object = None) -> tuple[Array, PyramidAdamState]:
        bands = [computed_once(_mix_channels(color_axes.T, gradient))]
        for _ in gains[1:]:
            bands.append(downsample_2x(bands[-1]))
        count = state.count + 1
        first = optax.tree.update_moment(bands, state.first_moments, b1, 1)
        second = optax.tree.update_moment(bands, state.second_moments, b2, 2)
        correction = jnp.sqrt((1 - b2**count) * (1 + floor)) / (1 - b1**count)
        coverage = (jnp.abs(bands[-1]).sum(0) > 0).mean()  # the padding and masked areas have no gradient
        steps = []
        for gain, mean, square in zip(gains, first, second, strict=True):
            scale, offset = computed_once((gain * correction, floor * square.mean() / (coverage + 1e-9) + 1e-30))
            steps.append(scale * mean * jax.lax.rsqrt(square + offset))
        total = functools.reduce(lambda coarser, step: step + upsample_2x(coarser), reversed(steps))
        return _mix_channels(color_axes, computed_once(total)), PyramidAdamState(count, first, second)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]
