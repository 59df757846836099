"""Which stylized pixels a frame can reuse, and where they move. Only the content decides, so this runs ahead."""

from typing import NamedTuple

import numpy as np

from jaxstyle.video.filters import (
    box_blur,
    compute_channel_max,
    compute_local_range,
    cv2,
    dilate,
    select_pixels,
    to_grey,
)
from jaxstyle.video.flow import compute_magnitude, compute_strain, estimate_camera_flow, estimate_dense_flow, warp
from jaxstyle.video.warping import MotionLayer, Sampling

_TOLERANCE = 7.0, 0.25  # grey levels, and a fraction of the local contrast
_LABEL_TOLERANCE = 24
_MAX_ERROR = 2  # in tolerances; between 1 and this, a pixel is kept and refined again
_MAX_STRAIN = 0.5  # in one frame
_MIN_OBJECT_MOTION = 0.4  # pixels, relative to the camera's flow
_OUTLINE_RADIUS = 3  # how far an object's strokes extend past it
_INFLUENCE_RADIUS = 10  # and how far it affects other strokes
_DOMINANT_FRACTION = 0.4
_REFRESH_WEIGHT = 0.4
_UPDATE_DECAYS = 1 / 4, 1 / 12  # per frame: on a moving object, whose outline is renewed often, and elsewhere


class FrameMotion(NamedTuple):
    """The steps that take the foreground and background buffers to a new frame."""

    foreground: Sampling | None
    background: Sampling | None
    from_background: np.ndarray  # where the background buffer replaces the foreground's, before refinement
    is_uncovered: np.ndarray  # where neither holds the content
    is_moving: np.ndarray  # relative to the camera
    update_mask: np.ndarray
    to_background: np.ndarray  # where the result is stored in the background buffer


def _is_dominant(mask: np.ndarray, radius: int) -> np.ndarray:
    """Returns where much of the neighbourhood is in `mask`. A speckled choice of buffers would break strokes."""
    return box_blur(mask.view(np.uint8) * np.uint8(255), radius) > 255 * _DOMINANT_FRACTION


class _Reference:
    """A new frame, to which warped content is compared."""

    def __init__(self, content: np.ndarray, labels: np.ndarray) -> None:
        self._labels, (self._colors, self._contrast) = labels, self._describe(content)

    @staticmethod
    def _describe(content: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        colors = box_blur(content, 1)
        return colors + np.float32(8), compute_local_range(to_grey(colors), 1)

    def compute_error(self, content: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the difference in tolerances. A change of exposure does not count."""
        colors, contrast = self._describe(content)
        gain = np.median(self._colors[::8, ::8] / colors[::8, ::8], (0, 1)).clip(0.5, 2)
        tolerance = _TOLERANCE[0] + np.float32(_TOLERANCE[1]) * np.minimum(contrast, self._contrast)
        error = compute_channel_max(cv2.absdiff(self._colors, cv2.transform(colors, np.diag(gain)))) / tolerance
        return np.maximum(box_blur(error, 1), cv2.absdiff(labels, self._labels) / np.float32(_LABEL_TOLERANCE))


class MotionTracker:
    """The foreground layer follows the dense flow. The background layer follows the camera, and outlasts occlusion."""

    def __init__(self) -> None:
        self._foreground, self._background = MotionLayer(), MotionLayer()

    def start_scene(self, content: np.ndarray, labels: np.ndarray) -> None:
        # Uneven initial distortion spreads the refreshing over time.
        distortion = cv2.resize(np.random.default_rng(0).random((9, 9), np.float32), labels.shape[::-1])
        for layer in (self._foreground, self._background):
            layer.start_scene(content, labels, distortion / 2)

    def has_pending_update(self) -> bool:
        return bool(self._foreground.update_mask.any())

    def track(self, content: np.ndarray, labels: np.ndarray) -> FrameMotion:
        """Moves to a new frame. `labels` is a uint8 map that tells the masks' regions apart."""
        front, back, reference = self._foreground, self._background, _Reference(content, labels)

        def is_explained_by(flow: np.ndarray) -> np.ndarray:
            return reference.compute_error(warp(front.image, flow), labels) < 1

        # The old content has moved with the result, so these flows also correct the errors of earlier ones.
        greys = to_grey(front.image), to_grey(content)
        camera_flow, flow = estimate_camera_flow(*greys), estimate_dense_flow(*greys)
        background = back.move(camera_flow, camera_strain := compute_strain(camera_flow))
        back_error = reference.compute_error(back.image, back.guide)
        is_moving = compute_magnitude(flow - camera_flow) > _MIN_OBJECT_MOTION
        is_overtaken = _is_dominant((back_error > 1) & is_moving & is_explained_by(flow), _OUTLINE_RADIUS)
        is_occluded = ((back_error > _MAX_ERROR) | is_overtaken) & ~back.is_empty
        from_background = ~dilate(is_occluded, _OUTLINE_RADIUS) & ~back.is_empty
        from_background &= _is_dominant(from_background, _INFLUENCE_RADIUS)
        # Where something has just been uncovered, the dense flow is unreliable.
        is_moving &= ~((back.is_empty | (front.update_mask > 0)) & is_explained_by(camera_flow))
        is_moving = (is_moving | _is_dominant(is_moving, _INFLUENCE_RADIUS)) & ~from_background
        strain = np.where(is_moving, compute_strain(flow), camera_strain)
        foreground = front.move(select_pixels(is_moving, flow, camera_flow), strain)

        error = reference.compute_error(front.image, front.guide)
        is_lost = dilate(_is_dominant((error > _MAX_ERROR) | (strain > _MAX_STRAIN), 2) | front.is_empty, 1)
        is_restored = (is_lost | (error > 1)) & (back_error < 1) & ~back.is_empty
        from_background |= is_restored & _is_dominant(is_restored | from_background, _INFLUENCE_RADIUS)
        is_uncovered = is_lost & ~from_background
        errors = np.maximum(back.distortion, back_error), np.maximum(front.distortion, error)
        is_stale = np.where(from_background, *errors) > 1
        front.distortion[is_stale | is_uncovered | from_background] = back.distortion[back.distortion > 1] = 0
        weights = np.where(from_background, back.update_mask, front.update_mask)
        weights = np.maximum(weights, np.maximum(is_uncovered, np.float32(_REFRESH_WEIGHT) * is_stale))
        # The update spreads a little, so that strokes join up.
        update_mask = np.maximum(weights, box_blur(weights, _OUTLINE_RADIUS) * dilate(weights > 0, _OUTLINE_RADIUS))

        weights = np.maximum(weights - np.where(is_moving, *_UPDATE_DECAYS).astype(np.float32), 0)
        front.assign(back.image, back.guide, weights, from_background)
        front.assign(content, labels, weights, update_mask > 0)
        is_settled = ~dilate(is_moving, _INFLUENCE_RADIUS) & ~from_background & (back.is_empty | (weights == 0))
        # What the background held there has gone permanently, and so is the outline around it.
        back.is_empty = back.is_empty | dilate(is_settled & is_occluded, _OUTLINE_RADIUS) & ~from_background
        to_background = is_settled | from_background & (update_mask > 0)
        back.assign(front.image, front.guide, weights, to_background)
        return FrameMotion(foreground, background, from_background, is_uncovered, is_moving, update_mask, to_background)
