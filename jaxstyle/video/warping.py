"""Images that follow a flow for many frames and stay sharp.

Each resampling blurs. So flows are composed, and a pixel is sampled from an anchor frame in one step. Only what was
pasted since that frame is sampled from the previous one.
"""

from typing import NamedTuple

import numpy as np

from jaxstyle.video.filters import UNSET, cv2, dilate, select_pixels
from jaxstyle.video.flow import compute_strain, get_pixel_grid, warp

_ANCHOR_INTERVAL = 16  # frames with motion
_KERNEL_RADIUS = 4
_WARP_DISTORTION = 0.002  # of a warp, besides its strain


class Sampling(NamedTuple):
    coordinates: np.ndarray  # in the anchor frame stacked on the previous one, each with `_KERNEL_RADIUS` more rows
    renews_anchor: bool


class WarpBuffer:
    """An `image`, and a `guide` that moves with it and need not stay sharp."""

    def __init__(self, interpolation: int) -> None:
        self._interpolation = interpolation
        self.reset(UNSET, UNSET)

    def reset(self, image: np.ndarray, guide: np.ndarray) -> None:
        self.image = self._anchor_image = image
        self.guide = self._anchor_guide = guide

    def resample(self, sampling: Sampling | None) -> None:
        def sample(anchor: np.ndarray, previous: np.ndarray, interpolation: int) -> np.ndarray:
            padding = _KERNEL_RADIUS, _KERNEL_RADIUS, 0, 0, cv2.BORDER_REPLICATE
            stacked = cv2.vconcat([cv2.copyMakeBorder(x, *padding) for x in (anchor, previous)])
            return cv2.remap(stacked, coordinates, None, interpolation, borderMode=cv2.BORDER_REPLICATE)

        if sampling:
            coordinates, renews_anchor = sampling
            if renews_anchor:
                self.reset(self.image, self.guide)
            self.image = sample(self._anchor_image, self.image, self._interpolation)
            self.guide = sample(self._anchor_guide, self.guide, cv2.INTER_LINEAR)

    def paste(self, image: np.ndarray, guide: np.ndarray, mask: np.ndarray) -> None:
        self.image, self.guide = select_pixels(mask, image, self.image), select_pixels(mask, guide, self.guide)


class MotionLayer(WarpBuffer):
    """Content and its region labels as they were when each pixel was stylized, with that pixel's history."""

    def __init__(self) -> None:
        super().__init__(cv2.INTER_CUBIC)
        self.start_scene(UNSET, UNSET, UNSET)

    def start_scene(self, content: np.ndarray, labels: np.ndarray, distortion: np.ndarray) -> None:
        self.reset(content, labels)
        self.distortion = distortion  # a pixel is refined again when this reaches 1
        self.update_mask = np.zeros_like(distortion)  # the weight of the next refinement
        self.is_empty = np.zeros(distortion.shape, bool)
        self._outside_fraction = np.zeros_like(distortion)
        self._renew_anchor()

    def _renew_anchor(self) -> None:
        self._warp_count, self._is_pasted = 0, np.zeros(self.distortion.shape, bool)
        self._total_flow = np.zeros((*self.distortion.shape, 2), np.float32)

    def move(self, flow: np.ndarray, strain: np.ndarray) -> Sampling | None:
        """Returns the sampling that moves any other buffer in the same way, or None if nothing moves."""
        if not flow.any():
            return None
        if renews_anchor := self._warp_count == _ANCHOR_INTERVAL:
            self._renew_anchor()
        self._warp_count += 1
        self._total_flow = warp(self._total_flow, flow) + flow
        maps = self.update_mask, self.distortion, self.is_empty, self._is_pasted
        self.update_mask, self.distortion, is_empty, is_pasted = (warp(x.astype(np.float32), flow) for x in maps)
        self.distortion += strain + np.float32(_WARP_DISTORTION) * np.logical_or(flow[..., 0], flow[..., 1])
        # A slow pan takes several frames to uncover a pixel.
        self._outside_fraction = 1 - warp(1 - self._outside_fraction, flow, cv2.BORDER_CONSTANT)
        self.is_empty = (is_empty > 0.5) | (self._outside_fraction > 0.5)
        self._outside_fraction[self.is_empty] = 0
        self._is_pasted = (is_pasted > 0.4) | (compute_strain(self._total_flow) > 0.5)

        uses_previous, height = dilate(self._is_pasted, 1), len(flow)
        coordinates = get_pixel_grid(flow.shape[:2]) + select_pixels(uses_previous, flow, self._total_flow)
        rows = coordinates[..., 1].clip(0, height - 1) + _KERNEL_RADIUS
        coordinates[..., 1] = rows + np.float32(height + 2 * _KERNEL_RADIUS) * uses_previous
        self.resample(sampling := Sampling(coordinates, renews_anchor))
        return sampling

    def assign(self, content: np.ndarray, labels: np.ndarray, update_mask: np.ndarray, mask: np.ndarray) -> None:
        self.paste(content, labels, mask)
        self.update_mask = np.where(mask, update_mask, self.update_mask)
        self._is_pasted, self.is_empty = self._is_pasted | mask, self.is_empty & ~mask
