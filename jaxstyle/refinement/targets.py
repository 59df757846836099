"""The targets that an image is refined towards: each style, measured at each level's scale.

A style is seen through a fixed number of windows on a lattice, so its size is data and styles of any shapes stack.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.io.arrays import Size
from jaxstyle.models.loss_network import Activations, LossNetwork, load_loss_network
from jaxstyle.objectives.moment_losses import FeatureSums, StyleTarget, build_style_target, compute_feature_sums
from jaxstyle.ops.cropping import trim_edges
from jaxstyle.ops.filters import block_mean, luminance, ramp
from jaxstyle.ops.indexing import get_namespace, is_traced
from jaxstyle.ops.whitening import compute_matrix_roots
from jaxstyle.refinement import objective
from jaxstyle.refinement.guidance import Guidance
from jaxstyle.refinement.objective import BLOCK_SIZE, HALO, PatchBank, StyleStatistics, Target
from jaxstyle.refinement.optimizer import compute_color_axes
from jaxstyle.refinement.schedule import BASE_SIZE, TILE_SIZE, Level
from jaxstyle.runtime.programs import FlatModule, flatten_module, leaf_jit
from jaxstyle.runtime.rasters import Raster, Tile
from jaxstyle.runtime.tiling import Tiler

MAX_STYLE_SIZE = 2048  # a style is measured at no more than this size squared
_MIN_STYLE_SIZE = 32
_SMOOTH_ENLARGEMENT, _SMOOTH_SIZE = 5, 320  # a small style is enlarged up to these, or its shapes would be grain
_THUMBNAIL_SIZES, _THUMBNAIL_DETAIL = (160, 64), 0.75  # from no thumbnail to clearly one
COPY_SHAPE = 768, 768
_MAX_COPY_AREA = 400**2  # a level that sees a style larger reads its source, if there is one
_MAX_IGNORED_SCALING = 0.15  # a slight change of scale would only blur the grain
_FRAME = 0.03  # of each side is left out, since scans have frames
_WINDOW_COUNT = 16
_BANK_SIZE, _KEY_SIZE = 2048, 96
_COLOR_RIDGE = 3e-3
_SAMPLE_SIZE = 96, 96
_PAPER_FRACTIONS = 0.1, 0.17  # of a style: from no bare paper to clearly some


class StyleImage(NamedTuple):
    copy: Array  # RGBA of `COPY_SHAPE`, with the style at the top left
    size: Array  # of the source
    get_full_resolution: Callable[[], Raster] | None
    target_cache: dict[object, Target]


class Measurement(NamedTuple):
    """Of one window of a style."""

    statistics: StyleStatistics
    matched_activations: Activations
    cell_weights: Array  # of relu4_1, for drawing patches


def _plan_windows(size: Array) -> Array:
    """Returns `(windows, 3, 2)`: each window's origin, and the start and stop of the part that it counts."""
    xp = get_namespace(size)
    row_count = xp.clip(xp.round(xp.sqrt(_WINDOW_COUNT * size[0] / size[1])), 1, _WINDOW_COUNT)
    counts, index = xp.stack([row_count, _WINDOW_COUNT // row_count]), xp.arange(_WINDOW_COUNT)
    spacing, first = size * (1 - 2 * _FRAME) / counts, size * _FRAME
    starts = first + spacing * xp.stack([index // counts[1], index % counts[1]], -1)
    stops = xp.minimum(starts + spacing, size - first)  # a spare window lies outside, and counts nothing
    origins = xp.maximum(xp.minimum((starts + stops - TILE_SIZE) / 2, size - first - TILE_SIZE), first)
    return xp.stack([xp.round(origins), starts, stops], 1).astype(np.float32)


def _get_tile(plan: Array, size: Array) -> Tile:
    origin: Any = plan[0].astype(np.int32)  # these may be traced
    lengths: Any = size
    return Tile((origin[0], origin[1]), (TILE_SIZE, TILE_SIZE), (lengths[0], lengths[1])).expand(HALO)


def get_reduced_size(size: Array | np.ndarray) -> Array:
    """Returns the size at which the base level sees a style of `size`, or `size` if that is smaller."""
    xp = get_namespace(size)
    return _scale_style_size(size, xp.minimum(BASE_SIZE / xp.sqrt(size[0] * size[1]), 1))


def get_copy_size(size: Array | np.ndarray) -> Size:
    """Returns the part of `COPY_SHAPE` that a style of `size` fills. Only a side that exceeds it is compressed."""
    lengths = get_namespace(size).minimum(get_reduced_size(size), np.array(COPY_SHAPE, np.int32))
    return tuple(lengths if is_traced(lengths) else lengths.tolist())


@leaf_jit
def _measure_window(
    network: FlatModule[LossNetwork],
    pixels: Array,
    plan: Array,
    size: Array,
    recoloring: Array,
    *,
    dtype: str,
) -> Measurement:
    color, alpha = pixels[..., :3], pixels[..., 3:]
    window = jnp.moveaxis(color @ recoloring[:3] + recoloring[3], -1, 0).clip(0, 1)
    block_starts = plan[0, :, None] + np.arange(0, TILE_SIZE, BLOCK_SIZE)

    def compute_coverage(start: Array, stop: Array) -> Array:
        overlaps = jnp.minimum(stop[:, None], block_starts + BLOCK_SIZE) - jnp.maximum(start[:, None], block_starts)
        return jnp.outer(*(overlaps / BLOCK_SIZE).clip(0))[..., None]

    opacity = block_mean(alpha[HALO:-HALO, HALO:-HALO].clip(0, 1), BLOCK_SIZE) + 1e-6
    activations = objective.run_shallow_layers(network.unflatten(), window, np.zeros(2, np.int32), dtype)
    activations |= objective.run_deep_layers(network.unflatten(), activations[objective.LAST_SHALLOW_LAYER], 4)
    statistics, _ = objective.measure_style(activations, window, (opacity * compute_coverage(plan[1], plan[2]))[None])
    # Overlapping windows see the same motif at other offsets, so all their cells may be drawn.
    cell_weights = block_mean(opacity * compute_coverage(size * _FRAME, size * (1 - _FRAME)), 2).ravel() ** 4
    matched = {layer: activations[layer] for layer in objective.MATCHED_LAYERS}
    return Measurement(jax.tree.map(lambda x: x[0], statistics), matched, cell_weights)


def _build_bank(patches: Array, weights: Array) -> PatchBank:
    """Draws `_BANK_SIZE` of `patches` in proportion to `weights`, by systematic sampling."""
    cumulative = jnp.cumsum(weights)
    positions = (np.arange(_BANK_SIZE, dtype=np.float32) + 0.5) / _BANK_SIZE * cumulative[-1]
    patches = patches[jnp.searchsorted(cumulative, positions, method="compare_all")]
    projection = patches[:: _BANK_SIZE // _KEY_SIZE][:_KEY_SIZE].T
    projection = jnp.linalg.qr(patches.T @ (patches @ projection))[0]  # one step of subspace iteration
    return PatchBank(patches, projection, (patches @ projection).T)


@leaf_jit
def _combine_windows(
    batches: list[list[Measurement]],
    mixtures: Array,
    colors: tuple[Array, Array],
    original_sizes: list[Array],
) -> Target:
    """`batches` has the windows of each style, and `mixtures` has each region's weights of the styles."""

    def stack(*parts: Array) -> Array:
        return jnp.stack(parts) if parts[1:] else parts[0]

    styles = jax.tree.map(lambda *x: jnp.stack(x), *(jax.tree.map(stack, *windows) for windows in batches))
    totals = jax.tree.map(lambda x: x.sum(1), styles.statistics)

    def build_region(mixture: Array) -> tuple[tuple[StyleTarget, ...], Array, Array, PatchBank]:
        pooled = jax.tree.map(lambda x: jnp.tensordot(mixture / totals.area * 1e4, x, 1), totals)
        layers = tuple(map(build_style_target, pooled.layers))
        features = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), styles.matched_activations)
        patches = jax.vmap(objective.describe_patches, (0, None))(features, layers)
        weights = styles.cell_weights * (mixture / (styles.cell_weights.sum((1, 2)) + 1e-30))[:, None, None]
        bank = _build_bank(jax.lax.collapse(patches, 0, 2), weights.ravel())
        return layers, pooled.palette / pooled.area, pooled.roughness / pooled.area, bank

    layers, palette, roughness, bank = jax.vmap(build_region)(mixtures)
    smallness = mixtures.mean(0) @ ramp(jnp.stack(original_sizes).prod(1) ** 0.5, *_THUMBNAIL_SIZES)
    roughness *= 1 + 20 * smallness  # an enlarged thumbnail's own would allow no sharp edge
    return Target(layers, palette, roughness, bank, mixtures @ colors[0], colors[1], _THUMBNAIL_DETAIL * smallness)


def _measure_paper(color: Array, alpha: Array) -> Array:
    """Returns the colour of a style's lightest neutral areas, and whether enough of it has just that colour."""
    color, alpha = (trim_edges(x, len(x) // 8) for x in (color, alpha))  # a white mount is no bare paper
    luma = luminance(color)
    lightest = alpha * luma**24
    paper = (color * lightest).sum((0, 1)) / (lightest.sum() + 1e-30)
    is_bare = ramp(jnp.abs(color - paper).max(-1, keepdims=True), 0.09, 0.045)
    is_paper_color = ramp(luminance(paper)[0], 0.8, 0.86) * ramp(jnp.ptp(paper), 0.3, 0.22)
    return jnp.append(paper, is_paper_color * ramp((alpha * is_bare).sum() / alpha.sum(), *_PAPER_FRACTIONS))


@leaf_jit
def _analyze_colors(
    copies: list[tuple[Array, Array]], weights: Array, content: tuple[Array, Array | None] | None
) -> tuple[list[Array], tuple[Array, Array]]:
    """Returns each style's affine map to the colours of `content`, if that is given; their papers; and colour axes."""
    sample = Tile((0, 0), _SAMPLE_SIZE, _SAMPLE_SIZE)
    recolorings, papers, color_sums = [], [], []
    for image in sample.read([Raster(copy, get_copy_size(size)) for copy, size in copies]):
        color, alpha = image[..., :3], image[..., 3:].clip(0) + 1e-6
        matrix, offset, sums = jnp.eye(3), jnp.zeros(3), compute_feature_sums(color, alpha)
        papers.append(_measure_paper(color, alpha) * (content is None))
        if content is not None:
            mean, covariance = sums.moments()
            sums = compute_feature_sums(
                content[0], None if content[1] is None else content[1].sum(-1, keepdims=True).clip(0)
            )
            new_mean, new_covariance = sums.moments()
            # The strokes keep at most their own contrast, or their grain would be amplified.
            new_covariance *= jnp.minimum(covariance.trace() / (new_covariance.trace() + 1e-9), 1)
            matrix = (
                compute_matrix_roots(covariance, _COLOR_RIDGE)[1]
                @ compute_matrix_roots(new_covariance, _COLOR_RIDGE)[0]
            )
            offset = new_mean - mean @ matrix
        recolorings.append(jnp.concatenate([matrix, offset[None]]))
        color_sums.append(jax.tree.map(functools.partial(jnp.multiply, 1e4 / (sums.weight[0] + 1e-6)), sums))
    pooled: FeatureSums = jax.tree.map(lambda *x: jnp.tensordot(weights, jnp.stack(x), 1), *color_sums)
    return recolorings, (jnp.stack(papers), compute_color_axes(pooled.moments()[1]))


class StyleTargets:
    """Builds each level's target, and keeps those that other images can share."""

    def __init__(self, styles: Sequence[StyleImage], weights: Array, dtype: str) -> None:
        self._styles, self._weights, self.dtype = styles, weights, dtype
        self.network = flatten_module(load_loss_network())
        self._cache = {} if styles[1:] else styles[0].target_cache

    def get(self, tiler: Tiler, level: Level, guidance: Guidance) -> Target:
        sizes = [_get_style_size(style.size, level) for style in self._styles]
        region_count = guidance.regions.pixels.shape[-1] if guidance.regions else 1
        if guidance.controls.preserve_color:
            content = Tile((0, 0), _SAMPLE_SIZE, _SAMPLE_SIZE).read((guidance.content, guidance.regions))
            target = self._build(tiler, sizes, region_count, content)
        else:
            key = object() if is_traced(sizes) else (np.ravel(sizes).tobytes(), region_count, self.dtype)
            target = self._cache[key] = self._cache.get(key) or self._build(tiler, sizes, region_count, None)
        layer_count, has_matching, _ = level.architecture
        return target._replace(layers=target.layers[:layer_count], bank=target.bank if has_matching else None)

    def _build(self, tiler: Tiler, sizes: list[Array], region_count: int, content: object) -> Target:
        recolorings, colors = _analyze_colors([style[:2] for style in self._styles], self._weights, content)
        measure = functools.partial(self._measure, Tiler(tiler.tile_shape, tiler.is_fused))
        mixtures = np.eye(region_count, dtype="f4") if region_count > 1 else self._weights[None] / self._weights.sum()
        batches = list(map(measure, self._styles, sizes, recolorings))
        return _combine_windows(batches, mixtures, colors, [style.size for style in self._styles])

    def _measure(self, tiler: Tiler, style: StyleImage, size: Array, recoloring: Array) -> Sequence[Measurement]:
        copy_size = get_copy_size(style.size)  # as arrays, it is data for an accelerator's one program
        raster = Raster(style.copy, jax.device_put(copy_size) if tiler.is_fused else copy_size)
        if style.get_full_resolution and not is_traced(size) and math.prod(size.tolist()) > _MAX_COPY_AREA:
            raster = tiler.resize(style.get_full_resolution(), tuple(size.tolist()))

        def measure_window(plan: Array) -> Measurement:
            pixels = _get_tile(plan, size).read(raster)
            return _measure_window(self.network, pixels, plan, size, recoloring, dtype=self.dtype)

        return tiler.stack(measure_window, _plan_windows(size))


def _get_style_size(size: Array, level: Level) -> Array:
    """Returns the size at which `level` sees a style. Scales are rounded, so that similar images share them."""
    xp = get_namespace(size, level.style_zoom)
    size = xp.asarray(size)
    side = 2 ** (xp.round(4 * xp.log2(math.sqrt(math.prod(level.size)) * level.style_zoom)) / 4)
    style_side = xp.sqrt(size[0] * size[1])
    max_side = xp.maximum(
        level.max_style_enlargement * style_side, xp.minimum(_SMOOTH_ENLARGEMENT * style_side, _SMOOTH_SIZE)
    )
    return _scale_style_size(size, xp.minimum(xp.minimum(side, MAX_STYLE_SIZE), max_side) / style_side)


def _scale_style_size(size: Array | np.ndarray, scale: Array) -> Array:
    xp = get_namespace(size, scale)
    scale = xp.where(xp.abs(scale - 1) < _MAX_IGNORED_SCALING, 1, scale)
    return xp.maximum(xp.round(size * scale), _MIN_STYLE_SIZE).astype(np.int32)
