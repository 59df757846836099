"""The pipeline for images of any size: it adds files, tiles, face detection and callbacks."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxstyle.controls import ControlValue
from jaxstyle.errors import InputError
from jaxstyle.inference.devices import choose_tile_shape, create_tiler
from jaxstyle.inference.faces import detect_faces, draw_face_mask
from jaxstyle.inference.inputs import ImageLike, as_list
from jaxstyle.inference.layers import Layers, get_result_size, prepare_content, resize_layers
from jaxstyle.inference.pipeline import Hooks, Pipeline
from jaxstyle.inference.style import EncodedStyle, load_style
from jaxstyle.inference.validation import resolve_controls
from jaxstyle.io.arrays import Size, to_uint8
from jaxstyle.io.images import is_source, load_image, load_mask
from jaxstyle.models.files import ModelSource, resolve_model
from jaxstyle.refinement.schedule import plan_levels
from jaxstyle.runtime.rasters import Raster, download, to_raster
from jaxstyle.runtime.tiling import Tiler
from jaxstyle.runtime.workers import WORKERS

type Progress = Callable[[int, int], None]
type Watch = Callable[[np.ndarray], None]
type Result = Any  # an image, a batch, a list of images, or a dictionary of one of those for each branch

_PROGRESS_TOTAL = 1000
_MAX_FEATURE_MAP_PIXELS = 5 * 10**6
_UNCHANGED = object()


class Stylizer:
    """`Stylizer(style, model=model, **controls)(content)` is `stylize`, with the set-up done once.

    It can be pickled, and several threads can call it at once. It runs on the current `jax.default_device`.

    Example:
        >>> import jaxstyle
        >>> from jaxstyle.assets import EXAMPLE_PAINTING, EXAMPLE_PHOTO
        >>> stylizer = jaxstyle.Stylizer(EXAMPLE_PAINTING, size=128)
        >>> stylizer(EXAMPLE_PHOTO).shape
        (128, 128, 3)
    """

    def __init__(
        self,
        style: ImageLike | EncodedStyle | Sequence[ImageLike | EncodedStyle] | None = None,
        *,
        model: ModelSource = "lite",
        mask: ImageLike | Sequence[ImageLike] | None = None,
        style_mask: ImageLike | Sequence[ImageLike] | None = None,
        detail_mask: ImageLike = "auto",
        **controls: ControlValue,
    ) -> None:
        self.model, styles, style_masks = resolve_model(model), as_list(style), as_list(style_mask)
        self.controls = resolve_controls(self.model, controls, styles, len(as_list(mask)), len(style_masks))
        self._given_controls = controls
        self._styles = [
            style if isinstance(style, EncodedStyle) else load_style(create_tiler(), style, style_mask, self.controls)
            for style, style_mask in itertools.zip_longest(styles, style_masks)
        ]
        self._set_masks(mask, detail_mask)
        self.pipeline  # noqa: B018 (the set-up belongs here, not in the first call)

    @functools.cached_property
    def pipeline(self) -> Pipeline:
        pipeline = Pipeline.create(create_tiler(), self.model, self._styles, self.controls)
        network = dataclasses.replace(pipeline.network, brush=jax.device_put(pipeline.network.brush))
        return dataclasses.replace(pipeline, network=network)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "pipeline"}

    def _set_masks(self, mask: ImageLike, detail_mask: ImageLike) -> None:
        if mask is not _UNCHANGED:
            self.masks = [load_mask(x, max_size=self.controls.size) for x in as_list(mask)]
        if detail_mask is _UNCHANGED:
            return
        is_keyword = detail_mask is None or (isinstance(detail_mask, str) and detail_mask in ("auto", "none"))
        if not is_keyword and self.controls.quality == "draft":
            raise InputError("detail_mask needs quality good or best", "detail_mask")
        self.detects_faces = is_keyword and detail_mask == "auto"
        self.detail_mask = None if is_keyword else load_mask(detail_mask, "the detail mask")

    def with_masks(self, *, mask: ImageLike = _UNCHANGED, detail_mask: ImageLike = _UNCHANGED) -> Self:
        """Returns a stylizer with other masks that shares this one's set-up. An omitted argument stays as it is."""
        if mask is not _UNCHANGED:
            resolve_controls(self.model, self._given_controls, [None] * len(self._styles), len(as_list(mask)))
        other = copy.copy(self)
        other.pipeline = self.pipeline
        other._set_masks(mask, detail_mask)
        return other

    def get_tiler(self, size: Size) -> Tiler:
        """Returns the tiler for a content of `size`."""
        size = get_result_size(size, self.controls)
        tile_shape = choose_tile_shape(self.pipeline.network, self.pipeline.get_working_size(size))
        return Tiler(tile_shape, create_tiler().is_fused or tile_shape is None, self.controls.tileable)

    def prepare(self, tiler: Tiler, image: np.ndarray) -> Layers[Raster]:
        """Uploads an image and the masks, and returns them resized and transformed as the result is."""
        content, masks, detail_mask = jax.tree.map(to_raster, (image, self.masks, self.detail_mask))
        return prepare_content(tiler, content, masks, detail_mask, self.controls)

    def feature_maps(self, content: ImageLike, layer: str) -> np.ndarray:
        """Returns `(channels, h, w)`: the output of `layer`, as in figure 5 of the CTDP paper."""
        image = load_image(content, "the content", max_size=self.controls.size)
        layers = self.prepare(tiler := self.get_tiler(image.shape[:2]), image)
        size = self.pipeline.get_working_size(layers.color.size)
        if math.prod(size) > _MAX_FEATURE_MAP_PIXELS and self.controls.tile != 0:
            raise InputError("features needs an image that fits one tile: raise stroke, or set tile to 0", "features")
        maps = self.pipeline.network.compute_feature_maps(resize_layers(tiler, layers, size), layer)
        return np.moveaxis(download(maps), -1, 0)

    def __call__(self, content: ImageLike, *, progress: Progress | None = None, watch: Watch | None = None) -> Result:
        """Stylizes one image or a batch. An exception from a callback ends the work.

        Args:
            content: as for `stylize`.
            progress: is called with the work done and the total work.
            watch: receives the result as refinement develops it, at an area of at most 512x512.
        """
        if _is_batch(content):
            return _stack_results([self(image, progress=progress, watch=watch) for image in content])
        image = load_image(content, "the content", max_size=self.controls.size)
        layers = self.prepare(tiler := self.get_tiler(image.shape[:2]), image)
        if progress:
            tiler = dataclasses.replace(tiler, on_tile=self._track_progress(layers.color.size, progress))

        def to_image(raster: Raster) -> np.ndarray:
            return download(raster).astype(getattr(content, "dtype", image.dtype), copy=False)

        hooks = Hooks(None, find_faces if self.detects_faces else None, watch and (lambda x: watch(to_image(x))))
        results = list(map(to_image, self.pipeline.run(tiler, layers, hooks)))
        if progress:
            progress(_PROGRESS_TOTAL, _PROGRESS_TOTAL)
        return dict(zip(self.controls.branches(), results, strict=True)) if len(results) > 1 else results[0]

    def _track_progress(self, size: Size, progress: Progress) -> Callable[[float], None]:
        levels = plan_levels(self.pipeline.get_working_size(size), self.controls) if self.pipeline.targets else []
        total, done = 2 + sum(level.step_work * int(level.step_count) for level in levels), 0.0

        def on_tile(work: float) -> None:
            nonlocal done
            done += work
            progress(min(int(done / total * _PROGRESS_TOTAL), _PROGRESS_TOTAL - 1), _PROGRESS_TOTAL)

        return on_tile


def find_faces(content: Raster) -> Callable[[], Raster]:
    """Starts to detect faces on a worker thread, and returns a function that waits for their mask."""
    future = WORKERS.submit(detect_faces, to_uint8(download(content)))
    return lambda: to_raster(draw_face_mask(future.result(), content.size))


def _is_batch(content: ImageLike) -> bool:
    if isinstance(content, list | tuple):
        return not content or is_source(content[0]) or np.ndim(content[0]) > 1 + isinstance(content[0], list | tuple)
    return getattr(content, "ndim", 0) > 3


def _stack_results(results: list[Result]) -> Result:
    if not results:
        raise InputError("content is an empty batch", "content")
    is_ragged = len({image.shape for image in jax.tree.leaves(results)}) > 1
    return jax.tree.map(lambda *images: list(images) if is_ragged else np.stack(images), *results)


def stylize(
    content: ImageLike,
    style: ImageLike | EncodedStyle | Sequence[ImageLike | EncodedStyle] | None = None,
    *,
    model: ModelSource = "lite",
    mask: ImageLike | Sequence[ImageLike] | None = None,
    style_mask: ImageLike | Sequence[ImageLike] | None = None,
    detail_mask: ImageLike = "auto",
    **controls: ControlValue,
) -> Result:
    """Stylizes `content`, at any size, in bounded memory.

    An image is an array (`(H, W, 3 or 4)` or grey; uint8 or floats in [0, 1]), a path, bytes, a file object
    or a PIL image.

    Args:
        content: an image, or a batch or a list of images.
        style: an image or an `EncodedStyle`, or a list of them to mix; none for a CTDP model.
        model: from `load_model`, or anything that it takes.
        mask: an image for each style, white where that style goes.
        style_mask: an image for each style, white where that style is drawn from.
        detail_mask: an image, white where refinement keeps the content's detail; "auto" for faces; or "none".
        **controls: the flags of `infer.py`, with underscores.

    Returns:
        A NumPy image of the content's size and dtype. Several images are stacked if they have one shape, and are
        otherwise a list. With `branch="all"`, a dictionary of those.

    Example:
        >>> import jaxstyle
        >>> from jaxstyle.assets import EXAMPLE_PAINTING, EXAMPLE_PHOTO
        >>> jaxstyle.stylize(EXAMPLE_PHOTO, EXAMPLE_PAINTING, rotate=90, size=128).shape
        (128, 128, 3)
    """
    masks = {"mask": mask, "style_mask": style_mask, "detail_mask": detail_mask}
    return Stylizer(style, model=model, **masks, **controls)(content)
