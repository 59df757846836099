"""Whitening and colouring, patch by patch."""

from jax import Array

from jaxstyle.ops.moments import Moments, pool_moments
from jaxstyle.ops.patches import Layout
from jaxstyle.ops.whitening import apply_patch_maps, compute_patch_maps, measure_covariances
from jaxstyle.transforms.adain import clip_features
from jaxstyle.transforms.base import Mix, Transform


def _apply(x: Array, content: Moments, style: Moments, layout: Layout, mix: Mix) -> Array:
    colored = apply_patch_maps(x, layout, *(table[0] for table in compute_patch_maps(content, style, mix.blend)))
    return clip_features(colored, style._replace(variance=style.variance[..., :: x.shape[-1] + 1]), mix.counted)


WCT = Transform(measure_covariances, pool_moments, _apply, largest_grid=8)
