"""The two families of model, as inference, training and the model files see them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxstyle.controls import Controls
from jaxstyle.errors import InputError
from jaxstyle.ops.color import limit_chroma
from jaxstyle.ops.cropping import cropped, trim_edges
from jaxstyle.ops.filters import block_mean
from jaxstyle.ops.fusion import computed_once
from jaxstyle.ops.patches import Grid, Layout, build_layout, mirror_padding
from jaxstyle.specs import ANY_STYLE, Spec
from jaxstyle.transforms import get_transform
from jaxstyle.transforms.adain import ADAIN, compute_weighted_mean
from jaxstyle.transforms.base import Mix, PatchStatistics, Transform

Features = tuple[Array, ...]  # a map for each of the model's strides
Statistics = tuple[PatchStatistics, ...]
_MIN_COUNTED_WEIGHT = 0.1  # a cell with less hardly affects the statistics


class View(NamedTuple):
    """The position of a window in its image, and the weights of its pixels."""

    layouts: tuple[Layout, ...]  # one for each stride
    alpha: Array | None = None  # `(H, W, 1)` in [0, 1]
    masks: Array | None = None  # `(H, W, styles)` in [0, 1]
    origin: Array | np.ndarray | tuple[int, int] = (0, 0)  # of the window, in the image's pixels
    margin: int = 0  # the halo: pixels on each side that are cropped from the result

    def compute_weights(self) -> Array | None:
        """Returns `(H, W, regions)`, or None if all weights are 1."""
        return self.masks if self.alpha is None else self.alpha if self.masks is None else self.alpha * self.masks


class DraftStyle(NamedTuple):
    """The part of an encoded style that the draft network reads."""

    statistics: Statistics
    chroma: Array  # from `compute_chroma_range`


def split_regions(maps: Array, like: Array) -> Array:
    """`(H, W, regions)` at the image's resolution becomes `(regions, h, w, 1)` at that of `like`."""
    return jnp.moveaxis(block_mean(maps, len(maps) // len(like)), -1, 0)[..., None]


def compute_statistics(transform: Transform, features: Features, view: View) -> Statistics:
    """Returns the statistics of each feature map of one image, with a leading axis of regions."""
    weights = view.compute_weights()
    return tuple(
        transform.summarize(x[None], layout, None if weights is None else split_regions(weights, x))
        for x, layout in zip(features, view.layouts, strict=True)
    )


class Model(nnx.Module):
    """An image is stylized in three steps: `encode`, the statistics over all its tiles, then `paint`."""

    kind: ClassVar[str]
    spec: ClassVar[Spec]
    strides: ClassVar[tuple[int, ...]] = (1,)  # of the maps that `encode` gives: 1, 2, 4 or 8
    reach: ClassVar[int] = 64  # the larger receptive radius of `encode` and `paint`, rounded up to a multiple of 8
    bytes_per_pixel: ClassVar[int] = 240  # working memory in float32, for choosing tiles
    ignores_style_flag: ClassVar[bool] = False  # of `encode`, so that content and style can share a program

    def settings(self) -> dict[str, Any]:
        """Returns the constructor's arguments, as a model file records them."""
        return {}

    def get_transform(self, controls: Controls) -> Transform:
        return get_transform(controls.transform)

    def get_receptive_radius(self, controls: Controls) -> int:
        return self.reach

    def encode(self, image: Array, dtype: DTypeLike = jnp.float32, *, style: bool = False) -> Features:
        """Returns the feature maps of an image in [0, 1]; by default, the image itself."""
        return (image,)

    def brush(self, styles: Sequence[DraftStyle], shares: Array, controls: Controls, dtype: str) -> Any:
        """Returns the pytree that `paint` needs of the styles and controls. Changing its leaves compiles nothing."""
        return None

    def paint(self, features: Features, summaries: Statistics, view: View, brush: Any) -> tuple[Array, ...]:
        """Returns one window's image for each of `controls.branches()`, with or without `view.margin`."""
        raise NotImplementedError

    def layers(self, features: Features, summaries: Statistics, view: View, brush: Any) -> dict[str, Array]:
        """Returns the intermediate feature maps of `paint` by name, if `spec.shows_layers`."""
        return {}

    def check_network_input(self, image: Array, multiple: int, name: str = "the content") -> None:
        if not jnp.issubdtype(image.dtype, jnp.floating):
            raise InputError(f"{name} is {image.dtype}, but a bare {self.kind} model takes floats: use render")
        if image.ndim < 3 or image.shape[-1] != 3 or any(n % multiple or not n for n in image.shape[-3:-1]):
            raise InputError(
                f"{name} has shape {image.shape}, but a bare {self.kind} model takes (..., H, W, 3) "
                f"with sides that are multiples of {multiple}: use render"
            )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Brush:
    """The arguments of `AdaINModel.restyle` that are the same for each window."""

    styles: Sequence[DraftStyle]
    weights: Array
    blend: ArrayLike
    soft: ArrayLike
    transform: Transform = dataclasses.field(metadata={"static": True})


class AdaINModel(Model):
    """An encoder and a decoder around a feature transform: any image can be the style."""

    spec = ANY_STYLE
    unbiased: bool = False

    def decode(self, features: Features) -> Array:
        raise NotImplementedError

    def brush(self, styles: Sequence[DraftStyle], shares: Array, controls: Controls, dtype: str) -> Brush:
        return Brush(styles, shares, controls.blend, float(controls.seams == "soft"), self.get_transform(controls))

    def restyle(self, features: Features, summaries: Statistics, view: View, brush: Brush) -> Features:
        """Applies the feature transform to each feature map, for inference and training alike."""
        styles = jax.tree.map(lambda *parts: jnp.concatenate(parts), *(style.statistics for style in brush.styles))
        restyled, weights = [], view.compute_weights()
        for x, content, style, layout in zip(features, summaries, styles, view.layouts, strict=True):
            counted = None if weights is None else split_regions(weights, x).sum(0) > _MIN_COUNTED_WEIGHT
            mix = Mix(brush.blend, _compute_style_weights(brush, view, x), counted, brush.soft, self.unbiased)
            restyled.append(brush.transform.apply(x, content, style, layout, mix).astype(x.dtype))
        return tuple(restyled)

    def paint(self, features: Features, summaries: Statistics, view: View, brush: Brush) -> tuple[Array, ...]:
        restyled = self.restyle(features, summaries, view, brush)
        image = computed_once(cropped(lambda: self.decode(computed_once(restyled)), view.margin))
        view = view._replace(masks=None if view.masks is None else trim_edges(view.masks, view.margin))
        chromas = jnp.stack([style.chroma for style in brush.styles])
        return (
            limit_chroma(image, compute_weighted_mean(_compute_style_weights(brush, view, image)[..., None], chromas)),
        )

    def transfer(
        self,
        content: Features,
        style: Features,
        *,
        grid: Grid = (2, 2),
        blend: ArrayLike = 0.0,
        smooth: bool = False,
        border: int = 0,
    ) -> Features:
        """`restyle` for batches of whole maps. The content's `border`, in pixels, is padding."""

        def build_view(x: Array, halo: int) -> View:
            return View((build_layout(x.shape, grid, smooth=smooth, halo=halo),))

        def transfer_map(x: Array, y: Array, blend: Array, halo: int) -> Array:
            view, statistics = build_view(x, halo), compute_statistics(ADAIN, (y,), build_view(y, 0))
            brush = Brush([DraftStyle(statistics, jnp.zeros((2, 2)))], jnp.ones(1), blend, float(smooth), ADAIN)
            # The padding's own features show the window's edge, which a gain would turn into speckle.
            mirrored = mirror_padding(x, view.layouts[0])
            return self.restyle((mirrored,), compute_statistics(ADAIN, (x,), view), view, brush)[0]

        batched = jnp.vectorize(transfer_map, excluded={3}, signature="(h,w,c),(i,j,c),()->(h,w,c)")
        levels = zip(content, style, self.strides, strict=True)
        return tuple(batched(x, y, blend, border // stride) for x, y, stride in levels)

    def __call__(
        self,
        content: Array,
        style: Array,
        *,
        grid: Grid = (2, 2),
        blend: ArrayLike = 0.5,
        smooth: bool = False,
        dtype: DTypeLike = jnp.float32,
    ) -> Array:
        """The bare network on floats in [0, 1] with sides that are multiples of 8: no padding or clipping."""
        self.check_network_input(content, max(self.strides))
        self.check_network_input(style, max(self.strides), "the style")
        features = self.encode(content, dtype), self.encode(style, dtype, style=True)
        return self.decode(self.transfer(*features, grid=grid, blend=blend, smooth=smooth))


def _compute_style_weights(brush: Brush, view: View, like: Array) -> Array:
    weights = jnp.reshape(brush.weights, (-1, 1, 1, 1))
    return weights if view.masks is None else weights * (split_regions(view.masks, like) + 1e-6)
