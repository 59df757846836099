"""The paper's geometric transform (section 5.1), and the cubic sampling behind it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.fusion import computed_once
from jaxstyle.ops.indexing import fold_index, get_namespace
from jaxstyle.ops.moments import promote_float

FLIPS = {None: (1, 1), "horizontal": (-1, 1), "vertical": (1, -1), "both": (-1, -1)}
# Each row holds the coefficients of one power of the fraction, from the cube down, for the four taps.
_CATMULL_ROM = np.array([[-1, 3, -3, 1], [2, -5, 4, -1], [-1, 0, 1, 0], [0, 2, 0, 0]], np.float32) / 2


def _compute_cubic_taps(position: Array, size: ArrayLike) -> list[tuple[Array, Array]]:
    """Returns the four `(index, weight)` pairs of Catmull-Rom interpolation, mirrored at the edges."""
    base, by_tap = jnp.floor(position)[None], (4, *[1] * position.ndim)
    t = position[None] - base
    weights = functools.reduce(lambda high, low: high * t + low, jnp.asarray(_CATMULL_ROM).reshape(4, *by_tap))
    indices = base.astype(jnp.int32) + np.arange(-1, 3, dtype=np.int32).reshape(by_tap)
    return list(zip(*computed_once((fold_index(indices, size), weights)), strict=True))


class Pose(NamedTuple):
    """The arguments of `geometric_transform` as data, so that one compiled program serves all their values."""

    rotate: Array
    translate: Array
    flip_signs: Array
    zoom: Array


def make_pose(rotate: ArrayLike, translate: ArrayLike | tuple[float, float], flip: str | None, zoom: ArrayLike) -> Pose:
    if flip not in FLIPS:
        raise ValueError(f"flip must be horizontal, vertical or both, got {flip!r}")
    xp = get_namespace(rotate, translate, zoom)
    return Pose(*(xp.asarray(x, np.float32) for x in (xp.asarray(rotate) % 360, translate, FLIPS[flip], zoom)))


def sample_transformed(pixels: Array, size: Array | tuple[int, ...], rows: Array, cols: Array, pose: Pose) -> Array:
    """Returns `rows` and `cols` of the transformed image, which fills the top left `size` of `pixels`."""
    *batch, _, row_length, channel_count = pixels.shape
    (height, width), angle = size, jnp.deg2rad(pose.rotate)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    # Each step is undone in reverse order, about the image's centre.
    x = (cols.astype(jnp.float32)[None, :] - (width - 1) / 2 - pose.translate[0] * width) * (1 - pose.zoom)
    y = (rows.astype(jnp.float32)[:, None] - (height - 1) / 2 - pose.translate[1] * height) * (1 - pose.zoom)
    column_taps = _compute_cubic_taps((cos * x + sin * y) * pose.flip_signs[0] + (width - 1) / 2, width)
    row_taps = _compute_cubic_taps((cos * y - sin * x) * pose.flip_signs[1] + (height - 1) / 2, height)
    flat = jnp.reshape(pixels, (*batch, -1, channel_count))

    def read_tap(index: Array, weight: Array) -> Array:
        values = promote_float(jnp.take(flat, index, -2, mode="clip"))
        return values * jax.lax.broadcast_to_rank(weight[..., None].astype(values.dtype), values.ndim)

    result = jnp.asarray(sum(read_tap(i * row_length + j, u * v) for i, u in row_taps for j, v in column_taps))
    if jnp.issubdtype(pixels.dtype, jnp.integer):
        limits = jnp.iinfo(pixels.dtype)
        result = jnp.clip(jnp.round(result), limits.min, limits.max)
    return result.astype(pixels.dtype)


def geometric_transform(
    picture: Array,
    *,
    rotate: ArrayLike = 0.0,
    translate: ArrayLike | tuple[float, float] = (0.0, 0.0),
    flip: str | None = None,
    zoom: ArrayLike = 0.0,
) -> Array:
    """Flips, rotates, zooms and translates, in that order, filling with the image's reflection.

    Args:
        picture: `(..., H, W, C)`.
        rotate: degrees, clockwise.
        translate: right and down, in image sizes.
        flip: "horizontal", "vertical" or "both".
        zoom: the fraction of each side that is cropped away.

    Returns:
        An image of the same shape and dtype.

    Example:
        >>> import jax.numpy as jnp, jaxstyle
        >>> jaxstyle.geometric_transform(jnp.arange(4, dtype="uint8").reshape(2, 2, 1), rotate=90).ravel().tolist()
        [2, 0, 3, 1]
    """
    size, pose = picture.shape[-3:-1], make_pose(rotate, translate, flip, zoom)
    return sample_transformed(picture, size, jnp.arange(size[0]), jnp.arange(size[1]), pose)


def remove_edge_steps(image: Array) -> Array:
    """Returns the periodic component of `(H, W, C)`, whose opposite edges join (Moisan 2011).

    The steps between opposite edges are spread over the image as the smoothest possible correction.
    """
    row_phases = jnp.exp(2j * np.pi * jnp.fft.fftfreq(image.shape[0]))[:, None]
    column_phases = jnp.exp(2j * np.pi * jnp.fft.rfftfreq(image.shape[1]))[None]
    laplacian = (2 * row_phases.real + 2 * column_phases.real - 4).at[0, 0].set(1)

    def correct_plane(plane: Array) -> Array:
        row_steps, column_steps = jnp.fft.rfft(plane[-1] - plane[0]), jnp.fft.fft(plane[:, -1] - plane[:, 0])
        steps = row_steps[None] * (1 - row_phases) + column_steps[:, None] * (1 - column_phases)
        return plane - jnp.fft.irfft2(steps / laplacian, plane.shape)

    return jnp.moveaxis(jax.lax.map(correct_plane, jnp.moveaxis(image, -1, 0)), 0, -1)
