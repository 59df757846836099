"""The one path from content to result. `render`, `Stylizer`, video and export differ only in their tiler and hooks."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.controls import MAX_WORKING_SIZE, Controls
from jaxstyle.inference.draft import AdjustStatistics, DraftNetwork
from jaxstyle.inference.layers import Layers, make_periodic, resize_layers, split_alpha
from jaxstyle.inference.postprocess import postprocess, restore_broad_colors, restore_color
from jaxstyle.inference.style import STYLE_SIZE, EncodedStyle, StyleSource, encode_source
from jaxstyle.io.arrays import Size, scale_size
from jaxstyle.models.base import Model
from jaxstyle.models.color import ColorModel
from jaxstyle.ops.indexing import get_namespace
from jaxstyle.refinement.guidance import Guidance, build_guidance
from jaxstyle.refinement.level import refine_level
from jaxstyle.refinement.schedule import get_base_size, plan_levels
from jaxstyle.refinement.targets import StyleTargets, get_copy_size
from jaxstyle.runtime.rasters import Raster, Tile
from jaxstyle.runtime.tiling import Tiler


class Hooks(NamedTuple):
    """What a caller that is not traced may add."""

    adjust_statistics: AdjustStatistics | None = None
    find_detail: Callable[[Raster], Callable[[], Raster]] | None = None  # starts a search, and returns its getter
    watch: Callable[[Raster], None] | None = None


NO_HOOKS = Hooks()


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """A model with its styles and controls, any of which may be traced."""

    network: DraftNetwork
    controls: Controls
    weights: Array
    targets: StyleTargets | None  # None for a draft

    @classmethod
    def create(
        cls, tiler: Tiler, model: Model, styles: Sequence[EncodedStyle | StyleSource], controls: Controls
    ) -> Pipeline:
        if model.spec.takes_style and controls.branch == "color":
            model, styles = ColorModel(), [_get_source(tiler, style) for style in styles]
        network = DraftNetwork.create(model, controls)
        encoded = [x if isinstance(x, EncodedStyle) else encode_source(tiler, network, x) for x in styles]
        weights = [1] * max(len(styles), 1) if controls.weights is None else controls.weights
        weights = get_namespace(weights).asarray(weights)
        weights = (weights / weights.max()).astype(np.float32)
        targets = None
        if controls.quality != "draft":
            targets = StyleTargets([x.get_refinement_image() for x in encoded], weights, network.config.dtype)
        return cls(network.with_styles([x.style for x in encoded], weights), controls, weights, targets)

    def get_working_size(self, size: Size) -> Size:
        """Returns the size that is stylized. The result is enlarged from there."""
        stroke, quality = self.controls.stroke, self.controls.quality
        if quality == "best" or (quality == "draft" and stroke == 1):
            return size
        return scale_size(size, 1 / stroke if stroke and quality == "draft" else min(MAX_WORKING_SIZE / max(size), 1))

    def compute_draft(
        self, tiler: Tiler, layers: Layers[Raster], adjust_statistics: AdjustStatistics | None = None
    ) -> list[Raster]:
        """Returns the image of each branch, at the size of `layers`."""
        drafts = self.network.compute_draft(tiler, layers, adjust_statistics)
        if self.controls.tileable:
            drafts = list(map(make_periodic, drafts))
        return [restore_color(tiler, x, layers.color) for x in drafts] if self.controls.preserve_color else drafts

    def postprocess(self, tiler: Tiler, image: Raster, working: Layers[Raster], full: Layers[Raster]) -> Raster:
        """Returns the result in the size and dtype of `full`, from an `image` of the size of `working`."""
        chroma_ranges = None
        if self.targets and not self.controls.preserve_color:  # a draft is already within its styles' range
            chroma_ranges = jnp.stack([style.chroma for style in self.network.styles])
        return postprocess(tiler, image, working, full, self.weights, chroma_ranges, self.controls.strength)

    def compute_guidance(self, tiler: Tiler, working: Layers[Raster], hooks: Hooks = NO_HOOKS) -> Guidance:
        """Returns the draft at the base size, with all else that guides refinement."""
        base = resize_layers(tiler, working, get_base_size(working.color.size))
        get_detail_mask = hooks.find_detail(base.color) if hooks.find_detail else lambda: base.detail_mask
        (draft,) = self.compute_draft(tiler, base, hooks.adjust_statistics)
        return build_guidance(tiler, draft, base.color, base.alpha, base.masks, get_detail_mask(), self.controls)

    def refine(self, tiler: Tiler, working: Layers[Raster], guidance: Guidance, hooks: Hooks = NO_HOOKS) -> Raster:
        """Returns the draft refined, level by level, to the size of `working`."""
        assert self.targets
        image, base = guidance.draft, hooks.watch and resize_layers(tiler, working, guidance.draft.size)

        def watch(image: Raster) -> None:
            if hooks.watch and base:
                hooks.watch(self.postprocess(tiler, tiler.resize(image, base.color.size), base, base))

        for level in plan_levels(working.color.size, self.controls):
            image = refine_level(tiler, level, image, working.color, guidance, self.targets, watch if base else None)
        return restore_broad_colors(tiler, image, guidance.content) if self.controls.preserve_color else image

    def run(self, tiler: Tiler, full: Layers[Raster], hooks: Hooks = NO_HOOKS) -> list[Raster]:
        """Returns the result of each branch, from the layers that `prepare_content` gives."""
        working = resize_layers(tiler, full, self.get_working_size(full.color.size))
        if self.targets is None:
            images = self.compute_draft(tiler, working, hooks.adjust_statistics)
        else:
            images = [self.refine(tiler, working, self.compute_guidance(tiler, working, hooks), hooks)]
        return [self.postprocess(tiler, image, working, full) for image in images]


def _get_source(tiler: Tiler, style: EncodedStyle | StyleSource) -> StyleSource:
    if isinstance(style, StyleSource):
        return style
    if style.source:
        return style.source
    size = STYLE_SIZE, STYLE_SIZE
    pixels = Tile((0, 0), size, size).read(Raster(style.image, get_copy_size(style.size)))
    return StyleSource(split_alpha(tiler, Raster.wrap(pixels.clip(0, 1))), None)
