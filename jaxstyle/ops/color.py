"""Conversions of dtype and colour space, and the colour controls of a finished image."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxstyle.ops.backend import is_plain
from jaxstyle.ops.filters import box_blur, luminance

_RED, _BLUE = (1, -0.299 / 0.587, 0), (0, -0.114 / 0.587, 1)  # one step of each chroma, at the same luminance
_RADIUS = 6
PRESERVE_COLOR_RADIUS = 2 * _RADIUS


def to_unit_range(x: Array) -> Array:
    """Returns uint8 and uint16 as floats in [0, 1], and anything else unchanged."""
    return x / np.float32(jnp.iinfo(x.dtype).max) if x.dtype in (jnp.uint8, jnp.uint16) else x


def quantize(x: Array, dtype: DTypeLike) -> Array:
    """The inverse of `to_unit_range`, after clipping to [0, 1]."""
    x = jnp.clip(x, 0, 1)
    return (x * jnp.iinfo(dtype).max + 0.5 if jnp.issubdtype(dtype, jnp.integer) else x).astype(dtype)


def to_luma_chroma(image: Array) -> Array:
    """Returns the luminance, then red and blue minus it."""
    luma = luminance(image)
    return jnp.concatenate([luma, image[..., ::2] - luma], -1)


def to_rgb(luma: Array, red: Array, blue: Array) -> Array:
    return luma + red * jnp.array(_RED) + blue * jnp.array(_BLUE)


def compute_chroma_range(image: Array) -> Array:
    """Returns `(2, 2)`: the lowest and highest chroma of an image."""
    chroma = to_luma_chroma(image)[..., 1:]
    return jnp.stack([chroma.min((0, 1)), chroma.max((0, 1))])


def limit_chroma(image: Array, bounds: Array) -> Array:
    """Clips the chroma to `bounds` and keeps the luminance, so a grey style gives grey."""
    if is_plain():
        matrix = np.array([(1, 1, 1), _RED, _BLUE], np.float32)
        luma_bounds = jnp.broadcast_to(np.array([[-np.inf], [np.inf]], np.float32), (*bounds.shape[:-1], 1))
        low, high = jnp.unstack(jnp.concatenate([luma_bounds, bounds], -1), axis=-2)
        limited = jnp.matmul(image, np.linalg.inv(matrix), precision="highest").clip(low, high)
        return jnp.matmul(limited, matrix, precision="highest")
    grey = luminance(image)
    red, blue = (
        jnp.clip(image[..., i : i + 1] - grey, bounds[..., 0, j, None], bounds[..., 1, j, None])
        for j, i in enumerate((0, 2))
    )
    return to_rgb(grey, red, blue)


def preserve_color(result: Array, content: Array) -> Array:
    """Returns the content's chroma and low frequencies, with the result's high-frequency luminance.

    Where the result has less detail than the content, as with a flat style, the content's own fills in.
    """
    lumas = jnp.concatenate([luminance(result), luminance(content)], -1)
    detail = lumas - box_blur(lumas, _RADIUS)
    energy = box_blur(detail**2, _RADIUS)
    replaced = jnp.sqrt(jnp.clip(energy[..., :1] / (energy[..., 1:] + 1e-6), 0, 1))
    change = detail[..., :1] - replaced * detail[..., 1:]
    # A change that clipped one channel would shift the hue.
    return content + jnp.clip(change, -content.min(-1, keepdims=True), 1 - content.max(-1, keepdims=True))
