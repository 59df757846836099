"""The two training stages of the Patchified AdaIN paper."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from jaxstyle.errors import InputError
from jaxstyle.models.imagenet import Progress, load_imagenet_encoder
from jaxstyle.models.vgg import STYLE_LAYERS, VGG, WIDTHS, VGGDecoder, VGGEncoder
from jaxstyle.objectives import losses
from jaxstyle.objectives.narrow import NARROW_WIDTHS, load_narrow_vgg
from jaxstyle.objectives.perception import (
    TOP_LAYER,
    compute_channel_scales,
    fold_scales,
    rescale_moments,
    unfold_scales,
    with_decoder,
)
from jaxstyle.ops.moments import patch_moments
from jaxstyle.training.config import AdaINConfig, PaperConfig, PretrainConfig
from jaxstyle.training.data import Batch
from jaxstyle.training.task import Params, Task, Terms

GAMMA_BOUNDS = (0.5, 1.0)


class Network(NamedTuple):
    model: VGG
    scales: dict[str, Array]  # the style encoder's mean activations, by layer


class PaperTask[Config: PaperConfig](Task[Config, Network]):
    def __init__(self, config: Config, progress: Progress | None = None) -> None:
        super().__init__(config, progress)
        if config.narrow and (config.depth != 16 or config.vgg_weights):
            raise InputError("--narrow uses the bundled narrow VGG-16, and takes neither --depth 19 nor --vgg-weights")
        self.add_photos(config.crop_size, 512)
        self.add_paintings(config.crop_size)

    def load_network(self) -> Network:
        """Returns `config.start`, or a pretrained encoder with a random decoder."""
        config, model = self.config, self.starting_model("vgg")
        if model is not None:
            if model.depth != config.depth:
                raise InputError(f"--start {config.start} is VGG-{model.depth}: add --depth {model.depth}")
            return Network(model, compute_channel_scales(model.style_encoder or model.encoder))
        widths, imagenet = NARROW_WIDTHS if config.narrow else WIDTHS, not (config.vgg_weights or config.narrow)
        model = VGG(nnx.Rngs(config.seed), depth=config.depth, imagenet=imagenet, widths=widths)
        if config.narrow:
            model.encoder = load_narrow_vgg()
        else:
            model.encoder = load_imagenet_encoder(config.depth, config.vgg_weights, progress=self.progress)
        scales = compute_channel_scales(model.encoder)
        return Network(with_decoder(model, fold_scales(model.decoder, scales)), scales)


@jax.jit
def _reconstruct(model: VGG, styles: Array) -> Array:
    return model.decode(model.encode(styles, style=True))


def _scale_weights(encoder: VGGEncoder, factor: float) -> VGGEncoder:
    return jax.tree.map(lambda x: x * factor, encoder)


class PretrainTask(PaperTask[PretrainConfig]):
    """Section 4.1: a content and a style autoencoder.

    The optimizers' steps do not depend on the gradient's scale, so dividing an encoder's parameters by
    `config.encoder_rate` multiplies its learning rate by it.
    """

    def start(self) -> tuple[Params, Network]:
        model, scales = network = self.load_network()
        encoders = {"photos": model.encoder, "paintings": model.style_encoder or model.encoder}
        decoder, factor = unfold_scales(model.decoder, scales), 1 / self.config.encoder_rate
        return {name: (_scale_weights(encoder, factor), decoder) for name, encoder in encoders.items()}, network

    def loss(self, params: Params, frozen: Network, batch: dict[str, Array], key: Array) -> Terms:
        terms = {}
        for name, (encoder, decoder) in params.items():
            encoder = _scale_weights(encoder, self.config.encoder_rate)
            features = encoder(batch[name], [TOP_LAYER], self.dtype)[TOP_LAYER]
            terms[name] = losses.squared_error(fold_scales(decoder, frozen.scales)(features), batch[name])
        return terms

    def export(self, params: Params, frozen: Network) -> VGG:
        """Returns both encoders and the style decoder, which are the input of the second stage."""
        settings = frozen.model.settings()
        settings.update(separate=True, imagenet=False)
        model = VGG(None, **settings)
        model.encoder, model.style_encoder = (
            _scale_weights(params[name][0], self.config.encoder_rate) for name in ("photos", "paintings")
        )
        return with_decoder(model, fold_scales(params["paintings"][1], frozen.scales))

    def preview(self, model: VGG, batch: Batch) -> dict[str, ArrayLike]:
        return {"style": batch["paintings"], "reconstruction": _reconstruct(model, batch["paintings"])}


class AdaINTask(PaperTask[AdaINConfig]):
    """Section 4.3: the encoders are frozen, and the decoder minimizes equations 10 to 13."""

    def __init__(self, config: AdaINConfig, progress: Progress | None = None) -> None:
        if max(config.grid) > config.crop_size // 8:
            raise InputError(f"--grid is finer than the features of --crop-size {config.crop_size}")
        if config.learn_gamma and config.gamma < GAMMA_BOUNDS[0]:
            raise InputError(f"--learn-gamma needs a --gamma of at least {GAMMA_BOUNDS[0]}")
        super().__init__(config, progress)

    def start(self) -> tuple[Params, Network]:
        network = self.load_network()
        params: dict[str, VGGDecoder | Array] = {"decoder": unfold_scales(network.model.decoder, network.scales)}
        if self.config.learn_gamma:
            params["gamma"] = jnp.float32(self.config.gamma)
        return params, network

    def export(self, params: Params, frozen: Network) -> VGG:
        return with_decoder(frozen.model, fold_scales(params["decoder"], frozen.scales))

    def loss(self, params: Params, frozen: Network, batch: dict[str, Array], key: Array) -> Terms:
        model, scales, grid = self.export(params, frozen), frozen.scales, self.config.grid
        style_encoder = model.style_encoder or model.encoder
        style = style_encoder(batch["paintings"], STYLE_LAYERS, self.dtype)
        content = model.encode(batch["photos"], self.dtype)
        patch_target, global_target = (model.transfer(content, (style[TOP_LAYER],), grid=g)[0] for g in (grid, (1, 1)))
        result = model.decode((patch_target,))
        features = style_encoder(result, STYLE_LAYERS, self.dtype)
        encoded = features[TOP_LAYER] if model.style_encoder is None else model.encode(result, self.dtype)[0]
        errors = [
            losses.moment_errors(
                *(rescale_moments(patch_moments(x[name], grid), scales[name]) for x in (features, style))
            )
            for name in STYLE_LAYERS
        ]
        patch_style, global_style = self.config.style_weight * jnp.asarray(errors).mean(-1).sum(0)
        gamma = jnp.clip(params["gamma"], *GAMMA_BOUNDS) if "gamma" in params else jnp.float32(self.config.gamma)
        patch_content, global_content = (
            losses.squared_error(encoded / scales[TOP_LAYER], x / scales[TOP_LAYER])
            for x in (patch_target, global_target)
        )
        return {
            "patch_content": gamma * patch_content,
            "patch_style": gamma * patch_style,
            "global_content": (1 - gamma) * global_content,
            "global_style": (1 - gamma) * global_style,
            "_gamma": gamma,
        }
