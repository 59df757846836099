"""Local filters on images."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.ops.fusion import computed_once

GUIDED_RADIUS = 4


def pad_sides(x: Array, rows: tuple[int, int], cols: tuple[int, int], mode: str = "constant") -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 3) + [rows, cols, (0, 0)], mode=mode)


def ramp[Values: (Array, np.ndarray)](x: Values, start: float, stop: float) -> Values:
    """Maps `start` to 0 and `stop` to 1 linearly, and clips to [0, 1]."""
    return ((x - start) / (stop - start)).clip(0, 1)


def luminance(image: Array) -> Array:
    """Rec. 601 luma, as one channel."""
    return 0.299 * image[..., :1] + 0.587 * image[..., 1:2] + 0.114 * image[..., 2:3]


def box_blur(x: Array, radius: int) -> Array:
    """Returns the mean over a square of side `2 * radius + 1`, with the edge repeated."""
    tap_count = 2 * radius + 1
    x = pad_sides(x, (radius, radius), (radius, radius), "edge")
    for axis in (x.ndim - 3, x.ndim - 2):
        x = computed_once(x)
        size = x.shape[axis] - 2 * radius
        x = jnp.asarray(sum(jax.lax.slice_in_dim(x, i, i + size, axis=axis) for i in range(tap_count))) / tap_count
    return x


def fit_local_linear(guide: Array, x: Array, radius: int, eps: float) -> tuple[Array, Array]:
    """Returns the slope and intercept of `x` against `guide` around each pixel, smoothed (He et al. 2010)."""
    guide_mean, mean = box_blur(guide, radius), box_blur(x, radius)
    variance = box_blur(guide * guide, radius) - guide_mean**2
    slope = (box_blur(guide * x, radius) - guide_mean * mean) / (variance + eps)
    return box_blur(slope, radius), box_blur(mean - slope * guide_mean, radius)


def guided_filter(image: Array) -> Array:
    """Smooths each channel along its own edges. It reads `2 * GUIDED_RADIUS` pixels each way."""
    slope, intercept = fit_local_linear(image, image, GUIDED_RADIUS, 4e-3)
    return slope * image + intercept


def sobel_magnitude(image: Array) -> Array:
    """Returns the magnitude of the luminance gradient; a step of height 1 gives 4."""
    x = pad_sides(luminance(image), (1, 1), (1, 1), "edge")
    down, across = x[..., 2:, :, :] - x[..., :-2, :, :], x[..., 2:, :] - x[..., :-2, :]
    down = down[..., :-2, :] + 2 * down[..., 1:-1, :] + down[..., 2:, :]
    across = across[..., :-2, :, :] + 2 * across[..., 1:-1, :, :] + across[..., 2:, :, :]
    return jnp.hypot(down, across)


def block_mean(x: Array, size: int) -> Array:
    """Returns the mean of each `size` x `size` block. Rows and columns left over are dropped."""
    *batch, height, width, channels = x.shape
    rows, cols = height // size, width // size
    return x[..., : rows * size, : cols * size, :].reshape(*batch, rows, size, cols, size, channels).mean((-4, -2))
