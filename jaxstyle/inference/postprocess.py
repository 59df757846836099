"""The last stage: limiting the colours, enlarging along the content's edges, and mixing with its pixels."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxstyle.inference.layers import Layers
from jaxstyle.io.arrays import scale_size
from jaxstyle.ops.color import PRESERVE_COLOR_RADIUS, limit_chroma, preserve_color, quantize
from jaxstyle.ops.cropping import trim_edges
from jaxstyle.ops.filters import fit_local_linear, luminance
from jaxstyle.runtime.programs import bounded_jit
from jaxstyle.runtime.rasters import Raster, Tile
from jaxstyle.runtime.tiling import Tiler

_FIT_RADIUS = 2
_BROAD_COLOR_SCALE = 1 / 16


@bounded_jit
def _restore_color(image: Array, content: Array) -> Array:
    return trim_edges(preserve_color(image.clip(0, 1), content), PRESERVE_COLOR_RADIUS)


def restore_color(tiler: Tiler, image: Raster, content: Raster) -> Raster:
    """Returns `content` with the fine luminance of `image`."""
    rasters = image, content
    return tiler.assemble(lambda tile: _restore_color(*tile.expand(PRESERVE_COLOR_RADIUS).read(rasters)), image.size)


@bounded_jit
def _replace_low_pass(image: Array, low_pass: Array, new_low_pass: Array) -> Array:
    return quantize(image + new_low_pass - low_pass, jnp.uint16)


def restore_broad_colors(tiler: Tiler, image: Raster, content: Raster) -> Raster:
    """Returns `image` with the colours that `content` has on average over a few strokes."""
    size = scale_size(content.size, _BROAD_COLOR_SCALE)
    rasters = image, tiler.resize(image, size), tiler.resize(content, size)
    return tiler.assemble(lambda tile: _replace_low_pass(*tile.read(rasters)), image.size)


def _limit_colors(image: Array, masks: Array | None, weights: Array, chroma_ranges: Array | None) -> Array:
    if chroma_ranges is not None:
        weights = weights if masks is None else weights * (masks + 1e-6)
        bounds = jnp.tensordot(weights / weights.sum(-1, keepdims=True), chroma_ranges, 1, precision="highest")
        image = limit_chroma(image, bounds)
    return image.clip(0, 1)


@bounded_jit
def _fit_to_luminance(image: Array, content: Layers[Array], weights: Array, chroma_ranges: Array | None) -> Array:
    """Returns the intercept and the slope of `image` against the content's luminance."""
    image, luma = _limit_colors(image, content.masks, weights, chroma_ranges), luminance(content.color)
    slope = fit_local_linear(luma, image, _FIT_RADIUS, 2e-3)[0]
    return trim_edges(jnp.concatenate([image - slope * luma, slope], -1), 2 * _FIT_RADIUS)


@bounded_jit
def _mix_with_content(
    image: Array,
    content: Layers[Array],
    weights: Array,
    chroma_ranges: Array | None,
    strength: ArrayLike,
    *,
    dtype: DTypeLike,
) -> Array:
    """Where `strength` or the masks are 0, the result is exactly the content."""
    color, alpha, masks, _ = content
    if image.shape[-1] > 3:
        image = image[..., :3] + image[..., 3:] * luminance(color)
    fraction = strength if masks is None else strength * jnp.minimum((masks * weights).sum(-1, keepdims=True), 1)
    mixed = color + fraction * (_limit_colors(image, masks, weights, chroma_ranges) - color)
    return quantize(mixed if alpha is None else jnp.concatenate([mixed, alpha], -1), dtype)


def postprocess(
    tiler: Tiler,
    image: Raster,
    working: Layers[Raster],
    full: Layers[Raster],
    weights: Array,
    chroma_ranges: Array | None,
    strength: ArrayLike,
) -> Raster:
    """Returns the result in the size and dtype of `full`, from an `image` of the size of `working`."""

    def fit_tile(tile: Tile) -> Array:
        windows = tile.expand(2 * _FIT_RADIUS).read((image, Layers(working.color, masks=working.masks)))
        return _fit_to_luminance(*windows, weights, chroma_ranges)

    source = image if image.size == full.color.size else tiler.assemble(fit_tile, image.size)

    def mix_tile(tile: Tile) -> Array:
        windows = tile.read((source, full._replace(detail_mask=None)))
        return _mix_with_content(*windows, weights, chroma_ranges, strength, dtype=full.color.pixels.dtype)

    return tiler.assemble(mix_tile, full.color.size)
