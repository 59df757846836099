"""Computes the page's drafts, refined previews and downloads."""

import dataclasses
import re
import weakref
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxstyle import EncodedStyle, InputError, Model, Stylizer, encode_style, read_image, stylize_video
from jaxstyle.batch.targets import get_default_stem, get_result_suffix
from jaxstyle.controls import GEOMETRY, ControlValue
from jaxstyle.inference.inputs import ImageLike
from jaxstyle.io.arrays import limit_size, resize, scale_size
from jaxstyle.studio.cache import LRUCache
from jaxstyle.studio.images import StudioImage, encode_preview
from jaxstyle.studio.jobs import Job
from jaxstyle.studio.models import ModelInfo
from jaxstyle.studio.request import ResponseOptions
from jaxstyle.studio.temporary import create_temporary_directory

type Keywords = dict[str, ControlValue | ImageLike]  # of `Stylizer`, without the style and the model

REFINEMENT_OPTIONS = ("quality", "abstraction", "seed", "stroke", "detail_mask")  # an interim draft ignores them
_THUMBNAIL_SIZE = 256
# For a draft that refinement will replace: it puts the same colours in the same regions, at a third of the cost.
_INTERIM_STYLE_SIZE = 128
_encoded_styles = LRUCache[EncodedStyle](6)


@dataclasses.dataclass(frozen=True)
class StylizeRequest:
    """`controls` are those of the download, at the content's full size. Previews derive theirs from them.

    The keys of `images` and of `names`, their file names, are "content" and the parameters of `Stylizer`.
    """

    model: ModelInfo
    images: dict[str, StudioImage]
    controls: dict[str, ControlValue]
    output: ResponseOptions = dataclasses.field(default_factory=ResponseOptions)
    names: dict[str, str] = dataclasses.field(default_factory=dict)

    def get_keywords(self) -> Keywords:
        masks = {field: image.preview for field, image in self.images.items() if field.endswith("mask")}
        return {**self.controls, **masks}


class Preview(NamedTuple):
    image: np.ndarray
    branches: dict[str, np.ndarray]  # a thumbnail of each output, for a model with a built-in style


class Download(NamedTuple):
    name: str
    file: bytes
    view: bytes | None  # the same image in a format that browsers show, if `file` is a TIFF


def _create_preview_stylizer(
    request: StylizeRequest, model: Model, keywords: Keywords, is_interim: bool = False
) -> Stylizer:
    """Reuses the style's encoding while the grid and the geometric transform stay the same."""
    style = request.images.get("style")
    if style is None or keywords.get("branch") == "color":  # which does not use the network's encoding
        return Stylizer(style and style.preview, model=model, **keywords)
    fixed = {name: keywords[name] for name in ("grid", *GEOMETRY) if name in keywords}

    def encode_pixels() -> EncodedStyle:
        pixels = limit_size(style.preview, _INTERIM_STYLE_SIZE) if is_interim else style.medium
        return encode_style(pixels, model=model, **fixed)

    key = request.model, weakref.ref(style), is_interim, *fixed.items()
    encoded = _encoded_styles.get_or_create(key, encode_pixels)
    return Stylizer(encoded, model=model, **{name: value for name, value in keywords.items() if name not in fixed})


def render_draft(request: StylizeRequest, job: Job[Preview]) -> Preview:
    """Returns the network's output at the preview's size."""
    model, keywords = request.model.get_model(job.update_status), request.get_keywords()
    job.update_status(message="Painting the draft")
    content = request.images["content"]
    pixels = content.preview
    if is_interim := keywords.get("quality", "draft") != "draft":
        keywords = {name: value for name, value in keywords.items() if name not in REFINEMENT_OPTIONS}
    elif isinstance(stroke := keywords.get("stroke"), float):
        # The network must see the content at the same size as for the download.
        size = min(scale_size(content.size, 1 / stroke), content.medium.shape[:2])
        keywords["stroke"] = max(max(pixels.shape[:2]) / max(size), 1)
        pixels = resize(content.medium, size) if size > pixels.shape[:2] else pixels
    if "style" in request.images or "branch" not in model.spec.controls:
        return Preview(_create_preview_stylizer(request, model, keywords, is_interim)(pixels), {})
    branches = _create_preview_stylizer(request, model, keywords | {"branch": "all"})(pixels)
    thumbnails = {name: limit_size(image, _THUMBNAIL_SIZE) for name, image in branches.items()}
    return Preview(branches[keywords.get("branch", "fusion")], thumbnails)


def render_refinement(request: StylizeRequest, job: Job[Preview]) -> Preview:
    """Returns the download's composition at the preview's size, and reports intermediate images."""
    model, pixels = request.model.get_model(job.update_status), request.images["content"].preview
    job.update_status(message="Painting the strokes", progress=0)
    stylizer = _create_preview_stylizer(request, model, request.get_keywords())
    return Preview(stylizer(pixels, progress=job.set_progress, watch=lambda image: job.update_status(image=image)), {})


def render_download(request: StylizeRequest, job: Job[Download]) -> Download:
    """Returns the file that the command writes for the same arguments, under the same name."""
    model, keywords = request.model.get_model(job.update_status), request.get_keywords()
    job.update_status(message="Painting the download")
    content, style_data = request.images["content"], request.images["style"].data if "style" in request.images else None
    path, output = Path(request.names["content"]), request.output
    stem = get_default_stem(path.stem, [Path(request.names.get("style", request.model.source)).stem])
    if content.animated:
        with create_temporary_directory() as directory:  # `stylize_video` takes only paths
            source = directory / ("content" + re.sub(r"[^.\w]", "", path.suffix[:9]))
            source.write_bytes(content.data)
            target = directory / f"result{get_result_suffix(source, output)}"
            try:
                stylize_video(source, target, style_data, model=model, fps=None, progress=job.set_progress, **keywords)
            except InputError as error:
                raise InputError(str(error).replace(str(source), path.name).replace(str(target), stem)) from error
            return Download(stem + target.suffix, target.read_bytes(), None)
    stylizer = Stylizer(style_data, model=model, **keywords)
    result = stylizer(output.convert_content(read_image(content.data)), progress=job.set_progress)
    suffix = output.get_suffix(path, transparent=result.shape[-1] == 4)
    view = encode_preview(result) if suffix.lower() in (".tif", ".tiff") else None
    return Download(stem + suffix, output.encode_result(result, content.data, suffix), view)
