"""The arguments of the public functions: images and masks, which may be traced."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.errors import InputError
from jaxstyle.io.arrays import normalize_image
from jaxstyle.io.images import load_image, load_mask
from jaxstyle.ops.color import quantize, to_unit_range
from jaxstyle.ops.indexing import is_traced

type ImageLike = Any  # an array, a path, bytes, a file object or a PIL image; a union would reject forwarded keywords


def as_list[Item](value: Item | Sequence[Item] | None) -> list[Item]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]  # type: ignore[list-item]


def as_image_array(value: ImageLike, name: str) -> Array:
    """Returns `(..., H, W, 3 or 4)` uint8 or float32, after the checks that need no pixel values."""
    return normalize_image(jnp.asarray(value), name, allow_batch=True)


def as_mask_array(value: ImageLike, name: str) -> Array:
    """Returns `(..., H, W, 1)` uint8. As in a file, an integer mask of 0 and 1 selects where it is 1."""
    mask = jnp.asarray(value)
    mask = mask[..., None] if mask.ndim == 2 else mask
    if mask.ndim < 3 or mask.shape[-1] != 1 or not mask.size:
        raise InputError(f"{name} must have shape (height, width) or (..., height, width, 1), got {mask.shape}")
    if jnp.issubdtype(mask.dtype, jnp.integer):
        mask = jnp.where(mask.max((-3, -2), keepdims=True) > 1, to_unit_range(mask.astype(jnp.uint8)), mask)
    return quantize(mask.astype(jnp.float32), jnp.uint8)


def read_image_argument(value: ImageLike, name: str, max_size: int | None = None) -> Array | np.ndarray:
    return as_image_array(value, name) if is_traced(value) else load_image(value, name, max_size=max_size)


def read_mask_argument(value: ImageLike, name: str, max_size: int | None = None) -> Array | np.ndarray:
    return as_mask_array(value, name) if is_traced(value) else load_mask(value, name, max_size=max_size)
