"""`lite`: a small network for any style that needs no VGG at inference."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from jaxstyle.models.base import AdaINModel, Features
from jaxstyle.models.layers import Conv, Residual, to_image
from jaxstyle.ops.blocks import depth_to_space, space_to_depth
from jaxstyle.specs import SPECS


class LiteEncoder(nnx.Module):
    def __init__(self, rngs: nnx.Rngs | None) -> None:
        self.stem = Conv(12, 32, rngs)
        self.down4 = Conv(32, 64, rngs, stride=2)
        self.mix4 = Conv(64, 64, rngs)
        self.down8 = Conv(64, 128, rngs, stride=2)
        self.mix8 = Conv(128, 128, rngs)

    def __call__(self, x: Array) -> Features:
        x = self.stem(space_to_depth(x), relu=True)
        fine = self.mix4(self.down4(x, relu=True), relu=True)
        return fine, self.mix8(self.down8(fine, relu=True), relu=True)


class LiteDecoder(nnx.Module):
    def __init__(self, rngs: nnx.Rngs | None) -> None:
        self.res8 = Residual(128, rngs)
        self.up4 = Conv(128, 64, rngs, upsample=True)
        self.res4 = Residual(64, rngs)
        self.up2 = Conv(64, 32, rngs, upsample=True)
        self.head = Conv(32, 12, rngs, gain=0.1)

    def __call__(self, fine: Array, coarse: Array) -> Array:
        x = self.up4(self.res8(coarse), relu=True) + fine
        return depth_to_space(self.head(self.up2(self.res4(x), relu=True)))


class Lite(AdaINModel):
    """One encoder serves content and style; AdaIN acts at a quarter and an eighth of the resolution."""

    kind = "lite"
    spec = SPECS[kind]
    strides = (4, 8)
    reach = 32
    bytes_per_pixel = 96
    ignores_style_flag = True

    def __init__(self, rngs: nnx.Rngs | None) -> None:
        self.encoder = LiteEncoder(rngs)
        self.decoder = LiteDecoder(rngs)

    def encode(self, image: Array, dtype: DTypeLike = jnp.float32, *, style: bool = False) -> Features:
        return self.encoder(((image - 0.5) * 4).astype(dtype))

    def decode(self, features: Features) -> Array:
        return to_image(self.decoder(*features))
