"""Refining a frame from the warped result of the last one, inside the update mask only."""

from typing import NamedTuple

import numpy as np

from jaxstyle.inference.pipeline import Pipeline
from jaxstyle.ops.filters import ramp
from jaxstyle.refinement.guidance import Guidance
from jaxstyle.refinement.level import refine_level
from jaxstyle.refinement.schedule import plan_levels
from jaxstyle.runtime.rasters import Raster, download, to_raster
from jaxstyle.runtime.tiling import Tiler
from jaxstyle.video.filters import box_blur, cv2, select_pixels, to_grey
from jaxstyle.video.tracking import FrameMotion
from jaxstyle.video.warping import WarpBuffer

_STEP_COUNT = 2  # at each level; a pixel stays in the update mask for several frames
_LEARNING_RATE_SCALE = 0.6
_FILL_NOISE = 7  # grey levels; from a smooth start, strokes would grow along the network's lattice
_RECENT_WEIGHT_RANGE = 0.5, 0.8  # of the update mask
_MIN_COMPOSED_FRACTION = 0.15  # of a frame
_LOW_PASS_REDUCTION = 4


class StylizedFrame(NamedTuple):
    """Both are uint8, at the working size."""

    image: np.ndarray
    draft: np.ndarray


def _resize(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(image, size[1::-1], interpolation=cv2.INTER_AREA if size[0] < len(image) else cv2.INTER_CUBIC)


def _compute_low_pass_difference(first: np.ndarray, second: np.ndarray, mask: np.ndarray, radius: int) -> np.ndarray:
    """Returns the mean of `first - second` inside `mask`, around each pixel."""
    size = tuple(-(-length // _LOW_PASS_REDUCTION) for length in mask.shape)
    parts = cv2.subtract(first, second, mask=mask.view(np.uint8), dtype=cv2.CV_32F), mask.astype(np.float32)
    radius //= _LOW_PASS_REDUCTION
    difference, weight = (box_blur(box_blur(_resize(x, size), radius), radius) for x in parts)
    return cv2.resize(difference / (weight[..., None] + 0.01), mask.shape[::-1])


def _compose_start(old: WarpBuffer, draft: np.ndarray, content: np.ndarray, is_uncovered: np.ndarray) -> np.ndarray:
    """Returns floats. Reused pixels follow the draft's low frequencies, so fades show and nothing drifts.

    Uncovered pixels are the draft, tinted like their surroundings. Their finest detail is the content's, since the
    draft's would leave ripples where an outline has passed.
    """
    radius, luma = max(is_uncovered.shape) // 8, to_grey(content)
    image = old.image + _compute_low_pass_difference(draft, old.guide, ~is_uncovered, radius)
    noise = _FILL_NOISE * np.random.default_rng(luma.sum()).standard_normal(luma.shape, np.float32)
    detail = (cv2.subtract(luma, box_blur(luma, 1), dtype=cv2.CV_32F) + noise)[..., None]
    filling = box_blur(draft, 2) + detail + _compute_low_pass_difference(image, draft, ~is_uncovered, radius // 4)
    return select_pixels(is_uncovered, filling, image) / 255


def update_image(
    pipeline: Pipeline, tiler: Tiler, image: np.ndarray, content: Raster, guidance: Guidance, update_mask: np.ndarray
) -> np.ndarray:
    """Refines a resized copy of the float `image` at each level that is needed, and adds the change to it."""
    assert pipeline.targets
    for level in plan_levels(content.size, pipeline.controls):
        start, mask = (_resize(x, level.size).clip(0, 1) for x in (image, update_mask))
        if level.architecture.has_matching:  # these levels compose, which an outline or a refresh does not need
            mask = mask * ramp(box_blur(mask, 2), *_RECENT_WEIGHT_RANGE)
            if mask.mean() < _MIN_COMPOSED_FRACTION:
                continue
        learning_rate = _LEARNING_RATE_SCALE * level.settings.learning_rate
        settings = level.settings._replace(learning_rate=learning_rate, noise=0, detail_weight=0, blur=0)
        level = level._replace(step_count=_STEP_COUNT, settings=settings)
        arguments = to_raster(start), content, guidance, pipeline.targets
        result = download(refine_level(tiler, level, *arguments, update_mask=to_raster(mask[..., None])))
        change = _resize(result / np.float32(np.iinfo(result.dtype).max) - start, image.shape)
        image = cv2.add(image, change, image.copy(), (update_mask > 0).view(np.uint8))
    return image


class ResultBuffers:
    """The last result and its draft, in the two layers of `MotionTracker`."""

    def __init__(self) -> None:
        self._foreground, self._background = WarpBuffer(cv2.INTER_LANCZOS4), WarpBuffer(cv2.INTER_LANCZOS4)

    def start_scene(self, frame: StylizedFrame) -> None:
        self._foreground.reset(*frame)
        self._background.reset(*frame)

    def advance(self, motion: FrameMotion, draft: np.ndarray, content: np.ndarray) -> np.ndarray:
        """Moves to a new frame, and returns its start image as floats."""
        self._foreground.resample(motion.foreground)
        self._background.resample(motion.background)
        self._foreground.paste(self._background.image, self._background.guide, motion.from_background)
        return _compose_start(self._foreground, draft, content, motion.is_uncovered)

    def store(self, motion: FrameMotion, frame: StylizedFrame) -> None:
        self._foreground.paste(*frame, motion.update_mask > 0)
        self._background.paste(self._foreground.image, self._foreground.guide, motion.to_background)
