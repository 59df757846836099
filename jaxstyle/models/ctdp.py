"""CTDP: a tiny network, trained on one style, with a color branch and a texture branch."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxstyle.controls import Controls
from jaxstyle.errors import InputError
from jaxstyle.models.base import DraftStyle, Features, Model, Statistics, View
from jaxstyle.models.layers import Conv, Separable, to_image
from jaxstyle.ops.cropping import cropped
from jaxstyle.ops.moments import Moments, patch_moments
from jaxstyle.specs import SPECS

BRANCHES = ("color", "texture", "fusion")
_COLOR_RECEPTIVE_RADIUS = 8  # the colour branch is eight 3x3 layers deep
_FIRST_LAYER = "shallow_encoder.conv0"
_NOISE_SHAPE, _INPUT_NOISE_SHAPE = (251, 251, 16), (509, 509, 1)  # odd, so repeats differ in stride phase

# Receives each layer's name and output, and returns the input of the next layer.
Tap = Callable[[str, Array], Array]


def _return_output(name: str, x: Array) -> Array:
    return x


def standardize(image: Array, moments: Moments) -> Array:
    """Returns the network's input, from `image` and its global moments."""
    return (image - moments.mean) * jax.lax.rsqrt(moments.variance + 0.01)


@functools.lru_cache(maxsize=4)
def _get_noise_table(seed: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _add_noise(x: Array, table: ArrayLike | None, origin: Array | np.ndarray | tuple[int, int] = (0, 0)) -> Array:
    """The noise is indexed by image coordinates, so that tiles and the frames of a video agree on it."""
    if table is None:
        return x
    table = jnp.asarray(table)
    rows, cols = ((origin[i] + jnp.arange(x.shape[i - 3])) % len(table) for i in (0, 1))
    return x + jax.lax.broadcast_to_rank(table[:, cols][rows].astype(x.dtype), x.ndim)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["color", "texture", "noise", "input_noise"],
    meta_fields=["branches", "dtype"],
)
@dataclasses.dataclass(frozen=True)
class FusionInputs:
    color: ArrayLike
    texture: ArrayLike
    noise: ArrayLike | None  # None, or a table that repeats over the image
    input_noise: ArrayLike | None  # the same, for the deep encoder's input
    branches: tuple[str, ...]
    dtype: str


class Chain(nnx.Module):
    """Layers in order, with a ReLU after each plain convolution but the one named `head`."""

    def __init__(self, name: str, **layers: Conv | Separable) -> None:
        self.name, self.order = name, tuple(layers)
        for key, layer in layers.items():
            setattr(self, key, layer)

    def __call__(self, x: Array, tap: Tap = _return_output) -> Array:
        for key in self.order:
            layer = getattr(self, key)
            x = tap(f"{self.name}.{key}", layer(x, relu=key != "head") if isinstance(layer, Conv) else layer(x))
        return x


class Fusion(nnx.Module):
    def __init__(self, rngs: nnx.Rngs | None) -> None:
        self.gate = Conv(16, 16, rngs, size=1, gain=0.4)
        self.down = Conv(16, 32, rngs, stride=2)
        self.lift = Conv(64, 32, rngs, upsample=True)

    def attend(self, shallow: Array) -> Array:
        """The paper's detail attention."""
        gain = 1.5 + 0.5 * jnp.tanh(0.5 * self.gate(shallow))  # 1 + sigmoid, which XLA computes several times slower
        return self.down((shallow * gain).astype(shallow.dtype))


class CTDP(Model):
    """`input_noise` is the deviation of grey noise on the deep input, from which flat areas get strokes."""

    kind = "ctdp"
    spec = SPECS[kind]
    border = 32  # pixels around a crop that training keeps out of the loss
    reach = 48
    bytes_per_pixel = 290

    def __init__(self, rngs: nnx.Rngs | None, *, input_noise: float = 0.0) -> None:
        if not 0 <= input_noise <= 1:
            raise InputError(f"a ctdp model's input_noise must be from 0 to 1, not {input_noise}")
        self.input_noise = input_noise

        def create_stack(channels: int, count: int) -> dict[str, Separable]:
            return {f"sep{index}": Separable(channels, rngs) for index in range(count)}

        def create_upsampler(inputs: int) -> Conv:
            return Conv(inputs, inputs // 2, rngs, upsample=True)

        def create_head() -> Conv:
            return Conv(16, 3, rngs, gain=0.05)

        self.shallow_encoder = Chain(
            "shallow_encoder", conv0=Conv(3, 16, rngs), conv1=Conv(16, 16, rngs), **create_stack(16, 2)
        )
        self.deep_encoder = Chain(
            "deep_encoder",
            conv0=Conv(3, 32, rngs, stride=2),
            conv1=Conv(32, 64, rngs, stride=2),
            **create_stack(64, 6),
        )
        self.shallow_decoder = Chain(
            "shallow_decoder", **create_stack(16, 2), conv1=Conv(16, 16, rngs), head=create_head()
        )
        self.deep_decoder = Chain(
            "deep_decoder",
            **create_stack(64, 2),
            up1=create_upsampler(64),
            up0=create_upsampler(32),
            head=create_head(),
        )
        self.fusion = Fusion(rngs)
        self.fusion_decoder = Chain(
            "fusion_decoder", **create_stack(32, 2), up0=create_upsampler(32), head=create_head()
        )

    def settings(self) -> dict[str, Any]:
        return {"input_noise": self.input_noise} if self.input_noise else {}

    def _get_input_noise(self, seed: int) -> np.ndarray | None:
        return _get_noise_table(seed, _INPUT_NOISE_SHAPE) * np.float32(self.input_noise) if self.input_noise else None

    def branches(
        self,
        x: Array,
        names: Sequence[str] = BRANCHES,
        *,
        color: ArrayLike = 1.0,
        texture: ArrayLike = 1.0,
        deep_input: Array | None = None,
        tap: Tap = _return_output,
    ) -> dict[str, Array]:
        """Returns the named outputs for the standardized image `x`, computing only what they need.

        Besides the three branches there is "fusion_color", the fusion decoder on the shallow features alone.
        """
        requested, outputs = set(names), {}
        if requested - {"texture"}:
            shallow = self.shallow_encoder(x, tap)
        if requested & {"texture", "fusion"}:
            deep = self.deep_encoder(x if deep_input is None else deep_input, tap)
        if requested & {"fusion", "fusion_color"}:
            detail = tap("fusion.down", self.fusion.attend(shallow))
        if "color" in requested:
            outputs["color"] = self.shallow_decoder(shallow, tap)
        if "texture" in requested:
            outputs["texture"] = self.deep_decoder(deep, tap)
        if "fusion_color" in requested:
            outputs["fusion_color"] = self.fusion_decoder(detail)
        if "fusion" in requested:
            lifted = tap("fusion.lift", self.fusion.lift(deep, relu=True))
            fused = jnp.asarray(color, x.dtype) * detail + jnp.asarray(texture, x.dtype) * lifted
            outputs["fusion"] = self.fusion_decoder(fused, tap)
        return {name: to_image(outputs[name]) for name in names}

    def get_receptive_radius(self, controls: Controls) -> int:
        return _COLOR_RECEPTIVE_RADIUS if controls.branch == "color" else self.reach

    def brush(self, styles: Sequence[DraftStyle], shares: Array, controls: Controls, dtype: str) -> FusionInputs:
        deviations = np.isin(np.arange(16), controls.noise_channels or range(16)) * np.float32(controls.noise)
        noise = _get_noise_table(controls.seed, _NOISE_SHAPE) * deviations if controls.noise else None
        return FusionInputs(
            controls.color, controls.texture, noise, self._get_input_noise(controls.seed), controls.branches(), dtype
        )

    def _run_branches(
        self, features: Features, summaries: Statistics, view: View, brush: FusionInputs, activations: dict[str, Array]
    ) -> tuple[Array, ...]:
        def tap(name: str, x: Array) -> Array:
            activations[name] = _add_noise(x, brush.noise, view.origin) if name == _FIRST_LAYER else x
            return activations[name]

        x = standardize(features[0], Moments(*(field[0] for field in summaries[0])))
        x, noisy = x.astype(brush.dtype), _add_noise(x, brush.input_noise, view.origin).astype(brush.dtype)
        options: dict[str, Any] = {"color": brush.color, "texture": brush.texture, "deep_input": noisy, "tap": tap}
        return cropped(lambda: tuple(self.branches(x, brush.branches, **options).values()), view.margin)

    def paint(self, features: Features, summaries: Statistics, view: View, brush: FusionInputs) -> tuple[Array, ...]:
        return self._run_branches(features, summaries, view, brush, {})

    def layers(self, features: Features, summaries: Statistics, view: View, brush: FusionInputs) -> dict[str, Array]:
        activations: dict[str, Array] = {}
        all_branches = dataclasses.replace(brush, branches=BRANCHES)
        self._run_branches(features, summaries, view._replace(margin=0), all_branches, activations)
        return activations

    def __call__(
        self,
        image: Array,
        names: Sequence[str] = BRANCHES,
        *,
        color: ArrayLike = 1.0,
        texture: ArrayLike = 1.0,
        seed: int = 0,
        dtype: DTypeLike = jnp.float32,
        tap: Tap = _return_output,
    ) -> dict[str, Array]:
        """The bare network on floats in [0, 1] with sides that are multiples of 4: no padding or clipping.

        `color` and `texture` are the paper's lambda_s and lambda_d.
        """
        self.check_network_input(image, 4)
        x = standardize(image, patch_moments(image, (1, 1)))
        noisy = _add_noise(x, self._get_input_noise(seed)).astype(dtype)
        return self.branches(x.astype(dtype), names, color=color, texture=texture, deep_input=noisy, tap=tap)


class Discriminator(nnx.Module):
    """Scores each region of an image: 1 for the style, 0 for a result. Used in training only."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv0 = Conv(3, 32, rngs, stride=2)
        self.conv1 = Conv(32, 64, rngs, stride=2)
        self.conv2 = Conv(64, 128, rngs, stride=2)
        self.head = Conv(128, 1, rngs, gain=0.1)

    def __call__(self, image: Array, dtype: DTypeLike = jnp.float32) -> Array:
        x = (image * 2 - 1).astype(dtype)
        for layer in (self.conv0, self.conv1, self.conv2):
            x = jax.nn.leaky_relu(layer(x), 0.2)
        return self.head(x).astype(jnp.float32)
