"""Encoding a style once, for any number of images."""

import dataclasses
import functools
import math
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.controls import Controls
from jaxstyle.errors import InputError
from jaxstyle.inference.devices import create_tiler
from jaxstyle.inference.draft import DraftNetwork
from jaxstyle.inference.inputs import (
    ImageLike,
    read_image_argument,
    read_mask_argument,
)
from jaxstyle.inference.layers import Layers, get_pose, resize_layers, split_alpha, transform_layers
from jaxstyle.io.arrays import Size, scale_size
from jaxstyle.models.base import DraftStyle, Model
from jaxstyle.models.tensors import get_tensors
from jaxstyle.ops.color import compute_chroma_range, quantize
from jaxstyle.ops.geometry import Pose
from jaxstyle.ops.indexing import is_traced
from jaxstyle.ops.patches import Grid
from jaxstyle.refinement.objective import Target
from jaxstyle.refinement.targets import COPY_SHAPE, MAX_STYLE_SIZE, StyleImage, get_copy_size, get_reduced_size
from jaxstyle.runtime.programs import bounded_jit
from jaxstyle.runtime.rasters import Raster, Tile, to_raster
from jaxstyle.runtime.tiling import MAX_STRIDE, Tiler

STYLE_SIZE = 512  # the models were trained on styles of about this size squared
_MAX_ENLARGEMENT = 2  # beyond it, blur would pass for the style
_MAX_ASPECT_RATIO = 64
_CHROMA_SIZE = 256, 256  # small enough to average stray pixels away


@dataclasses.dataclass(frozen=True, eq=False)
class StyleSource:
    """A style image as it was given. Its style mask is part of its alpha channel."""

    layers: Layers[Raster]
    pose: Pose | None

    def transform(self, tiler: Tiler, size: Size) -> Layers[Raster]:
        return transform_layers(tiler, resize_layers(tiler, self.layers, size), self.pose)

    def __getstate__(self) -> dict[str, object]:
        return {"layers": self.layers, "pose": self.pose}  # without the cached properties

    @functools.cached_property
    def target_cache(self) -> dict[object, Target]:
        """Refinement's targets, which every `Stylizer` of this style alone shares."""
        return {}

    @functools.cached_property
    def full_resolution(self) -> Raster:
        """The transformed RGBA pixels, which only the finer levels of refinement need."""
        size, tiler = self.layers.color.size, create_tiler(is_traced(self.layers.color.pixels, self.pose))
        layers = self.transform(tiler, scale_size(size, min(MAX_STYLE_SIZE / math.sqrt(math.prod(size)), 1)))
        return tiler.assemble(lambda tile: _join_alpha(tile.read(layers)), layers.color.size)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["style", "image", "size"],
    meta_fields=["grid", "transform", "encoder_digest"],
    drop_fields=["source"],
)
@dataclasses.dataclass(frozen=True, eq=False)
class EncodedStyle:
    """What `encode_style` returns: a pytree whose shapes do not depend on the style image, so that styles stack.

    Attributes:
        style: the statistics that the network needs.
        image: 768x768 RGBA pixels for refinement. The transformed style is at their top left, reduced to about
            512x512 in area if it is larger.
        size: the height and width of the style as it was given.
        grid: the grid that it was encoded with.
        transform: the name of the transform that it was encoded with.
        encoder_digest: a checksum of the weights that encoded it.
        source: the style at full resolution, which a JAX transformation drops.
    """

    style: DraftStyle
    image: Array
    size: Array
    grid: Grid
    transform: str
    encoder_digest: int | None
    source: StyleSource | None = None

    def get_refinement_image(self) -> StyleImage:
        if (source := self.source) is None:
            return StyleImage(self.image, self.size, None, {})
        return StyleImage(self.image, self.size, lambda: source.full_resolution, source.target_cache)


def get_style_cell_counts(size: Array | np.ndarray, grid: Grid) -> Array | np.ndarray:
    """Returns the rows and columns of cells at which a style of `size`, which may be traced, is encoded."""
    xp = size.__array_namespace__()
    aspects = xp.clip(size / size[::-1], 1 / _MAX_ASPECT_RATIO, _MAX_ASPECT_RATIO)
    lengths = xp.minimum(STYLE_SIZE * xp.sqrt(aspects), xp.maximum(_MAX_ENLARGEMENT * size, STYLE_SIZE // 8))
    return xp.maximum(xp.round(lengths / MAX_STRIDE), xp.asarray(grid))


def load_style(tiler: Tiler, image: ImageLike, mask: ImageLike | None, controls: Controls) -> StyleSource:
    pixels = read_image_argument(image, "the style", 2 * MAX_STYLE_SIZE)
    mask = None if mask is None else read_mask_argument(mask, "the style mask", 2 * MAX_STYLE_SIZE)
    layers = split_alpha(tiler, to_raster(pixels), None if mask is None else to_raster(mask))
    if layers.alpha and not is_traced(layers.alpha.pixels) and not np.asarray(layers.alpha.pixels).any():
        if mask is not None:
            raise InputError("style_mask selects nothing", "style_mask")
        raise InputError("style is wholly transparent", "style")
    return StyleSource(layers, get_pose(controls))


@bounded_jit
def _join_alpha(layers: Layers[Array]) -> Array:
    alpha = jnp.ones_like(layers.color[..., :1]) if layers.alpha is None else layers.alpha
    return quantize(jnp.concatenate([layers.color, alpha], -1), jnp.uint8)


@bounded_jit
def _measure_chroma(color: Array) -> Array:
    return compute_chroma_range(color.clip(0, 1))


def compute_encoder_digest(model: Model) -> int | None:
    """Returns a checksum of the model's kind and of all its weights but the decoder's; None if they are traced."""
    tensors = [tensor for name, tensor in get_tensors(model).items() if not name.startswith("decoder")]
    if is_traced(tensors):
        return None
    return zlib.crc32(b"".join([model.kind.encode(), *(np.asarray(tensor).tobytes() for tensor in tensors)]))


def encode_source(tiler: Tiler, network: DraftNetwork, source: StyleSource) -> EncodedStyle:
    tiler, source_size = dataclasses.replace(tiler, wrap=False), source.layers.color.size
    if is_traced(source_size):  # an exported draft resizes a style of symbolic size itself, and needs no copy
        size: Any = np.zeros(2, np.float32)
        layers, image = source.transform(tiler, source_size), jnp.zeros((*COPY_SHAPE, 4), jnp.uint8)
    else:
        size = np.array(source_size, np.float32)
        rows, cols = get_style_cell_counts(size, network.grid)
        layers = source.transform(tiler, (int(rows) * MAX_STRIDE, int(cols) * MAX_STRIDE))
        reduced = source.transform(tiler, tuple(get_reduced_size(size).tolist()))
        reduced = resize_layers(tiler, reduced, get_copy_size(size))
        image = _join_alpha(Tile((0, 0), COPY_SHAPE, reduced.color.size).read(reduced))
    chroma_range = _measure_chroma(Tile((0, 0), _CHROMA_SIZE, _CHROMA_SIZE).read(layers.color))
    style = DraftStyle(network.measure(tiler, layers, is_style=True)[0], chroma_range)
    digest = compute_encoder_digest(network.model)
    return EncodedStyle(style, image, size, network.grid, network.controls.transform, digest, source)
