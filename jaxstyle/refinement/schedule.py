"""The sizes at which an image is refined, and the settings of each. docs/refinement.md explains them."""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxstyle.controls import Controls
from jaxstyle.io.arrays import Size, scale_size
from jaxstyle.ops.indexing import get_namespace

type Scalar = float | Array

BASE_SIZE = 512  # the composition is decided at this size squared
TILE_SIZE = 128
_MIN_LEVEL_SIZE = 40  # below this, the loss network sees too few cells
_MIN_MATCHED_REDUCTION = 1.5
_DRAFT_PASS_PIXELS = 2 * BASE_SIZE**2  # one step on this many pixels takes about as long as a pass of the draft


class Architecture(NamedTuple):
    """What determines a level's compiled programs."""

    layer_count: int  # of the loss network's style layers; from the third, the last has the content term
    has_matching: bool
    shift_count: int


class Settings(NamedTuple):
    """A level's values, which may be traced."""

    learning_rate: Scalar
    band_gains: tuple[Scalar, ...] = (0.55, 0.8, 0.5, 0.35)
    minor_axis_gain: Scalar = 0.5  # of the finest band, along the style's two weaker colour axes
    b1: Scalar = 0.55
    b2: Scalar = 0.8
    floor: Scalar = 0.25
    # The start image.
    blur: Scalar = 0.0  # a negative one sharpens
    detail_weight: Scalar = 0.3
    noise: Scalar = 0.0
    # The objective.
    style_weights: tuple[Scalar, ...] = (1.2, 1.3, 1.3, 1.4)  # a level ignores those past its `layer_count`
    matching_weight: Scalar = 0.0
    content_weight: Scalar = 3.0
    tone_weight: Scalar = 0.35
    chroma_weight: Scalar = 50.0
    palette_weight: Scalar = 3.0
    layout_weight: Scalar = 10.0
    roughness_weight: Scalar = 1.0
    fidelity: Scalar = 1.0  # scales the terms that keep the content, outside the detail mask


class Level(NamedTuple):
    size: Size
    step_count: Scalar
    style_zoom: Scalar  # the style is seen at the level's area times the square of this
    max_style_enlargement: float
    architecture: Architecture
    settings: Settings

    @property
    def step_work(self) -> float:
        return math.prod(self.size) / _DRAFT_PASS_PIXELS


_COARSE, _FINE, _FINEST = Architecture(4, True, 4), Architecture(3, False, 2), Architecture(2, False, 4)
_FIRST_SETTINGS = Settings(0.032, noise=0.06, detail_weight=0.0, matching_weight=3.0)
_SECOND_SETTINGS = Settings(0.026, blur=-0.3, noise=0.01, matching_weight=4.0)
_BASE_SETTINGS = Settings(
    0.019,
    band_gains=(0.62, 0.7, 0.42, 0.28),
    b1=0.35,
    b2=0.9,
    floor=0.7,
    blur=-0.55,
    detail_weight=0.8,
    style_weights=(1.5, 1.7, 1.5, 1.4),
    chroma_weight=30.0,
    content_weight=1.05,
    layout_weight=6.0,
)
_STEP_COUNTS = 24, 16, 9
_POLISH_SETTINGS = Settings(
    0.012,
    band_gains=(0.4, 0.8, 0.6, 0.4),
    b1=0.7,
    floor=0.7,
    detail_weight=0.0,
    matching_weight=6.0,
    content_weight=2.0,
)
_SHARPENING_SETTINGS = _BASE_SETTINGS._replace(detail_weight=0.15, content_weight=0.6, layout_weight=10.0)
# The step count, learning rate, blur and architecture of each further doubling of the sides.
_SHARPENING = {
    "good": [(5, 0.015, 0.4, _FINE), (4, 0.012, 0.2, _FINE)],
    "best": [(8, 0.014, 0.5, _FINE), (5, 0.012, 0.3, _FINE), (2, 0.009, -0.4, _FINEST)],
}


def get_base_size(size: Size) -> Size:
    """Returns the size of the draft and of the composition: the same for an image and for its copy of this size."""
    is_within_rounding = (size[0] - 1) * (size[1] - 1) <= BASE_SIZE**2
    return size if is_within_rounding else scale_size(size, BASE_SIZE / math.sqrt(size[0] * size[1]))


def _fit_tiles(size: Size) -> Size:
    """Returns `size`, reduced by up to a seventh if that saves a row or column of tiles."""
    factors = [1.0, *(length // TILE_SIZE * TILE_SIZE / length for length in size)]
    sizes = [scale_size(size, factor) for factor in sorted(factors, reverse=True) if factor >= 6 / 7]
    return min(sizes, key=lambda size: math.prod(math.ceil(length / TILE_SIZE) for length in size))


def _grow(start: Size, stop: Size) -> list[Size]:
    """Returns the sizes after `start` that lead to `stop`, each about twice the last."""
    growth = max(stop) / max(start)
    count = max(round(math.log2(growth)), 1) if start != stop else 0
    return [scale_size(stop, growth ** ((index + 1) / count - 1)) for index in range(count)]


def _interpolate(abstraction: Scalar, low: float, default: float, high: float) -> Array:
    """Returns a setting from its values at an abstraction of 0, 0.5 and 1."""
    xp = get_namespace(abstraction)
    return xp.interp(abstraction, xp.asarray([0, 0.5, 1]), xp.asarray([low, default, high], np.float32))


def _apply_abstraction(level: Level, abstraction: Scalar) -> Level:
    settings = level.settings._replace(fidelity=_interpolate(abstraction, 2.6, 1.0, 0.35))
    if level.settings.noise == 0:  # the composition is already decided
        return level._replace(settings=settings)
    return level._replace(
        step_count=(_interpolate(abstraction, 0.6, 1.0, 2.0) * level.step_count).round().astype(np.int32),
        style_zoom=level.style_zoom * _interpolate(abstraction, 0.8, 1.0, 1.15),
        settings=settings._replace(
            matching_weight=settings.matching_weight * _interpolate(abstraction, 0.15, 1.0, 2.2)
        ),
    )


def plan_levels(size: Size, controls: Controls) -> list[Level]:
    """Returns the levels, coarse to fine, that end at `size`."""
    base_size, stroke, is_best = get_base_size(size), controls.stroke or 1, controls.quality == "best"
    # Large strokes come from a composition that is decided at a smaller size.
    reduction = max(min(stroke, math.sqrt(math.prod(base_size)) / _MIN_LEVEL_SIZE / 2), 1)
    draft_size, base_size = base_size, scale_size(base_size, 1 / reduction)
    levels = [
        Level(_fit_tiles(scale_size(base_size, 1 / 4)), _STEP_COUNTS[0], 1.4 * stroke, 3, _COARSE, _FIRST_SETTINGS),
        Level(_fit_tiles(scale_size(base_size, 1 / 2)), _STEP_COUNTS[1], 1.4 * stroke, 2.5, _COARSE, _SECOND_SETTINGS),
        Level(base_size, _STEP_COUNTS[2], stroke, 2, _FINE, _BASE_SETTINGS),
    ]
    if reduction > _MIN_MATCHED_REDUCTION:  # the style's motifs are then large enough to match here too
        levels[-1] = Level(base_size, _STEP_COUNTS[1], 1.2 * stroke, 2.5, _COARSE, _SECOND_SETTINGS)
    levels = [level for level in levels[:-1] if math.prod(level.size) >= _MIN_LEVEL_SIZE**2] + levels[-1:]
    first_settings = levels[0].settings._replace(noise=_FIRST_SETTINGS.noise, detail_weight=0.0)
    levels[0] = levels[0]._replace(settings=first_settings)
    if is_best:
        levels.append(Level(base_size, 40, 1.3 * stroke, 2, _COARSE, _POLISH_SETTINGS))
    # Large strokes are sharpened up to the draft's size, and all strokes from there to the final size.
    enlarged_settings = _BASE_SETTINGS._replace(blur=-1.2, detail_weight=0.3, content_weight=0.35, tone_weight=0.1)
    levels += [Level(x, _STEP_COUNTS[2], stroke, 1.5, _FINE, enlarged_settings) for x in _grow(base_size, draft_size)]
    table = _SHARPENING[controls.quality]
    for index, level_size in enumerate(_grow(draft_size, size)):
        step_count, learning_rate, blur, architecture = table[min(index, len(table) - 1)]
        blur *= min(max(size) / max(draft_size) - 1, 1)
        settings = _SHARPENING_SETTINGS._replace(learning_rate=learning_rate, blur=blur)
        levels.append(Level(level_size, step_count, stroke, 1.3, architecture, settings))
    if controls.preserve_color:
        levels = [
            level._replace(settings=level.settings._replace(palette_weight=0.0, chroma_weight=150.0))
            for level in levels
        ]
    return [_apply_abstraction(level, controls.abstraction) for level in levels]
