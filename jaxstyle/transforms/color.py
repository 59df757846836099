"""A photographic colour transfer: each luminance takes the chroma that the style has at that luminance."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.ops.adain import Normal, compute_normals
from jaxstyle.ops.moments import Moments, fill_empty, measure_moments, pool_moments
from jaxstyle.ops.patches import Layout, interpolate_table
from jaxstyle.transforms.adain import compute_weighted_mean
from jaxstyle.transforms.base import Mix, Transform

_BIN_CENTRES = np.linspace(0.1, 0.9, 5, dtype=np.float32)
_PRIOR_WEIGHT = 0.02  # of a patch's mean chroma in each bin, so that a luminance that the patch lacks gets that mean
_LUMA_GAINS, _CHROMA_GAINS = (0.8, 1.3), (0.0, 1.0)  # larger ones would show noise and banding
_SHOULDER = 0.15  # the range at either end of the luminance in which highlights and shadows are compressed


def _compute_bin_weights(luma: Array) -> Array:
    weights = jnp.maximum(1 - ((luma.clip(0, 1) - _BIN_CENTRES) / 0.4) ** 2, 0) ** 2
    return weights / weights.sum(-1, keepdims=True)


def _summarize(x: Array, layout: Layout, weights: Array | None) -> Moments:
    """`x` holds luminance and chroma. The means of the added channels give the mean chroma of each bin."""
    bins = _compute_bin_weights(x[..., :1])
    return measure_moments(jnp.concatenate([x, bins, bins * x[..., 1:2], bins * x[..., 2:]], -1), layout, weights)


def _build_table(moments: Moments, blend: ArrayLike) -> tuple[Normal, list[Array]]:
    """Returns each patch's mean and deviation, and its red and blue chroma by bin, blended with the whole image's."""

    def describe_part(part: Moments, normal: Normal) -> tuple[Normal, list[Array]]:
        mean, (counts, *sums) = part.mean, jnp.split(part.mean[..., 3:], 3, -1)
        curves = [(x + _PRIOR_WEIGHT * mean[..., [i]]) / (counts + _PRIOR_WEIGHT) for i, x in enumerate(sums, 1)]
        return Normal(normal.mean[..., :3], normal.deviation[..., :3]), curves

    parts = map(describe_part, (fill_empty(moments), pool_moments(moments)), compute_normals(moments))
    return jax.tree.map(lambda patch, whole: patch + blend * (whole - patch), *parts)


def _evaluate_curves(curves: list[Array], luma: Array) -> Array:
    return jnp.stack([(curve * _compute_bin_weights(luma)).sum(-1) for curve in curves], -1)


def _apply(x: Array, content: Moments, styles: Moments, layout: Layout, mix: Mix) -> Array:
    # The content's own layout of light and colour is its subject, so only the style goes by patch.
    (source, source_curves), (target, target_curves) = jax.tree.map(
        lambda table: compute_weighted_mean(mix.shares, interpolate_table(table, layout)),
        (_build_table(content, 1.0), _build_table(styles, mix.blend)),
    )
    gains = target.deviation / source.deviation
    luma = (x[..., :1] - source.mean[..., :1]) * gains[..., :1].clip(*_LUMA_GAINS) + target.mean[..., :1]
    inner = luma.clip(_SHOULDER, 1 - _SHOULDER)
    luma = inner + _SHOULDER * jnp.tanh((luma - inner) / _SHOULDER)
    residual = (x[..., 1:] - _evaluate_curves(source_curves, x[..., :1])) * gains[..., 1:].clip(*_CHROMA_GAINS)
    return jnp.concatenate([luma, _evaluate_curves(target_curves, luma) + residual], -1)


COLOR_TRANSFER = Transform(_summarize, pool_moments, _apply, mixes=True, slots=5)
