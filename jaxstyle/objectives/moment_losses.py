"""The objective that refinement descends on and CTDP trains on.

Each term is a function of sums over an image's cells. Sums add over tiles, so no term needs the whole image at once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.objectives.losses import compute_inner_products
from jaxstyle.ops.cropping import trim_edges
from jaxstyle.ops.filters import pad_sides
from jaxstyle.ops.fusion import computed_once
from jaxstyle.ops.moments import promote_float, replace_zeros

_RIDGE = 0.1  # of the mean eigenvalue: directions in which the style hardly varies do not count without bound
_FLAT = 1e-3  # the least mean variance that a style is taken to have
# The axes and diagonals of the RGB cube, and planes across each over the span of likely colours.
_STEPS = np.array(list(np.ndindex(3, 3, 3))[14:], np.float32) - 1
_DIRECTIONS = _STEPS / np.linalg.norm(_STEPS, axis=1, keepdims=True)
_COUNT, _STEEPNESS = 12, 2.5
_SPACING = (0.8 + 0.5 * np.abs(_DIRECTIONS.sum(1, keepdims=True))) / _COUNT
_PLANES = (np.arange(_COUNT, dtype=np.float32) - (_COUNT - 1) / 2) * _SPACING


class FeatureSums(NamedTuple):
    weight: Array  # (..., 1)
    first: Array  # (..., C)
    second: Array  # (..., C, C)

    def moments(self) -> tuple[Array, Array]:
        """The mean and the covariance."""
        scale = 1 / (jax.lax.stop_gradient(self.weight) + 1e-6)
        mean = self.first * scale
        return mean, self.second * scale[..., None] - mean[..., :, None] * mean[..., None, :]


class StyleTarget(NamedTuple):
    """A style at one layer."""

    mean: Array
    covariance: Array
    axes: Array  # its principal axes, scaled so that faint features count nearly as much as strong ones
    norms: Array  # (2,): the squared norm and the trace of the covariance along those axes


class PairSums(NamedTuple):
    """Of two maps `x` and `y`, by channel."""

    weight: Array
    x: Array
    y: Array
    xx: Array
    xy: Array
    yy: Array


def compute_feature_sums(features: Array, weights: Array | None = None) -> FeatureSums:
    """Returns the sums of `(..., H, W, C)` maps, with each cell weighted by `weights`, which is `(..., H, W, 1)`.

    If `weights` is smaller than the maps, it covers their centre.
    """
    weights = jnp.ones_like(features[..., :1], jnp.float32) if weights is None else weights
    features = jnp.broadcast_to(features, (*weights.shape[:-3], *features.shape[-3:]))
    return _sum_products(features, weights)


def _get_halo(features: Array, weights: Array) -> int:
    return (features.shape[-2] - weights.shape[-2]) // 2


@jax.custom_vjp
def _sum_products(features: Array, weights: Array) -> FeatureSums:
    roots = computed_once(jax.lax.collapse(jnp.sqrt(weights).astype(features.dtype), -3, -1))
    cells = jax.lax.collapse(trim_edges(features, _get_halo(features, weights)), -3, -1) * roots
    first = jnp.einsum("...nc,...nd->...cd", roots, cells, preferred_element_type=jnp.float32)
    # The total weight takes the rounded roots too, or in bfloat16 the covariance would be biased.
    return FeatureSums((promote_float(roots) ** 2).sum(-2), first[..., 0, :], compute_inner_products(cells))


def _sum_products_backward(inputs: tuple[Array, Array], gradients: FeatureSums) -> tuple[Array, None]:
    """The second sum is symmetric, so its gradient takes one matrix product. The weights get no gradient."""
    (features, weights), (_, first, second) = inputs, gradients
    halo = (_get_halo(features, weights),) * 2
    products = jax.lax.collapse(features, -3, -1) @ (second + second.mT).astype(features.dtype)
    products = (products + first[..., None, :].astype(features.dtype)).reshape(features.shape)
    return products * computed_once(pad_sides(weights, halo, halo).astype(features.dtype)), None


_sum_products.defvjp(lambda *inputs: (_sum_products(*inputs), inputs), _sum_products_backward)


@jax.jit
def build_style_target(sums: FeatureSums) -> StyleTarget:
    """Returns the target that one style's `sums` define."""
    mean, covariance = sums.moments()
    variances, axes = jnp.linalg.eigh(covariance, symmetrize_input=False)
    variances = jnp.maximum(variances, 0) + jnp.maximum(_FLAT - variances.mean(), 0)
    gains = (variances / variances.mean() + _RIDGE) ** -0.5
    norms = jnp.stack([((gains * variances) ** 2).sum(), (gains * variances).sum()])
    return StyleTarget(mean, covariance, axes * gains**0.5, norms)


def compute_style_distance(sums: FeatureSums, target: StyleTarget) -> Array:
    """Each image's relative distance from the style's mean and covariance at one layer."""
    (mean, covariance), axes = sums.moments(), target.axes
    spread = ((axes.mT @ (covariance - target.covariance) @ axes) ** 2).sum((-2, -1)) / target.norms[..., 0]
    centre = (((mean - target.mean)[..., None, :] @ axes) ** 2).sum((-2, -1)) / target.norms[..., 1]
    return jnp.sqrt(spread + centre + 1e-3)


def compute_pair_sums(x: Array, y: Array, weights: Array | None = None) -> PairSums:
    x, y = promote_float(x), promote_float(y)
    weights = jnp.ones_like(x[..., :1]) if weights is None else weights
    return PairSums(*((weights * term).sum((-3, -2)) for term in (1, x, y, x * x, x * y, y * y)))


def compute_decorrelation(sums: PairSums, eps: float = 1e-4) -> Array:
    """For each image, 1 minus the cosine between its two whole maps, with each channel centred.

    On relu4_1 of a result and its content, this is the content term. `eps` is added to each side's variance.
    """
    scale = 1 / replace_zeros(jax.lax.stop_gradient(sums.weight))
    x, y, xx, xy, yy = (field * scale for field in sums[1:])
    first, second = (jnp.maximum((square - mean**2).mean(-1), 0) + eps for mean, square in ((x, xx), (y, yy)))
    return 1 - (xy - x * y).mean(-1) * jax.lax.rsqrt(first * second)


def compute_squared_steps(image: Array) -> Array:
    """`(..., H - 1, W - 1, 1)`: the mean squared step from each pixel to those below it and to its right."""
    here = image[..., :-1, :-1, :]
    steps = (image[..., 1:, :-1, :] - here) ** 2 + (image[..., :-1, 1:, :] - here) ** 2
    return steps.mean(-1, keepdims=True) / 2


def compute_excess_roughness(roughness: Array, painting: Array | float) -> Array:
    """From means of `compute_squared_steps`. It is 0 while the image is smoother than the style."""
    return jax.nn.relu(roughness / (painting + 1e-5) - 0.8)


def compute_palette_sums(colors: Array, weights: Array) -> Array:
    """For `(regions, H, W, 1)` weights, how much of `(H, W, 3)` lies past each of some planes through RGB space.

    Unlike sorted colours, these soft cumulative histograms add over tiles, and give every pixel a gradient.
    """
    positions = (colors.reshape(-1, 3) - 0.5) @ _DIRECTIONS.T
    # A sigmoid of the distance to each plane, with one exponential for all the planes of a direction.
    exponentials = computed_once(jnp.exp(positions.T * (-_STEEPNESS / _SPACING)))
    past = 1 / (1 + exponentials[:, None] * np.exp(_STEEPNESS * _PLANES / _SPACING)[..., None])
    return (weights.reshape(len(weights), 1, -1) * past.reshape(1, -1, len(positions))).sum(-1)


def compute_palette_distance(shares: Array, painting: Array) -> Array:
    """The sliced Cramér distance between two `compute_palette_sums`, each divided by its weight."""
    return jnp.sqrt(
        ((shares - painting) ** 2 * np.broadcast_to(_SPACING, _PLANES.shape).ravel()).mean(-1) * _COUNT + 1e-5
    )
