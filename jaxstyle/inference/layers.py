"""An image with its alpha channel and masks, and the steps that prepare them for a network."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxstyle.controls import Controls
from jaxstyle.errors import InputError
from jaxstyle.io.arrays import Size, scale_size
from jaxstyle.io.files import MAX_PIXELS
from jaxstyle.ops.color import quantize, to_unit_range
from jaxstyle.ops.geometry import Pose, make_pose, remove_edge_steps, sample_transformed
from jaxstyle.ops.indexing import get_namespace, is_traced
from jaxstyle.runtime.programs import bounded_jit
from jaxstyle.runtime.rasters import Raster, Tile
from jaxstyle.runtime.tiling import Tiler, add_trees


class Layers[Image](NamedTuple):
    """Rasters of one size, or windows of them."""

    color: Image
    alpha: Image | None = None
    masks: Image | None = None  # a channel for each style
    detail_mask: Image | None = None


def resize_layers(tiler: Tiler, layers: Layers[Raster], size: Size) -> Layers[Raster]:
    return jax.tree.map(lambda raster: tiler.resize(raster, size), layers)


@bounded_jit
def _sum_visible(image: Array, mask: Array | None, coverage: tuple[Array, Array]) -> Array:
    is_visible = (_get_alpha(image, mask) > 0) & jnp.outer(*coverage)[..., None]
    return jnp.where(is_visible, jnp.concatenate([image[..., :3], jnp.ones_like(image[..., :1])], -1), 0).sum((0, 1))


def _get_alpha(image: Array, mask: Array | None) -> Array:
    return functools.reduce(jnp.multiply, [x for x in (image[..., 3:], mask) if x is not None and x.shape[-1]])


@bounded_jit
def _fill_hidden(image: Array, mask: Array | None, sums: Array, *, dtype: DTypeLike) -> Layers[Array]:
    alpha, mean = _get_alpha(image, mask), sums[:3] / jnp.maximum(sums[3], 1)
    return Layers(quantize(jnp.where(alpha > 0, image[..., :3], mean), dtype), quantize(alpha, dtype))


def split_alpha(tiler: Tiler, image: Raster, mask: Raster | None = None) -> Layers[Raster]:
    """Separates the alpha channel, times `mask`. Fully transparent pixels take the mean visible colour.

    No later step reads `image`, so hidden colours cannot reach a result.
    """
    if image.pixels.shape[-1] == 3 and mask is None:
        return Layers(image)
    sources = image, mask and tiler.resize(mask, image.size)
    parts = tiler.map(lambda tile: _sum_visible(*tile.read(sources), tile.get_coverage()), tiler.split(image.size, 1))
    sums = functools.reduce(add_trees, parts)
    return tiler.assemble(lambda tile: _fill_hidden(*tile.read(sources), sums, dtype=image.pixels.dtype), image.size)


def get_pose(controls: Controls, prefix: str = "") -> Pose | None:
    """Returns the style's geometric transform, or with `prefix` the content's; None for the identity."""
    geometry = controls.get_geometry(prefix)
    return make_pose(**geometry) if is_traced(geometry) or geometry != Controls().get_geometry() else None


@bounded_jit
def _transform_tile(pixels: Array, size: Array, indices: tuple[Array, Array], pose: Pose) -> Array:
    result = sample_transformed(pixels, size, *indices, pose)
    return result if result.dtype == jnp.uint8 else result.clip(0, 1)


def transform_layers(tiler: Tiler, layers: Layers[Raster], pose: Pose | None) -> Layers[Raster]:
    if pose is None:
        return layers
    size = get_namespace(layers.color.size).asarray(layers.color.size)

    def transform_tile(tile: Tile) -> Layers[Array]:
        return jax.tree.map(lambda raster: _transform_tile(raster.pixels, size, tile.get_indices(), pose), layers)

    return tiler.assemble(transform_tile, layers.color.size)


@bounded_jit
def _remove_edge_steps(pixels: Array, *, size: Size) -> Array:
    return quantize(remove_edge_steps(to_unit_range(Raster(pixels, size).crop())), pixels.dtype)


def make_periodic(raster: Raster) -> Raster:
    return Raster(_remove_edge_steps(raster.pixels, size=raster.size), raster.size)


@bounded_jit
def _join_masks(masks: list[Array]) -> Array:
    return quantize(jnp.concatenate(masks, -1), jnp.uint8)


def get_result_size(size: Size, controls: Controls) -> Size:
    if controls.size and math.prod(size := scale_size(size, controls.size / max(size))) > MAX_PIXELS:
        raise InputError(f"size {controls.size} exceeds the limit of {MAX_PIXELS // 10**6} megapixels", "size")
    return size


def prepare_content(
    tiler: Tiler, image: Raster, masks: Sequence[Raster], detail_mask: Raster | None, controls: Controls
) -> Layers[Raster]:
    """Returns the content and its masks, resized and transformed as the result is."""
    size = get_result_size(image.size, controls)
    masks = [tiler.resize(mask, size) for mask in masks]
    joined = tiler.assemble(lambda tile: _join_masks(tile.read(masks)), size) if masks else None
    layers = resize_layers(tiler, split_alpha(tiler, image)._replace(masks=joined, detail_mask=detail_mask), size)
    layers = transform_layers(tiler, layers, get_pose(controls, "content_"))
    return layers._replace(color=make_periodic(layers.color)) if controls.tileable else layers
