"""Refinement's objective. Every term is a function of sums over tiles, so no program needs the whole image.

A tile is measured in two stages. The shallow one, up to relu2_1, is the same at every level, so it is compiled once.
Images are `(3, H, W)` here. Colours and weights are compared in blocks of 4x4 pixels, and areas count those blocks.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.models.loss_network import Activations, LossNetwork
from jaxstyle.models.vgg import STYLE_LAYERS
from jaxstyle.objectives import matching, moment_losses
from jaxstyle.objectives.moment_losses import FeatureSums, PairSums, StyleTarget
from jaxstyle.ops.cropping import trim_edges
from jaxstyle.ops.filters import block_mean, luminance
from jaxstyle.refinement.schedule import Settings
from jaxstyle.runtime.programs import FlatModule

BLOCK_SIZE = 4
_NETWORK_HALO = 8  # is seen, but not counted
SHALLOW_LAYER_COUNT, LAST_SHALLOW_LAYER = 2, "relu2_1"
_MAX_SHIFT = 4
HALO = _NETWORK_HALO + _MAX_SHIFT
# The network's input shifts from step to step, or the lattice of its poolings would show as a weave.
SHIFTS = np.array([(0, 0), (3, -3), (-2, -1), (1, 2)], np.int32)
_SOFTMAX_SHARPNESS = 30.0
MATCHED_LAYERS, _MATCHED_DIMENSIONS = ("relu3_1", "relu4_1"), (32, 48)


class StyleStatistics(NamedTuple):
    """The sums that describe a style, with a leading axis of regions."""

    layers: tuple[FeatureSums, ...]
    palette: Array
    roughness: Array
    area: Array


class ColorStatistics(NamedTuple):
    """The sums that compare a tile with the draft."""

    tone: PairSums
    layout: Array  # (rows, cols, 4): each patch's colour difference from the draft, and its area
    chroma_error: Array


class DeepStatistics(NamedTuple):
    content: PairSums
    similarity: Array
    exp_scores: Array  # (regions, bank size): sums to a soft maximum of each style patch's score


class TileStatistics(NamedTuple):
    style: StyleStatistics
    color: ColorStatistics
    deep: DeepStatistics | None


class PatchBank(NamedTuple):
    patches: Array
    projection: Array  # on their principal axes, in which the search is cheap
    keys: Array  # the projected patches, as columns


class Target(NamedTuple):
    """A style at one scale. All but the last two fields have a leading axis of regions."""

    layers: tuple[StyleTarget, ...]
    palette: Array
    roughness: Array
    bank: PatchBank | None
    paper: Array  # its colour, and how much of the style is bare paper, from 0 to 1
    color_axes: Array
    min_detail: Array  # a floor on the detail mask, for a style too small to supply detail of its own


class Guides(NamedTuple):
    """What a tile is compared with, in blocks."""

    style_weights: Array  # (regions, rows, cols, 1)
    matching_weights: Array
    weights: Array  # (rows, cols, 1)
    fidelity: Array  # weights of the terms that keep the content
    firmness: Array  # how firmly the draft's colours are kept
    draft: Array
    row_weights: Array  # (patches, rows): of the grid's patches
    column_weights: Array


class ShallowInputs(NamedTuple):
    network: FlatModule[LossNetwork]
    guides: Guides
    shift: Array


class DeepInputs(NamedTuple):
    network: FlatModule[LossNetwork]
    guides: Guides
    target: Target
    content_features: Array  # (shifts, rows, cols, C)
    shift_index: ArrayLike
    exp_scores: Array  # of the previous step


type DeepSaved = tuple[Activations, Array | None]  # with the indices of the matches


def compute_block_means(planes: Array) -> Array:
    """Returns `(rows, cols, channels)`. XLA multiplies faster than it reduces."""
    rows, cols = (
        np.eye(n // BLOCK_SIZE, dtype=np.float32).repeat(BLOCK_SIZE, 0) / BLOCK_SIZE for n in planes.shape[1:]
    )
    return jnp.einsum("hi,chw,wj->ijc", rows, planes, cols)


def run_shallow_layers(
    network: LossNetwork, window: Array, shift: ArrayLike, dtype: str, saved: Activations | None = None
) -> Activations:
    """Returns the activations of a window with a `HALO`. They keep a halo of 8 pixels."""
    shape = (3, *(length - 2 * _MAX_SHIFT for length in window.shape[1:]))
    start = (np.int32(0), *jnp.add(shift, _MAX_SHIFT))
    shifted = jnp.moveaxis(jax.lax.dynamic_slice(window, start, shape, allow_negative_indices=False), 0, -1)
    return network.run_layers(network.normalize(shifted).astype(dtype), 0, LAST_SHALLOW_LAYER, saved)


def run_deep_layers(network: LossNetwork, x: Array, layer_count: int, saved: Activations | None = None) -> Activations:
    """`x` is the last shallow activation."""
    return network.run_layers(x, SHALLOW_LAYER_COUNT, STYLE_LAYERS[layer_count - 1], saved)


def get_style_features(activations: Activations) -> dict[int, Array]:
    """Returns the activations of the style layers, by their stride."""
    return {2**index: activations[layer] for index, layer in enumerate(STYLE_LAYERS) if layer in activations}


def get_content_features(activations: Activations) -> Array:
    """Returns the deepest activation without its halo."""
    stride, features = get_style_features(activations).popitem()
    return trim_edges(features, _NETWORK_HALO // stride)


def _resample_blocks(blocks: Array, stride: int) -> Array:
    factor = BLOCK_SIZE // stride
    return blocks.repeat(factor, -3).repeat(factor, -2) if factor else block_mean(blocks, stride // BLOCK_SIZE)


def _measure_layers(activations: Activations, weights: Array) -> tuple[FeatureSums, ...]:
    features = get_style_features(activations).items()
    return tuple(moment_losses.compute_feature_sums(x, _resample_blocks(weights, stride)) for stride, x in features)


def measure_style(activations: Activations, window: Array, weights: Array) -> tuple[StyleStatistics, Array]:
    """Returns the statistics of a window for `(regions, rows, cols, 1)` weights, and its mean colours in blocks."""
    steps = moment_losses.compute_squared_steps(window[:, HALO : 1 - HALO, HALO : 1 - HALO, None])[..., 0]
    means = compute_block_means(
        jnp.concatenate([window[:, HALO:-HALO, HALO:-HALO], ((steps[0] + steps[1] + steps[2]) / 3)[None]])
    )
    layers = _measure_layers(activations, weights)
    palette = moment_losses.compute_palette_sums(means[..., :3], weights)
    roughness = (weights * means[..., 3:]).sum((1, 2, 3))
    return StyleStatistics(layers, palette, roughness, weights.sum((1, 2, 3))), means


def describe_patches(activations: Activations, layers: tuple[StyleTarget, ...]) -> Array:
    """Returns `(cells, D)`: the patches of relu3_1 and relu4_1 around each counted cell of relu4_1."""
    features = [activations[layer] for layer in MATCHED_LAYERS]
    fine, coarse = map(matching.embed_cells, features, layers[-2:], _MATCHED_DIMENSIONS)
    patches = matching.extract_patches(trim_edges(fine, 1), 4, 2), matching.extract_patches(coarse, 3)
    return jax.lax.collapse(jnp.concatenate(patches, -1), 0, 2) / 2**0.5


def _match_patches(
    patches: Array, bank: PatchBank, weights: Array, exp_scores: Array, indices: Array | None
) -> tuple[Array, Array, Array]:
    """Returns the weighted similarity, this tile's part of the next `exp_scores`, and the matches' `indices`."""
    if indices is None:
        # Two more dimensions subtract each style patch's penalty, and exclude hidden cells, in the same product.
        penalties = matching.HUBNESS_WEIGHT / _SOFTMAX_SHARPNESS * jnp.log(exp_scores + 1)
        exclusions = 2.0 * (weights.reshape(-1, 1) <= 0)
        queries = jnp.concatenate([patches @ bank.projection, jnp.ones_like(exclusions), exclusions], 1)
        scores = queries @ jnp.concatenate([bank.keys, -penalties[None], -jnp.ones_like(penalties[None])])
        indices, exp_scores = matching.find_matches(scores), jnp.exp(_SOFTMAX_SHARPNESS * (scores.max(0) + penalties))
    return (weights.ravel() * (patches * bank.patches[indices]).sum(-1)).sum(), exp_scores, indices


def measure_shallow(
    window: Array, inputs: ShallowInputs, saved: Activations | None = None, *, dtype: str
) -> tuple[tuple[StyleStatistics, ColorStatistics], Activations]:
    """Returns a tile's statistics, and what is `saved` for differentiating them."""
    network, guides, shift = inputs
    activations = run_shallow_layers(network.unflatten(), window, shift, dtype, saved)
    style, means = measure_style(activations, window, guides.style_weights)
    colors, weights, firmness = means[..., :3], guides.weights, guides.firmness
    errors = colors - guides.draft
    weighted_errors = jnp.concatenate([errors * weights, weights], -1)
    color = ColorStatistics(
        moment_losses.compute_pair_sums(luminance(colors), luminance(guides.draft), guides.fidelity),
        jnp.einsum("rh,kw,hwc->rkc", guides.row_weights, guides.column_weights, weighted_errors),
        (weights * firmness * (errors - (1 - firmness) * luminance(errors)) ** 2).sum(),
    )
    return (style, color), activations


def measure_deep(
    x: Array, inputs: DeepInputs, saved: DeepSaved | None = None
) -> tuple[tuple[tuple[FeatureSums, ...], DeepStatistics], DeepSaved]:
    """The same from `x`, the last shallow activation."""
    (network, guides, target, all_content, shift_index, exp_scores), similarity = inputs, jnp.zeros(())
    activations, indices = saved or (None, None)
    activations = run_deep_layers(network.unflatten(), x, len(target.layers), activations)
    stride = max(get_style_features(activations))

    def sum_blocks(weights: Array) -> Array:
        return _resample_blocks(weights, stride) * (stride // BLOCK_SIZE) ** 2

    if target.bank is not None:
        patches = jax.vmap(describe_patches, (None, 0))(activations, target.layers)
        arguments = target.bank, sum_blocks(guides.matching_weights), exp_scores, indices
        similarity, exp_scores, indices = jax.vmap(_match_patches)(patches, *arguments)
    content = jax.lax.dynamic_index_in_dim(all_content, shift_index, keepdims=False, allow_negative_indices=False)
    sums = moment_losses.compute_pair_sums(get_content_features(activations), content, sum_blocks(guides.fidelity))
    layers = _measure_layers(activations, guides.style_weights)
    return (layers, DeepStatistics(sums, similarity.sum(), exp_scores)), (activations, indices)


def _weigh_decorrelation(sums: PairSums) -> Array:
    return jax.lax.stop_gradient(sums.weight)[0] * moment_losses.compute_decorrelation(sums)


# The loss is the sum of the next three terms, with the first for each layer. `areas` are those of the regions.


def compute_layer_loss(sums: FeatureSums, areas: Array, target: StyleTarget, weight: Array) -> Array:
    return weight * (areas * moment_losses.compute_style_distance(sums, target)).sum() / (areas.sum() + 1e-6)


def compute_deep_loss(deep: DeepStatistics, areas: Array, settings: Settings) -> Array:
    content_loss = _weigh_decorrelation(deep.content)
    return (settings.content_weight * content_loss - settings.matching_weight * deep.similarity) / (areas.sum() + 1e-6)


def compute_color_loss(
    statistics: tuple[Array, Array, ColorStatistics], areas: Array, target: tuple[Array, Array], settings: Settings
) -> Array:
    """`statistics` and `target` start with the palette and the roughness."""
    (palette, roughness, (tone, layout, chroma_error)), areas = statistics, areas + 1e-6
    palette_loss = moment_losses.compute_palette_distance(palette / areas[:, None], target[0])
    roughness_loss = moment_losses.compute_excess_roughness(0.8 * roughness / areas, target[1])
    total = (
        (areas * (settings.palette_weight * palette_loss + settings.roughness_weight * roughness_loss)).sum()
        + settings.tone_weight * _weigh_decorrelation(tone)
        + settings.chroma_weight * chroma_error
    )
    layout_loss = jnp.sqrt((layout[..., :3] ** 2 / (layout[..., 3:] + 1e-3)).sum() / 3 / areas.sum() + 1e-4)
    return total / areas.sum() + settings.layout_weight * layout_loss
