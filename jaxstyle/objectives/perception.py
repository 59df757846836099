"""VGG features on the scale that AdaIN's loss weights assume."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstyle.assets import PAINTINGS, PHOTOS
from jaxstyle.io.arrays import crop_to_square, to_float
from jaxstyle.io.files import find_files
from jaxstyle.io.images import read_image
from jaxstyle.models.vgg import STYLE_LAYERS, VGGDecoder, VGGEncoder
from jaxstyle.ops.moments import Moments

TOP_LAYER = STYLE_LAYERS[-1]


@jax.jit
def _compute_mean_activations(encoder: VGGEncoder, images: Array) -> dict[str, Array]:
    means = {layer: x.mean((0, 1, 2)) for layer, x in encoder(images, STYLE_LAYERS).items()}
    return {layer: jnp.maximum(mean, jnp.median(mean) / 4 + 1e-6) for layer, mean in means.items()}


def compute_channel_scales(encoder: VGGEncoder) -> dict[str, Array]:
    """Returns each channel's mean activation on the bundled images, floored at a quarter of its layer's median.

    The paper's weights are for a VGG in which these are all 1, and torchvision's is not.
    """
    files = find_files(PHOTOS) + 2 * find_files(PAINTINGS)
    return _compute_mean_activations(encoder, np.stack([to_float(crop_to_square(read_image(f), 128)) for f in files]))


def rescale_moments(moments: Moments, scale: Array) -> Moments:
    return Moments(moments.count, moments.mean / scale, moments.variance / scale**2)


def _rescale_decoder(decoder: VGGDecoder, factor: Array, offset: float) -> VGGDecoder:
    copy: Any = jax.tree.map(lambda x: x, decoder)
    copy.conv4_1.kernel.set_value(copy.conv4_1.kernel.get_value() * factor[:, None])
    copy.conv1_1.bias.set_value(copy.conv1_1.bias.get_value() + offset)
    return copy


def fold_scales(decoder: VGGDecoder, scales: dict[str, Array]) -> VGGDecoder:
    """Returns the decoder for inference. In training, its input has unit scale and its output is centred on grey."""
    return _rescale_decoder(decoder, 1 / (3 * scales[TOP_LAYER]), 0.5)


def unfold_scales(decoder: VGGDecoder, scales: dict[str, Array]) -> VGGDecoder:
    """The inverse of `fold_scales`."""
    return _rescale_decoder(decoder, 3 * scales[TOP_LAYER], -0.5)


def with_decoder(model: Any, decoder: VGGDecoder | None) -> Any:
    copy = jax.tree.map(lambda x: x, model)
    copy.decoder = decoder
    return copy
