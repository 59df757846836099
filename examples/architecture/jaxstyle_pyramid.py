"""An architecture for any style, in a package of its own. README.md takes it through every command."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

import jaxstyle
from jaxstyle.models.layers import Conv, Residual


@jaxstyle.register_model
class Pyramid(jaxstyle.AdaINModel):
    """Applies Patchified AdaIN at half and at quarter resolution."""

    kind = "pyramid"
    strides = (2, 4)  # of the maps that `encode` returns
    reach = 16  # the receptive radius of `encode` or `decode`, whichever is larger, in pixels

    def __init__(self, rngs: nnx.Rngs | None) -> None:
        self.down2 = Conv(3, 16, rngs, stride=2)
        self.down4 = Conv(16, 48, rngs, stride=2)
        self.mix = Residual(48, rngs)
        self.up2 = Conv(48, 16, rngs, upsample=True)
        self.head = Conv(16, 3, rngs, upsample=True, gain=0.1)

    def encode(self, image: Array, dtype: DTypeLike = jnp.float32, *, style: bool = False) -> tuple[Array, ...]:
        fine = self.down2((4 * image - 2).astype(dtype), relu=True)
        return fine, self.down4(fine, relu=True)

    def decode(self, features: tuple[Array, ...]) -> Array:
        fine, coarse = features
        return self.head(self.up2(self.mix(coarse), relu=True) + fine).astype(jnp.float32) / 4 + 0.5
