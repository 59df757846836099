"""The pipeline of `Stylizer` for the frames of one video, in order."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxstyle.errors import InputError
from jaxstyle.inference.layers import Layers, resize_layers, split_alpha
from jaxstyle.inference.pipeline import Hooks
from jaxstyle.inference.stylizer import Stylizer, find_faces
from jaxstyle.io.arrays import resize, to_float, to_uint8
from jaxstyle.refinement.schedule import get_base_size
from jaxstyle.runtime.rasters import Raster, download, to_raster
from jaxstyle.runtime.tiling import Tiler
from jaxstyle.video.denoising import DraftSmoother, TemporalDenoiser, pool_cells
from jaxstyle.video.filters import UNSET, box_blur, cv2, select_pixels
from jaxstyle.video.refinement import ResultBuffers, StylizedFrame, update_image
from jaxstyle.video.scenes import BarDetector, RunningMoments, SceneChange, SceneDetector
from jaxstyle.video.tracking import FrameMotion, MotionTracker

_MAX_SIZE = 16_000  # OpenCV's warps index two stacked frames with 16 bits
_FACE_INTERVAL = 8  # frames
_MAX_UNCOVERED_FRACTION = 0.6  # a frame with more is refined like a still image
_MIN_LABEL_CHANGE = 8
_MOVING_DETAIL = 0.5


class TemporalState:
    """Everything that a frame takes over from those before it, as nested objects of arrays and numbers."""

    def __init__(self) -> None:
        # Of `FrameStylizer.prepare`.
        self.denoiser, self.tracker = TemporalDenoiser(), MotionTracker()
        self.scene_detector, self.bar_detector = SceneDetector(), BarDetector()
        self.labels = self.face_mask = UNSET
        self.update_count = 0  # since the last frame that was refined like a still image
        # Of `FrameStylizer.stylize`.
        self.moments, self.smoother, self.buffers = RunningMoments(), DraftSmoother(), ResultBuffers()
        self.image = UNSET  # before postprocessing; the branches are concatenated channels


class FrameInputs(NamedTuple):
    tiler: Tiler
    full: Layers[Raster]  # what the result is mixed with
    working: Layers[Raster]
    scene: SceneChange
    rates: np.ndarray  # from `TemporalDenoiser`
    is_changed: bool
    motion: FrameMotion | None = None  # None if the frame is refined like a still image
    detail_mask: np.ndarray = UNSET


def _compute_labels(layers: Layers[Raster]) -> np.ndarray:
    """Returns a uint8 map with one level for each mask's region, and 0 where nothing is stylized."""
    masks = download(layers.masks) if layers.masks else np.full((*layers.color.size, 1), 255, np.uint8)
    labels = masks @ np.linspace(1, 0, masks.shape[-1], endpoint=False, dtype=np.float32) / 255
    return to_uint8(labels * to_float(download(layers.alpha))[..., 0] if layers.alpha else labels)


class FrameStylizer:
    """`prepare` and `stylize` share no state, so the first may run ahead on another thread."""

    def __init__(self, stylizer: Stylizer) -> None:
        self._stylizer, self._pipeline, self.state = stylizer, stylizer.pipeline, TemporalState()

    def prepare(self, pixels: np.ndarray, seconds: float, masks: Mapping[str, object] | None = None) -> FrameInputs:
        """Denoises a frame and tracks its motion. `masks` are keywords for `Stylizer.with_masks`."""
        state, stylizer = self.state, self._stylizer.with_masks(**masks or {})
        full = stylizer.prepare(tiler := stylizer.get_tiler(pixels.shape[:2]), pixels)
        if max(size := full.color.size) > _MAX_SIZE:
            raise InputError(f"a side of a video is at most {_MAX_SIZE} pixels, got {size[1]}x{size[0]}")
        original = download(full.color)
        denoised, rates = state.denoiser.denoise(original)
        scene = state.scene_detector.update(denoised, seconds)
        content = full._replace(color=to_raster(denoised))
        if (active := state.bar_detector.update(denoised, scene.is_cut)) is not None and not full.alpha:
            # The bars count as transparent in the statistics, and as unmasked in the result.
            content = Layers(*split_alpha(tiler, content.color, to_raster(active))[:2], *content[2:])
            full = full._replace(masks=to_raster(np.minimum(download(full.masks), active) if full.masks else active))
        # What is not stylized keeps its grain.
        is_stylized = download(full.masks).any(-1) if full.masks else np.ones(size, bool)
        is_stylized &= bool(stylizer.controls.strength)
        full = full._replace(color=to_raster(select_pixels(is_stylized, denoised, original)))

        working = resize_layers(tiler, content, self._pipeline.get_working_size(size))
        labels, old_labels = _compute_labels(working), state.labels
        state.labels = labels
        if old_labels.size:
            is_relabeled = pool_cells(cv2.absdiff(labels, old_labels)) > _MIN_LABEL_CHANGE
            rates = np.maximum(rates, cv2.resize(is_relabeled.astype(np.float32), rates.shape[::-1]))
        is_changed = rates.any() or not scene.is_converged or state.tracker.has_pending_update()
        inputs = FrameInputs(tiler, full, working, scene, rates, bool(is_changed))
        return self._track(inputs, labels) if self._pipeline.targets and is_changed else inputs

    def _track(self, inputs: FrameInputs, labels: np.ndarray) -> FrameInputs:
        state, (color, _, _, given_mask) = self.state, inputs.working
        content, base_size = download(color), get_base_size(color.size)
        motion = None if inputs.scene.is_cut else state.tracker.track(content, labels)
        state.update_count += 1
        if not motion or motion.is_uncovered.mean() > _MAX_UNCOVERED_FRACTION:
            state.tracker.start_scene(content, labels)
            motion, state.update_count = None, 0
        if self._stylizer.detects_faces and state.update_count % _FACE_INTERVAL == 0:
            state.face_mask = download(find_faces(inputs.tiler.resize(color, base_size))())
        masks = [state.face_mask if state.face_mask.size else np.zeros((*base_size, 1), np.float32)]
        if given_mask:
            masks.append(to_float(download(inputs.tiler.resize(given_mask, base_size))))
        if motion:  # a moving object is refined for as long as it is in view, and would dissolve
            moving = _MOVING_DETAIL * box_blur(motion.is_moving.astype(np.float32), 2)
            masks.append(resize(moving[..., None], base_size))
        return inputs._replace(motion=motion, detail_mask=np.maximum.reduce(masks))

    def _refine(self, inputs: FrameInputs, hooks: Hooks) -> np.ndarray:
        pipeline, buffers, (tiler, _, working, *_), motion = self._pipeline, self.state.buffers, inputs, inputs.motion
        hooks = hooks._replace(find_detail=lambda _: lambda: to_raster(inputs.detail_mask))
        guidance = pipeline.compute_guidance(tiler, working, hooks)
        draft = resize(to_uint8(download(guidance.draft)), working.color.size)
        if not motion:
            image = to_uint8(download(pipeline.refine(tiler, working, guidance, hooks)) / np.float32(2**16 - 1))
            buffers.start_scene(StylizedFrame(image, draft))
            return image
        image = buffers.advance(motion, draft, download(working.color))
        if motion.update_mask.any():
            image = update_image(pipeline, tiler, image, working.color, guidance, motion.update_mask)
        buffers.store(motion, frame := StylizedFrame(to_uint8(image), draft))
        return frame.image

    def stylize(self, inputs: FrameInputs) -> list[np.ndarray]:
        """Returns the result of each branch."""
        pipeline, state, (tiler, full, working, *_) = self._pipeline, self.state, inputs
        hooks = Hooks(functools.partial(state.moments.update, rate=inputs.scene.rate))
        if inputs.is_changed and pipeline.targets:
            state.image = self._refine(inputs, hooks)
        elif inputs.is_changed:
            drafts = pipeline.compute_draft(tiler, working, hooks.adjust_statistics)
            # In uint8, the smoother also suppresses changes of a level or two entirely.
            state.image = to_uint8(np.concatenate(list(map(download, drafts)), -1))
        image = state.image if pipeline.targets else state.smoother.smooth(state.image, inputs.rates)
        branches = np.split(image, image.shape[-1] // 3, -1)
        return [download(pipeline.postprocess(tiler, to_raster(branch), working, full)) for branch in branches]
