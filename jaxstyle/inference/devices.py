"""The tiles that suit the device."""

import math

import jax
import jax.numpy as jnp

from jaxstyle import memory
from jaxstyle.inference.draft import DraftNetwork
from jaxstyle.io.arrays import Size
from jaxstyle.ops.indexing import round_up
from jaxstyle.runtime.tiling import MAX_STRIDE, Tiler, balance_tile_size

_CPU_TILE_SHAPE = 256, 256
_CPU_TILE_SIZES = range(64, 769, 64)
_ACCELERATOR_TILE_SIZE = 2048
_MIN_BALANCED_PIXELS, _MAX_HEIGHT_FRACTION, _HEIGHT_MULTIPLE = 1.5e6, 0.88, 16
_MIN_HALOS = 6  # a tile whose side is fewer halos than this is mostly halo


def create_tiler(is_traced: bool = False) -> Tiler:
    """Returns the tiler for work that any image size shares: one tile inside a traced function."""
    if is_traced:
        return Tiler()
    return Tiler(_CPU_TILE_SHAPE, False) if jax.default_backend() == "cpu" else Tiler((_ACCELERATOR_TILE_SIZE,) * 2)


def choose_tile_shape(network: DraftNetwork, size: Size) -> Size | None:
    """Returns the tile shape for an image. It depends on `size` alone, so a result does not depend on earlier ones."""
    if (requested := network.controls.tile) is not None:
        return (round_up(requested, MAX_STRIDE),) * 2 if requested else None
    halo, pixel_bytes = network.config.halo, network.model.bytes_per_pixel
    if jax.default_backend() != "cpu":
        device_bytes = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
        return (int(min(_ACCELERATOR_TILE_SIZE, math.sqrt(device_bytes / 4 / pixel_bytes))),) * 2
    if network.controls.quality != "draft":  # the draft is a small part of the work, and one program serves all sizes
        return _CPU_TILE_SHAPE
    pixel_bytes = pixel_bytes * jnp.dtype(network.config.dtype).itemsize // 4
    max_pixels = memory.get_tile_bytes((_MIN_HALOS * halo) ** 2 * pixel_bytes) // pixel_bytes

    def estimate_cost(side: int) -> int:
        return math.prod(math.ceil(length / side) * (side + max(halo, 24)) for length in size)

    side = min((side for side in _CPU_TILE_SIZES if side**2 <= max_pixels), key=estimate_cost)
    # Shorter tiles are another program to compile, which pays only where the last row would be mostly padding.
    height = balance_tile_size(size[0], side, _HEIGHT_MULTIPLE)
    is_worth_compiling = math.prod(size) >= _MIN_BALANCED_PIXELS and height <= _MAX_HEIGHT_FRACTION * side
    return height if is_worth_compiling else side, side
