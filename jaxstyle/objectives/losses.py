"""Loss terms, each a pure function. Images and features are `(batch, H, W, C)`."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxstyle.ops.adain import compute_normals
from jaxstyle.ops.filters import block_mean, luminance, sobel_magnitude
from jaxstyle.ops.moments import Moments, promote_float

EDGE_THRESHOLD = 0.2


def squared_error(x: Array, target: Array) -> Array:
    """The content loss on features, and the reconstruction loss (equation 3) on images."""
    return jnp.mean((promote_float(x) - promote_float(target)) ** 2)


def absolute_error(x: Array, target: Array) -> Array:
    return jnp.mean(jnp.abs(x - target))


def compute_gram(features: Array) -> Array:
    """Returns each image's `C x C` products of channels, averaged over pixels."""
    pixels = features.reshape(*features.shape[:-3], -1, features.shape[-1])
    return compute_inner_products(pixels) / pixels.shape[-2]


@jax.custom_vjp
def compute_inner_products(pixels: Array) -> Array:
    return jnp.einsum("...nc,...nd->...cd", pixels, pixels, preferred_element_type=jnp.float32)


# The product is symmetric, so its gradient takes one matrix product and not two.
compute_inner_products.defvjp(
    lambda pixels: (compute_inner_products(pixels), pixels),
    lambda pixels, grad: (pixels @ (grad + grad.mT).astype(pixels.dtype),),
)


def gram_error(grams: Array, target: Array) -> Array:
    """The CTDP paper's style loss at one layer, with Gram matrices also divided by the number of channels."""
    return jnp.mean((grams - target) ** 2) / target.shape[-1] ** 2


def gram_distance(grams: Array, target: Array) -> Array:
    """`norm(G - G_style) / norm(G_style)` for each image."""
    return jnp.sqrt((((grams - target) ** 2).sum((-2, -1)) + 1e-12) / ((target**2).sum((-2, -1)) + 1e-8))


def moment_errors(moments: Moments, target: Moments) -> tuple[Array, Array]:
    """Returns each image's squared error of means and deviations: over patches (equation 11), and globally."""
    patch, whole = (
        ((actual.mean - expected.mean) ** 2 + (actual.deviation - expected.deviation) ** 2).mean((-3, -2, -1))
        for actual, expected in zip(compute_normals(moments), compute_normals(target), strict=True)
    )
    return patch, whole


def total_variation(image: Array, mask: Array | None = None) -> Array:
    """The mean absolute step to the pixel below plus that to the right, where `mask` is 1."""
    mask = jnp.ones_like(image[..., :1]) if mask is None else mask
    down = jnp.abs(jnp.diff(image, axis=-3)) * mask[..., :-1, :, :]
    across = jnp.abs(jnp.diff(image, axis=-2)) * mask[..., :-1, :]
    return down.mean() + across.mean()


def masked_total_variation(image: Array, content: Array) -> Array:
    """Total variation where the content itself is smooth."""
    return total_variation(image, (sobel_magnitude(content) < EDGE_THRESHOLD).astype(image.dtype))


def decoding_consistency(fusion_color: Array, color: Array) -> Array:
    """The distance between both decoders' outputs for the shallow features. Only `fusion_color` gets a gradient."""
    return absolute_error(fusion_color, jax.lax.stop_gradient(color))


def generator_loss(fake_scores: Array) -> Array:
    return jnp.mean((fake_scores - 1) ** 2)


def discriminator_loss(real_scores: Array, fake_scores: Array) -> Array:
    return (jnp.mean((real_scores - 1) ** 2) + jnp.mean(fake_scores**2)) / 2


def cosine_similarity(x: Array, y: Array, eps: float = 1e-8) -> Array:
    """Returns the cosine of the angle between the flattened maps, for each image."""
    axes = (-3, -2, -1)
    x, y = promote_float(x), promote_float(y)
    return (x * y).mean(axes) * jax.lax.rsqrt((x * x).mean(axes) * (y * y).mean(axes) + eps)


def tone_loss(image: Array, content: Array) -> Array:
    """1 minus the correlation of the two in grey, averaged over 4x4 blocks."""
    x, y = (block_mean(luminance(p), 4) for p in (image, content))
    x, y = (grey - grey.mean((-3, -2), keepdims=True) for grey in (x, y))
    return 1 - cosine_similarity(x, y).mean()


def compute_color_quantiles(image: Array, directions: Array, count: int = 256) -> Array:
    """`(..., directions, count)`: evenly spaced quantiles of a sample of the colours along each direction."""
    pixels = image.reshape(*image.shape[:-3], -1, 3)
    # Golden-ratio steps do not align with a lattice that the network might draw.
    sample = pixels[..., (jnp.arange(4 * count) * 0.618034 % 1 * pixels.shape[-2]).astype(int), :]
    ordered = jnp.sort(jnp.einsum("...nc,dc->...dn", sample, directions), axis=-1)
    return ordered.reshape(*ordered.shape[:-1], count, 4).mean(-1)


def palette_loss(image: Array, style: Array, key: Array) -> Array:
    """The squared sliced Wasserstein distance between the colours: means and deviations determine no palette.

    The grey axis is always among the directions, and preserves the contrast.
    """
    directions = jax.random.normal(key, (12, 3)).at[:2].set(1)
    directions /= jnp.linalg.norm(directions, axis=-1, keepdims=True)
    return squared_error(compute_color_quantiles(image, directions), compute_color_quantiles(style, directions))


def range_loss(image: Array) -> Array:
    return absolute_error(image, jnp.clip(image, 0, 1))
