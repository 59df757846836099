"""`vgg`: the paper's network, a VGG encoder up to relu4_1 and its mirror image."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from jaxstyle.models.base import AdaINModel, Features
from jaxstyle.models.layers import Conv
from jaxstyle.ops.blocks import max_pool
from jaxstyle.specs import SPECS

_BLOCKS = {16: (2, 2, 3, 3), 19: (2, 2, 4, 4)}
WIDTHS = (64, 128, 256, 512)  # of each block
STYLE_LAYERS = ("relu1_1", "relu2_1", "relu3_1", "relu4_1")


def list_vgg_layers(depth: int, last: str = "conv4_1", widths: Sequence[int] = WIDTHS) -> list[tuple[str, int, int]]:
    """Returns the name, input channels and output channels of each convolution up to `last`."""
    layers, inputs = [], 3
    for block, count in enumerate(_BLOCKS[depth]):
        for index in range(count):
            layers.append((f"conv{block + 1}_{index + 1}", inputs, widths[block]))
            inputs = widths[block]
    return [layer for layer in layers if layer[0] <= last]


def starts_block(name: str) -> bool:
    return name.endswith("_1") and name != "conv1_1"


class VGGEncoder(nnx.Module):
    """`input` is a 1x1 convolution that brings [0, 1] to the scale that the weights expect."""

    def __init__(
        self,
        rngs: nnx.Rngs | None,
        depth: int = 16,
        *,
        last: str = "conv4_1",
        reflect: bool = False,
        widths: Sequence[int] = WIDTHS,
    ) -> None:
        self.names = tuple(name for name, _, _ in list_vgg_layers(depth, last))
        self.reflect = reflect
        self.input = Conv(3, 3, rngs, size=1)
        for name, inputs, outputs in list_vgg_layers(depth, last, widths):
            setattr(self, name, Conv(inputs, outputs, rngs, reflect=reflect))

    def pool(self, x: Array) -> Array:
        return max_pool(x, ceil=self.reflect)

    def __call__(self, image: Array, layers: Sequence[str], dtype: DTypeLike = jnp.float32) -> dict[str, Array]:
        """Returns the activations named in `layers`, such as "relu4_1". Nothing deeper is computed."""
        x = self.input(image).astype(dtype)
        activations = {}
        for name in self.names:
            x = self.pool(x) if starts_block(name) else x
            x = activations[name.replace("conv", "relu")] = getattr(self, name)(x, relu=True)
            if all(layer in activations for layer in layers):
                break
        return {layer: activations[layer] for layer in layers}


class VGGDecoder(nnx.Module):
    """Each layer is named after the one that it mirrors."""

    def __init__(
        self, rngs: nnx.Rngs | None, depth: int = 16, *, reflect: bool = False, widths: Sequence[int] = WIDTHS
    ) -> None:
        layers = list_vgg_layers(depth, widths=widths)[::-1]
        self.names = tuple(name for name, _, _ in layers)
        upsample = False
        for name, outputs, inputs in layers:
            gain = 0.05 if name == "conv1_1" else 1
            setattr(self, name, Conv(inputs, outputs, rngs, upsample=upsample, reflect=reflect, gain=gain))
            upsample = starts_block(name)

    def __call__(self, x: Array) -> Array:
        for name in self.names[:-1]:
            x = getattr(self, name)(x, relu=True)
        return getattr(self, "conv1_1")(x).astype(jnp.float32)  # noqa: B009


class VGG(AdaINModel):
    """The paper's network.

    Args:
        depth: 16 or 19.
        separate: give the style an encoder of its own.
        pytorch_adain: reflection padding, ceil-mode pooling and the unbiased variance.
        imagenet: the encoder is the ImageNet VGG-16, which a model file leaves out.
        widths: the channel count of each block.
    """

    kind = "vgg"
    spec = SPECS[kind]
    strides = (8,)
    reach = 40
    bytes_per_pixel = 640

    def __init__(
        self,
        rngs: nnx.Rngs | None,
        *,
        depth: int = 16,
        separate: bool = False,
        pytorch_adain: bool = False,
        imagenet: bool = False,
        widths: Sequence[int] = WIDTHS,
    ) -> None:
        self.depth, self.unbiased, self.imagenet, self.widths = depth, pytorch_adain, imagenet, tuple(widths)
        self.encoder = VGGEncoder(rngs, depth, reflect=pytorch_adain, widths=widths)
        self.style_encoder = VGGEncoder(rngs, depth, reflect=pytorch_adain, widths=widths) if separate else None
        self.decoder = VGGDecoder(rngs, depth, reflect=pytorch_adain, widths=widths)

    def settings(self) -> dict[str, Any]:
        return {
            "depth": self.depth,
            "separate": self.style_encoder is not None,
            "pytorch_adain": self.unbiased,
            "imagenet": self.imagenet,
        } | ({} if self.widths == WIDTHS else {"widths": list(self.widths)})

    def encode(self, image: Array, dtype: DTypeLike = jnp.float32, *, style: bool = False) -> Features:
        encoder = self.style_encoder if style and self.style_encoder is not None else self.encoder
        return (encoder(image, ["relu4_1"], dtype)["relu4_1"],)

    def decode(self, features: Features) -> Array:
        return self.decoder(features[0])
