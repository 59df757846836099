"""The colour branch of any-style models: a model without weights, whose features are luminance and chroma."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxstyle.controls import Controls
from jaxstyle.models.base import AdaINModel, Features
from jaxstyle.ops.color import to_luma_chroma, to_rgb
from jaxstyle.transforms.base import Transform
from jaxstyle.transforms.color import COLOR_TRANSFER


class ColorModel(AdaINModel):
    kind = "color"
    reach = 0
    ignores_style_flag = True

    def get_transform(self, controls: Controls) -> Transform:
        return COLOR_TRANSFER

    def encode(self, image: Array, dtype: DTypeLike = jnp.float32, *, style: bool = False) -> Features:
        return (to_luma_chroma(image),)

    def decode(self, features: Features) -> Array:
        return to_rgb(*jnp.split(features[0], 3, -1))
