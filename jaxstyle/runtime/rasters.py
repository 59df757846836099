"""Images on the device, and windows of them. Sizes and offsets are data, so few programs serve every image size."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.io.arrays import Size
from jaxstyle.ops.backend import is_tuned_for_cpu
from jaxstyle.ops.color import to_unit_range
from jaxstyle.ops.indexing import fold_index, get_namespace, is_traced, round_up
from jaxstyle.ops.resampling import KERNEL_RADIUS, Resampling, resample_axis
from jaxstyle.runtime.programs import bounded_jit, leaf_jit

_BUFFER_MULTIPLE = 256

type AxisPlan = tuple[Array | None, Resampling | None]  # the indices to gather, and how to resample them


@dataclasses.dataclass(frozen=True, eq=False)
class Raster:
    """An image that fills the top left `size` of `pixels`, which is `(H, W, C)`."""

    pixels: Array
    size: Size

    @classmethod
    def wrap(cls, pixels: Array) -> Raster:
        """Returns the raster that fills all of `pixels`."""
        return cls(pixels, (pixels.shape[0], pixels.shape[1]))

    def crop(self) -> Array:
        return self.pixels[: self.size[0], : self.size[1]]


def to_raster(image: Array | np.ndarray) -> Raster:
    """Uploads a NumPy image into a buffer of a rounded shape. A traced image is wrapped as it is."""
    size = image.shape[0], image.shape[1]
    if is_traced(image):
        return Raster(jnp.asarray(image), size)
    padding = [(0, -length % _BUFFER_MULTIPLE) for length in size]
    return Raster(jax.device_put(np.pad(image, [*padding, (0, 0)])), size)


def download(raster: Raster) -> np.ndarray:
    return np.asarray(raster.pixels)[: raster.size[0], : raster.size[1]].copy()


class Tile(NamedTuple):
    """A rectangle of an image. Past the edges the image is mirrored or, with `wrap`, repeated."""

    origin: Size
    shape: Size
    image_size: Size
    wrap: bool = False

    def expand(self, halo: int) -> Tile:
        (top, left), (height, width) = self.origin, self.shape
        return self._replace(origin=(top - halo, left - halo), shape=(height + 2 * halo, width + 2 * halo))

    def downscale(self, stride: int) -> Tile:
        """Returns the same rectangle in a feature map that has one cell for `stride` pixels each way."""
        origin, shape, image_size = ((-(-rows // stride), -(-cols // stride)) for rows, cols in self[:3])
        return Tile(origin, shape, image_size, self.wrap)

    def get_indices(self) -> tuple[Array, Array]:
        """Returns the image coordinates of the tile's rows and of its columns."""
        xp = get_namespace(self.origin, self.shape)
        rows, cols = (start + xp.arange(count, dtype=np.int32) for start, count in zip(*self[:2], strict=True))
        return rows, cols

    def get_coverage(self) -> tuple[Array, Array]:
        """Returns which of the tile's rows and columns lie inside the image."""
        rows, cols = ((x >= 0) & (x < length) for x, length in zip(self.get_indices(), self.image_size, strict=True))
        return rows, cols

    def read(self, rasters: Any) -> Any:
        """Returns this window of each raster in a pytree, as floats. Rasters are resampled to `image_size`."""
        leaves, structure = jax.tree.flatten(rasters)
        plans = [[self._plan_axis(raster, axis) for axis in (0, 1)] for raster in leaves]
        return jax.tree.unflatten(structure, _sample_windows([x.pixels for x in leaves], plans) if leaves else [])

    def _plan_axis(self, raster: Raster, axis: int) -> AxisPlan:
        start, count, length = self.origin[axis], self.shape[axis], self.image_size[axis]
        source_length, xp = raster.size[axis], get_namespace(start, count, length, raster.size[axis])
        indices = self.get_indices()[axis]
        if isinstance(source_length, Array):  # the buffer then holds the image mirrored past its edges
            return None, Resampling(source_length, length, 0, fold_index(indices, length))
        if not isinstance(length, Array) and source_length == length:
            is_whole = count == length == raster.pixels.shape[axis] and isinstance(start, int) and not start
            return None if is_whole else fold_index(indices, length, self.wrap), None
        if xp is jnp:  # which source pixels are needed is unknown, so all are read
            return jnp.arange(source_length), Resampling(source_length, length, 0, fold_index(indices, length))
        scale = source_length / length
        radius = KERNEL_RADIUS * max(scale, 1)
        source_start, source_count = math.floor(start * scale - radius), math.ceil(count * scale + 2 * radius) + 1
        if count > length:  # the window repeats the image, which need be read only once
            indices, source_start = fold_index(indices, length, self.wrap), -math.ceil(radius)
            source_count = source_length - 2 * source_start
        source_count = round_up(source_count, 2 ** max(source_count.bit_length() - 3, 4))
        source_indices = fold_index(source_start + np.arange(source_count, dtype=np.int32), source_length, self.wrap)
        return source_indices, Resampling(source_length, length, source_start, indices)

    def paste(self, raster: Raster | None, pixels: Array) -> Raster:
        """Returns `raster`, which is consumed, with `pixels` in this tile. The first tile creates the raster."""
        height, width = (round_up(length, step) for length, step in zip(self.image_size, self.shape, strict=True))
        buffer = raster.pixels if raster else jnp.zeros((height, width, pixels.shape[-1]), pixels.dtype)
        return Raster(_paste_pixels(buffer, pixels, np.array([*self.origin, 0], np.int32)), self.image_size)


_resample_axis = leaf_jit(resample_axis)  # is traced once for all the windows of one shape


@bounded_jit
def _sample_windows(images: list[Array], plans: list[list[AxisPlan]]) -> list[Array]:
    return [_sample_window(image, plan) for image, plan in zip(images, plans, strict=True)]


def _sample_window(image: Array, plan: list[AxisPlan]) -> Array:
    (rows, _), (cols, _) = plan
    if rows is not None and cols is not None and is_tuned_for_cpu():  # one gather copies no whole rows
        grids = [jax.lax.broadcast_in_dim(x, (len(rows), len(cols), 1), (i,)) for i, x in enumerate((rows, cols))]
        numbers, shape = jax.lax.GatherDimensionNumbers((2,), (0, 1), (0, 1)), (1, 1, image.shape[-1])
        image = jax.lax.gather(image, jax.lax.concatenate(grids, 2), numbers, shape, mode="promise_in_bounds")
    else:
        for axis, indices in enumerate((rows, cols)):
            image = image if indices is None else jnp.take(image, indices, axis, mode="clip")
    image = to_unit_range(image)
    for axis, (_, resampling) in enumerate(plan):
        image = image if resampling is None else _resample_axis(image, resampling, axis=axis)
    return image


@functools.partial(bounded_jit, donate_argnums=(0,))
def _paste_pixels(buffer: Array, pixels: Array, origin: Array) -> Array:
    return jax.lax.dynamic_update_slice(buffer, pixels, list(origin), allow_negative_indices=False)
