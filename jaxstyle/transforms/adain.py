"""Patchified AdaIN between a model's encoder and decoder."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.adain import EPS, Normal, blend_targets, compute_normals, renormalize
from jaxstyle.ops.moments import Moments, measure_moments, pool_moments, promote_float
from jaxstyle.ops.patches import Layout, interpolate_table
from jaxstyle.transforms.base import Mix, Transform

_UNCOUNTED_DEVIATIONS = 2


def compute_weighted_mean(weights: Array, values: Array) -> Array:
    """Reduces the leading axis, of styles. A single value is broadcast to all."""
    if len(values) == 1:
        return values[0]
    return jnp.asarray(sum(w * value for w, value in zip(weights, values, strict=True))) / weights.sum(0)


def clip_features(x: Array, styles: Moments, counted: Array | None) -> Array:
    """Clips the cells that are not `counted` in the moments to the range of `styles`.

    A channel that is inactive in the image has a huge scale. Where it is active under transparency or
    outside the masks, it would spill over the edge as a dark or ringing border.
    """
    if counted is None:
        return x
    whole = compute_normals(styles)[1]
    radius = _UNCOUNTED_DEVIATIONS * whole.deviation
    return jnp.where(counted, x, jnp.clip(x, (whole.mean - radius).min(0), (whole.mean + radius).max(0)))


def _damp_flat_patches(part: Normal, style: Normal, soft: ArrayLike) -> Normal:
    """Damps flat patches, whose gain would turn a sky's rounding steps into a horizon or scan lines."""
    relative_deviation = jnp.minimum(part.deviation / style.deviation, 0.5).mean(-1, keepdims=True)  # usually over 0.3
    return part._replace(deviation=jnp.maximum(part.deviation, soft * (4 - 24 * relative_deviation) * style.deviation))


def _apply(x: Array, content: Moments, styles: Moments, layout: Layout, mix: Mix) -> Array:
    style = compute_normals(styles, EPS, mix.unbiased)
    patch, whole = (
        _damp_flat_patches(part, style[1], mix.soft) for part in compute_normals(content, EPS, mix.unbiased)
    )

    def interpolate_mixture(table: Array) -> Array:
        if mix.shares.shape[1:3] == (1, 1):  # without masks the small tables are mixed, not the maps
            return interpolate_table(compute_weighted_mean(mix.shares, table), layout)
        return compute_weighted_mean(mix.shares, interpolate_table(table, layout))

    fields = jax.tree.map(interpolate_mixture, (patch, blend_targets((patch, whole), style, mix.blend)))
    return clip_features(renormalize(promote_float(x), *fields), styles, mix.counted)


ADAIN = Transform(measure_moments, pool_moments, _apply, mixes=True, slots=5)
