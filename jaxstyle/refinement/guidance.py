"""What refinement keeps of the content and of the draft, and where."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.controls import Controls
from jaxstyle.io.arrays import scale_size
from jaxstyle.models.base import View
from jaxstyle.ops.cropping import trim_edges
from jaxstyle.ops.filters import box_blur, luminance, ramp
from jaxstyle.runtime.programs import bounded_jit, leaf_jit
from jaxstyle.runtime.rasters import Raster, Tile
from jaxstyle.runtime.tiling import Tiler

_HALO = 6
_MAP_SCALE = 1 / 4
_BUSY_CONTRAST, _BUSY_WEIGHT = 0.03, 0.4
_BLANK_CONTRASTS, _BLANK_LUMINANCES = (0.012, 0.004), (0.7, 0.85)  # from not blank to blank


class Guidance(NamedTuple):
    """Rasters of the base size or smaller, and the controls that every level reads."""

    content: Raster
    draft: Raster
    regions: Raster | None  # a channel for each masked style, or one for transparency
    maps: Raster  # how firmly the draft's colours are kept; the detail mask; where the content is blank
    controls: Controls


@leaf_jit
def _compute_maps(content: Array, detail_mask: Array | None, min_weight: Array) -> Array:
    luma = luminance(content)
    contrast = box_blur(jnp.abs(luma - box_blur(luma, 1)), 1)
    busy = _BUSY_WEIGHT * ramp(box_blur(contrast, 2), 0, _BUSY_CONTRAST) ** 2
    blank = ramp(contrast, *_BLANK_CONTRASTS) * ramp(content.min(-1, keepdims=True), *_BLANK_LUMINANCES)
    blank = box_blur(
        ramp(box_blur(blank, 2), 0.35, 0.9), 2
    )  # paint fades into paper, and a small highlight stays painted
    detail = jnp.zeros_like(luma) if detail_mask is None else detail_mask.clip(0, 1)
    return trim_edges(jnp.concatenate([jnp.maximum(busy, min_weight), detail, blank], -1), _HALO)


@bounded_jit
def _compute_regions(alpha: Array | None, masks: Array | None) -> Array | None:
    return View((), alpha, masks).compute_weights()


def build_guidance(
    tiler: Tiler,
    draft: Raster,
    content: Raster,
    alpha: Raster | None,
    masks: Raster | None,
    detail_mask: Raster | None,
    controls: Controls,
) -> Guidance:
    has_seams = controls.seams == "hard" and max(controls.grid) > 1  # which show only if patches keep their colours
    min_weight = np.float32(_BUSY_WEIGHT * (controls.preserve_color or has_seams))

    def compute_maps(tile: Tile) -> Array:
        return _compute_maps(*tile.expand(_HALO).read((content, detail_mask)), min_weight)

    small_tiler = tiler.shrink()
    maps = small_tiler.assemble(compute_maps, scale_size(content.size, _MAP_SCALE))
    regions = (alpha or masks) and tiler.assemble(lambda tile: _compute_regions(*tile.read((alpha, masks))), draft.size)
    return Guidance(content, draft, regions, maps, controls)
