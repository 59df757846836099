"""Filters on one frame's maps. They use OpenCV, like the optical flow that they surround."""

import numpy as np

from jaxstyle.errors import build_missing_extra_error

try:
    import cv2
except ImportError as error:
    raise build_missing_extra_error("video", "a video or an animated image") from error

UNSET: np.ndarray = np.zeros(0)  # state before the first frame


def to_grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def box_blur(x: np.ndarray, radius: int) -> np.ndarray:
    return cv2.blur(x, (2 * radius + 1,) * 2)


def dilate(x: np.ndarray, radius: int) -> np.ndarray:
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    return cv2.dilate(x.view(np.uint8), kernel).view(bool) if x.dtype == bool else cv2.dilate(x, kernel)


def compute_local_range(x: np.ndarray, radius: int) -> np.ndarray:
    return cv2.morphologyEx(x, cv2.MORPH_GRADIENT, np.ones((2 * radius + 1,) * 2, np.uint8))


def compute_channel_max(x: np.ndarray) -> np.ndarray:
    """Several times faster than `max(-1)`."""
    return np.maximum(np.maximum(x[..., 0], x[..., 1]), x[..., 2])


def select_pixels(mask: np.ndarray, selected: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Several times faster than `np.where` with a broadcast `(H, W)` mask."""
    return cv2.copyTo(selected, mask.view(np.uint8), other.copy())
