"""Optical flow between two grey frames: `(H, W, 2)`, how far right and down each new pixel was in the old frame."""

import functools

import numpy as np

from jaxstyle.io.arrays import Size
from jaxstyle.video.filters import cv2

_MIN_SIZE = 32  # for DIS's pyramid
_MIN_CORNER_COUNT = 8
_MIN_CAMERA_MOTION = 0.2  # pixels


@functools.lru_cache(maxsize=4)
def get_pixel_grid(size: Size) -> np.ndarray:
    return np.ascontiguousarray(np.indices(size, np.float32)[::-1].transpose(1, 2, 0))


def compute_magnitude(flow: np.ndarray) -> np.ndarray:
    return cv2.magnitude(flow[..., 0], flow[..., 1])


def compute_strain(flow: np.ndarray) -> np.ndarray:
    """Returns the fraction by which `flow` stretches or shears the image."""
    right, down = (cv2.Sobel(flow, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    return np.abs(right[..., 0]) + np.abs(down[..., 1]) + np.abs(right[..., 1] + down[..., 0]) / 2


def estimate_dense_flow(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Dense Inverse Search (Kroeger et al. 2016)."""
    height, width = new.shape
    padded = (np.pad(x, [(0, max(_MIN_SIZE - length, 0)) for length in x.shape], "edge") for x in (new, old))
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return search.calc(*padded, None)[:height, :width]  # type: ignore[call-overload]


def estimate_camera_flow(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Returns the similarity transform that most corners agree on. Unlike a dense flow, it holds in a flat sky too."""
    grid = get_pixel_grid(new.shape)
    corners = cv2.goodFeaturesToTrack(new, 400, 0.003, max(new.shape) / 40)
    if corners is not None and len(corners) >= _MIN_CORNER_COUNT:
        matches = cv2.calcOpticalFlowPyrLK(new, old, corners, None, winSize=(15, 15))[0]
        matrix = cv2.estimateAffinePartial2D(corners, matches, ransacReprojThreshold=0.4)[0]
        if matrix is not None:
            flow = cv2.transform(grid, matrix) - grid
            return flow * (compute_magnitude(flow).max() > _MIN_CAMERA_MOTION)
    return np.zeros_like(grid)


def warp(x: np.ndarray, flow: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    return cv2.remap(x, get_pixel_grid(x.shape[:2]) + flow, None, cv2.INTER_LINEAR, borderMode=border)
