"""Tables of patch moments, the statistics of AdaIN."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.ops.backend import is_plain
from jaxstyle.ops.fusion import computed_once
from jaxstyle.ops.patches import Axis, Grid, Layout, build_layout

exact_einsum = partial(jnp.einsum, precision="highest")


class Moments(NamedTuple):
    count: Array  # type: ignore[assignment]  # (..., rows, cols, 1): pixels, or the sum of their weights
    mean: Array  # (..., rows, cols, C)
    variance: Array  # like the mean, biased; or (..., rows, cols, C * C) for whole covariance matrices


def promote_float(x: Array) -> Array:
    """Returns `x` as float32, unless it is float64."""
    return jnp.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype) if x.dtype == jnp.float64 else jnp.float32)


def replace_zeros(count: Array) -> Array:
    """Returns `count` as a safe divisor."""
    return jnp.where(count > 0, count, 1)


def patch_moments(x: Array, grid: Grid = (2, 2), *, weights: Array | None = None) -> Moments:
    """The pixel count, mean and biased variance of each patch, in float32 or wider.

    Args:
        x: `(..., H, W, C)`.
        grid: patches down and across.
        weights: `(..., H, W, 1)`: how much each pixel counts.

    Returns:
        `Moments`, whose fields are `(..., rows, cols, C or 1)`.

    Example:
        >>> import jax.numpy as jnp, jaxstyle
        >>> jaxstyle.patch_moments(jnp.arange(4.0).reshape(1, 4, 1), (1, 2)).mean.ravel().tolist()
        [0.5, 2.5]
    """
    return measure_moments(x, build_layout(x.shape, grid), weights)


def _compute_powers(offsets: Array, weights: Array | None) -> list[Array]:
    weighted = offsets if weights is None else offsets * weights
    return [weighted, weighted * offsets]


def _sum_bands(rows: Axis, x: Array, pivots: Array | None, weights: Array | None) -> list[Array]:
    """Returns the weighted sums of `x - pivot` and of its square down each band of rows: `(..., bands, W, C)` each."""
    terms = _compute_powers(
        promote_float(x) if pivots is None else promote_float(x) - jnp.take(pivots, rows.patch, -3, mode="clip"),
        weights,
    )
    if is_plain():
        return [exact_einsum("rh,...hwc->...rwc", rows.member, term) for term in terms]
    if pivots is None and weights is None:
        terms[0] = x  # the product widens it, without a pass of its own
    flat = [_sum_by_patch(rows, term.reshape(*term.shape[:-2], -1)) for term in terms]
    return [power.reshape(*power.shape[:-1], *x.shape[-2:]) for power in flat]


def _sum_by_patch(axis: Axis, x: Array) -> Array:
    """`(..., cells, N) -> (..., patches, N)`. With the table broadcast, nothing needs transposing."""
    if is_plain():
        return exact_einsum("pc,...cn->...pn", axis.member, x)
    member = jax.lax.broadcast(jnp.asarray(axis.member, x.dtype), x.shape[:-2])
    return exact_einsum("...pc,...cn->...pn", member, x, preferred_element_type=jnp.promote_types(x.dtype, "float32"))


def _sum_static_bands(rows: Axis, x: Array, pivots: Array | None) -> list[Array]:
    """`_sum_bands` for static bands, several times faster. A reduction with two results writes no terms to memory."""

    def sum_strip(band: int, strip: np.ndarray) -> list[Array]:
        offsets = promote_float(x[..., strip[0] : strip[-1] + 1, :, :])
        offsets -= 0 if pivots is None else pivots[..., band : band + 1, :, :]
        zeros = [jnp.zeros((), offsets.dtype)] * 2
        return jax.lax.reduce(
            _compute_powers(offsets, None), zeros, lambda a, b: list(map(jnp.add, a, b)), [x.ndim - 3]
        )

    bands = []
    for band, cells in enumerate(map(np.flatnonzero, rows.member)):
        # XLA sums down one column after another, and a long column falls out of the cache.
        parts = [sum_strip(band, strip) for strip in np.array_split(cells, min(len(cells) // 24 + 1, 6))]
        bands.append([sum(power) for power in zip(*parts, strict=True)])
    return [jnp.stack(power, -3) for power in zip(*bands, strict=True)]


def _dispatch_band_sums(rows: Axis, x: Array, pivots: Array | None, weights: Array | None) -> list[Array]:
    if not isinstance(rows.member, np.ndarray) or weights is not None or not rows.total.all() or is_plain():
        return _sum_bands(rows, x, pivots, weights)
    sum_static = jax.custom_jvp(partial(_sum_static_bands, rows))
    sum_general = partial(_sum_bands, rows, weights=None)  # whose derivative transposes to matrix products
    sum_static.defjvp(lambda primals, tangents: (sum_static(*primals), jax.jvp(sum_general, primals, tangents)[1]))
    return sum_static(x, pivots)


def measure_moments(x: Array, layout: Layout, weights: Array | None = None) -> Moments:
    """`patch_moments` for any layout."""
    (rows, cols), dtype = layout, jax.eval_shape(promote_float, x).dtype
    if weights is None:
        count = jax.lax.broadcast(
            jnp.asarray(rows.total[:, None, None] * cols.total[None, :, None], dtype), x.shape[:-3]
        )
    else:
        weights = weights.astype(dtype)
        count = _sum_by_patch(cols, _sum_by_patch(rows, weights[..., 0])[..., None])
    pivot = pivots = None
    # Measuring from one of the patch's own pixels keeps a large mean from cancelling a small spread.
    if x.dtype != jnp.bfloat16:  # whose squares are exact in float32
        pivot = jnp.take(jnp.take(x, rows.first, -3, mode="clip"), cols.first, -2, mode="clip")
        pivot = jax.lax.stop_gradient(promote_float(pivot))
        pivots = computed_once(jnp.take(pivot, cols.patch, -2, mode="clip"))
    band_sums = _dispatch_band_sums(rows, x, pivots, weights)
    offset, square = (_sum_by_patch(cols, sums) / replace_zeros(count) for sums in band_sums)
    return Moments(count, offset if pivot is None else pivot + offset, jnp.maximum(square - offset**2, 0))


def pool_moments(moments: Moments, axis: int | tuple[int, ...] = (-3, -2)) -> Moments:
    """Returns the exact moments of the union of the entries along `axis`: by default, of the whole image."""
    count = moments.count.sum(axis, keepdims=True)
    weights = moments.count / replace_zeros(count)
    pivot = jax.lax.stop_gradient(moments.mean.max(axis, keepdims=True))
    mean = pivot + (weights * (moments.mean - pivot)).sum(axis, keepdims=True)
    offset = moments.mean - mean
    if moments.variance.shape == offset.shape:
        between = offset**2
    else:
        between = (offset[..., :, None] * offset[..., None, :]).reshape(moments.variance.shape)
    return Moments(count, mean, (weights * (moments.variance + between)).sum(axis, keepdims=True))


def fill_empty(moments: Moments) -> Moments:
    """Gives patches without a pixel the moments of the whole image."""
    whole = pool_moments(moments)
    return Moments(*(jnp.where(moments.count > 0, a, b) for a, b in zip(moments, whole, strict=True)))
