"""Whitening and colouring (Li et al. 2017): AdaIN with whole covariance matrices."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.adain import EPS, align_leading_axes
from jaxstyle.ops.moments import Moments, exact_einsum, fill_empty, pool_moments, promote_float, replace_zeros
from jaxstyle.ops.patches import Layout, build_layout, check_channels

# Eigenvalues below this fraction of their sum are rounding noise in float32.
_RIDGE = 1e-6
_ITERATIONS = 22  # each multiplies the smallest eigenvalue by 2.25, so this many reach 1 from _RIDGE


def compute_matrix_roots(covariance: Array, eps: ArrayLike = EPS) -> tuple[Array, Array]:
    """Returns the square root of `covariance + ridge * I`, and its inverse.

    By Newton-Schulz iteration: unlike an eigendecomposition, its gradient is finite where eigenvalues
    repeat, as they do in every flat or rank-deficient patch.
    """
    eye = jnp.broadcast_to(jnp.eye(covariance.shape[-1], dtype=covariance.dtype), covariance.shape)
    trace = (covariance * eye).sum((-2, -1), keepdims=True)
    matrix = covariance + (eps + _RIDGE * trace) * eye
    norm = jnp.sqrt((matrix**2).sum((-2, -1), keepdims=True))

    def iterate(_: int, roots: tuple[Array, Array]) -> tuple[Array, Array]:
        root, inverse = roots
        step = 1.5 * eye - 0.5 * jnp.matmul(inverse, root, precision="highest")
        return jnp.matmul(root, step, precision="highest"), jnp.matmul(step, inverse, precision="highest")

    root, inverse = jax.lax.fori_loop(0, _ITERATIONS, iterate, (matrix / norm, eye))
    return root * jnp.sqrt(norm), inverse / jnp.sqrt(norm)


def measure_covariances(x: Array, layout: Layout, weights: Array | None = None) -> Moments:
    """Returns patch moments whose `variance` holds each patch's flattened covariance matrix."""
    x = promote_float(x)

    def measure_patch(rows: Array, cols: Array) -> Moments:
        coverage = jnp.broadcast_to(jnp.outer(rows, cols)[..., None], (*x.shape[:-1], 1)).astype(x.dtype)
        coverage = coverage if weights is None else coverage * weights
        count = coverage.sum((-3, -2))
        pivot = jax.lax.stop_gradient(x[..., rows.argmax(), cols.argmax(), :])
        mean = pivot + (coverage * (x - pivot[..., None, None, :])).sum((-3, -2)) / replace_zeros(count)
        centred = x - mean[..., None, None, :]
        products = exact_einsum("...hwc,...hwd->...cd", centred * coverage, centred)
        return Moments(count, mean, products.reshape(*mean.shape[:-1], -1) / replace_zeros(count))

    table = jax.lax.map(lambda rows: jax.lax.map(partial(measure_patch, rows), layout.cols.member), layout.rows.member)
    return Moments(*(jnp.moveaxis(field, (0, 1), (-3, -2)) for field in table))


def _compute_coloring_matrix(content: Moments, style: Moments, eps: ArrayLike = EPS) -> Array:
    """Returns the matrices `m` for which `(x - content.mean) @ m` has the style's covariance."""
    source, target = (x.variance.reshape(*x.mean.shape, -1) for x in (content, style))
    whiten, color = compute_matrix_roots(source, eps)[1], compute_matrix_roots(target, eps)[0]
    return jnp.matmul(whiten, color, precision="highest")


def compute_patch_maps(content: Moments, style: Moments, blend: ArrayLike) -> tuple[Array, Array, Array]:
    """Returns each patch's `(mean, matrix, shift)`, with the paper's blend folded in."""
    whole, style_whole = pool_moments(content), pool_moments(style)
    content, style = fill_empty(content), fill_empty(style)
    local, plain = _compute_coloring_matrix(content, style), _compute_coloring_matrix(whole, style_whole)
    plain_shift = ((content.mean - whole.mean)[..., None] * plain).sum(-2) + style_whole.mean
    return content.mean, local + blend * (plain - local), style.mean + blend * (plain_shift - style.mean)


def apply_patch_maps(x: Array, layout: Layout, mean: Array, matrix: Array, shift: Array) -> Array:
    """`(x - mean) @ matrix + shift` on one `(H, W, C)` map, each cell with its own patch's values."""
    x = promote_float(x)
    cols = mean.shape[1]
    patch = (layout.rows.lower[:, None] * cols + layout.cols.lower[None, :])[..., None]

    def apply_patch(index: Array, result: Array) -> Array:
        position = divmod(index, cols)
        colored = exact_einsum("hwc,cd->hwd", x - mean[position], matrix[position]) + shift[position]
        return jnp.where(patch == index, colored, result)

    return jax.lax.fori_loop(0, mean.shape[0] * cols, apply_patch, x)


@jax.jit
def wct(content: Array, style: Array, *, eps: ArrayLike = EPS) -> Array:
    """Gives `content` the mean and covariance of `style`: the closed form of LST's linear transform.

    `(content - mean(content)) @ cov(content)^-1/2 @ cov(style)^1/2 + mean(style)` (Li et al. 2017).

    Args:
        content: `(..., H, W, C)`.
        style: a map of any size, whose leading axes broadcast with the content's.
        eps: added to each covariance's diagonal.

    Returns:
        The restyled map, in the content's dtype.

    Example:
        >>> import jax.numpy as jnp, jaxstyle
        >>> jaxstyle.wct(jnp.array([[[-1.0], [1.0]]]), jnp.array([[[8.0], [2.0]]])).round().ravel().tolist()
        [2.0, 8.0]
    """
    check_channels(content, style)
    content, style = align_leading_axes(content, style)
    source, target = (measure_covariances(x, build_layout(x.shape, (1, 1))) for x in (content, style))
    matrix = _compute_coloring_matrix(source, target, eps)[..., 0, 0, :, :]
    result = exact_einsum("...hwc,...cd->...hwd", promote_float(content) - source.mean, matrix) + target.mean
    return result.astype(content.dtype) if jnp.issubdtype(content.dtype, jnp.floating) else result
