"""The patch-matching term, which draws the style's motifs (Li and Wand 2016; Kolkin et al. 2022).

Each patch of the image's features is pulled towards its nearest neighbour among the style's patches.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxstyle.objectives.moment_losses import StyleTarget
from jaxstyle.ops.backend import is_plain

HUBNESS_WEIGHT = 0.65  # of a style patch's best score; without this penalty a few patches take every match
_ROUNDING = 1e-6  # XLA may compute the scores twice, with and without a fused multiply-add


def embed_cells(features: Array, target: StyleTarget, dimension_count: int) -> Array:
    """Projects `(H, W, C)` features on the style's strongest axes, and normalizes each cell."""
    cells = (features.astype(jnp.float32) - target.mean) @ target.axes[:, -dimension_count:]
    return cells * jax.lax.rsqrt((cells**2).sum(-1, keepdims=True) + 1)


def extract_patches(cells: Array, size: int, stride: int = 1) -> Array:
    """Returns `(rows, cols, size * size * C)`, scaled so that the dot product of two patches is a mean cosine."""
    for axis in (1, 0):
        span = cells.shape[axis] - size + 1
        cells = jnp.concatenate([jax.lax.slice_in_dim(cells, i, i + span, stride, axis) for i in range(size)], -1)
    return cells / size


def compute_scores(patches: Array, bank: Array) -> Array:
    """Returns `(..., bank_size)`: the similarity of `patches` to each row of `bank`, without a gradient."""
    return jax.lax.stop_gradient(patches) @ bank.T


def find_matches(scores: Array) -> Array:
    """Returns the index of each patch's highest score."""
    if is_plain():
        return scores.argmax(-1)
    indices = jax.lax.broadcasted_iota(jnp.float32, scores.shape, scores.ndim - 1)
    # Two plain reductions are vectorized on a CPU, where `argmax` is not.
    return jnp.where(scores >= scores.max(-1, keepdims=True) - _ROUNDING, indices, 0).max(-1).astype(jnp.int32)


def compute_matching_loss(patches: Array, bank: Array) -> Array:
    """Returns 1 minus the mean similarity, for the `extract_patches` of one whole image."""
    scores = compute_scores(patches, bank)
    indices = find_matches(scores - HUBNESS_WEIGHT * scores.max((0, 1), keepdims=True))
    return 1 - (patches * bank[indices]).sum(-1).mean()
