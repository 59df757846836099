"""`render` and `encode_style`: the public functions that work under `jit` and `vmap`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxstyle.controls import GEOMETRY, Controls, ControlValue
from jaxstyle.errors import InputError
from jaxstyle.inference.devices import create_tiler
from jaxstyle.inference.draft import DraftNetwork
from jaxstyle.inference.inputs import ImageLike, as_image_array, as_list, as_mask_array
from jaxstyle.inference.layers import prepare_content
from jaxstyle.inference.pipeline import Pipeline
from jaxstyle.inference.style import EncodedStyle, encode_source, load_style
from jaxstyle.inference.validation import resolve_controls, with_values
from jaxstyle.models.base import Model
from jaxstyle.models.files import ModelSource, resolve_model
from jaxstyle.ops.indexing import is_traced
from jaxstyle.options import get_options
from jaxstyle.runtime.programs import FlatModule, bounded_jit, flatten_module
from jaxstyle.runtime.rasters import to_raster
from jaxstyle.runtime.tiling import Tiler
from jaxstyle.transforms.base import Transform

type ArrayLike = jax.typing.ArrayLike
type StyleLike = ArrayLike | EncodedStyle


@bounded_jit
def _render(
    model: FlatModule[Model],
    arrays: tuple[Array, list[Array | EncodedStyle], list[Array], Array | None],
    values: dict[str, Array],
    *,
    static_controls: Controls,
    transform: Transform,  # a key of the cache, since a name can be registered again
) -> Array:
    controls = with_values(static_controls, values)
    tiler = Tiler(wrap=controls.tileable)
    leaves, structure = jax.tree.flatten(arrays, lambda x: isinstance(x, EncodedStyle))
    images = [x for x in leaves if not isinstance(x, EncodedStyle)]

    def render_one(*unbatched: Array) -> Array:
        remaining = iter(unbatched)
        inputs = [x if isinstance(x, EncodedStyle) else next(remaining) for x in leaves]
        content, styles, masks, detail_mask = jax.tree.unflatten(structure, inputs)
        sources = [x if isinstance(x, EncodedStyle) else load_style(tiler, x, None, controls) for x in styles]
        layers = prepare_content(
            tiler, to_raster(content), list(map(to_raster, masks)), jax.tree.map(to_raster, detail_mask), controls
        )
        results = Pipeline.create(tiler, model.unflatten(), sources, controls).run(tiler, layers)
        return jnp.stack([result.crop() for result in results])

    signature = ",".join(f"(h{i},w{i},c{i})" for i in range(len(images))) + "->(n,h,w,c)"
    return jnp.vectorize(render_one, signature=signature)(*images)


def render(
    model: ModelSource,
    content: ArrayLike,
    style: StyleLike | list[StyleLike] | None = None,
    *,
    mask: ArrayLike | list[ArrayLike] | None = None,
    detail_mask: ArrayLike | None = None,
    **controls: ControlValue,
) -> Any:
    """`stylize` as a pure function, for use under `jit` and `vmap`. A draft works under `grad` and `jvp` too.

    Nothing is tiled, no faces are detected, and a draft's `stroke` is 1 by default.

    Args:
        model: from `load_model`, or anything that it takes. Its weights may be traced.
        content: `(..., H, W, 1, 3 or 4)` of any size, uint8 or floats in [0, 1].
        style: such an image, whose leading axes broadcast with the content's; an `EncodedStyle`; a list of
            those to mix; or none for a CTDP model.
        mask: `(H, W)` or `(..., H, W, 1)` for each style, 1 (or 255 in uint8) where that style goes.
        detail_mask: such a mask, 1 where refinement keeps the content's detail.
        **controls: those of `stylize`, but for tile. Blend, weights, abstraction, color, texture, strength,
            refinement's seed and the amounts of the geometric transforms may be traced.

    Returns:
        An array of the content's size and dtype. With `branch="all"`, a dictionary of them.

    Example:
        >>> import jax, jaxstyle
        >>> contents, styles = jax.random.uniform(jax.random.key(0), (2, 3, 30, 41, 3))
        >>> stylize = jax.jit(lambda x, blend: jaxstyle.render("lite", x, styles[0], blend=blend))
        >>> stylize(contents, 0.3).shape
        (3, 30, 41, 3)
    """
    if "tile" in controls:
        raise InputError("tile is a control of stylize, not of render", "tile")
    model, styles, masks = resolve_model(model), as_list(style), as_list(mask)
    resolved, options = resolve_controls(model, controls, styles, len(masks)), get_options(Controls)
    names = [name for name in controls if options[name].info.traceable and controls[name] is not None]
    if resolved.quality == "draft":
        resolved, names = with_values(resolved, {"stroke": resolved.stroke or 1}), [x for x in names if x != "seed"]
    values = {name: jnp.asarray(getattr(resolved, name), options[name].kind) for name in names}
    arrays = (
        as_image_array(content, "content"),
        [x if isinstance(x, EncodedStyle) else as_image_array(x, "style") for x in styles],
        [as_mask_array(x, "mask") for x in masks],
        None if detail_mask is None else as_mask_array(detail_mask, "detail_mask"),
    )
    static_controls = with_values(resolved, {name: options[name].default for name in names})
    stacked = _render(
        flatten_module(model), arrays, values, static_controls=static_controls, transform=model.get_transform(resolved)
    )
    results = jnp.unstack(stacked.astype(jnp.result_type(jnp.asarray(content))), axis=-4)
    return dict(zip(resolved.branches(), results, strict=True)) if len(results) > 1 else results[0]


def encode_style(
    picture: ImageLike, *, model: ModelSource = "lite", style_mask: ImageLike | None = None, **controls: ControlValue
) -> EncodedStyle:
    """Encodes a style once, for any number of calls to `stylize` or `render`. It works under `jit` and `vmap`.

    Args:
        picture: an array, path, bytes, file object or PIL image.
        model: the model that will use it.
        style_mask: white where the style is to be drawn from.
        **controls: any of grid, transform, flip, rotate, zoom, translate and precision.

    Returns:
        A style that brings its grid and transform with it, and cannot be transformed afterwards.

    Example:
        >>> import jaxstyle
        >>> from jaxstyle.assets import EXAMPLE_PAINTING
        >>> jaxstyle.encode_style(EXAMPLE_PAINTING, grid=(3, 3), rotate=90).grid
        (3, 3)
    """
    model = resolve_model(model)
    for name in controls.keys() - {"grid", "transform", "precision", *GEOMETRY}:
        raise InputError(f"{name} is a control of stylize, not of encode_style", name)
    network = DraftNetwork.create(model, resolve_controls(model, controls, [picture], 0))
    # Inside a traced function even constants give traced results, which worker threads must not see.
    tiler = create_tiler(is_traced(jax.device_put(0)) or is_traced(picture, style_mask, controls, network.flat_model))
    return encode_source(tiler, network, load_style(tiler, picture, style_mask, network.controls))
