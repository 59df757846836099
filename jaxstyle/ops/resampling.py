"""The one resize: antialiased Catmull-Rom interpolation, as a matrix product along each axis."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.moments import exact_einsum

KERNEL_RADIUS = 2


class Resampling(NamedTuple):
    """Which part of a resize to compute along one axis."""

    source_length: ArrayLike
    target_length: ArrayLike
    source_start: ArrayLike  # the index of the first pixel given
    target_indices: Array


def resample_axis(image: Array, resampling: Resampling, *, axis: int) -> Array:
    """Resamples axis 0 or 1 of `(H, W, C)` floats. The result may overshoot their range."""
    source_length, target_length, source_start, target_indices = map(jnp.asarray, resampling)
    source_indices = source_start + jnp.arange(image.shape[axis])
    # Distances stay integers until the end, since a runtime may hold floats in bfloat16. An overflow cancels.
    gaps = (2 * source_indices[:, None] + 1) * target_length - (2 * target_indices[None] + 1) * source_length
    t = jnp.abs(gaps) / (2 * jnp.maximum(source_length, target_length))
    weights = jnp.where(t < 1, (1.5 * t - 2.5) * t * t + 1, jnp.where(t < 2, (1 - t) * (2 - t) ** 2 / 2, 0))
    weights /= weights.sum(0, keepdims=True)
    return exact_einsum("hwc,wn->hnc", image, weights) if axis else exact_einsum("hn,hwc->nwc", weights, image)
