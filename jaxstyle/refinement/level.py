"""One level of refinement: its start image and guides, and its division into blocks that bound the memory."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.io.arrays import Size
from jaxstyle.ops.color import quantize
from jaxstyle.ops.cropping import trim_edges
from jaxstyle.ops.filters import block_mean, box_blur, luminance
from jaxstyle.ops.indexing import get_namespace, is_traced, round_up
from jaxstyle.refinement.descent import descend
from jaxstyle.refinement.gradient import PADDING, BlockInputs, Config, Problem, estimate_statistics
from jaxstyle.refinement.guidance import Guidance
from jaxstyle.refinement.objective import BLOCK_SIZE, Guides
from jaxstyle.refinement.schedule import TILE_SIZE, Level, Settings
from jaxstyle.refinement.targets import StyleTargets
from jaxstyle.runtime.programs import bounded_jit, leaf_jit
from jaxstyle.runtime.rasters import Raster, Tile
from jaxstyle.runtime.tiling import Tiler, add_trees, balance_tile_size, paste_tile, split_tiles

_MAX_SINGLE_BLOCK_SIZE, _MAX_BLOCK_SIZE = 1536, 1024
_BLOCK_HALO = 16
_DRAFT_WEIGHT = 0.4
_STYLE_REDUCTION = 0.8  # of the style terms, where the content is kept most firmly
_DETAIL_FIDELITY = 2.5
_MIN_TABLE_SIZE = 5  # grids up to this share a program
_SEAM_WIDTH, _SEAM_DAMPING = 0.012, 0.4  # the width is a fraction of the image's side


class Windows[Image](NamedTuple):
    """Rasters, or one block's windows of them with `PADDING`."""

    image: Image
    content: Image
    draft: Image | None  # None above the draft's size, where the start image is the guide
    regions: Image | None
    maps: Image
    update_mask: Image | None


class PatchWeights(NamedTuple):
    """Along one axis of a block."""

    weights: Array  # (patches, blocks)
    seam_proximity: Array
    coverage: Array


def _compute_patch_weights(indices: Array, length: int, patch_count: int, is_hard: bool) -> PatchWeights:
    """`indices` are the image coordinates of a block's rows or columns."""
    indices = indices.reshape(-1, BLOCK_SIZE)
    position = np.clip((indices.mean(1) + 0.5) / length * patch_count - 0.5, 0, patch_count - 1)
    distances = np.abs(
        (position.round() if is_hard else position) - np.arange(max(patch_count, _MIN_TABLE_SIZE))[:, None]
    )
    seam_distance = (0.5 - np.abs(position - position.round())) / patch_count
    proximity = (
        is_hard
        * (patch_count > 1)
        * np.clip(2 - seam_distance / min(max(_SEAM_WIDTH, BLOCK_SIZE / length), 0.1 / patch_count), 0, 1)
    )
    coverage = ((indices >= 0) & (indices < length)).mean(1)
    return PatchWeights(*(x.astype(np.float32) for x in (np.maximum(1 - distances, 0), proximity, coverage)))


def _generate_noise(seed: Array, rows: Array, cols: Array) -> Array:
    """Returns noise of unit variance that is a hash of each pixel's coordinates, so that tiles agree on it."""
    state = jnp.asarray(seed).astype(jnp.uint32)
    for term in (0, rows[:, None, None], cols[None, :, None], 0):
        state = (state + jnp.asarray(term).astype(jnp.uint32)) * np.uint32(0x9E3779B1)
        state ^= state >> 15
    return ((state >> 8).astype(jnp.float32) / 2**24 - 0.5) * 12**0.5


@leaf_jit
def _prepare_block(
    windows: Windows[Array],
    indices: tuple[Array, Array],
    axes: tuple[PatchWeights, PatchWeights],
    settings: Settings,
    paper: Array,
    min_detail: Array,
    seed: Array,
) -> BlockInputs:
    image, content, draft, regions, maps, update_mask = jax.tree.map(lambda x: x.clip(0, 1), windows)
    firmness, detail_mask, blank = jnp.split(maps, 3, -1)
    detail_mask = jnp.maximum(detail_mask, min_detail)
    regions = jnp.ones_like(blank) if regions is None else regions
    image += settings.blur * (box_blur(image, 1) - image)
    # Under a style with bare paper, the content's blank areas become that paper and stay so.
    paper = regions @ paper / (regions.sum(-1, keepdims=True) + 1e-6)
    blank *= paper[..., 3:]
    rows, cols = axes
    row_seams, column_seams = (jnp.pad(axis.seam_proximity.repeat(BLOCK_SIZE), PADDING) for axis in axes)
    seam_pixels = jnp.maximum(row_seams[:, None], column_seams[None])[..., None]
    if draft is not None:  # hard seams and the detail mask get back what the coarser levels could not resolve
        image += jnp.maximum(_DRAFT_WEIGHT * detail_mask**2, seam_pixels) * (draft - image)
    image += blank**2 * (paper[..., :3] - image)
    draft = image if draft is None else draft + blank * (paper[..., :3] - draft)
    luma = luminance(content)
    detail = (
        settings.detail_weight * (settings.fidelity + detail_mask * jnp.maximum(1.5 - settings.fidelity, 0))
    ).clip(0, 1)
    noise = settings.noise * (1 - detail_mask) * _generate_noise(seed, *indices)
    if update_mask is not None:  # among finished strokes a bare patch would pass, so only the masked part counts
        regions *= update_mask
    update_mask = (1 - blank**2) * (1 - _SEAM_DAMPING * seam_pixels) * (1 if update_mask is None else update_mask)
    start = image + update_mask * (detail * (luma - box_blur(luma, 1)) + noise)

    regions, draft, firmness, detail_mask = (
        block_mean(trim_edges(x, PADDING), BLOCK_SIZE) for x in (regions, draft, firmness, detail_mask)
    )
    regions = jnp.moveaxis(regions, -1, 0)[..., None] * jnp.outer(rows.coverage, cols.coverage)[None, ..., None]
    seams = jnp.maximum(rows.seam_proximity[:, None], cols.seam_proximity[None])[..., None]
    firmness = jnp.maximum(jnp.maximum(firmness, seams) * jnp.minimum(settings.fidelity, 1.5) ** 0.5, detail_mask)
    bareness = jnp.maximum(jnp.minimum(firmness, 0.5), detail_mask)  # a seam is held firmly, but takes strokes
    style_weights, weights = regions * (1 - _STYLE_REDUCTION * bareness**2), regions.sum(0)
    fidelity = weights * (settings.fidelity + detail_mask * jnp.maximum(_DETAIL_FIDELITY - settings.fidelity, 0))
    maps = style_weights, regions * (1 - detail_mask), weights, fidelity, firmness, draft
    guides = Guides(*maps, rows.weights, cols.weights)
    return BlockInputs._make([*(jnp.moveaxis(x, -1, 0) for x in (start, content, update_mask)), guides, None])


@bounded_jit
def _crop_block(planes: Array, *, halo: int) -> Array:
    return quantize(trim_edges(jnp.moveaxis(planes, 0, -1), PADDING + halo), jnp.uint16)


def _split_blocks(tiler: Tiler, size: Size) -> tuple[list[Tile], int]:
    """Returns the blocks, and the halo that makes each a whole number of tiles."""
    if tiler.tile_shape is None:
        return tiler.split(size), 0
    if max(size) <= _MAX_SINGLE_BLOCK_SIZE:
        multiple = TILE_SIZE if tiler.is_fused else 2 * TILE_SIZE  # a CPU skips the empty tiles, and compiles less
        return split_tiles(size, (round_up(size[0], multiple), round_up(size[1], multiple)), tiler.wrap), 0
    overlap = 2 * _BLOCK_HALO
    lengths = (balance_tile_size(length, _MAX_BLOCK_SIZE - overlap, 1) for length in size)
    height, width = (round_up(length + overlap, TILE_SIZE) - overlap for length in lengths)
    return split_tiles(size, (height, width), tiler.wrap), _BLOCK_HALO


def _find_tiles(block: Tile, update_mask: Array | None) -> list[np.ndarray]:
    """Returns the origins of the tiles of `block` that hold some of the image and of `update_mask`, or the first."""
    size = np.minimum(block.shape, np.subtract(block.image_size, block.origin)).tolist()
    origins = [np.array(tile.origin, np.int32) for tile in split_tiles(size, (TILE_SIZE, TILE_SIZE))]
    if update_mask is None:
        return origins
    mask = np.asarray(update_mask)[PADDING:, PADDING:] > 1 / 255
    return [x for x in origins if mask[x[0] : x[0] + TILE_SIZE, x[1] : x[1] + TILE_SIZE].any()] or origins[:1]


def refine_level(
    tiler: Tiler,
    level: Level,
    image: Raster,
    content: Raster,
    guidance: Guidance,
    targets: StyleTargets,
    watch: Callable[[Raster], None] | None = None,
    update_mask: Raster | None = None,
) -> Raster:
    """Returns `image` refined at `level.size`.

    Args:
        tiler: decides how the steps run.
        level: from `plan_levels`.
        image: the previous level's result or the draft, of any size.
        content: at the size of the last level.
        guidance: from `build_guidance`.
        targets: of the styles.
        watch: receives the image every few steps, if the level is one block.
        update_mask: only where it is nonzero does the image count and change. A CPU skips the other tiles.
    """
    controls, target = guidance.controls, targets.get(tiler, level, guidance)
    is_coarse = level.size[0] * level.size[1] <= guidance.draft.size[0] * guidance.draft.size[1]
    content, draft = (guidance.content, guidance.draft) if is_coarse else (tiler.resize(content, level.size), None)
    blocks, halo = _split_blocks(tiler, level.size)
    image = tiler.resize(image, level.size) if halo else image  # since each of several blocks is read twice
    rasters = Windows(image, content, draft, guidance.regions, guidance.maps, update_mask)
    settings = jax.tree.map(lambda x: get_namespace(x).asarray(x, np.float32), level.settings)
    step_count = get_namespace(level.step_count).asarray(level.step_count, np.int32)
    problem = Problem(targets.network, target, *jax.device_put((settings, step_count)))
    config = Config(level.architecture, targets.dtype)

    def prepare(block: Tile) -> tuple[BlockInputs, list[np.ndarray] | None]:
        counted, window = block.expand(halo), block.expand(halo + PADDING)
        is_hard = [controls.seams == "hard"] * 2
        axes = tuple(map(_compute_patch_weights, counted.get_indices(), level.size, controls.grid, is_hard))
        indices = tuple(x % length for x, length in zip(window.get_indices(), level.size, strict=True))
        windows = window.read(rasters)
        inputs = _prepare_block(
            windows, indices, axes, problem.settings, target.paper, target.min_detail, controls.seed
        )
        if tiler.wrap and not halo:
            inputs = inputs._replace(wrap_indices=(indices[0] + PADDING, indices[1] + PADDING))
        return inputs, None if tiler.is_fused else _find_tiles(counted, windows.update_mask)

    whole = None
    if halo:
        whole = functools.reduce(add_trees, (estimate_statistics(tiler, problem, *prepare(x), config) for x in blocks))

    def watch_planes(planes: Array) -> None:
        if watch and not halo:
            watch(Raster(_crop_block(planes, halo=0), level.size))

    result: Any = None
    work = level.step_work / len(blocks)
    for block in blocks:
        inputs, origins = prepare(block)
        planes = descend(tiler, problem, inputs, whole, config, step_count, work, origins, watch and watch_planes)
        result = paste_tile(result, block, _crop_block(planes, halo=halo), len(blocks) == 1)
        if tiler.is_fused and not is_traced(step_count):
            tiler.on_tile(work * int(step_count))
    if watch:
        watch(result)
    return result
