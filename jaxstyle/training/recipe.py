"""The task behind `lite` and `vgg`: the paper's loss, plus terms against the artifacts that it leaves."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxstyle.errors import InputError
from jaxstyle.models.base import AdaINModel, Features
from jaxstyle.models.files import get_model_class
from jaxstyle.models.imagenet import Progress, load_imagenet_encoder
from jaxstyle.models.vgg import STYLE_LAYERS, VGG, VGGEncoder
from jaxstyle.objectives import losses
from jaxstyle.objectives.perception import (
    TOP_LAYER,
    compute_channel_scales,
    fold_scales,
    rescale_moments,
    unfold_scales,
    with_decoder,
)
from jaxstyle.ops.adain import patchified_adain
from jaxstyle.ops.moments import patch_moments
from jaxstyle.training.config import RecipeConfig
from jaxstyle.training.task import Params, Task, Terms, crop_square

_GAMMA = 0.9
_BORDER = 16
_MAX_SHIFT = 8


class Frozen(NamedTuple):
    vgg: VGGEncoder
    scales: dict[str, Array]  # its mean activations, by layer
    model: VGG | None = None  # if only its decoder trains


class RecipeTask(Task[RecipeConfig, Frozen]):
    def __init__(self, config: RecipeConfig, progress: Progress | None = None) -> None:
        super().__init__(config, progress)
        self.model_class = get_model_class(config.network)
        if not issubclass(self.model_class, AdaINModel):
            raise InputError(f"--network must name a subclass of AdaINModel, got {config.network}")
        self.add_photos(config.crop_size + 2 * _BORDER + _MAX_SHIFT, 448)
        self.add_paintings(config.style_crop_size)

    def start(self) -> tuple[Params, Frozen]:
        rngs, model = nnx.Rngs(self.config.seed), self.starting_model(self.config.network)
        vgg = load_imagenet_encoder(16, self.config.vgg_weights, progress=self.progress)
        scales = compute_channel_scales(vgg)
        if self.model_class is not VGG:
            return {"model": model or self.model_class(rngs)}, Frozen(vgg, scales)
        if model is None:
            model = VGG(rngs, imagenet=self.config.vgg_weights is None)
            model.encoder = vgg
            return {"decoder": model.decoder}, Frozen(vgg, scales, model)
        return {"decoder": unfold_scales(model.decoder, scales)}, Frozen(vgg, scales, model)

    def export(self, params: Params, frozen: Frozen) -> AdaINModel:
        if frozen.model is None:
            return params["model"]
        return with_decoder(frozen.model, fold_scales(params["decoder"], frozen.scales))

    def loss(self, params: Params, frozen: Frozen, batch: dict[str, Array], key: Array) -> Terms:
        config, model, vgg, scales = self.config, self.export(params, frozen), frozen.vgg, frozen.scales
        offset_key, shift_key, palette_key = jax.random.split(key, 3)
        window_size = config.crop_size + 2 * _BORDER
        windows, styles = batch["photos"][:, :window_size, :window_size], batch["paintings"]
        style_code = model.encode(styles, self.dtype, style=True)
        # Half of the batch is plain AdaIN under the global loss, so that every blend works.
        blend = ((jnp.arange(config.batch_size) + jax.random.bernoulli(key)) % 2).astype(jnp.float32)
        gamma = _GAMMA * (1 - blend)

        def stylize(code: Features) -> Array:
            style, style_blend = jax.tree.map(lambda x: x[: len(code[0])], (style_code, blend))
            return model.decode(model.transfer(code, style, blend=style_blend, smooth=True, border=_BORDER))

        def compute_moment_loss(x: Array, style: Array, scale: Array) -> Array:
            patch_error, global_error = losses.moment_errors(
                *(rescale_moments(patch_moments(y), scale) for y in (x, style))
            )
            return jnp.mean(gamma * patch_error + (1 - gamma) * global_error)

        content_code = model.encode(windows, self.dtype)
        stylized = stylize(content_code)
        offset = jax.random.randint(offset_key, (2,), _BORDER - 4, _BORDER + 4)
        result, content = (crop_square(x, offset, config.crop_size) for x in (stylized, windows))

        features, style_features = (vgg(x, STYLE_LAYERS, self.dtype) for x in (result, styles))
        content_features = vgg(content, [TOP_LAYER], self.dtype)[TOP_LAYER]
        target = patchified_adain(
            content_features, style_features[TOP_LAYER], blend=blend, smooth=True, unbiased=model.unbiased
        )
        grams = [
            weight
            * losses.gram_distance(
                losses.compute_gram(features[name]), losses.compute_gram(style_features[name])
            ).mean()
            for name, weight in zip(STYLE_LAYERS, config.gram_weights, strict=True)
            if weight
        ]
        moments = [compute_moment_loss(features[name], style_features[name], scales[name]) for name in STYLE_LAYERS]

        shift_count, shift = max(config.batch_size // 4, 1), jax.random.randint(shift_key, (2,), 0, _MAX_SHIFT)
        shifted = stylize(model.encode(crop_square(batch["photos"][:shift_count], shift, window_size), self.dtype))
        overlap_size, corner = config.crop_size - _MAX_SHIFT, jnp.full(2, _BORDER)
        shift_error = losses.absolute_error(
            crop_square(shifted, corner, overlap_size),
            crop_square(stylized[:shift_count], corner + shift, overlap_size),
        )
        # AdaIN with the content as its own style is the identity.
        identity_count = max(config.batch_size // 8, 1)
        decoded = model.decode(tuple(x[:identity_count] for x in content_code))
        identity_error = losses.absolute_error(crop_square(decoded, offset, config.crop_size), content[:identity_count])
        return {
            "content": config.content_weight
            * losses.squared_error(features[TOP_LAYER] / scales[TOP_LAYER], target / scales[TOP_LAYER]),
            "structure": config.structure_weight
            * (1 - losses.cosine_similarity(features[TOP_LAYER], content_features).mean()),
            "style": config.style_weight * jnp.asarray(sum(moments)),
            "gram": jnp.asarray(sum(grams), jnp.float32),
            "color": config.color_weight * compute_moment_loss(result, styles, jnp.ones(3)),
            "palette": config.palette_weight * losses.palette_loss(result, styles, palette_key),
            "variation": config.variation_weight * losses.total_variation(result),
            "range": config.range_weight * losses.range_loss(result),
            "shift": config.shift_weight * shift_error,
            "identity": config.identity_weight * identity_error,
        }
