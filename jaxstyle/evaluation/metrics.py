"""Scores of a result against its content and its style. Images are uint8; distances are in grey levels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.ndimage import uniform_filter
from scipy.spatial.distance import jensenshannon

from jaxstyle.models.vgg import STYLE_LAYERS, VGGEncoder
from jaxstyle.objectives.losses import compute_gram, cosine_similarity, gram_distance
from jaxstyle.ops.color import to_unit_range
from jaxstyle.ops.filters import box_blur, luminance, sobel_magnitude
from jaxstyle.ops.moments import patch_moments, promote_float
from jaxstyle.ops.patches import Grid, get_patch_edges

Features = tuple[list[Array], Array]  # the Gram matrices of relu1_1 to relu4_1, and the relu4_1 map

_BINS = 32
_SEAM_SPAN = 8  # the decoder spreads a seam over about this many pixels


@jax.jit(static_argnames="grid")
def compute_moment_distances(result: Array, style: Array, grid: Grid = (2, 2)) -> tuple[Array, Array]:
    """Returns the mean absolute difference of the patches' RGB means, and of their deviations (section 5.2)."""
    actual, target = patch_moments(result, grid), patch_moments(style, grid)
    return jnp.abs(actual.mean - target.mean).mean(), jnp.abs(actual.variance**0.5 - target.variance**0.5).mean()


def _compute_histograms(image: np.ndarray, grid: Grid) -> np.ndarray:
    rows, cols = (get_patch_edges(image.shape[axis], grid[axis])[1:-1] for axis in (0, 1))
    patches = [patch for band in np.split(image // (256 // _BINS), rows) for patch in np.split(band, cols, 1)]
    counts = np.array([np.bincount(p[..., c].ravel(), minlength=_BINS) for p in patches for c in range(3)])
    return counts / counts.sum(-1, keepdims=True)


def compute_jensen_shannon(result: np.ndarray, style: np.ndarray, grid: Grid = (2, 2)) -> float:
    """Returns the divergence in bits between the histograms of each patch and channel, averaged."""
    return float(
        (jensenshannon(_compute_histograms(result, grid), _compute_histograms(style, grid), 2, axis=-1) ** 2).mean()
    )


def compute_ssim(result: np.ndarray, content: np.ndarray) -> float:
    """Returns the SSIM of luminance in 7x7 windows, after giving the result the content's mean and contrast."""
    x, y = (luminance(image)[..., 0] for image in (result, content))  # type: ignore[arg-type]
    x = (x - x.mean()) * y.std() / (x.std() + 1e-6) + y.mean()
    mean_x, mean_y, xx, yy, xy = (uniform_filter(a, 7, float)[3:-3, 3:-3] for a in (x, y, x * x, y * y, x * y))
    product, squares, unbiased = 2 * mean_x * mean_y, mean_x**2 + mean_y**2, 49 / 48
    brightness = (product + 2.55**2) / (squares + 2.55**2)
    structure = (unbiased * (2 * xy - product) + 7.65**2) / (unbiased * (xx + yy - squares) + 7.65**2)
    return float((brightness * structure).mean())


def compute_border_steps(result: np.ndarray, grid: Grid = (2, 2)) -> tuple[float, float]:
    """Returns the mean step across the patch borders, and across lines 16 to 40 pixels to either side of them."""
    across: list[float] = []
    beside: list[float] = []
    for axis in (0, 1):
        lines = np.moveaxis(result.astype(np.float32), axis, 0)
        for edge in get_patch_edges(len(lines) // 8, grid[axis])[1:-1] * 8:
            for offset in (0, -40, -32, -24, -16, 16, 24, 32, 40):
                first = edge + offset - _SEAM_SPAN // 2
                if 0 <= first < len(lines) - _SEAM_SPAN:
                    (beside if offset else across).append(np.abs(lines[first + _SEAM_SPAN] - lines[first]).mean())
    return float(np.mean(across or [0])), float(np.mean(beside or [0]))


@jax.jit
def compute_flat_texture(result: Array, content: Array) -> Array:
    """Returns the result's mean distance from its own 5x5 blur, where the content is flat."""
    flat = box_blur(sobel_magnitude(to_unit_range(content)), 4) < 0.05
    grey = luminance(promote_float(result))
    return (jnp.abs(grey - box_blur(grey, 2)) * flat).sum() / jnp.maximum(flat.sum(), 1)


def compute_colorfulness(result: np.ndarray) -> float:
    """Returns the largest minus the smallest of R, G and B, averaged."""
    return float(np.ptp(result, axis=-1).mean())


def compute_difference(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first.astype(np.float32) - second).mean())


@jax.jit
def extract_features(vgg: VGGEncoder, image: Array) -> Features:
    features = vgg(to_unit_range(image), STYLE_LAYERS)
    return [compute_gram(features[layer]) for layer in STYLE_LAYERS], features[STYLE_LAYERS[-1]]


@jax.jit
def compare_features(result: Features, content: Features, style: Features) -> dict[str, Array]:
    """Returns the relative Gram distance, and the cosine and distance to the content."""
    grams = jnp.stack([gram_distance(actual, target) for actual, target in zip(result[0], style[0], strict=True)])
    distance = jnp.linalg.norm(result[1] - content[1]) / jnp.linalg.norm(content[1])
    return {"style": grams.mean(), "content": cosine_similarity(result[1], content[1]), "content distance": distance}
