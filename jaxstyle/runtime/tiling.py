"""The one tiler. It decides how the pipeline is divided into programs, and changes no formula."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxstyle.io.arrays import Size
from jaxstyle.ops.color import quantize
from jaxstyle.ops.indexing import round_up
from jaxstyle.runtime.programs import bounded_jit
from jaxstyle.runtime.rasters import Raster, Tile
from jaxstyle.runtime.workers import parallel_map

MAX_STRIDE = 8  # of any network's features; tile shapes are multiples of it
_BALANCED_MULTIPLE = 64
_MAX_REDUCTION = 8  # of one pass of a resize, which bounds the source window of a tile
_REDUCTION_TILE_SHAPE = 128, 128


def balance_tile_size(length: int, max_size: int, multiple: int) -> int:
    """Returns the least multiple that covers `length` in as few tiles as `max_size` does."""
    return round_up(math.ceil(length / math.ceil(length / max_size)), multiple)


def split_tiles(size: Size, shape: Size, wrap: bool = False) -> list[Tile]:
    rows, cols = (range(0, length, step) for length, step in zip(size, shape, strict=True))
    return [Tile(origin, shape, size, wrap) for origin in itertools.product(rows, cols)]


def paste_tile(rasters: Any, tile: Tile, arrays: Any, is_only_tile: bool) -> Any:
    """Returns the pytree `rasters`, or None for the first tile, with `arrays` pasted in."""
    if is_only_tile:
        return jax.tree.map(lambda pixels: Raster(pixels, tile.image_size), arrays)
    return jax.tree.map(tile.paste, rasters, arrays) if rasters else jax.tree.map(lambda x: tile.paste(None, x), arrays)


@bounded_jit
def add_trees[Tree](first: Tree, second: Tree) -> Tree:
    return jax.tree.map(jax.lax.add, first, second)


@bounded_jit
def _quantize(window: Array, *, dtype: DTypeLike) -> Array:
    return quantize(window, dtype)


@dataclasses.dataclass(frozen=True)
class Tiler:
    """Runs functions over the tiles of an image. By default there is one tile, so the functions may be traced.

    Attributes:
        tile_shape: the height and width of a tile, or None for one tile.
        is_fused: whether loops run inside one program and tiles shrink to fit the image, as suits an accelerator.
            Otherwise every tile has one shape, and worker threads run small programs that stay in a CPU's cache.
        wrap: whether images repeat past their edges.
        on_tile: is called after each tile with its work, in passes of a draft, and may raise to cancel.
    """

    tile_shape: Size | None = None
    is_fused: bool = True
    wrap: bool = False
    on_tile: Callable[[float], None] = dataclasses.field(default=lambda work: None, compare=False)

    def split(self, size: Size, multiple: int = MAX_STRIDE) -> list[Tile]:
        if self.tile_shape is None:
            return [Tile((0, 0), (round_up(size[0], multiple), round_up(size[1], multiple)), size, self.wrap)]
        height, width = self.tile_shape
        if self.is_fused:
            height, width = (balance_tile_size(*x, _BALANCED_MULTIPLE) for x in zip(size, self.tile_shape, strict=True))
        return split_tiles(size, (height, width), self.wrap)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Collection[Item], work: float = 0
    ) -> Iterator[Result]:
        """`map` that reports `work` for each item."""
        for result in parallel_map(function, items):
            self.on_tile(work)
            yield result

    def assemble(self, function: Callable[[Tile], Any], size: Size, multiple: int = 1, work: float = 0) -> Any:
        """Returns a pytree of rasters from the pytree of arrays that `function` gives for each tile."""
        tiles, rasters = self.split(size, multiple), None
        results = self.map(function, tiles, work / len(tiles))
        for tile, arrays in zip(tiles, results, strict=True):
            rasters = paste_tile(rasters, tile, arrays, len(tiles) == 1)
        return rasters

    def stack(self, function: Callable[[Any], Any], rows: Array | np.ndarray) -> Sequence[Any]:
        """Returns batches of the results of `function` for each of `rows`: one batch if fused, else one for a row."""
        return [jax.vmap(function)(rows)] if self.is_fused else list(self.map(function, list(rows)))

    def shrink(self) -> Tiler:
        """Returns a tiler for work that reads much larger rasters than it writes."""
        return self if self.is_fused else dataclasses.replace(self, tile_shape=_REDUCTION_TILE_SHAPE)

    def resize(self, raster: Raster, size: Size) -> Raster:
        """Returns `raster` at `size`, in its own dtype."""
        if raster.size == size:
            return raster
        tiler = self
        if self.tile_shape is not None:
            height, width = (max(new, -(-old // _MAX_REDUCTION)) for old, new in zip(raster.size, size, strict=True))
            if (height, width) != size:
                return self.resize(self.resize(raster, (height, width)), size)
            if math.prod(size) < math.prod(raster.size):
                tiler = self.shrink()
        return tiler.assemble(lambda tile: _quantize(tile.read(raster), dtype=raster.pixels.dtype), size)
