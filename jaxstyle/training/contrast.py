"""Losses on local contrast. Feature statistics do not say where texture goes, so these terms do.

Without them, a network meets the style's statistics where the content is busy: over faces, and not in skies.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxstyle.ops.filters import block_mean, box_blur, luminance

_HIGH_PASS_RADIUS = 4
_STROKE_WINDOW_RADIUS = 8  # at half size
_DETAIL_BLOCK_SIZE = 8
_FLAT_CONTRAST = 0.02


def _apply_high_pass(images: Array) -> Array:
    grey = luminance(images)
    return grey - box_blur(grey, _HIGH_PASS_RADIUS)


def compute_stroke_contrast(images: Array) -> Array:
    """Returns a map of the mean absolute luminance at wavelengths of about 4 to 20 pixels."""
    return box_blur(jnp.abs(_apply_high_pass(block_mean(images, 2))), _STROKE_WINDOW_RADIUS)


def compute_flat_weights(content: Array) -> Array:
    """Returns a map at half size that is 1 where `content` is flat. It is never 0, so any image has a flattest part."""
    return jax.nn.relu(1 - compute_stroke_contrast(content) / _FLAT_CONTRAST) + 1e-3


def compute_flatness_loss(images: Array, min_contrast: Array) -> Array:
    """Returns the mean fraction by which the stroke contrast of `images` is below `min_contrast`."""
    return jax.nn.relu(1 - compute_stroke_contrast(images) / (min_contrast + 1e-6)).mean()


def compute_detail_loss(images: Array, content: Array) -> Array:
    """Returns 1 minus SSIM's contrast and structure term, over the blocks where `content` is not flat."""
    x, y = _apply_high_pass(images), _apply_high_pass(content)
    xx, xy, yy = (block_mean(product, _DETAIL_BLOCK_SIZE) for product in (x * x, x * y, y * y))
    eps = _FLAT_CONTRAST**2
    weights = yy / (yy + eps)
    return (weights * (1 - (2 * xy + eps) / (xx + yy + eps))).sum() / (weights.sum() + 1)
