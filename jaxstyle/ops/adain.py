"""AdaIN and Patchified AdaIN (equations 7 to 9 of the paper)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.color import to_unit_range
from jaxstyle.ops.moments import Moments, fill_empty, measure_moments, patch_moments, pool_moments, promote_float
from jaxstyle.ops.patches import Grid, build_layout, check_channels, expand_blend_axes, interpolate_table

EPS = 1e-5


class Normal(NamedTuple):
    """Means and deviations. These may be averaged; their ratios, huge where a channel is flat, may not."""

    mean: Array
    deviation: Array


def compute_normals(moments: Moments, eps: ArrayLike = EPS, unbiased: bool = False) -> tuple[Normal, Normal]:
    """Returns the mean and deviation of each patch, and of the whole image."""

    def to_normal(part: Moments) -> Normal:
        correction = part.count / jnp.maximum(part.count - 1, 1) if unbiased else 1
        return Normal(part.mean, jnp.sqrt(part.variance * correction + eps))

    return to_normal(fill_empty(moments)), to_normal(pool_moments(moments))


def renormalize(x: Array, source: Normal, target: Normal) -> Array:
    return (x - source.mean) * (target.deviation / source.deviation) + target.mean


def blend_targets(content: tuple[Normal, Normal], style: tuple[Normal, Normal], blend: ArrayLike) -> Normal:
    """Returns the target of each content patch with which `renormalize` alone gives equation 9."""
    (patch, whole), (style_patch, style_whole) = content, style
    blend = jnp.asarray(blend, patch.mean.dtype)
    after_plain_adain = Normal(
        renormalize(patch.mean, whole, style_whole), patch.deviation * style_whole.deviation / whole.deviation
    )
    return jax.tree.map(lambda local, plain: (1 - blend) * local + blend * plain, style_patch, after_plain_adain)


def align_leading_axes[*Trees](*arrays: *Trees) -> tuple[*Trees]:
    """Prepends axes of length 1 until all leaves have the same rank."""
    rank = max(x.ndim for x in jax.tree.leaves(arrays))
    return jax.tree.map(lambda x: jax.lax.broadcast_to_rank(x, rank), arrays)


@jax.jit(static_argnames=("grid", "smooth", "unbiased"))
def _patchified_adain(
    content: Array,
    style: Array | Moments,
    blend: Array,
    mask: Array | None,
    eps: ArrayLike,
    grid: Grid,
    smooth: bool,
    unbiased: bool,
) -> Array:
    layout = build_layout(content.shape, grid, smooth=smooth)
    style_map = style.mean if isinstance(style, Moments) else style
    check_channels(content, style_map)
    if mask is not None and mask.shape[-3:] != (*content.shape[-3:-1], 1):
        if mask.shape[-2:] != content.shape[-3:-1]:
            raise ValueError(f"a mask of shape {mask.shape} does not cover the {content.shape[-3:-1]} map")
        mask = mask[..., None]
    blend = expand_blend_axes(blend, content, style_map)
    content, style, blend, mask = align_leading_axes(content, style, blend, mask)

    def apply(content: Array, style: Array | Moments, blend: Array, mask: Array | None) -> Array:
        x = promote_float(content)
        mask = None if mask is None else to_unit_range(mask).astype(x.dtype)
        source = compute_normals(measure_moments(x, layout, mask), eps, unbiased)
        target = compute_normals(style if isinstance(style, Moments) else patch_moments(style, grid), eps, unbiased)
        tables = source[0], blend_targets(source, target, blend)
        result = renormalize(x, *jax.tree.map(lambda table: interpolate_table(table, layout, smooth=smooth), tables))
        return result if mask is None else x + mask * (result - x)

    sharding = jax.typeof(content).sharding
    if sharding.mesh.explicit_axes:  # patches cross shards, so the compiler must choose the collectives
        apply = jax.sharding.auto_axes(apply, axes=sharding.mesh.explicit_axes, out_sharding=sharding)
    result = apply(content, style, blend, mask)
    return result.astype(content.dtype) if jnp.issubdtype(content.dtype, jnp.floating) else result


def patchified_adain(
    content: Array,
    style: Array | Moments,
    *,
    grid: Sequence[int] | None = None,
    blend: ArrayLike = 0.0,
    mask: Array | None = None,
    smooth: bool = False,
    eps: ArrayLike = EPS,
    unbiased: bool = False,
) -> Array:
    """Gives each patch of `content` the mean and deviation of the same patch of `style`. It is already jitted.

    `(1 - blend) * per_patch_adain + blend * adain(content, style)`, where patch `i` of `n` covers
    `(i * H) // n : ((i + 1) * H) // n` (equations 7 to 9 of the paper).

    Args:
        content: `(..., H, W, C)`.
        style: a map of any size, or its `patch_moments`. Its leading axes broadcast with the content's.
        grid: patches down and across; by default 2x2, or that of the moments.
        blend: the paper's alpha; 1 is plain AdaIN. An array goes with the leading axes. May be traced.
        mask: `(..., H, W)` or `(..., H, W, 1)` in [0, 1]. Only what it covers is measured and changed.
        smooth: interpolate means and deviations between patch centres, which removes the seams.
        eps: added to the variance under the root.
        unbiased: divide the variance by `n - 1`, as networks trained with PyTorch's `var` expect.

    Returns:
        The restyled map, in the content's dtype.

    Example:
        >>> import jax.numpy as jnp, jaxstyle
        >>> content, style = jnp.zeros((1, 4, 1)), jnp.array([[[3.0], [7.0]]])
        >>> jaxstyle.patchified_adain(content, style, grid=[1, 2]).ravel().tolist()
        [3.0, 3.0, 7.0, 7.0]
    """
    style_grid = style.mean.shape[-3:-1] if isinstance(style, Moments) else None
    grid = style_grid or (2, 2) if grid is None else tuple(grid) if isinstance(grid, Iterable) else grid
    if style_grid not in (None, grid):
        raise ValueError(f"the style's moments are of grid {style_grid}, not {grid}")
    return _patchified_adain(content, style, blend, mask, eps, grid, smooth, unbiased)


def adain(content: Array, style: Array, *, eps: ArrayLike = EPS) -> Array:
    """`deviation(style) * (content - mean(content)) / deviation(content) + mean(style)`, per channel.

    Args:
        content: `(..., H, W, C)`.
        style: a map of any size, whose leading axes broadcast with the content's.
        eps: added to the variance under the root.

    Returns:
        The content with the style's mean and deviation (Huang and Belongie 2017).

    Example:
        >>> import jax.numpy as jnp, jaxstyle
        >>> jaxstyle.adain(jnp.array([[[-1.0], [1.0]]]), jnp.array([[[8.0], [2.0]]])).round().ravel().tolist()
        [2.0, 8.0]
    """
    return patchified_adain(content, style, grid=(1, 1), eps=eps)
