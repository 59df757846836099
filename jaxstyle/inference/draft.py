"""The draft, in two passes over the tiles: encode and measure, then transform and decode.

An image is padded as far as the network sees, and statistics pool exactly, so no result depends on the tiles.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.controls import Controls
from jaxstyle.errors import InputError
from jaxstyle.inference.layers import Layers
from jaxstyle.io.arrays import Size
from jaxstyle.models.base import AdaINModel, DraftStyle, Features, Model, Statistics, View, compute_statistics
from jaxstyle.models.precision import get_compute_dtype
from jaxstyle.ops.cropping import cropped, trim_edges
from jaxstyle.ops.filters import GUIDED_RADIUS, guided_filter
from jaxstyle.ops.indexing import is_traced, round_up
from jaxstyle.ops.patches import Axis, Grid, Layout, build_patch_axis, get_patch_edges, mirror_padding
from jaxstyle.runtime.programs import FlatModule, bounded_jit, flatten_module
from jaxstyle.runtime.rasters import Raster, Tile
from jaxstyle.runtime.tiling import MAX_STRIDE, Tiler, paste_tile
from jaxstyle.transforms.base import Transform

type AdjustStatistics = Callable[[Statistics], Statistics]

_MAX_KEPT_PIXELS = 16 * 10**6  # the features of a larger image are computed again in the second pass


class PassConfig(NamedTuple):
    halo: int  # the pixels that either pass reads around those that it gives
    dtype: str
    smooth: bool
    is_style: bool = False


def _encode_image(model: Model, image: Array, config: PassConfig) -> Features:
    return model.encode(guided_filter(image) if config.smooth else image, config.dtype, style=config.is_style)


@bounded_jit
def _encode_tile(model: FlatModule[Model], window: Array, *, config: PassConfig) -> Features:
    """Returns the features of `window` without its halo."""
    module = model.unflatten()
    return cropped(lambda: _encode_image(module, window, config), [config.halo // n for n in module.strides])


@bounded_jit
def _summarize_tile(features: Features, view: View, *, transform: Transform) -> Statistics:
    return compute_statistics(transform, features, view)


@bounded_jit
def _merge_statistics(first: Statistics, second: Statistics, *, transform: Transform) -> Statistics:
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), first, second)
    return jax.tree.map(lambda x: x[0], tuple(transform.pool(statistics, 0) for statistics in stacked))


@bounded_jit
def _mirror_padding(features: Features, view: View) -> Features:
    return tuple(map(mirror_padding, features, view.layouts))


@bounded_jit
def _decode_tile(
    model: FlatModule[Model],
    source: Features | Array,
    statistics: Statistics,
    view: View,
    brush: object,
    *,
    config: PassConfig,
    layer: str | None = None,
) -> list[Array]:
    """Returns each branch's image without the halo, or the output of `layer`. `source` is features or pixels."""
    module = model.unflatten()
    features = source if isinstance(source, tuple) else _encode_image(module, source, config)
    if layer is not None:
        if layer not in (layers := module.layers(features, statistics, view, brush)):
            raise InputError(f"features must be one of {', '.join(layers)}, got {layer!r}", "features")
        return [layers[layer].astype(jnp.float32)]
    images = module.paint(features, statistics, view._replace(margin=config.halo), brush)
    height = features[0].shape[0] * module.strides[0] - 2 * config.halo
    return [trim_edges(image, int(image.shape[0] - height) // 2) for image in images]


@bounded_jit
def coarsen_style(style: DraftStyle, *, transform: Transform, grid: Grid, coarser_grid: Grid) -> DraftStyle:
    """Pools the neighbouring patches of `style`, and drops the spare entries of its tables."""

    def pool_axis(statistics: Any, axis: int) -> Any:
        edges = get_patch_edges(grid[axis - 1], coarser_grid[axis - 1]).tolist()
        slicers = [
            functools.partial(jax.lax.slice_in_dim, start_index=a, limit_index=b, axis=axis) for a, b in pairwise(edges)
        ]
        groups = [transform.pool(jax.tree.map(slicer, statistics), axis) for slicer in slicers]
        return jax.tree.map(lambda *fields: jnp.concatenate(fields, axis), *groups)

    return style._replace(statistics=tuple(pool_axis(pool_axis(statistics, 1), 2) for statistics in style.statistics))


def _build_axis(length: int, start: int, count: int, patch_count: int, **options: Any) -> Axis:
    return build_patch_axis(length, patch_count, window=slice(start, start + count), **options)


_build_cached_axis = functools.lru_cache(1024)(_build_axis)


@dataclasses.dataclass(frozen=True, eq=False)
class DraftNetwork:
    """A model, set up for one set of controls."""

    model: Model
    flat_model: FlatModule[Model]
    controls: Controls
    transform: Transform
    config: PassConfig
    grid: Grid
    table_shape: Grid  # the entries of a table of statistics; grids that fit in it share a program
    styles: Sequence[DraftStyle] = ()
    weights: Any = None
    brush: object = None

    @classmethod
    def create(cls, model: Model, controls: Controls) -> DraftNetwork:
        halo = model.get_receptive_radius(controls) + 2 * GUIDED_RADIUS * controls.smooth
        config = PassConfig(halo, get_compute_dtype(controls.precision), controls.smooth)
        (rows, cols), transform = controls.grid, model.get_transform(controls)
        slots = transform.slots if model.spec.takes_style else 1
        table_shape = max(rows, slots), max(cols, slots)
        return cls(model, flatten_module(model), controls, transform, config, controls.grid, table_shape)

    def with_styles(self, styles: Sequence[DraftStyle], weights: Array) -> DraftNetwork:
        brush = self.model.brush(styles, weights, self.controls, self.config.dtype)
        table_shape = jax.tree.leaves(styles[0].statistics)[0].shape[1:3] if styles else self.table_shape
        return dataclasses.replace(self, styles=styles, weights=weights, brush=brush, table_shape=table_shape)

    def _fit_grid(self, size: Size) -> DraftNetwork:
        """Coarsens the grid if an image of `size` has fewer cells."""
        rows, cols = (min(count, -(-length // MAX_STRIDE)) for count, length in zip(self.grid, size, strict=True))
        if (rows, cols) == self.grid:
            return self
        coarsen = functools.partial(coarsen_style, transform=self.transform, grid=self.grid, coarser_grid=(rows, cols))
        styles = list(map(coarsen, self.styles))
        return dataclasses.replace(self.with_styles(styles, self.weights), grid=(rows, cols))

    def _build_view(self, window: Tile, layers: Layers[Raster]) -> View:
        build_axis = _build_axis if is_traced(window) else _build_cached_axis
        options = {"smooth": self.controls.seams == "soft", "wrap": window.wrap}

        def build_layout(cells: Tile) -> Layout:
            axes = zip(cells.image_size, cells.origin, cells.shape, self.grid, self.table_shape, strict=True)
            return Layout(*(build_axis(*axis, slots=slots, **options) for *axis, slots in axes))

        layouts = tuple(build_layout(window.downscale(stride)) for stride in self.model.strides)
        alpha, masks = window.read((layers.alpha, layers.masks))
        return View(layouts, alpha, masks, np.array(window.origin, np.int32))

    def measure(
        self, tiler: Tiler, layers: Layers[Raster], *, is_style: bool = False
    ) -> tuple[Statistics, tuple[Raster, ...] | None]:
        """The first pass. Returns the image's statistics, and its features if the second pass is to read them."""
        config = self.config._replace(is_style=is_style and not self.model.ignores_style_flag)
        size, tiles = layers.color.size, tiler.split(layers.color.size)
        is_kept = isinstance(self.model, AdaINModel) and (len(tiles) == 1 or math.prod(size) <= _MAX_KEPT_PIXELS)

        def measure_tile(tile: Tile) -> tuple[Features, Statistics]:
            features = _encode_tile(self.flat_model, tile.expand(config.halo).read(layers.color), config=config)
            return features, _summarize_tile(features, self._build_view(tile, layers), transform=self.transform)

        total: Any = None
        rasters: list[Any] = [None] * len(self.model.strides) if is_kept and not is_style else []
        for tile, (features, part) in zip(tiles, tiler.map(measure_tile, tiles, 1 / len(tiles)), strict=True):
            total = part if total is None else _merge_statistics(total, part, transform=self.transform)
            levels = zip(rasters, self.model.strides, features, strict=False)
            rasters = [paste_tile(raster, tile.downscale(n), x, len(tiles) == 1) for raster, n, x in levels]
        return total, tuple(rasters) or None

    def compute_draft(
        self, tiler: Tiler, layers: Layers[Raster], adjust_statistics: AdjustStatistics | None = None
    ) -> list[Raster]:
        """Returns the unclipped image of each branch. `adjust_statistics` is applied between the two passes."""
        network, config = self._fit_grid(layers.color.size), self.config
        statistics, rasters = network.measure(tiler, layers)
        statistics = adjust_statistics(statistics) if adjust_statistics else statistics

        def decode_tile(tile: Tile) -> list[Array]:
            window = tile.expand(config.halo)
            view = network._build_view(window, layers)
            if rasters:
                source = tuple(window.downscale(n).read(x) for n, x in zip(self.model.strides, rasters, strict=True))
            elif isinstance(self.model, AdaINModel):
                pixels = window.expand(config.halo).read(layers.color)
                source = _mirror_padding(_encode_tile(self.flat_model, pixels, config=config), view)
            else:
                source = window.read(layers.color)
            return _decode_tile(self.flat_model, source, statistics, view, network.brush, config=config)

        return tiler.assemble(decode_tile, layers.color.size, MAX_STRIDE, work=1)

    def compute_feature_maps(self, layers: Layers[Raster], layer: str) -> Raster:
        """Returns the output of `layer` for the whole image, which is not tiled."""
        (size, halo), statistics = (layers.color.size, self.config.halo), self.measure(Tiler(), layers)[0]
        window = Tiler().split(size)[0].expand(halo)
        arguments = window.read(layers.color), statistics, self._build_view(window, layers), self.brush
        (maps,) = _decode_tile(self.flat_model, *arguments, config=self.config, layer=layer)
        stride = (round_up(size[0], MAX_STRIDE) + 2 * halo) // len(maps)
        return Raster(trim_edges(maps, halo // stride), window.downscale(stride).image_size)
