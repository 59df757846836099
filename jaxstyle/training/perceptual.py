"""The perceptual losses of CTDP's branches: the paper's on VGG-16, and ours on the narrow VGG."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.models.vgg import STYLE_LAYERS, VGGEncoder
from jaxstyle.objectives import losses, moment_losses
from jaxstyle.objectives.matching import compute_matching_loss, embed_cells, extract_patches
from jaxstyle.objectives.moment_losses import FeatureSums, StyleTarget
from jaxstyle.ops.filters import block_mean
from jaxstyle.training.contrast import compute_flat_weights

Outputs = dict[str, tuple[Array, range]]  # by branch: the images, and the indices of their style layers

CONTENT_LAYER = "relu2_1"
GRAM_LAYERS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3")
_LAYER_WEIGHTS = (0.3, 0.6, 1.3, 1.8)  # noise satisfies the first layers; strokes need the last
_SCALE_WEIGHTS = (0.4, 0.6)  # at full and at half size
_POOLED_FRACTION = 0.65
_FLAT_FRACTION = 0.35  # of the fusion's style term, which is measured on the content's flat areas alone
_FLAT_LAYERS = (2, 3)  # the first layers would put the whole palette into each sky
_GRAM_FRACTION = 0.5  # with the moment distance alone, so small a network loses saturation
_MATCHING_LAYER, _MATCHING_DIMENSIONS, _BANK_SIZE = 2, 32, 2500


class BranchLosses(NamedTuple):
    style: Array
    content: Array
    matching: Array | float = 0.0


@jax.jit
def _compute_grams(vgg: VGGEncoder, style: Array) -> dict[str, Array]:
    return {layer: losses.compute_gram(x) for layer, x in vgg(style[None], GRAM_LAYERS).items()}


class GramLoss(NamedTuple):
    """The paper's losses: squared errors of Gram matrices, and of the features at relu2_1."""

    vgg: VGGEncoder
    grams: dict[str, Array]

    @classmethod
    def create(cls, vgg: VGGEncoder, style: np.ndarray) -> Self:
        return cls(vgg, _compute_grams(vgg, style))

    def __call__(self, outputs: Outputs, content: Array, dtype: str) -> dict[str, BranchLosses]:
        target, results = self.vgg(content, [CONTENT_LAYER], dtype)[CONTENT_LAYER], {}
        for branch, (images, layers) in outputs.items():
            names = [GRAM_LAYERS[layer] for layer in layers]
            features = self.vgg(images, [CONTENT_LAYER, *names], dtype)
            grams = {name: losses.compute_gram(features[name]) for name in names}
            if branch == "color":  # one image need not have all colors of the style
                grams = {name: gram.mean(0, keepdims=True) for name, gram in grams.items()}
            style = jnp.stack([losses.gram_error(grams[name], self.grams[name]) for name in names]).sum()
            results[branch] = BranchLosses(style, losses.squared_error(features[CONTENT_LAYER], target[: len(images)]))
        return results


def _extract_features(vgg: VGGEncoder, images: Array, dtype: str) -> list[list[Array]]:
    """Returns maps by scale and layer, without the outermost cells, which see VGG's zero padding."""
    scales = (vgg(x, STYLE_LAYERS, dtype).values() for x in (images, block_mean(images, 2)))
    return [[x[:, 1:-1, 1:-1] if x.shape[1] > 2 else x for x in layers] for layers in scales]


def _pool_batch[Statistics](statistics: Statistics) -> Statistics:
    return jax.tree.map(lambda x: x.sum(0), statistics)


@jax.jit
def _analyze_style(vgg: VGGEncoder, tiles: Array) -> tuple[list[list[FeatureSums]], list[Array]]:
    scales = _extract_features(vgg, tiles, "float32")
    statistics = [[_pool_batch(moment_losses.compute_feature_sums(x)) for x in layers] for layers in scales]
    return statistics, [layers[_MATCHING_LAYER] for layers in scales]


def _embed_patches(features: Array, target: StyleTarget) -> Array:
    size = min(features.shape[1], 3)
    return jax.vmap(lambda x: extract_patches(embed_cells(x, target, _MATCHING_DIMENSIONS), size, 2))(features)


@jax.jit
def _build_bank(features: Array, target: StyleTarget) -> Array:
    patches = jax.lax.collapse(_embed_patches(features, target), 0, -1)
    return patches[:: max(len(patches) // _BANK_SIZE, 1)]


def _compute_style_loss(features: Array, target: StyleTarget, flat_weights: Array | None) -> Array:
    def compute_distance(sums: FeatureSums) -> Array:
        gram = losses.gram_distance(
            sums.second / sums.weight[..., None], target.covariance + jnp.outer(target.mean, target.mean)
        )
        return jnp.mean(
            _GRAM_FRACTION * gram + (1 - _GRAM_FRACTION) * moment_losses.compute_style_distance(sums, target)
        )

    sums = moment_losses.compute_feature_sums(features)
    loss = _POOLED_FRACTION * compute_distance(_pool_batch(sums)) + (1 - _POOLED_FRACTION) * compute_distance(sums)
    if flat_weights is None:
        return loss
    weights = jax.image.resize(flat_weights, (*features.shape[:3], 1), "nearest")
    flat_sums = _pool_batch(moment_losses.compute_feature_sums(features, weights))
    return (1 - _FLAT_FRACTION) * loss + _FLAT_FRACTION * compute_distance(flat_sums)


class MomentLoss(NamedTuple):
    """Refinement's style, content and patch-matching terms, at two scales.

    The style term mostly pools the batch. Per crop, it would put the style's rarest motif on every face.
    """

    vgg: VGGEncoder
    targets: list[list[StyleTarget]]  # by scale and layer
    banks: list[Array]  # the style's patches, by scale

    @classmethod
    def create(cls, vgg: VGGEncoder, tiles: np.ndarray) -> Self:
        """The style's `tiles` have the size of the crops, so that VGG's padding affects both alike."""
        statistics, features = _analyze_style(vgg, tiles)
        targets = [[moment_losses.build_style_target(sums) for sums in layers] for layers in statistics]
        return cls(vgg, targets, [_build_bank(x, t[_MATCHING_LAYER]) for x, t in zip(features, targets, strict=True)])

    def __call__(self, outputs: Outputs, content: Array, dtype: str) -> dict[str, BranchLosses]:
        all_features = _extract_features(self.vgg, jnp.concatenate([images for images, _ in outputs.values()]), dtype)
        content_features = _extract_features(self.vgg, content, dtype)
        results, start, flat_weights = {}, 0, compute_flat_weights(content)
        for branch, (images, layers) in outputs.items():
            style = content_loss = matching = jnp.zeros(())
            for scale, (weight, targets) in enumerate(zip(_SCALE_WEIGHTS, self.targets, strict=True)):
                features = [x[start : start + len(images)] for x in all_features[scale]]
                for layer in layers:
                    weights = flat_weights if branch == "fusion" and layer in _FLAT_LAYERS else None
                    distance = _compute_style_loss(features[layer], targets[layer], weights)
                    style += weight * _LAYER_WEIGHTS[layer] * distance
                pairs = moment_losses.compute_pair_sums(features[-1], content_features[scale][-1][: len(images)])
                # Squared, so that one weight preserves about as much content under any style.
                content_loss += weight * moment_losses.compute_decorrelation(_pool_batch(pairs)) ** 2
                if _MATCHING_LAYER in layers:
                    patches = _embed_patches(features[_MATCHING_LAYER], targets[_MATCHING_LAYER])
                    matching += weight * jax.vmap(compute_matching_loss, (0, None))(patches, self.banks[scale]).mean()
            results[branch] = BranchLosses(style, content_loss, matching)
            start += len(images)
        return results
