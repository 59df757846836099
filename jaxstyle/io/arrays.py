"""Validation, conversion and resizing of images in host memory."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from jaxstyle.errors import InputError

if TYPE_CHECKING:
    from jax import Array

Size = tuple[int, int]  # height, width
MAX_LABEL = 20  # an integer mask with no greater value holds labels, not intensities


def normalize_image[Pixels: (np.ndarray, Array)](image: Pixels, name: str, *, allow_batch: bool = False) -> Pixels:
    """Returns `(..., H, W, 3 or 4)` uint8 or float32. It reads no pixel values, so `image` may be traced."""
    image = image[..., None] if image.ndim == 2 else image
    has_valid_rank = image.ndim >= 3 if allow_batch else image.ndim == 3
    if not has_valid_rank or image.shape[-1] not in (1, 3, 4) or 0 in image.shape[-3:]:
        raise InputError(f"{name} must have shape (height, width, 1, 3 or 4), got {image.shape}")
    if image.dtype != np.uint8:
        if "float" not in image.dtype.name:
            raise InputError(f"{name} must be uint8 or floats in [0, 1], got {image.dtype}")
        image = image.astype(np.float32, copy=False)
    return image.repeat(3, -1) if image.shape[-1] == 1 else image


def as_image(value: ArrayLike, name: str = "the image") -> np.ndarray:
    """`normalize_image` for a concrete array, whose range is validated too."""
    image = normalize_image(np.asarray(value), name)
    # The bounds allow for the overshoot of resampling, but not for a range of [0, 255] or [-1, 1].
    if image.dtype != np.uint8 and not -0.5 <= image.min() <= image.max() <= 1.5:
        raise InputError(f"{name} must lie in [0, 1], got [{image.min()}, {image.max()}]")
    return image


def to_float(image: np.ndarray) -> np.ndarray:
    return image / np.float32(255) if image.dtype == np.uint8 else image


def to_uint8(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def flatten_alpha(image: np.ndarray) -> np.ndarray:
    """Composites a uint8 image over white."""
    if image.shape[-1] == 3:
        return image
    foreground = Image.fromarray(image)
    background = Image.new("RGB", foreground.size, "white")
    background.paste(foreground, mask=foreground)
    return np.asarray(background)


def as_mask(value: ArrayLike, name: object = "the mask") -> np.ndarray:
    """Returns `(H, W, 1)` uint8: the brightness or the alpha of a cutout. Integers in {0, 1} are labels: 1 selects."""
    mask = np.asarray(value)
    if mask.dtype.kind in "biu" and mask.size and mask.min() >= 0:
        if mask.ndim == 3 and mask.shape[-1] == 4 and mask[..., 3].min() == 255:
            mask = mask[..., :3]
        if mask.max() <= 1:
            mask = mask.astype(np.float32)
        elif mask.max() <= MAX_LABEL:
            raise InputError(f"{name}: nearly black, like a map of labels: make the chosen ones white")
    mask = to_uint8(as_image(mask, str(name)))
    grey, alpha = np.asarray(Image.fromarray(mask).convert("L"))[..., None], mask[..., 3:]
    if not alpha.size or (alpha < 240).mean() < 0.001:  # editors leave stray transparency
        return grey
    visible = grey[alpha > 127]
    black_count, white_count = (visible < 16).sum(), (visible > 239).sum()
    is_binary = min(black_count, white_count) > 0.01 * visible.size and black_count + white_count > 0.9 * visible.size
    return np.minimum(grey, alpha) if is_binary else alpha


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    """The antialiased bicubic kernel of `ops.resampling`, without compilation. uint8 RGBA is premultiplied."""
    if image.shape[:2] == size:
        return image

    def resize_with_pillow(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BICUBIC, reducing_gap=3))

    if image.dtype == np.uint8 and image.shape[-1] in (3, 4):
        return resize_with_pillow(image)
    resized = np.stack([resize_with_pillow(channel) for channel in np.moveaxis(image, -1, 0)], -1)
    return resized if image.dtype == np.uint8 else resized.clip(0, 1)


def scale_size(size: tuple[int, ...], factor: float) -> Size:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def limit_size(image: np.ndarray, max_size: float) -> np.ndarray:
    """Reduces `image` if its long side exceeds `max_size`."""
    return resize(image, scale_size(image.shape, min(max_size / max(image.shape[:2]), 1)))


def crop_to_square(image: np.ndarray, size: int) -> np.ndarray:
    """Returns the largest central square, resized to `size`."""
    length = min(image.shape[:2])
    top, left = (image.shape[0] - length) // 2, (image.shape[1] - length) // 2
    return resize(image[top : top + length, left : left + length], (size, size))
